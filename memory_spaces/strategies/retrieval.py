"""Strategies that index what leaves the context, and recall the best of it at every step."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.files import total_tokens
from memgym_envs.memory_spaces.messages import step_mark
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.base import (
    Passive,
    check_share,
    make_room_to_recall,
    ranges,
    recall,
)
from memgym_envs.memory_spaces.strategies.extraction import fitted, narrowed, passages, plain
from memgym_envs.memory_spaces.strategies.indexes import (
    DEFAULT_EMBEDDER,
    Bm25,
    Embedder,
    Scores,
    Vectors,
)

PASSAGE_LENGTH = 320  # characters: about 80 tokens


class Passage(NamedTuple):
    step: int
    text: str

    def __str__(self) -> str:
        return f"{step_mark(self.step)} {self.text}"

    def __deepcopy__(self, memo: object) -> "Passage":
        return self


def passages_in(block: Block) -> list[str]:
    text = f"{plain(block.action)}\n{plain(block.observation)}"
    return list(passages(text, narrowed(PASSAGE_LENGTH, text)))


def best(scores: Scores, top: int) -> list[int]:
    """The highest of the positive scores. Of equals, the newer comes first."""
    order = np.argsort(scores, kind="stable")[::-1][:top]
    return [int(number) for number in order if scores[number] > 0]


@dataclass
class Retrieval(Passive):
    """Indexes the steps that leave the context as passages, and recalls the nearest at each step.

    Args:
        top: How many are recalled for the task, and as many for the newest step.
        share: The most of the room that they take.
        embedder: A sentence-transformers name or model, or a function from texts to vectors.
            Without one, nearness is BM25.
        limit_index: Holds the index to `memory_budget`, by dropping what was least recently used.
    """

    top: int = 10
    share: float = 0.3
    embedder: Any = field(default=None, kw_only=True)
    limit_index: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        check_share(self.share)
        if self.top < 1:
            raise ValueError(f"top must be at least 1, not {self.top}.")
        if self.embedder is not None and not isinstance(self.embedder, Embedder):
            self.embedder = Embedder(self.embedder)
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._index = Vectors(self.embedder) if self.embedder else Bm25()
        self._entries: list[Passage] = []
        self._deleted: set[int] = set()
        self._sizes: dict[int, int] = {}  # under a limit, the least recently used first
        self._in_sight: dict[int, Block] = {}  # as they came, before any cut

    def stored(self) -> str:
        return "\n".join(self._entries[number].text for number in self._live())

    def _live(self) -> Sequence[int]:
        return [number for number in range(len(self._entries)) if number not in self._deleted]

    def manage(self, view: View) -> list[Operation]:
        self._store_departed(view, view.steps)
        old: list[Block] = []
        if self._entries or view.used > view.limit:
            old, tokens = make_room_to_recall(view, int((view.limit - view.fixed) * self.share))
            gone = {block.first for block in old}
            self._store_departed(view, [block for block in view.steps if block.first not in gone])
        self._in_sight[view.newest.first] = view.newest
        shown = recall(view, self._recalled(view, tokens)) if self._entries else []
        return ranges("condense", view, old) + shown

    def _store_departed(self, view: View, staying: Sequence[Block]) -> None:
        """Whoever dropped, masked or cut a step, all of it goes into the index."""
        sizes = {b.first: b.tokens for b in staying if b.kind == "step" and not b.masked}
        for step, block in list(self._in_sight.items()):
            if sizes.get(step, 0) < block.tokens:
                self._store(view, self._in_sight.pop(step))

    def _store(self, view: View, block: Block) -> None:
        self._add(block.first, passages_in(block))

    def _add(self, step: int, texts: Sequence[str], description: str = "") -> None:
        self._entries += [Passage(step, text) for text in texts]
        self._index.add([f"{text}\n{description}" for text in texts])

    def _scores(self, query: str, step: int) -> Scores:
        scores = self._index.scores(query)
        scores[list(self._deleted)] = 0
        return scores

    def _found(self, view: View) -> Iterator[int]:
        """The two queries take turns, so that a long observation cannot drown out the task."""
        queries = (view.task, f"{view.newest.action}\n{view.observation}")
        now = view.time(view.newest.last)
        rankings = [best(self._scores(plain(query), now), self.top) for query in queries]
        return (n for pair in itertools.zip_longest(*rankings) for n in pair if n is not None)

    def _recalled(self, view: View, tokens: int) -> str:
        chosen: dict[str, int] = {}
        left = tokens
        for number in self._found(view):
            entry = self._entries[number]
            if entry.text not in chosen and (size := view.count(f"{entry}\n")) <= left:
                chosen[entry.text] = number
                left -= size
        self._note_use(chosen.values(), view.time(view.newest.last))
        if self.limit_index:
            self._limit(view, chosen.values())
        # In the order that they were seen, so that a correction follows what it corrects.
        return fitted((str(self._entries[n]) for n in sorted(chosen.values())), tokens, view.count)

    def _note_use(self, numbers: Iterable[int], step: int) -> None:
        pass

    def _limit(self, view: View, recalled: Iterable[int]) -> None:
        """The index shares `memory_budget` with any files. To be stored or recalled is a use."""
        sizes = {n: size for n, size in self._sizes.items() if n not in self._deleted}
        new = [number for number in self._live() if number not in sizes]
        sizes |= {number: view.count(f"{self._entries[number].text}\n") for number in new}
        for number in reversed(list(recalled)):  # the best match goes last
            sizes[number] = sizes.pop(number)
        excess = sum(sizes.values()) + total_tokens(view.files) - view.memory_budget
        for number in list(sizes):
            if excess <= 0:
                break
            excess -= sizes.pop(number)
            self._deleted.add(number)
        self._sizes = sizes


@dataclass
class Rag(Retrieval):
    """Indexes the steps that leave the context as passages, and recalls the nearest by embeddings.

    Args:
        top: How many are recalled for the task, and as many for the newest step.
        share: The most of the room that they take.
        embedder: A sentence-transformers name or model, or a function from texts to vectors.
            By default all-MiniLM-L6-v2.
        limit_index: Holds the index to `memory_budget`, by dropping what was least recently used.
    """

    embedder: Any = field(default=DEFAULT_EMBEDDER, kw_only=True)


@dataclass
class MemoryBank(Retrieval):
    """Stores the steps that leave the context and recalls passages, which fade while unused.

    A passage's nearness is multiplied by exp(-idle steps / (span * strength)). Each recall makes it
    half as strong again, and restarts its idle time.

    Args:
        span: The idle steps in which a passage that was never recalled fades to 1/e.
        top: How many are recalled for the task, and as many for the newest step.
        share: The most of the room that they take.
        embedder: A sentence-transformers name or model, or a function from texts to vectors.
            Without one, nearness is BM25.
        limit_index: Holds the index to `memory_budget`, by dropping what was least recently used.
    """

    span: float = 24.0
    idea_of = "MemoryBank"

    def reset(self) -> None:
        super().reset()
        self._strength, self._last_used = np.ones(0), np.zeros(0)

    def _store(self, view: View, block: Block) -> None:
        super()._store(view, block)
        new = len(self._entries) - len(self._strength)
        self._strength = np.append(self._strength, np.ones(new))
        self._last_used = np.append(self._last_used, np.full(new, view.time(block.first)))

    def _scores(self, query: str, step: int) -> Scores:
        retention: Scores = np.exp((self._last_used - step) / (self.span * self._strength))
        return super()._scores(query, step) * retention

    def _note_use(self, numbers: Iterable[int], step: int) -> None:
        for number in numbers:
            self._strength[number] = min(1.5 * self._strength[number], 100)
            self._last_used[number] = step
