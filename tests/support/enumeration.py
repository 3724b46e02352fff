"""Exact coverage: every sample of a size from a few values, weighed by its multinomial chance."""

import itertools

import numpy as np
from scipy import special


def compositions(total, parts):
    """Every way to write `total` as an ordered sum of `parts` counts."""
    cuts = itertools.combinations_with_replacement(range(total + 1), parts - 1)
    return np.array([np.diff([0, *each, total]) for each in cuts])


def chances(samples, laws):
    """A row for each law, which gives each value's chance, and a column for each sample."""
    ways = special.gammaln(samples.sum(1) + 1) - special.gammaln(samples + 1).sum(1)
    return np.exp(ways + np.log(np.maximum(laws, 1e-300)) @ samples.T)


def laws_on(parts, steps):
    """An even grid, and one that is crowded towards rare values."""
    even = compositions(steps, parts) / steps
    return np.vstack([even, even**3 / (even**3).sum(1, keepdims=True)])


def intervals_of(method, support, size):
    samples = compositions(size, len(support))
    return samples, np.array([method(np.repeat(support, each).tolist()) for each in samples])


def worst_misses(samples, intervals, support, laws):
    """The largest chance that the mean is below the interval, above it, and either."""
    means, weights = (laws @ np.array(support))[:, None], chances(samples, laws)
    below = (weights * (means < intervals[:, 0] - 1e-12)).sum(1)
    above = (weights * (means > intervals[:, 1] + 1e-12)).sum(1)
    return below.max(), above.max(), (below + above).max()
