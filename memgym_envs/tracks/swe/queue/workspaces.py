"""What a queue asks of the track that runs its tickets."""

import os
import random
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence

from memgym_envs.sandbox import SandboxError
from memgym_envs.track import Outcome
from memgym_envs.tracks.swe.queue.changes import CodeChange, ProbeReport
from memgym_envs.tracks.swe.queue.functions import RepoFunction
from memgym_envs.tracks.swe.shell_track import Box, ShellTrack

MOST_FUNCTIONS = 80
UNCHANGED = Outcome("Submitted, with no change.", 0.0, "wrong_answer")


class TicketWorkspaces(ShellTrack[Box]):
    """Opens each ticket as a task of its own. With `change` set, `submit` checks that."""

    change: CodeChange | None = None

    @abstractmethod
    def repository(self, task_id: str) -> str: ...

    @abstractmethod
    def repairs(self, task_id: str, count: int, rng: random.Random) -> list[str]:
        """The ids of up to `count` faults of the task's repository and split, its own first."""

    @abstractmethod
    def functions(self, task_id: str) -> Sequence[RepoFunction]:
        """Those that may be changed, near the task's own fault."""

    @abstractmethod
    def base(self, task_id: str) -> str:
        """The id whose workspace a change starts from."""

    def share(self, name: str, data: bytes) -> None:
        self._running().share(name, data)


def nearest_first(origin: str, paths: Iterable[str]) -> list[str]:
    return sorted(set(paths), key=lambda path: (-len(os.path.commonpath([origin, path])), path))


def judged(
    change: CodeChange, found: ProbeReport | None, reference: Callable[[], ProbeReport | None]
) -> Outcome:
    """It says nothing of what was wrong, which would give a decision away a second time."""
    if not ((wanted := reference()) and change.is_met(wanted, wanted)):
        raise SandboxError(f"The reference change of {change.function.name} does not pass here.")
    if found and change.is_met(found, wanted):
        return Outcome("Submitted. The hidden tests pass.", 1.0, "solved")
    return Outcome("Submitted. The hidden tests fail.", 0.0, "wrong_answer")
