"""A replay's intervals. They are over tasks, since neither the values that one episode uses nor
the runs of one task are independent.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from memgym_envs.harness.answer import REFERENCES
from memgym_envs.harness.bench.scores import Pairs, paired_gain, risk_between, task_means
from memgym_envs.utils.intervals import SHARE, mean_interval, verdict
from memgym_envs.utils.stats import mean

_Result = Mapping[str, Any]


def with_intervals(results: _Result) -> dict[str, Any]:
    """With more fields in each row, and the `comparisons` between any two strategies."""
    rows, comparisons = [], list[dict[str, Any]]()
    for env in dict.fromkeys(row["env"] for row in results["rows"]):
        named = {row["strategy"]: row for row in results["rows"] if row["env"] == env}
        played = {
            name: [e for e in results["episodes"] if (e["env"], e["strategy"]) == (env, name)]
            for name in named
        }
        shares = {name: _in_sight(own) for name, own in played.items()}
        baseline = next((name for name in ("none", "recorded") if name in named), None)
        for name, row in named.items():
            by_task = [(task, each["score"]) for (task, _), each in shares[name].items()]
            rows.append(
                {**row, "tasks": len(dict(by_task)), **_over_tasks("in_sight", by_task)}
                | _gain(shares, name, baseline if len(named) > 1 else None)
                | _divergence(played[name])
            )
        comparisons += (
            {"env": env, "strategy": ours, **_gain(shares, ours, theirs)}
            for theirs, ours in itertools.combinations(named, 2)
        )
    return {**results, "rows": rows, "comparisons": comparisons}


def _in_sight(episodes: Iterable[_Result]) -> Pairs:
    return {
        (each["task_id"], each["number"]): {"score": 1 - len(each["lost"]) / each["evidence_used"]}
        for each in episodes
        if each["evidence_used"]
    }


def _over_tasks(name: str, values: Iterable[tuple[str, float]]) -> dict[str, Any]:
    means = task_means(values)
    return {name: mean(means), f"{name}_ci": mean_interval(means, SHARE)}


def _gain(shares: Mapping[str, Pairs], ours: str, theirs: str | None) -> dict[str, Any]:
    gain = interval = risk = None
    if theirs:
        risk = risk_between(ours, theirs, shares, REFERENCES)
        gain, interval, _ = paired_gain(shares[ours], shares[theirs], SHARE, risk)
    return {"baseline": theirs, "gain": gain, "gain_ci": interval, **verdict(interval, risk)}


def _divergence(episodes: Sequence[_Result]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in ("diverged", "control_diverged") if any("judged" in e for e in episodes) else ():
        verdicts = ((e["task_id"], each) for e in episodes for each in e.get("judged", ()))
        found |= _over_tasks(name, [(task, each[name]) for task, each in verdicts if name in each])
    return found
