"""`memgym train`."""

import contextlib
import json
import os
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from memgym_envs.cli import common
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.training import run, sft_examples
from memgym_envs.training.batches import BatchSource
from memgym_envs.training.grpo_batches import GrpoBatches
from memgym_envs.training.memcalib import ETA
from memgym_envs.training.memcalib_batches import MemCalibBatches
from memgym_envs.training.settings import PRESETS, TrainingSettings
from memgym_envs.training.sft_data import distinct_episodes, recordings_in
from memgym_envs.training.text_env import Setup
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.outputs import DefaultPath, claim
from memgym_envs.utils.validation import complaint

app = typer.Typer(help="Train a language model's use of memory.", no_args_is_help=True)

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
Scorer = Annotated[str | None, typer.Option(help="A MEMRM that shapes the reward, such as lite.")]
Weight = Annotated[float, typer.Option(min=0, help="The most that shaping pays for one fact.")]
Cap = Annotated[float, typer.Option(min=0, help="The most by which shaping parts two episodes.")]
Facts = Annotated[bool, typer.Option(help="Whether shaping may use the track's declared facts.")]
Gate = Annotated[float, typer.Option(min=0, max=1, help="Refuse operations below this P(SAFE).")]
ScorerDevice = Annotated[str, typer.Option(help="Where the scorer runs.")]
Abstain = Annotated[bool, typer.Option(help="Ignore scores outside the scorer's selection rule.")]


def _settings(
    preset: str, changes: list[str] | None, base: Any = (), **flags: Any
) -> TrainingSettings:
    if preset.lower() not in PRESETS:
        raise ValueError(f"There is no preset {preset!r}. Use {', '.join(PRESETS)}.")
    try:
        given = common.env_options(changes, **flags)
        return TrainingSettings.model_validate(dict(base) | PRESETS[preset.lower()] | given)
    except ValidationError as error:
        raise ValueError(f"{complaint(error)}.") from None


def _bench(env: str, settings: list[str] | None, budget: int | None, seat: str, out: Path) -> str:
    if seat == "memory":
        return "see Testing in docs/training.md"
    words = ["memgym", "bench", "--env", env, "--model", f"hf:{out}", "--strategy", seat]
    words += [f"--set={each}" for each in settings or () if not each.startswith("split=")]
    return shlex.join([*words, *[f"--budget={budget}"] * bool(budget), "--text-actions"])


def _train(
    course: BatchSource,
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

        history = run.train(course, settings, out, progress=show, **options)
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


@app.command()
def grpo(
    env: Annotated[str, typer.Option(help="The track.")] = "dr",
    preset: Preset = "1.7b",
    model: Model = None,
    steps: Steps = None,
    changes: Changes = None,
    seat: Seat = "both",
    one_decision: Annotated[
        bool, typer.Option(help="Start each group from one snapshot, and decide once.")
    ] = False,
    scorer: Scorer = None,
    weight: Weight = Setup.weight,
    cap: Cap = Setup.cap,
    facts: Facts = Setup.facts,
    gate: Gate = 0.0,
    scorer_device: ScorerDevice = Setup.device,
    abstain: Abstain = Setup.abstain,
    budget: common.Budget = None,
    settings: common.Settings = None,
    ray: common.Ray = None,
    device: Device = "auto",
    out: Annotated[Path | None, common.out_option("The run's folder.", "runs/grpo")] = None,
    restart: common.Restart = False,
) -> None:
    """Train on any track with TRL's GRPOTrainer and LoRA."""
    chosen = _settings(preset, changes, model=model, steps=steps)
    options = common.env_options(settings, budget=budget)
    shaping = weight, cap, facts, gate, scorer_device, abstain
    setup = Setup(common.find_env(env), options, seat, scorer, *shaping)
    about = {"env": setup.env, "options": options, "seat": seat, "scorer": scorer, "weight": weight}
    about |= setup.shaping() | {"one_decision": one_decision}
    with contextlib.closing(GrpoBatches(setup, chosen, one_decision, ray)) as course:
        test = partial(_bench, env, settings, budget, "self" if seat == "both" else seat)
        place = out or DefaultPath("runs/grpo")
        _train(course, chosen, place, "reward", test, about=about, device=device, restart=restart)


@app.command()
def memcalib(
    method: Annotated[str, typer.Option(help="memcalib, gdpo or grpo.")] = "memcalib",
    eta: Annotated[float, typer.Option(help="How much of an advantage is moved, 0 to 1.")] = ETA,
    preset: Preset = "1.7b",
    model: Model = None,
    steps: Steps = None,
    changes: Changes = None,
    settings: common.Settings = None,
    device: Device = "auto",
    out: Annotated[Path | None, common.out_option("The run's folder.", "runs/memcalib")] = None,
    restart: common.Restart = False,
) -> None:
    """Train on MemCalib with an advantage for each token, or with GDPO or GRPO."""
    chosen = _settings(preset, changes, {"beta": 0.01}, model=model, steps=steps)
    options = common.env_options(settings)
    course = MemCalibBatches(chosen, method.lower(), eta, options)
    about = {"method": method.lower(), "eta": eta, "options": options}
    test = partial(_bench, "memcalib", settings, None, "none")
    place = out or DefaultPath("runs/memcalib")
    _train(course, chosen, place, "scs", test, about=about, device=device, restart=restart)


@app.command()
def export(
    recordings: Annotated[list[Path], typer.Argument(help="Trajectories: files or folders.")],
    out: Annotated[Path | None, common.out_option("A JSON Lines file.", "runs/sft.jsonl")] = None,
    min_reward: Annotated[float | None, typer.Option(help="Of the task, without shaping.")] = None,
    merge: Annotated[
        bool, typer.Option(help="One example for each stretch with no rewrite.")
    ] = False,
    restart: common.Restart = False,
) -> None:
    """Turn recorded episodes into examples for supervised training."""
    files = [file for path in recordings for file in recordings_in(path)]
    chosen = {
        "recordings": [each.resolve() for each in recordings],
        "min_reward": min_reward,
        "merge": merge,
    }
    with claim(
        out or DefaultPath("runs/sft.jsonl"), "train export", chosen, files, restart
    ) as output:
        episodes = distinct_episodes(files)
        ended = [
            each for each in episodes if each.end_reason not in (None, *INFRASTRUCTURE_ENDINGS)
        ]
        good = [each for each in ended if min_reward is None or each.task_reward >= min_reward]
        if not (lines := [json.dumps(row) + "\n" for e in good for row in sft_examples(e, merge)]):
            raise ValueError(
                f"There is nothing to export: of {len(episodes)} episodes, {len(ended)} were "
                f"played to their end, and {len(good)} of those have the reward that was asked for."
            )
        output.write({output.path.name: "".join(lines)})
        output.finish()
    common.console.print(
        f"Wrote {len(lines):,} examples from {len(good)} of {len(episodes)} episodes "
        f"to {output.path}.",
        soft_wrap=True,
    )
