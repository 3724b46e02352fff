"""Which models play which part in a run."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from memgym_envs import models
from memgym_envs.memory_spaces.model import Model, Reply
from memgym_envs.memory_spaces.protocols import Strategy
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.memory_spaces.strategies.base import parts_of
from memgym_envs.memory_spaces.strategies.copying import another, own_clients
from memgym_envs.memory_spaces.strategies.parser import parse_name
from memgym_envs.memory_spaces.strategies.writer import WritingStrategy
from memgym_envs.models import Client
from memgym_envs.models.backend import ChatRequest, reasoning_in
from memgym_envs.track import Track

EXTRACTIVE = "extractive"
_TOKENS = ("prompt_tokens", "completion_tokens")
_loading = threading.Lock()


class _OwnModel:
    """A user's own `Model` as a backend, so that its tokens are counted too."""

    address = "own"

    def __init__(self, model: Model, role: str) -> None:
        self._model, self._role, self.name = model, role, model.name
        self.takes_tools = getattr(model, "takes_tools", True)

    def complete(self, request: ChatRequest) -> Reply:
        reply = self._model.chat(
            request.messages, role=self._role, tools=request.tools, max_tokens=request.max_tokens
        )
        is_silent = reply.cut_off and not (reply.text or reply.message.get("tool_calls"))
        shown = reasoning_in(reply.message) or is_silent * request.max_tokens
        return reply._replace(reasoning_tokens=reply.reasoning_tokens or shown)


@dataclass
class _Loader:
    """Loads each name once, however many parts it plays."""

    load: Callable[[str], Client] = models.load
    loaded: dict[str, Client] = field(default_factory=dict)

    @property
    def is_capped(self) -> bool:
        cap = getattr(self.load, "keywords", {}).get("cap")
        return getattr(cap, "cap", cap) is not None

    def client(self, given: Model | str | None, role: str) -> Client | None:
        if not isinstance(given, str):
            return given if isinstance(given, Client | None) else Client(_OwnModel(given, role))
        with _loading:
            if given not in self.loaded and given.lower() != EXTRACTIVE:
                self.loaded[given] = self.load(given)
        return self.loaded.get(given)


@dataclass(frozen=True)
class ModelRoles:
    """Without a `reasoner` the track's embedded one plays, and without a `writer` extraction."""

    reasoner: Client | None = None
    writer: Client | None = None
    embedder: Any = None
    text_actions: bool = False
    restate: int = 0  # the tokens of findings that the embedded reasoner repeats in a reply
    seat: str | None = None  # the reasoner's jobs as in training, where the prompts are to be those
    labels: tuple[object, ...] = ()
    brought: list[Client] = field(default_factory=list)  # the models that instances came with
    loader: _Loader = field(default_factory=_Loader)
    world: dict[str, Client] = field(default_factory=dict)  # those of the track, by role

    @property
    def has_any(self) -> bool:
        return bool(self.reasoner or self.writer or self.embedder)

    def under(self, strategy: str) -> "ModelRoles":
        """A model in the seat `memory` has no part where a strategy manages memory."""
        is_idle = self.seat == "memory" and not parse_name(strategy).is_self
        return replace(self, reasoner=None) if is_idle else self

    def branch(self, *labels: object) -> "ModelRoles":
        reasoner, writer = (each and each.branch(*labels) for each in (self.reasoner, self.writer))
        return replace(self, reasoner=reasoner, writer=writer, labels=labels, brought=[], world={})

    def check(self, tracks: Iterable[Track] = (), tools: bool = True) -> None:
        """Fail now, and not after some episodes. Without `tools` the reasoner is sent none."""
        if self.reasoner:
            self.reasoner.check("reasoner", tools and not (self.text_actions or self.seat))
        if self.writer:
            self.writer.check("writer", tools=False)
        for role, given in (pair for track in tracks for pair in track.roles.items()):
            if client := self.loader.client(given, role):
                client.check(role, tools=False)

    def attach(self, track: Track, *labels: object) -> None:
        """Count, cache and cap the track's own models, and give them the samples of `labels`."""
        for role, given in track.roles.items():
            if client := self.loader.client(given, role):
                self.world[role] = client.branch(*labels)
        track.roles = {**track.roles, **self.world}

    def strategy(self, given: Any) -> Strategy:
        """A new one. The copy of an instance shares its models, whose tokens count here."""
        copied = another(given)
        for part in parts_of(copied):
            model = getattr(part, "model", None)
            model = getattr(model, "untaped", model)
            if isinstance(model, Client) or (model and isinstance(part, WritingStrategy)):
                client = model if isinstance(model, Client) else Client(_OwnModel(model, "writer"))
                part.model = client.branch(*self.labels)
                self.brought.append(part.model)
        made = make_strategy(copied, model=self.writer, embedder=self.embedder)
        if self.loader.is_capped:
            made.reset()  # where a library's client is often made
            if clients := own_clients(made):
                raise ValueError(
                    f"The cap cannot hold {type(parts_of(made)[0]).__name__}, which has its own "
                    f"{clients} client. Give its class an argument model and call that, or leave "
                    "out --cap."
                )
        return made

    @property
    def usage(self) -> dict[str, dict[str, int]]:
        """Of a branch. All that a strategy asks counts as the writer's."""
        written: Counter[str] = Counter()
        for client in filter(None, (self.writer, *self.brought)):
            for counts in client.usage.values():
                written.update(counts)
        usage = {**(self.reasoner.usage if self.reasoner else {}), "writer": written}
        for role, client in self.world.items():
            usage[role] = sum(client.usage.values(), Counter())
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


def load_roles(
    model: Model | str | None,
    writer: Model | str | None,
    embedder: Any = None,
    text_actions: bool = False,
    cache: Path | None = None,
    load: Callable[[str], Client] | None = None,
) -> ModelRoles:
    """The model writes too, unless `writer` names another one or "extractive"."""
    loader = _Loader(load or partial(models.load, cache=cache))
    reasoner = loader.client(model, "reasoner")
    writer = loader.client(model if writer is None else writer, "writer")
    return ModelRoles(reasoner, writer, embedder, text_actions, loader=loader)
