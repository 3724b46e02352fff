"""Coverage and width of 95% intervals for a gain, by enumerating every possible sample."""

import itertools
import math
import sys
from pathlib import Path

import numpy as np
from parts.report import arguments, finish
from scipy import special, stats

from memgym_envs.utils.intervals import detectable, mean_interval

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from enumeration import chances, intervals_of, laws_on, worst_misses

# The differences that a task can show, and their chances in the case whose width is reported.
CASES = {
    "pass or fail": ((-1, 0, 1), (0.1, 0.5, 0.4)),
    "shares": ((-0.25, 0.25, 0.5), (0.2, 0.5, 0.3)),
    "rare total losses": ((-1, 0.05, 0.2), (0.03, 0.47, 0.5)),
}
TAIL = 0.025


def both_ends(lower):
    return lambda values: (max(lower(np.array(values)), -1), -max(lower(-np.array(values)), -1))


def student(values):
    return values.mean() - stats.t.isf(TAIL, len(values) - 1) * stats.sem(values)


def bootstrap(values):
    """Percentiles, widened as Student's t is, with an allowance where all values are alike."""
    size, (kinds, counts) = len(values), np.unique(values, return_counts=True)
    if len(kinds) == 1:
        return kinds[0] - (1 - TAIL ** (1 / size))
    means = np.random.default_rng(0).multinomial(size, counts / size, 4000) @ kinds / size
    widening = stats.t.isf(TAIL, size - 1) / stats.norm.isf(TAIL) * math.sqrt(size / (size - 1))
    return values.mean() + widening * (np.quantile(means, TAIL) - values.mean())


def sign_flip(values):
    """Inverting the exact sign-flip test gives a quantile of the means of all subsets."""
    if not (rank := math.floor(TAIL * 2 ** len(values))):
        return -1
    kinds, counts = np.unique(values, return_counts=True)
    subsets = np.array(list(itertools.product(*map(range, counts + 1))))[1:]
    means, ways = subsets @ kinds / subsets.sum(1), special.comb(counts, subsets).prod(1)
    order = means.argsort()
    return means[order][np.searchsorted(ways[order].cumsum(), rank - 0.5)]


def betting(values):
    """A mixture of constant bets, so that the order of the tasks does not matter."""
    stakes, low, high = np.linspace(0.01, 0.99, 50)[:, None], -1 + 1e-9, values.mean() + 1e-9
    for _ in range(24):
        middle = (low + high) / 2
        wealth = (1 + stakes * (values - middle) / (middle + 1)).prod(1).mean()
        low, high = (middle, high) if wealth >= 1 / TAIL else (low, middle)
    return low - 1e-9


def unconditional(samples, ordering, support):
    """Buehler's exact bounds for paired proportions, for samples in the order of Gaffke's."""
    laws = laws_on(3, 100)
    weights, ends = chances(samples, laws), []
    for sign, statistic in ((1, ordering[:, 0]), (-1, -ordering[:, 1])):
        tails = weights @ (statistic[:, None] >= statistic)
        ends.append(sign * np.where(tails > TAIL, sign * (laws @ support)[:, None], 1).min(0))
    return np.transpose(ends)


METHODS = {
    "Gaffke": lambda values: mean_interval(values, (-1, 1)),
    **{each.__name__: both_ends(each) for each in (betting, sign_flip, student, bootstrap)},
}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2, 3, 4, 5, 6, 8, 10, 15, 20, 30])
    given = parser.parse_args()
    laws, figures = laws_on(3, 100), {}
    for (case, (support, usual)), size in itertools.product(CASES.items(), given.sizes):
        found = {name: intervals_of(method, support, size) for name, method in METHODS.items()}
        if case == "pass or fail":
            samples, ordering = found["Gaffke"]
            found["unconditional"] = samples, unconditional(samples, ordering, support)
        for name, (samples, intervals) in found.items():
            own = figures.setdefault(f"{case}, {name}", {"least coverage": 1, "width": {}})
            covered = 1 - worst_misses(samples, intervals, support, laws)[2]
            own["least coverage"] = min(own["least coverage"], round(float(covered), 4))
            width = chances(samples, np.array([usual]))[0] @ np.diff(intervals)[:, 0]
            own["width"][size] = round(float(width), 2)
    holds = all(figures[f"{case}, Gaffke"]["least coverage"] >= 0.95 for case in CASES)
    for rivals, losses in itertools.product((1, 3), (0, 0.1)):
        figures[f"detectable among {rivals}, if {losses:.0%} are won and lost by chance"] = {
            size: round(detectable(noise + [0] * (size - len(noise)), 1, 0.05 / rivals), 2)
            for size in (10, 20, 30, 50, 100, 300, 1000)
            for noise in [[1, -1] * round(losses * size)]
        }
    finish(figures, {"MemGym's interval holds the true gain in 95% of samples": holds}, given.json)


if __name__ == "__main__":
    main()
