"""The tables and notes that tell of a dry run."""

from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.harness.bench.dry_run import COUNTS, SAMPLE_STEPS
from memgym_envs.harness.tables import Section, table

_USAGE = {"role": ("role", "{}")} | {
    key: (key.removesuffix("_tokens"), "{:,}") for key in ("episodes", *COUNTS)
}
_COLUMNS = {
    "strategy": ("strategy", "{}"),
    "budget": ("budget", "{}"),
    **_USAGE,
    "most_tokens": ("at most", "{:,}"),
}


def dry_run_report(estimate: Mapping[str, Any], cap: int | None = None) -> list[Section]:
    sections = []
    for env in dict.fromkeys(row["env"] for row in estimate["rows"]):
        rows = [row for row in estimate["rows"] if row["env"] == env]
        sampled = max(row["sampled"] for row in rows)
        basis = f"tokens, scaled from {sampled} of {rows[0]['episodes']:,} episodes each"
        title = f"{env}: {basis}" if sampled else env
        lines = [line for row in rows for line in _lines(row)]
        sections.append(table(title, _COLUMNS, lines, _gaps(rows)))
    usage = estimate["usage"]
    total = {name: sum(counts[name] for counts in usage.values()) for name in COUNTS}
    tokens = total["prompt_tokens"] + total["completion_tokens"]
    title = f"Total: about {tokens:,} tokens in {estimate['episodes']:,} episodes"
    if missing := sum(row["episodes"] for row in estimate["rows"] if row["problem"]):
        title += f", not counting {missing:,} that have no estimate"
    if not any(row["sampled"] for row in estimate["rows"]):
        title = f"Total: no estimate for these {missing:,} episodes"
    lines = [{"role": role, **counts} for role, counts in usage.items()]
    lines += [{"role": "all", **total}] * (len(lines) > 1)
    notes = _assumptions(estimate)
    if cap is not None and tokens > cap:
        notes.insert(0, f"That is over --cap {cap:,}, at which the run would stop.")
    return [*sections, table(title, _USAGE, lines, notes)]


def _lines(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One for each role. The first names the strategy."""
    usage: dict[str, Any] = {"reasoner": {}} if row["most_calls"] or not row["usage"] else {}
    first, *others = ({"role": role, **counts} for role, counts in (usage | row["usage"]).items())
    name = row["strategy"] + " again" * row["again"]
    return [{**row, "strategy": name, **first}, *({"strategy": "", **each} for each in others)]


def _gaps(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    notes = []
    if lacking := [row for row in rows if row["problem"]]:
        notes.append(f"Where no calls are shown there is no estimate: {lacking[0]['problem']}.")
        if calls := sum(row["most_calls"] or 0 for row in lacking):
            notes.append(f"The step limits allow those episodes {calls:,} calls of the reasoner.")
    if roles := rows[0]["uncounted"]:
        notes.append(f"The track's own models are not counted: {', '.join(roles)}.")
    if any(row["stopped"] for row in rows):
        notes.append(
            f"Episodes were stopped after {SAMPLE_STEPS:,} steps, so whole ones cost more."
        )
    return notes


def _assumptions(estimate: Mapping[str, Any]) -> list[str]:
    notes = []
    if estimate["hypothetical"]:
        notes.append(
            "No --model is named, so a program would play for free. These figures are for a model."
        )
    notes.append(
        "No model was asked, and nothing was written. The embedded reasoner played and extraction "
        "wrote. A model takes other numbers of steps, writes longer replies and has its own "
        "tokenizer."
    )
    if calls := estimate["usage"].get("reasoner", {}).get("calls"):
        notes.append(
            f"If each of the reasoner's replies took all {estimate['max_tokens']:,} tokens, they "
            f"would come to {calls * estimate['max_tokens']:,}."
        )
    if bound := sum(row["most_tokens"] or 0 for row in estimate["rows"]):
        notes.append(
            f"The reasoner takes at most {bound:,} tokens outside full, whose prompts no budget "
            "limits. That is with every step used, every prompt at the budget and every reply at "
            "--max-tokens, and no request sent twice."
        )
    shared = "Steps shared with full are counted once. " * estimate["fork"]
    return [*notes, f"{shared}Cached replies and finished episodes are not subtracted."]
