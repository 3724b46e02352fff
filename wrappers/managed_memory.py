"""A strategy remembers, and the policy only acts."""

from functools import partial
from inspect import isfunction
from typing import Any

from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.protocols import Info, Observation
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.memory_spaces.strategies.copying import another
from memgym_envs.wrappers.base import (
    Env,
    MemoryWrapper,
    ResetReturn,
    StepReturn,
    actions_without,
    task_action,
)


class ManagedMemory(MemoryWrapper):
    """Lets a strategy manage memory, so that the policy only works on the task.

    The action is a command, or a dict of `task` and `reply`. The policy has no `memory` tool, and
    `info["strategy_results"]` has the results of the strategy's operations. The reward is
    unchanged. If the strategy's model is down, the episode ends as `model_error`.

    Args:
        env: A MemGym environment whose memory no other wrapper manages.
        strategy: A name such as "mask+summary", a class, or an instance that is used only here.
        model: The model that writes summaries and notes, for a strategy given by name or class.
        embedder: The embedding model for such a strategy: a sentence-transformers name or model, or
            a function from texts to vectors.
    """

    def __init__(
        self, env: Env, strategy: Any, model: Model | None = None, embedder: Any = None
    ) -> None:
        # An environment remade from the spec must not share an instance with this one.
        is_instance = not isinstance(strategy, str | type | partial) and not isfunction(strategy)
        remade = partial(another, strategy) if is_instance else strategy
        given = {"model": model, "embedder": embedder}
        super().__init__(env, strategy=remade, **{k: v for k, v in given.items() if v is not None})
        self._check_sole_manager()
        self.action_space = actions_without("memory", env)
        self.strategy = make_strategy(strategy, model=model, embedder=embedder)

    def hooks(self) -> Hooks:
        return Hooks(self.strategy)

    def reset(self, **options: Any) -> ResetReturn:
        obs, info = super().reset(**options)
        return obs, self._with_results(info)

    def step(self, action: Any) -> StepReturn:
        checked = task_action(action, "Under ManagedMemory only the strategy changes memory.")
        obs, reward, terminated, truncated, info = super().step(checked)
        return obs, reward, terminated, truncated, self._with_results(info)

    def _with_results(self, info: Info) -> Info:
        return info | {"strategy_results": [r.copy() for r in self._core.memory.strategy_results]}

    def save_state(self) -> Any:
        return type(self.strategy).__name__, self._core.memory.state_of(self.strategy)

    def load_state(self, state: Any, obs: Observation, info: Info) -> ResetReturn:
        name, saved = state
        if name != type(self.strategy).__name__:
            raise ValueError(f"The snapshot was taken under another strategy, {name}.")
        self._core.memory.load_into(self.strategy, saved)
        return obs, self._with_results(info)
