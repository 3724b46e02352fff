"""What an agent used, repeated or lost sight of. Each class watches one episode's frames."""

import functools
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

from memgym_envs.harness.replay.recorded_episodes import Frame, RecordedEpisode
from memgym_envs.memory_spaces.literals import VALUE_SHAPES, literals
from memgym_envs.memory_spaces.messages import (
    Message,
    calls_of,
    text_of,
    used_in_calls,
    without_status,
)
from memgym_envs.memory_spaces.strategies.extraction import words

_STEP_NUMBERS = re.compile(r"\[(step|summary of steps?|recalled at step) [\d-]+\]")
_COMMAND_TAG = re.compile(r"<(\w{0,30}(command|call|bash|execute)\w{0,30}>|(?=function=|invoke ))")
_REACT = re.compile(r"(?ms)^Action(?: \d+)?:(.*)")
_LINE_NUMBER = re.compile(r"(?m)^ *(\d{1,6})(?:→|\t)")
_SENTENCE = re.compile(r"(?:[^\n.!?]|\.(?=\w))+[.!?]?")


@functools.lru_cache(maxsize=4096)
def values_in(text: str) -> tuple[str, ...]:
    found = literals(_STEP_NUMBERS.sub("", without_status(text)))
    return tuple(literal for literal, shape in found.items() if shape in VALUE_SHAPES)


def without_line_numbers(text: str) -> str:
    """Those that a tool puts before a file's lines, which count up as a table's ids may not."""
    numbers = list(map(int, _LINE_NUMBER.findall(text)))
    rising = sum(b == a + 1 for a, b in itertools.pairwise(numbers))
    return _LINE_NUMBER.sub("", text) if rising and rising >= 0.8 * (len(numbers) - 1) else text


def commands_in(message: Message) -> str:
    """The arguments of its calls, or the commands that it wrote in tags, fences or ReAct's way."""
    if "tool_calls" in message:
        return used_in_calls(message)
    text: str = message["content"]
    fenced = (part.partition("\n")[2] or part for part in text.split("```")[1::2])
    if tag := _COMMAND_TAG.search(text):
        return text[tag.end() :].rpartition("</")[0] or text[tag.end() :]
    return "\n".join(fenced) or "".join(_REACT.findall(text))


def canonical(value: Any) -> str:
    """An action's text or arguments, whatever their spacing and their keys' order."""
    try:
        return json.dumps(json.loads(value) if isinstance(value, str) else value, sort_keys=True)
    except (ValueError, RecursionError):
        return " ".join(value.split())


class Repeats:
    """Calls made and questions asked again, and whether the earlier answer was still in sight."""

    def __init__(self, recorded: RecordedEpisode) -> None:
        self._episode = recorded
        self._steps: dict[object, int] = {}
        self._changed_at = -1
        self.found: list[dict[str, Any]] = []

    def see(self, frame: Frame) -> None:
        self._changed_at = frame.step if frame.added is None else self._changed_at
        if not (action := self._episode.action_after(frame.step)):
            return
        asked = _askings(action["content"], tuple(calls_of(action)), commands_in(action))
        for key, (kind, text) in asked.items():
            if (earlier := self._steps.get(key)) and frame.step >= self._episode.copied.steps:
                answers = self._episode.steps[earlier][1:] if earlier <= self._changed_at else ()
                in_sight = all(_shows(frame.messages, each["content"]) for each in answers)
                repeat = {"kind": kind, "text": text[:200], "step": frame.step + 1}
                self.found.append(repeat | {"earlier": earlier, "answer_in_sight": in_sight})
        self._steps |= dict.fromkeys(asked, frame.step + 1)


@functools.lru_cache(maxsize=1024)
def _askings(
    content: str, calls: tuple[tuple[str, str], ...], commands: str
) -> dict[object, tuple[str, str]]:
    """Each call and question, by what makes two of them the same."""
    found: dict[object, tuple[str, str]] = {
        (name, canonical(arguments)): ("call", f"{name} {arguments}") for name, arguments in calls
    }
    if not calls and (command := canonical(commands)):
        found[command] = ("call", command)
    for sentence in _SENTENCE.findall(" ".join(content.split("```")[::2])):
        if sentence.endswith("?") and (meaning := frozenset(words(sentence))):
            found[meaning] = ("question", sentence.strip())
    return found


def _shows(messages: Sequence[Message], text: str) -> bool:
    return any(text in message["content"] for message in messages)


class Visibility:
    """When a text was in the context, in any letter case."""

    def __init__(self, text: str) -> None:
        self.text = text
        # In a tool call it stands as JSON.
        self._forms = {form.casefold() for form in (text, json.dumps(text)[1:-1])}
        self._verdicts: dict[int, tuple[bool, Message]] = {}  # the message keeps its id taken
        self.spans: list[dict[str, Any]] = []

    def _holds(self, message: Message) -> bool:
        if id(message) not in self._verdicts:
            text = text_of(message).casefold()
            self._verdicts[id(message)] = any(form in text for form in self._forms), message
        return self._verdicts[id(message)][0]

    def see(self, frame: Frame) -> None:
        was_visible = bool(self.spans) and self.spans[-1]["left"] is None
        if frame.added is not None and (was_visible or not any(map(self._holds, frame.added))):
            return
        if any(map(self._holds, frame.messages)) == was_visible:
            return
        if not was_visible:
            self.spans.append({"entered": frame.step, "left": None, "by": None})
            return
        causes = (loss.kind for loss in frame.losses if any(map(self._holds, loss.lost)))
        self.spans[-1] |= {"left": frame.step, "by": next(causes, None)}

    def visible_at(self, step: int) -> bool:
        return any(
            s["entered"] <= step and (s["left"] is None or step < s["left"]) for s in self.spans
        )
