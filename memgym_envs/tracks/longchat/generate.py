"""The embedded chats: scenes from `chat.toml`, dealt out among friends, with values drawn."""

import datetime
import functools
import itertools
import random
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.longchat.conversations import (
    ChatQuestion,
    LongConversation,
    Sitting,
    SpokenTurn,
    said_on,
)
from memgym_envs.tracks.longchat.dates import spelled
from memgym_envs.tracks.longchat.grading import NOT_MENTIONED

_FIRST_DAY = datetime.datetime(2021, 1, 1)
# By the days that have passed. "Last Friday" would need a calendar, which no prompt shows.
_WHEN = (
    *("this morning", "yesterday"),
    *(f"{count} days ago" for count in ("two", "three", "four", "five", "six")),
)


class ChatPreset(NamedTuple):
    friends: int
    matters: int
    tellers: int  # of each matter
    sessions: int
    small_talk: int  # exchanges in a session
    span: int  # the tokens at the end on which no question turns
    asked: Sequence[str]  # the category of each question


PRESETS = {
    "starter": ChatPreset(
        friends=2, matters=4, tellers=1, sessions=4, small_talk=0, span=0, asked=("recall",) * 2
    ),
    "standard": ChatPreset(
        friends=6,
        matters=30,
        tellers=2,
        sessions=12,
        small_talk=2,
        span=2000,
        asked=("change", "date", "unsaid") * 2 + ("addition",) + ("recall",) * 5,
    ),
}


class ChatMatter(NamedTuple):
    """Each of `tell`, `change` and `add` has the train split's wordings, and then the test's."""

    values: str
    ask: str
    tell: Sequence[str]
    talk: Sequence[Sequence[str]]
    ask_when: str = ""
    change: Sequence[str] = ()
    add: Sequence[str] = ()


class _Scene(NamedTuple):
    session: int
    turns: tuple[SpokenTurn, ...]  # of which the first gives the value
    matter: int = -1
    value: str = ""
    day: datetime.date | None = None  # of what is told

    @property
    def teller(self) -> str:
        return self.turns[0].speaker


@functools.cache
def chat_texts() -> dict[str, Any]:
    data = tomllib.loads(Path(__file__).with_name("chat.toml").read_text(encoding="utf-8"))
    values = {
        name: text.strip().replace("\n", " ").split(", ") for name, text in data["values"].items()
    }
    return data | {"values": values, "matters": [ChatMatter(**each) for each in data["matters"]]}


