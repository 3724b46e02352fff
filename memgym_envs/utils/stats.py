"""The few statistics that the standard library and numpy lack."""

import functools
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray


def mean(values: Iterable[float | None]) -> float | None:
    """Of those that are known. None if there are none."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def mean_ranks(values: NDArray[Any]) -> NDArray[Any]:
    """From 1. Equals share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: NDArray[Any] = (np.cumsum(counts) - (counts - 1) / 2)[places]
    return ranks


@functools.cache
def t_quantile(probability: float, degrees: int) -> float:
    """Student's t, whose density is a power of a cosine when t is written as a tangent."""
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return float(
        np.sqrt(degrees) * np.tan(np.interp(2 * probability - 1, mass / mass[-1], edges[1:]))
    )
