"""Judging an episode against the others of its group."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

EPSILON = 1e-6
WHY_NOT_TO_DIVIDE = (
    "Divided by its group's deviation, a hair's difference in shaping weighs as much as a solved "
    "task."
)


def spread_of(rewards: Sequence[float | None], least_spread: float) -> float:
    """What a group's advantages are measured in."""
    valid = [each for each in rewards if each is not None]
    return max(float(np.std(valid or [0])), least_spread) + EPSILON


def group_advantages(
    rewards: Sequence[float | None], least_spread: float = 0.0
) -> NDArray[np.float64]:
    """Turn the returns of a group of episodes into advantages, as GRPO does.

    Args:
        rewards: Each episode's return. None marks an episode that was not scored, which gets the
            advantage 0 and is left out of the mean.
        least_spread: The least standard deviation to divide by, so that tiny differences stay
            small.

    Returns:
        Each return minus the group's mean, divided by the group's standard deviation.
    """
    values = np.array([np.nan if each is None else each for each in rewards], dtype=np.float64)
    valid = values[~np.isnan(values)]
    if len(valid) < 2 or valid.std() < EPSILON:
        return np.zeros(len(values))
    spread = spread_of(valid.tolist(), least_spread)
    advantages: NDArray[np.float64] = (values - valid.mean()) / spread
    return np.nan_to_num(advantages)
