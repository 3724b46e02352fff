"""The tables and notes that tell of a comparison."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.harness.metrics.failure_attribution import FAILURES
from memgym_envs.harness.tables import (
    Section,
    about_indexes,
    about_strategies,
    about_usage,
    as_second_runs,
    table,
)

_STRATEGY = {"strategy": ("strategy", "{}")}
GAIN = {"gain": ("gain", "{:+.2f}"), "gain_ci": ("95% interval", "{0[0]:+.2f} to {0[1]:+.2f}")}
_SCORES = {
    **_STRATEGY,
    "score": ("score", "{:.2f}"),
    **GAIN,
    "memory_score": ("memory score", "{:.2f}"),
    "steps": ("steps", "{:.1f}"),
    "cost": ("tokens", "{:,.0f}"),
    "p_safe": ("P(SAFE)", "{:.2f}"),
}
_DETAILS = {
    **_STRATEGY,
    **{name: (name, "{:.2f}") for name in FAILURES},
    "in_view": ("in view", "{:.2f}"),
    "index_tokens": ("index", "{:,.0f}"),
    "memory_budget": ("memory budget", "{:,}"),
    "writer_tokens": ("writer tokens", "{:,.0f}"),
}
_PAIRS = {**_STRATEGY, "baseline": ("over", "{}"), **GAIN}


def bench_report(results: Mapping[str, Any], brief: bool = True) -> list[Section]:
    """Without `brief`, each environment's tables are kept out of the terminal."""
    settings, sections = results["settings"], []
    for env, budget in dict.fromkeys((row["env"], row["budget"]) for row in results["rows"]):
        rows, noise, pairs = (
            [row for row in results[key] if (row["env"], row["budget"]) == (env, budget)]
            for key in ("rows", "noise", "comparisons")
        )
        options = {**settings["options"], "budget": budget}
        trials = f" x {settings['trials']} trials" if settings["trials"] > 1 else ""
        count = counts[env] if isinstance(counts := settings["episodes"], Mapping) else counts
        title = f"{env}: reasoner {rows[0]['reasoner']}, {count} episodes{trials} each"
        title += "".join(f", {name}={value}" for name, value in options.items())
        again = as_second_runs(noise)
        sections.append(table(title, _SCORES, rows + again, _notes(rows + again, settings)))
        sections += _details(rows) + _about_the_track(rows, settings["trials"])
        sections.append(table("Between any two", _PAIRS, pairs)._replace(brief=False))
    sections = [each._replace(brief=each.brief and brief) for each in sections]
    sections += about_usage(results["usage"])
    refused = Counter(
        e["strategy"] for e in results["episodes"] if e.get("end_reason") == "model_refused"
    )
    if refused:
        title = f"{refused.total()} episodes ended as model_refused, and are scored"
        notes = [
            ", ".join(f"{name}: {count}" for name, count in refused.items()) + ".",
            "A model failed on their text, but not on a short request. Check its context length "
            "and its timeout, since those count against the strategies with long prompts.",
        ]
        sections.append(Section(title, notes=notes))
    if errors := [each["error"] for each in results["episodes"] if each.get("error")]:
        notes = [f"The first said: {errors[0]}", "The same command plays just those again."]
        title = f"{len(errors)} episodes were lost to infrastructure and are not scored"
        sections.append(Section(title, notes=notes))
    return sections


def _details(rows: Sequence[Mapping[str, Any]]) -> list[Section]:
    groups = FAILURES, ("index_tokens",), ("writer_tokens",)
    shown = {key for keys in groups if any(row[k] for row in rows for k in keys) for key in keys}
    shown |= {"memory_budget"} if "index_tokens" in shown else set()
    columns = _STRATEGY | {key: each for key, each in _DETAILS.items() if key in shown}
    title = "Where the score went, and what memory took"
    return [table(title, columns, rows, about_indexes(rows))] if shown else []


def _about_the_track(rows: Sequence[Mapping[str, Any]], trials: int) -> list[Section]:
    """The track's own figures, a line for each, so that any number of them fits a terminal."""
    lines: dict[str, dict[str, str]] = defaultdict(dict)
    texts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        chances = enumerate(row["pass_k"][:trials] if trials > 1 else (), 1)
        for name, value in ({f"pass^{k}": p for k, p in chances} | row["figures"]).items():
            if isinstance(value, dict):
                texts[name].update(value)
            elif isinstance(value, float):
                lines[name][row["strategy"]] = f"{value:,.{2 * (abs(value) < 100)}f}"
    strategies = [row["strategy"] for row in rows]
    cells = [
        [name.replace("_", " "), *(line.get(strategy, "-") for strategy in strategies)]
        for name, line in lines.items()
    ]
    notes = [
        f"{name.replace('_', ' ').capitalize()}: "
        + ", ".join(text + f" ({n})" * (len(counts) > 1) for text, n in counts.most_common())
        for name, counts in texts.items()
    ]
    return [Section("Other figures", ["", *strategies], cells, notes)] if cells or notes else []


def _notes(rows: Sequence[Mapping[str, Any]], settings: Mapping[str, Any]) -> list[str]:
    first = rows[0]
    notes = [
        "Gain is over none. Tokens are an episode's prompts and its writer's; P(SAFE) is lite's."
    ]
    if detectable := [row["detectable_gain"] for row in rows if row["detectable_gain"]]:
        low, high = f"{min(detectable):.2f}", f"{max(detectable):.2f}"
        span = low if low == high else f"{low} to {high}, by strategy"
        notes.append(f"The smallest gain that this run would detect 4 times in 5 is {span}.")
    notes += about_reasoners(rows, settings)
    if all(row["episodes"] and not row["gain_ci"] for row in rows):
        notes.append("Intervals are over tasks, and only one was played. So there is none.")
    elif not first["memory_binds"] and all(row["episodes"] for row in rows):
        notes.append(
            "Memory does not bind here (the interval for full includes zero), so there is no "
            "memory score. Try a smaller --budget or more --episodes."
        )
    if first.get("task_digest"):
        notes.append(
            f"The tasks are at revision {first['revision']}, with the digest "
            f"{first['task_digest']}. That of the prompts is {first['prompt_digest']}."
        )
    return notes + about_mishaps(rows, settings) + about_strategies(rows)


def about_reasoners(rows: Sequence[Mapping[str, Any]], settings: Mapping[str, Any]) -> list[str]:
    def reasoners(strategy: str) -> str:
        names = (row["reasoner"] for row in rows if row["strategy"] == strategy)
        return ", the ".join(dict.fromkeys(names))

    usual = reasoners(rows[0]["strategy"])
    if settings["model"]:
        notes = [f"The reasoner is {usual}."]
    else:
        notes = [
            f"A program played: the {usual}. This shows what information survives, not how a "
            "language model behaves."
        ]
    return notes + [
        f"The reasoner is the {own} for {strategy}."
        for strategy in dict.fromkeys(row["strategy"] for row in rows)
        if (own := reasoners(strategy)) != usual
    ]


def about_mishaps(rows: Sequence[Mapping[str, Any]], settings: Mapping[str, Any]) -> list[str]:
    notes = []
    if stalled := sum(row["stalled"] for row in rows):
        notes.append(f"{stalled} episodes ended because too many replies held no action.")
        if "://" in (settings["model"] or {}).get("address", "") and not settings["text_actions"]:
            notes.append("Some servers drop tool schemas silently: there, use --text-actions.")
    if overflows := sum(row["overflows"] for row in rows):
        notes.append(
            f"{overflows} prompts were too long for the model, and were sent without their oldest "
            "steps. Where that befell full, it is no true ceiling."
        )
    return notes
