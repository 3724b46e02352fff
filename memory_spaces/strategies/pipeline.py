"""Several strategies as one."""

from typing import Any

from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import Strategy, View
from memgym_envs.memory_spaces.strategies.copying import load_into, state_of


class Pipeline:
    """Several strategies as one. Each sees the memory as the one before would leave it.

    Args:
        *stages: The strategies, in the order in which they run.
    """

    def __init__(self, *stages: Strategy) -> None:
        self.parts = stages

    def reset(self) -> None:
        for stage in self.parts:
            stage.reset()

    def manage(self, view: View) -> list[Operation]:
        operations: list[Operation] = []
        for stage in self.parts:
            operations += stage.manage(view.after(operations) if operations else view)
        return operations

    def save_state(self) -> list[tuple[str, Any]]:
        return [(type(stage).__name__, state_of(stage)) for stage in self.parts]

    def load_state(self, state: list[tuple[str, Any]]) -> None:
        if [name for name, _ in state] != [type(stage).__name__ for stage in self.parts]:
            raise ValueError("The snapshot was taken under a pipeline of other stages.")
        for stage, (_, saved) in zip(self.parts, state, strict=True):
            load_into(stage, saved)
