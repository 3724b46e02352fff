"""Results as JSON, CSV and Markdown."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.utils.outputs import RunOutput

# A row's key: its heading, and its format or a function that writes it.
Columns = Mapping[str, tuple[str, str | Callable[[Any], str]]]
_IDENTITY = ("env", "budget", "strategy", "baseline", "description")
# What a spreadsheet or pandas would read as a formula, a number, a date, a truth value or a gap.
_NO_TEXT = re.compile(
    r"[\W\d]|(true|false|n/?a|nan|null|(?-i:None)|inf|infinity)\s*$"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W\d]*\d\s*$",
    re.IGNORECASE,
)


class Lead(NamedTuple):
    """The step of a replayed episode that stands behind a line of a report."""

    number: int
    strategy: str
    step: int


class Section(NamedTuple):
    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    brief: bool = True  # shown in the terminal too
    leads: Sequence[Lead | None] = ()  # of the first rows, or with no rows of the first notes
    keys: Sequence[str] = ()  # of the columns
    records: Sequence[Mapping[str, Any]] = ()  # each row's values, for a page's links and charts
    terms: Sequence[tuple[str, str]] = ()  # with their meanings, which the terminal leaves out
    is_answer: bool = False


def signed(value: float, fewest: int = 2) -> str:
    """With as many digits as show on which side of zero it lies."""
    digits = next((n for n in range(fewest, 8) if round(value, n)), fewest)
    return f"{round(value, digits) + 0.0:+.{digits}f}"


def in_points(value: float) -> str:
    return signed(100 * value, 1)


def span(interval: Sequence[float], written: Callable[[float], str] = signed) -> str:
    return " to ".join(map(written, interval))


GAIN: Columns = {
    "gain": ("gain", signed),
    "gain_ci": ("95% interval", span),
    "established": ("established", lambda it_is: "yes" if it_is else "no"),
}


def without_own_gain(row: Mapping[str, Any], baseline: str | None = "none") -> Mapping[str, Any]:
    """The baseline's gain over itself says nothing."""
    return {**row, **dict.fromkeys(GAIN)} if row["strategy"] == baseline else row


def table(
    title: str, columns: Columns, rows: Sequence[Mapping[str, Any]], notes: Iterable[str] = ()
) -> Section:
    """A column that is empty in every row is left out."""
    kept = {key: each for key, each in columns.items() if any(r.get(key) is not None for r in rows)}
    forms = {key: form if callable(form) else form.format for key, (_, form) in kept.items()}
    cells = [
        ["-" if row.get(key) is None else form(row[key]) for key, form in forms.items()]
        for row in rows
    ]
    records = [{key: row[key] for key in (*_IDENTITY, *kept) if key in row} for row in rows]
    headings = [heading for heading, _ in kept.values()]
    return Section(title, headings, cells, list(notes), keys=list(kept), records=records)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*|<>\[\]&~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def markdown(sections: Iterable[Section]) -> str:
    parts = []
    for section in sections:
        parts.append(f"## {_escaped(section.title)}")
        if section.rows:
            lines = (section.headings, ["---"] * len(section.headings), *section.rows)
            parts.append("\n".join(f"| {' | '.join(map(_escaped, line))} |" for line in lines))
        parts += map(_escaped, section.notes)
        if section.terms:
            terms = (f"- **{_escaped(term)}**: {_escaped(text)}" for term, text in section.terms)
            parts.append("\n".join(terms))
    return "\n\n".join(parts) + "\n"


def _flat(row: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if key.endswith("_ci"):
            flat |= dict(zip((f"{key}_low", f"{key}_high"), value or (None, None), strict=True))
        elif isinstance(value, list):
            flat |= _flat({str(n): item for n, item in enumerate(value, 1)}, f"{prefix}{key}_")
        elif isinstance(value, Mapping):
            flat |= _flat(value, f"{prefix}{key}_")
        else:
            needs_mark = isinstance(value, str) and _NO_TEXT.match(value)
            flat[prefix + key] = f"'{value}" if needs_mark else value
    return flat


def as_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    flat, text = list(map(_flat, rows)), io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in flat for key in row)))
    writer.writeheader()
    writer.writerows(flat)
    return "\ufeff" + text.getvalue()  # without the mark, Excel does not read it as UTF-8


