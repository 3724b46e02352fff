"""Reading the published files of LongMemEval, LoCoMo and QMSum. A record's fields tell which."""

import datetime
import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    NonNegativeInt,
    model_validator,
)

from memgym_envs.memory_spaces.claims import sentences
from memgym_envs.tracks.longchat.conversations import (
    AnswerForm,
    ChatQuestion,
    LongConversation,
    Sitting,
    SpokenTurn,
)
from memgym_envs.tracks.longchat.dates import moment_in
from memgym_envs.tracks.longchat.grading import NOT_MENTIONED, QUANTITY
from memgym_envs.tracks.longchat.terms import numbers_among, terms
from memgym_envs.tracks.task_files import read_by_id
from memgym_envs.utils.json_files import FormatError, StrPath, lower_keys, stamped
from memgym_envs.utils.validation import LenientModel, Text, any_case

LOCOMO_CATEGORIES = ("multi-hop", "temporal", "open-domain", "single-hop", "adversarial")
_ENDING = re.compile(r"(?i)\.jsonl?(?:\.gz)?$")
_SESSION = re.compile(r"session_(\d{1,9})")
_TURN_ID = re.compile(r"(?i)D:?(\d{1,9}):(\d{1,9})")  # a few are misspelt, or share one string
_ALSO_RIGHT = re.compile(r"(?s)(.+?)\. ([^.(]+?)(?: \([^()]*\))? is also acceptable\.?")
_IN_BRACKETS = re.compile(r" ?\((or )?([^()]*)\)")
_NOISES = re.compile(r" ?\{(?:vocalsound|nonvocalsound|disfmarker|pause|gap|comment)\}")

Moment = Annotated[datetime.datetime, BeforeValidator(lambda given: moment_in(str(given)))]


def _answers(question: str, reference: str) -> tuple[str, ...]:
    """Some references give a second answer, or an acronym or a remark in brackets."""
    if len(reference) < 1000 and (both := _ALSO_RIGHT.fullmatch(reference)):
        return both.groups()
    others = [
        text for is_other, text in _IN_BRACKETS.findall(reference) if is_other or text.isupper()
    ]
    bare = _IN_BRACKETS.sub("", reference)
    if QUANTITY.search(question) and question.count("?") < 2:  # the rest is its working
        others += [each for each in sentences(bare)[:1] if numbers_among(terms(each))]
    return tuple(dict.fromkeys(filter(None, [reference, bare, *others])))


class _HaystackTurn(LenientModel, frozen=True):
    role: Annotated[Text, any_case]
    content: str
    has_answer: bool = False


class _LongMemEval(LenientModel, frozen=True):
    question_id: Text
    question_type: Annotated[Text, any_case]
    question: Text
    answer: Text
    question_date: Moment
    haystack_dates: list[Moment]
    haystack_sessions: list[list[_HaystackTurn]]

    @model_validator(mode="after")
    def _has_each_date(self) -> Self:
        if (dates := len(self.haystack_dates)) != (sessions := len(self.haystack_sessions)):
            raise ValueError(f"it has {dates} haystack_dates for {sessions} haystack_sessions")
        return self

    def read(self, name: str) -> LongConversation:
        # The oracle file's sessions are not in order.
        pairs = zip(self.haystack_dates, self.haystack_sessions, strict=True)
        dated = sorted(pairs, key=lambda pair: pair[0])
        sittings = tuple(
            Sitting(tuple(SpokenTurn(each.role.title(), each.content) for each in turns), start)
            for start, turns in dated
        )
        every_turn = (turn for _, turns in dated for turn in turns)
        evidence = tuple(number for number, turn in enumerate(every_turn) if turn.has_answer)
        category = "abstention" if "_abs" in self.question_id.lower() else self.question_type
        forms: dict[str, AnswerForm] = {
            "abstention": "absent",
            "single-session-preference": "advice",
        }
        question = ChatQuestion(
            self.question,
            self.answer,
            category,
            forms.get(category, "short"),
            evidence,
            _answers(self.question, self.answer),
            today=self.question_date.date(),
        )
        opening = "These are your past chats with one user, who will then ask you something."
        return LongConversation(self.question_id, opening, sittings, (question,), "LongMemEval")


class _DialogTurn(LenientModel, frozen=True):
    speaker: Text
    dia_id: str = ""
    text: str
    blip_caption: str = ""

    def read(self) -> SpokenTurn:
        picture = f"\n[shares {self.blip_caption}]" * bool(self.blip_caption)
        return SpokenTurn(self.speaker, self.text.rstrip() + picture, self.dia_id)


def _turn_ids(texts: Iterable[str]) -> list[tuple[int, int]]:
    return [(int(a), int(b)) for text in texts for a, b in _TURN_ID.findall(text)]


class _DialogQuestion(LenientModel, frozen=True):
    question: Text
    category: int = Field(ge=1, le=5)
    answer: Text | None = None
    adversarial_answer: str | None = None
    evidence: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _has_an_answer(self) -> Self:
        if self.answer is None and self.category != 5:
            raise ValueError("it has no answer, which only category 5 may lack")
        return self

    def read(self, places: Mapping[tuple[int, int], int]) -> ChatQuestion:
        category = LOCOMO_CATEGORIES[self.category - 1]
        reference = self.answer or self.adversarial_answer or NOT_MENTIONED
        # An adversarial question has a false premise. Two give a true answer beside the lure.
        has_both = self.adversarial_answer not in (None, reference)
        is_absent = category == "adversarial" and not has_both
        cited = (places[each] for each in _turn_ids(self.evidence) if each in places)
        answer = reference.partition(";")[0] if category == "open-domain" else reference
        return ChatQuestion(
            self.question,
            reference,
            category,
            "absent" if is_absent else "short",
            tuple(dict.fromkeys(cited)),
            _answers(self.question, answer),
        )


