"""Finding the conversations in a log of one request to a line, and the steps in each."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from memgym_envs.memory_spaces.message_memory import split_steps
from memgym_envs.memory_spaces.messages import Message, calls_of
from memgym_envs.memory_spaces.model import Tools

OPEN_CONVERSATIONS = 64  # how many can be interleaved under one id, or under none
_COMPACTED = re.compile(r"summar|compact|condens|continued from|so far", re.IGNORECASE)


class LoggedRequest(NamedTuple):
    prompt: list[Message]
    response: list[Message]
    conversation: str | None
    task: str | None
    tools: Tools


class LoggedConversation(NamedTuple):
    first: LoggedRequest
    steps: list[list[Message]]  # the first prompt, then each turn as it first appeared
    prompts: list[list[Message]]  # after each step. Equal messages are one object


def _signature(reply: Message) -> object:
    """The same however a reply is serialised, and after its arguments are cleared."""
    calls = zip(reply.get("tool_calls", ()), calls_of(reply), strict=True)
    named = tuple((name, call["id"] or "".join(text.split())) for call, (name, text) in calls)
    return reply["content"].strip(), named


def _opening_words(message: Message, length: int) -> str:
    return re.sub(r"\d+", "", message["content"][: 2 * length])[:length]  # without a clock's digits


def _names_summary(message: Message) -> bool:
    return bool(_COMPACTED.search(message["content"]))


class _Line:
    """A request, with what comparing it takes."""

    def __init__(self, request: LoggedRequest, known: dict[object, Message]) -> None:
        def shared(message: Message) -> Message:
            key = message["role"], message["content"], message.get("tool_call_id")
            return known.setdefault((key, repr(message.get("tool_calls"))), message)

        self.request, self.prompt = request, list(map(shared, request.prompt))
        self.held = {id(each) for each in self.prompt if each["role"] != "system"}
        self.starts = [n for n, each in enumerate(self.prompt) if each["role"] == "assistant"]
        self.replies = [_signature(self.prompt[n]) for n in self.starts[-2:]]
        self.turn = self.prompt[self.starts[-1] :] if self.starts else []
        self.task = next((id(each) for each in self.prompt if each["role"] == "user"), None)
        is_system = self.prompt[0]["role"] == "system"
        self.instructions = _opening_words(self.prompt[0], 30) if is_system else ""
        self.summary = self._summary_lines()

    def _summary_lines(self) -> list[str]:
        """Of its response, if it may be a summariser's: the conversation, and a request for one."""
        last, response = self.prompt[-1], self.request.response
        is_prose = len(response) == 1 and "tool_calls" not in response[0]
        if self.starts and is_prose and last["role"] == "user" and _names_summary(last):
            return [line.strip() for line in response[0]["content"].split("\n")]
        return []

    def summary_by(self, earlier: "_Line") -> Message | None:
        """Its message that holds what the earlier request wrote, less any drafts and tags."""
        if not earlier.summary or _signature(earlier.request.response[0]) in self.replies:
            return None
        old, whole = set(map(id, earlier.prompt)), sum(map(len, earlier.summary))
        for message in (each for each in self.prompt if id(each) not in old):
            if 4 * sum(len(line) for line in earlier.summary if line in message["content"]) > whole:
                return message
        return None

    def follows(self, earlier: "_Line") -> bool:
        """Whether its newest turn is the one that came after the earlier request."""
        if not self.replies:
            return False
        if list(map(_signature, earlier.request.response)) == self.replies[-1:]:
            return True
        if earlier.replies:
            return self.replies[:-1] == earlier.replies[-1:]
        return len(self.starts) == 1 and earlier.task in self.held

    def repeats(self, earlier: "_Line") -> bool:
        """Whether it asks for the same reply: a retry, perhaps after a compaction."""
        if self.prompt == earlier.prompt:
            return True
        same_turn = bool(self.turn) and self.turn[:2] == earlier.turn[:2]
        return same_turn and len(self.starts) <= len(earlier.starts) and not self.follows(earlier)

    def rewrites(self, earlier: "_Line") -> bool:
        """For an agent that puts its whole history in a user message: whether lines carry over."""
        if self.replies or earlier.replies:
            return False
        old, new = (
            {line for m in each.prompt if id(m) in each.held for line in m["content"].split("\n")}
            for each in (earlier, self)
        )
        return old != new and 3 * len("".join(old & new)) >= len("".join(old))

    def kinship(self, lines: Sequence["_Line"]) -> tuple[int, bool, int]:
        """How surely this goes on with that conversation. A first number of 0 rules it out."""
        first, last = lines[0], lines[-1]
        keeps_task = first.task in self.held
        if self.summary_by(last):
            rank = 3
        elif self.repeats(last) or self.follows(last):
            is_retry = self.prompt == last.prompt and not last.request.response
            rank = 4 if is_retry else 2 + self.follows(last)
        elif self.instructions == last.instructions and (added := self.held - first.held):
            new = (each for each in self.prompt if id(each) in added)
            is_named = self.request.conversation is not None
            hints = (self.replies, keeps_task, is_named, any(map(_names_summary, new)))
            rank = int(any(hints) or self.rewrites(last))
        else:
            rank = 0
        return rank, keeps_task, -len(self.held - last.held)


