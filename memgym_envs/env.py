"""The one environment behind every MemGym id."""

import copy
import inspect
import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from memgym_envs.memory_spaces import spaces
from memgym_envs.memory_spaces.actions import (
    Call,
    calls_in,
    checked_action,
    ending_of,
    reworded,
    step_messages,
    text_tool,
)
from memgym_envs.memory_spaces.facts import Fact, with_tuples
from memgym_envs.memory_spaces.memory import Memory
from memgym_envs.memory_spaces.messages import copy_messages, step_mark, transcript
from memgym_envs.memory_spaces.model import ModelError
from memgym_envs.memory_spaces.operations import Result, memory_tool
from memgym_envs.memory_spaces.protocols import (
    INFRASTRUCTURE_ENDINGS,
    Info,
    Observation,
    Transition,
)
from memgym_envs.memory_spaces.tokens import token_counter, tokenizer_name
from memgym_envs.memory_spaces.truncation import visible_results
from memgym_envs.track import Outcome, Track
from memgym_envs.utils.imports import resolve
from memgym_envs.utils.vector_envs import place_in_vector

_LIMITS = ("step_limit", "memory_step_limit")
_MEMORY_ADVICE = (
    "When the context is full, its oldest steps are lost. Use the memory tool to keep what you "
    "will need: its files last for the whole task."
)


class ReplayDiverged(RuntimeError):
    """A track that forks by replay did not answer as it had before."""


class _Exchange(NamedTuple):
    """What a step's messages are made from."""

    reply: str
    calls: list[Call]
    answers: list[str]


@dataclass
class _Episode:
    task_id: str
    seed: int
    task_steps: int = 0
    memory_steps: int = 0
    reward: float = 0.0
    end_reason: str | None = None
    results: list[Result] = field(default_factory=list)
    replay: list[tuple[str, int]] = field(default_factory=list)  # commands, and answers' checksums
    held: tuple[_Exchange, int] | None = None  # the step and the call that led off the record


