"""A scorer on test rows: apart by what it was trained on, by track and by kind of label."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.rm.calibration import Array, Flags, risk_by_coverage
from memgym_envs.rm.evaluation.metrics import baselines, equal_bins, figures
from memgym_envs.rm.protocol import Scorer, checked_scores, trusted
from memgym_envs.rm.rows import FOOLING, Row
from memgym_envs.utils.journal import Journal, Progress

FORMAT, VERSION = "memgym-rm-evaluation", 1
REGIMES = IN_DISTRIBUTION, STRATEGY_OUT, TRACK_OUT = (
    "in distribution",
    "strategy held out",
    "track held out",
)
REAL_LOGS, FOOLS_A_COUNT = "drops in real logs", "cases that fool a count"
CHUNK = 64
_CURVE_POINTS = 50


class Predictions(NamedTuple):
    """A scorer's outputs on test rows, with their labels, as columns."""

    harmful: Array
    p_safe: Array
    trusted: Flags
    threshold: Array
    others: Mapping[str, Array]  # the baselines' risks
    labels: Mapping[str, Any]  # arrays of text: task, source, kind, method, reasoner, regime

    def where(self, chosen: Flags) -> "Predictions":
        columns = (column[chosen] for column in self[:4])
        tables = ({name: column[chosen] for name, column in table.items()} for table in self[4:])
        return Predictions(*columns, *tables)  # type: ignore[arg-type]


def joined(parts: Sequence[Predictions]) -> Predictions:
    fields = list(zip(*parts, strict=True))
    tables = ({k: np.concatenate([t[k] for t in each]) for k in each[0]} for each in fields[4:])
    return Predictions(*map(np.concatenate, fields[:4]), *tables)  # type: ignore[arg-type]


def in_chunks(
    items: Sequence[Any],
    work: Callable[[Sequence[Any]], list[Any]],
    identity: Any,
    journal: Journal | None,
    progress: Progress,
) -> list[Any]:
    """A journal keeps each chunk's results, under its items and the scorer's `identity`."""
    results: list[Any] = []
    for start in range(0, len(items), CHUNK):
        chunk = items[start : start + CHUNK]
        if journal is None:
            results += work(chunk)
        else:
            key = hashlib.sha256(json.dumps([identity, chunk]).encode()).hexdigest()
            if key not in journal.done:
                journal.add(key, work(chunk))
            results += journal.done[key]
        progress("scoring", len(results), len(items))
    return results


def regime_of(row: Row, card: Mapping[str, Any]) -> str:
    if (seen := card.get("trained_on")) is None:
        return "all rows"
    if row.source not in seen["sources"]:
        return TRACK_OUT
    return IN_DISTRIBUTION if row.method in seen["methods"] else STRATEGY_OUT


def score_rows(
    rows: Sequence[Row],
    scorer: Scorer,
    journal: Journal | None = None,
    progress: Progress = lambda *_: None,
) -> Predictions:
    def work(pairs: Sequence[Any]) -> list[Any]:
        scores = checked_scores(scorer, pairs)
        return list(zip(scores, trusted(scorer, pairs, scores), strict=True))

    card = getattr(scorer, "card", {})
    identity = [scorer.name, scorer.device, getattr(scorer, "precision", ""), card]
    results = np.array(in_chunks([row.pair for row in rows], work, identity, journal, progress))
    simple = [baselines(row) for row in rows]
    labels = {
        name: [getattr(row, name) for row in rows] for name in Row._fields[3:] if name != "verdict"
    }
    labels |= {"task": [row.group for row in rows], "regime": [regime_of(r, card) for r in rows]}
    return Predictions(
        np.array([row.harmful for row in rows], dtype=np.float64),
        results[:, 0],
        results[:, 1].astype(bool),
        np.full(len(rows), getattr(scorer, "threshold", 0.5)),
        {name: np.array([each[name] for each in simple]) for name in simple[0]},
        {name: np.array(column) for name, column in labels.items()},
    )


def _wrong(predictions: Predictions) -> Flags:
    wrong: Flags = (predictions.p_safe < predictions.threshold) != predictions.harmful
    return wrong


def summary(predictions: Predictions) -> dict[str, Any]:
    """At full coverage, and then the selection rule's coverage and its risk of a wrong decision."""
    harmful, p_safe, covered, _, others, labels = predictions
    wrong = _wrong(predictions)
    return figures(harmful, p_safe, labels["task"], labels["source"], others) | {
        "risk": float(wrong.mean()),
        "coverage": float(covered.mean()),
        "covered_risk": float(wrong[covered].mean()) if covered.any() else None,
    }


def curves(predictions: Predictions) -> dict[str, list[list[float]]]:
    """Points: P(SAFE) and the share that were safe; coverage by confidence and its risk."""
    p_safe, safe = predictions.p_safe, 1 - predictions.harmful
    confidence = np.where(p_safe >= predictions.threshold, p_safe, 1 - p_safe)
    points = np.column_stack(risk_by_coverage(confidence, _wrong(predictions))[1:])
    wanted = np.arange(1, _CURVE_POINTS + 1) / _CURVE_POINTS
    return {
        "reliability": [[p_safe[part].mean(), safe[part].mean()] for part in equal_bins(p_safe)],
        "risk_coverage": points[np.unique(np.searchsorted(points[:, 0], wanted))].tolist(),
    }


def _by(predictions: Predictions, *names: str) -> dict[str, Predictions]:
    columns = zip(*(predictions.labels[name] for name in names), strict=True)
    keys = np.array([", ".join(filter(None, parts)) for parts in columns])
    return {key: predictions.where(keys == key) for key in sorted(set(keys.tolist()))}


def report(predictions: Predictions) -> dict[str, dict[str, Any]]:
    """Figures for each slice, by section."""
    labels = predictions.labels
    special = {
        REAL_LOGS: (labels["reasoner"] == "logged") & (labels["method"] == "drop"),
        FOOLS_A_COUNT: (fools := np.isin(labels["method"], FOOLING)),
        "of those, labelled by forks": fools & (labels["kind"] == "outcome"),
    }
    sections = {
        "regimes": _by(predictions, "regime"),
        "cases": {
            name: predictions.where(chosen) for name, chosen in special.items() if chosen.any()
        },
        "kinds": _by(predictions, "kind"),
        "tracks": _by(predictions, "source", "kind", "reasoner"),
    }
    return {
        section: {
            name: summary(part) | (curves(part) if section == "regimes" else {})
            for name, part in parts.items()
        }
        for section, parts in sections.items()
    }
