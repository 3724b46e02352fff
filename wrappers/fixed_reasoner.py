"""A frozen reasoner acts, and the policy only remembers."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from memgym_envs.memory_spaces.actions import calls_in, checked_action, failed_action
from memgym_envs.memory_spaces.messages import OF_REASONER, without_attachments
from memgym_envs.memory_spaces.model import ModelError
from memgym_envs.memory_spaces.protocols import Info, Observation, Reasoner
from memgym_envs.memory_spaces.truncation import visible_results
from memgym_envs.utils.imports import resolve
from memgym_envs.wrappers.base import (
    Env,
    MemoryWrapper,
    ResetReturn,
    StepReturn,
    actions_without,
    memory_wrappers,
    task_action,
)


def _added(first: Any, second: Any) -> Any:
    if isinstance(first, Mapping):
        return {key: _added(value, second[key]) for key, value in first.items()}
    return first + second


def _seen_by(obs: Observation, reasoner: bool) -> Observation:
    """The two may be models of different providers, so each gets only its own attachments."""
    messages = [
        {key: value for key, value in each.items() if key != OF_REASONER}
        if (OF_REASONER in each) == reasoner
        else without_attachments(each)
        for each in obs["messages"]
    ]
    return obs | {"messages": messages}


def decide(reasoner: Reasoner, obs: Observation) -> str | Mapping[str, Any]:
    """The reasoner's action, or the one that ends the episode where its model has failed."""
    try:
        return reasoner(obs)
    except ModelError as error:
        return failed_action(error)


class FixedReasoner(MemoryWrapper):
    """Lets the policy manage memory only, while a fixed reasoner works on the task.

    The action is a list of memory operations, or a dict of `memory` and `reply`. Unless the action
    is empty, it takes a step of its own, so that the reasoner sees its effect before acting. The
    reward, the results and the events cover both steps. If the reasoner's model fails, the episode
    ends as `model_error` or `model_refused`.

    Args:
        env: A MemGym environment that takes both operations and commands.
        reasoner: A function, or its "module:name", from the observation to a command or to a dict
            of `task` and `reply`.
    """

    def __init__(self, env: Env, reasoner: Reasoner | str) -> None:
        super().__init__(env, reasoner=reasoner)
        self.action_space = actions_without("task", env)
        self.reasoner: Reasoner = resolve(reasoner)
        if not callable(self.reasoner):
            raise TypeError(f"A reasoner is a function of the observation, not {reasoner!r}.")
        self._latest: ResetReturn | None = None
        declared = (key for wrapper in memory_wrappers(env) for key in wrapper.summed_info)
        self._summed = ["condensations", *declared]

    @property
    def tools(self) -> list[dict[str, Any]]:
        return [tool for tool in super().tools if tool["function"]["name"] == "memory"]

    def reset(self, **options: Any) -> ResetReturn:
        return self._remember(*super().reset(**options))

    def step(self, action: Any) -> StepReturn:
        checked = checked_action(action if isinstance(action, Mapping) else {"memory": action})
        calls = calls_in(checked)
        if any("task" in call for call in calls):
            raise ValueError("Under FixedReasoner only the reasoner acts on the task.")
        if self._latest is None:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")

        obs, earned, results, info = self._latest[0], 0.0, [], None
        if calls or checked["reply"]:
            obs, reward, terminated, truncated, info = super().step(checked)
            if terminated or truncated:
                return self._remember(obs, info)[0], reward, terminated, truncated, info
            earned, results = float(reward), obs["memory"]["results"]
        self._latest = None  # if the reasoner raises, half a step is done: that needs a reset
        decided = decide(self.reasoner, _seen_by(obs, reasoner=True))
        chosen = task_action(decided, "A fixed reasoner cannot change memory.")
        if "attached" in chosen or any("attached" in call for call in calls_in(chosen)):
            chosen["attached"] = {**chosen.get("attached", {}), OF_REASONER: True}
        obs, reward, terminated, truncated, after = super().step(chosen)
        if results and after["condensations"]:
            results = visible_results(results, "\n".join(m["content"] for m in obs["messages"]))
        obs = obs | {"memory": obs["memory"] | {"results": results}}
        if info:
            after = after | {
                key: _added(info[key], after[key]) for key in self._summed if key in info
            }
        return self._remember(obs, after)[0], earned + float(reward), terminated, truncated, after

    def _remember(self, obs: Observation, info: Info) -> ResetReturn:
        self._latest = copy.deepcopy((obs, info))  # the caller may change what it is given
        return _seen_by(obs, reasoner=False), info

    def save_state(self) -> Any:
        return self._latest

    def load_state(self, state: Any, obs: Observation, info: Info) -> ResetReturn:
        return self._remember(*copy.deepcopy(state))
