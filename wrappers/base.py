"""What the wrappers share: their view of the bare environment."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, SupportsFloat, cast

import gymnasium as gym

from memgym_envs.memory_spaces.actions import Action, calls_in, checked_action
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.memory import Memory
from memgym_envs.memory_spaces.protocols import Info, Observation, Transition
from memgym_envs.memory_spaces.spaces import Actions

Env = gym.Env[Any, Any]
Start = tuple[Observation, Info]
Step = tuple[Observation, SupportsFloat, bool, bool, Info]


class Core(Protocol):
    memory: Memory
    max_steps: int
    max_memory_steps: int
    watchers: list[Callable[[Transition], None]]
    episode_state: dict[str, Any]
    describe_tools: Callable[[], str] | None

    @property
    def tools(self) -> list[dict[str, Any]]: ...

    @property
    def world_seed(self) -> int: ...

    @property
    def track(self) -> Any: ...

    @property
    def task_steps(self) -> int: ...

    @property
    def task_reward(self) -> float: ...

    @property
    def end_reason(self) -> str | None: ...

    def facts(self) -> Sequence[Fact]: ...

    def settings(self) -> dict[str, Any]: ...


class MemoryWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """`arguments` are kept for `gym.make(env.spec)`, uncopied since they may hold a model."""

    def __init__(self, env: Env, **arguments: Any) -> None:
        if not isinstance(getattr(getattr(env, "unwrapped", None), "memory", None), Memory):
            raise TypeError(
                f"{type(self).__name__} wraps one MemGym environment, not {env}. "
                "For a vector, wrap each one: gym.make_vec(id, wrappers=[...])."
            )
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments)
        gym.Wrapper.__init__(self, env)
        self._core = cast(Core, env.unwrapped)

    def _watched_step(self, action: Any, watcher: Callable[[Transition], None]) -> Step:
        """Step the inner environment. That may take several turns, and the watcher sees each."""
        before = self._core.memory.step
        self._core.watchers.append(watcher)
        try:
            step = self.env.step(action)
        finally:
            self._core.watchers.remove(watcher)
        if self._core.memory.step <= before:
            raise RuntimeError(
                f"A wrapper that resets by itself goes outside {type(self).__name__}."
            )
        return step

    def save_state(self) -> Any:
        return None

    def load_state(self, state: Any, obs: Observation, info: Info) -> Start:
        return obs, info


def actions_without(key: str, env: Env) -> gym.spaces.Dict:
    space = env.action_space
    if not isinstance(space, gym.spaces.Dict) or not {"memory", "task"} <= set(space.keys()):
        raise TypeError("Use one of ManagedMemory and FixedReasoner, and put ChatActions outside.")
    return Actions({name: part for name, part in space.items() if name != key})


def task_action(action: Any, complaint: str) -> Action:
    checked = checked_action({"task": action} if isinstance(action, str) else action)
    if any("memory" in call for call in calls_in(checked)):
        raise ValueError(complaint)
    return checked
