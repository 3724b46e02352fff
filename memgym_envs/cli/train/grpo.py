"""`memgym train grpo`."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common
from memgym_envs.cli.train.shared import (
    Abstain,
    Cap,
    Changes,
    Device,
    Facts,
    GateFlag,
    Model,
    Preset,
    Scorer,
    ScorerDevice,
    Seat,
    Steps,
    Weight,
    bench_command,
    choose_settings,
    train_and_report,
)
from memgym_envs.harness.provenance import revisions
from memgym_envs.training.grpo_batches import GrpoBatches
from memgym_envs.training.text_env import Setup
from memgym_envs.utils.outputs import DefaultPath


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
    gate: GateFlag = 0.0,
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
    chosen = choose_settings(preset, changes, model=model, steps=steps)
    options = common.env_options(settings, budget=budget)
    shaping = weight, cap, facts, gate, scorer_device, abstain
    setup = Setup(common.find_env(env), options, seat, scorer, *shaping)
    about = {"env": setup.env, "options": options, "seat": seat, "scorer": scorer, "weight": weight}
    about |= setup.shaping() | {"one_decision": one_decision, "revisions": revisions([setup.env])}
    with contextlib.closing(GrpoBatches(setup, chosen, one_decision, ray)) as source:
        test = partial(bench_command, env, settings, budget, "self" if seat == "both" else seat)
        place = out or DefaultPath("runs/grpo")
        train_and_report(
            source, chosen, place, "reward", test, about=about, device=device, restart=restart
        )
