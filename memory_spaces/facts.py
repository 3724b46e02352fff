"""What a track says will be needed, and the one test of whether a text holds it."""

import functools
import math
import re
from collections.abc import Iterable, Iterator, Sized
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.claims import (
    Claim,
    calls_false,
    claims_in,
    entries,
    is_denial,
    messages_in,
    sentences,
    stems,
)

TEXT_FIELDS = ("evidence", "about", "value", "rivals", "unrelated")
_PLAIN_WORDS = re.compile(r"[a-z]+(?:[ -][a-z]+)*")
_CAPITALISED = re.compile(r"(?<= )[A-Z][a-z]+|^[A-Z][a-z]+(?=: )")  # a name, or the speaker's
# Evidence that a program printed. A `not` beside it is code, and no denial.
_OUTPUT = re.compile(r"\n|::|^\d+[:\t]|^(?:async )?def ")
_ENDING = re.compile(r"(?<=\w{3})(?:ed|ing|ly|s|e|y)$")
_BEFORE_NAME, _AFTER_NAME = r"(?<![\w-])(?<!\d[.,])(?<![Dd]ay )", r"(?![\w@]|-\w|[.,]\d)"
_CHANGE = re.compile(r"(?i)\b(?:now|used to|was|before|chang|switch|since|these days|after)|->|→")
_UNSAID = frozenset({"a", "an", "and", "the", "with"})
_KEPT_IN_REWORDING, _FEWEST_STEMS = 0.8, 3


class Fact(NamedTuple):
    """A piece of information that the agent will need, as `Track.facts` declares it.

    Without a `value`, a text holds the fact only if it quotes the `evidence`. With a `value`, a
    note in other words holds it too, if the note gives that value to the fact's subject. A bare
    list, a swap of two values or a denial does not hold it.

    Attributes:
        id: A name that is unique within the task.
        evidence: Texts in the world's own words that state the fact. Any one of them is enough.
        needed_for: What the fact is needed for, in a few words.
        needed_at: The number of the task action that needs it, counting from 1, if that is fixed.
        about: The names of its subject. Leave it empty where the value alone identifies the fact.
        value: The ways to spell its value.
        date: The year or the day's number that the world gave with it. A note that gives another is
            wrong.
        rivals: The other values that it could have, where those are few. A note that gives one of
            them is false.
        unrelated: Words which show that a clause is about another matter.
    """

    id: str
    evidence: tuple[str, ...]
    needed_for: str
    needed_at: int | None = None
    about: tuple[str, ...] = ()
    value: tuple[str, ...] = ()
    date: int = 0
    rivals: tuple[str, ...] = ()
    unrelated: tuple[str, ...] = ()

    @property
    def timeless(self) -> "Fact":
        """What it says, without when or why it is needed."""
        return Fact("", self.evidence, "", None, *self[4:])

    @property
    def keywords(self) -> list[str]:
        """In lower case. A line without one of these neither holds nor contradicts it."""
        if not self.value:
            return [each.lower() for each in self.evidence]
        return _test_for(self.timeless).all_keywords()

    def visible_in(self, text: str) -> bool:
        """Return whether the text holds this fact."""
        if not self.value:
            return any(evidence in text for evidence in self.evidence)
        return bool(_test_for(self.timeless).holder_in(text))

    def wording_in(self, text: str) -> str:
        """The evidence that the text quotes, or else the line that holds it in other words."""
        quoted = next((each for each in self.evidence if each in text), "")
        return quoted or (_test_for(self.timeless).holder_in(text) if self.value else "")

    def stated_in(self, entry: str) -> bool:
        """Like `visible_in`, for the last line of one of `entries`."""
        line = entry.rpartition("\n")[2]
        if not self.value:
            return self.visible_in(line)
        test = _test_for(self.timeless)
        return any(each in line for each in test.passages) or test.holds(entry, line.lower())

    def contradicted_in(self, entry: str) -> bool:
        """Whether a line of notes denies it, or gives one of its rivals in its place."""
        return bool(self.value) and _test_for(self.timeless).is_contradicted(entry)


def with_tuples(fact: Fact) -> Fact:
    """A track may give a lone text, which would be matched letter by letter, or a list."""
    given = {name: getattr(fact, name) for name in TEXT_FIELDS}
    changed: dict[str, Any] = {
        name: (texts,) if isinstance(texts, str) else tuple(texts)
        for name, texts in given.items()
        if type(texts) is not tuple
    }
    return fact._replace(**changed) if changed else fact


def _roots(spelling: str) -> list[str]:
    words = re.split("[ -]", spelling)
    return [_ENDING.sub("", word) for word in [w for w in words if w not in _UNSAID] or words]


def _spelled(spelling: str) -> str:
    """Everyday words may be inflected, and have one other word between them."""
    if len(spelling) < 3:
        return re.escape(spelling)
    if not _PLAIN_WORDS.fullmatch(spelling):
        return f"(?i:{re.escape(spelling)})"
    inflected = (f"{root}(?:e|e?s|ed|ing|e?ly|y|ies)?" for root in _roots(spelling))
    return "(?i:{})".format(r"[ ,_-]{1,2}(?:(?!not? )[a-z]+ )?".join(inflected))


def _any_of(spellings: Iterable[str]) -> str:
    longest_first = sorted(spellings, key=len, reverse=True)
    return "|".join(map(_spelled, longest_first)) or "(?!)"


@functools.lru_cache(maxsize=1 << 12)
def _wordings(line: str) -> list[tuple[frozenset[str], bool]]:
    return [(stems(each), is_denial(each)) for each in sentences(line)]


