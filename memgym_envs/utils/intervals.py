"""Intervals for the mean of bounded values, which hold their level at every sample size.

Each end is Gaffke's bound: add the worst possible value to the sample, weigh all the values by a
flat Dirichlet draw, and take a quantile of the weighted mean. On zeros and ones that is the
Clopper-Pearson bound, and on wins, ties and losses it passes zero just when the exact sign test
rejects. docs/reference/statistics.md gives the reasons for this choice.
"""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean, pstdev
from typing import Any

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]  # the least and the most that a value can be

SHARE: Range = (0.0, 1.0)
RISK = 0.05
POWER = 0.8

_MOST_VALUES = 256
_NORMAL = NormalDist()


def mean_interval(values: Sequence[float], limits: Range, risk: float = RISK) -> list[float] | None:
    """For the mean of independent values within `limits`. Each end is wrong `risk / 2` of the time
    at most. None for fewer than two values, or an infinite limit, where nothing valid can be said.
    """
    least, most = limits
    if len(values) < 2 or not math.isfinite(width := most - least):
        return None
    shares, counts = _tally(np.clip((np.asarray(values, float) - least) / width, 0, 1))
    low, high = (_lower_bound(each, counts, risk / 2) for each in (shares, 1 - shares))
    return [round(least + width * low, 12), round(most - width * high, 12)]


def is_established(interval: Sequence[float] | None) -> bool:
    """The only test of a difference, so that no verdict can disagree with its interval."""
    return interval is not None and not interval[0] <= 0 <= interval[1]


def verdict(interval: Sequence[float] | None, risk: float | None) -> dict[str, float | None]:
    """The fields that stand beside a gain's interval in any results."""
    level = None if risk is None else 1 - risk
    return {"gain_level": level, "established": is_established(interval)}


def fewest_tasks(risk: float) -> int:
    """With fewer, even winning them all is too likely to be luck."""
    return math.floor(math.log2(2 / risk)) + 1


def detectable(differences: Sequence[float], widest: float, risk: float = RISK) -> float | None:
    """About the smallest mean difference whose interval would lie above zero four times in five.

    The gain is taken to come in the way that is hardest to detect, as a share of the values going
    to `widest`, while the others vary as these do. None if no gain would do.
    """
    size, spread = len(differences), pstdev(differences) / widest

    def excess(share: float) -> float:
        error = math.sqrt((1 - share) * (spread**2 + share) / size)
        unlucky = max(share - _NORMAL.inv_cdf(POWER) * error, 0)
        counts = np.array([1, size * (1 - unlucky) / 2, size * (1 - unlucky) / 2, size * unlucky])
        return _surprise(np.array([-1, -spread, spread, 1]), counts, risk / 2)

    if size < fewest_tasks(risk):
        return None
    top = min(1, 8 * spread / math.sqrt(size) + 40 / size)
    return round(widest * _root(excess, 0, top), 6)


def _tally(shares: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Very many values are each split between two points of a grid, which keeps their mean and
    adds a trace of spread.
    """
    values, counts = np.unique(shares.round(12), return_counts=True)
    if len(values) <= _MOST_VALUES:
        return values, counts
    places = (values - values[0]) / (values[-1] - values[0]) * (_MOST_VALUES - 1)
    below = np.minimum(places.astype(int), _MOST_VALUES - 2)
    upper = counts * (places - below)
    split = np.bincount(np.r_[below, below + 1], np.r_[counts - upper, upper], _MOST_VALUES)
    return np.linspace(values[0], values[-1], _MOST_VALUES), split


def _lower_bound(shares: NDArray[Any], counts: NDArray[Any], tail: float) -> float:
    values, weights = np.append(shares, 0), np.append(counts, 1)
    total = weights.sum()
    if not (middle := values @ weights / total):
        return 0.0
    spread = math.sqrt((values - middle) ** 2 @ weights / total / (total + 1))
    # The weighted mean has a log-concave density, whose tails are no heavier than this.
    start = max(middle - spread * (1 - math.log(tail)), 0)
    found = _root(lambda bound: _surprise(values - bound, weights, tail), start, middle)
    return math.floor(found * 1e7) / 1e7  # outwards, and the same on every machine


def _surprise(values: NDArray[Any], counts: NDArray[Any], tail: float) -> float:
    """Zero where the weighted mean is negative with the chance `tail`, and nearly linear."""
    chance = min(max(_chance_negative(values, counts), 1e-10), 1 - 1e-10)
    return _NORMAL.inv_cdf(chance) - _NORMAL.inv_cdf(tail)


def _chance_negative(values: NDArray[Any], counts: NDArray[Any]) -> float:
    """Of the sum of each value times a Gamma(count) draw, by Gil-Pelaez's inversion formula."""
    scaled = values / math.sqrt(values**2 @ counts)
    if abs(lead := scaled @ counts) > 16:  # too many waves to integrate, and no doubt is left
        return float(lead < 0)

    def log_size(nodes: NDArray[Any]) -> Any:
        return -0.5 * np.log1p(np.outer(nodes, scaled) ** 2) @ counts

    # On this scale the trapezoid rule converges geometrically. More values make faster waves.
    end = 1 + np.count_nonzero(log_size(np.exp(np.arange(1, 26))) > -26)
    step = 1 / max(12, 2 * math.sqrt(counts.sum()))
    places = np.arange(-3.5, end + 0.5, step)
    nodes, weights = np.exp(places - np.exp(-places)), step * (1 + np.exp(-places))
    waves = np.sin(np.arctan(np.outer(nodes, scaled)) @ counts) * np.exp(log_size(nodes))
    return float(0.5 - waves @ weights / math.pi)


def _root(function: Callable[[float], float], a: float, b: float) -> float:
    """Between two points where its signs differ, by the Illinois method."""
    at_a, at_b = function(a), function(b)
    while abs(at_b) > 1e-8 and abs(b - a) > 1e-11:
        c = b - at_b * (b - a) / (at_b - at_a)
        at_c = function(c)
        a, at_a = (b, at_b) if at_c * at_b < 0 else (a, at_a / 2)
        b, at_b = c, at_c
    return b


def covering(limits: Range, values: Sequence[float]) -> Range:
    """`limits`, widened for any values that lie outside them by more than rounding."""
    least, most = min(values, default=limits[0]), max(values, default=limits[1])
    return (
        least if least < limits[0] - 1e-9 else limits[0],
        most if most > limits[1] + 1e-9 else limits[1],
    )


def stratified_interval(
    strata: Sequence[tuple[Sequence[float], Range]], risk: float = RISK
) -> list[float] | None:
    """For the mean of the strata's means, where each stratum has values and limits of its own.

    The values are pooled, each stretched about the middle of its limits by its stratum's weight.
    """
    size = sum(len(values) for values, _ in strata)
    least, most = (fmean(limits[side] for _, limits in strata) for side in (0, 1))
    pooled, reach = list[float](), 0.0
    for values, (low, high) in strata:
        weight = size / len(strata) / len(values)
        pooled += (weight * (value - (low + high) / 2) for value in values)
        reach = max(reach, weight * (high - low) / 2)
    if (found := mean_interval(pooled, (-reach, reach), risk)) is None:
        return None
    return [min(max((least + most) / 2 + edge, least), most) for edge in found]
