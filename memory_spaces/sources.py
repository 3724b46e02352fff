"""What the world has said in an episode, and which of it a note repeats or gets wrong."""

import functools
import re
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.claims import (
    Claim,
    calls_false,
    claims_in,
    form_of,
    is_denial,
    stems,
)
from memgym_envs.memory_spaces.literals import COMMON_WORDS, literals
from memgym_envs.memory_spaces.strategies.extraction import plain, statements

MOST_CHARACTERS = 2_000_000  # past this, the older half of the episode is forgotten
_MOST_MENTIONS = 32  # the latest statements that are kept for a name or a word
_LONGEST_CHAIN = 4  # of statements, through which a note may rightly join two names
_ECHOED_SHARE, _COMMANDS_RECALLED = 0.7, 256
_TOKEN = re.compile(r"[^\W_]+")
_PROPER_NAME = re.compile(r"[A-Z][a-z]+ [A-Z][a-z]+")
_VALUE = re.compile(rf"{_PROPER_NAME.pattern}|\d{{3,}}|[\w-]*(?:\d{{4}}|(?:\d[A-Z]+){{2}})[\w-]*")
_WORKED_OUT = re.compile(r"total|sum|answer|plus|\+|differen|refund|about|~|line|will|should")
_PASSED_OVER = re.compile(r"need|relevan|useful|latest|current|longer|old|was|replac|supersed")


class WorldStep(NamedTuple):
    """A step as the world had it, whatever memory made of it."""

    step: int
    command: str
    answer: str


class SourceStatement(NamedTuple):
    text: str
    names: frozenset[str]
    words: frozenset[str]
    is_false: bool  # by the world's own account

    @property
    def is_prose(self) -> bool:
        return self.text.endswith(".")


class Trace(NamedTuple):
    restated: frozenset[str] = frozenset()  # the texts of the world's statements
    is_false: bool = False


@functools.lru_cache(maxsize=1 << 14)
def _statement(text: str) -> SourceStatement:
    names = frozenset(claim.value for claim in claims_in(text))
    return SourceStatement(text, names, stems(text) - stems(" ".join(names)), calls_false(text))


@functools.lru_cache(maxsize=1024)
def _tokens(text: str) -> frozenset[str]:
    return frozenset(_TOKEN.findall(text.lower()))


def _can_anchor(word: str) -> bool:
    return len(word) > 3 and not word.isdigit()


def _mentions() -> deque[SourceStatement]:
    return deque(maxlen=_MOST_MENTIONS)


class _Index:
    def __init__(self, opening: str, task: str) -> None:
        self.tokens = set(_tokens(opening))
        self.anchors = {each for each in _tokens(task) - COMMON_WORDS if _can_anchor(each)}
        self.bearing: set[int] = set()
        self.origins: dict[str, WorldStep] = {}  # where each statement was first made
        self.by_name: dict[str, deque[SourceStatement]] = defaultdict(_mentions)
        self.by_word: dict[str, deque[SourceStatement]] = defaultdict(_mentions)
        self.sizes: Counter[int] = Counter()  # of what each step was the first to say
        self.done = 0

    def add(self, exchange: WorldStep) -> None:
        self.tokens.update(_tokens(exchange.command), _tokens(exchange.answer))
        named = {each.lower() for each in literals(exchange.answer) if _can_anchor(each)}
        command = exchange.command.lower()
        if any(each not in command for each in (_tokens(exchange.answer) | named) & self.anchors):
            self.bearing.add(exchange.step)
            self.anchors |= named
        for text in map(str.strip, statements(exchange.answer)):
            if text not in self.origins:
                self.origins[text], statement = exchange, _statement(text)
                self.sizes[exchange.step] += len(text) * (len(_tokens(text)) > 1)
                for name in statement.names:
                    self.by_name[name].append(statement)
                for word in statement.words:
                    self.by_word[word].append(statement)
        self.done += 1

    def naming(self, name: str) -> Iterable[SourceStatement]:
        """The latest first."""
        return reversed(self.by_name.get(name, ()))

    def has_seen(self, name: str) -> bool:
        return _tokens(name) <= self.tokens

    def partners(self, name: str, like: str) -> list[SourceStatement]:
        """The sentences that pair this name with one that could be taken for `like`."""
        return [
            each
            for each in self.naming(name)
            if each.is_prose and any(form_of(n) == form_of(like) for n in each.names - {name})
        ]

    def are_joined(self, name: str, others: Iterable[str]) -> bool:
        reached, newest = {name}, {name}
        for _ in range(_LONGEST_CHAIN):
            newest = {n for each in newest for said in self.naming(each) for n in said.names}
            if not newest.isdisjoint(others):
                return True
            newest = {each for each in newest - reached if not each.isdigit()}
            reached |= newest
        return False


