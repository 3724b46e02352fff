"""One score over a suite's tracks, and its table."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from memgym_envs.harness.bench.report import (
    GAIN,
    about_mishaps,
    about_reasoners,
    bench_report,
)
from memgym_envs.harness.bench.scores import Gain, Pairs, paired_gain
from memgym_envs.harness.runs import Episode
from memgym_envs.harness.tables import Section, about_indexes, table
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.utils.digests import data_digest

_HEADLINE = {
    "strategy": ("strategy", "{}"),
    "score": ("score", "{:.2f}"),
    "score_ci": ("95% interval", "{0[0]:.2f} to {0[1]:.2f}"),
    **GAIN,
}


def _above_chance(episodes: Sequence[Episode]) -> Pairs | None:
    """With 0 for a guess and 1 for a full score. None if any episode was lost."""
    if any(each["end_reason"] in INFRASTRUCTURE_ENDINGS for each in episodes):
        return None
    return {
        (each["task_id"], each["seed"]): {
            "score": (each["score"] - each["chance"]) / (1 - each["chance"]),
            "least": -each["chance"] / (1 - each["chance"]),
        }
        for each in episodes
    }


def _score(pairs: Pairs | None) -> Gain:
    if pairs is None:
        return Gain()
    score, interval, _ = paired_gain(pairs, {key: {"score": 0.0} for key in pairs})
    least = min(each["least"] for each in pairs.values())
    return Gain(score, interval and [max(interval[0], least), min(interval[1], 1.0)])


def _over_tracks(name: str, estimates: Sequence[Gain]) -> dict[str, Any]:
    """The tracks are independent, so the arms of their intervals add as standard errors do."""
    known = [(value, edges) for value, edges, _ in estimates if value is not None and edges]
    if len(known) < len(estimates):
        return {name: None, f"{name}_ci": None}
    middle = fmean(value for value, _ in known)
    below, above = (
        math.hypot(*(edges[side] - value for value, edges in known)) / len(known) for side in (0, 1)
    )
    return {name: middle, f"{name}_ci": [middle - below, middle + above]}


def headline_rows(episodes: Sequence[Episode]) -> list[dict[str, Any]]:
    """For each strategy, the mean over tracks of its score above chance, and of its gain."""
    groups: dict[str, dict[str, list[Episode]]] = {}
    for each in episodes:
        if not each["again"]:
            groups.setdefault(each["strategy"], {}).setdefault(each["env"], []).append(each)
    scaled = {
        strategy: {env: _above_chance(own) for env, own in tracks.items()}
        for strategy, tracks in groups.items()
    }
    rows = []
    for strategy, tracks in scaled.items():
        scores = {env: _score(pairs) for env, pairs in tracks.items()}
        gains = [
            paired_gain(ours, theirs) if ours and (theirs := scaled["none"][env]) else Gain()
            for env, ours in tracks.items()
        ]
        rows.append(
            {
                "strategy": strategy,
                **_over_tracks("score", list(scores.values())),
                **_over_tracks("gain", gains),
                "tracks": {env: score.gain for env, score in scores.items()},
            }
        )
    return rows


def suite_results(name: str, results: Mapping[str, Any]) -> dict[str, Any]:
    """What a suite adds to a comparison's results."""
    kept = ("env", "revision", "episodes", "budget", "task_digest", "prompt_digest")
    rows = (row for row in results["rows"] if row["strategy"] == "none")
    tracks = [{key: row[key] for key in kept} for row in rows]
    is_known = not any(row["lost_episodes"] for row in results["rows"] if row["strategy"] == "none")
    return {
        "name": name,
        "digest": data_digest(tracks) if is_known else None,
        "tracks": tracks,
        "rows": headline_rows(results["episodes"]),
    }


def _short(env_id: str) -> str:
    return env_id.rpartition("/")[2].rpartition("-v")[0]


def suite_report(results: Mapping[str, Any]) -> list[Section]:
    """The terminal gets one table. Each track's own are in the files."""
    suite, settings, rows = results["suite"], results["settings"], results["rows"]
    counts = settings["episodes"]
    columns = _HEADLINE | {env: (_short(env), "{:.2f}") for env in counts}
    sizes = (
        f"{_short(env)} {n} at revision {settings['revisions'][env]}" for env, n in counts.items()
    )
    notes = [
        "The score is the mean of the tracks' scores, on which a guess earns 0 and the best is 1. "
        "Gain is over none.",
        f"Test tasks: {', '.join(sizes)}.",
        *about_reasoners(rows, settings),
    ]
    if partial := [row["strategy"] for row in suite["rows"] if row["score"] is None]:
        notes.insert(0, f"There is no suite score for {', '.join(partial)}: episodes were lost.")
    for env in counts:
        notes += about_indexes([row for row in rows if row["env"] == env], f" on {_short(env)}")
    title = f"The {suite['name']} suite" + f", digest {suite['digest']}" * bool(suite["digest"])
    lines = [row | row["tracks"] for row in suite["rows"]]
    first = table(title, columns, lines, notes + about_mishaps(rows, settings))
    return [first, *bench_report(results, brief=False)]
