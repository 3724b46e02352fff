"""Paired scores: what one strategy gains over another on the same tasks and seeds."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import comb
from statistics import NormalDist, fmean
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.harness.metrics.failure_attribution import FAILURES
from memgym_envs.harness.metrics.refusals import Refusals
from memgym_envs.harness.runs import Episode
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.memory_spaces.strategies.reporting import DESCRIPTIONS
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.stats import mean, t_quantile

BOOTSTRAPS = 4000

Pairs = dict[tuple[str, int], Episode]


class Gain(NamedTuple):
    gain: float | None = None
    gain_ci: list[float] | None = None
    detectable_gain: float | None = None  # the least that would be found four times in five


def paired_gain(ours: Pairs, theirs: Pairs) -> Gain:
    """The mean difference over tasks and its 95% interval, which needs two tasks."""
    by_task, scores = defaultdict(list), [0.0, 1.0]
    for key in sorted(ours.keys() & theirs.keys()):
        by_task[key[0]].append(ours[key]["score"] - theirs[key]["score"])
        scores += (ours[key]["score"], theirs[key]["score"])
    gains = np.array([fmean(differences) for differences in by_task.values()])
    if (tasks := len(gains)) < 2:
        return Gain(float(gains[0]) if tasks else None)
    gain, t = float(gains.mean()), t_quantile(0.975, tasks - 1)
    values, counts = np.unique(gains, return_counts=True)
    widest = max(scores) - min(scores)
    if len(values) == 1:
        # A bootstrap sees no doubt here. But this share of tasks could differ, and all be missed.
        unseen = 0 if ours is theirs else widest * (1 - 0.025 ** (1 / tasks))
        return Gain(gain, [max(gain - unseen, -widest), min(gain + unseen, widest)])
    means = np.random.default_rng(0).multinomial(tasks, counts / tasks, BOOTSTRAPS) @ values / tasks
    # A percentile interval is too narrow on few tasks, by the ratio that Student's t corrects.
    widening = t / NormalDist().inv_cdf(0.975) * np.sqrt(tasks / (tasks - 1))
    edges = gain + widening * (np.percentile(means, [2.5, 97.5]) - gain)
    detectable = (t + t_quantile(0.8, tasks - 1)) * gains.std(ddof=1) / np.sqrt(tasks)
    return Gain(gain, np.clip(edges, -widest, widest).tolist(), float(detectable))


def pass_k(episodes: Iterable[Episode]) -> list[float]:
    """For k from 1: the chance that k runs of one task all score in full, averaged over tasks."""
    runs = defaultdict(list)
    for episode in episodes:
        runs[episode["task_id"]].append(episode["score"] >= 1 - 1e-9)
    return [
        fmean(comb(sum(passed), k) / comb(len(passed), k) for passed in runs.values())
        for k in range(1, 1 + min(map(len, runs.values()), default=0))
    ]


def mean_figures(figures: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """As `Track.figures` promises."""

    def combined(given: Iterable[Any]) -> Any:
        values = [value for value in given if value is not None]
        if values and isinstance(values[0], str):
            return dict(Counter(values))
        if values and isinstance(values[0], list | tuple):
            return [combined(column) for column in itertools.zip_longest(*values)]
        return mean(values)

    names = dict.fromkeys(name for each in figures for name in each)
    return {name: combined(each.get(name) for each in figures) for name in names}


def total_usage(episodes: Iterable[Episode]) -> dict[str, dict[str, int]]:
    total: dict[str, Counter[str]] = defaultdict(Counter)
    for episode in episodes:
        for role, counts in episode.get("usage", {}).items():
            total[role].update(counts)
    return {role: dict(counts) for role, counts in sorted(total.items())}


def _scored(episodes: Sequence[Episode], again: bool = False) -> dict[str, Pairs]:
    chosen = [episode for episode in episodes if episode.get("again", False) == again]
    scored: dict[str, Pairs] = {episode["strategy"]: {} for episode in chosen}
    for episode in chosen:
        if episode["end_reason"] not in INFRASTRUCTURE_ENDINGS:
            scored[episode["strategy"]][episode["task_id"], episode["seed"]] = episode
    return scored


def _place(episodes: Sequence[Episode]) -> dict[str, Any]:
    budget = next(filter(None, (episode.get("budget") for episode in episodes)), None)
    return {"env": episodes[0]["env"], "budget": budget}


def summarise(episodes: Sequence[Episode], again: bool = False) -> list[dict[str, Any]]:
    """One row for each strategy, from the episodes of one environment and budget.

    With `again`, the rows are those of second runs, each against its strategy's first.
    """
    first = _scored(episodes)
    ceiling, ceiling_ci, _ = paired_gain(first["full"], first["none"])
    binds = ceiling_ci is not None and not ceiling_ci[0] <= 0 <= ceiling_ci[1]
    rows = []
    for strategy, pairs in (_scored(episodes, again) if again else first).items():
        own = [e for e in episodes if (e["strategy"], e.get("again", False)) == (strategy, again)]
        kept = list(pairs.values())
        paired = paired_gain(pairs, first[strategy if again else "none"])
        has_share = binds and ceiling and paired.gain is not None
        rows.append(
            {
                **_place(episodes),
                "strategy": strategy,
                "memory_budget": own[0].get("memory_budget"),
                "reasoner": own[0]["reasoner"],
                **{name: own[0].get(name) for name in DESCRIPTIONS},
                **{name: _digest(own, name) for name in ("task_digest", "prompt_digest")},
                "episodes": len(kept),
                "lost_episodes": len(own) - len(kept),
                "score": mean(episode["score"] for episode in kept),
                **paired._asdict(),
                "memory_binds": binds,
                "memory_score": (paired.gain or 0) / (ceiling or 1) if has_share else None,
                "pass_k": pass_k(kept),
                "figures": mean_figures([episode.get("figures", {}) for episode in kept]),
                **_costs(kept),
                "usage": total_usage(own),
            }
        )
    return rows


def _digest(episodes: Sequence[Episode], name: str) -> str | None:
    digests = [episode.get(name) for episode in episodes]
    return data_digest(digests) if all(digests) else None


def _costs(episodes: Sequence[Episode]) -> dict[str, Any]:
    averaged = ("steps", "shared_steps", "tokens", "writer_tokens", "index_tokens")
    uncounted = any(episode.get("uncounted") for episode in episodes)
    attributed = any(episode.get("failures") for episode in episodes)
    failures = [e["failures"] or {} for e in episodes if attributed and "failures" in e]
    return {
        **{name: mean(each.get(name, 0) for each in episodes) for name in averaged},
        "cost": mean(each["tokens"] + each.get("writer_tokens", 0) for each in episodes),
        **({"writer_tokens": None, "cost": None} if uncounted else {}),
        "events": mean(len(each["p_safe"]) for each in episodes),
        "p_safe": mean(p for each in episodes for p in each["p_safe"]),
        "in_view": mean(p for e in episodes if (p := e.get("in_view")) is not None),
        **{name: mean(each.get(name, 0) for each in failures) for name in FAILURES},
        **Refusals.total(episodes),
        "stalled": sum(each["end_reason"] == "memory_step_limit" for each in episodes),
        **{n: sum(each.get(n, 0) for each in episodes) for n in ("writer_fallbacks", "overflows")},
    }


def comparisons(episodes: Sequence[Episode]) -> list[dict[str, Any]]:
    """The gain of each strategy over each earlier one."""
    scored = _scored(episodes)
    return [
        {**_place(episodes), "strategy": ours, "baseline": theirs}
        | paired_gain(scored[ours], scored[theirs])._asdict()
        for theirs, ours in itertools.combinations(scored, 2)
    ]
