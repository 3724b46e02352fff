"""Finding the conversations in a log of one request to a line, and the steps in each."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from memgym_envs.memory_spaces.messages import Message, calls_of
from memgym_envs.memory_spaces.model import Tools

OPEN_CONVERSATIONS = 64  # how many can be interleaved in a log that has no ids
_COMPACTED = re.compile(r"summar|compact|condens|continued from|so far", re.IGNORECASE)

Key = tuple[object, ...]


def key_of(message: Message) -> Key:
    calls = tuple(calls_of(message)) if "tool_calls" in message else ()
    return message["role"], message["content"], message.get("tool_call_id"), calls


class Request(NamedTuple):
    prompt: list[Message]
    response: list[Message]
    conversation: str | None
    tools: Tools

    def last(self, role: str) -> Message | None:
        return next((each for each in reversed(self.prompt) if each["role"] == role), None)

    @property
    def instructions(self) -> str:
        """Their start, since some agents put a summary or the time at their end."""
        return str(self.prompt[0]["content"][:40]) if self.prompt[0]["role"] == "system" else ""

    def extends(self, earlier: "Request") -> bool:
        whole = earlier.prompt + earlier.response
        return len(self.prompt) > len(whole) and self.prompt[: len(whole)] == whole

    def follows(self, earlier: "Request") -> bool:
        """Whether it holds the earlier request's newest turn, and goes on from it."""
        if not earlier.last("assistant"):
            return self.extends(earlier) or self.extends(earlier._replace(response=[]))
        newest = (earlier.last("assistant"), earlier.prompt[-1])
        return all(each in self.prompt for each in newest) and self.prompt[-1] != newest[1]

    def may_resume(self, earlier: "Request", first: "Request") -> bool:
        """Whether it could be that conversation again, after a retry or a heavy compaction."""
        if self.prompt == earlier.prompt or self.instructions != earlier.instructions:
            return self.prompt == earlier.prompt
        if self.last("assistant"):
            return True
        added = [each["content"] for each in self.prompt if each not in first.prompt]
        return bool(added) and (
            first.prompt[-1] in self.prompt or any(map(_COMPACTED.search, added))
        )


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
            followed = (each for each in recent if request.follows(each[-1]))
            resumed = (each for each in recent if request.may_resume(each[-1], each[0]))
            home = next(itertools.chain(followed, resumed), [])
            recent = [home, *(each for each in recent if each is not home)][:OPEN_CONVERSATIONS]
        if not home:
            found.append(home)
        home.append(request)
    if long := [each for each in found if len(each) > 1]:
        return long
    # No request repeats another's messages: an agent that writes its whole prompt anew each time.
    return found if by_id or any(r.last("assistant") for r in requests) else [list(requests)]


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
