"""Strategies on their own conversations and on another's, and how their ranks move."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import gymnasium as gym

from memgym_envs.harness.bench.compare import BenchSettings, FollowUp, run_bench
from memgym_envs.harness.bench.report import bench_report
from memgym_envs.harness.bench.scores import Pairs, paired_gain
from memgym_envs.harness.bench.stored import is_outdated
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.provenance import named_strategies
from memgym_envs.harness.tables import Columns, Section, span, table
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.track import Track
from memgym_envs.utils.intervals import Range
from memgym_envs.utils.outputs import RunOutput

_TRANSCRIPTS = "off-policy/transcripts.jsonl"
_DIGITS = 9  # scores that differ only by rounding are a tie
_COLUMNS: Columns = {
    "strategy": ("strategy", "{}"),
    "on_policy": ("on-policy", "{:.2f}"),
    "off_policy": ("off-policy", "{:.2f}"),
    "change_ci": ("95% interval of the change", span),
    "rank_on_policy": ("rank on", "{}"),
    "rank_off_policy": ("rank off", "{}"),
}
_TERMS = [
    ("on-policy", "The score when the strategy holds its own conversations."),
    ("off-policy", "The score when it only reads the conversations of another strategy."),
]


def on_policy_run(source: str, settings: BenchSettings) -> tuple[BenchSettings, Track]:
    """The first of the two runs, in which `source` plays too, and its track."""
    options = dict(settings.options or {})
    if len(settings.envs) != 1 or settings.budgets or "transcripts" in options:
        raise ValueError("--off-policy takes one environment, at one budget, with no transcripts=.")
    if settings.agents:
        raise ValueError("Transcripts cannot be put in an agent's own history. Leave out --agent.")
    with gym.make(env_id := settings.envs[0], **options) as env:
        track = bare(env).track
    if not track.takes_transcripts:
        raise ValueError(
            f"--off-policy needs a track that can be fed transcripts, which {env_id} cannot. "
            "Choose another with --env."
        )
    names = list(named_strategies([*settings.strategies, source]))
    return replace(settings, strategies=names), track


def compare_both_ways(source: str, settings: BenchSettings) -> dict[str, Any]:
    """`compare`, and again on the conversations of `source`. The results gain `off_policy`."""
    settings, track = on_policy_run(source, settings)
    options, names = dict(settings.options or {}), list(settings.strategies)
    [source] = named_strategies([source])

    def play_again(output: RunOutput, results: dict[str, Any]) -> list[Section]:
        recordings = b"".join(
            (output.folder / "episodes" / episode["recording"]).read_bytes()
            for episode in _scored(results, source).values()
            if episode["end_reason"] == "done"
        )
        if not recordings:
            raise RuntimeError(
                f"{source} finished no episode, so it has no transcript. See {output.folder}."
            )
        transcripts = output.folder / _TRANSCRIPTS
        is_other = transcripts.exists() and transcripts.read_bytes() != recordings
        output.write({_TRANSCRIPTS: recordings})
        unspoken = {name: value for name, value in options.items() if name not in track.roles}
        unspoken["transcripts"] = str(transcripts)
        restart = output.restart or is_other
        fed = run_bench(
            replace(settings, out=transcripts.parent, options=unspoken, restart=restart)
        )
        results["off_policy"] = {"source": source, **_shift(names, track.score_range, results, fed)}
        return report_both_ways(results)

    return run_bench(replace(settings, record=True), FollowUp({"off_policy": source}, play_again))


def _scored(results: Mapping[str, Any], strategy: str) -> Pairs:
    return {
        (each["task_id"], each["seed"]): each
        for each in results["episodes"]
        if (each["strategy"], each["again"]) == (strategy, False)
        and each["end_reason"] not in INFRASTRUCTURE_ENDINGS
    }


def _shift(names: Sequence[str], limits: Range, *runs: Mapping[str, Any]) -> dict[str, Any]:
    """On the users whom every strategy met both ways. Seeds do not pair, so users do."""
    on, off = ({name: _scored(run, name) for name in names} for run in runs)
    met = ({user for user, _ in pairs} for side in (on, off) for pairs in side.values())
    if not (users := sorted(set.intersection(*met))):
        raise RuntimeError("No user was scored both ways. The same command plays them again.")

    def by_user(pairs: Pairs) -> Pairs:
        scores = {u: [e["score"] for (own, _), e in pairs.items() if own == u] for u in users}
        return {(user, 0): {"score": fmean(each)} for user, each in scores.items()}

    on, off = ({name: by_user(pairs) for name, pairs in side.items()} for side in (on, off))
    before, after = (
        {name: fmean(each["score"] for each in pairs.values()) for name, pairs in side.items()}
        for side in (on, off)
    )
    first, second = ranks(before), ranks(after)
    rows = [
        {
            "strategy": name,
            "on_policy": before[name],
            "off_policy": after[name],
            "change_ci": paired_gain(off[name], on[name], limits).gain_ci,
            "rank_on_policy": first[name],
            "rank_off_policy": second[name],
        }
        for name in names
    ]
    return {"users": len(users), "rows": rows, **ranking_shift(first, second)}


def report_both_ways(results: Mapping[str, Any]) -> list[Section]:
    """That of `bench`, and the ranking shift if the results have one."""
    if not (shift := results.get("off_policy")):
        return bench_report(results)
    swapped = "".join(f"; {a} and {b}" for a, b in shift["swapped"]).replace(";", ":", 1)
    tau = "undefined" if shift["kendall_tau"] is None else f"{shift['kendall_tau']:.2f}"
    notes = [
        f"{len(shift['swapped'])} of {shift['pairs']} pairs change places{swapped}.",
        f"Kendall's tau is {tau}, and the largest move in rank is {shift['largest_move']}.",
        f"{shift['source']} reads its own words, so it is the control.",
    ]
    title = f"Off-policy, on the transcripts of {shift['source']} with {shift['users']} users"
    # The second run's episodes are not here, so an outdated interval cannot be recomputed.
    rows = [row | {"change_ci": None} if is_outdated(results) else row for row in shift["rows"]]
    rows.sort(key=lambda row: row["rank_on_policy"])
    return [*bench_report(results), table(title, _COLUMNS, rows, notes)._replace(terms=_TERMS)]


def ranks(scores: Mapping[str, float]) -> dict[str, int]:
    """From 1 for the best. Equals share the better rank."""
    return {
        name: 1 + sum(round(other - score, _DIGITS) > 0 for other in scores.values())
        for name, score in scores.items()
    }


def ranking_shift(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, Any]:
    """Kendall's tau-b is None where either ranking is all ties."""
    gaps = {
        (a, b): (first[a] - first[b], second[a] - second[b])
        for a, b in itertools.combinations(first, 2)
    }
    swapped = [list(pair) for pair, (before, after) in gaps.items() if before * after < 0]
    agreeing = sum(before * after > 0 for before, after in gaps.values())
    untied = math.prod(sum(bool(gap[side]) for gap in gaps.values()) for side in (0, 1))
    return {
        "kendall_tau": (agreeing - len(swapped)) / math.sqrt(untied) if untied else None,
        "pairs": len(gaps),
        "swapped": swapped,
        "largest_move": max((abs(first[name] - second[name]) for name in first), default=0),
    }
