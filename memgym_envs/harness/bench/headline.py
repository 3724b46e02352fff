"""One score over a suite's tracks, and its table."""

import itertools
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from memgym_envs.harness.answer import answer, answer_section, ranked
from memgym_envs.harness.bench.report import (
    about_mishaps,
    about_reasoners,
    between_any_two,
    short_name,
    track_sections,
    with_places,
)
from memgym_envs.harness.bench.scores import Pairs, differences, risk_between, task_means
from memgym_envs.harness.bench.stored import RECOMPUTED, is_outdated, with_valid_intervals
from memgym_envs.harness.runs import Episode
from memgym_envs.harness.tables import (
    GAIN,
    Columns,
    Section,
    about_indexes,
    table,
    without_own_gain,
)
from memgym_envs.harness.terms import BENCH_TERMS, explained
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.intervals import RISK, Range, stratified_interval, verdict

Tracks = dict[str, Pairs | None]

_SCORE = (
    "score",
    "The mean of the tracks' scores, which are the last columns. On each, blind guesses earn 0 and "
    "the best is 1. Its interval is a 95% interval.",
)
_HEADLINE: Columns = {
    "strategy": ("strategy", "{}"),
    "score": ("score", "{:.2f}"),
    "score_ci": ("its interval", "{0[0]:.2f} to {0[1]:.2f}"),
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


def _over_tracks(
    name: str, strata: Sequence[tuple[list[float], Range] | None], risk: float = RISK
) -> dict[str, Any]:
    known = [each for each in strata if each and each[0]]
    if len(known) < len(strata):
        return {name: None, f"{name}_ci": None}
    middle = fmean(fmean(values) for values, _ in known)
    return {name: middle, f"{name}_ci": stratified_interval(known, risk)}


def _scores(pairs: Pairs | None) -> tuple[list[float], Range] | None:
    if not pairs:
        return None
    values = task_means((task, each["score"]) for (task, _), each in pairs.items())
    return values, (min(each["least"] for each in pairs.values()), 1.0)


def _gain(scaled: Mapping[str, Tracks], ours: str, theirs: str) -> dict[str, Any]:
    strata: list[tuple[list[float], Range] | None] = []
    for env, pairs in scaled[ours].items():
        if pairs and (others := scaled[theirs][env]):
            widest = 1 - min(each["least"] for each in pairs.values())
            strata.append((differences(pairs, others), (-widest, widest)))
        else:
            strata.append(None)
    found = _over_tracks("gain", strata, risk := risk_between(ours, theirs, scaled))
    if ours == theirs and found["gain_ci"]:
        found["gain_ci"] = [0.0, 0.0]
    return found | verdict(found["gain_ci"], risk)


def _scaled(episodes: Sequence[Episode]) -> dict[str, Tracks]:
    groups: dict[str, dict[str, list[Episode]]] = {}
    for each in episodes:
        if not each["again"]:
            groups.setdefault(each["strategy"], {}).setdefault(each["env"], []).append(each)
    return {
        strategy: {env: _above_chance(own) for env, own in tracks.items()}
        for strategy, tracks in groups.items()
    }


def headline_rows(episodes: Sequence[Episode]) -> list[dict[str, Any]]:
    """For each strategy, the mean over tracks of its score above chance, and of its gain."""
    scaled, rows = _scaled(episodes), []
    for strategy, tracks in scaled.items():
        scores = {env: _scores(pairs) for env, pairs in tracks.items()}
        rows.append(
            {
                "strategy": strategy,
                **_over_tracks("score", list(scores.values())),
                **_gain(scaled, strategy, "none"),
                "tracks": {env: each and fmean(each[0]) for env, each in scores.items()},
            }
        )
    return rows


def headline_comparisons(episodes: Sequence[Episode]) -> list[dict[str, Any]]:
    scaled = _scaled(episodes)
    return [
        {"strategy": ours, "baseline": theirs, **_gain(scaled, ours, theirs)}
        for theirs, ours in itertools.combinations(scaled, 2)
    ]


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
        "comparisons": headline_comparisons(results["episodes"]),
    }


def suite_report(results: Mapping[str, Any]) -> list[Section]:
    """The terminal gets one table. Each track's own are in the files."""
    suite, recomputed = results["suite"], is_outdated(results)
    results = with_valid_intervals(results)
    settings, rows = results["settings"], results["rows"]
    suite = suite_results(suite["name"], results) if recomputed else suite
    counts, lines = settings["episodes"], []
    for line in suite["rows"]:
        own = [row for row in rows if row["strategy"] == line["strategy"]]
        costs = [row["cost"] for row in own]
        cost = None if None in costs else fmean(costs)
        lines.append(line | line["tracks"] | {"cost": cost, "tasks": sum(r["tasks"] for r in own)})
    said = [answer(lines, suite["comparisons"]), *about_reasoners(rows, settings)]
    if partial := [line["strategy"] for line in lines if line["score"] is None]:
        said.append(f"There is no suite score for {', '.join(partial)}: episodes were lost.")
    sizes = (
        f"{short_name(env)} {n} at revision {settings['revisions'][env]}"
        for env, n in counts.items()
    )
    notes = [f"Test tasks: {', '.join(sizes)}.", *about_mishaps(rows, settings)]
    for env in counts:
        notes += about_indexes([row for row in rows if row["env"] == env], f" on {short_name(env)}")
    title = f"The {suite['name']} suite" + f", digest {suite['digest']}" * bool(suite["digest"])
    columns = {**_HEADLINE, **{env: (short_name(env), "{:.2f}") for env in counts}}
    first = table(title, columns, list(map(without_own_gain, ranked(lines))), notes)
    sections = [
        answer_section(said + [RECOMPUTED] * recomputed),
        with_places(first._replace(terms=[_SCORE]), {row["env"]: row for row in rows}),
        between_any_two(suite["comparisons"], ranked(lines), "Between any two, over the suite"),
        *track_sections(results, brief=False),
    ]
    return explained(sections, BENCH_TERMS)
