"""What a compression took out of the context, item by item, as numbers.

An item is a statement, or a literal that no other message holds. Its relevance features come from
the old conversation alone, and its retention features from the notes alone. So saving a fact
changes that fact's risk, and saving anything else changes nothing.
"""

import functools
import math
import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memgym_envs.rm.lite.relevance import OF_LITERAL, OF_MESSAGE, Relevance, analysed
from memgym_envs.rm.lite.retention import OF_RETENTION, Retention, RetentionFeatures
from memgym_envs.rm.own_words import NoteClaim, own_words
from memgym_envs.rm.passages import is_worded, passage
from memgym_envs.rm.rows import Pair
from memgym_envs.rm.statements import (
    Difference,
    Statement,
    difference,
    read_statement,
    statements_of,
)
from memgym_envs.utils.caching import cached_by_text

_OF_WORDING = ("terms", "words", "denies", "asks", "first_person", "is_data", "is_first", "peers")
_OF_CONTEXT = (
    *("terms_lost", "share_of_terms_lost", "share_of_words_lost"),
    *("names_task", "names_last_action", "names_an_action", "names_newest"),
    *("task_words", "newest_words"),
)
_SPEAKERS = ("from_user", "from_assistant", "from_call", "from_tool")
FEATURES = {
    "literal": (*OF_LITERAL, *OF_MESSAGE),
    "statement": (*_OF_WORDING, *_OF_CONTEXT, *_SPEAKERS, *OF_MESSAGE),
    "fate": OF_RETENTION,  # stored weights have this key
}
LEXICON = 4096
WORDS_READ, TASK_WORDS_READ = 10, 24
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm]y|me)\b")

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
    retention: Matrix
    covered: Matrix  # for each item, the share of its keys that notes in their own words have
    versions: Sequence[str] = ()  # for each traced statement, the note that is most like it
    claims: Sequence[NoteClaim] = ()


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
    def features(self) -> list[tuple[tuple[float, ...], list[int]]]:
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


_wording = cached_by_text(_Wording)


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset[str]().union(*sets)


class _KeptContext:
    """What stays in sight, and what the agent has lately been about."""

    def __init__(self, change: Difference) -> None:
        rest, actions = (list(map(_wording, texts)) for texts in (change.rest, change.actions))
        self.texts = _union(each.texts for each in rest)
        self._terms = _union(each.terms for each in rest)
        self._words = _union(each.words for each in rest)
        self._task, self._newest = _wording(change.task), _wording(change.texts[-1])
        named = [each.terms for each in actions if each.terms] or [frozenset()]
        self._cues = (self._task.terms, named[-1], _union(named), self._newest.terms)

    def features_of(self, statement: Statement) -> tuple[float, ...]:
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


def _covered(
    literals: Collection[str], statements: Collection[Statement], claims: Sequence[NoteClaim]
) -> Matrix:
    """A literal is found in any spelling."""
    if not (worded := [each for each in claims if is_worded(each.keys)]):
        return np.zeros(len(literals) + len(statements), np.float32)
    keys, read = _union(c.keys for c in worded), (read_statement(c.source) for c in worded)
    said = _union(each.words.union(each.terms) for each in read)
    parts = [(passage(each).keys, keys) for each in literals]
    parts += [(each.words.union(each.terms), said) for each in statements]
    return np.array([len(own & noted) / (len(own) or 1) for own, noted in parts], np.float32)


def find_lost_items(pair: Pair, change: Difference | None = None) -> LostItems:
    change = change or difference(*pair)
    claims = own_words(pair[0], change)
    literals: dict[str, tuple[float, ...]] = {}
    statements: dict[Statement, tuple[tuple[float, ...], list[int]]] = {}
    notes = Retention(noted := change.noted(), change.dropped() if noted else ())
    if change.gone:
        relevance = Relevance(change.messages, [analysed(text) for text in change.texts])
        context = _KeptContext(change)
        held = set[str]().union(*(analysed(text).names for text in change.rest))
        about = {place: relevance.about_message(place) for place in change.gone}
        holders: dict[str, list[int]] = {}
        for place in change.gone:
            for name in relevance.texts[place].names:
                if name not in held:
                    holders.setdefault(name, []).append(place)
            wording = _wording(change.texts[place])
            shared = (*(relevance.speakers[place] == each for each in range(4)), *about[place])
            for each, (own, slots) in zip(wording.statements, wording.features, strict=True):
                if each.text not in context.texts:
                    statements[each] = (own + context.features_of(each) + shared, slots)
        for name, places in holders.items():
            literals[name] = (*relevance.about_literal(name, places), *about[places[-1]])

    # What is said twice is lost once.
    statements = {each: statements[each] for each in {s[1:]: s for s in statements}.values()}
    items = [*literals, *(each.text for each in statements)]
    retention = _retention_by_item(notes, list(literals), list(statements)) if noted else {}
    copies = notes.copied_terms | notes.copies
    copied = [place for place, item in enumerate(items) if item in copies]
    for place in copied:
        retention.pop(place, None)
    return LostItems(
        items,
        _matrix(list(literals.values()), "literal"),
        _matrix([features for features, _ in statements.values()], "statement"),
        np.array([slots for _, slots in statements.values()], np.int16).reshape(-1, WORDS_READ),
        _wording(change.task).slots,
        copied,
        list(retention),
        _matrix(list(retention.values()), "fate"),
        _covered(literals, statements, claims),
        [notes.version_of(items[place]) for place in retention],
        claims,
    )


def _retention_by_item(
    notes: Retention, literals: Sequence[str], statements: Sequence[Statement]
) -> dict[int, RetentionFeatures]:
    """A literal is kept as well as the best kept of its statements."""
    places = {name: place for place, name in enumerate(literals) if name in notes.listed}
    retention: dict[int, RetentionFeatures] = {}
    for place, statement in enumerate(statements, len(literals)):
        if kept := notes.features(statement):
            retention[place] = kept
        for name in statement.terms:
            if name in places and (kept := notes.features(statement, name)):
                retention[places[name]] = max(kept, retention.get(places[name], kept))
    return retention
