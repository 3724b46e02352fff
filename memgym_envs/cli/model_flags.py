"""The flags that choose models, and the clients that they make."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from memgym_envs import models
from memgym_envs.cli import common
from memgym_envs.models import reasoning
from memgym_envs.models.fields import checked_fields

REASONING_TOKENS = reasoning.REASONING_TOKENS


def _flag(text: str, **limits: Any) -> Any:
    return typer.Option(help=text, **limits)


Model = Annotated[str | None, _flag("NAME or NAME@URL at an endpoint, or hf:ID on this machine.")]
BaseUrl = Annotated[str | None, _flag("The endpoint. The default is OPENAI_BASE_URL, or OpenAI.")]
Writer = Annotated[str | None, _flag("Writes summaries: a model, or extractive. Default: --model.")]
Embedder = Annotated[str | None, _flag("A sentence-transformers model for the retrievers.")]
TextActions = Annotated[bool, _flag("Describe tools in the prompt, not as schemas.")]
Temperature = Annotated[float | None, _flag("The default is the model's own.", min=0)]
MaxTokens = Annotated[int, _flag("The longest answer.", min=1)]
ReasoningTokens = Annotated[int, _flag("More room for a model that reasons first.", min=0)]
Fields = Annotated[
    list[str] | None,
    _flag("A field of each request, or of one role's. Repeatable.", metavar="[ROLE:]NAME=VALUE"),
]
Cap = Annotated[int | None, _flag("Stop before models have used this many tokens.", min=0)]
Cache = Annotated[Path | None, _flag("The folder for models' replies. Default: OUT/.cache.")]


class RequestFlags(NamedTuple):
    base_url: str | None = None
    temperature: float | None = None
    max_tokens: int = 1024
    reasoning_tokens: int = REASONING_TOKENS
    fields: list[str] | None = None

    def loader(
        self, cache: Path | None = None, spending: models.Spending | None = None
    ) -> Callable[[str], models.Client]:
        """The `load` argument of a run."""
        options = self._asdict()
        options["fields"] = checked_fields(dict(map(_field, self.fields or ())))
        return partial(models.load, cache=cache, cap=spending, **options)


def _field(text: str) -> tuple[str, Any]:
    name, value = common.name_and_value(text)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        raise ValueError(
            f"The value of {name} is not valid JSON. Quote it, or write {name}.KEY=VALUE."
        )
    return name, value


def report_spending(spending: models.Spending) -> None:
    if spending.tokens:
        common.console.print(f"This command spent {spending.tokens:,} model tokens.")
