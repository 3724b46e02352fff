"""Paired scores: what one strategy gains over another on the same tasks and seeds."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from math import comb, isfinite
from statistics import fmean
from typing import Any, NamedTuple

from memgym_envs.harness.metrics.failure_attribution import FAILURES
from memgym_envs.harness.metrics.refusals import Refusals
from memgym_envs.harness.runs import Episode
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.memory_spaces.strategies.reporting import DESCRIPTIONS
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.intervals import (
    RISK,
    SHARE,
    Range,
    covering,
    detectable,
    is_established,
    mean_interval,
    verdict,
)
from memgym_envs.utils.stats import mean

BASELINES = ("none", "full")

Pairs = dict[tuple[str, int], Episode]


class Gain(NamedTuple):
    gain: float | None = None
    gain_ci: list[float] | None = None
    detectable_gain: float | None = None  # the least that would be found four times in five


def task_means(values: Iterable[tuple[Any, float]]) -> list[float]:
    """From pairs of a task and a value. Runs of a task are not independent, so it counts once."""
    by_task = defaultdict(list)
    for task, value in values:
        by_task[task].append(value)
    return list(map(fmean, by_task.values()))


def differences(ours: Pairs, theirs: Pairs) -> list[float]:
    """One for each task that both played."""
    shared = (key for key in ours if key in theirs)
    return task_means((key[0], ours[key]["score"] - theirs[key]["score"]) for key in shared)


def paired_gain(ours: Pairs, theirs: Pairs, limits: Range = SHARE, risk: float = RISK) -> Gain:
    """The mean difference over tasks. Its interval needs two tasks, and scores within limits."""
    gains = differences(ours, theirs)
    least, most = _limits((ours, theirs), limits)
    if not (interval := mean_interval(gains, (least - most, most - least), risk)):
        return Gain(mean(gains))
    if ours is theirs:
        return Gain(0.0, [0.0, 0.0])
    return Gain(fmean(gains), interval, detectable(gains, most - least, risk))


def risk_between(
    ours: str, theirs: str, played: Iterable[str], references: Container[str] = BASELINES
) -> float:
    """The strategies share the 5%, so that what is said of the best allows for its being picked.

    `full` over `none` is one question, which is asked whatever else plays.
    """
    if ours in references and theirs in references:
        return RISK
    return RISK / sum(name not in references for name in played)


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


def _limits(sides: Iterable[Pairs], declared: Range) -> Range:
    return covering(declared, [e["score"] for pairs in sides for e in pairs.values()])


def summarise(
    episodes: Sequence[Episode], again: bool = False, declared: Range = SHARE
) -> list[dict[str, Any]]:
    """One row for each strategy, from the episodes of one environment and budget.

    With `again`, the rows are those of second runs, each against its strategy's first.
    `declared` is the track's `score_range`.
    """
    first = _scored(episodes)
    limits = _limits(first.values(), declared)
    ceiling, ceiling_ci, _ = paired_gain(first["full"], first["none"], limits)
    binds = is_established(ceiling_ci) and (ceiling or 0) > 0
    rows = []
    for strategy, pairs in (_scored(episodes, again) if again else first).items():
        own = [e for e in episodes if (e["strategy"], e.get("again", False)) == (strategy, again)]
        kept, risk = list(pairs.values()), risk_between(strategy, "none", first)
        paired = paired_gain(pairs, first[strategy if again else "none"], limits, risk)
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
                "tasks": len({task for task, _ in pairs}),
                **paired._asdict(),
                **verdict(paired.gain_ci, risk),
                "score_range": list(limits) if isfinite(limits[1] - limits[0]) else None,
                "range_assumed": limits != tuple(declared),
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
        # The first release stored each event's score, and no count.
        "events": mean(each.get("events", len(each["p_safe"])) for each in episodes),
        "p_safe": mean(p for each in episodes for p in each["p_safe"]),
        "in_view": mean(p for e in episodes if (p := e.get("in_view")) is not None),
        **{name: mean(each.get(name, 0) for each in failures) for name in FAILURES},
        **Refusals.total(episodes),
        "stalled": sum(each["end_reason"] == "memory_step_limit" for each in episodes),
        **{n: sum(each.get(n, 0) for each in episodes) for n in ("writer_fallbacks", "overflows")},
    }


def comparisons(episodes: Sequence[Episode], declared: Range = SHARE) -> list[dict[str, Any]]:
    """The gain of each strategy over each earlier one."""
    scored = _scored(episodes)
    limits, found = _limits(scored.values(), declared), []
    for theirs, ours in itertools.combinations(scored, 2):
        risk = risk_between(ours, theirs, scored)
        paired = paired_gain(scored[ours], scored[theirs], limits, risk)
        found.append(
            {**_place(episodes), "strategy": ours, "baseline": theirs, **paired._asdict()}
            | verdict(paired.gain_ci, risk)
        )
    return found


def tables_of(groups: Sequence[Sequence[Episode]], ranges: Mapping[str, Range]) -> dict[str, Any]:
    """The `rows`, `noise` and `comparisons` of results, from each environment and budget."""
    ranged = [(group, ranges.get(group[0]["env"], SHARE)) for group in groups]
    return {
        "rows": [row for group, own in ranged for row in summarise(group, False, own)],
        "noise": [row for group, own in ranged for row in summarise(group, True, own)],
        "comparisons": [pair for group, own in ranged for pair in comparisons(group, own)],
    }
