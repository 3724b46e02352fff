"""A conversation with its questions, whichever file it came from, and the pages that show it."""

import datetime
from collections.abc import Iterator
from typing import Literal, NamedTuple

from memgym_envs.memory_spaces.strategies.extraction import passages
from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.longchat.dates import WEEKDAYS, spelled

Benchmark = Literal["LongMemEval", "LoCoMo", "QMSum"]
# What a right reply is: a few words, a few sentences, advice that suits, or "not mentioned".
AnswerForm = Literal["short", "summary", "advice", "absent"]

QUESTION_MARK = "[Question] "
TODAY = "Today is "
AT_LENGTH = "Answer in a few sentences."
GOES_ON = "  "  # before a turn's later lines, so that none can pass for a speaker's or for ours
_CHARACTERS_A_TOKEN = 3


class SpokenTurn(NamedTuple):
    speaker: str
    text: str
    id: str = ""  # where its file gives one


class Sitting(NamedTuple):
    """One session of talk."""

    turns: tuple[SpokenTurn, ...]
    start: datetime.datetime | None = None


class ChatQuestion(NamedTuple):
    text: str
    reference: str  # as its file gives it
    category: str
    form: AnswerForm = "short"
    evidence: tuple[int, ...] = ()  # turns, counted from 0 through all sessions
    answers: tuple[str, ...] = ()  # each is right, where the reference is more than one answer
    rivals: tuple[str, ...] = ()  # the other values that it could have had, where those are known
    replaced: str = ""  # the one of those that it had before
    today: datetime.date | None = None

    @property
    def prompt(self) -> str:
        lines = [QUESTION_MARK + " ".join(self.text.split())]
        if self.today:  # some ask about "last Saturday"
            lines.append(f"{TODAY}{WEEKDAYS[self.today.weekday()]}, {spelled(self.today)}.")
        return "\n".join(lines + [AT_LENGTH] * (self.form in ("summary", "advice")))


class LongConversation(NamedTuple):
    id: str
    opening: str  # what the task says of it
    sittings: tuple[Sitting, ...]
    questions: tuple[ChatQuestion, ...]
    benchmark: Benchmark | None = None
    split: str = "all"


class TurnPart(NamedTuple):
    """A turn, or as much of it as a page takes."""

    turn: int
    speaker: str
    text: str
    line: str  # as shown
    day: datetime.date | None


def said_on(day: datetime.date | None, speaker: str, text: str) -> str:
    """Each turn has its date, so that a passage which is recalled alone has it too."""
    return f"({spelled(day)}) {speaker}: {text}" if day else f"{speaker}: {text}"


def _parts(sitting: Sitting, first: int, page_tokens: int) -> Iterator[TurnPart]:
    for number, turn in enumerate(sitting.turns, first):
        speaker = " ".join(turn.speaker.split())
        text = "\n".join(line.rstrip() for line in turn.text.strip().splitlines() if line.strip())
        for part in passages(text, page_tokens * _CHARACTERS_A_TOKEN):
            line = said_on(sitting.start, speaker, part.replace("\n", f"\n{GOES_ON}"))
            yield TurnPart(number, speaker, part, line, sitting.start)


def paged(conversation: LongConversation, page_tokens: int) -> list[list[TurnPart]]:
    """Each session begins a page."""
    pages: list[list[TurnPart]] = []
    first = 0
    for sitting in conversation.sittings:
        room = 0
        for part in _parts(sitting, first, page_tokens):
            if (size := estimate_tokens(part.line) + 1) > room:
                pages.append([])
                room = page_tokens
            pages[-1].append(part)
            room -= size
        first += len(sitting.turns)
    return pages
