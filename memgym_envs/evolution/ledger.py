"""The record of a run: every version, why it was tried, and what came of it."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.evolution.protocols import LedgerEntry
from memgym_envs.harness.answer import Wording, answer, answer_section
from memgym_envs.harness.metrics.failure_attribution import FAILURES
from memgym_envs.harness.tables import Section, markdown
from memgym_envs.harness.terms import BENCH_TERMS, FIGURE_TERMS
from memgym_envs.utils.outputs import RunOutput

FORMAT, VERSION = "memgym-ledger", 1

_FIRST = "version-0"
_WORDS = Wording(
    scores="scores {:.2f} on the test tasks",
    cost="{:,.0f} tokens a step",
    baseline=_FIRST,
    references={_FIRST: f"the starting version ({_FIRST})"},
)
_TERMS = {
    "score": (
        "verdict",
        "A revision is kept if it did clearly better on the selection tasks. That is a rule of "
        "thumb, and only the test tasks show what is established.",
    ),
    "unproductive": ("unproductive", "The share of steps that changed nothing or undid the last."),
    **FIGURE_TERMS,
    **{name: BENCH_TERMS[name] for name in FAILURES},
}


def _cell(figure: Mapping[str, Any], with_change: bool = False) -> str:
    if figure["mean"] is None:
        return "-"
    form = ",.0f" if figure["mean"] >= 100 else ".3f"
    cell = format(figure["mean"], form)
    if with_change and figure["change"] is not None:
        cell += f", {figure['change']:+{form}}"
        if "established" in figure and (edges := figure["change_ci"]):
            cell += f" ({edges[0]:+{form}} to {edges[1]:+{form}})"
    return cell


def _answer(ledger: Mapping[str, Any]) -> Section:
    tested, best = ledger["test"]["rows"], f"version-{ledger['best']}"
    first = next(iter(tested.values()))
    played = f"The reasoner, which played the tasks, is {first['reasoner']}."
    if not ledger["best"]:
        return answer_section(["No revision was kept, so the starting version stands.", played])
    if "established" not in first["score"]:
        said = (
            f"{best} was kept. This run was stored with intervals that were too narrow, and its "
            "ledger cannot give valid ones, so nothing here is established."
        )
        return answer_section([said, played])
    rows = [
        {"strategy": name, "score": row["score"]["mean"], "tasks": row["tasks"]}
        | {"gain": 0 if row is first else row["score"]["change"]}
        | {"gain_ci": row["score"]["change_ci"], "cost": row.get("tokens_per_step", {}).get("mean")}
        for name, row in ((_FIRST, first), (best, tested[best]))
    ]
    return answer_section([answer(rows, words=_WORDS), played])


def report(ledger: Mapping[str, Any]) -> list[Section]:
    entries, test = ledger["rounds"], ledger["test"]
    played = [each["selection"] for each in entries if each["selection"]]
    names = [
        n for n in ("score", *ledger["figures"]) if any(p[n]["mean"] is not None for p in played)
    ]
    headings = [name.replace("_", " ") for name in names]
    rows = [
        [str(each["round"]), each["verdict"]]
        + [_cell(each["selection"][name]) if each["selection"] else "-" for name in names]
        for each in entries
    ]
    notes = [
        f"Round {e['round']}: {e['change']} {e['reason']}"
        for e in entries
        if e["parent"] is not None
    ]
    title = f"{ledger['settings']['env']}: {played[0]['episodes']} selection episodes a round"
    terms = [_TERMS[name] for name in names if name in _TERMS]
    sections = [Section(title, ["round", "verdict", *headings], rows, notes, terms=terms)]
    if test:
        first = next(iter(test["rows"].values()))
        rows = [[key, *(_cell(row[n], True) for n in names)] for key, row in test["rows"].items()]
        notes = ["After each mean comes its change from version-0, with any 95% interval."]
        notes += [
            "{} wrote valid operations in {valid_turns} of {held_out_turns} turns.".format(
                name, **row
            )
            for name, row in test["rows"].items()
            if "valid_turns" in row
        ]
        if lost := sum(row["lost_episodes"] for row in test["rows"].values()):
            notes.append(f"{lost} episodes were lost. The same command plays just those again.")
        if test["looks"] > 1:
            notes.append(f"This run was extended: {test['looks']} results have met the test tasks.")
        title = f"{first['episodes']} test episodes, reasoner={first['reasoner']}"
        sections = [_answer(ledger), *sections, Section(title, ["", *headings], rows, notes)]
    return sections


def _in_full(entry: LedgerEntry) -> str:
    text = entry["diff"] or entry["text"]
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    told = Section(
        f"Round {entry['round']}: {entry['verdict']}",
        notes=list(filter(None, (entry["diagnosis"], entry["change"], entry["reason"]))),
    )
    return markdown([told]) + f"\n{fence}{'diff' * bool(entry['diff'])}\n{text}\n{fence}\n" * bool(
        text
    )


def write_ledger(
    output: RunOutput,
    settings: Mapping[str, Any],
    figures: Sequence[str],
    entries: Sequence[LedgerEntry],
    best: int,
    test: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    ledger: dict[str, Any] = {"format": FORMAT, "version": VERSION, "settings": settings}
    ledger |= {"figures": list(figures), "best": best, "rounds": list(entries), "test": test}
    pages = [markdown(report(ledger)), *map(_in_full, entries)]
    output.write(
        {"ledger.json": json.dumps(ledger, indent=1) + "\n", "ledger.md": "\n".join(pages)}
    )
    return ledger