def as_second_runs(noise: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [{**row, "strategy": f"{row['strategy']} again"} for row in noise]


def _findings(results: Mapping[str, Any]) -> str:
    """Without the recordings' names and the cache's hits, which differ in a repeat."""
    episodes = [
        {**each, "recording": bool(each.get("recording")), "usage": ""}
        for each in results["episodes"]
    ]
    return json.dumps([episodes, results.get("off_policy")])


def write_results(
    output: RunOutput,
    results: Mapping[str, Any],
    report: Iterable[Section],
    more: Mapping[str, str],
) -> None:
    """With `more` files, by name."""
    earlier = output.folder / "results.json"
    if output.manifest.owns(earlier) and _findings(results) == _findings(
        json.loads(earlier.read_bytes())
    ):
        output.supersede()
    suite = results.get("suite", {})
    rows = [*results["rows"], *as_second_runs(results.get("noise", ()))]
    rows += ({"env": f"{suite['name']} suite", **r, "tracks": {}} for r in suite.get("rows", ()))
    texts = {
        "results.json": json.dumps(results, indent=1) + "\n",
        "results.csv": as_csv(rows),
        "results.md": markdown(report),
    }
    output.write({**texts, **more}, last=earlier.name)


_PLAINLY = {"extractive": "a script that copies out sentences (extractive)"}
_ORIGINS = {
    "library": "{strategy} runs the library itself: {library}.",
    "idea_of": "{strategy} is MemGym's own version of {idea_of}, not the original code.",
    "uncounted": "{strategy} has its own {uncounted} client, whose tokens are not counted here. "
    "Give its class an argument model, and call that.",
}


def number_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def about_strategies(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Notes on whose code ran, who wrote, who embedded, and what went wrong."""
    notes = [note.format_map(row) for key, note in _ORIGINS.items() for row in rows if row.get(key)]
    for part in ("writer", "embedder"):
        for name in dict.fromkeys(filter(None, (row.get(part) for row in rows))):
            users = ", ".join(row["strategy"] for row in rows if row.get(part) == name)
            notes.append(f"The {part} for {users} is {_PLAINLY.get(name, name)}.")
    notes += [
        f"{row['refused']} of the {row['operations']} operations of {row['strategy']} were "
        f"refused. The first: {row['refusal']}"
        for row in rows
        if 4 * row["refused"] > row["operations"]
    ]
    notes += [
        f"{row['strategy']} wrote nothing of use {row['writer_fallbacks']} times, and lost text."
        for row in rows
        if row.get("library") and row["writer_fallbacks"]
    ]
    if fallbacks := sum(row["writer_fallbacks"] for row in rows if not row.get("library")):
        notes.append(f"The writer gave nothing of use {fallbacks} times, and extraction stood in.")
    return notes


def about_indexes(rows: Sequence[Mapping[str, Any]], place: str = "") -> list[str]:
    return [
        f"The index of {row['strategy']}{place} holds {row['index_tokens']:,.0f} tokens, which is "
        f"over the memory budget of {row['memory_budget']:,}. To hold a built-in retriever to that "
        "budget, give it limit_index=True."
        for row in rows
        if row.get("memory_budget") is not None
        and (row["index_tokens"] or 0) > row["memory_budget"]
    ]


def about_usage(usage: Mapping[str, Mapping[str, int]]) -> list[Section]:
    counted = ("calls", "prompt_tokens", "completion_tokens", "empty", "cut_off")
    columns = {"role": ("role", "{}")} | {key: (key.replace("_", " "), "{:,}") for key in counted}
    rows = [{"role": role, **counts} for role, counts in usage.items()]
    return [table("Model use, cached replies included", columns, rows)] if rows else []
