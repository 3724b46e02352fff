"""How a wrapper reaches into the environment."""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.protocols import GateHook, Strategy, Transition

LASTING = ("strategy", "describe_tools", "max_memory_steps")


class Hooks(NamedTuple):
    """What a wrapper of one environment may ask of `MemoryEnv`. Each is optional.

    The first three last from a reset or a restore until the next one. The others hold for a
    step.

    Args:
        strategy: Manages memory, which takes the `memory` tool out of the tools and the prompt.
        describe_tools: From the tool schemas to a text that stands for them in the system message.
        max_memory_steps: Replaces the environment's own limit.
        gate: Sees each change by the policy or the strategy, and returns a reason to refuse it.
        watch: Is given the `Transition` of each step of the bare environment.
        keep_context: Stands for the strategy and overflow, where an agent keeps its own context.
            It is given the newest step and whether the episode is over, calls `Memory.take`, and
            returns that step as the agent keeps it.
    """

    strategy: Strategy | None = None
    describe_tools: Callable[[list[dict[str, Any]]], str] | None = None
    max_memory_steps: int | None = None
    gate: GateHook | None = None
    watch: Callable[[Transition], None] | None = None
    keep_context: Callable[[Block, bool], Block] | None = None


class HookScope:
    """Keeps hooks on a stack for a `with` block. `contextmanager` is too slow for each step."""

    def __init__(self, stack: list[Hooks], hooks: Sequence[Hooks]) -> None:
        self._stack, self._hooks = stack, hooks

    def __enter__(self) -> None:
        self._depth = len(self._stack)
        self._stack += self._hooks

    def __exit__(self, *_: object) -> None:
        del self._stack[self._depth :]


def lasting_hooks(stack: Sequence[Hooks], earlier: Hooks, kept: Container[str]) -> Hooks:
    """What an episode keeps of a stack's hooks, the outermost first.

    Where the stack gives none, an `earlier` one stays if `kept` names it.
    """
    strategies = {id(each.strategy): each.strategy for each in stack if each.strategy is not None}
    if len(strategies) > 1:
        names = " and ".join(type(each).__name__ for each in strategies.values())
        raise TypeError(f"{names} would both manage one memory. Use one, or a Pipeline of them.")

    def first(name: str) -> Any:
        given = (getattr(each, name) for each in stack)
        fallback = getattr(earlier, name) if name in kept else None
        return next((hook for hook in given if hook is not None), fallback)

    return Hooks(*map(first, LASTING))
