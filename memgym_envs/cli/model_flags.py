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


Model = Annotated[
    str | None,
    _flag(
        "Use this language model. Give NAME or NAME@URL for an OpenAI-compatible endpoint, "
        "or hf:ID to run a Hugging Face model on this machine."
    ),
]
BaseUrl = Annotated[
    str | None,
    _flag(
        "Send model requests to this endpoint. The default is the variable OPENAI_BASE_URL, "
        "or else OpenAI."
    ),
]
Writer = Annotated[
    str | None,
    _flag(
        "Have this model write summaries and notes, or give extractive for a script that "
        "copies sentences. If no writer is set, --model or else that script writes them."
    ),
]
Embedder = Annotated[
    str | None, _flag("Have retrieval strategies search with this sentence-transformers model.")
]
TextActions = Annotated[
    bool,
    _flag(
        "Describe the tools in the prompt and read actions as text, for a model or server "
        "without tool calls."
    ),
]
Temperature = Annotated[
    float | None, _flag("Sample at this temperature. The default is the model's own.", min=0)
]
MaxTokens = Annotated[int, _flag("Limit each of the model's answers to this many tokens.", min=1)]
ReasoningTokens = Annotated[
    int,
    _flag(
        "Allow this many extra tokens in each reply of a model that reasons before it answers.",
        min=0,
    ),
]
Fields = Annotated[
    list[str] | None,
    _flag(
        "Add a field to every model request, such as reasoning_effort=low, or only to the "
        "requests of one role, such as writer. You can repeat this option.",
        metavar="[ROLE:]NAME=VALUE",
    ),
]
Cap = Annotated[
    int | None, _flag("Stop before the models use more than this many tokens in total.", min=0)
]
Cache = Annotated[
    Path | None,
    _flag("Cache the models' replies in this folder. The default is .cache inside --out."),
]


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