def _grouped(
    requests: Sequence[LoggedRequest], keeps_replies: bool = False
) -> tuple[list[list[_Line]], int]:
    """Each conversation's lines, and how many lines go on from an earlier one."""
    known: dict[object, Message] = {}
    found: list[list[_Line]] = []
    recent: dict[object, list[list[_Line]]] = defaultdict(list)
    linked = 0
    for request in requests:
        line, candidates = _Line(request, known), recent[request.conversation, request.task]
        home = max(candidates, key=line.kinship, default=[])
        is_answered = keeps_replies and home and home[-1].request.response
        if home and line.kinship(home)[0] and not (is_answered and line.prompt == home[-1].prompt):
            last = home[-1]
            linked += line.follows(last) or line.rewrites(last) or request.conversation is not None
        else:
            found.append(home := [])
        home.append(line)
        candidates[:] = [home, *(c for c in candidates if c is not home)][:OPEN_CONVERSATIONS]
    return found, linked


def all_conversations(requests: Sequence[LoggedRequest]) -> list[LoggedConversation]:
    """Of what is known to be requests. Every reply is kept, so a lone one is a conversation."""
    return list(map(_told, _grouped(requests, keeps_replies=True)[0]))


def conversations(requests: Sequence[LoggedRequest]) -> list[LoggedConversation]:
    """Empty if the lines are whole episodes. Among requests, many go on from an earlier one."""
    found, linked = _grouped(requests)
    if not linked or 4 * linked < len(requests):
        return []
    # A lone request under other instructions is a summariser's, a title's or the like.
    usual = {lines[0].instructions for lines in found if len(lines) > 1}
    return [_told(lines) for lines in found if len(lines) > 1 or lines[0].instructions in usual]


def _told(lines: Sequence[_Line]) -> LoggedConversation:
    steps, asked = [lines[0].prompt], [lines[0]]
    for line in lines[1:]:
        if summary := line.summary_by(last := asked[-1]):  # the summariser's request is no step
            new = line.prompt[-1]
            is_users = new["role"] == "user" and new is not summary and id(new) not in last.held
            steps[-1] = [m for m in steps[-1] if m is not last.prompt[-1]] + [new] * is_users
            asked[-1] = line
        elif line.repeats(last):
            steps[-1] = steps[-1] + [each for each in line.turn[2:] if each not in steps[-1]]
            asked[-1] = line
        else:
            steps.append(_new_turns(line, asked[-1]))
            asked.append(line)
    passing = _passing_kinds(steps, asked)
    steps[1:] = [
        [
            m
            for n, m in enumerate(step)
            if n < 2 or (m["role"], _opening_words(m, 12)) not in passing
        ]
        for step in steps[1:]
    ]
    ending = [response] if (response := asked[-1].request.response) else []
    return LoggedConversation(lines[0].request, steps + ending, [each.prompt for each in asked])


def _new_turns(line: _Line, earlier: _Line) -> list[Message]:
    if not line.turn:
        last = line.prompt[-1]
        is_new = id(last) not in earlier.held and not (earlier.starts and _names_summary(last))
        return earlier.request.response + [last] * is_new
    if line.follows(earlier) or not earlier.replies:
        return line.turn
    # Some requests were not logged, so there may be several.
    turns = split_steps(line.prompt)[1:] or [line.turn]
    places = (n + 1 for n, turn in enumerate(turns) if _signature(turn[0]) == earlier.replies[-1])
    return list(itertools.chain(*turns[min(max(places, default=len(turns)), len(turns) - 1) :]))


def _passing_kinds(steps: Sequence[list[Message]], asked: Sequence[_Line]) -> set[tuple[str, str]]:
    """How recalls and reminders start. They follow a turn, and go while that turn stays."""
    kinds = set()
    for number, step in enumerate(steps[1:], 1):
        for message in (each for each in step[2:] if each["role"] not in ("assistant", "tool")):
            for line in itertools.islice(asked, number + 1, None):
                if id(step[1]) not in line.held:
                    break
                if id(message) not in line.held or message in line.turn[2:]:
                    kinds.add((message["role"], _opening_words(message, 12)))
                    break
    return kinds
