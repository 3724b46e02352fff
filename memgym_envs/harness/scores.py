"""Paired scores: what a strategy gains over `none` on the same tasks and seeds."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from memgym_envs.harness.runs import Episode
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS

BOOTSTRAPS = 4000

Pairs = dict[tuple[str, int], Episode]


def paired_gain(ours: Pairs, theirs: Pairs) -> tuple[float | None, list[float] | None]:
    """The mean difference over tasks and its 95% bootstrap interval, which needs two tasks."""
    by_task = defaultdict(list)
    for key in sorted(ours.keys() & theirs.keys()):
        by_task[key[0]].append(ours[key]["score"] - theirs[key]["score"])
    gains = np.array([fmean(differences) for differences in by_task.values()])
    if len(gains) < 2:
        return (float(gains[0]) if len(gains) else None), None
    means = np.random.default_rng(0).choice(gains, (BOOTSTRAPS, len(gains))).mean(axis=1)
    return float(gains.mean()), [float(edge) for edge in np.percentile(means, [2.5, 97.5])]


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def summarise(episodes: Sequence[Episode]) -> list[dict[str, Any]]:
    """One row for each strategy, from the episodes of one environment."""
    scored: dict[str, Pairs] = {episode["strategy"]: {} for episode in episodes}
    for episode in episodes:
        if episode["end_reason"] not in INFRASTRUCTURE_ENDINGS:
            scored[episode["strategy"]][episode["task_id"], episode["seed"]] = episode
    ceiling, ceiling_ci = paired_gain(scored["full"], scored["none"])
    binds = ceiling_ci is not None and not ceiling_ci[0] <= 0 <= ceiling_ci[1]
    rows = []
    for strategy, pairs in scored.items():
        kept = list(pairs.values())
        gain, interval = paired_gain(pairs, scored["none"])
        rows.append(
            {
                "env": episodes[0]["env"],
                "strategy": strategy,
                "reasoner": episodes[0]["reasoner"],
                "episodes": len(kept),
                "lost_episodes": sum(each["strategy"] == strategy for each in episodes) - len(kept),
                "score": _mean([episode["score"] for episode in kept]),
                "gain": gain,
                "gain_ci": interval,
                "memory_binds": binds,
                "memory_score": gain / ceiling if binds and ceiling and gain is not None else None,
                "steps": _mean([episode["steps"] for episode in kept]),
                "tokens": _mean([episode["tokens"] for episode in kept]),
                "events": _mean([len(episode["p_safe"]) for episode in kept]),
                "p_safe": _mean([p for episode in kept for p in episode["p_safe"]]),
            }
        )
    return rows
