"""How far a ranking of assistants moves between two ways of scoring them."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

_DIGITS = 9  # scores that differ only by rounding are a tie


def ranks(scores: Mapping[str, float]) -> dict[str, int]:
    """From 1 for the best. Equals share the better rank."""
    return {
        name: 1 + sum(round(other - score, _DIGITS) > 0 for other in scores.values())
        for name, score in scores.items()
    }


def ranking_shift(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, Any]:
    """Kendall's tau-b is None where either ranking is all ties."""
    gaps = {
        (a, b): (first[a] - first[b], second[a] - second[b])
        for a, b in itertools.combinations(first, 2)
    }
    swapped = [list(pair) for pair, (before, after) in gaps.items() if before * after < 0]
    agreeing = sum(before * after > 0 for before, after in gaps.values())
    untied = math.prod(sum(bool(gap[side]) for gap in gaps.values()) for side in (0, 1))
    return {
        "kendall_tau": (agreeing - len(swapped)) / math.sqrt(untied) if untied else None,
        "pairs": len(gaps),
        "swapped": swapped,
        "largest_move": max((abs(first[name] - second[name]) for name in first), default=0),
    }
