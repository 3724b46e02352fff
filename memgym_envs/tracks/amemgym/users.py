"""A user and their life, laid out as in the released `data.json`, and the reader of such files."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from memgym_envs.memory_spaces.strategies.extraction import statements, words
from memgym_envs.tracks.amemgym.language import friend_and_label
from memgym_envs.tracks.task_files import read_with_unique_ids
from memgym_envs.utils.json_files import (
    StrPath,
    check_version,
    lower_keys,
    stamped,
)
from memgym_envs.utils.validation import LenientModel, Text, any_case

FORMAT = "memgym-amemgym-user"
EVIDENCE_CHARACTERS = 80

UserState = dict[str, str]


def label_of(variable: str) -> str:
    """Released variables and values are spelled like_this."""
    return " ".join(variable.replace("_", " ").split())


class ChatSession(LenientModel, frozen=True):
    query: Text
    exposed_states: UserState = {}
    event: str | None = None
    session_time: str = ""
    evidence: UserState = {}  # the words of `query` that give each state away
    messages: list[Any] = []

    @property
    def opener(self) -> str:
        return f"({self.session_time})\n{self.query}" if self.session_time else self.query

    def evidence_of(self, variable: str) -> str:
        """Where none is given: the sentence that shares most words with the state."""
        if given := self.evidence.get(variable):
            return given
        wanted = set(words(f"{variable} {self.exposed_states[variable]}"))
        said = statements(self.query) or [self.query]
        return max(said, key=lambda s: len(wanted & set(words(s))))[:EVIDENCE_CHARACTERS]


class Period(LenientModel, frozen=True):
    state: UserState
    sessions: list[ChatSession]
    period_start: str | None = None
    period_end: str = ""
    period_summary: str | None = None
    updates: dict[str, Any] = {}
    update_cnts: dict[str, int] = {}


class AnswerChoice(LenientModel, frozen=True):
    state: tuple[str, ...]
    answer: Text
    type: str = "experience"


class UserQuestion(LenientModel, frozen=True):
    query: Text
    required_info: tuple[str, ...] = Field(min_length=1)
    answer_choices: list[AnswerChoice] = Field(min_length=2)

    def gold(self, state: UserState) -> int:
        """The number, from 1, of the option that suits this state. Raises if none does."""
        wanted = tuple(state[variable] for variable in self.required_info)
        return [choice.state for choice in self.answer_choices].index(wanted) + 1


class User(LenientModel, frozen=True):
    id: Text
    split: Annotated[Literal["train", "test", "all"], any_case] = "all"
    start_time: str = ""
    user_profile: dict[str, Any] = {}
    state_schema: dict[str, list[str]]
    periods: list[Period] = Field(min_length=1)
    qas: list[UserQuestion] = Field(min_length=1)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        for number, period in enumerate(self.periods):
            for variable, allowed in self.state_schema.items():
                if (value := period.state.get(variable)) not in allowed:
                    raise ValueError(
                        f"in period {number}, {variable} is {value!r} and not one of {allowed}"
                    )
            for session in period.sessions:
                if any(text not in session.query for text in session.evidence.values()):
                    raise ValueError(f"in period {number}, a query lacks its evidence")
        for number, question in enumerate(self.qas, 1):
            self._check(question, f"question {number}")
        return self

    def _check(self, question: UserQuestion, name: str) -> None:
        if unknown := [each for each in question.required_info if each not in self.state_schema]:
            raise ValueError(f"{name} needs {unknown[0]!r}, which state_schema lacks")
        states = [choice.state for choice in question.answer_choices]
        if len(set(states)) < len(states):
            raise ValueError(f"{name} has two options for one state")
        for number, period in enumerate(self.periods):
            try:
                question.gold(period.state)
            except ValueError:
                wanted = [period.state[each] for each in question.required_info]
                raise ValueError(f"{name} has no option for period {number}'s {wanted}") from None

    @property
    def has_friends(self) -> bool:
        """Whether the variables are theirs, and not the user's own."""
        return bool(friend_and_label(self.qas[0].required_info[0])[0])

    def written_in(self, variable: str, period: int) -> int:
        """The latest period, up to this one, in which the variable changed."""
        values = [each.state[variable] for each in self.periods]
        return next((n for n in range(period, 0, -1) if values[n] != values[n - 1]), 0)

    def record(self) -> dict[str, Any]:
        return {"format": FORMAT, "version": 1, **self.model_dump(mode="json")}


def load_users(path: StrPath) -> dict[str, User]:
    return _load(*stamped(Path(path).expanduser()))


@functools.lru_cache(maxsize=2)
def _load(file: Path, _modified: int) -> dict[str, User]:
    return read_with_unique_ids([file], _user, "users. Make some with `memgym tasks amemgym`.")


def _user(record: Any, place: str) -> tuple[str, User]:
    if (fields := lower_keys(record)).get("format") is not None:
        check_version(fields, FORMAT, 1, place)
    user = User.model_validate(record)
    return user.id, user
