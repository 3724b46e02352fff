"""The flags that choose models, and the clients that they make."""

from pathlib import Path
from typing import Annotated, Any

import typer

from memgym_envs import models
from memgym_envs.cli import common
from memgym_envs.harness.cast import EXTRACTIVE


def _flag(text: str, **limits: Any) -> Any:
    return typer.Option(help=text, **limits)


Model = Annotated[str | None, _flag("NAME or NAME@URL at an endpoint, or hf:ID on this machine.")]
BaseUrl = Annotated[str | None, _flag("The endpoint. The default is OPENAI_BASE_URL, or OpenAI.")]
Writer = Annotated[str | None, _flag("Writes summaries: a model, or extractive. Default: --model.")]
Embedder = Annotated[str | None, _flag("A sentence-transformers model for the retrievers.")]
TextActions = Annotated[bool, _flag("Describe tools in the prompt, not as schemas.")]
Temperature = Annotated[float | None, _flag("The default is the model's own.", min=0)]
MaxTokens = Annotated[int, _flag("The longest reply.", min=1)]
Cap = Annotated[int | None, _flag("Stop before models have used this many tokens.", min=0)]
Cache = Annotated[Path | None, _flag("The folder for models' replies. Default: OUT/.cache.")]


def clients(model: str | None, writer: str | None, **options: Any) -> dict[str, Any]:
    """The `model` and `writer` arguments of a run."""
    given = {"model": model, "writer": None if writer == model else writer}
    return {
        part: name if not name or name.lower() == EXTRACTIVE else models.load(name, **options)
        for part, name in given.items()
    }


def report_spending(spending: models.Spending) -> None:
    if spending.tokens:
        common.console.print(f"This command spent {spending.tokens:,} model tokens.")