def default_reserve(budget: int) -> int:
    return min(budget // 16, 1024)


def _checksum(outcome: Outcome) -> int:
    return zlib.crc32(ascii(outcome).encode())


def _whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def make_track(maker: Callable[..., Track], split: str, options: dict[str, Any]) -> Track:
    signature = inspect.signature(maker)
    try:
        signature.bind(split=split, **options)
    except TypeError as error:
        if "'split'" in str(error):
            raise TypeError("A track's __init__ must take split, and pass it to Track's.") from None
        known = [*list(inspect.signature(MemoryEnv).parameters)[1:-1], *signature.parameters]
        raise TypeError(f"The track {error}. Use: {', '.join(dict.fromkeys(known))}.") from None
    return maker(split=split, **options)


class MemoryEnv(gym.Env[Observation, Any]):
    """A track's world, seen through a context with a token budget and memory files.

    The spaces, the order of a step and the arguments are in docs/concepts.md. Arguments that are
    not named here go to the track.
    """

    metadata = {"render_modes": ["ansi", "human", "rgb_array"], "render_fps": 1}

    def __init__(
        self,
        track: str | Callable[..., Track],
        *,
        budget: int = 4000,
        memory_budget: int = 2000,
        reserve: int | None = None,
        tokenizer: Any = None,
        max_steps: int = 100,
        max_memory_steps: int | None = None,
        split: str = "train",
        render_mode: str | None = None,
        keep_files: bool = False,
        **options: Any,
    ) -> None:
        budget = _whole_number("budget", budget, 1)
        reserve = _whole_number(
            "reserve", default_reserve(budget) if reserve is None else reserve, 0
        )
        if reserve >= budget:
            raise ValueError(f"reserve={reserve} is part of budget={budget}: it must be smaller.")
        self.max_steps = _whole_number("max_steps", max_steps, 1)
        self.max_memory_steps = _whole_number(
            "max_memory_steps", max_steps if max_memory_steps is None else max_memory_steps, 0
        )
        memory_budget = _whole_number("memory_budget", memory_budget, 0)
        self.memory = Memory(budget, memory_budget, reserve, token_counter(tokenizer))
        self._tokenizer_name = tokenizer_name(tokenizer)
        self.track = make_track(resolve(track), split, options)
        self.memory.fields = self.track.summary_fields
        self._has_pictures = type(self.track).picture is not Track.picture
        modes = ["ansi", "human", *["rgb_array"] * self._has_pictures]
        if render_mode not in (None, *modes):
            raise ValueError(f"render_mode must be {' or '.join(modes)}, not {render_mode!r}.")
        self.metadata, self.render_mode = {**self.metadata, "render_modes": modes}, render_mode
        self.keep_files = keep_files
        self.observation_space = spaces.observation_space(budget)
        self.action_space = spaces.action_space()
        # For wrappers: who is told of each step, and text that stands in for the tool schemas.
        self.watchers: list[Callable[[Transition], None]] = []
        self.describe_tools: Callable[[], str] | None = None
        # For vector wrappers: what lasts for an episode and goes into its snapshots, and what is
        # handed to the next `visit`.
        self.episode_state: dict[str, Any] = {}
        self.parcel: Any = None
        self._episode: _Episode | None = None
        self._replays = type(self.track).snapshot is Track.snapshot

    @property
    def task_ids(self) -> list[str]:
        return list(self.track.task_ids)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The track's tools, and `memory` unless a strategy manages it."""
        tools = copy.deepcopy(list(self.track.tools))
        return [*tools, memory_tool()] if self.memory.strategy is None else tools

    @property
    def world_seed(self) -> int:
        """What the track started from. With the task id, it fixes the episode."""
        return self._started().seed

    @property
    def task_steps(self) -> int:
        return self._started().task_steps

    @property
    def task_reward(self) -> float:
        """Of the latest step."""
        return self._started().reward

    @property
    def end_reason(self) -> str | None:
        return self._episode.end_reason if self._episode else None

    def facts(self) -> Sequence[Fact]:
        """What the track says is still needed. For analysis: it gives the answer away."""
        return [with_tuples(fact) for fact in self.track.facts()]

    def visit(self, visitor: Callable[["MemoryEnv"], Any]) -> Any:
        """For vector wrappers, which reach an environment in another process through `call`."""
        return visitor(self)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        self._episode, self.episode_state = None, {}
        episode = self._choose_task(dict(options or {}))
        try:
            statement = self.track.start(episode.task_id, episode.seed)
            parts = [
                self.track.instructions,
                _MEMORY_ADVICE if self.memory.strategy is None else "",
            ]
            if self.describe_tools:
                parts.append(self.describe_tools())
            messages = [
                {"role": "system", "content": "\n\n".join(filter(None, parts))},
                {"role": "user", "content": f"{step_mark(0)}\n{statement}"},
            ]
            tools = "" if self.describe_tools else json.dumps(self.tools)
            files = self.memory.on_record.files
            kept = {path: file.text for path, file in files.items() if self.keep_files}
            self.memory.start(messages, self.memory.count(tools), {**kept, **self.track.files()})
        except BaseException:
            self.track.close()
            raise
        self._episode = episode
        return self._observe(episode)

    def _choose_task(self, options: dict[str, Any]) -> _Episode:
        ids = self.track.task_ids
        drawn, seed = (int(self.np_random.integers(below)) for below in (len(ids), 2**31))
        task_id = self._own("task_id", options.pop("task_id", None))
        seed = _whole_number(
            "world_seed", self._own("world_seed", options.pop("world_seed", seed)), 0
        )
        if options:
            raise ValueError(
                f"Unknown reset option {next(iter(options))!r}. Use task_id or world_seed."
            )
        if task_id is not None and task_id not in ids:
            raise ValueError(
                f"There is no task {task_id!r} in the {self.track.split} split. "
                f"env.unwrapped.task_ids lists them, such as {ids[0]!r}."
            )
        return _Episode(ids[drawn] if task_id is None else task_id, seed)

    def _own(self, name: str, option: Any) -> Any:
        """A vector gives all its environments the same options, so a list has one for each."""
        if not isinstance(option, list | tuple | np.ndarray):
            return option
        if (place := place_in_vector(self)) is None or place.number >= len(option):
            raise ValueError(f"A list as {name} is for a vector, with one for each environment.")
        own = option[place.number]
        return own.item() if isinstance(own, np.generic) else own

    def _started(self) -> _Episode:
        if self._episode is None:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        return self._episode

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        checked = checked_action(action)
        episode = self._started()
        if episode.end_reason:
            raise gym.error.ResetNeeded(
                f"The episode is over ({episode.end_reason}). Call reset()."
            )
        self._episode = None  # an exception from here on leaves half a step, so it needs a reset
        calls = calls_in(checked)
        episode.reward, episode.results = 0.0, []
        before = self.memory.on_record
        self.memory.begin_step()
        exchange, crossing = self._answer_all(checked["reply"], calls, episode)
        _, calls, answers = exchange
        if crossing is not None:
            exchange = self._cross(exchange, crossing, episode)
        label = text_tool(self.track.tools)[0]
        whole = self.memory.end_step(step_messages(self.memory.step, *exchange, label))
        if self.memory.off_record or any(c.event["kind"] == "cut" for c in self.memory.changes):
            shown = (block.observation for block in self.memory.context.blocks[-2:])
            episode.results = visible_results(episode.results, "\n".join(shown))

        acted = any("task" in call for call in calls)
        episode.task_steps += acted
        episode.memory_steps += not acted
        episode.end_reason = episode.end_reason or self._forced_ending(episode)
        self._episode = episode

        if self.watchers:
            observed = [text for call, text in zip(calls, answers, strict=True) if "task" in call]
            memory = self.memory
            turn = Transition(
                memory.step, checked, whole.messages, observed, memory.changes, memory.state, before
            )
            for watcher in self.watchers:
                watcher(turn)
        truncated = episode.end_reason in _LIMITS or episode.end_reason in INFRASTRUCTURE_ENDINGS
        terminated = bool(episode.end_reason) and not truncated
        observation, info = self._observe(episode)
        return observation, episode.reward, terminated, truncated, info

    def _forced_ending(self, episode: _Episode) -> str | None:
        if episode.task_steps >= self.max_steps:
            return "step_limit"
        if episode.memory_steps > self.max_memory_steps:
            return "memory_step_limit"
        return self.memory.failure.end_reason if self.memory.failure else None

    def _answer_all(
        self, reply: str, calls: list[Call], episode: _Episode
    ) -> tuple[_Exchange, int | None]:
        """The calls as run, their answers, and which one led to or answered a question off the
        record. No command runs after that one, since it would answer what was never shown."""
        calls, answers, crossing, is_closed = calls[:], [], None, False
        for number, call in enumerate(calls):
            if is_closed and "task" in call:
                calls[number] = call = call | {"error": "Not run: send one command at a time."}
                del call["task"]
            if "task" in call and (shown := self.track.shown_as(call["task"])) != call["task"]:
                reply, calls[number] = reworded(reply, call, shown, self.track.tools)
            answers.append(self._answer(call, episode))
            if "task" in call:
                crossing = number if self.memory.off_record or self.track.off_record() else None
                is_closed = crossing is not None or self.track.one_command_a_step
        return _Exchange(reply, calls, answers), crossing

    def _cross(self, exchange: _Exchange, crossing: int, episode: _Episode) -> _Exchange:
        """Each question, and at last what follows them, is shown as the answer to the command
        that came before them all. So the record reads as if they had never been asked."""
        if episode.held:
            episode.results = []
        held, place = episode.held or (exchange, crossing)
        self.memory.cross(self.track.off_record())
        episode.held = (held, place) if self.memory.off_record else None
        said = exchange.answers[crossing]
        if self.memory.off_record == "blank":
            return _Exchange("(no history)", [{"task": ""}], [said])
        return held._replace(answers=[*held.answers[:place], said, *held.answers[place + 1 :]])

    def _answer(self, call: Call, episode: _Episode) -> str:
        if episode.end_reason:
            return "Not run: the episode is over."
        if "memory" in call:
            result = self.memory.run(call["memory"], "policy")
            episode.results.append(result)
            verdict = "" if result["ok"] else " failed"
            return f"{result['op'] or 'memory'}{verdict}: {result['text']}"
        if "error" in call:
            episode.end_reason = ending_of(call)
            return call["error"]
        try:
            outcome = self.track.act(call["task"])
        except ModelError as error:
            outcome = Outcome(f"The model failed: {error}", end_reason=error.end_reason)
        if not hasattr(outcome, "end_reason"):
            raise TypeError(
                f"act() must return Outcome(text, reward, end_reason), not {outcome!r}."
            )
        if self._replays:
            episode.replay.append((call["task"], _checksum(outcome)))
        episode.reward += float(outcome.reward)
        episode.end_reason = outcome.end_reason
        return outcome.text

    def _observe(self, episode: _Episode) -> tuple[Observation, Info]:
        memory = self.memory
        files = [
            {"path": path, "lines": file.lines, "tokens": file.tokens}
            for path, file in sorted(memory.files.items())
        ]
        observation = {
            "messages": copy_messages(memory.context.messages),
            "memory": {"files": files, "results": [result.copy() for result in episode.results]},
            "budget": np.array([memory.used, memory.budget], dtype=np.int64),
        }
        events = [change.event for change in memory.changes]
        info = {
            **self.track.info(),
            "step": memory.step,
            "task_id": episode.task_id,
            "task_reward": episode.reward,
            "condensations": [{**event, "forgotten": event["forgotten"][:]} for event in events],
            "end_reason": episode.end_reason,
        }
        if self.render_mode == "human":
            newest = [block for block in memory.context.blocks[-2:] if block.last == memory.step]
            print(transcript([message for block in newest for message in block.messages]) + "\n")
        return observation, info

    def render(self) -> Any:
        """The track's picture, or else the prompt as text. `human` prints each step instead."""
        if self._has_pictures and self.render_mode in (None, "rgb_array"):
            self._started()
            return self.track.picture()
        return None if self.render_mode == "human" else transcript(self.memory.context.messages)

    def close(self) -> None:
        self._episode = None
        self.track.close()

    def settings(self) -> dict[str, Any]:
        """What two environments must share to be alike."""
        memory = self.memory
        return {
            "track": type(self.track).__qualname__,
            "budget": memory.budget,
            "memory_budget": memory.memory_budget,
            "reserve": memory.reserve,
            "tokenizer": self._tokenizer_name,
            "tools_in_prompt": self.describe_tools is not None,
            "max_steps": self.max_steps,
            "max_memory_steps": self.max_memory_steps,
        }

    def save_state(self) -> dict[str, Any]:
        """This environment's part of `memgym_envs.snapshot`."""
        episode = self._started()
        return {
            "settings": self.settings(),
            "episode": replace(episode, replay=episode.replay[:]),
            "memory": self.memory.save(),
            "episode_state": copy.deepcopy(self.episode_state),
            "world": self.track.snapshot(),
            "random": (copy.deepcopy(self.np_random), self.np_random_seed),
        }

    def load_state(self, state: dict[str, Any]) -> tuple[Observation, Info]:
        """This environment's part of `memgym_envs.restore`."""
        for name, value in self.settings().items():
            if (theirs := state["settings"][name]) != value:
                raise ValueError(f"The snapshot has {name}={theirs} and this environment {value}.")
        self._episode = None
        episode: _Episode = replace(state["episode"], replay=state["episode"].replay[:])
        if self._replays:
            self.track.start(episode.task_id, episode.seed)
            for number, (command, checksum) in enumerate(episode.replay, 1):
                if _checksum(self.track.act(command)) != checksum:
                    raise ReplayDiverged(
                        f"Command {number} ({command[:60]!r}) gave another answer on replay. The "
                        "track must take all its randomness from the seed, or copy its state."
                    )
        else:
            self.track.restore(episode.task_id, episode.seed, state["world"])
        self.memory.load(state["memory"])
        self.episode_state = copy.deepcopy(state["episode_state"])
        self._np_random, self._np_random_seed = copy.deepcopy(state["random"])
        self._episode = episode
        return self._observe(episode)
