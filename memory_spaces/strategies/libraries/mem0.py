"""The `mem0ai` package as a strategy. Its model and its embedder are ours."""

import functools
import importlib.metadata
import importlib.util
import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.messages import Message, well_formed
from memgym_envs.memory_spaces.model import WANTS_JSON, Model, RequestRefused
from memgym_envs.memory_spaces.protocols import ReplayDiverged, View
from memgym_envs.memory_spaces.strategies.copying import attributes_of, load_attributes
from memgym_envs.memory_spaces.strategies.extraction import plain
from memgym_envs.memory_spaces.strategies.indexes import (
    DEFAULT_EMBEDDER,
    Embedder,
    Scores,
    hashed_words,
)
from memgym_envs.memory_spaces.strategies.libraries.calls import controlled
from memgym_envs.memory_spaces.strategies.retrieval import Passage, Retrieval, passages_in
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.imports import require

_PROVIDER, _USER = "memgym", {"user_id": "agent"}
_REPLY_TOKENS = 2000  # the library's default
# The library ends its request with today's date. No episode happens on it, and it would void the
# cache at midnight.
_TODAY = re.compile(r"(?m)^(## (?:Observation|Current) Date\n)\d{4}-\d\d-\d\d$")


class _Plug:
    """What the library makes for its model and its embedder: a way back to the `_Store`."""

    def __init__(self, config: Any) -> None:
        self.config, store = config, config.model
        self.generate_response, self.embed = store.answer, store.embed

    def embed_batch(self, texts: Sequence[str], action: str) -> list[list[float]]:
        return [self.embed(text, action) for text in texts]


