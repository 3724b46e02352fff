"""The trajectory format: its differences between steps, and its reader. See docs/formats.md."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.facts import Fact, with_tuples
from memgym_envs.memory_spaces.messages import Message, copy_messages
from memgym_envs.utils.json_files import FormatError, StrPath, check_version, read_records
from memgym_envs.utils.text_diff import shared_ends

FORMAT, VERSION = "memgym-trajectory", 1


def message_changes(old: list[Message], new: list[Message]) -> dict[str, Any]:
    """Messages are never edited or reordered, so identity tells which stayed."""
    was, now = set(map(id, old)), set(map(id, new))
    return {
        "removed": [index for index, message in enumerate(old) if id(message) not in now],
        "added": [[index, message] for index, message in enumerate(new) if id(message) not in was],
    }


def text_changes(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, Any]:
    """For each changed file: [characters kept at its start, new middle, those kept at its end]."""
    changes: dict[str, Any] = {path: None for path in old if path not in new}
    for path, text in new.items():
        if path not in old:
            changes[path] = [0, text, 0]
        elif text != (before := old[path]):
            start, end = shared_ends(before, text)
            changes[path] = [start, text[start : len(text) - end], end]
    return changes


class StepState(NamedTuple):
    """What the agent had after a step, and what the track said it would still need."""

    step: int
    messages: list[Message]
    files: dict[str, str]
    facts: list[Fact]


@dataclass(frozen=True)
class Trajectory:
    """One recorded episode, as `read_trajectories` returns it.

    Attributes:
        header: The file's first line, with the `env`, `task_id`, `seed`, `settings` and `tools`.
        steps: A dict for each step, with its `action`, `reward`, `info` and the rest as stored.
    """

    header: dict[str, Any]
    steps: list[dict[str, Any]]

    @property
    def task_id(self) -> str:
        """The id of the task that was played."""
        return str(self.header["task_id"])

    @property
    def total_reward(self) -> float:
        """The sum of the recorded rewards, including any shaping."""
        return float(sum(step["reward"] for step in self.steps))

    @property
    def task_reward(self) -> float:
        """The sum of the track's own rewards, without any shaping."""
        return float(sum(step["info"].get("task_reward", step["reward"]) for step in self.steps))

    @property
    def end_reason(self) -> str | None:
        """How the episode ended, or None if the recording stops before its end."""
        return self.steps[-1]["info"].get("end_reason") if self.steps else None

    def shared_moments(self) -> Iterator[StepState]:
        """Uncopied: each is good only until the next, and must not be changed."""
        messages: list[Message] = []
        files: dict[str, str] = {}
        facts: list[Fact] = []
        for record in (self.header, *self.steps):
            for index in reversed(record["removed"]):
                del messages[index]
            for index, message in record["added"]:
                messages.insert(index, message)
            for path, change in record["files"].items():
                old = files.pop(path, "")
                if change is not None:
                    start, middle, end = change
                    files[path] = old[:start] + middle + old[len(old) - end :]
            if "facts" in record:
                facts = [with_tuples(Fact(**each)) for each in record["facts"]]
            yield StepState(record["step"], messages, files, facts)

    def moments(self) -> Iterator[StepState]:
        """Yield what `at` returns for the start and then for each step. Nothing is run again."""
        return map(_copied, self.shared_moments())

    def at(self, step: int) -> StepState:
        """Return what the agent had after a step.

        Returns:
            An object with the `step`, the `messages` that were the exact prompt, the text of the
            memory `files` by path, and the declared `facts` that were still needed.

        Raises:
            IndexError: The recording has no such step.
        """
        for moment in self.shared_moments():
            if moment.step == step:
                return _copied(moment)
        first = self.header["step"]
        raise IndexError(
            f"The recording has steps {first} to {first + len(self.steps)}, not {step}."
        )


def _copied(moment: StepState) -> StepState:
    messages = copy_messages(moment.messages)
    return StepState(moment.step, messages, dict(moment.files), list(moment.facts))


def read_trajectories(path: StrPath) -> list[Trajectory]:
    """Read the episodes that `RecordTrajectory` wrote.

    Args:
        path: One file, or a folder that is searched for `episode-*.jsonl` at any depth.

    Raises:
        ValueError: The path holds no recorded episode, or a damaged one.
    """
    files = sorted(Path(path).rglob("episode-*.jsonl")) if Path(path).is_dir() else [Path(path)]
    if not (found := [trajectory for file in files for trajectory in _read_file(file)]):
        raise FormatError(f"{path} holds no recorded episode.")
    return found


def _read_file(file: Path) -> list[Trajectory]:
    from memgym_envs.wrappers.recording.schema import (  # slow to import
        Header,
        StepRecord,
        check_fields,
    )

    found: list[Trajectory] = []
    for place, record in read_records(file, torn_tail=True):
        if not found or (isinstance(record, dict) and "format" in record):
            check_version(record, FORMAT, VERSION, place)
            check_fields(record, Header, place)
            found.append(Trajectory(record, []))
            continue
        check_fields(record, StepRecord, place)
        header, steps = found[-1].header, found[-1].steps
        if record["step"] != (expected := header["step"] + len(steps) + 1):
            raise FormatError(f"{place}: step {record['step']} stands where {expected} should.")
        steps.append(
            record | {"action": {"memory": [], "task": "", "reply": ""} | record["action"]}
        )
    for trajectory in found:
        try:
            for _ in trajectory.shared_moments():
                pass
            for step in trajectory.steps:
                if (index := step.pop("reply_at", None)) is not None:
                    step["action"]["reply"] = step["added"][index][1]["content"]
        except (LookupError, TypeError, ValueError) as error:
            raise FormatError(f"{file}: its steps do not fit together ({error!r}).") from None
    return found
