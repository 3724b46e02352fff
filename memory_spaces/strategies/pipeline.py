"""Several strategies as one."""

from typing import Any

from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import Strategy, View
from memgym_envs.memory_spaces.strategies.base import load_into, report_of, state_of, stored_by


class Pipeline:
    """Runs its stages in order. Each sees the memory as the one before would leave it."""

    def __init__(self, *stages: Strategy) -> None:
        self.stages = stages

    def reset(self) -> None:
        for stage in self.stages:
            stage.reset()

    def manage(self, view: View) -> list[Operation]:
        operations: list[Operation] = []
        for stage in self.stages:
            operations += stage.manage(view.after(operations) if operations else view)
        return operations

    def _reported(self, name: str) -> list[Any]:
        return [report[name] for report in map(report_of, self.stages) if name in report]

    @property
    def writer(self) -> str | None:
        return ", ".join(dict.fromkeys(self._reported("writer"))) or None

    @property
    def embedder(self) -> str | None:
        return ", ".join(dict.fromkeys(self._reported("embedder"))) or None

    @property
    def writer_fallbacks(self) -> int:
        return sum(self._reported("writer_fallbacks"))

    def stored(self) -> str:
        return "\n".join(filter(None, map(stored_by, self.stages)))

    def save_state(self) -> list[tuple[str, Any]]:
        return [(type(stage).__name__, state_of(stage)) for stage in self.stages]

    def load_state(self, state: list[tuple[str, Any]]) -> None:
        if [name for name, _ in state] != [type(stage).__name__ for stage in self.stages]:
            raise ValueError("The snapshot was taken under a pipeline of other stages.")
        for stage, (_, saved) in zip(self.stages, state, strict=True):
            load_into(stage, saved)