class _Author:
    def __init__(self, task_id: str, preset: ChatPreset) -> None:
        self._rng, self._preset, texts = random.Random(task_id), preset, chat_texts()
        self._is_test, self._texts = "-test-" in task_id, texts
        self._unused = {name: self._shuffled(each) for name, each in texts["values"].items()}
        self.friends = self._unused["friend"][: preset.friends]
        self._matters: list[ChatMatter] = self._shuffled(texts["matters"])[: preset.matters]
        gaps = (self._rng.randint(6, 24) for _ in range(preset.sessions - 1))
        days = itertools.accumulate(gaps, initial=self._rng.randrange(1200))
        self._days = [_FIRST_DAY + datetime.timedelta(each) for each in days]
        scenes = self._shuffled([*self._tellings(), *self._small_talk()])
        self._scenes = sorted(scenes, key=lambda scene: scene.session)

    def _shuffled(self, items: Sequence[Any]) -> list[Any]:
        return self._rng.sample(items, len(items))

    def _of_split(self, wordings: Sequence[str]) -> list[str]:
        half = len(wordings) // 2
        return self._shuffled(wordings[half:] if self._is_test else wordings[:half])

    def _exchange(self, first: str, lines: Sequence[str]) -> tuple[SpokenTurn, ...]:
        second = self._rng.choice([each for each in self.friends if each != first])
        return tuple(map(SpokenTurn, itertools.cycle((first, second)), lines))

    def _scene(self, number: int, teller: str, session: int, lines: Sequence[str]) -> _Scene:
        today = self._days[session]
        back, when = self._rng.choice(list(enumerate(_WHEN)))
        value = self._unused[self._matters[number].values].pop()
        turns = self._exchange(teller, [lines[0].format(x=value, when=when), *lines[1:]])
        return _Scene(session, turns, number, value, (today - datetime.timedelta(back)).date())

    def _tellings(self) -> Iterator[_Scene]:
        preset = self._preset
        places = self._shuffled(
            [n % preset.sessions for n in range(preset.matters * preset.tellers)]
        )
        for number, matter in enumerate(self._matters):
            tellers = self._rng.sample(self.friends, preset.tellers)
            wordings = self._of_split(matter.tell), self._shuffled(matter.talk)
            scenes = [
                self._scene(number, teller, places.pop(), [text, *talk])
                for teller, text, talk in zip(tellers, *wordings, strict=False)
            ]
            yield from scenes
            first = min(scenes, key=lambda scene: scene.session)
            later = range(first.session + 1, preset.sessions)[:3]
            sequels = self._of_split(matter.change or matter.add)
            if sequels and later and "change" in preset.asked:
                reaction = self._rng.choice(self._texts["reactions"])
                lines = [sequels[0], reaction]
                yield self._scene(number, first.teller, self._rng.choice(later), lines)

    def _small_talk(self) -> Iterator[_Scene]:
        exchanges = self._shuffled(self._texts["small_talk"])
        for session in list(range(self._preset.sessions)) * self._preset.small_talk:
            yield _Scene(session, self._exchange(self._rng.choice(self.friends), exchanges.pop()))

    def sittings(self) -> tuple[Sitting, ...]:
        return tuple(
            Sitting(tuple(turn for scene in scenes for turn in scene.turns), self._days[session])
            for session, scenes in itertools.groupby(self._scenes, lambda scene: scene.session)
        )

    def _stories(self) -> list[list[tuple[int, _Scene]]]:
        """What one friend told of one matter, with its turns, if none of it is near the end."""
        stories = defaultdict[tuple[int, str], list[tuple[int, _Scene]]](list)
        too_late = set[tuple[int, str]]()
        turn, behind = sum(len(scene.turns) for scene in self._scenes), 0
        for scene in reversed(self._scenes):
            turn -= len(scene.turns)
            if scene.value:
                stories[scene.matter, scene.teller].insert(0, (turn, scene))
                too_late |= {(scene.matter, scene.teller)} if behind < self._preset.span else set()
            day = self._days[scene.session]
            behind += sum(estimate_tokens(said_on(day, *each[:2])) for each in scene.turns)
        return [story for key, story in stories.items() if key not in too_late]

    def _question(self, category: str, story: Sequence[tuple[int, _Scene]]) -> ChatQuestion | None:
        turn, scene = story[-1]
        matter, name = self._matters[scene.matter], scene.teller
        told = "recall" if len(story) == 1 else "change" if matter.change else "addition"
        if category == "unsaid":
            tellers = {each.teller for each in self._scenes if each.matter == scene.matter}
            name = self._rng.choice([each for each in self.friends if each not in tellers])
            return ChatQuestion(matter.ask.format(name=name), NOT_MENTIONED, category, "absent")
        if category == "date" and matter.ask_when and scene.day and told == "recall":
            text = matter.ask_when.format(name=name)
            return ChatQuestion(text, spelled(scene.day), category, evidence=(turn,))
        if category != told:
            return None
        standing = story if told == "addition" else story[-1:]
        values = [each.value for _, each in standing]
        return ChatQuestion(
            matter.ask.format(name=name),
            ", ".join(values),
            category,
            evidence=tuple(turn for turn, _ in standing),
            rivals=tuple(x for x in self._texts["values"][matter.values] if x not in values),
            replaced=story[0][1].value if told == "change" else "",
        )

    def questions(self) -> tuple[ChatQuestion, ...]:
        """Each on a matter of its own. Plain recall stands in for a kind that the chat lacks."""
        stories, asked = self._shuffled(self._stories()), []
        for category in self._preset.asked:
            candidates = (
                (question, story[0][1].matter)
                for each in (category, "recall", "change", "addition")
                for story in stories
                if (question := self._question(each, story))
            )
            question, matter = next(candidates)
            stories = [story for story in stories if story[0][1].matter != matter]
            asked.append(question)
        return tuple(self._shuffled(asked))


def generated_chat(task_id: str, preset: ChatPreset) -> LongConversation:
    author = _Author(task_id, preset)
    opening = "This is a chat among friends, over months."
    return LongConversation(task_id, opening, author.sittings(), author.questions())
