"""`memgym train specialist`."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from memgym_envs.cli import common, evolve, model_flags
from memgym_envs.cli.train.shared import Device
from memgym_envs.evolution import run
from memgym_envs.evolution.settings import REVIEWER, SpecialistSettings
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.outputs import DefaultPath


def specialist(
    env: evolve.Env = "crafter",
    base: Annotated[
        str, typer.Option(help="To train: a Hub id or a folder.")
    ] = SpecialistSettings.base,
    scaffold: evolve.Scaffold = None,
    rounds: Annotated[int, typer.Option(help="Recipes to try.")] = SpecialistSettings.rounds,
    reviewer: evolve.Reviewer = REVIEWER,
    context: evolve.Context = SpecialistSettings.context,
    traces: Annotated[
        int, typer.Option(help="The teacher's episodes to learn from.")
    ] = SpecialistSettings.review,
    examples: Annotated[
        int, typer.Option(min=1, help="The most that a recipe may take.")
    ] = SpecialistSettings.examples,
    selection: evolve.Selection = SpecialistSettings.selection,
    test: evolve.Test = SpecialistSettings.test,
    turns: Annotated[
        int, typer.Option(min=1, help="Held-out turns, to check operations.")
    ] = SpecialistSettings.turns,
    reply_tokens: Annotated[
        int, typer.Option(min=1, help="The specialist's longest.")
    ] = SpecialistSettings.reply_tokens,
    weights: Annotated[
        str, typer.Option(help="In training: nf4, bf16 or fp32.")
    ] = SpecialistSettings.weights,
    device: Device = SpecialistSettings.device,
    out: Annotated[Path | None, common.out_option("The run's folder.", "runs/specialist")] = None,
    budget: common.Budget = None,
    settings: common.Settings = None,
    seed: common.Seed = SpecialistSettings.seed,
    workers: common.Workers = common.DEFAULT_WORKERS,
    restart: common.Restart = False,
    model: model_flags.Model = None,
    base_url: model_flags.BaseUrl = None,
    temperature: model_flags.Temperature = None,
    max_tokens: model_flags.MaxTokens = 4096,
    reasoning_tokens: model_flags.ReasoningTokens = model_flags.REASONING_TOKENS,
    field: model_flags.Fields = None,
    cap: model_flags.Cap = None,
) -> None:
    """Train a small model to keep the memory files, while --model or a program does the task."""
    subject: dict[str, Any] = {"base": base, "scaffold": scaffold, "examples": examples}
    subject |= {"turns": turns, "reply_tokens": reply_tokens, "weights": weights, "device": device}
    place = out or DefaultPath("runs/specialist")
    found = evolve.reported(
        partial(run.train_specialist, common.find_env(env), **subject),
        *(place, cap),
        model_flags.RequestFlags(base_url, temperature, max_tokens, reasoning_tokens, field),
        options=common.env_options(settings, budget=budget),
        rounds=rounds,
        review=traces,
        selection=selection,
        test=test,
        reviewer=reviewer,
        context=context,
        model=model,
        seed=seed,
        workers=workers,
        restart=restart,
    )
    if found["best"]:
        out = Path(place)
        words = ["memgym", "bench", "--env", env, "--temperature", "0"]
        words += ["--strategy", f"logplan({out / 'versions' / 'scaffold.toml'})"]
        words += ["--writer", f"hf:{out / 'versions'}/version-{found['best']}"]
        words += ["--model", redacted(model)] if model else []
        common.console.print(f"To use the best: {shlex.join(words)}", soft_wrap=True)
