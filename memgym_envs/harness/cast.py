"""Which models play which part in a run."""

import copy
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from memgym_envs import models
from memgym_envs.memory_spaces.model import Model, Reply
from memgym_envs.memory_spaces.protocols import Strategy
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.memory_spaces.strategies.base import parts_of
from memgym_envs.memory_spaces.strategies.writing import Writing
from memgym_envs.models import Client
from memgym_envs.models.backend import Request

EXTRACTIVE = "extractive"
_TOKENS = ("prompt_tokens", "completion_tokens")


class _OwnModel:
    """A user's own `Model` as a backend, so that its tokens are counted too."""

    address = "own"

    def __init__(self, model: Model, role: str) -> None:
        self._model, self._role, self.name = model, role, model.name
        self.takes_tools = getattr(model, "takes_tools", True)

    def complete(self, request: Request) -> Reply:
        return self._model.chat(
            request.messages, role=self._role, tools=request.tools, max_tokens=request.max_tokens
        )


@dataclass(frozen=True)
class Cast:
    """Without a `reasoner` the track's embedded one plays, and without a `writer` extraction."""

    reasoner: Client | None = None
    writer: Client | None = None
    embedder: Any = None
    text_actions: bool = False
    labels: tuple[object, ...] = ()
    brought: list[Client] = field(default_factory=list)  # the models that instances came with

    def branch(self, *labels: object) -> "Cast":
        reasoner, writer = (each and each.branch(*labels) for each in (self.reasoner, self.writer))
        return replace(self, reasoner=reasoner, writer=writer, labels=labels, brought=[])

    def strategy(self, given: Any) -> Strategy:
        """A new one. The copy of an instance shares its models, whose tokens count here."""
        own = (getattr(part, "model", None) for part in parts_of(given))
        copied = copy.deepcopy(given, {id(each): each for each in own if hasattr(each, "chat")})
        for part in parts_of(copied):
            model = getattr(part, "model", None)
            if isinstance(model, Client) or (model and isinstance(part, Writing)):
                client = model if isinstance(model, Client) else Client(_OwnModel(model, "writer"))
                part.model = client.branch(*self.labels)
                self.brought.append(part.model)
        return make_strategy(copied, model=self.writer, embedder=self.embedder)

    @property
    def usage(self) -> dict[str, dict[str, int]]:
        """Of a branch. All that a strategy asks counts as the writer's."""
        written: Counter[str] = Counter()
        for client in filter(None, (self.writer, *self.brought)):
            for counts in client.usage.values():
                written.update(counts)
        usage = {**(self.reasoner.usage if self.reasoner else {}), "writer": written}
        return {role: dict(counts) for role, counts in usage.items() if counts}

    @property
    def writer_tokens(self) -> int:
        return sum(self.usage.get("writer", {}).get(kind, 0) for kind in _TOKENS)

    def settings(self) -> dict[str, Any]:
        embedder = getattr(self.embedder, "__name__", type(self.embedder).__name__)
        return {
            "model": self.reasoner and self.reasoner.settings(),
            "writer": self.writer.settings() if self.writer else EXTRACTIVE,
            "embedder": self.embedder if isinstance(self.embedder, str | None) else embedder,
            "text_actions": self.text_actions,
        }


def make_cast(
    model: Model | str | None,
    writer: Model | str | None,
    embedder: Any = None,
    text_actions: bool = False,
    cache: Path | None = None,
) -> Cast:
    """The model writes too, unless `writer` names another one or "extractive"."""

    def client(given: Model | str | None, role: str) -> Client | None:
        if isinstance(given, str):
            return None if given.lower() == EXTRACTIVE else models.load(given, cache=cache)
        return given if isinstance(given, Client | None) else Client(_OwnModel(given, role))

    reasoner = client(model, "reasoner")
    if writer is None:
        writer = reasoner if isinstance(model, str) else model
    return Cast(reasoner, client(writer, "writer"), embedder, text_actions)
