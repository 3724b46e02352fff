"""What a trainer asks of a task at each step, and what it lends in return."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from memgym_envs.training.rollouts import Generate, Segment


class TrainingSample(NamedTuple):
    segment: Segment
    advantages: Sequence[float]  # along its `completion_ids`


class Policy(NamedTuple):
    generate: Generate
    score: Callable[[Sequence[Segment]], list[list[float]]]  # along their `completion_ids`
    tokenizer: Any


class BatchSource(Protocol):
    def step(
        self, number: int, policy: Policy, earlier: Mapping[str, float]
    ) -> tuple[list[TrainingSample], dict[str, float]]:
        """Samples, and figures to log. `earlier` has the last step's, also after a resume."""


def tasks_of(step: int, task_ids: Sequence[str], count: int, seed: int) -> list[str]:
    """A task comes again only when all have come."""
    places = [divmod(place, len(task_ids)) for place in range(step * count, (step + 1) * count)]
    orders = {
        epoch: random.Random(f"{seed} {epoch}").sample(task_ids, len(task_ids))
        for epoch in {epoch for epoch, _ in places}
    }
    return [orders[epoch][place] for epoch, place in places]
