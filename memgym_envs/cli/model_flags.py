"""The flags that choose models, and the clients that they make."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from memgym_envs import models
from memgym_envs.cli import common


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


def loader(
    base_url: str | None,
    temperature: float | None,
    max_tokens: int,
    cache: Path,
    spending: models.Spending,
) -> Callable[[str], models.Client]:
    """The `load` argument of a run."""
    options: dict[str, Any] = {"temperature": temperature, "max_tokens": max_tokens}
    return partial(models.load, base_url=base_url, cache=cache, cap=spending, **options)


def report_spending(spending: models.Spending) -> None:
    if spending.tokens:
        common.console.print(f"This command spent {spending.tokens:,} model tokens.")