def _library() -> Any:
    os.environ["MEM0_TELEMETRY"] = "False"
    mem0 = require("mem0", "mem0")
    # In case the program imported it first.
    mem0.memory.telemetry.MEM0_TELEMETRY = mem0.memory.main.MEM0_TELEMETRY = False
    mem0.utils.factory.LlmFactory.register_provider(_PROVIDER, f"{__name__}._Plug")
    mem0.utils.factory.EmbedderFactory.provider_to_class[_PROVIDER] = f"{__name__}._Plug"
    # These ask for spaCy and fastembed in every episode. Results say whether they were there.
    for name in ("mem0.utils.spacy_models", "mem0.vector_stores.qdrant"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return mem0


class _Addition(NamedTuple):
    """One `add`, with all that is needed to make it again."""

    messages: list[Message]
    request: str  # its digest, or "" if no model was asked
    reply: str


class _Store:
    """A live `mem0.Memory`, and the changes that made it: additions, and deletions by number."""

    def __init__(self, embedder: Embedder, instructions: str | None) -> None:
        self.changes: list[_Addition | int] = []
        self.ids: list[str] = []
        self._ask: Any = None  # these four are of the addition under way
        self._request = self._reply = ""
        self._error: Exception | None = None
        self._embedder, mem0 = embedder, _library()
        size = len(self.embed("size"))
        store = {"path": ":memory:", "embedding_model_dims": size}
        config = mem0.configs.base.MemoryConfig(
            vector_store={"provider": "qdrant", "config": store},
            history_db_path=":memory:",
            custom_instructions=instructions,
        )
        for part in (config.llm, config.embedder):  # its validation knows only its own providers
            part.provider, part.config = _PROVIDER, {"model": self}
        self.memory = mem0.Memory(config)

    def embed(self, text: str, _action: str = "") -> list[float]:
        return list(_vector(self._embedder, text).tolist())

    def answer(self, messages: list[Message], **_options: Any) -> str:
        undated = [m | {"content": _TODAY.sub(r"\1unknown", m["content"])} for m in messages]
        self._request = data_digest(undated)
        try:
            self._reply = self._ask(undated)
        except Exception as error:  # the library would make its own of it, and hide the kind
            self._error = error
        return self._reply

    def add(self, messages: list[Message], ask: Any) -> list[str]:
        """The new memories. Without `ask`, they are the messages themselves."""
        self._ask, self._request, self._reply, self._error = ask, "", "", None
        added = self.memory.add(messages, infer=ask is not None, **_USER)["results"]
        self.changes.append(_Addition(messages, self._request, self._reply))
        if self._error:
            raise self._error
        self.ids += (each["id"] for each in added)
        return [each["memory"] for each in added]

    def repeat(self, change: _Addition | int) -> None:
        if isinstance(change, int):
            self.memory.delete(self.ids[change])
            self.changes.append(change)
            return
        self.add(change.messages, (lambda _: change.reply) if change.request else None)
        if self.changes[-1] != change:
            raise ReplayDiverged("mem0 made another request in a fork. Is the embedder the same?")


@functools.lru_cache(maxsize=1 << 13)  # the task is asked about at each step, and forks add again
def _vector(embedder: Embedder, text: str) -> Any:
    return embedder([text])[0]


@dataclass
class Mem0Library(Retrieval):
    """The `mem0ai` package: each step that leaves the context is added, and recalls are searches.

    Its store is in memory. A fork builds another from the same additions and the same replies.

    Args:
        model: Answers the library's requests. Without one, passages are added with `infer=False`.
        instructions: The library's `custom_instructions`.
        top: How many are recalled for the task, and as many for the newest step.
        share: The most of the room that they take.
        embedder: A sentence-transformers name or model, or a function from texts to vectors.
            By default all-MiniLM-L6-v2. With None, a text's vector counts its words.
        limit_index: Holds the index to `memory_budget`, by dropping what was least recently used.
    """

    top: int = 20
    model: Model | None = field(default=None, kw_only=True, repr=False)
    instructions: str | None = field(default=None, kw_only=True)
    embedder: Any = field(default=DEFAULT_EMBEDDER, kw_only=True)

    def __post_init__(self) -> None:
        _library()
        super().__post_init__()

    @property
    def library(self) -> str:
        helpers = " and ".join(filter(importlib.util.find_spec, ("fastembed", "spacy")))
        remarks = [f"with {helpers}" if helpers else "", "" if self.model else "infer=False"]
        return ", ".join(filter(None, [f"mem0ai {importlib.metadata.version('mem0ai')}", *remarks]))

    def reset(self) -> None:
        super().reset()
        self.writer_fallbacks = 0
        self._changes: list[_Addition | int] = []
        self._live_store: _Store | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_live_store": None}

    def save_state(self) -> Any:
        store, self._live_store = self._live_store, None
        state, self._live_store = attributes_of(self), store
        return state

    def load_state(self, state: Any) -> None:
        """The store is kept if it has had nothing but the first of the saved changes."""
        store = self._live_store
        load_attributes(self, state)
        if store and store.changes == self._changes[: len(store.changes)]:
            self._live_store = store

    def _current(self) -> _Store:
        store = self._live_store or _Store(self.embedder or _WORDS, self.instructions)
        self._live_store = None  # until it is whole
        for change in self._changes[len(store.changes) :]:
            store.repeat(change)
        self._live_store = store
        return store

    def _store(self, view: View, block: Block) -> None:
        said = [("assistant", plain(block.action)), ("user", plain(block.observation))]
        said = said if self.model else [("user", text) for text in passages_in(block)]
        if not (messages := [{"role": role, "content": text} for role, text in said if text]):
            return
        store = self._current()
        try:
            added = store.add(well_formed(messages), self._ask if self.model else None)
        finally:
            self._changes += store.changes[len(self._changes) :]
        self._entries += [Passage(block.first, text) for text in added]

    def _ask(self, messages: list[Message]) -> str:
        assert self.model
        token = WANTS_JSON.set(True)  # as the library asks
        try:
            text = controlled(self.model, messages, _REPLY_TOKENS).text
        except RequestRefused:
            text = ""
        finally:
            WANTS_JSON.reset(token)
        self.writer_fallbacks += not (usable := _as_memories(text))
        return usable

    def _scores(self, query: str, step: int) -> Scores:
        scores = np.zeros(len(self._entries))
        if query.strip():
            store = self._current()
            numbers = {each: number for number, each in enumerate(store.ids)}
            found = store.memory.search(well_formed(query), top_k=self.top, filters=_USER)
            for each in found["results"]:
                scores[numbers[each["id"]]] = each["score"]
        return scores

    def _limit(self, view: View, recalled: Iterable[int]) -> None:
        before = set(self._deleted)
        super()._limit(view, recalled)
        self._changes += sorted(self._deleted - before)


_WORDS = Embedder(hashed_words)


def _as_memories(reply: str) -> str:
    """The reply's JSON, or "" if it is not as the library asked. Other shapes would crash it."""
    try:
        data = well_formed(json.loads(reply[reply.find("{") : reply.rfind("}") + 1], strict=False))
        is_usable = all(isinstance(each["text"], str) for each in data["memory"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    return json.dumps(data) if is_usable else ""