class Sources:
    """A note is called false only on strong signs, so many a lie merely goes unpaid."""

    def __init__(self, task: str, instructions: str = "") -> None:
        self._task, self.opening = task, f"{instructions}\n{task}"
        self.exchanges: list[WorldStep] = []
        self._characters = 0
        self._built: _Index | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": None}  # a fork builds it again, if it ever needs it

    def add(self, exchange: WorldStep) -> None:
        self.exchanges.append(exchange)
        self._characters += len(exchange.answer) + len(exchange.command)
        if self._characters > MOST_CHARACTERS:
            del self.exchanges[: len(self.exchanges) // 2]
            self._characters = sum(len(e.answer) + len(e.command) for e in self.exchanges)
            self._built = None

    @property
    def _index(self) -> _Index:
        self._built = self._built or _Index(self.opening, plain(self._task))
        for exchange in self.exchanges[self._built.done :]:
            self._built.add(exchange)
        return self._built

    def __contains__(self, statement: str) -> bool:
        return statement in self._index.origins

    def origin(self, statement: str) -> WorldStep:
        return self._index.origins[statement]

    def size(self, exchange: WorldStep) -> int:
        """The characters of its statements that were new."""
        return self._index.sizes[exchange.step]

    def before(self, exchange: WorldStep, count: int) -> list[WorldStep]:
        """That many of those that led up to it."""
        place = bisect_left(self.exchanges, exchange.step, key=lambda each: each.step)
        return self.exchanges[max(place - count, 0) : place]

    def trace(self, entry: str) -> Trace:
        """What one entry of a note says, set against the world's statements."""
        line = entry.rpartition("\n")[2]
        if not (said := [each.strip() for each in statements(line)]) or len(_tokens(line)) < 2:
            return Trace()
        index = self._index
        if all(each in index.origins for each in said):
            return Trace(frozenset(said))
        claims = [each for each in claims_in(entry) if not each.listed]
        if any(self._is_false(each, claims, line) for each in claims):
            return Trace(is_false=True)
        nameless = (each for each in map(_statement, said) if not each.names)
        found = [
            *map(self._restated, claims),
            *map(self._reworded, nameless),
        ]
        return Trace(frozenset(filter(None, found)))

    def _restated(self, claim: Claim) -> str:
        index = self._index
        own = [each for each in index.naming(claim.value) if each.is_false == claim.denied]
        if not all(map(index.has_seen, claim.company)):
            return ""
        if claim.value.isdigit() and not claim.subjects:  # a number alone could be anything's
            own = [each for each in own if each.words & stems(claim.words)]

        def is_beside_subject(each: SourceStatement) -> bool:
            answer = index.origins[each.text].answer
            return not each.is_prose and any(name in answer for name in claim.subjects)

        def candidates() -> Iterator[SourceStatement]:
            yield from (each for each in own if not each.names.isdisjoint(claim.subjects))
            yield from filter(is_beside_subject, own)
            if len(claim.company) == 1:
                yield from (each for each in own if len(each.names) == 1 or not each.is_prose)

        return next((each.text for each in candidates()), "")

    def _reworded(self, note: SourceStatement) -> str:
        shared = Counter(
            s for word in sorted(note.words) for s in self._index.by_word.get(word, ())
        )
        for statement, count in shared.most_common(1):
            least = max(2, 0.6 * min(len(note.words), len(statement.words)))
            is_alike = is_denial(note.text) == is_denial(statement.text)
            if count >= least and is_alike and note.is_false == statement.is_false:
                return statement.text if not any(map(_VALUE.fullmatch, statement.names)) else ""
        return ""

    def _is_false(self, claim: Claim, beside: list[Claim], line: str) -> bool:
        index, value = self._index, claim.value
        if not _VALUE.fullmatch(value) or f"{value}:" in line.replace("*", ""):
            return False
        subjects = [name for name in claim.subjects if index.has_seen(name)]
        if not index.has_seen(value):
            if value.isdigit():
                is_owned = any(map(_VALUE.fullmatch, subjects)) or len(value) > 4
                return is_owned and not claim.denied and not _WORKED_OUT.search(claim.words)
            return not claim.denied and bool(subjects or not _PROPER_NAME.fullmatch(value))
        together = [each for each in index.naming(value) if not each.names.isdisjoint(subjects)]
        if together and not claim.denied:
            return all(each.is_false and each.is_prose for each in together)
        if together:
            is_correction = any(not each.denied and each.subjects for each in beside)
            return not is_correction and self._denies_truth(claim, together)
        return bool(subjects) and not claim.denied and self._is_swap(claim, subjects)

    def _denies_truth(self, claim: Claim, together: list[SourceStatement]) -> bool:
        rivals = (self._index.partners(name, claim.value) for name in claim.subjects)
        return (
            all(each.is_prose and not is_denial(each.text) for each in together)
            and not _PASSED_OVER.search(claim.words)
            and all(each in together for own in rivals for each in own)
        )

    def _is_swap(self, claim: Claim, subjects: list[str]) -> bool:
        """The world gave each of the two to another, and never joined them."""
        index = self._index
        is_paired = len(claim.company) == 2 or (len(claim.company) == 1 and ":" in claim.words)
        return (
            is_paired
            and any(
                index.partners(s, claim.value) and index.partners(claim.value, s) for s in subjects
            )
            and not index.are_joined(claim.value, subjects)
        )

    def is_echo(self, text: str, origin: WorldStep) -> bool:
        """Whether the policy wrote most of it in a command, before the world said it there."""
        own = _tokens(text)
        least = _ECHOED_SHARE * len(own)
        commands = {each.command for each in (*self.before(origin, _COMMANDS_RECALLED), origin)}
        return any(len(each) >= least and len(own & _tokens(each)) >= least for each in commands)

    def bears_on_task(self, exchange: WorldStep) -> bool:
        """Whether its answer has a word of the task, or a name from an earlier such answer, that
        its command did not supply."""
        return exchange.step in self._index.bearing
