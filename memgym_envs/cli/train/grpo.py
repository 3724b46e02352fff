"""`memgym train grpo`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import typer

from memgym_envs.cli import common
from memgym_envs.cli.train.shared import (
    Abstain,
    Cap,
    Changes,
    Device,
    EvalEvery,
    Facts,
    GateFlag,
    Model,
    Preset,
    ReportTo,
    Scorer,
    ScorerDevice,
    Seat,
    Steps,
    Weight,
    assists,
    bench_command,
    choose_settings,
    train_and_report,
)
from memgym_envs.harness.provenance import revisions
from memgym_envs.training.grpo_batches import GrpoBatches
from memgym_envs.training.text_env import Setup
from memgym_envs.utils.outputs import DefaultPath


def _weights(mix: str) -> dict[str, float]:
    """By each track's name as it was typed."""
    found, ids = {}, set()
    for part in mix.split(","):
        name, equals, weight = (each.strip() for each in part.partition("="))
        if (env_id := common.find_env(name)) in ids:
            raise ValueError(f"--env names {env_id} twice.")
        ids.add(env_id)
        try:
            found[name] = float(weight) if equals else 1.0
        except ValueError:
            raise ValueError(
                f"A track's weight is a number, as in {name}=3, not {weight!r}."
            ) from None
    return found


def _options_by_track(names: list[str], options: dict[str, Any]) -> list[dict[str, Any]]:
    """`TRACK.NAME` is for that track alone, and stands above a plain `NAME`."""
    found = {
        name.lower().replace("-", "_"): {k: value for k, value in options.items() if "." not in k}
        for name in names
    }
    for key, value in options.items():
        track, dot, option = key.rpartition(".")
        if dot and track.lower() not in found:
            raise ValueError(f"--set {key} names no track of --env: {', '.join(names)}.")
        if dot:
            found[track.lower()][option] = value
    return list(found.values())


def grpo(
    env: Annotated[
        str,
        typer.Option(help="Train on this environment, or on a weighted mix such as dr=3,codeqa=1."),
    ] = "dr",
    preset: Preset = "1.7b",
    model: Model = None,
    steps: Steps = None,
    changes: Changes = None,
    seat: Seat = "both",
    one_decision: Annotated[
        bool,
        typer.Option(
            help="Start all episodes of a group from the same saved step, and let the model make "
            "one memory decision in each. This needs --seat memory."
        ),
    ] = False,
    curriculum: Annotated[
        bool,
        typer.Option(help="Start at the easiest difficulty, and move up as the model succeeds."),
    ] = False,
    scorer: Scorer = None,
    segment_shaping: Annotated[
        bool,
        typer.Option(
            help="Add shaping to the advantage of the part of the episode that earned it, so that "
            "a good note is reinforced even in a failed episode."
        ),
    ] = False,
    weight: Weight = Setup.weight,
    cap: Cap = Setup.cap,
    facts: Facts = Setup.facts,
    gate: GateFlag = 0.0,
    scorer_device: ScorerDevice = Setup.device,
    abstain: Abstain = Setup.abstain,
    budget: common.Budget = None,
    settings: common.Settings = None,
    report_to: ReportTo = None,
    eval_every: EvalEvery = None,
    ray: common.Ray = None,
    device: Device = "auto",
    out: Annotated[
        Path | None, common.out_option("Write the run to this folder.", "runs/grpo")
    ] = None,
    restart: common.Restart = False,
) -> None:
    """Train a model by reinforcement learning, with GRPO.

    This uses TRL's GRPOTrainer and, by default, a LoRA adapter. Run the same command again to
    resume an interrupted run.
    """
    if assists(device):
        return
    flags = {"model": model, "steps": steps, "report_to": report_to, "eval_every": eval_every}
    chosen = choose_settings(preset, changes, **flags)
    options, weights = common.env_options(settings, budget=budget), _weights(env)
    shaping = weight, cap, facts, gate, scorer_device, abstain
    setups = {
        name: Setup(common.find_env(name), own, seat, scorer, *shaping)
        for name, own in zip(weights, _options_by_track([*weights], options), strict=True)
    }
    tracks = [(setup, weights[name]) for name, setup in setups.items()]
    first, ids = tracks[0][0], [setup.env for setup, _ in tracks]
    played = first.env if len(ids) == 1 else [[setup.env, share] for setup, share in tracks]
    about = {"env": played, "options": options, "seat": seat, "scorer": scorer, "weight": weight}
    about |= first.shaping() | {"one_decision": one_decision, "revisions": revisions(ids)}
    about |= {"curriculum": curriculum, "segment_shaping": segment_shaping}

    def test(folder: Path) -> str:
        return "\n".join(
            bench_command(name, setup.options, seat, chosen.max_tokens, folder)
            for name, setup in setups.items()
        )

    source = GrpoBatches(tracks, chosen, one_decision, ray, curriculum, segment_shaping)
    with contextlib.closing(source):
        place = out or DefaultPath("runs/grpo")
        train_and_report(
            source, chosen, place, "reward", test, about=about, device=device, restart=restart
        )
