"""The words of generated tasks, and reading a question or a memory back from its text."""

import functools
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
PEOPLE: Sequence[str] = _DATA["people"]
MONTHS: Sequence[str] = _DATA["months"]
PHRASINGS: Mapping[str, Sequence[str]] = {n: _DATA[n] for n in ("greetings", "questions", "asides")}
CURRENT: Sequence[str] = [current for current, _ in _DATA["frames"]]
PAST: Sequence[str] = [past for _, past in _DATA["frames"]]


class RequestTopic(NamedTuple):
    openings: Sequence[str]
    matters: Sequence[str]


class Preference(NamedTuple):
    matter: str
    value: str


class UserRequest(NamedTuple):
    who: str
    main: str
    details: Sequence[str]

    @property
    def matters(self) -> tuple[str, ...]:
        return (self.main, *self.details)


class StatedPreference(NamedTuple):
    who: str
    choice: Preference
    is_current: bool


TOPICS = {
    domain: [RequestTopic(topic["openings"], list(topic["matters"])) for topic in topics.values()]
    for domain, topics in _DATA["domains"].items()
}
SPELLINGS = {
    Preference(matter, value.partition("|")[0]): value.split("|")
    for topics in _DATA["domains"].values()
    for topic in topics.values()
    for matter, values in topic["matters"].items()
    for value in values
}
VALUES = {matter: [c.value for c in SPELLINGS if c.matter == matter] for matter, _ in SPELLINGS}


def any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))


_PERSON = re.compile(rf"\b(?:{any_of(PEOPLE)})\b")
_MATTER = re.compile(rf"\b(?:{any_of(VALUES)})\b")


@functools.cache
def _pattern(frame: str) -> re.Pattern[str]:
    slots = {"who": PEOPLE, "month": MONTHS, "noun": VALUES, "value": [v for _, v in SPELLINGS]}
    named = {slot: f"(?P<{slot}>{any_of(words)})" for slot, words in slots.items()}
    return re.compile(frame.replace(".", r"\.").format(**named))


def read_request(question: str) -> UserRequest | None:
    """The matter that is asked about is the main one, and any other is a detail."""
    question = question.partition("\n")[0]
    who, asked = _PERSON.search(question), re.search(r"(?:^|\. )([^.]*)\?", question)
    if not (who and asked and (main := _MATTER.search(asked[1]))):
        return None
    return UserRequest(
        who[0], main[0], [each for each in _MATTER.findall(question) if each != main[0]]
    )


def read_claims(text: str) -> dict[str, StatedPreference]:
    """Each memory in a text, under its sentence, in order."""
    found = sorted(
        (
            each.start(),
            each[0],
            StatedPreference(each["who"], Preference(each["noun"], each["value"]), is_current),
        )
        for frames, is_current in ((CURRENT, True), (PAST, False))
        for frame in frames
        for each in _pattern(frame).finditer(text)
    )
    return {sentence: claim for _, sentence, claim in found}


def write_answer(values: Mapping[str, str]) -> str:
    return "".join(f"{matter}: {value}\n" for matter, value in values.items())


def answer_form(request: UserRequest) -> str:
    lines = write_answer(dict.fromkeys(request.matters, "...")).rstrip()
    return f"End with these lines, which are final. Give each one bare value, or none.\n{lines}"