class _Test:
    def __init__(self, fact: Fact) -> None:
        self._date, self._has_subject = fact.date, bool(fact.about)
        quotes = [each.strip() for each in fact.evidence if each not in fact.value]
        self.passages = [each for each in quotes if _OUTPUT.search(each)]
        self._quotes = {each.lower() for each in quotes if not _OUTPUT.search(each)}
        parts = [_any_of(each) for each in (fact.value, fact.about, fact.rivals)]
        self._value, self._about, self._rival = map(re.compile, parts)
        unrelated = "|".join(re.escape(each.lower()) for each in fact.unrelated) or "(?!)"
        self._unrelated = re.compile(rf"\b(?:{unrelated})\b")
        can_head = fact.about and fact.rivals and fact.unrelated
        self._head = re.compile(rf"\b(?:{parts[1]})\W{{0,2}}:") if can_head else None
        quoted = "|".join(map(re.escape, sorted(self._quotes, key=len, reverse=True))) or "(?!)"
        names = "|".join(parts)
        self._known = f"(?i:{quoted})|{_BEFORE_NAME}(?:{names}){_AFTER_NAME}"
        # A line without one of these texts need not be read.
        self._keywords = [*self._quotes, *map(_keyword, fact.value)]
        self._rival_keywords = list(map(_keyword, fact.rivals))
        implying = (q for q in quotes if not (self._value.search(q) or re.search(r"[\d_(]", q)))
        self._implied = [
            (words, stems(" ".join(_CAPITALISED.findall(each))), is_denial(each))
            for each in implying
            if len(words := stems(each)) >= _FEWEST_STEMS
        ]

    def all_keywords(self) -> list[str]:
        rarest = (
            sorted(words, key=lambda each: (-len(each), each)) for words, _, _ in self._implied
        )
        # A rewording keeps most stems, so it has one of any few.
        kept = [w for words in rarest for w in words[: len(words) - _fewest_kept(words) + 1]]
        return [*map(str.lower, self.passages), *self._keywords, *self._rival_keywords, *kept]

    def _heads(self, entry: str) -> bool:
        """In `Ann: vegan, cyclist` all is said of Ann. Where its rivals and the other subjects are
        known, such a list can hide no guess and no swap."""
        line = entry.rpartition("\n")[2]
        is_headed = self._head and self._head.search(line)
        return bool(is_headed) and not self._unrelated.search(line.lower())

    def _is_about_it(self, claim: Claim, entry: str) -> bool:
        if self._heads(entry):
            return True
        if claim.listed or (self._has_subject and not self._among(self._about, claim.subjects)):
            return False
        return not self._unrelated.search(claim.words)

    @staticmethod
    def _among(pattern: re.Pattern[str], names: Iterable[str]) -> bool:
        return any(map(pattern.fullmatch, names))

    def _statements(self, entry: str) -> Iterator[Claim]:
        """The claims that say this, or deny it."""
        for claim in claims_in(entry, self._known):
            if self._date and claim.date not in (0, self._date):
                continue
            is_value = self._value.fullmatch(claim.value) and self._is_about_it(claim, entry)
            if claim.value.lower() in self._quotes or (
                is_value and not self._among(self._rival, claim.company)
            ):
                yield claim

    def _is_reworded(self, line: str) -> bool:
        return any(
            denies == was_denial
            and names <= words
            and len(words & own) >= max(_fewest_kept(own), len(words) / 2)
            for words, denies in _wordings(line)
            for own, names, was_denial in self._implied
        )

    def holder_in(self, text: str) -> str:
        if passage := next((each for each in self.passages if each in text), ""):
            return passage
        for message in messages_in(text):
            lowered = message.lower()
            if self._implied or any(each in lowered for each in self._keywords):
                for entry in entries(message):
                    if self.holds(entry, (line := entry.rpartition("\n")[2]).lower()):
                        return line
        return ""

    def holds(self, entry: str, line: str) -> bool:
        if any(each in line for each in self._keywords):
            said = [claim.value for claim in self._statements(entry) if not claim.denied]
            return bool(said) and not (all(map(self._value.search, said)) and self._hedges(entry))
        return bool(self._implied) and self._is_reworded(line)

    def _rivals_given(self, entry: str, or_listed: bool = False) -> set[str]:
        claims = claims_in(entry, self._known) if self._rival_keywords else ()
        given = (each for each in claims if self._rival.fullmatch(each.value) and not each.denied)
        return {
            each.value.lower()
            for each in given
            if self._is_about_it(each, entry) or (or_listed and each.listed)
        }

    def _hedges(self, entry: str) -> bool:
        """A line that tells of a change may name the value before."""
        return len(self._rivals_given(entry, or_listed=True)) > bool(_CHANGE.search(entry))

    def is_contradicted(self, entry: str) -> bool:
        lowered = entry.lower()
        if not any(each in lowered for each in (*self._keywords, *self._rival_keywords)):
            return False
        if stated := list(self._statements(entry)):
            # "W123 cannot be cancelled" says more of a value, and does not deny it.
            opening = entry.partition(stated[0].value)[0].rpartition("\n")[2]
            is_plain = is_denial(opening) or calls_false(stated[0].words)
            can_be_false = self._has_subject or bool(self._rival_keywords)
            return can_be_false and is_plain and all(claim.denied for claim in stated)
        return bool(self._rivals_given(entry))


def _fewest_kept(words: Sized) -> int:
    return math.ceil(_KEPT_IN_REWORDING * len(words))


def _keyword(spelling: str) -> str:
    is_plain = len(spelling) > 2 and _PLAIN_WORDS.fullmatch(spelling)
    return max(_roots(spelling), key=len) if is_plain else spelling.lower().rpartition(" ")[2]


_test_for = functools.lru_cache(maxsize=1024)(_Test)
