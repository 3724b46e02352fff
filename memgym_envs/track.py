"""What a track supplies: a world. It knows nothing of memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.memory_spaces.protocols import SUMMARY_FIELDS, Fact


class Outcome(NamedTuple):
    """The world's answer to a command. An `end_reason` ends the episode."""

    text: str
    reward: float = 0.0
    end_reason: str | None = None


class Track(ABC):
    """Built as `Track(split=..., **options)`, which must be cheap."""

    instructions = "Solve the task."
    summary_fields: Sequence[str] = SUMMARY_FIELDS  # the headings of a structured summary
    submission: str | None = None  # the patch handed in, on a track that an outside harness grades
    tools: Sequence[dict[str, Any]] = (
        function_tool("action", "Act on the task.", {"command": {"type": "string"}}, ["command"]),
    )

    def __init__(self, split: str) -> None:
        self.split = split

    @property
    @abstractmethod
    def task_ids(self) -> Sequence[str]:
        """The tasks of the split."""

    @abstractmethod
    def start(self, task_id: str, seed: int) -> str:
        """Begin a task, leaving any earlier one, and return its statement."""

    @abstractmethod
    def act(self, command: str) -> Outcome:
        """Run a command, and grade the task if that ends it."""

    def facts(self) -> Sequence[Fact]:
        """What the agent has yet to need. Never shown to it."""
        return ()

    def snapshot(self) -> Any:
        """A picklable copy of the world. Without this and `restore`, forks replay the commands."""
        return None

    def restore(self, task_id: str, seed: int, state: Any) -> None:
        """Go on from a snapshot, which must stay usable afterwards."""
        raise NotImplementedError(f"{type(self).__name__} has snapshot() but no restore().")

    def close(self) -> None:  # noqa: B027
        """Release everything. Called any number of times, also after a failed `start`."""
