"""Making a user: the outline that every author fills in, and the author that needs no model."""

import datetime
import functools
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel, Field, ValidationError

from memgym_envs.tracks.amemgym.language import language, sentence
from memgym_envs.tracks.amemgym.users import (
    AnswerChoice,
    ChatSession,
    Period,
    User,
    UserQuestion,
    UserState,
)
from memgym_envs.tracks.synthetic.language import usable
from memgym_envs.utils.validation import complaint

START_YEAR, START_MONTH, MONTHS = 2020, 10, 3
LEAST_OPTIONS = 4
RESTLESS = 3  # a variable that has changed this often waits for the others
MOST_IN_A_MESSAGE = 3

Schema = dict[str, list[str]]


class Shape(BaseModel, frozen=True):
    """docs/environments/amemgym.md says what each means."""

    periods: int = Field(default=10, ge=0, le=100)
    questions: int = Field(default=10, ge=1, le=16)
    states: int = Field(default=2, ge=2, le=4)
    changes: int = Field(default=4, ge=1, le=12)
    implied: float = Field(default=0.7, ge=0, le=1)


def choose_shape(**given: Any) -> Shape:
    try:
        return Shape(**{name: value for name, value in given.items() if value is not None})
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


def _introductions(state: UserState, rng: random.Random) -> list[LifeEvent]:
    left, events = rng.sample(list(state), len(state)), []
    while left:
        count = rng.randint(1, MOST_IN_A_MESSAGE)
        events.append(LifeEvent(None, {variable: state[variable] for variable in left[:count]}))
        left = left[count:]
    return events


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
    rng: random.Random,
) -> UserQuestion:
    seen = list(dict.fromkeys(tuple(state[v] for v in asked.variables) for state in lived))
    others = [s for s in itertools.product(*(schema[v] for v in asked.variables)) if s not in seen]
    states = seen + rng.sample(others, min(len(others), max(0, LEAST_OPTIONS - len(seen))))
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
    events, changed = [_introductions(lived[0], rng)], Counter[str]()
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
        qas=[_question(author, schema, asked, lived, rng) for asked in questions],
    )


def task_id_of(split: str, number: int) -> str:
    return f"amemgym-{split}-{number}"


def split_of(task_id: str) -> str:
    return task_id.split("-")[1]


class SeededAuthor:
    """Draws everything from `language.toml`. Nobody uses a phrasing twice while another is left."""

    def __init__(self, task_id: str, shape: Shape) -> None:
        self._shape, self._split, self._rng = shape, split_of(task_id), random.Random(task_id)
        self._language, self._used = language(), set[str]()

    def profile(self) -> dict[str, Any]:
        rng = self._rng
        name = f"{rng.choice(self._language.names)} {rng.choice(self._language.surnames)}"
        age = rng.randint(24, 64)
        job, hobbies = rng.choice(self._language.occupations), rng.sample(self._language.hobbies, 2)
        return {
            "name": name,
            "age": age,
            "occupation": job,
            "hobbies_and_interests": ", ".join(hobbies),
            "formatted_str": f"{name}, {age}, {job}. Enjoys {' and '.join(hobbies)}.",
        }

    def questions(self) -> tuple[Schema, list[QuestionOutline]]:
        rng, shape = self._rng, self._shape
        asked = [
            QuestionOutline(
                rng.choice(usable(asks, self._split)), tuple(rng.sample(needs, shape.states))
            )
            for asks, needs in rng.sample(self._language.topics, shape.questions)
        ]
        return {v: list(self._language.variables[v]) for _, needs in asked for v in needs}, asked

    def first_state(self, schema: Schema) -> UserState:
        return {variable: self._rng.choice(values) for variable, values in schema.items()}

    def events(
        self, schema: Schema, state: UserState, count: int, rested: list[str]
    ) -> list[LifeEvent]:
        rng, by_area = self._rng, defaultdict[str, list[tuple[str, str]]](list)
        order = sorted(rng.sample(list(schema), len(schema)), key=lambda each: each not in rested)
        for variable in order[:count]:
            new = rng.choice([value for value in schema[variable] if value != state[variable]])
            by_area[self._language.areas[variable]].append((variable, new))
        return [
            LifeEvent(rng.choice(self._language.events[area]), dict(new[n : n + MOST_IN_A_MESSAGE]))
            for area, new in by_area.items()
            for n in range(0, len(new), MOST_IN_A_MESSAGE)
        ]

    def answers(self, asked: QuestionOutline, states: Sequence[tuple[str, ...]]) -> list[str]:
        values = [self._language.variables[variable] for variable in asked.variables]
        return [
            " ".join(f"{each[value].advice}." for each, value in zip(values, state, strict=True))
            for state in states
        ]

    def opener(self, schema: Schema, event: LifeEvent) -> tuple[str, UserState]:
        rng, parts, evidence = self._rng, [event.text], {}
        for variable, value in event.states.items():
            implied, stated = self._language.variables[variable][value].phrasings(self._split)
            clauses = implied if rng.random() < self._shape.implied else stated
            clause = rng.choice([each for each in clauses if each not in self._used] or clauses)
            self._used.add(clause)
            frame = rng.choice(usable(self._language.frames, self._split))
            said, evidence[variable] = sentence(frame, clause)
            parts.append(said)
        return " ".join(filter(None, [*parts, rng.choice(self._language.requests)])), evidence


@functools.lru_cache(maxsize=16)
def generated(task_id: str, shape: Shape) -> User:
    return build(SeededAuthor(task_id, shape), task_id, shape)
