"""The contracts between this floor and those above it."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.events import Change, State
from memgym_envs.memory_spaces.files import Files
from memgym_envs.memory_spaces.messages import Message, without_status
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.tokens import Count

Observation = dict[str, Any]
Info = dict[str, Any]
Progress = Callable[[str, int, int], None]  # a stage, how much of it is done, and its size

# Endings that say nothing about the agent. Such episodes are counted apart, never scored.
INFRASTRUCTURE_ENDINGS = frozenset({"sandbox_error", "browser_error", "model_error"})
SUMMARY_FIELDS = ("Requests", "Facts", "Actions so far", "Problems")
# Overflow frees this share of the unpinned room, so that the prefix then holds for some steps.
FREED_SHARE = 0.25
# How a question that must leave no trace is put: to memory as it stands, or to an empty one.
OffRecord = Literal["remembering", "blank"]


@dataclass(frozen=True, slots=True)
class View:
    """What a strategy sees, after the world has answered and before any overflow."""

    task: str
    steps: Sequence[Block]  # earlier steps and summaries, oldest first
    newest: Block  # uncut, and not to be condensed before the policy has seen it
    recall: Block | None
    files: Files
    used: int
    limit: int  # overflow acts when `used` ends above this
    fixed: int  # the part of `used` that no operation can free
    memory_budget: int
    count: Count
    opening: Sequence[Message] = ()  # the instructions and the task
    fields: Sequence[str] = SUMMARY_FIELDS
    most_text: int = 0  # the tokens that one summary or recall may take
    preview: Callable[[Sequence[Operation]], "View"] | None = None
    off_record: bool = False  # all that is done at this step will be undone
    unrecorded: Sequence[int] = ()  # the earlier steps of that kind

    def time(self, step: int) -> int:
        """The step's number, not counting those off the record, in which nothing ages."""
        return step - bisect_left(self.unrecorded, step)

    def after(self, operations: Sequence[Operation]) -> "View":
        """The view as these operations would leave it. Nothing is changed."""
        return self.preview(operations) if self.preview else self

    @property
    def recalled(self) -> str:
        """The text of the recall."""
        return without_status(self.recall.observation).partition("\n")[2] if self.recall else ""

    @property
    def observation(self) -> str:
        return self.newest.observation


class Strategy(Protocol):
    def reset(self) -> None: ...

    def manage(self, view: View) -> Sequence[Operation]: ...


class Transition(NamedTuple):
    """One step of the bare environment, as its watchers see it."""

    step: int
    action: Mapping[str, Any]
    whole: tuple[Message, ...]  # the step's messages before any cut
    observed: Sequence[str]  # what the world answered
    changes: Sequence[Change]
    state: State
    before: State  # on the record, as the step began


# Chooses the task action from the observation alone: a command, or an action dict.
Reasoner = Callable[[Observation], str | Mapping[str, Any]]
# Sees a change before it is made, and returns a reason to refuse it or "".
Gate = Callable[[Change], str]
