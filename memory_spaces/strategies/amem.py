"""Linked notes, after A-Mem (Xu et al. 2025)."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.extraction import key_terms
from memgym_envs.memory_spaces.strategies.retrieval import Retrieval, best, passages_in
from memgym_envs.memory_spaces.strategies.writer import WritingStrategy, as_record

_CANDIDATES = 8
_REQUEST = (
    "Earlier notes:\n{notes}\n\nAnswer in three lines.\n"
    "Keywords: the words by which the record should be found\n"
    "Context: one sentence on what it is about\n"
    "Links: the numbers of the earlier notes that belong with it, or none"
)


@dataclass
class AMem(Retrieval, WritingStrategy):
    """Stores passages as linked notes, and recalls each note together with those linked to it.

    Args:
        links: How many others a new note is linked to, both ways.
        model: Gives each step keywords and a context to be found by, and picks its links from the
            nearest notes. Without one, notes are linked by the rarest names and values they share.
        top: How many are recalled for the task, and as many for the newest step.
        share: The most of the room that they take.
        embedder: A sentence-transformers name or model, or a function from texts to vectors.
            Without one, nearness is BM25.
        limit_index: Holds the index to `memory_budget`, by dropping what was least recently used.
    """

    links: int = 3
    idea_of = "A-Mem"

    def reset(self) -> None:
        super().reset()
        self._links: dict[int, list[int]] = defaultdict(list)
        self._holders: dict[str, list[int]] = defaultdict(list)

    def _store(self, view: View, block: Block) -> None:
        texts, first = passages_in(block), len(self._entries)
        description, picked = self._described(view, block) if self.model else ("", None)
        self._add(block.first, texts, description)
        terms = [key_terms(text) for text in texts]
        for number, held in enumerate(terms, first):
            for other in (self._sharing(held) if picked is None else picked)[: self.links]:
                self._links[number].append(other)
                self._links[other].append(number)
        for number, held in enumerate(terms, first):
            for term in held:
                self._holders[term].append(number)

    def _sharing(self, terms: Mapping[str, float]) -> list[int]:
        nearness: dict[int, float] = defaultdict(float)
        for holders in filter(None, map(self._holders.get, terms)):
            for other in holders[-_CANDIDATES:]:
                nearness[other] += 1 / len(holders)
        return sorted(nearness, key=lambda other: (nearness[other], other), reverse=True)

    def _described(self, view: View, block: Block) -> tuple[str, list[int] | None]:
        record = as_record([block])
        near = best(self._scores(record, block.first), _CANDIDATES)
        notes = "\n".join(f"{n}. {self._entries[other].text}" for n, other in enumerate(near, 1))
        answer = self.ask(view, record, _REQUEST.format(notes=notes or "none"), 160)
        description, *links = re.split(r"(?i)links\W*:", answer, maxsplit=1)
        if not links:
            self.writer_fallbacks += bool(answer)
            return description, None
        numbers = dict.fromkeys(map(int, re.findall(r"\b\d{1,2}\b", links[0])))
        return description, [near[n - 1] for n in numbers if 0 < n <= len(near)]

    def _found(self, view: View) -> Iterator[int]:
        for number in super()._found(view):
            yield number
            linked = (each for each in self._links.get(number, ()) if each not in self._deleted)
            yield from itertools.islice(linked, self.links)
