"""What came of an agent's own compactions: what it needed afterwards, and what it read again."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from memgym_envs.harness.replay.diagnosis import canonical, commands_in, without_line_numbers
from memgym_envs.harness.replay.recorded_episodes import Frame, RecordedEpisode, ReplayEvent
from memgym_envs.memory_spaces.literals import VALUE_SHAPES, literals
from memgym_envs.memory_spaces.messages import Message, calls_of, text_of
from memgym_envs.memory_spaces.strategies.extraction import words
from memgym_envs.memory_spaces.tokens import Count

_QUOTED = 160
_LEAST_SHARE, _LEAST_CHARACTERS = 0.5, 60  # of an answer that was read before
_SHORTEST_LINE = 8
_EXACT = VALUE_SHAPES - {"file"}  # a summary may well name a file that is yet to be written
_MOST_RIVALS, _LIKENESS = 8, 0.5


class _Dropped(NamedTuple):
    event: dict[str, Any]
    text: str  # of the latest message that had it
    is_own: bool  # the agent wrote it before anything showed it


def _plain(message: Message) -> str:
    """Without what differs from one reading of a file to the next."""
    text = text_of(message)
    if "tool_calls" in message or text[:1] in "[{":
        text = text.replace("\\n", "\n").replace('\\"', '"').replace("\\t", "\t")
    return without_line_numbers(text)


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.split("\n")) if len(line) >= _SHORTEST_LINE]


def line_around(value: str, text: str, mark: str = "") -> str:
    """The value's line, or a part of a long one. `mark` stands where the line was cut."""
    found = re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text)
    at = found.start() if found else max(text.find(value), 0)
    line_start = text.rfind("\n", 0, at) + 1
    start = max(line_start, at - _QUOTED // 2)
    part = text[start : start + _QUOTED + 1].partition("\n")[0]
    return mark * (start > line_start) + part[:_QUOTED].strip() + mark * (len(part) > _QUOTED)


def _exchanges(step: list[Message]) -> Iterator[tuple[str, Message]]:
    """Each answer, with the call or the command that asked for it."""
    action = step[0]
    ids = (call["id"] for call in action.get("tool_calls", ()))
    calls = [f"{name} {canonical(text)}" for name, text in calls_of(action)]
    by_id = dict(zip(ids, calls, strict=True))
    for answer in step[1:]:
        if calls and answer["role"] == "tool":
            yield by_id.get(answer["tool_call_id"], calls[0]), answer
        elif not calls and (command := canonical(commands_in(action))):
            yield command, answer


class Aftermath:
    """Watches the frames of `recorded`, and adds to each event what the later steps show.

    A value is `needed` if a call uses it while no prompt since the event held it, or after an
    answer brought it back. It is `misquoted` if a call uses a summary's wrong copy of it.
    An answer is `read_again` if most of it is lines that the event dropped.
    """

    def __init__(self, recorded: RecordedEpisode, count: Count) -> None:
        self._steps, self._count = recorded.steps, count
        self._values: dict[str, _Dropped] = {}
        self._back: dict[str, int] = {}  # of those, the step that showed each again
        self._lines: dict[str, dict[str, Any]] = {}
        self._calls: set[str] = set()
        self._novel: dict[str, _Dropped] = {}  # values that a summary was the first to have

    def see(self, frame: Frame, events: list[dict[str, Any]]) -> None:
        step = self._steps[frame.step]
        if frame.step and step and step[0]["role"] == "assistant":
            self._use(step, frame.step)
            for call, answer in _exchanges(step):
                if self._lines:
                    self._read(call, answer, frame.step)
                self._calls.add(call)
        for loss, event in zip(frame.losses, events, strict=True):
            self._drop(loss, event)

    def _drop(self, loss: ReplayEvent, event: dict[str, Any]) -> None:
        event |= {"needed": [], "misquoted": [], "read_again": []}
        own: dict[str, bool] = {}
        for message in loss.lost:
            for value in literals(text := _plain(message)):
                is_own = own.setdefault(value, message["role"] == "assistant")
                self._values[value] = _Dropped(event, text, is_own)
            self._lines |= dict.fromkeys(_lines(text), event)
        for text in map(_plain, loss.after):
            for value in literals(text):
                self._values.pop(value, None)
            for line in _lines(text):
                self._lines.pop(line, None)
        self._back = {
            value: step
            for value, step in self._back.items()
            if value in self._values and self._values[value].event is not event
        }
        old = set(map(text_of, loss.before))
        known = set[str]().union(*(literals(_plain(each)) for each in loss.before))
        for text in (text for text in map(text_of, loss.after) if text not in old):
            new = (v for v, shape in literals(text).items() if shape in _EXACT and v not in known)
            self._novel |= dict.fromkeys(new, _Dropped(event, text, True))

    def _check(self, value: str, novel: _Dropped, number: int) -> None:
        """A summary's new value misquotes a dropped one that is like it, in a line that is too."""
        line = line_around(value, novel.text)
        rivals = [v for v, each in self._values.items() if each.event is novel.event]
        for rival in difflib.get_close_matches(value, rivals, _MOST_RIVALS, _LIKENESS):
            source = line_around(rival, self._values[rival].text)
            shared = {*words(line)} & {*words(source)} - {*words(value), *words(rival)}
            if shared and literals(rival).get(rival) == literals(value).get(value):
                found = {"text": value, "line": line, "source": source, "used_at": number}
                novel.event["misquoted"].append(found)
                return

    def _use(self, step: list[Message], number: int) -> None:
        if not (self._values or self._novel):
            return
        for value, shape in literals(commands_in(step[0])).items():
            if len(value) <= 2:  # such as the number of a list's item
                continue
            if novel := self._novel.pop(value, None):
                self._check(value, novel, number)
            if not (dropped := self._values.pop(value, None)):
                continue
            back = self._back.pop(value, None)
            # What a model thought of once, or can guess, counts only if it had to look it up.
            is_guessable = dropped.is_own or shape not in VALUE_SHAPES
            if back is not None or not is_guessable:
                found = {"text": value, "line": line_around(value, dropped.text)}
                dropped.event["needed"].append(found | {"used_at": number, "back_at": back})
        for answer in step[1:]:
            for value in self._values.keys() & literals(_plain(answer)):
                self._back.setdefault(value, number)

    def _read(self, call: str, answer: Message, number: int) -> None:
        lines = set(_lines(_plain(answer)))
        known = {line: self._lines.pop(line) for line in sorted(lines) if line in self._lines}
        size, whole = sum(map(len, known)), sum(map(len, lines))
        # One line is a tool's stock answer, such as that a file was edited.
        is_enough = (len(known) > 1 and size >= _LEAST_CHARACTERS) or call in self._calls
        if known and is_enough and size >= _LEAST_SHARE * whole:
            events = {id(each): each for each in known.values()}
            [(most, _)] = Counter(map(id, known.values())).most_common(1)
            tokens = round(self._count(answer["content"]) * size / whole)
            found = {"step": number, "call": call[:_QUOTED], "tokens": tokens}
            events[most]["read_again"].append(found)