class _Locomo(LenientModel, frozen=True):
    sample_id: Text | None = None
    sessions: dict[str, list[_DialogTurn]]
    dates: dict[str, Moment]
    qa: list[_DialogQuestion]

    @model_validator(mode="before")
    @classmethod
    def _gathered(cls, record: Any) -> Any:
        """The first release has a file for each conversation, with its sessions at the top."""
        fields = lower_keys(record)
        talk = lower_keys(fields.get("conversation", fields))
        names = sorted(filter(_SESSION.fullmatch, talk), key=lambda name: int(name.split("_")[1]))
        sessions = {name: talk[name] for name in names}
        dates = {name: talk.get(f"{name}_date_time") for name in names}
        dated = {name: date for name, date in dates.items() if date is not None}
        return fields | {"sessions": sessions, "dates": dated}

    def read(self, name: str) -> LongConversation:
        sittings = tuple(
            Sitting(tuple(each.read() for each in turns), self.dates.get(session))
            for session, turns in self.sessions.items()
        )
        turns = list(itertools.chain(*self.sessions.values()))
        places = {key: n for n, turn in enumerate(turns) for key in _turn_ids([turn.dia_id])}
        questions = tuple(each.read(places) for each in self.qa)
        opening = "This is a chat between two people, over months."
        return LongConversation(self.sample_id or name, opening, sittings, questions, "LoCoMo")


class _MeetingTurn(LenientModel, frozen=True):
    speaker: Text
    text: str = Field(validation_alias=AliasChoices("content", "text"))


class _MeetingQuery(LenientModel, frozen=True):
    query: Text
    answer: Text
    spans: list[tuple[NonNegativeInt, NonNegativeInt]] = Field(
        default_factory=list, validation_alias=AliasChoices("relevant_text_span", "evidence")
    )

    def read(self, turns: int) -> ChatQuestion:
        cited = {n for span in self.spans for n in range(min(span), min(max(span) + 1, turns))}
        category = "specific" if self.spans else "general"
        return ChatQuestion(self.query, self.answer, category, "summary", tuple(sorted(cited)))


class _Qmsum(LenientModel, frozen=True):
    id: Text | None = None
    split: Annotated[Literal["train", "val", "test", "all"], any_case] = "all"
    turns: list[_MeetingTurn] = Field(validation_alias=AliasChoices("meeting_transcripts", "turns"))
    general_query_list: list[_MeetingQuery] = Field(default_factory=list)
    specific_query_list: list[_MeetingQuery] = Field(default_factory=list)
    queries: list[_MeetingQuery] = Field(default_factory=list)

    def read(self, name: str) -> LongConversation:
        turns = tuple(SpokenTurn(each.speaker, _NOISES.sub("", each.text)) for each in self.turns)
        queries = (*self.general_query_list, *self.specific_query_list, *self.queries)
        return LongConversation(
            self.id or name,
            "This is the transcript of a meeting.",
            (Sitting(turns),),
            tuple(each.read(len(turns)) for each in queries),
            "QMSum",
            "train" if self.split == "val" else self.split,
        )


_LAYOUTS: dict[str, type[_LongMemEval | _Locomo | _Qmsum]] = {
    "haystack_sessions": _LongMemEval,
    "qa": _Locomo,
    "meeting_transcripts": _Qmsum,
    "turns": _Qmsum,
}


def _conversation(record: Any, place: str, name: str) -> LongConversation:
    """`name` is for a record that has no id."""
    fields = lower_keys(record)
    if not (layout := next((each for key, each in _LAYOUTS.items() if key in fields), None)):
        raise FormatError(
            f"{place}: expected an object with haystack_sessions (LongMemEval), qa (LoCoMo), or "
            "meeting_transcripts or turns (QMSum)."
        )
    found = layout.model_validate(record).read(name)
    if not any(turn.text.strip() for sitting in found.sittings for turn in sitting.turns):
        raise FormatError(f"{place}: nothing is said in this conversation.")
    if not found.questions:
        raise FormatError(f"{place}: this conversation has no questions.")
    return found


def load_conversations(path: StrPath) -> dict[str, LongConversation]:
    """From a file, or from the JSON files in a folder."""
    files = [given := Path(path).expanduser()]
    if given.is_dir():
        files = sorted(each for each in given.glob("[!.]*") if _ENDING.search(each.name))
    if not files:
        raise FormatError(f"{given} has no .json or .jsonl file in it.")
    return _load(tuple(map(stamped, files)))


@functools.lru_cache(maxsize=2)
def _load(files: tuple[tuple[Path, int], ...]) -> dict[str, LongConversation]:
    found: dict[str, LongConversation] = {}
    for file, _ in files:
        read = _in_file(file)
        if shared := sorted(found.keys() & read.keys()):
            raise FormatError(f"{file}: another file has the id {shared[0]!r} too. Name one file.")
        found |= read
    return found


def _in_file(file: Path) -> dict[str, LongConversation]:
    stem, numbers = _ENDING.sub("", file.name), itertools.count(1)

    def parse(record: Any, place: str) -> tuple[str, LongConversation]:
        found = _conversation(record, place, f"{stem}-{next(numbers)}")
        return found.id, found

    read = read_by_id([file], parse, "conversation.")
    if list(read) == [f"{stem}-1"]:
        return {stem: read[f"{stem}-1"]._replace(id=stem)}
    return read
