"""Results that were stored with the bootstrap intervals of release 0.1.0, which do not hold."""

from collections.abc import Mapping
from typing import Any

from memgym_envs.harness.bench.scores import tables_of

RECOMPUTED = "This run was stored with intervals that were too narrow, so these are recomputed."

_IDENTITY = ("env", "budget", "strategy", "baseline")
_RENEWED = (
    *("tasks", "gain_ci", "gain_level", "established", "detectable_gain"),
    *("memory_binds", "memory_score", "score_range", "range_assumed"),
)


def is_outdated(results: Mapping[str, Any]) -> bool:
    return any("established" not in row for row in results["rows"])


def with_valid_intervals(results: Mapping[str, Any]) -> Mapping[str, Any]:
    if not is_outdated(results):
        return results
    groups = [
        [each for each in results["episodes"] if each["env"] == env and each["budget"] in budgets]
        for env, *budgets in dict.fromkeys((r["env"], r["budget"], None) for r in results["rows"])
    ]
    renewed = {}
    for name, rows in tables_of(groups, {}).items():
        fresh = {tuple(map(row.get, _IDENTITY)): row for row in rows}
        renewed[name] = [
            row | {k: v for k, v in fresh[tuple(map(row.get, _IDENTITY))].items() if k in _RENEWED}
            for row in results[name]
        ]
    return {**results, **renewed}
