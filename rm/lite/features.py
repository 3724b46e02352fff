"""What a compression took out of the context, item by item, as numbers.

An item is a statement, or a literal that no other message holds. The signs that it will be wanted
come from the old conversation alone, and its fate from the notes alone. So saving a fact changes
that fact's risk, and saving anything else changes nothing.
"""

import functools
import math
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memgym_envs.rm.lite.relevance import OF_LITERAL, OF_MESSAGE, Relevance, analysed
from memgym_envs.rm.lite.retention import FATE, Fate, Retention
from memgym_envs.rm.rows import Pair
from memgym_envs.rm.statements import Difference, Statement, difference, statements_of

_OF_WORDING = ("terms", "words", "denies", "asks", "first_person", "is_data", "is_first", "peers")
_OF_BEARING = (
    *("terms_lost", "share_of_terms_lost", "share_of_words_lost"),
    *("names_task", "names_last_action", "names_an_action", "names_newest"),
    *("task_words", "newest_words"),
)
_VOICES = ("from_user", "from_assistant", "from_call", "from_tool")
FEATURES = {
    "literal": (*OF_LITERAL, *OF_MESSAGE),
    "statement": (*_OF_WORDING, *_OF_BEARING, *_VOICES, *OF_MESSAGE),
    "fate": FATE,
}
LEXICON = 4096
WORDS_READ, TASK_WORDS_READ = 10, 24
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm]y|me)\b")
_CACHED_LENGTH = 32_000

Matrix = NDArray[np.float32]


class LostItems(NamedTuple):
    """The literals come first among the items."""

    items: list[str]
    literals: Matrix
    statements: Matrix
    words: NDArray[np.int16]  # for each statement, places in the lexicon. 0 is no word
    task_words: NDArray[np.int16]  # likewise, in one row
    copied: list[int]  # the items that a note holds word for word
    traced: list[int]  # those that the notes have some other trace of
    fates: Matrix


class _Wording:
    """What is worked out once for a message."""

    def __init__(self, text: str) -> None:
        self.statements = statements_of(text)
        self.texts = frozenset(each.text for each in self.statements)
        self.terms = frozenset(term for each in self.statements for term in each.terms)
        self.words = frozenset[str]().union(*(each.words for each in self.statements))

    @functools.cached_property
    def slots(self) -> NDArray[np.int16]:
        return np.array([_slots(self.words, TASK_WORDS_READ)], np.int16)

    @functools.cached_property
    def signs(self) -> list[tuple[tuple[float, ...], list[int]]]:
        peers = math.log1p(len(self.statements))
        return [
            ((*_of_wording(each), not place, peers), _slots(each.words, WORDS_READ))
            for place, each in enumerate(self.statements)
        ]


def _of_wording(statement: Statement) -> tuple[float, ...]:
    text = statement.text
    sizes = math.log1p(len(statement.terms)), math.log1p(len(statement.words))
    is_personal = bool(_FIRST_PERSON.search(text))
    return (*sizes, bool(statement.denials), text.endswith("?"), is_personal, '":' in text)


def _slots(words: Iterable[str], count: int) -> list[int]:
    hashes = sorted(zlib.crc32(word.encode(errors="replace")) for word in words)
    slots = [1 + each % (LEXICON - 1) for each in hashes[:count]]
    return slots + [0] * (count - len(slots))


_cached_wording = functools.lru_cache(maxsize=4096)(_Wording)


def _wording(text: str) -> _Wording:
    return _cached_wording(text) if len(text) <= _CACHED_LENGTH else _Wording(text)


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset[str]().union(*sets)


class _Surroundings:
    """What stays in sight, and what the agent has lately been about."""

    def __init__(self, change: Difference) -> None:
        rest, actions = (list(map(_wording, texts)) for texts in (change.rest, change.actions))
        self.texts = _union(each.texts for each in rest)
        self._terms = _union(each.terms for each in rest)
        self._words = _union(each.words for each in rest)
        self._task, self._newest = _wording(change.task), _wording(change.texts[-1])
        named = [each.terms for each in actions if each.terms] or [frozenset()]
        self._cues = (self._task.terms, named[-1], _union(named), self._newest.terms)

    def bearing(self, statement: Statement) -> tuple[float, ...]:
        _, terms, words, _ = statement
        lost = len([term for term in terms if term not in self._terms])
        task, last_action, actions, newest = self._cues
        return (
            math.log1p(lost),
            lost / (len(terms) or 1),
            len(words - self._words) / (len(words) or 1),
            not task.isdisjoint(terms),
            not last_action.isdisjoint(terms),
            not actions.isdisjoint(terms),
            not newest.isdisjoint(terms),
            math.log1p(len(words & self._task.words)),
            len(words & self._newest.words) / (len(words) or 1),
        )


def _matrix(rows: Sequence[Sequence[float]], kind: str) -> Matrix:
    return np.array(rows, dtype=np.float32).reshape(-1, len(FEATURES[kind]))


def find_loss(pair: Pair) -> LostItems:
    change = difference(*pair)
    literals: dict[str, tuple[float, ...]] = {}
    statements: dict[Statement, tuple[tuple[float, ...], list[int]]] = {}
    notes = Retention(noted := change.noted(), change.dropped() if noted else ())
    if change.gone:
        talk = Relevance(change.messages, [analysed(text) for text in change.texts])
        around = _Surroundings(change)
        held = set[str]().union(*(analysed(text).names for text in change.rest))
        about = {place: talk.about_message(place) for place in change.gone}
        holders: dict[str, list[int]] = {}
        for place in change.gone:
            for name in talk.texts[place].names:
                if name not in held:
                    holders.setdefault(name, []).append(place)
            wording = _wording(change.texts[place])
            shared = (*(talk.voices[place] == voice for voice in range(4)), *about[place])
            for each, (own, slots) in zip(wording.statements, wording.signs, strict=True):
                if each.text not in around.texts:
                    statements[each] = (own + around.bearing(each) + shared, slots)
        for name, places in holders.items():
            literals[name] = (*talk.about_literal(name, places), *about[places[-1]])

    # What is said twice is lost once.
    statements = {each: statements[each] for each in {s[1:]: s for s in statements}.values()}
    items = [*literals, *(each.text for each in statements)]
    fates = _fates(notes, list(literals), list(statements)) if noted else {}
    copies = notes.copied_terms | notes.copies
    copied = [place for place, item in enumerate(items) if item in copies]
    for place in copied:
        fates.pop(place, None)
    return LostItems(
        items,
        _matrix(list(literals.values()), "literal"),
        _matrix([signs for signs, _ in statements.values()], "statement"),
        np.array([slots for _, slots in statements.values()], np.int16).reshape(-1, WORDS_READ),
        _wording(change.task).slots,
        copied,
        list(fates),
        _matrix(list(fates.values()), "fate"),
    )


def _fates(
    notes: Retention, literals: Sequence[str], statements: Sequence[Statement]
) -> dict[int, Fate]:
    """By item. A literal fares as it does in the best kept of its statements."""
    places = {name: place for place, name in enumerate(literals) if name in notes.listed}
    fates: dict[int, Fate] = {}
    for place, statement in enumerate(statements, len(literals)):
        if fate := notes.fate(statement):
            fates[place] = fate
        for name in statement.terms:
            if name in places and (fate := notes.fate(statement, name)):
                fates[places[name]] = max(fate, fates.get(places[name], fate))
    return fates
