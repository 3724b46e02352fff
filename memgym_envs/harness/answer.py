"""The sentences with which a report opens: what is best, by how much, and whether that is sure."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.harness.tables import Section, signed, span
from memgym_envs.utils.intervals import is_established

_Row = Mapping[str, Any]

_DIGITS = 9  # figures that differ only by rounding are a tie
REFERENCES = {
    "none": "no memory (none)",
    "full": "an unlimited context (full)",
    "recorded": "the agent's own memory (recorded)",
}


class Wording(NamedTuple):
    """How to speak of a kind of result."""

    figure: str = "score"  # the key of the rows' main figure
    scores: str = "scores {:.2f}"
    bare: str = "{:.2f}"
    cost: str = "{:,.0f} tokens an episode"
    difference: Callable[[float], str] = signed
    unit: str = ""  # of a difference
    baseline: str | None = "none"
    references: Mapping[str, str] = REFERENCES  # rows that are not in the running, described


BENCH = Wording()


def ranked(rows: Sequence[_Row], figure: str = "score") -> list[_Row]:
    """The best first, and of equals the cheaper. Gains are paired, so they decide where known."""
    key = "gain" if all(row.get("gain") is not None for row in rows) else figure

    def place(row: _Row) -> tuple[bool, float, float]:
        value, cost = row.get(key), row.get("cost")
        return value is None, -round(value or 0, _DIGITS), float("inf") if cost is None else cost

    return sorted(rows, key=place)


def answer(rows: Sequence[_Row], pairs: Sequence[_Row] = (), words: Wording = BENCH) -> str:
    """Every verdict is read off the intervals of `rows`, and of the `pairs` between any two."""
    needed = (words.figure, "gain") if words.baseline else (words.figure,)
    known = ranked([r for r in rows if all(r.get(k) is not None for k in needed)], words.figure)
    named = {row["strategy"]: row for row in known}
    baseline = named.get(words.baseline)
    rivals = [row for row in known if row["strategy"] not in words.references]
    if not (shown := rivals or [row for row in known if row is not baseline] or known):
        return "There is no answer, because too few episodes were scored."
    best, full = shown[0], named.get("full")
    baseline = None if best is baseline else baseline
    tied = [row for row in rivals if _is_tied(row, best)] if baseline else rivals[:1]
    others = [row for row in rivals if row not in tied]
    close = [row for row in others if not _beats(best, row, pairs)]
    if baseline and not _helps(best):
        opening = _no_help(best, rivals, full, words)
    elif len(tied) > 1:
        cheapest = ", the cheapest" if len(tied) > 2 else ", the cheaper"
        is_cheapest = (best.get("cost") or float("inf")) < (tied[1].get("cost") or 0)
        opening = f"{_listed(tied)} tie for first place. {best['strategy']}"
        opening += f"{cheapest}," * is_cheapest
    else:
        is_sure = not close and (not baseline or is_established(best["gain_ci"]))
        standing = " is the best memory: it" if is_sure else " comes first: it"
        opening = _name(best, words) + standing * (len(rivals) > 1)
    text = f"{opening} {_figures(best, baseline, words)}."
    rest = "the rest" if len(tied) > 1 else "every other strategy"
    lead = f"lead over {_listed(close) if close else rest}" if others else ""
    if baseline:
        return f"{text} {_verdict(best, lead, not close, words)}"
    return text + f" Its {lead} is {'not ' * bool(close)}established." * bool(lead)


def answer_section(lines: Sequence[str]) -> Section:
    return Section("The answer", notes=lines, is_answer=True)


def _is_tied(row: _Row, other: _Row) -> bool:
    return not round(row["gain"] - other["gain"], _DIGITS)


def _helps(row: _Row) -> bool:
    return bool(round(row["gain"], _DIGITS) > 0)


def _name(row: _Row, words: Wording) -> str:
    described = words.references.get(row["strategy"])
    return described[0].upper() + described[1:] if described else row["strategy"]


def _listed(rows: Sequence[_Row]) -> str:
    *first, last = (row["strategy"] for row in rows)
    return " and ".join(filter(None, (", ".join(first), last)))


def _no_help(best: _Row, rivals: Sequence[_Row], full: _Row | None, words: Wording) -> str:
    subject = f"The best strategy, {best['strategy']}," if rivals[1:] else _name(best, words)
    if full is None:
        return f"Nothing helps here. {subject}"
    ceiling = f"{words.references['full']} {words.scores.format(full[words.figure])}"
    if _helps(full):
        return f"Nothing helps here, though {ceiling}. {subject}"
    if not full[words.figure]:
        return f"These tasks are too hard for the reasoner, even with nothing forgotten. {subject}"
    reason = f", where even {ceiling}" * (best is not full)
    return f"Memory shows no effect on these tasks{reason}. {subject}"


def _figures(best: _Row, baseline: _Row | None, words: Wording) -> str:
    text = words.scores.format(best[words.figure])
    if baseline:
        against = words.bare.format(baseline[words.figure])
        text += f", against {against} with {words.references[baseline['strategy']]}"
    elif edges := best.get(f"{words.figure}_ci"):
        text += f" (95% interval {' to '.join(map(words.bare.format, edges))})"
    if best.get("cost"):
        text += f", and takes {words.cost.format(best['cost'])}"
        if baseline and baseline.get("cost"):
            text += f" against {baseline['cost']:,.0f}"
    return text


def _beats(best: _Row, other: _Row, pairs: Sequence[_Row]) -> bool:
    sides = {best["strategy"]: 1, other["strategy"]: -1}
    return any(
        is_established(pair["gain_ci"]) and pair["gain"] * sides[pair["strategy"]] > 0
        for pair in pairs
        if {pair["strategy"], pair["baseline"]} == sides.keys()
    )


def _verdict(best: _Row, lead: str, leads_all: bool, words: Wording) -> str:
    gain = f"Its gain of {words.difference(best['gain'])}{words.unit}"
    if not (edges := best["gain_ci"]):
        cause = "one task gives" if best["tasks"] < 2 else "scores with no limits give"
        return f"{gain} is not established, because {cause} no interval."
    tasks, interval = f"{best['tasks']:,} tasks", f"(95% interval {span(edges, words.difference)})"
    if _helps(best) and not is_established(edges):
        return f"{gain} {interval} is not established: on {tasks} it could be chance."
    change = f"The difference of {words.difference(best['gain'])}{words.unit} {interval}"
    if not is_established(edges):
        return f"{change} is from {tasks}, so a gain within that interval is not ruled out."
    text = f"{gain} {interval}" if _helps(best) else f"{change}, a loss,"
    text += f" is established on {tasks}"
    if best.get("range_assumed"):
        text += " if scores always stay within {:g} to {:g}".format(*best["score_range"])
    if lead and _helps(best):
        text += f", and so is its {lead}" if leads_all else f", but its {lead} is not"
    return f"{text}."
