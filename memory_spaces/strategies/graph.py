"""Multi-hop recall over a graph, after HippoRAG (Gutiérrez et al. 2024) and ActMem (2026)."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.extraction import key_terms, statements
from memgym_envs.memory_spaces.strategies.indexes import Scores
from memgym_envs.memory_spaces.strategies.retrieval import Retrieval, best
from memgym_envs.memory_spaces.strategies.writer import WritingStrategy, as_record, undressed

_SEEDS = 5
_REQUEST = (
    "List the facts in the record, one to a line, as `subject | relation | object`, with any date "
    "as a fourth part. Name each thing in full, and alike each time. With no facts, answer NONE."
)


@dataclass
class Graph(Retrieval, WritingStrategy):
    """Stores facts, links those that name the same thing, and follows the links to recall them.

    A walk starts at the facts nearest to the query. Each fact is ranked by its nearness, and by how
    often the walk comes to it (personalised PageRank). So it can be recalled for a query with which
    it shares no word.

    Args:
        hops: The most links that the walk follows.
        model: Writes the facts as triples. Without one, a fact is a statement, and its entities are
            its names and values.
        top: How many are recalled for the task, and as many for the newest step.
        share: The most of the room that they take.
        embedder: A sentence-transformers name or model, or a function from texts to vectors.
            Without one, nearness is BM25.
        limit_index: Holds the index to `memory_budget`, by dropping what was least recently used.
    """

    top: int = 20
    hops: int = 3
    idea_of = "HippoRAG and ActMem"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hops < 0:
            raise ValueError(f"hops cannot be negative, as {self.hops} is.")

    def reset(self) -> None:
        super().reset()
        self._numbers: dict[str, int] = {}  # of the facts
        self._entities: dict[str, int] = {}
        self._edges = array("i")  # pairs of a fact and an entity

    def _store(self, view: View, block: Block) -> None:
        facts = self._triples(view, block)
        if facts is None:
            found = statements(f"{block.action}\n{block.observation}")
            facts = {fact: key_terms(fact) for fact in found}
        for number, (fact, names) in enumerate(facts.items(), len(self._entries)):
            if fact in self._numbers:  # said again, which must not make it count twice
                self._deleted.add(self._numbers[fact])
            self._numbers[fact] = number
            for name in dict.fromkeys(map(str.casefold, names)):
                self._edges.extend((number, self._entities.setdefault(name, len(self._entities))))
        self._add(block.first, list(facts))

    def _triples(self, view: View, block: Block) -> dict[str, Iterable[str]] | None:
        """The model's facts, with their entities. None where extraction must stand in."""
        written = self.ask(view, as_record([block]), _REQUEST, 500)
        rows = (undressed(line).strip(" -*`|").split("|") for line in written.split("\n"))
        triples = [parts for row in rows if all(parts := [p.strip(" *`") for p in row]) and row[2:]]
        if triples or written.strip(" .*`").upper() == "NONE":
            return {" ".join(t): [t[0], t[2], *key_terms(f"{t[0]} {t[2]}")] for t in triples}
        self.writer_fallbacks += bool(written)
        return None

    def _scores(self, query: str, step: int) -> Scores:
        nearness = super()._scores(query, step)
        if not (seeds := best(nearness, _SEEDS)):
            return nearness
        facts, entities = np.array(self._edges, int).reshape(-1, 2).T
        is_live = ~np.isin(facts, list(self._deleted))
        facts, entities = facts[is_live], entities[is_live]
        mentions = np.bincount(entities)[entities]
        # A walk prefers the rare entities, and one that a single fact names leads nowhere.
        weights = (mentions > 1) / mentions
        weights /= np.maximum(np.bincount(facts, weights)[facts], 1e-9)
        here: Scores = np.zeros(len(nearness))
        visits = np.zeros(len(nearness))
        here[seeds] = nearness[seeds]
        for _ in range(self.hops):
            leaving = here[facts] * weights
            arriving = (np.bincount(entities, leaving)[entities] - leaving).clip(0)
            here = 0.7 * np.bincount(facts, arriving / np.maximum(mentions - 1, 1), len(here))
            visits += here
        scores: Scores = nearness + visits
        return scores
