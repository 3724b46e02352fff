"""The tables and notes that tell of a replay."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from memgym_envs.harness.answer import Wording, answer, answer_section, ranked
from memgym_envs.harness.replay.compaction_report import (
    compaction_answer,
    compaction_sections,
    quoted,
)
from memgym_envs.harness.replay.figures import with_intervals
from memgym_envs.harness.tables import (
    GAIN,
    Columns,
    Lead,
    Section,
    about_indexes,
    about_strategies,
    about_usage,
    in_points,
    number_of,
    span,
    table,
    without_own_gain,
)
from memgym_envs.harness.terms import REPLAY_TERMS, explained

Rows = Sequence[Mapping[str, Any]]
_Line = tuple[str, Lead | None]

_SHOWN = 12  # lines of each listing. The JSON has them all
_SHARES = "{0[0]:.0%} to {0[1]:.0%}"
_STRATEGY: Columns = {"strategy": ("strategy", "{}")}
_FIGURES: Columns = {
    **_STRATEGY,
    "in_sight": ("in sight", "{:.1%}"),
    "in_sight_ci": ("its interval", _SHARES),
    **GAIN,
    "gain": ("gain", in_points),
    "gain_ci": ("95% interval", lambda edges: span(edges, in_points)),
    "compression": ("compression", "{:.2f}x"),
}
_DETAILS: Columns = {
    **_STRATEGY,
    "episodes": ("episodes", "{}"),
    "cost": ("tokens", "{:,.0f}"),
    "events": ("events", "{:.1f}"),
    "p_safe": ("P(SAFE)", "{:.2f}"),
    "episodes_intact": ("intact", "{:.0%}"),
}
_DIVERGENCE: Columns = {
    **_STRATEGY,
    "diverged": ("diverged", "{:.0%}"),
    "diverged_ci": ("95% interval", _SHARES),
    "control_diverged": ("with the recorded prompt", "{:.0%}"),
    "control_diverged_ci": ("95% interval", _SHARES),
    "policy_calls": ("calls", "{:,}"),
    "policy_call_savings": ("calls saved", "{:.0%}"),
}
_WORDS = Wording(
    figure="in_sight",
    scores="keeps {:.0%} of the needed values in sight",
    bare="{:.0%}",
    difference=in_points,
    unit=" points",
)
_NOT_PLAYED = "The actions are the recorded ones, so this does not show which tasks would succeed."


def replay_answer(results: Mapping[str, Any]) -> list[str]:
    sources, lines = _by_source(results), []
    for source, rows in sources.items():
        pairs = [each for each in results["comparisons"] if each["env"] == source]
        words = _WORDS._replace(baseline=rows[0]["baseline"])
        said = "No action used an earlier value that can be traced, so nothing is known to be lost."
        said = answer(rows, pairs, words) if any(row["tasks"] for row in rows) else said
        lines.append(f"{source}: " * (len(sources) > 1) + said)
    return [*lines, *compaction_answer(results["episodes"]), _NOT_PLAYED]


def _by_source(results: Mapping[str, Any]) -> dict[str, list[Mapping[str, Any]]]:
    sources: dict[str, list[Mapping[str, Any]]] = {}
    for row in results["rows"]:
        cost = None if row.get("uncounted") else row["tokens"] + row["writer_tokens"]
        sources.setdefault(row["env"], []).append({**row, "cost": cost})
    return sources


def _tables(source: str, rows: Rows, settings: Mapping[str, Any]) -> list[Section]:
    budget = "".join([f", budget={row['budget']}" for row in rows if row["budget"]][-1:])
    baseline, in_order = rows[0]["baseline"], ranked(rows, "in_sight")
    lines = [without_own_gain(row, baseline or row["strategy"]) for row in in_order]
    evidence = (
        f"In {number_of(rows[0]['episodes'], 'episode')}, the actions used "
        f"{number_of(rows[0]['evidence_used'], 'earlier value')}."
    )
    evidence += f" The gain is in percentage points over {baseline}." * bool(baseline)
    evidence += f" The scorer is {settings['scorer']}."
    notes = [evidence, *about_strategies(rows), *about_indexes(rows)]
    sections = [
        table(f"{source}{budget}", _FIGURES, lines, notes),
        table("What was removed", _DETAILS, in_order, [_repeats(rows)])._replace(brief=False),
    ]
    if settings["model"]:
        title = f"Actions of {settings['model']['name']} that differ from the recorded ones"
        sections.append(table(title, _DIVERGENCE, in_order))
    return sections


def replay_report(results: Mapping[str, Any]) -> list[Section]:
    results = results if "comparisons" in results else with_intervals(results)
    settings, sections = results["settings"], [answer_section(replay_answer(results))]
    for source, rows in _by_source(results).items():
        sections += _tables(source, rows, settings)
    episodes = results["episodes"]
    sections += compaction_sections(episodes)
    others = [e for e in episodes if not any("needed" in event for event in e["events"])]
    listings: dict[str, list[_Line]] = {
        "Evidence that was out of sight when it was used": _in_turn(others, _lost_evidence),
        "What the agent itself dropped, riskiest first": _dropped(others),
        "Found": list(_found_texts(episodes, settings["step"])),
        "Left out": [(each, None) for each in results["problems"]],
    }
    for title, lines in listings.items():
        shown = 10 * _SHOWN if title in ("Found", "Left out") else _SHOWN
        more = [f"... and {len(lines) - shown} more, in results.json"] if len(lines) > shown else []
        if lines:
            notes, leads = zip(*lines[:shown], strict=True)
            sections.append(Section(title, notes=[*notes, *more], leads=leads))
    return explained(sections + about_usage(results["usage"]), REPLAY_TERMS)


def _repeats(rows: Rows) -> str:
    first = rows[0]
    repeats = f"Repeated calls: {first['repeated_calls']}. Questions asked again: "
    repeats += f"{first['repeated_questions']}."
    for row in rows:
        if row["strategy"] == "recorded" and row["repeats_out_of_sight"]:
            repeats += f" For {row['repeats_out_of_sight']} the earlier answer was out of sight."
    return repeats


def _name(episode: Mapping[str, Any]) -> str:
    file = Path(episode["file"]).name
    return f"{episode['strategy']}, {file} #{episode['number']} (task {episode['task_id']})"


def _line(episode: Mapping[str, Any], step: int, text: str) -> _Line:
    return f"{_name(episode)}: {text}", Lead(episode["number"], episode["strategy"], step)


def _lost_evidence(episode: Mapping[str, Any]) -> list[_Line]:
    return [
        _line(
            episode,
            lost.get("lost_at", lost["used_at"]),
            f"{quoted(lost['text'])} of step {lost['seen_at']}, used at step {lost['used_at']}",
        )
        for lost in episode["lost"]
    ]


def _in_turn(episodes: Rows, lines_of: Any) -> list[_Line]:
    """So that the first few lines show every strategy."""
    by_strategy: dict[str, list[_Line]] = {}
    for episode in episodes:
        by_strategy.setdefault(episode["strategy"], []).extend(lines_of(episode))
    ranked = ((n, line) for lines in by_strategy.values() for n, line in enumerate(lines))
    return [line for _, line in sorted(ranked, key=lambda each: each[0])]


def _dropped(episodes: Rows) -> list[_Line]:
    events = [(e, event) for e in episodes if e["strategy"] == "recorded" for event in e["events"]]
    return [
        _line(
            episode,
            event["step"],
            f"step {event['step']}, P(SAFE) {event['p_safe']:.2f}, "
            f"{event['messages']} messages, from {quoted(event['quoted'][0])}",
        )
        for episode, event in sorted(events, key=lambda each: each[1]["p_safe"])
    ]


def _found_texts(episodes: Rows, step: int | None) -> Iterator[_Line]:
    for number, text in enumerate(found["text"] for found in episodes[0]["found"]):
        holders = [episode for episode in episodes if episode["found"][number]["spans"]]
        if not holders:
            yield f"{quoted(text)} never entered the context of any episode.", None
        for episode in holders:
            found = episode["found"][number]
            clauses = [
                f"entered at step {span['entered']} and "
                + ("stayed" if span["left"] is None else f"left at step {span['left']}")
                for span in found["spans"]
            ]
            if step is not None:
                verdicts = {True: "visible at", False: "not visible at", None: "there is no"}
                clauses.append(f"{verdicts[found['visible_at_step']]} step {step}")
            at = found["spans"][0]["left"] or found["spans"][0]["entered"]
            yield _line(episode, at, f"{quoted(text)} {'; '.join(clauses)}")
