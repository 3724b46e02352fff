"""Which models play which part in a run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from memgym_envs import models
from memgym_envs.memory_spaces.model import Model, Reply
from memgym_envs.memory_spaces.protocols import Strategy
from memgym_envs.memory_spaces.strategies import make_strategy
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

    def branch(self, *labels: object) -> "Cast":
        reasoner, writer = (each and each.branch(*labels) for each in (self.reasoner, self.writer))
        return replace(self, reasoner=reasoner, writer=writer)

    def strategy(self, strategy: Any) -> Strategy:
        return make_strategy(strategy, model=self.writer, embedder=self.embedder)

    @property
    def usage(self) -> dict[str, dict[str, int]]:
        """Of a branch, by role."""
        clients = filter(None, (self.reasoner, self.writer))
        return {role: dict(used) for client in clients for role, used in client.usage.items()}

    @property
    def writer_tokens(self) -> int:
        used = self.writer.usage.values() if self.writer else ()
        return sum(counts[kind] for counts in used for kind in _TOKENS)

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
