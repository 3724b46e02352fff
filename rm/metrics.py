"""Judging a scorer, beside the baselines that it has to beat."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from memgym_envs.memory_spaces.extras import require
from memgym_envs.memory_spaces.literals import VALUE_SHAPES, literals
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.lite import Array
from memgym_envs.rm.rows import Row

BOOTSTRAPS = 300


def baselines(row: Row) -> dict[str, float]:
    before, after = ("\n".join(map(text_of, side)) for side in (row.before, row.after))
    kept = literals(after)
    lost = [shape for name, shape in literals(before).items() if name not in kept]
    return {
        "share_dropped": 1 - len(after) / max(len(before), 1),
        "lost_literals": len(lost),
        "lost_values": sum(shape in VALUE_SHAPES for shape in lost),
    }


def calibration_error(p_harmful: Array, harmful: Array, bins: int = 10) -> float:
    """Expected calibration error over bins of equal mass."""
    parts = np.array_split(np.argsort(p_harmful), bins)
    return float(sum(abs((p_harmful[part] - harmful[part]).sum()) for part in parts) / len(harmful))


def evaluate(rows: Sequence[Row], p_safe: Array) -> dict[str, Any]:
    """AUROCs and calibration. The intervals are 95%, from resampling whole tasks."""
    auroc = require("sklearn.metrics", "rm").roc_auc_score
    harmful = np.array([row.harmful for row in rows], dtype=np.float64)
    tasks = np.array([row.task for row in rows])
    members = [np.flatnonzero(tasks == task) for task in np.unique(tasks)]
    report: dict[str, Any] = {
        "rows": len(rows),
        "tasks": len(members),
        "harmful": float(harmful.mean()),
        "ece": calibration_error(1 - p_safe, harmful),
    }
    if not 0 < harmful.mean() < 1:
        return report
    simple = [baselines(row) for row in rows]
    others = {name: np.array([each[name] for each in simple]) for name in simple[0]}
    report["auroc"] = float(auroc(harmful, -p_safe))
    report["baselines"] = {name: float(auroc(harmful, risk)) for name, risk in others.items()}
    best = others[max(others, key=report["baselines"].get)]

    random = np.random.default_rng(0)
    draws = []
    for _ in range(BOOTSTRAPS):
        chosen = np.concatenate(
            [members[n] for n in random.integers(len(members), size=len(members))]
        )
        if 0 < harmful[chosen].mean() < 1:
            ours = auroc(harmful[chosen], -p_safe[chosen])
            draws.append((ours, ours - auroc(harmful[chosen], best[chosen])))
    report["auroc_ci"], report["lead_ci"] = np.percentile(draws, [2.5, 97.5], axis=0).T.tolist()
    return report
