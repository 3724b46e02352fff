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
    """The world's answer to a command, as `Track.act` returns it.

    Attributes:
        text: What the agent is shown.
        reward: The reward for this step.
        end_reason: The name of the ending, such as "solved", if the command ends the episode.
    """

    text: str
    reward: float = 0.0
    end_reason: str | None = None


class Track(ABC):
    """The base class for a world of tasks. `MemoryEnv` adds the context and the memory files.

    A subclass defines `task_ids`, `start` and `act`, and gets a Gymnasium id from `register`. All
    other members are optional. Commands and answers are text. All randomness must come from the
    seed given to `start`, so that any step can be forked.

    Args:
        split: Which tasks `task_ids` lists. A subclass's further arguments come from `gym.make`.
            Its constructor must be cheap, and must not start any process.

    Attributes:
        instructions: The text that opens the system message.
        tools: The tool schemas, which `function_tool` makes. With one tool of one argument, that
            argument is the command. Otherwise the command is JSON with `name` and `arguments`.
        talk_tool: The name of the tool that talks to a user, if there is one. A chat reply with no
            tool call is then passed on as the command.
        example: Something that the world might show, and a command that would follow it. It is
            shown to a model that writes its actions as text.
        max_steps: The step limit, unless `gym.make` or `register` gives one.
        one_command_a_step: Whether a reply's further commands are refused, so that `max_steps`
            counts commands.
        difficulties: The names of a generated world's presets, with the easiest first.
        difficulty: The preset in force.
        summary_fields: The headings of a structured summary.
        quit_commands: The commands that end an episode with no work done. The conformance checks
            send each of them in turn.
        score_range: The least and the most that the rewards of an episode can add up to. The
            intervals of `bench` rest on it, and an infinite limit leaves them out.
        runs_code: Whether a policy can make the world print any text that it likes. Shaping then
            does not trust all of the world's output.
        roles: The world's own models, such as a user or a judge, by role. Fetch one with
            `model(role)` at each use, so that a run can cache, cap and count its calls.
        scaffolds: The scaffold files that the names "plain" and "tuned" stand for on this track.
        submission: The text that the agent handed in, where an outside grader needs it.
        takes_transcripts: Whether the track takes the argument `transcripts`, which `memgym bench
            --off-policy` needs.
    """

    instructions = "Solve the task."
    example: tuple[str, str] | None = None
    difficulties: Sequence[str] = ()
    difficulty: str | None = None
    summary_fields: Sequence[str] = SUMMARY_FIELDS
    submission: str | None = None
    takes_transcripts = False
    one_command_a_step = False
    max_steps = 100
    score_range: tuple[float, float] = (0.0, 1.0)
    runs_code = False
    quit_commands: Sequence[str] = ("submit", "done", "quit", "answer unknown")
    tools: Sequence[dict[str, Any]] = (
        function_tool("action", "Act on the task.", {"command": {"type": "string"}}, ["command"]),
    )
    talk_tool: str | None = None
    scaffolds: Mapping[str, str | Path] = {}
    roles: Mapping[str, Model | str | None] = {}

    def __init__(self, split: str) -> None:
        self.split = split

    @property
    @abstractmethod
    def task_ids(self) -> Sequence[str]:
        """The ids of the tasks in the split."""

    @abstractmethod
    def start(self, task_id: str, seed: int) -> str:
        """Begin a task, leaving any earlier one, and return its statement."""

    @abstractmethod
    def act(self, command: str) -> Outcome:
        """Run a command, and grade the task if the command ends it.

        Raises:
            InfrastructureError: Something failed that the policy cannot have broken. The episode
                then ends without a score.
        """

    def set_difficulty(self, name: str) -> None:
        """Choose the preset for `task_ids`, and for each `start` and `restore` from now on."""
        if not self.difficulties:
            raise ValueError(f"These tasks are not generated, so they have no difficulty {name!r}.")
        if str(name).lower() not in self.difficulties:
            raise ValueError(f"Unknown difficulty {name!r}. Use {', '.join(self.difficulties)}.")
        self.difficulty = name.lower()

    def facts(self) -> Sequence[Fact]:
        """Return the facts that the agent will still need. The agent is never shown them."""
        return ()

    @property
    def declares_facts(self) -> bool:
        """Whether `facts` covers the running task. Where it does not, MEMRM estimates them."""
        return type(self).facts is not Track.facts

    def task_contents(self) -> Any:
        """Return the whole task as plain data, including its later pages and its answers.

        It is called just after `start`. Results and recordings keep its digest, so it must hold no
        path and no time.
        """
        return list(self.facts())

    def guess_score(self) -> float:
        """Return the score that blind guesses earn on the running task. A suite counts it as 0."""
        return 0.0

    def shown_as(self, command: str) -> str:
        """Return what the context shows in place of a command. It is called just before `act`."""
        return command

    def off_record(self) -> OffRecord | None:
        """Say whether the latest outcome is a question that must leave no trace in memory.

        Once a command answers such a question, memory goes back to how it was before the question.

        Returns:
            "remembering" if the agent answers with its memory, "blank" if it answers with an empty
            memory, and None for an ordinary outcome.
        """
        return None

    def files(self) -> Mapping[str, str]:
        """Return the memory files that the task starts with, as a text for each path."""
        return {}

    def info(self) -> Mapping[str, Any]:
        """Return plain data to add to each step's `info`: a new dict, always with the same keys."""
        return {}

    def figures(self) -> Mapping[str, Any]:
        """Return the figures that `bench` reports of a finished episode, beside its score.

        Numbers are averaged over episodes, and so are lists of numbers, place by place. None is
        left out of the mean. Texts are counted.
        """
        return {}

    def export(self, task_id: str, submission: str, system: str) -> Any:
        """Return a `submission` as JSON data, for the file of predictions that `bench` writes.

        `system` names the reasoner and the strategy. No episode is running when this is called.
        """
        return {"task_id": task_id, "system": system, "submission": submission}

    def grade_reference(self, task_id: str, fixed: bool) -> Outcome:
        """Grade the task's own solution if `fixed`, and otherwise no work at all.

        `memgym tasks check` expects the first to end as "solved", and the second not to.
        """
        raise NotImplementedError(f"{type(self).__name__} has no reference solutions.")

    def paraphrase(self, text: str, rng: random.Random) -> str | None:
        """Reword one of the world's sentences for `memgym rm label`. None uses general rules."""
        return None

    def diagnostics(self) -> Mapping[str, str]:
        """For `memgym doctor`, map each thing that the track uses to a problem and fix, or ""."""
        return {}

    def picture(self) -> Any:
        """Return the world as an RGB array, if the track has pictures. It must change nothing."""
        raise NotImplementedError(f"{type(self).__name__} has no pictures.")

    def model(self, role: str) -> Model | None:
        """Return the model that plays one of `roles`. A name is loaded at its first use."""
        if isinstance(given := self.roles.get(role), str):
            given = models.load(given)
            self.roles = {**self.roles, role: given}
        return given

    def snapshot(self) -> Any:
        """Return a picklable copy of the world. Without one, a fork replays the commands."""
        return None

    def restore(self, task_id: str, seed: int, state: Any) -> None:
        """Go on from what `snapshot` returned, which must stay usable afterwards."""
        raise NotImplementedError(f"{type(self).__name__} has snapshot() but no restore().")

    def close(self) -> None:  # noqa: B027
        """Release everything. It may be called more than once, and after a failed `start`."""
