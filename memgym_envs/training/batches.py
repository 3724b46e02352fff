"""What a trainer asks of a task at each step, and what it lends in return."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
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

    def held_out(self, policy: Policy) -> dict[str, float]:
        """Figures of test tasks, which are the same each time. Asked only with `eval_every`."""


def tasks_at(places: Iterable[int], task_ids: Sequence[str], seed: int) -> list[str]:
    """In an endless order, in which a task comes again only when all have come."""
    found = [divmod(place, len(task_ids)) for place in places]
    orders = {
        epoch: random.Random(f"{seed} {epoch}").sample(task_ids, len(task_ids))
        for epoch in {epoch for epoch, _ in found}
    }
    return [orders[epoch][place] for epoch, place in found]


def tasks_of(step: int, task_ids: Sequence[str], count: int, seed: int) -> list[str]:
    return tasks_at(range(step * count, (step + 1) * count), task_ids, seed)


def held_out_options(options: Mapping[str, Any]) -> dict[str, Any]:
    if (split := str(options.get("split", "train")).lower()) in ("test", "all"):
        raise ValueError(
            f"Held-out scores come from the test split, and split={split} trains on that. Leave "
            "out the split or --eval-every."
        )
    return {**options, "split": "test"}
