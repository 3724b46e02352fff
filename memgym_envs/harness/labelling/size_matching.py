"""Pairing harmful rows with safe ones of the same size, so that size tells nothing."""

import math
from collections.abc import Sequence

from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.rows import Row

WIDEST_RATIO = 1.5


def _size(row: Row) -> float:
    """The log of the share of the text that went."""
    before, after = (sum(len(text_of(message)) for message in side) for side in row.pair)
    return math.log(max(before - after, 1) / max(before, 1))


def matched(rows: Sequence[Row]) -> list[Row]:
    """The closest pairs first. A row that finds no partner is left out."""
    sizes = list(map(_size, rows))
    harmful, safe = ([n for n, row in enumerate(rows) if row.harmful == h] for h in (True, False))
    taken: set[int] = set()
    for gap, one, other in sorted((abs(sizes[a] - sizes[b]), a, b) for a in harmful for b in safe):
        if gap <= math.log(WIDEST_RATIO) and not taken & {one, other}:
            taken |= {one, other}
    return [rows[number] for number in sorted(taken)]
