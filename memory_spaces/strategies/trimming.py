"""Strategies that only take away."""

from dataclasses import dataclass

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.base import Passive, oldest, ranges


@dataclass
class Window(Passive):
    """Keeps the newest steps and any pinned ones, and forgets the rest, however much room is left.

    Args:
        steps: How many are kept.
    """

    steps: int = 10

    def __post_init__(self) -> None:
        if self.steps < 1:
            raise ValueError(f"A window needs at least 1 step, not {self.steps}.")

    def manage(self, view: View) -> list[Operation]:
        edge = view.time(view.newest.last) - self.steps
        old = [block for block in view.steps if view.time(block.last) <= edge and not block.pinned]
        return ranges("condense", view, old)


def _freed_by_mask(block: Block) -> int:
    return sum(block.sizes[1:]) - 12  # about the size of the line that takes their place


class Mask(Passive):
    """When the context is full, drops the oldest observations and keeps their actions."""

    def manage(self, view: View) -> list[Operation]:
        if view.used <= view.limit:
            return []
        steps = [b for b in view.steps if b.kind == "step" and not b.pinned and not b.masked]
        old = oldest(view, view.used - view.limit, steps, _freed_by_mask)
        useful = [block.first for block in old if _freed_by_mask(block) > 0]
        masks = ranges("mask", view, old)
        return [op for op in masks if any(op["first"] <= step <= op["last"] for step in useful)]
