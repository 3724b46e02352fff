"""The scripted customer: reads out the scenario, each part once, and never sees the answer."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from memgym_envs.memory_spaces.messages import Message
from memgym_envs.tracks.tau2.commands import HAND_OVER, InvalidToolCall, calls_named_in, signatures
from memgym_envs.tracks.tau2.domains import schemas

STOP, TRANSFER, OUT_OF_SCOPE = "###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###"
PATIENCE = 5  # messages in a row with no tool used by either side
MAX_ACTIONS = 8  # on the device, for one message
_FAREWELL = re.compile(r"\b(good-? ?bye|bye|have a \w+ (day|evening|trip|flight))\b", re.IGNORECASE)
_ASKS = re.compile(r"\?|\bconfirm\b", re.IGNORECASE)
_BEFORE_OBJECT = (
    "to|for|with|from|tells?|asks?|gives?|offers?|helps?|lets?|allows?|charges?|transfers?"
)
_PERSONS = [
    (re.compile(rf"\b(?:{second})\b", re.IGNORECASE), first)
    for second, first in (
        ("you are|you['’]re", "I am"),
        ("you were", "I was"),
        ("yourself", "myself"),
        ("yours", "mine"),
        ("your|you(?= name is| mobile data)", "my"),
        (rf"({_BEFORE_OBJECT}) you(?! (?:want|have|need|can|will))", r"\1 me"),
        ("you", "I"),
    )
]


def _in_first_person(*parts: str | None) -> str:
    sentences = re.split(r"(?<=[.!?])\s+|\n+", "\n".join(filter(None, parts)))
    # The others direct a simulator, or are a lone full stop.
    text = " ".join(each for each in sentences if len(each) > 1 and "tool call" not in each)
    for second, first in _PERSONS:
        text = second.sub(first, text)
    return re.sub(r"(^|[.!?] )my\b", r"\1My", text.strip())


def opening_lines(task: Any) -> tuple[str, str]:
    """Why the customer calls, and then who they are and what else they want."""
    scenario = task.user_scenario.instructions
    if isinstance(scenario, str):
        return _in_first_person(scenario), ""
    rest = scenario.known_info, scenario.unknown_info, scenario.task_instructions
    return _in_first_person(scenario.reason_for_call), _in_first_person(*rest)


class ScriptedUser:
    """Its next message depends on the call so far and on nothing else."""

    name = "scripted v1"

    def __init__(self, domain: str) -> None:
        self._tools = schemas(domain, "user")

    @property
    def advice(self) -> str:
        text = "The customer gives each detail once, and does not repeat it."
        return text + bool(self._tools) * (
            " To have them act on their device, write the action in your message, with its "
            f"brackets and with any arguments in quotes: {signatures(self._tools)}."
        )

    def reply(self, task: Any, messages: Sequence[Message]) -> Message:
        """`messages` are those since the call was taken."""
        reason, details = opening_lines(task)
        spoken = sum(each["role"] == "user" and "content" in each for each in messages)
        if not spoken:
            return _saying(reason or "Hello.")
        calls = [call for each in messages for call in each.get("tool_calls", ())]
        if any(call["name"] == HAND_OVER for call in calls):
            return _saying(TRANSFER)
        news = details if spoken == 1 else ""
        if results := list(itertools.takewhile(lambda m: m["role"] == "tool", reversed(messages))):
            return _saying(
                "\n".join([news, *(f"My device: {m['content']}" for m in results[::-1])])
            )

        heard = messages[-1]["content"]
        asked = list(itertools.islice(calls_named_in(heard, self._tools), MAX_ACTIONS))
        if unclear := [each for each in asked if isinstance(each, InvalidToolCall)]:
            return _saying(f"{news}\nI cannot follow that. {unclear[0]}")
        if actions := [each._asdict() for each in asked if not isinstance(each, InvalidToolCall)]:
            return {"role": "user", "tool_calls": actions}
        idle = sum(1 for _ in itertools.takewhile(lambda m: m["role"] != "tool", messages[:1:-1]))
        if not news and _FAREWELL.search(heard) and not _ASKS.search(heard):
            return _saying(f"Goodbye. {STOP}")
        if idle > 2 * PATIENCE:
            return _saying(f"We are getting nowhere. {STOP}")
        return _saying(
            news
            or "I have told you all that I know, and want nothing more. If this is what I asked "
            "for, then yes, go ahead."
        )


def _saying(text: str) -> Message:
    return {"role": "user", "content": text.strip()}
