"""Facts that are added, updated and deleted, after Mem0 (Chhikara et al. 2025)."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.extraction import key_terms, statements, words
from memgym_envs.memory_spaces.strategies.retrieval import Retrieval, best
from memgym_envs.memory_spaces.strategies.writer import WritingStrategy, as_record

_CANDIDATES = 10
_EXTRACT = (
    "List the facts in the record that may matter later, one to a line, each clear by itself. "
    "If there are none, answer NONE."
)
_RECONCILE = (
    "The record holds new facts. These are stored already:\n{stored}\n\n"
    "Answer with one line for each change to the store, or with NONE.\n"
    "ADD: a fact that is not stored\n"
    "UPDATE number: the new form of a stored fact that has changed\n"
    "DELETE number, for a stored fact that no longer holds"
)
_DECISION = re.compile(r"(?im)^\W*(ADD|UPDATE|DELETE|NONE)\b *(\d{1,3}(?= *(?:[:,.]|$)))?:? *(.*)")
_WITHDRAWN = re.compile(r"(?i)no longer|withdrawn|retracted|revoked|was (wrong|mistaken)")


def _wording(fact: str, terms: list[str]) -> tuple[str, ...]:
    """What stays of a fact when its values change: its subject and its other words."""
    places = ((fact.find(a) + len(a), fact.find(b)) for a, b in itertools.pairwise(terms))
    subject = 1 + sum(1 for _ in itertools.takewhile(lambda gap: gap[1] - gap[0] <= 1, places))
    named = set(words(" ".join(terms)))
    if len(terms) > subject and (frame := [word for word in words(fact) if word not in named]):
        return (*terms[:subject], *frame)
    return (fact.strip(),)


@dataclass
class Mem0(Retrieval, WritingStrategy):
    """Retrieval of facts, each of which is added, or updates or deletes a stored one.

    Without a model, a fact is a statement with a name or a value. It updates one that has the
    same subject and wording, and deletes one whose terms it all repeats and calls withdrawn.

    Args:
        model: Extracts the facts and reconciles them.
        top: How many are recalled for the task, and as many for the newest step.
        share: The most of the room that they take.
        embedder: A sentence-transformers name or model, or a function from texts to vectors.
            Without one, nearness is BM25.
        limit_index: Holds the index to `memory_budget`, by dropping what was least recently used.
    """

    top: int = 20

    def reset(self) -> None:
        super().reset()
        self._by_wording: dict[tuple[str, ...], int] = {}
        self._by_subject: dict[str, list[int]] = defaultdict(list)

    def _store(self, view: View, block: Block) -> None:
        if written := self.ask(view, as_record([block]), self._request(view), 400):
            facts = [re.sub(r"^\s*([-*]|\d+[.)]) ", "", line) for line in written.split("\n")]
            facts = [fact for fact in facts if fact.strip(" .").upper() != "NONE"]
            if self._reconciled_by_model(view, block.first, facts):
                return
        else:
            facts = self._extracted(view, block)
        self._add(block.first, facts)
        for number, fact in enumerate(facts, len(self._entries) - len(facts)):
            self._reconcile(fact, number)

    def _request(self, view: View) -> str:
        return _EXTRACT

    def _extracted(self, view: View, block: Block) -> list[str]:
        return list(filter(key_terms, statements(f"{block.action}\n{block.observation}")))

    def _reconcile(self, fact: str, number: int) -> None:
        terms = sorted(key_terms(fact), key=fact.find)
        wording = _wording(fact, terms)
        if wording in self._by_wording:
            self._deleted.add(self._by_wording[wording])
        self._by_wording[wording] = number
        if _WITHDRAWN.search(fact):
            for other in (n for term in terms for n in self._by_subject.get(term, ())):
                if key_terms(self._entries[other].text).keys() <= set(terms):
                    self._deleted.add(other)
        elif len(terms) > 1:
            self._by_subject[terms[0]].append(number)

    def _reconciled_by_model(self, view: View, step: int, facts: list[str]) -> bool:
        record = "\n".join(facts)
        if not (near := best(self._scores(record, step), _CANDIDATES)):
            return False
        stored = "\n".join(f"{n}. {self._entries[other].text}" for n, other in enumerate(near, 1))
        answer = self.ask(view, record, _RECONCILE.format(stored=stored), 500)
        if not (decisions := _DECISION.findall(answer)):
            self.writer_fallbacks += bool(answer)
            return False
        for verb, number, text in decisions:
            replaces = verb.upper() == "DELETE" or (verb.upper() == "UPDATE" and text)
            if replaces and 0 < int(number or 0) <= len(near):
                self._deleted.add(near[int(number) - 1])
            if verb.upper() in ("ADD", "UPDATE") and text:
                self._add(step, [text])
        return True
