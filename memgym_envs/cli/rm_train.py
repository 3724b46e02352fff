"""`memgym rm train`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from memgym_envs import rm
from memgym_envs.cli import common, rm_label
from memgym_envs.harness.labelling import evidence
from memgym_envs.harness.runs import Recording, plan, run_jobs
from memgym_envs.memory_spaces.durable import Journal
from memgym_envs.memory_spaces.extras import require
from memgym_envs.rm import lora, training
from memgym_envs.rm.backbone import check_base
from memgym_envs.rm.causal import Settings
from memgym_envs.rm.lite import SHIPPED
from memgym_envs.rm.scorers import SETTINGS_FILE
from memgym_envs.rm.selection import choose_material
from memgym_envs.tracks.checking import complaint

Device = Annotated[str, typer.Option(help="auto takes CUDA where there is one.")]
_DEFAULTS = Settings()


def _setting(name: str, text: str) -> Any:
    return typer.Option(help=f"{text} Default: {getattr(_DEFAULTS, name)}.")


def train(
    rows: Annotated[list[Path] | None, typer.Argument(help="What memgym rm label wrote.")] = None,
    label: Annotated[bool, typer.Option(help="Make the rows first, in OUT/rows.")] = False,
    base: Annotated[str | None, _setting("base", "A causal language model, or lite.")] = None,
    out: Annotated[Path | None, typer.Option(help="Default: runs/memrm, or runs/lite.")] = None,
    hold_out_track: Annotated[list[str] | None, typer.Option(help="Left out. Repeatable.")] = None,
    hold_out_strategy: Annotated[
        list[str] | None, typer.Option(help="A strategy or a perturbation, likewise.")
    ] = None,
    weights: Annotated[str | None, _setting("weights", "Of the base: nf4, bf16 or fp32.")] = None,
    max_tokens: Annotated[int | None, _setting("max_tokens", "Of a prompt.")] = None,
    steps: Annotated[int | None, _setting("steps", "Of the optimiser.")] = None,
    minutes: Annotated[float | None, _setting("minutes", "Ends the schedule sooner.")] = None,
    batch: Annotated[int | None, _setting("batch", "Rows in a step.")] = None,
    learning_rate: Annotated[float | None, _setting("learning_rate", "At its peak.")] = None,
    rank: Annotated[int | None, _setting("rank", "Of LoRA.")] = None,
    calibration_rows: Annotated[int | None, _setting("calibration_rows", "At most.")] = None,
    device: Device = "auto",
    logs: rm_label.Logs = None,
    drops: rm_label.Drops = 40,
    swe_episodes: Annotated[
        int, typer.Option(min=0, help="Without ROWS or --label: tasks to record into OUT/episodes.")
    ] = 80,
    seed: common.Seed = 0,
    workers: common.Workers = common.DEFAULT_WORKERS,
) -> None:
    """Train a scorer on ROWS, or with --label from nothing. Run it again to resume.

    With neither, it fits a lite scorer to drops in --logs and in new SWE episodes.
    """
    given = {"weights": weights, "max_tokens": max_tokens, "steps": steps, "minutes": minutes}
    given |= {"batch": batch, "learning_rate": learning_rate, "rank": rank}
    given = {
        k: v for k, v in (given | {"calibration_rows": calibration_rows}).items() if v is not None
    }
    has_rows = bool(rows or label or base or hold_out_track or hold_out_strategy or given)
    is_lite = not has_rows or (base or "").lower() == "lite"
    out = out or Path("runs/lite" if is_lite else "runs/memrm")
    if (other := out / (SETTINGS_FILE if is_lite else SHIPPED.name)).exists():
        raise ValueError(f"{other} is a scorer of the other kind. Choose another --out.")
    require("sklearn", "rm")
    require("torch", "rm")
    if not has_rows:
        _train_on_drops(logs or [], out, swe_episodes, drops, seed, workers)
        return
    if is_lite and given:
        raise ValueError(f"--{next(iter(given)).replace('_', '-')} is for a language model.")
    try:
        settings = Settings.model_validate({"base": base or _DEFAULTS.base, "seed": seed, **given})
    except ValidationError as error:
        raise ValueError(f"{complaint(error)}.") from None
    if not is_lite:
        check_base(settings.base, device)  # before any long labelling
    if label or not rows:
        rm_label.label(out / "rows", logs=logs, drops=drops, seed=seed, workers=workers)
        rows = [*(rows or []), out / "rows"]
    elif logs:
        raise ValueError(
            "Turn logs into rows first: memgym rm label --rows 0 --logs LOGS --out runs/log-rows. "
            "Then name both folders."
        )

    material = choose_material(rm.read_rows(*rows), hold_out_track or (), hold_out_strategy or ())
    with common.progress_bar() as update:
        if is_lite:
            (model := training.train_on(material, seed, update)).save(out / SHIPPED.name)
        card = model.card if is_lite else lora.train(material, settings, out, device, update)
    figures = card["calibration_split"]
    common.console.print(
        f"\nTrained on {card['trained_on']['rows']:,} rows. On the calibration split, AUROC is "
        f"{figures['auroc']:.3f}, and {figures['coverage']:.0%} of the scores are trusted.\n"
        f"Test it with: memgym rm eval {' '.join(map(str, rows))} --scorer {out}\n"
        f'Use it with MemRMReward(env, "{out}").',
        soft_wrap=True,
    )


def _train_on_drops(
    logs: Sequence[Path], out: Path, swe_episodes: int, drops: int, seed: int, workers: int
) -> None:
    rows = evidence.label(logs or [], drops, seed)
    with common.progress_bar() as update:
        if swe_episodes:
            options = {"split": "train"}
            jobs = plan("MemGym/SWE-v0", ["none"], swe_episodes, seed, options)
            played = run_jobs(
                jobs,
                options,
                Journal(out / ".journal.jsonl"),
                workers=workers,
                record=Recording(out / "episodes"),
                scorer=None,
                progress=lambda done: update("recording SWE episodes", done, len(jobs)),
            )
            rows += evidence.label(
                [out / "episodes" / each["recording"] for each in played], drops, seed
            )
        model = training.train(rows, seed, update)
    model.save(out / SHIPPED.name)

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
