"""What the wrappers share: their base class, and their view of the bare environment."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, SupportsFloat, cast

import gymnasium as gym

from memgym_envs.memory_spaces.actions import Action, calls_in, checked_action
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.memory import Memory
from memgym_envs.memory_spaces.off_record import OffRecordMemory
from memgym_envs.memory_spaces.operations import memory_tool
from memgym_envs.memory_spaces.protocols import GateHook, Info, Observation, Transition
from memgym_envs.memory_spaces.spaces import Actions

Env = gym.Env[Any, Any]
ResetReturn = tuple[Observation, Info]
StepReturn = tuple[Observation, SupportsFloat, bool, bool, Info]
_NO_HOOKS = Hooks()


class Core(Protocol):
    """`MemoryEnv`, which stands above the wrappers. They read it, and change it through hooks."""

    memory: OffRecordMemory
    max_steps: int
    episode_state: dict[str, Any]

    def hooked(self, *hooks: Hooks) -> AbstractContextManager[None]: ...

    def attach(self, name: str, hooks: Hooks) -> None: ...

    def attached(self, name: str) -> Hooks: ...

    @property
    def tools_in_prompt(self) -> bool: ...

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
    """The base class for a wrapper that takes part in a step through `Hooks`.

    A subclass overrides `hooks`. If it also overrides `reset` or `step`, it must call `super()`,
    which puts the hooks in force. Building a wrapper changes nothing in the environment inside it.

    A fork copies a wrapper's attributes. Where that is wrong or impossible, define `save_state()`,
    and `load_state(state, obs, info)`, which returns the `obs, info` that the wrapper would show.

    Args:
        env: One MemGym environment, with any wrappers.
        **arguments: The subclass's own, for `gym.make(env.spec)`. They are kept uncopied, since
            they may hold a model.
    """

    # The keys that it adds to `info` and that add up where two steps are shown as one.
    summed_info: Sequence[str] = ()

    def __init__(self, env: Env, **arguments: Any) -> None:
        if not isinstance(getattr(getattr(env, "unwrapped", None), "memory", None), Memory):
            raise TypeError(
                f"{type(self).__name__} wraps one MemGym environment, not {env}. "
                "For a vector, wrap each one: gym.make_vec(id, wrappers=[...])."
            )
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments)
        gym.Wrapper.__init__(self, env)
        self._core = cast(Core, env.unwrapped)

    def hooks(self) -> Hooks:
        """Return this wrapper's hooks. It is called at each reset, step and restore."""
        return _NO_HOOKS

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The schemas of the tools that the policy may call. They are known before a reset."""
        inner = next(memory_wrappers(self.env), None)
        tools = inner.tools if inner else [*copy.deepcopy(self._core.track.tools), memory_tool()]
        is_managed = self.hooks().strategy is not None
        return [tool for tool in tools if not is_managed or tool["function"]["name"] != "memory"]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetReturn:
        with self._core.hooked(self.hooks()):
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> StepReturn:
        with self._core.hooked(self.hooks()):
            return self.env.step(action)

    def _watched_step(
        self, action: Any, watch: Callable[[Transition], None], gate: GateHook | None = None
    ) -> StepReturn:
        """Step the inner environment. That may take several turns, and `watch` sees each."""
        before = self._core.memory.step
        with self._core.hooked(self.hooks(), Hooks(gate=gate, watch=watch)):
            step = self.env.step(action)
        if self._core.memory.step <= before:
            raise RuntimeError(
                f"A wrapper that resets by itself goes outside {type(self).__name__}."
            )
        return step

    def _check_sole_manager(self) -> None:
        for inner in memory_wrappers(self.env):
            if inner.hooks().strategy is not None:
                raise TypeError(
                    f"{type(self).__name__} cannot wrap {type(inner).__name__}: both would manage "
                    "the environment's memory. Use one of them."
                )


def memory_wrappers(env: Env) -> Iterator[MemoryWrapper]:
    """From the outside in."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, MemoryWrapper):
            yield env
        env = env.env


def hooks_in(env: Env) -> list[Hooks]:
    return [wrapper.hooks() for wrapper in memory_wrappers(env)]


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
