"""`memgym rm`."""

from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common, rm_label
from memgym_envs.harness.labels import label
from memgym_envs.harness.runs import plan, run_jobs
from memgym_envs.memory_spaces.durable import Journal
from memgym_envs.memory_spaces.extras import require
from memgym_envs.rm import training

app = typer.Typer(help="Train MEMRM.", no_args_is_help=True)
app.command()(rm_label.label)


@app.command()
def train(
    logs: Annotated[
        list[Path] | None, typer.Option(help="Agent logs or recordings: a file or a folder.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for lite.json.")] = Path("runs/lite"),
    swe_episodes: Annotated[
        int, typer.Option(min=0, help="Training tasks to play and record into OUT/episodes.")
    ] = 80,
    drops: Annotated[int, typer.Option(min=1, help="Labelled drops for each episode.")] = 40,
    seed: common.Seed = 0,
    workers: common.Workers = common.DEFAULT_WORKERS,
) -> None:
    """Train a lite scorer on lost-evidence labels. Recorded episodes are kept for the next run."""
    require("sklearn", "rm")
    rows = label(logs or [], drops, seed)
    with common.progress_bar() as update:
        if swe_episodes:
            options = {"split": "train"}
            jobs = plan("MemGym/SWE-v0", ["none"], swe_episodes, seed, options)
            played = run_jobs(
                jobs,
                options,
                Journal(out / ".journal.jsonl"),
                workers=workers,
                record=out / "episodes",
                scorer=None,
                progress=lambda done: update("recording SWE episodes", done, len(jobs)),
            )
            rows += label([out / "episodes" / each["recording"] for each in played], drops, seed)
        model = training.train(rows, seed, update)
    model.save(out / "lite.json")

    def shown(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    common.print_table(
        "\nAUROC on tasks held out in turn, beside two baselines",
        ["source", "tasks", "rows", "harmful", "lite", "share dropped", "lost literals", "ECE"],
        [
            [
                source,
                str(report["tasks"]),
                str(report["rows"]),
                f"{report['harmful']:.0%}",
                shown(report.get("auroc")),
                *(
                    shown(report.get("baselines", {}).get(n))
                    for n in ("share_dropped", "lost_literals")
                ),
                shown(report["ece"]),
            ]
            for source, report in model.card["held_out_by_task"].items()
        ],
    )
    common.console.print(f'\nUse it with MemRMReward(env, "{out}").', soft_wrap=True)
