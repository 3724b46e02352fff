"""Which rows a model learns from."""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeVar

from memgym_envs.rm.rows import WRITTEN, Row, in_split

Item = TypeVar("Item")


class TrainingSet(NamedTuple):
    train: list[Row]
    calibration: list[Row]


def sample(rows: Sequence[Item], limit: int | None, seed: int = 0) -> list[Item]:
    """At most `limit` of them, in their own order."""
    if limit is None or limit >= len(rows):
        return list(rows)
    return [rows[place] for place in sorted(random.Random(seed).sample(range(len(rows)), limit))]


def evened(rows: Sequence[Row]) -> list[Row]:
    """A written summary has more bad edits than faithful ones. Here the faithful ones repeat
    until they are as many, so that a summary is not suspect for being one."""
    counts = Counter(row.harmful for row in rows if row.kind == WRITTEN)
    repeats = max(round(counts[True] / (counts[False] or 1)), 1)
    return [
        row
        for row in rows
        for _ in range(repeats if row.kind == WRITTEN and not row.harmful else 1)
    ]


def short_name(source: str) -> str:
    return source.rpartition("/")[2].lower().partition("-v")[0]


def choose_training_set(
    rows: Sequence[Row], tracks: Collection[str] = (), strategies: Collection[str] = ()
) -> TrainingSet:
    """Without the test split, and without the tracks and the strategies that are held out."""
    sources, methods = {short_name(name) for name in tracks}, {name.lower() for name in strategies}
    known = {short_name(row.source) for row in rows}, {row.method.lower() for row in rows}
    for named, present in zip((sources, methods), known, strict=True):
        if unknown := sorted(named - present):
            raise ValueError(f"No row is of {unknown[0]!r}. Use: {', '.join(sorted(present))}.")
    kept = [
        r for r in rows if short_name(r.source) not in sources and r.method.lower() not in methods
    ]
    training_set = TrainingSet(in_split(kept, "train"), in_split(kept, "calibration"))
    for split, own in training_set._asdict().items():
        if len({row.harmful for row in own}) < 2:
            raise ValueError(
                f"The {split} split needs safe and harmful rows, and has {len(own)} rows, "
                f"{sum(row.harmful for row in own)} of them harmful. Label more tasks."
            )
    return training_set
