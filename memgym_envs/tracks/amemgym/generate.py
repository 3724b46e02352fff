"""Making a user: the outline that every author fills in."""

import datetime
import itertools
import random
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel, Field, ValidationError

from memgym_envs.tracks.amemgym.users import (
    AnswerChoice,
    ChatSession,
    Period,
    User,
    UserQuestion,
    UserState,
)
from memgym_envs.utils.validation import complaint

START_YEAR, START_MONTH, MONTHS = 2020, 10, 3
RESTLESS = 3  # a variable that has changed this often waits for the others
MOST_IN_A_MESSAGE, LINES_IN_A_CHAT = 3, 28

Schema = dict[str, list[str]]


class Shape(BaseModel, frozen=True):
    """docs/environments/amemgym.md says what each means. The defaults are the paper's."""

    periods: int = Field(default=10, ge=0, le=100)
    questions: int = Field(default=10, ge=1, le=16)
    states: int = Field(default=2, ge=2, le=4)
    changes: int = Field(default=4, ge=1, le=200)
    implied: float = Field(default=0.7, ge=0, le=1)
    friends: int = Field(default=0, ge=0, le=64)
    choices: int = Field(default=4, ge=2, le=27)


SHAPES = {
    "starter": Shape(periods=2, questions=2, changes=2, implied=0),
    "paper": Shape(),
    "standard": Shape(periods=2, changes=83, friends=48, choices=9),
}


def choose_shape(difficulty: str, **given: Any) -> Shape:
    """The preset, with whatever else is given and not None."""
    if (preset := SHAPES.get(str(difficulty).lower())) is None:
        raise ValueError(f"Unknown difficulty {difficulty!r}. Use {', '.join(SHAPES)}.")
    try:
        return Shape(**preset.model_dump() | {k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        raise ValueError(f"{complaint(error)}.") from None


class QuestionOutline(NamedTuple):
    query: str
    variables: tuple[str, ...]


class LifeEvent(NamedTuple):
    text: str | None
    states: UserState


class Author(Protocol):
    def profile(self) -> dict[str, Any]: ...

    def questions(self) -> tuple[Schema, list[QuestionOutline]]: ...

    def first_state(self, schema: Schema) -> UserState: ...

    def events(
        self, schema: Schema, state: UserState, count: int, rested: list[str]
    ) -> list[LifeEvent]:
        """Events that change about `count` variables, those first that `rested` lists."""

    def answers(self, asked: QuestionOutline, states: Sequence[tuple[str, ...]]) -> list[str]: ...

    def opener(self, schema: Schema, event: LifeEvent) -> tuple[str, UserState]:
        """A message that gives the event's states away, and the words that do so for each."""


def _period_end(number: int) -> datetime.date:
    years, month = divmod(START_MONTH - 1 + MONTHS * number, 12)
    return datetime.date(START_YEAR + years, month + 1, 1)


def _introductions(state: UserState, shape: Shape, rng: random.Random) -> list[LifeEvent]:
    if shape.friends:
        return in_chats(state)
    left, events = rng.sample(list(state), len(state)), []
    while left:
        count = rng.randint(1, MOST_IN_A_MESSAGE)
        events.append(LifeEvent(None, {variable: state[variable] for variable in left[:count]}))
        left = left[count:]
    return events


def in_chats(states: UserState) -> list[LifeEvent]:
    """Friends' states, in as few messages as hold them."""
    said, size = list(states.items()), LINES_IN_A_CHAT
    return [LifeEvent(None, dict(said[n : n + size])) for n in range(0, len(said), size)]


def _sessions(
    author: Author, schema: Schema, events: list[LifeEvent], end: datetime.date, rng: random.Random
) -> list[ChatSession]:
    """On the evenings of the period's last days."""
    sessions = []
    for days, event in zip(range(len(events), 0, -1), events, strict=True):
        query, evidence = author.opener(schema, event)
        time = f"{end - datetime.timedelta(days)} {rng.randint(19, 21)}:{rng.randrange(60):02}:00"
        said = {"query": query, "exposed_states": event.states, "evidence": evidence}
        sessions.append(
            ChatSession.model_validate(said | {"event": event.text, "session_time": time})
        )
    return sessions


def _question(
    author: Author,
    schema: Schema,
    asked: QuestionOutline,
    lived: list[UserState],
    least: int,
    rng: random.Random,
) -> UserQuestion:
    seen = list(dict.fromkeys(tuple(state[v] for v in asked.variables) for state in lived))
    others = [s for s in itertools.product(*(schema[v] for v in asked.variables)) if s not in seen]
    states = seen + rng.sample(others, min(len(others), max(0, least - len(seen))))
    rng.shuffle(states)
    choices = [
        AnswerChoice(state=state, answer=answer, type="experience" if state in seen else "random")
        for state, answer in zip(states, author.answers(asked, states), strict=True)
    ]
    return UserQuestion(query=asked.query, required_info=asked.variables, answer_choices=choices)


def build(author: Author, task_id: str, shape: Shape) -> User:
    rng = random.Random(f"{task_id} outline")
    profile = author.profile()
    schema, questions = author.questions()
    lived = [author.first_state(schema)]
    events, changed = [_introductions(lived[0], shape, rng)], Counter[str]()
    for _ in range(shape.periods):
        count = min(len(schema), max(1, shape.changes + rng.randint(-1, 1)))
        rested = [variable for variable in schema if changed[variable] < RESTLESS]
        events.append(author.events(schema, lived[-1], count, rested))
        new = {variable: value for event in events[-1] for variable, value in event.states.items()}
        changed.update(new.keys())
        lived.append(lived[-1] | new)
    periods = []
    for number, (state, happened) in enumerate(zip(lived, events, strict=True)):
        old = lived[number - 1] if number else {}
        period = Period(
            state=state,
            sessions=_sessions(author, schema, happened, _period_end(number), rng),
            period_start=str(_period_end(number - 1)) if number else None,
            period_end=str(_period_end(number)),
            period_summary=" ".join(event.text for event in happened if event.text) or None,
            updates={v: {"old": old.get(v), "new": x} for v, x in state.items() if old.get(v) != x},
            update_cnts={variable: changed[variable] for variable in schema},
        )
        periods.append(period)
    return User(
        id=task_id,
        split="test" if split_of(task_id) == "test" else "train",
        start_time=str(_period_end(0)),
        user_profile={"uuid": task_id, **profile},
        state_schema=schema,
        periods=periods,
        qas=[_question(author, schema, asked, lived, shape.choices, rng) for asked in questions],
    )


def task_id_of(split: str, number: int) -> str:
    return f"amemgym-{split}-{number}"


def split_of(task_id: str) -> str:
    return task_id.split("-")[1]
