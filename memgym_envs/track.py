"""What a track supplies: a world. It knows nothing of memory."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs import models
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.off_record import OffRecord
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.memory_spaces.protocols import SUMMARY_FIELDS
from memgym_envs.memory_spaces.protocols import ReplayDiverged as ReplayDiverged


class Outcome(NamedTuple):
    """The world's answer to a command. An `end_reason` ends the episode."""

    text: str
    reward: float = 0.0
    end_reason: str | None = None


class Track(ABC):
    """A world of tasks, which `MemoryEnv` puts behind a budgeted context and memory files.

    A subclass needs `task_ids`, `start` and `act`, and becomes an id through `register`. Commands
    and answers are text. `act` gives the reward and names the ending, and raises an
    `InfrastructureError` for a failure that the policy cannot have caused. All randomness must
    come from the seed given to `start`, so that any step can be forked.

    Args:
        split: Which tasks `task_ids` lists. A subclass's further arguments come from `gym.make`,
            and its constructor must start nothing.
    """

    instructions = "Solve the task."
    # For a model that writes its actions as text: something that the world might show, and a
    # command that would follow it.
    example: tuple[str, str] | None = None
    difficulties: Sequence[str] = ()  # the presets of a generated world, the easiest first
    difficulty: str | None = None  # the one in force
    summary_fields: Sequence[str] = SUMMARY_FIELDS  # the headings of a structured summary
    submission: str | None = None  # what was handed in, where an outside grader is to have it
    takes_transcripts = False  # as its argument `transcripts`, for `bench --off-policy`
    one_command_a_step = False  # where the step limit is part of the score
    max_steps = 100  # unless `gym.make` or `register` gives a limit
    runs_code = False  # so a policy can make the world print whatever it likes
    # What ends an episode with no work done. The conformance suite sends them all in turn.
    quit_commands: Sequence[str] = ("submit", "done", "quit", "answer unknown")
    tools: Sequence[dict[str, Any]] = (
        function_tool("action", "Act on the task.", {"command": {"type": "string"}}, ["command"]),
    )
    talk_tool: str | None = None  # the tool to which a chat reply with no call is passed
    scaffolds: Mapping[str, str | Path] = {}  # the files that "plain" and "tuned" name
    # The world's own models, such as a user or a judge. A run swaps in clients that it counts.
    roles: Mapping[str, Model | str | None] = {}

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

    def set_difficulty(self, name: str) -> None:
        """Choose the preset for `task_ids`, and for each `start` and `restore` from now on."""
        if not self.difficulties:
            raise ValueError(f"These tasks are not generated, so they have no difficulty {name!r}.")
        if str(name).lower() not in self.difficulties:
            raise ValueError(f"Unknown difficulty {name!r}. Use {', '.join(self.difficulties)}.")
        self.difficulty = name.lower()

    def facts(self) -> Sequence[Fact]:
        """What the agent has yet to need. Never shown to it."""
        return ()

    @property
    def declares_facts(self) -> bool:
        """Whether `facts` covers the running task. Where it does not, MEMRM estimates them."""
        return type(self).facts is not Track.facts

    def task_contents(self) -> Any:
        """Asked just after `start`: the whole task as plain data, later pages and answers included.

        Results and recordings keep its digest, so it must hold no path and no time.
        """
        return list(self.facts())

    def guess_score(self) -> float:
        """The score that blind guesses earn on the running task, which a suite counts as 0."""
        return 0.0

    def shown_as(self, command: str) -> str:
        """Asked just before `act`: what the context will show in place of the command."""
        return command

    def off_record(self) -> OffRecord | None:
        """Whether the latest outcome is a question that must leave no trace in memory.

        Once a command answers it, memory is as it was before the question, and the next outcome
        takes its place. A "remembering" question is put to memory, and a "blank" one to none.
        """
        return None

    def files(self) -> Mapping[str, str]:
        """The memory files that the task just started comes with."""
        return {}

    def info(self) -> Mapping[str, Any]:
        """Plain data for each step's `info`, newly made. The keys should not come and go."""
        return {}

    def figures(self) -> Mapping[str, Any]:
        """What `bench` reports of an episode that has ended, beside its score.

        Numbers are averaged, and so are lists of them, place by place. None is left out of the
        mean. Texts, such as a task revision, are counted.
        """
        return {}

    def export(self, task_id: str, submission: str, system: str) -> Any:
        """A `submission` as JSON data, for the file of predictions that `bench` writes.

        `system` names the reasoner and the strategy. No episode is running.
        """
        return {"task_id": task_id, "system": system, "submission": submission}

    def grade_reference(self, task_id: str, fixed: bool) -> Outcome:
        """For `memgym tasks check`: how the task ends with its own solution, or with no work."""
        raise NotImplementedError(f"{type(self).__name__} has no reference solutions.")

    def paraphrase(self, text: str, rng: random.Random) -> str | None:
        """For labelling: one of the world's sentences in other words. None uses general rules."""
        return None

    def diagnostics(self) -> Mapping[str, str]:
        """For `memgym doctor`: what the track can use, each with its problem and fix, or ""."""
        return {}

    def picture(self) -> Any:
        """The world as an RGB array, on a track that has pictures. It must change nothing."""
        raise NotImplementedError(f"{type(self).__name__} has no pictures.")

    def model(self, role: str) -> Model | None:
        """Who plays a role. One that was given by name is loaded at its first use."""
        if isinstance(given := self.roles.get(role), str):
            given = models.load(given)
            self.roles = {**self.roles, role: given}
        return given

    def snapshot(self) -> Any:
        """A picklable copy of the world. Without this and `restore`, forks replay the commands."""
        return None

    def restore(self, task_id: str, seed: int, state: Any) -> None:
        """Go on from a snapshot, which must stay usable afterwards."""
        raise NotImplementedError(f"{type(self).__name__} has snapshot() but no restore().")

    def close(self) -> None:  # noqa: B027
        """Release everything. Called any number of times, also after a failed `start`."""
