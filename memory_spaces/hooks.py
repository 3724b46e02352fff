"""How a wrapper reaches into the environment."""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.protocols import GateHook, Strategy, Transition

LASTING = ("strategy", "describe_tools", "max_memory_steps")


class Hooks(NamedTuple):
    """The ways in which a `MemoryWrapper` can take part in a step. Each of them is optional.

    The first three stay in force from a reset or a restore until the next one. The others apply to
    one step.

    Attributes:
        strategy: A strategy that manages memory. The policy then loses the `memory` tool.
        describe_tools: A function from the tool schemas to a text that replaces them, at the end of
            the system message.
        max_memory_steps: A limit that replaces the environment's own.
        gate: A function that is given each loss that the policy or the strategy asks for, as an
            object with the `event` and the memory `before` and `after` it. It returns a reason to
            refuse the change, or "" to allow it.
        watch: A function that is given each step of the bare environment, as an object with the
            `action`, the world's answers as `observed`, and the `changes` to memory.
        keep_context: A function that replaces both the strategy and overflow, for an agent that
            keeps its own history. It is given the newest step and whether the episode is over,
            calls `Memory.take`, and returns that step as the agent keeps it.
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
