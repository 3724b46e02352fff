"""Finding the conversations in a log of one request to a line, and the steps in each."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from memgym_envs.memory_spaces.messages import Message, calls_of
from memgym_envs.memory_spaces.model import Tools

OPEN_CONVERSATIONS = 64  # how many can be interleaved in a log that has no ids
_COMPACTED = re.compile(r"summar|compact|condens|continued from|so far", re.IGNORECASE)

Key = tuple[object, ...]


def key_of(message: Message) -> Key:
    calls = tuple(calls_of(message)) if "tool_calls" in message else ()
    return message["role"], message["content"], message.get("tool_call_id"), calls


@dataclass(frozen=True)
class Request:
    prompt: list[Message]
    response: list[Message]
    conversation: str | None
    tools: Tools

    @cached_property
    def keys(self) -> frozenset[Key]:
        return frozenset(map(key_of, self.prompt))

    @cached_property
    def newest_turn(self) -> frozenset[Key]:
        """The last reply and its first answer, or else the last message."""
        places = (n for n, message in enumerate(self.prompt) if message["role"] == "assistant")
        start = max(places, default=len(self.prompt) - 1)
        return frozenset(map(key_of, self.prompt[start : start + 2]))

    @property
    def has_replies(self) -> bool:
        return any(key[0] == "assistant" for key in self.keys)

    @property
    def instructions(self) -> str:
        """Their start, since some agents put a summary or the time at their end."""
        return str(self.prompt[0]["content"][:40]) if self.prompt[0]["role"] == "system" else ""

    def extends(self, earlier: "Request") -> bool:
        whole = earlier.prompt + earlier.response
        return len(self.prompt) > len(whole) and self.prompt[: len(whole)] == whole

    def kinship(self, conversation: Sequence["Request"]) -> tuple[int, bool, int]:
        """How surely this goes on with that conversation. A first number of 0 rules it out."""
        first, last = conversation[0], conversation[-1]
        keeps_task = key_of(first.prompt[-1]) in self.keys
        if self.prompt == last.prompt:  # a retry
            rank = 3
        elif self.has_replies and last.newest_turn <= self.keys:
            rank = 2
        elif self.instructions == last.instructions and (added := self.keys - first.keys):
            summaries = (_COMPACTED.search(str(key[1])) for key in added)
            rank = int(self.has_replies or keeps_task or any(summaries))
        else:
            rank = 0
        return rank, keeps_task, -len(self.keys - last.keys)


def look_like_requests(requests: Sequence[Request], expected: bool) -> bool:
    """As against whole episodes, one to a line."""
    recent = (
        (request, requests[max(n - OPEN_CONVERSATIONS, 0) : n])
        for n, request in enumerate(requests)
    )
    grown = sum(any(map(request.extends, earlier)) for request, earlier in recent)
    if expected:
        return len(requests) > 1 and (grown > 0 or not any(each.response for each in requests))
    return grown > 0 and (3 * grown >= len(requests) or not any(r.response for r in requests))


def conversations(requests: Sequence[Request]) -> list[list[Request]]:
    """Lone requests beside longer conversations, such as a summariser's, are left out."""
    by_id: dict[str, list[Request]] = {}
    found: list[list[Request]] = []
    recent: list[list[Request]] = []
    for request in requests:
        if request.conversation is not None:
            home = by_id.setdefault(request.conversation, [])
        else:
            nearest = max(recent, key=request.kinship, default=[])
            home = nearest if nearest and request.kinship(nearest)[0] else []
            recent = [home, *(each for each in recent if each is not home)][:OPEN_CONVERSATIONS]
        if not home:
            found.append(home)
        home.append(request)
    if long := [each for each in found if len(each) > 1]:
        return long
    # No request repeats another's messages: an agent that writes its whole prompt anew each time.
    return found if by_id or any(r.has_replies for r in requests) else [list(requests)]


def steps_of(conversation: Sequence[Request]) -> list[list[Message]]:
    """The first prompt, what each later one adds, and the last response if it was logged."""
    steps = [conversation[0].prompt]
    for earlier, request in itertools.pairwise(conversation):
        steps.append(_added(earlier, request.prompt))
    return steps + [conversation[-1].response] * bool(conversation[-1].response)


def _added(earlier: Request, prompt: Sequence[Message]) -> list[Message]:
    """The new turn. A summary or a placeholder before it is the agent's memory at work."""
    places = defaultdict(list)
    for place, message in enumerate(earlier.prompt):
        places[key_of(message)].append(place)
    new: list[Message] = []
    reached = 0
    for message in prompt:
        known = places.get(key_of(message), [])
        if (found := bisect.bisect_left(known, reached)) == len(known):
            new.append(message)
        else:
            reached = known[found] + 1
            new = [] if message["role"] == "assistant" else new
    roles = [message["role"] for message in new]
    if "assistant" in roles:
        return new[roles.index("assistant") :]
    return earlier.response + new[-1:] if new else []
