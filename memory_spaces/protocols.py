"""The contracts between this floor and those above it."""

from bisect import bisect_left
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.events import Change, State
from memgym_envs.memory_spaces.files import Files
from memgym_envs.memory_spaces.messages import Message, without_status
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.tokens import Count

Observation = dict[str, Any]
Info = dict[str, Any]


class _InfrastructureEndings(Container[object]):
    """The name alone tells, so that stored results can be read without their track."""

    def __contains__(self, ending: object) -> bool:
        built_in = ending in ("sandbox_error", "browser_error", "model_error")
        return built_in or (isinstance(ending, str) and ending.startswith("infrastructure_"))


# Endings that say nothing about the agent. Such episodes are counted apart, never scored.
INFRASTRUCTURE_ENDINGS = _InfrastructureEndings()
SUMMARY_FIELDS = ("Requests", "Facts", "Actions so far", "Problems")
# Overflow frees this share of the unpinned room, so that the prefix then holds for some steps.
FREED_SHARE = 0.25


class InfrastructureError(RuntimeError):
    """Something that the world runs on has failed, through no fault of the policy.

    If `Track.act` raises it, the episode is truncated and is not scored. A subclass may set its own
    `end_reason`, which must start with `infrastructure_`. For a failure that a policy could cause,
    declare the subclass with `scored=True`, and give it an ending without that prefix.
    """

    end_reason = "infrastructure_error"
    source = "The world"  # as the step's answer names what failed

    def __init_subclass__(cls, scored: bool = False) -> None:
        if "end_reason" in vars(cls) and (cls.end_reason in INFRASTRUCTURE_ENDINGS) == scored:
            raise TypeError(
                f"{cls.__name__}.end_reason is {cls.end_reason!r}. It must start with "
                "infrastructure_, unless the class is declared with scored=True."
            )

    @property
    def unscored_ending(self) -> str:
        """For a failure before the first action, which the policy cannot have caused."""
        endings = (getattr(kind, "end_reason", "") for kind in type(self).__mro__)
        return next(each for each in endings if each in INFRASTRUCTURE_ENDINGS)


class ReplayDiverged(RuntimeError):
    """A fork failed, because a track or a strategy behaved differently when it was replayed."""


@dataclass(frozen=True, slots=True)
class View:
    """What a strategy sees at a step, after the world has answered and before any overflow.

    The context is made of blocks, each of which is a step, a summary or a recall. A block has its
    `kind`, the numbers of its `first` and `last` step, the texts of its `action` and `observation`,
    its size in `tokens`, and whether it is `pinned` or `masked`.

    Attributes:
        task: The text of the task.
        steps: The blocks of the earlier steps and summaries, with the oldest first.
        newest: The block of this step, uncut. A strategy cannot change it, since the policy has yet
            to see it.
        recall: The block of the current recall, if there is one.
        files: The memory files by path, each with its `text`, `lines` and `tokens`.
        used: The tokens in the context.
        limit: The context overflows if `used` is above this after the strategy's operations.
        fixed: The part of `used` that no operation can free.
        memory_budget: The most tokens that the files may hold.
        count: The function that counts the tokens in a text.
        off_record: Whether the newest step is a question that must leave no trace, so that all that
            is done at this step will be undone.
    """

    task: str
    steps: Sequence[Block]
    newest: Block
    recall: Block | None
    files: Files
    used: int
    limit: int
    fixed: int
    memory_budget: int
    count: Count
    opening: Sequence[Message] = ()  # the instructions and the task
    fields: Sequence[str] = SUMMARY_FIELDS
    most_text: int = 0  # the tokens that one summary or recall may take
    preview: Callable[[Sequence[Operation]], "View"] | None = None
    off_record: bool = False
    unrecorded: Sequence[int] = ()  # the earlier steps that were off the record

    def time(self, step: int) -> int:
        """The step's number, not counting those off the record, in which nothing ages."""
        return step - bisect_left(self.unrecorded, step)

    def after(self, operations: Sequence[Operation]) -> "View":
        """Return the view as these operations would leave it. Nothing is changed."""
        return self.preview(operations) if self.preview else self

    @property
    def recalled(self) -> str:
        """The text of the recall."""
        return without_status(self.recall.observation).partition("\n")[2] if self.recall else ""

    @property
    def observation(self) -> str:
        """The world's newest answer, uncut."""
        return self.newest.observation


class Strategy(Protocol):
    """A method of managing memory. Any class with these two methods is a strategy.

    A strategy that keeps an index may also have `stored()`, which returns the index as text, and
    `save_state()` and `load_state(state)`, which forks then use in place of a copy.
    """

    def reset(self) -> None:
        """Forget everything. It is called when an episode starts."""

    def manage(self, view: View) -> Sequence[Operation]:
        """Return the memory operations to run. It is called once at each step."""


class Transition(NamedTuple):
    """One step of the bare environment, as its watchers see it."""

    step: int
    action: Mapping[str, Any]
    whole: tuple[Message, ...]  # the step's messages before any cut
    observed: Sequence[str]  # what the world answered
    changes: Sequence[Change]
    state: State
    before: State  # on the record, as the step began


Reasoner = Callable[[Observation], str | Mapping[str, Any]]
"""A function that chooses the task action from an observation: a command, or an action dict."""
# Sees a change before it is made, and returns a reason to refuse it or "".
GateHook = Callable[[Change], str]
