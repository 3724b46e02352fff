"""The flags of the training commands, and running a trainer with its progress shown."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from memgym_envs.cli import common
from memgym_envs.training import run
from memgym_envs.training.batches import BatchSource
from memgym_envs.training.settings import PRESETS, TrainingSettings
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.validation import complaint

Preset = Annotated[str, typer.Option(help=f"Settings for a model: {', '.join(PRESETS)}.")]
Model = Annotated[str | None, typer.Option(help="A Hub id or a folder. Default: the preset's.")]
Steps = Annotated[int | None, typer.Option(help="Of the optimiser. Default: the preset's.")]
Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="NAME=VALUE",
        help=f"Repeatable: {', '.join(TrainingSettings.model_fields)}.",
    ),
]
Device = Annotated[str, typer.Option(help="auto takes CUDA where there is one.")]
Seat = Annotated[
    str, typer.Option(help="The policy's jobs: both, memory, or the task under this strategy.")
]
Scorer = Annotated[str | None, typer.Option(help="A MEMRM that shapes the reward, such as auto.")]
Weight = Annotated[float, typer.Option(min=0, help="The most that shaping pays for one fact.")]
Cap = Annotated[float, typer.Option(min=0, help="The most by which shaping parts two episodes.")]
Facts = Annotated[bool, typer.Option(help="Whether shaping may use the track's declared facts.")]
GateFlag = Annotated[
    float, typer.Option(min=0, max=1, help="Refuse operations below this P(SAFE).")
]
ScorerDevice = Annotated[str, typer.Option(help="Where the scorer runs.")]
Abstain = Annotated[bool, typer.Option(help="Ignore scores outside the scorer's selection rule.")]


def choose_settings(
    preset: str, changes: list[str] | None, base: Any = (), **flags: Any
) -> TrainingSettings:
    if preset.lower() not in PRESETS:
        raise ValueError(f"There is no preset {preset!r}. Use {', '.join(PRESETS)}.")
    try:
        given = common.env_options(changes, **flags)
        return TrainingSettings.model_validate(dict(base) | PRESETS[preset.lower()] | given)
    except ValidationError as error:
        raise ValueError(f"{complaint(error)}.") from None


def bench_command(
    env: str, settings: list[str] | None, budget: int | None, seat: str, out: Path
) -> str:
    if seat == "memory":
        return "see Testing in docs/training.md"
    words = ["memgym", "bench", "--env", env, "--model", f"hf:{out}", "--strategy", seat]
    words += [f"--set={each}" for each in settings or () if not each.startswith("split=")]
    return shlex.join([*words, *[f"--budget={budget}"] * bool(budget), "--text-actions"])


def train_and_report(
    source: BatchSource,
    settings: TrainingSettings,
    out: StrPath,
    shown: str,
    test: Callable[[Path], str],
    **options: Any,
) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # or TRL reports each run
    with common.progress_bar() as update:
        update("loading", 0, settings.steps)

        def show(figures: dict[str, float]) -> None:
            update(f"{shown} {figures[shown]:.3f}, step", int(figures["step"]), settings.steps)

        history = run.train(source, settings, out, progress=show, **options)
    if not any(step.get("varied_groups", step["trained_segments"]) for step in history):
        common.errors.print(
            "The task taught nothing: in each group, all members earned the same. Start from "
            "easier tasks, a stronger model or supervised data (memgym train export).",
            soft_wrap=True,
        )
    file = Path(out, "training.json")
    common.console.print(
        f"\nAfter {len(history)} steps, {shown} went from {history[0][shown]:.3f} to "
        f"{history[-1][shown]:.3f} on training tasks. {file} has every step.\n"
        f"To test it: {redacted(test(Path(out)))}",
        soft_wrap=True,
    )
