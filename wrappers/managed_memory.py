"""Seats for a learner that does only one of the two jobs: acting, or remembering."""

import copy
from collections.abc import Mapping
from functools import partial
from inspect import isfunction
from typing import Any

import gymnasium as gym

from memgym_envs.memory_spaces.actions import Action, calls_in, checked_action, failed_action
from memgym_envs.memory_spaces.model import Model, ModelError
from memgym_envs.memory_spaces.protocols import Info, Observation, Reasoner
from memgym_envs.memory_spaces.spaces import Actions
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.memory_spaces.strategies.base import load_into, state_of
from memgym_envs.memory_spaces.truncation import visible_results
from memgym_envs.utils.imports import resolve
from memgym_envs.wrappers.base import Env, MemoryWrapper, Start, Step

_SUMMED = ("condensations", "memrm_reward", "memrm_reasons")


def _without(key: str, env: Env) -> gym.spaces.Dict:
    space = env.action_space
    if not isinstance(space, gym.spaces.Dict) or not {"memory", "task"} <= set(space.keys()):
        raise TypeError("Use one of ManagedMemory and FixedReasoner, and put ChatActions outside.")
    return Actions({name: part for name, part in space.items() if name != key})


def _task_action(action: Any, complaint: str) -> Action:
    checked = checked_action({"task": action} if isinstance(action, str) else action)
    if any("memory" in call for call in calls_in(checked)):
        raise ValueError(complaint)
    return checked


def _joined(first: Info, second: Info) -> Info:
    """The info of two steps as that of one."""
    both = {key: first[key] + second[key] for key in _SUMMED if key in first}
    if parts := first.get("memrm_parts"):
        both["memrm_parts"] = {name: n + second["memrm_parts"][name] for name, n in parts.items()}
    return second | both


def decide(reasoner: Reasoner, obs: Observation) -> str | Mapping[str, Any]:
    """The reasoner's action, or the one that ends the episode where its model has failed."""
    try:
        return reasoner(obs)
    except ModelError as error:
        return failed_action(error)


class ManagedMemory(MemoryWrapper):
    """A strategy manages memory, and the policy sends task actions: a command, or a dict.

    The memory tool leaves the prompt. `info["strategy_results"]` has the operations' results.
    `model` writes for a strategy that is given by name or class, and `embedder` embeds for it.
    """

    def __init__(
        self, env: Env, strategy: Any, model: Model | None = None, embedder: Any = None
    ) -> None:
        # An environment remade from the spec must not share an instance with this one.
        is_instance = not isinstance(strategy, str | type | partial) and not isfunction(strategy)
        remade = partial(copy.deepcopy, strategy) if is_instance else strategy
        given = {"model": model, "embedder": embedder}
        super().__init__(env, strategy=remade, **{k: v for k, v in given.items() if v is not None})
        self.action_space = _without("memory", env)
        self.strategy = make_strategy(strategy, model=model, embedder=embedder)
        self._core.memory.strategy = self.strategy

    def reset(self, **options: Any) -> Start:
        obs, info = self.env.reset(**options)
        return obs, self._with_results(info)

    def step(self, action: Any) -> Step:
        checked = _task_action(action, "Under ManagedMemory only the strategy changes memory.")
        obs, reward, terminated, truncated, info = self.env.step(checked)
        return obs, reward, terminated, truncated, self._with_results(info)

    def _with_results(self, info: Info) -> Info:
        return info | {"strategy_results": [r.copy() for r in self._core.memory.strategy_results]}

    def save_state(self) -> Any:
        return type(self.strategy).__name__, state_of(self.strategy)

    def load_state(self, state: Any, obs: Observation, info: Info) -> Start:
        name, saved = state
        if name != type(self.strategy).__name__:
            raise ValueError(f"The snapshot was taken under another strategy, {name}.")
        load_into(self.strategy, saved)
        return obs, self._with_results(info)


class FixedReasoner(MemoryWrapper):
    """The policy sends memory operations, as a list or a dict. A frozen reasoner then acts.

    The operations take a memory-only step of their own, so that the reasoner sees their effect.
    """

    def __init__(self, env: Env, reasoner: Reasoner | str) -> None:
        super().__init__(env, reasoner=reasoner)
        self.action_space = _without("task", env)
        self.reasoner: Reasoner = resolve(reasoner)
        if not callable(self.reasoner):
            raise TypeError(f"A reasoner is a function of the observation, not {reasoner!r}.")
        self._latest: Start | None = None

    def reset(self, **options: Any) -> Start:
        return self._remember(*self.env.reset(**options))

    def step(self, action: Any) -> Step:
        checked = checked_action(action if isinstance(action, Mapping) else {"memory": action})
        calls = calls_in(checked)
        if any("task" in call for call in calls):
            raise ValueError("Under FixedReasoner only the reasoner acts on the task.")
        if self._latest is None:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")

        obs, earned, results, info = self._latest[0], 0.0, [], None
        if calls or checked["reply"]:
            obs, reward, terminated, truncated, info = self.env.step(checked)
            if terminated or truncated:
                self._remember(obs, info)
                return obs, reward, terminated, truncated, info
            earned, results = float(reward), obs["memory"]["results"]
        self._latest = None  # if the reasoner raises, half a step is done: that needs a reset
        chosen = _task_action(decide(self.reasoner, obs), "A fixed reasoner cannot change memory.")
        obs, reward, terminated, truncated, after = self.env.step(chosen)
        if results and after["condensations"]:
            results = visible_results(results, "\n".join(m["content"] for m in obs["messages"]))
        obs = obs | {"memory": obs["memory"] | {"results": results}}
        after = _joined(info, after) if info else after
        self._remember(obs, after)
        return obs, earned + float(reward), terminated, truncated, after

    def _remember(self, obs: Observation, info: Info) -> Start:
        self._latest = copy.deepcopy((obs, info))  # the caller may change what it is given
        return obs, info

    def save_state(self) -> Any:
        return self._latest

    def load_state(self, state: Any, obs: Observation, info: Info) -> Start:
        return self._remember(*copy.deepcopy(state))
