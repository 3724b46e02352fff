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
        str, typer.Option(help="Train this model, given as a Hugging Face id or a folder.")
    ] = SpecialistSettings.base,
    scaffold: evolve.Scaffold = None,
    rounds: Annotated[
        int,
        typer.Option(
            help="Try this many training recipes. Each is a choice of examples and training "
            "settings."
        ),
    ] = SpecialistSettings.rounds,
    reviewer: evolve.Reviewer = REVIEWER,
    context: evolve.Context = SpecialistSettings.context,
    traces: Annotated[
        int, typer.Option(help="Learn from this many episodes played by the teacher.")
    ] = SpecialistSettings.review,
    examples: Annotated[
        int, typer.Option(min=1, help="Let a recipe train on at most this many examples.")
    ] = SpecialistSettings.examples,
    selection: evolve.Selection = SpecialistSettings.selection,
    test: evolve.Test = SpecialistSettings.test,
    turns: Annotated[
        int,
        typer.Option(
            min=1,
            help="In the final test, check on this many unseen turns that the trained model's "
            "memory operations are valid.",
        ),
    ] = SpecialistSettings.turns,
    reply_tokens: Annotated[
        int,
        typer.Option(min=1, help="Limit each of the trained model's replies to this many tokens."),
    ] = SpecialistSettings.reply_tokens,
    weights: Annotated[
        str, typer.Option(help="Load the model's weights as nf4, bf16 or fp32 for training.")
    ] = SpecialistSettings.weights,
    device: Device = SpecialistSettings.device,
    out: Annotated[
        Path | None, common.out_option("Write the run to this folder.", "runs/specialist")
    ] = None,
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
    """Train a small model to keep another agent's memory files.

    The small model learns from a teacher, which is --model or else the environment's scripted
    agent. It then keeps the files while the teacher works on the task.
    """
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
