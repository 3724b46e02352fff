"""`memgym bench`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from memgym_envs.cli import common
from memgym_envs.harness.bench import compare

_COLUMNS = {
    "score": ("score", "{:.2f}"),
    "gain": ("gain", "{:+.2f}"),
    "gain_ci": ("95% interval", "{0[0]:+.2f} to {0[1]:+.2f}"),
    "memory_score": ("memory score", "{:.2f}"),
    "steps": ("steps", "{:.1f}"),
    "tokens": ("tokens", "{:,.0f}"),
    "p_safe": ("P(SAFE)", "{:.2f}"),
}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def bench(
    env: Annotated[str, typer.Option(help="Ids, with commas between.")] = "MemGym/SWE-v0",
    strategy: Annotated[
        str, typer.Option(help="Names or module:Class, with commas. none and full always run.")
    ] = "none,full,window,mask,notes",
    episodes: Annotated[int, typer.Option(min=1, help="For each strategy.")] = 10,
    out: Annotated[Path, typer.Option(help="The folder for results.json.")] = Path("runs/bench"),
    budget: common.Budget = None,
    split: Annotated[str, typer.Option(help="Where the tasks come from.")] = "test",
    settings: common.Settings = None,
    seed: common.Seed = 0,
    workers: common.Workers = common.DEFAULT_WORKERS,
    record: Annotated[bool, typer.Option(help="Keep every trajectory in OUT/episodes.")] = False,
) -> None:
    """Compare memory strategies on the same tasks. A killed run resumes."""
    env_ids = list(dict.fromkeys(common.find_env(name) for name in _names(env) or [env]))
    options = common.env_options(settings, budget=budget, split=split)
    with common.progress_bar() as update:
        results = compare(
            env_ids,
            _names(strategy),
            episodes,
            out,
            options,
            seed=seed,
            workers=workers,
            record=record,
            progress=lambda done, total: update("episodes", done, total),
        )
    for env_id in env_ids:
        _report([row for row in results["rows"] if row["env"] == env_id], episodes, options)
    common.console.print(f"Wrote {out / 'results.json'}", soft_wrap=True)


def _report(rows: list[dict[str, Any]], episodes: int, options: dict[str, Any]) -> None:
    first = rows[0]
    columns = dict(_COLUMNS)
    if not first["memory_binds"]:
        del columns["memory_score"]
    shown = "".join(f", {name}={value}" for name, value in options.items())
    common.print_table(
        f"\n{first['env']}: reasoner {first['reasoner']}, {episodes} episodes each{shown}",
        ["strategy", *(heading for heading, _ in columns.values())],
        [
            [row["strategy"]]
            + [
                "-" if row[key] is None else form.format(row[key])
                for key, (_, form) in columns.items()
            ]
            for row in rows
        ],
    )
    notes = [
        "\nGain is over none. Tokens are all the prompts of an episode; P(SAFE) is lite's mean.",
        f"The {first['reasoner']} is a program: this shows what information survives, not how a "
        "language model behaves.",
    ]
    if not first["memory_binds"]:
        notes.append(
            "Memory does not bind here (the interval for full includes zero), so there is no "
            "memory score. Try a smaller --budget or more --episodes."
        )
    if lost := sum(row["lost_episodes"] for row in rows):
        notes.append(f"{lost} episodes were lost to infrastructure and are not scored.")
    common.console.print("\n".join(notes))
