"""The authors that need no model: of a user who speaks of themself, and of one with friends."""

import functools
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from memgym_envs.tracks.amemgym.generate import (
    MOST_IN_A_MESSAGE,
    LifeEvent,
    QuestionOutline,
    Schema,
    Shape,
    build,
    in_chats,
    split_of,
)
from memgym_envs.tracks.amemgym.language import friend_and_label, language, sentence, variable_of
from memgym_envs.tracks.amemgym.users import User, UserState
from memgym_envs.tracks.synthetic.language import usable

VARIABLES_OF_A_FRIEND = 14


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

    def _clause(self, label: str, value: str) -> str:
        implied, stated = self._language.variables[label][value].phrasings(self._split)
        clauses = implied if self._rng.random() < self._shape.implied else stated
        clause = self._rng.choice([each for each in clauses if each not in self._used] or clauses)
        self._used.add(clause)
        return clause

    def opener(self, schema: Schema, event: LifeEvent) -> tuple[str, UserState]:
        rng, parts, evidence = self._rng, [event.text], {}
        for variable, value in event.states.items():
            clause = self._clause(variable, value)
            frame = rng.choice(usable(self._language.frames, self._split))
            said, evidence[variable] = sentence(frame, clause)
            parts.append(said)
        return " ".join(filter(None, [*parts, rng.choice(self._language.requests)])), evidence


class GroupChatAuthor(SeededAuthor):
    """The variables are those of the user's friends, whose group chat the user pastes in.

    One that a question turns on is told, and changes, like any other.
    """

    def questions(self) -> tuple[Schema, list[QuestionOutline]]:
        rng, variables = self._rng, self._language.variables
        friends = rng.sample(self._language.friends, self._shape.friends)
        labels: dict[str, list[str]] = {friend: [] for friend in friends}
        asked = []
        for query, needs in super().questions()[1]:
            chosen = rng.sample(friends, min(len(needs), len(friends)))
            owners = (chosen * len(needs))[: len(needs)]
            for friend, label in zip(owners, needs, strict=True):
                labels[friend].append(label)
            whom = f"This time it has to suit {' and '.join(chosen)}."
            asked.append(QuestionOutline(f"{query} {whom}", tuple(map(variable_of, owners, needs))))
        schema: Schema = {}
        for friend, needed in labels.items():
            own = list(dict.fromkeys([*needed, *rng.sample(list(variables), len(variables))]))
            own = own[: max(VARIABLES_OF_A_FRIEND, len(set(needed)))]
            rng.shuffle(own)
            schema |= {variable_of(friend, label): list(variables[label]) for label in own}
        return schema, asked

    def events(
        self, schema: Schema, state: UserState, count: int, rested: list[str]
    ) -> list[LifeEvent]:
        changing = self._rng.sample(list(schema), count)
        new = {v: self._rng.choice([x for x in schema[v] if x != state[v]]) for v in changing}
        return in_chats(new)

    def answers(self, asked: QuestionOutline, states: Sequence[tuple[str, ...]]) -> list[str]:
        owned, variables = list(map(friend_and_label, asked.variables)), self._language.variables
        return [
            " ".join(
                f"For {friend}: {variables[label][value].advice}."
                for (friend, label), value in zip(owned, state, strict=True)
            )
            for state in states
        ]

    def opener(self, schema: Schema, event: LifeEvent) -> tuple[str, UserState]:
        rng, evidence = self._rng, {}
        for variable, value in event.states.items():
            friend, label = friend_and_label(variable)
            evidence[variable] = f"{friend}: {sentence('{Clause}', self._clause(label, value))[0]}"
        chat = (f"{line}." for line in evidence.values())
        lines = [rng.choice(self._language.pastings), *chat, rng.choice(self._language.requests)]
        return "\n".join(lines), evidence


@functools.lru_cache(maxsize=16)
def generated(task_id: str, shape: Shape) -> User:
    author = GroupChatAuthor if shape.friends else SeededAuthor
    return build(author(task_id, shape), task_id, shape)
