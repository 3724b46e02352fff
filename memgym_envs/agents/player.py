"""What the games' embedded players share: where their knowledge comes from, and where it goes."""

import functools
import json
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.actions import NOTHING_DONE, world_text
from memgym_envs.memory_spaces.messages import Message, is_recall, without_status
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.wrappers.base import Env

_STEP = re.compile(r"\[step (\d+)\]\n")
_COMMAND = re.compile(r"(?m)^```(?!memory)\w+\n(.*)\n```\Z")
_OPERATION = re.compile(r"(?m)^```memory\n(.*)\n```$")
_FOUND = re.compile(r"(?m)^(?:\w+: )?(?:\d+\t|\S+:\d+: )(.*)")
_NOTE = re.compile(r"(?m)^(\w+) (.+?): (.*)")


class GameView(NamedTuple):
    """What the game showed after a command. At step 0 that is the whole statement."""

    step: int
    command: str
    text: str


class Note(NamedTuple):
    """One line of a memory file. It replaces an earlier one of the same topic and key."""

    topic: str  # one word
    key: str  # not empty, and without ": "
    text: str

    def __str__(self) -> str:
        return f"{self.topic} {self.key}: {self.text}"


Known = Mapping[str, Mapping[str, str]]  # by topic and key; an unknown topic is empty


class Player(ABC):
    """Plays from the steps that are still in the context. `FilePlayer` gives it files instead."""

    name = "player"

    def __init__(self, track: object = None) -> None:
        # Only a cache: a prompt that has grown at its end is not read from the start again.
        self._read: list[Message] = []
        self._known: dict[str, dict[str, str]] = defaultdict(dict)
        self._sight = GameView(0, "", "")

    @abstractmethod
    def notice(self, sight: GameView, known: Known) -> Iterable[Note]:
        """What to remember of an observation, given what was known before it."""

    @abstractmethod
    def choose(self, sight: GameView, known: Known) -> str:
        """The next command. `known` has this sight's notes too."""

    def queries(self, sight: GameView, known: Known) -> Sequence[str]:
        """What to search the files for, where they are not shown. The next step has the result."""
        return ()

    def __call__(self, obs: Observation) -> str:
        messages, start = obs["messages"], len(self._read)
        if not start or messages[:start] != self._read:
            start, self._known = _unbroken_from(messages), defaultdict(dict)
        for sight in _sights(messages, start):
            _learn(self._known, list(self.notice(sight, self._known)))
            self._sight = sight
        self._read = list(messages)
        return self.choose(self._sight, self._known)


class FilePlayer:
    """The same player, writing its notes as the scaffold of a `Scaffolded` environment says.

    It knows the lines that the prompt shows: its own writes, its searches' results, shown files.
    """

    def __init__(self, player: Player, env: Env) -> None:
        self._player, self.name = player, player.name
        self._rules = env.get_wrapper_attr("scaffold").memory

    def __call__(self, obs: Observation) -> dict[str, Any]:
        sight, known = _in_reach(obs["messages"])
        _learn(known, notes := self._notes(sight, known))
        operations = [*self._writes(notes), *self._searches(sight, known)]
        return {"memory": operations, "task": self._player.choose(sight, known)}

    def writes(self, obs: Observation) -> list[Operation]:
        return list(self._writes(self._notes(*_in_reach(obs["messages"]))))

    def reads(self, obs: Observation) -> list[Operation]:
        return list(self._searches(*_in_reach(obs["messages"])))

    def command(self, obs: Observation) -> str:
        return self._player.choose(*_in_reach(obs["messages"]))

    def _notes(self, sight: GameView, known: Known) -> list[Note]:
        notes = list(self._player.notice(sight, known))
        if self._rules.skip_known:
            return [note for note in notes if known[note.topic].get(note.key) != note.text]
        return notes

    def _writes(self, notes: Sequence[Note]) -> Iterator[Operation]:
        appended: dict[str, list[str]] = defaultdict(list)
        for note in notes:
            if (file := self._rules.file_for(note.topic)) and file.write == "upsert":
                key = f"{note.topic} {note.key}"
                yield {"op": "upsert", "path": file.path, "key": key, "text": note.text}
            elif file:
                appended[file.path].append(str(note))
        for path, lines in appended.items():
            yield {"op": "append", "path": path, "text": "\n".join(lines)}

    def _searches(self, sight: GameView, known: Known) -> Iterator[Operation]:
        """A query that starts with a topic is spared where that topic's file is shown whole."""
        if "search" in self._rules.operations:
            for query in self._player.queries(sight, known):
                file = self._rules.file_for(query.partition(" ")[0])
                if file and file.show != "all":
                    yield {"op": "search", "query": query, "path": file.path}


def _in_reach(messages: Sequence[Message]) -> tuple[GameView, dict[str, dict[str, str]]]:
    known: dict[str, dict[str, str]] = defaultdict(dict)
    # A step's results are older than its writes, and the shown files are up to date.
    for message in sorted(_results_first(messages[2:]), key=is_recall):
        _learn(known, _notes_in(message["role"], message["content"], is_recall(message)))
    *_, sight = _sights(messages, 1)
    return sight, known


def _learn(known: dict[str, dict[str, str]], notes: Iterable[Note]) -> None:
    for topic, key, text in notes:
        known[topic][key] = text


def _results_first(messages: Sequence[Message]) -> list[Message]:
    ordered = list(messages)
    for place, message in enumerate(messages[:-1]):
        if message["role"] == "assistant":
            ordered[place : place + 2] = messages[place + 1], message
    return ordered


def _unbroken_from(messages: Sequence[Message]) -> int:
    """Where the newest run of steps starts. Across a gap, a player could not tell where it is."""
    start, following = len(messages), None
    for place in reversed(range(1, len(messages))):
        if messages[place]["role"] != "assistant" and (
            mark := _STEP.match(messages[place]["content"])
        ):
            if following is not None and int(mark[1]) < following - 1:
                break
            start, following = place, int(mark[1])
    return start if any(_sights(messages, start)) else 1


def _sights(messages: Sequence[Message], start: int) -> Iterator[GameView]:
    for place in range(start, len(messages)):
        if messages[place]["role"] != "assistant" and (
            sight := _sight(messages[place - 1]["content"], messages[place]["content"])
        ):
            yield sight


@functools.lru_cache(maxsize=4096)
def _sight(action: str, answer: str) -> GameView | None:
    if not (mark := _STEP.match(answer)):
        return None
    text = world_text(answer)
    command = _COMMAND.search(action) if int(mark[1]) else None
    if text.strip() in ("", NOTHING_DONE):
        return None
    return GameView(int(mark[1]), command[1] if command else "", text)


@functools.lru_cache(maxsize=512)
def _notes_in(role: str, content: str, is_whole: bool) -> tuple[Note, ...]:
    lines = [without_status(content)] if is_whole else file_lines_in(role, content)
    return tuple(Note(*found) for found in _NOTE.findall("\n".join(lines)))


def file_lines_in(role: str, content: str) -> list[str]:
    """Those that a reply writes, or that its answer shows."""
    if role == "assistant":
        return list(map(_written, _OPERATION.findall(content)))
    return _FOUND.findall(content)


def _written(rendered: str) -> str:
    try:
        operation = json.loads(rendered)
    except (ValueError, RecursionError):  # it was cut, or a model wrote it
        return ""
    if not isinstance(operation, dict):
        return ""
    key = f"{operation['key']}: " if "key" in operation else ""
    return f"{key}{operation.get('text', '')}"
