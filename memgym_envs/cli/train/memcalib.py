"""`memgym train memcalib`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common
from memgym_envs.cli.train.shared import (
    Changes,
    Device,
    EvalEvery,
    Model,
    Preset,
    ReportTo,
    Steps,
    assists,
    bench_command,
    choose_settings,
    train_and_report,
)
from memgym_envs.harness.provenance import revisions
from memgym_envs.training.memcalib import ETA
from memgym_envs.training.memcalib_batches import MemCalibBatches
from memgym_envs.utils.outputs import DefaultPath


def memcalib(
    method: Annotated[
        str,
        typer.Option(
            help="Train with this method: memcalib gives each token its own advantage, and gdpo "
            "and grpo give one to each answer."
        ),
    ] = "memcalib",
    eta: Annotated[
        float,
        typer.Option(
            help="With --method memcalib, move this share of each advantage, from 0 to 1, towards "
            "the tokens that the memories influenced."
        ),
    ] = ETA,
    preset: Preset = "1.7b",
    model: Model = None,
    steps: Steps = None,
    changes: Changes = None,
    settings: common.Settings = None,
    report_to: ReportTo = None,
    eval_every: EvalEvery = None,
    device: Device = "auto",
    out: Annotated[
        Path | None, common.out_option("Write the run to this folder.", "runs/memcalib")
    ] = None,
    restart: common.Restart = False,
) -> None:
    """Train a model on MemCalib to use only relevant memories."""
    if assists(device):
        return
    flags = {"model": model, "steps": steps, "report_to": report_to, "eval_every": eval_every}
    chosen = choose_settings(preset, changes, {"beta": 0.01}, **flags)
    options = common.env_options(settings)
    source = MemCalibBatches(chosen, method.lower(), eta, options)
    about = {"method": method.lower(), "eta": eta, "options": options}
    about["revisions"] = revisions([common.find_env("memcalib")])
    tested = options | ({"difficulty": source.difficulty} if source.difficulty else {})
    test = partial(bench_command, "memcalib", tested, "none", chosen.max_tokens)
    place = out or DefaultPath("runs/memcalib")
    train_and_report(
        source, chosen, place, "scs", test, about=about, device=device, restart=restart
    )
