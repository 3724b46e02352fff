"""Judging a scorer, beside the baselines that it has to beat."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memgym_envs.memory_spaces.literals import VALUE_SHAPES, literals
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.calibration import Array
from memgym_envs.rm.rows import Row
from memgym_envs.utils.stats import mean_ranks

BOOTSTRAPS = 300
SHUFFLES = 20
_literals = functools.lru_cache(maxsize=4096)(literals)


def baselines(row: Row) -> dict[str, float]:
    before, after = ([text_of(message) for message in side] for side in row.pair)
    kept = set(after)
    lost = {k: v for text in before if text not in kept for k, v in _literals(text).items()}
    names = set(lost).difference(*map(_literals, kept))
    return {
        "share_dropped": 1 - len("\n".join(after)) / max(len("\n".join(before)), 1),
        "lost_literals": len(names),
        "lost_values": sum(lost[name] in VALUE_SHAPES for name in names),
    }


def auroc(harmful: Array, risk: Array) -> float:
    count = harmful.sum()
    beaten = mean_ranks(risk) @ harmful - count * (count + 1) / 2
    return float(beaten / (count * (len(harmful) - count)))


def equal_bins(p_harmful: Array, bins: int = 10) -> list[NDArray[np.intp]]:
    """Places, in bins of equal mass."""
    parts = np.array_split(np.argsort(p_harmful, kind="stable"), bins)
    return [part for part in parts if len(part)]


def calibration_error(p_harmful: Array, harmful: Array, bins: int = 10) -> float:
    """Expected calibration error over bins of equal mass."""
    parts = equal_bins(p_harmful, bins)
    return float(sum(abs((p_harmful[part] - harmful[part]).sum()) for part in parts) / len(harmful))


def _members(names: Sequence[str]) -> list[NDArray[np.intp]]:
    _, places, counts = np.unique(names, return_inverse=True, return_counts=True)
    return np.split(np.argsort(places, kind="stable"), np.cumsum(counts)[:-1])


def _shuffled(harmful: Array, risk: Array, sources: Sequence[str]) -> float:
    """The AUROC that is left when labels change places within each source: what a scorer gets
    for telling the sources apart, and nothing else."""
    random, labels, parts, found = np.random.default_rng(0), harmful.copy(), _members(sources), []
    for _ in range(SHUFFLES):
        for part in parts:
            labels[part] = random.permutation(labels[part])
        found.append(auroc(labels, risk))
    return float(np.mean(found))


def figures(
    harmful: Array,
    p_safe: Array,
    tasks: Sequence[str],
    sources: Sequence[str],
    others: Mapping[str, Array],
) -> dict[str, Any]:
    """`others` are the baselines' risks. The intervals are 95%, from resampling whole tasks."""
    members, has_both = _members(tasks), 0 < harmful.mean() < 1
    report: dict[str, Any] = {"rows": len(harmful), "tasks": len(members)}
    report["harmful"] = float(harmful.mean())
    if has_both:
        report["baselines"] = {name: auroc(harmful, risk) for name, risk in others.items()}
        best = others[max(others, key=report["baselines"].get)]
        report["baselines"]["shuffled_labels"] = _shuffled(harmful, -p_safe, sources)

    def measured(places: NDArray[np.intp]) -> dict[str, float]:
        labels, risk = harmful[places], 1 - p_safe[places]
        found = {
            "ece": calibration_error(risk, labels),
            "brier": float(np.mean((risk - labels) ** 2)),
        }
        if has_both and 0 < labels.mean() < 1:
            found["auroc"] = auroc(labels, -p_safe[places])
            found["lead"] = found["auroc"] - auroc(labels, best[places])
        return found

    random = np.random.default_rng(0)
    chosen = random.integers(len(members), size=(BOOTSTRAPS * (len(members) > 1), len(members)))
    draws = [measured(np.concatenate([members[n] for n in each])) for each in chosen]
    for name, value in measured(np.arange(len(harmful))).items():
        report[name] = value
        if values := [draw[name] for draw in draws if name in draw]:
            report[f"{name}_ci"] = np.percentile(values, [2.5, 97.5]).tolist()
    return report


def evaluate(rows: Sequence[Row], p_safe: Array) -> dict[str, Any]:
    """AUROC, ECE and Brier score. `lead` is the AUROC over the best baseline's."""
    simple = [baselines(row) for row in rows]
    others = {name: np.array([each[name] for each in simple]) for name in simple[0]}
    harmful = np.array([row.harmful for row in rows], dtype=np.float64)
    return figures(harmful, p_safe, [r.group for r in rows], [r.source for r in rows], others)
