"""The world's side of an episode: which task it is, running a step's calls, and replaying them."""

import zlib
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from memgym_envs.memory_spaces.actions import (
    Action,
    Call,
    Exchange,
    calls_in,
    ending_of,
    placed_text,
    reworded,
    without_placed_text,
)
from memgym_envs.memory_spaces.off_record import OffRecordMemory
from memgym_envs.memory_spaces.operations import MOVED, TOO_LONG, Result
from memgym_envs.memory_spaces.protocols import InfrastructureError
from memgym_envs.track import Outcome, ReplayDiverged, Track

RESET_OPTIONS = ("task_id", "world_seed", "difficulty")
ONE_AT_A_TIME = "Not run: send one command at a time."


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def _checksum(outcome: Outcome) -> int:
    return zlib.crc32(ascii(outcome).encode())


def _forks_by_replay(track: Track) -> bool:
    return type(track).snapshot is Track.snapshot


def return_to_difficulty(track: Track, earlier: str | None) -> None:
    if earlier is not None and earlier != track.difficulty:
        track.set_difficulty(earlier)


@dataclass
class EpisodeProgress:
    task_id: str
    seed: int
    difficulty: str | None = None
    task_steps: int = 0
    memory_steps: int = 0
    reward: float = 0.0  # of the latest step, like `observed` and `results`
    observed: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    end_reason: str | None = None
    commands: list[tuple[str, int]] = field(default_factory=list)  # with their answers' checksums

    def copy(self) -> Self:
        return replace(self, commands=self.commands[:])

    def run_calls(self, action: Action, track: Track, memory: OffRecordMemory) -> Exchange:
        """Run operations and commands in their order, and return what the context will show."""
        self.reward, self.observed, self.results = 0.0, [], []
        reply, calls = action["reply"], calls_in(action)[:]
        answers, crossing, is_closed = [], None, False
        for number, call in enumerate(calls):
            if is_closed and "task" in call:
                calls[number] = call = call | {"error": ONE_AT_A_TIME}
                del call["task"]
            if "task" in call and (shown := track.shown_as(call["task"])) != call["task"]:
                reply, calls[number] = reworded(reply, call, shown, track.tools)
            answers.append(self._answer(call, track, memory))
            if (text := placed_text(call)) and not self.end_reason:
                # It stands once: in its own message, or in the call if that was refused.
                if self.results[-1]["ok"]:
                    reply, calls[number] = without_placed_text(reply, call, MOVED)
                elif memory.count(text) > memory.most_text:  # it would push the history out
                    reply, calls[number] = without_placed_text(reply, call, TOO_LONG)
            if "task" in call:
                self.observed.append(answers[-1])
                # After a crossing, a command would answer a question that was never shown.
                crossing = number if memory.crosses(track.off_record()) else None
                is_closed = crossing is not None or track.one_command_a_step
        self.task_steps += bool(self.observed)
        self.memory_steps += not self.observed
        exchange = Exchange(reply, calls, answers, self.results, action.get("attached", {}))
        if crossing is not None:
            exchange = memory.cross_with(exchange, crossing, track.off_record())
        return exchange

    def _answer(self, call: Call, track: Track, memory: OffRecordMemory) -> str:
        if self.end_reason:
            return "Not run: the episode is over."
        if "memory" in call:
            result = memory.run(call["memory"], "policy")
            self.results.append(result)
            verdict = "" if result["ok"] else " failed"
            return f"{result['op'] or 'memory'}{verdict}: {result['text']}"
        if "error" in call:
            self.end_reason = ending_of(call)
            return call["error"]
        try:
            outcome = track.act(call["task"])
        except InfrastructureError as error:
            outcome = Outcome(f"{error.source} failed: {error}", end_reason=error.end_reason)
        if not hasattr(outcome, "end_reason"):
            raise TypeError(
                f"act() must return Outcome(text, reward, end_reason), not {outcome!r}."
            )
        if _forks_by_replay(track):
            self.commands.append((call["task"], _checksum(outcome)))
        self.reward += float(outcome.reward)
        self.end_reason = outcome.end_reason
        return outcome.text

    def restore_world(self, track: Track, snapshot: Any) -> None:
        return_to_difficulty(track, self.difficulty)
        if not _forks_by_replay(track):
            track.restore(self.task_id, self.seed, snapshot)
            return
        track.start(self.task_id, self.seed)
        for number, (command, checksum) in enumerate(self.commands, 1):
            if _checksum(track.act(command)) != checksum:
                raise ReplayDiverged(
                    f"Command {number} ({command[:60]!r}) gave another answer on replay. The "
                    "track must take all its randomness from the seed, or copy its state."
                )


def choose_task(track: Track, rng: np.random.Generator, options: dict[str, Any]) -> EpisodeProgress:
    """The task and the seed that `reset`'s options name, or else drawn ones."""
    if unknown := [name for name in options if name not in RESET_OPTIONS]:
        raise ValueError(f"Unknown reset option {unknown[0]!r}. Use {', '.join(RESET_OPTIONS)}.")
    difficulty = options.get("difficulty")
    if difficulty is not None and not (track.difficulties and difficulty == track.difficulty):
        track.set_difficulty(difficulty)
    ids = track.task_ids
    drawn, seed = (int(rng.integers(below)) for below in (len(ids), 2**31))
    task_id = options.get("task_id")
    seed = whole_number("world_seed", options.get("world_seed", seed), 0)
    if task_id is not None and task_id not in ids:
        raise ValueError(
            f"There is no task {task_id!r} in the {track.split} split. "
            f"env.unwrapped.task_ids lists them, such as {ids[0]!r}."
        )
    return EpisodeProgress(ids[drawn] if task_id is None else task_id, seed, track.difficulty)
