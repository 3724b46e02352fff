"""The flags of the training commands, and running a trainer with its progress shown."""

import json
import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from memgym_envs.cli import common
from memgym_envs.harness.tables import number_of
from memgym_envs.training import processes, run
from memgym_envs.training.batches import BatchSource
from memgym_envs.training.settings import PRESETS, TrainingSettings
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.validation import complaint

Preset = Annotated[
    str,
    typer.Option(
        help=f"Use this preset's model and training settings. The presets are {', '.join(PRESETS)}."
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        help="Train this model, given as a Hugging Face id or a folder. By default, --preset "
        "chooses it."
    ),
]
Steps = Annotated[
    int | None,
    typer.Option(
        help="Train for this many optimiser steps. By default, --preset chooses the number."
    ),
]
Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="NAME=VALUE",
        help="Change one training setting. You can repeat this option. The settings are "
        f"{', '.join(TrainingSettings.model_fields)}.",
    ),
]
Device = Annotated[
    str,
    typer.Option(
        help="Train on this device, such as cpu or cuda. auto uses a GPU if there is one."
    ),
]
ReportTo = Annotated[
    str | None,
    typer.Option(
        help="Send training figures to these loggers, such as tensorboard or wandb, separated by "
        "commas."
    ),
]
EvalEvery = Annotated[
    int | None,
    typer.Option(
        help="Score the model on test tasks before training, after training, and every time this "
        "many steps have passed."
    ),
]
Seat = Annotated[
    str,
    typer.Option(
        help="Choose the model's job. With both, it works on the task and manages its memory. "
        "With memory, a script works on the task. With a strategy's name, that strategy "
        "manages memory."
    ),
]
Scorer = Annotated[
    str | None,
    typer.Option(
        help="Turn on shaping, an extra reward for keeping memory well, with this MEMRM scorer, "
        "such as auto."
    ),
]
Weight = Annotated[
    float, typer.Option(min=0, help="Let shaping pay at most this much for keeping one fact.")
]
Cap = Annotated[
    float,
    typer.Option(
        min=0,
        help="Let shaping make at most this much difference between the rewards of two episodes.",
    ),
]
Facts = Annotated[
    bool,
    typer.Option(
        help="Let shaping use the environment's own list of needed facts. With --no-facts, the "
        "scorer estimates what is needed."
    ),
]
GateFlag = Annotated[
    float,
    typer.Option(
        min=0,
        max=1,
        help="Refuse a memory operation if the scorer puts its chance of being safe below this "
        "number. With 0, nothing is refused.",
    ),
]
ScorerDevice = Annotated[
    str, typer.Option(help="Run the scorer on this device, such as cpu or cuda.")
]
Abstain = Annotated[
    bool,
    typer.Option(
        help="Ignore a score when the scorer is unsure of it or finds the text unfamiliar."
    ),
]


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


def bench_command(env: str, options: Mapping[str, Any], seat: str, longest: int, out: Path) -> str:
    words = ["memgym", "bench", "--env", env, "--model", f"hf:{out}", "--seat", seat]
    words += [
        f"--set={name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in options.items()
        if name != "split"
    ]
    return shlex.join([*words, f"--max-tokens={longest}"])


def assists(device: str) -> bool:
    """Whether this is one of `accelerate launch`'s further processes, whose work is then done."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # or TRL reports each run
    if not processes.is_first():
        run.assist(device)
    return not processes.is_first()


def _held_out_lines(file: Path) -> str:
    tests, lines = json.loads(file.read_text())["held_out"], ""
    for name in tests[-1] if tests else ():
        kind, slash, track = name.partition("/")
        if kind == "score":
            scores = (
                f"{test[name]:.3f}{_interval(test, slash + track)} at step {test['step']}"
                for test in (tests[:-1][:1] + tests[-1:])
                if name in test
            )
            lines += f"On held-out tasks{track and ' of '}{track}: {', then '.join(scores)}.\n"
    return lines


def _interval(test: Mapping[str, float], suffix: str) -> str:
    low, high = (test.get(f"score_{edge}{suffix}") for edge in ("low", "high"))
    return "" if low is None else f" ({low:.3f} to {high:.3f})"


def train_and_report(
    source: BatchSource,
    settings: TrainingSettings,
    out: StrPath,
    shown: str,
    test: Callable[[Path], str],
    **options: Any,
) -> None:
    with common.progress_bar() as update:
        update("loading, then playing the first episodes", 0, settings.steps)

        def show(figures: dict[str, float]) -> None:
            update(f"{shown} {figures[shown]:.3f}, step", int(figures["step"]), settings.steps)

        history = run.train(source, settings, out, progress=show, **options)
    if not any(step.get("varied_groups", step["trained_segments"]) for step in history):
        common.errors.print(
            "The task taught nothing: in each group, all members earned the same. Start from "
            "easier tasks, a stronger model or supervised data (memgym train sft).",
            soft_wrap=True,
        )
    file = Path(out, "training.json")
    common.console.print(
        f"\nAfter {number_of(len(history), 'step')}, {shown} went from {history[0][shown]:.3f} to "
        f"{history[-1][shown]:.3f} on training tasks. {file} has every step.\n"
        f"{_held_out_lines(file)}To test it: {redacted(test(Path(out)))}",
        soft_wrap=True,
    )
