"""Facts that are added, updated and deleted, after Mem0 (Chhikara et al. 2025)."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.extraction import key_terms, statements, words
from memgym_envs.memory_spaces.strategies.retrieval import Retrieval, best
from memgym_envs.memory_spaces.strategies.writer import WritingStrategy, as_record, undressed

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
_NUMBER = r"(?:(?:fact|memory|item|number|no\.|id) *)?[#\[(]?\d{1,3}[\])]?"
_MARKUP = r"(?:\*\*|`|[*_\]]+(?=[\s:]|$))?"
# Models dress a decision up: `**UPDATE 1**: ...`, `UPDATE #1 - ...`, `2. DELETE: 1, 3`.
_DECISION = re.compile(
    rf"(?i)[\W_]*(?:(?P<verb>UPDATE|DELETE){_MARKUP}:?{_MARKUP} *"
    rf"(?P<numbers>{_NUMBER}(?:(?: *,| and) *{_NUMBER})*)(?![\w-]|[.:]\d)"
    rf"|(?P<bare>ADD|UPDATE|DELETE|NONE)(?![^\W_])){_MARKUP} *(?:[:,.]|[-–—=]+>? )?{_MARKUP}"
    r"(?P<text>.*)"
)
_WITHDRAWN = re.compile(r"(?i)no longer|withdrawn|retracted|revoked|was (wrong|mistaken)")


def _repeats(text: str, fact: str) -> bool:
    """Whether the text has all the fact's values, and most of its words."""
    own = set(words(fact))
    values = {term for term, weight in key_terms(fact).items() if weight == 1}
    return values <= key_terms(text).keys() and 3 * len(own - set(words(text))) < len(own)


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
    """Stores single facts and recalls the relevant ones. A new fact can correct an older one.

    This is MemGym's own version of the paper's idea. `Mem0Library` runs the `mem0ai` package.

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
    idea_of = "Mem0"

    def reset(self) -> None:
        super().reset()
        self._by_wording: dict[tuple[str, ...], int] = {}
        self._by_subject: dict[str, list[int]] = defaultdict(list)

    def _store(self, view: View, block: Block) -> None:
        if written := self.ask(view, as_record([block]), self._request(view), 400):
            facts = list(map(undressed, written.split("\n")))
            facts = [fact for fact in facts if fact.strip(" .*").upper() not in ("", "NONE")]
            if not facts or self._reconciled_by_model(view, block.first, facts):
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
        lines = map(undressed, answer.split("\n"))
        if not (decisions := list(filter(None, map(_DECISION.match, lines)))):
            self.writer_fallbacks += bool(answer)
            return False
        written, leaves_gap = [], False
        for decision in decisions:
            verb, text = (decision["verb"] or decision["bare"]).upper(), decision["text"].strip()
            numbers = map(int, re.findall(r"\d+", decision["numbers"] or ""))
            self._deleted.update(near[n - 1] for n in numbers if 0 < n <= len(near))
            if verb in ("ADD", "UPDATE") and text:
                written.append(undressed(text))
            else:
                leaves_gap |= verb != "NONE"
        if leaves_gap:  # a model that deletes the stale fact often forgets to add the new one
            held = [*written, *(self._entries[n].text for n in near if n not in self._deleted)]
            written += [fact for fact in facts if not any(_repeats(text, fact) for text in held)]
        self._add(step, written)
        return True
