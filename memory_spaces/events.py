"""What every loss of memory leaves behind, whoever caused it."""

from typing import Literal, NamedTuple, TypedDict

from memgym_envs.memory_spaces.context import Context
from memgym_envs.memory_spaces.files import Files
from memgym_envs.memory_spaces.messages import Message

Cause = Literal["policy", "strategy", "overflow"]
EventKind = Literal["condense", "mask", "recall", "evict", "cut", "file"]


class Event(TypedDict):
    """An entry of `info["condensations"]`. A `file` event counts the files' tokens."""

    step: int
    cause: Cause
    kind: EventKind
    forgotten: list[int]  # indices into the messages as they were just before this event
    summary: str
    offset: int  # where the summary, or the gap, is afterwards
    tokens_before: int
    tokens_after: int
    tokens_removed: int  # before anything was put in their place


class State(NamedTuple):
    """All that the agent can know."""

    context: Context
    files: Files

    def as_messages(self) -> list[Message]:
        files = (file_message(path, file.text) for path, file in self.files.items())
        return [*self.context.messages, *files]


class Change(NamedTuple):
    event: Event
    before: State
    after: State

    def pair(self) -> tuple[list[Message], list[Message]]:
        """What a reward model judges."""
        return self.before.as_messages(), self.after.as_messages()


def file_message(path: str, text: str) -> Message:
    return {"role": "system", "content": f"[memory file {path}]\n{text}"}
