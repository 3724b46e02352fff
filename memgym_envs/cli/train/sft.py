"""`memgym train sft`."""

import math
import random
from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common
from memgym_envs.cli.train.shared import Device
from memgym_envs.harness.tables import number_of
from memgym_envs.training.settings import TrainingSettings
from memgym_envs.training.sft_data import read_examples
from memgym_envs.training.sft_trainer import train_model
from memgym_envs.utils.outputs import DefaultPath

_DEFAULT = TrainingSettings.model_validate({})


def sft(
    files: Annotated[
        list[Path], typer.Argument(help="Train on these files, which `memgym train export` wrote.")
    ],
    model: Annotated[
        str, typer.Option(help="Train this model, given as a Hugging Face id or a folder.")
    ] = _DEFAULT.model,
    examples: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Train on a random sample of at most this many replies. The default is all of "
            "them.",
        ),
    ] = None,
    epochs: Annotated[
        int, typer.Option(min=1, help="Go through the examples this many times.")
    ] = 1,
    batch: Annotated[
        int, typer.Option(min=1, help="Use this many examples in each optimiser step.")
    ] = 8,
    learning_rate: Annotated[
        float, typer.Option(min=0, max=1, help="Use this peak learning rate.")
    ] = 2e-4,
    rank: Annotated[
        int, typer.Option(min=1, help="Train a LoRA adapter of this rank.")
    ] = _DEFAULT.rank,
    weights: Annotated[
        str, typer.Option(help="Load the model's weights as nf4, bf16 or fp32 for training.")
    ] = _DEFAULT.weights,
    seed: common.Seed = 0,
    device: Device = "auto",
    out: Annotated[
        Path | None, common.out_option("Write the trained model to this folder.", "runs/sft")
    ] = None,
    restart: common.Restart = False,
) -> None:
    """Fine-tune a model on examples from `memgym train export`.

    The result is a starting point for `memgym train grpo`.
    """
    found = [example for file in files for example in read_examples(file)]
    if examples and examples < len(found):
        found = random.Random(seed).sample(found, examples)
    settings = {"epochs": epochs, "batch": batch, "learning_rate": learning_rate, "rank": rank}
    settings |= {"seed": seed}
    chosen = {**settings, "weights": weights.lower(), "modules": "all"}
    place = out or DefaultPath("runs/sft")
    with common.progress_bar() as update:
        update("loading", 0, epochs * math.ceil(len(found) / batch))
        record = train_model(
            model, found, place, chosen, device, restart, lambda *done: update("step", *done), files
        )
    steps, left_out = record["steps"], len(found) - record["examples"]
    if left_out:
        common.errors.print(f"{left_out:,} examples were left out: the model takes fewer tokens.")
    common.console.print(
        f"After {number_of(len(steps), 'step')} on {record['examples']:,} replies, the loss went "
        f"from {steps[0]['loss']:.3f} to {steps[-1]['loss']:.3f}.\n"
        f"To go on, give memgym train grpo --model {Path(place)}",
        soft_wrap=True,
    )
