"""The one model that every log is read into: an episode of steps, with its compactions."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from memgym_envs.harness.logs.message_formats import HIDDEN_SUMMARY, one_reply, said
from memgym_envs.harness.logs.request_logs import LoggedConversation
from memgym_envs.memory_spaces.messages import Message, calls_of
from memgym_envs.memory_spaces.model import Tools


class LoggedCompaction(NamedTuple):
    before: list[Message]
    after: list[Message]
    trigger: str  # in the log's word, such as "auto" or "manual"
    tokens: int  # before it, by the agent's own count, or 0


class CopiedStart(NamedTuple):
    """How much of a forked or resumed session's start another session has too."""

    task: str = ""  # of the session in which their common history is counted
    steps: int = 0
    compactions: int = 0


class ContextMark(NamedTuple):
    """A point to rewind to. A context only grows, or is replaced by another list."""

    context: list[Message]
    length: int
    steps: int


class AgentHistory:
    """A reader tells it what happened, in order.

    Attributes:
        steps: The opening, and then each reply with what answered it. Later summaries are in none.
        context: What the agent has now.
        prompts: By step, each prompt that is not just the one before it and that step.
        compactions: By the step that they followed.
        context_size: The limit that the log states, or else the most tokens that it reports.
        sources: Other files that it was read from.
        copied: What it repeats of a log that was read with it.
    """

    def __init__(self) -> None:
        self.steps: list[list[Message]] = [[]]
        self.context: list[Message] = []
        self.prompts: dict[int, list[Message]] = {}
        self.compactions: dict[int, list[LoggedCompaction]] = {}
        self.context_size = 0
        self.sources: list[Path] = []
        self.copied = CopiedStart()
        self._replies: dict[Hashable, Message] = {}  # the latest two, which may be interleaved

    @property
    def _step(self) -> int:
        return len(self.steps) - 1

    @property
    def has_just_compacted(self) -> bool:
        return self._step in self.compactions

    def add(self, messages: Iterable[Message], reply: Hashable = None) -> list[Message]:
        """Pieces with one `reply` become one message. Returns the messages as they are held."""
        held = []
        for message in messages:
            if message["role"] != "assistant":
                self.give([message])
            elif reply is not None and (start := self._replies.get(reply)):
                start.update(one_reply(start, message))
                message = start
            else:
                self.steps.append([message])
                self.context.append(message)
                self._replies = dict([*self._replies.items(), (reply, message)][-2:])
            held.append(message)
        return held

    def give(self, messages: Sequence[Message]) -> None:
        """What the agent was given and did not write now. That starts no step."""
        self.steps[-1] += messages
        self.note(messages)
        if self.has_just_compacted and (before := self.compactions[self._step][-1].before):
            before.extend(messages)

    def note(self, messages: Sequence[Message]) -> None:
        """What stands for dropped messages, such as a summary."""
        self.context += messages
        if self._step in self.prompts:
            self.prompts[self._step] += messages
        if self.has_just_compacted:
            self.compactions[self._step][-1].after.extend(messages)

    def replace(self, context: Sequence[Message]) -> None:
        """A change that is no compaction, as when the user takes a turn back."""
        held: dict[Hashable, list[Message]] = defaultdict(list)
        for message in reversed(self.context):
            held[_key(message)].append(message)
        # Replay tells messages apart by identity.
        self.context = [(held[_key(each)] or [each]).pop() for each in context]
        self.prompts[self._step], self._replies = self.context[:], {}

    def compact(self, context: Sequence[Message], trigger: str = "", tokens: int = 0) -> None:
        before = self.context[:]
        self.replace(context)
        compaction = LoggedCompaction(before, self.context[:], trigger, tokens)
        self.compactions.setdefault(self._step, []).append(compaction)
        self.measure(tokens)

    def note_hidden_summary(self) -> None:
        self.note([said("user", HIDDEN_SUMMARY)])

    def measure(self, tokens: int) -> None:
        self.context_size = max(self.context_size, tokens)

    def mark(self) -> ContextMark:
        return ContextMark(self.context, len(self.context), len(self.steps))

    def show(self, prompt: Sequence[Message], trigger: str = "", tokens: int = 0) -> None:
        """The log has the whole context here. It is a compaction if anything left."""
        if (size := len(self.context)) <= len(prompt) and prompt[:size] == self.context:
            if trigger:
                self.compact(self.context, trigger, tokens)
            self.add(prompt[size:])
            return
        known = set(map(_key, self.context))
        latest = _reply_key(self.steps[-1][0]) if self._step else None
        replies = [n for n, each in enumerate(prompt) if each["role"] == "assistant"]
        if anchors := [n for n in replies if _reply_key(prompt[n]) == latest]:
            answered = {each.get("tool_call_id") for each in self.steps[-1]} - {None, ""}
            new = anchors[-1] + 1
            while new < len(prompt) and (
                _key(prompt[new]) in known or prompt[new].get("tool_call_id") in answered
            ):
                new += 1
        else:
            new = next((n for n in replies if _key(prompt[n]) not in known), len(prompt))
        kept = set(map(_key, prompt[:new]))
        if trigger or any(m["role"] != "system" and _key(m) not in kept for m in self.context):
            self.compact(prompt[:new], trigger, tokens)
        else:
            self.replace(prompt[:new])
        self.add(prompt[new:])

    def is_continued_by(self, prompt: Sequence[Message]) -> bool:
        """Whether a prompt holds its latest reply."""
        latest = _reply_key(self.steps[-1][0]) if self._step else None
        replies = (each for each in reversed(prompt) if each["role"] == "assistant")
        return any(_reply_key(each) == latest for each in replies)

    def replies_in(self, messages: Sequence[Message]) -> int:
        """How many of its replies these hold."""
        keys = {_reply_key(each) for each in messages if each["role"] == "assistant"}
        return sum(_reply_key(step[0]) in keys for step in self.steps[1:])

    def episode(self, task: str, format: str, tools: Tools = ()) -> "LoggedEpisode":
        self.steps[0] = self.prompts.get(0, self.steps[0])  # a log may start from a summary
        messages = [message for step in self.steps for message in step]
        return LoggedEpisode(task, format, messages, tools, None, self)


class LoggedEpisode(NamedTuple):
    task: str  # the same for every trial of one task
    format: str
    messages: list[Message]  # with nothing dropped
    tools: Tools = ()
    conversation: LoggedConversation | None = None  # where the log has each prompt
    history: AgentHistory | None = None  # where it has each change to the context


def episodes_of(histories: Mapping[str, AgentHistory], format: str) -> list[LoggedEpisode]:
    return [each.episode(task, format) for task, each in histories.items() if any(each.steps)]


def _key(message: Message) -> Hashable:
    ids = tuple(str(call["id"]) for call in message.get("tool_calls", ()))
    return message["role"], message["content"], message.get("tool_call_id"), ids, *calls_of(message)


def _reply_key(message: Message) -> Hashable:
    """The same after its arguments are cleared."""
    ids = tuple(str(call["id"]) for call in message.get("tool_calls", ()) if call["id"])
    return ids or _key(message)
