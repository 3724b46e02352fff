"""Evaluate, review, propose, gate. Then, once, test."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.evolution import gate
from memgym_envs.evolution.ledger import write_ledger
from memgym_envs.evolution.protocols import (
    LedgerEntry,
    Proposal,
    Reviewer,
    Subject,
    Tested,
    Version,
)
from memgym_envs.evolution.task_splits import TaskSplits
from memgym_envs.harness.provenance import fingerprints
from memgym_envs.memory_spaces.strategies.parser import parse_name


def version_of(entry: LedgerEntry) -> Version:
    return Version(f"version-{entry['round']}", entry["text"])


def _entry(number: int, verdict: str, reason: str = "", **more: Any) -> LedgerEntry:
    empty = {
        "parent": None,
        "diagnosis": "",
        "change": "",
        "text": "",
        "diff": "",
        "selection": None,
    }
    found: Any = {"round": number, "verdict": verdict, "reason": reason, **empty, **more}
    entry: LedgerEntry = found
    return entry


def _diff(old: Version, new: Version) -> str:
    before, after = old.text.splitlines(), new.text.splitlines()
    return "\n".join(difflib.unified_diff(before, after, old.name, new.name, lineterm=""))


class Loop:
    """Each proposal and verdict goes into the run's journal, so that a killed run resumes."""

    def __init__(self, subject: Subject, reviewer: Reviewer, splits: TaskSplits) -> None:
        self._subject, self._reviewer, self._splits = subject, reviewer, splits
        self.entries: list[LedgerEntry] = []

    @property
    def best(self) -> LedgerEntry:
        return [each for each in self.entries if each["verdict"] in ("start", "kept")][-1]

    def _once(self, key: str, work: Any) -> Any:
        if key not in self._splits.journal.done:
            self._splits.journal.add(key, work())
        return self._splits.journal.done[key]

    def run(
        self, rounds: int, settings: Mapping[str, Any], beside: Sequence[str]
    ) -> dict[str, Any]:
        """Returns the ledger. A run that has had more rounds keeps them."""
        out, done = self._splits.output, self._splits.journal.done
        while (number := len(self.entries)) <= rounds or f"round {number}" in done:
            is_new = f"round {number}" not in done
            self.entries.append(
                self._once(f"round {number}", self._round if number else self._start)
            )
            if is_new:  # a finished ledger keeps its test until there is another
                write_ledger(out, settings, self._subject.figures, self.entries, self.best["round"])
        out.write({f"best{self._subject.suffix}": self.best["text"]})
        self._once(f"tested {self.best['round']}", dict)
        test = {"rows": self._test(beside), "looks": sum(key.startswith("tested ") for key in done)}
        figures = self._subject.figures
        return write_ledger(out, settings, figures, self.entries, self.best["round"], test)

    def _start(self) -> LedgerEntry:
        first = _entry(0, "start", text=self._subject.start)
        played = gate.complete(self._subject.play(version_of(first), "selection"))
        first["selection"] = gate.summary(played, None, self._subject.figures)
        return first

    def _round(self) -> LedgerEntry:
        subject, number, current = self._subject, len(self.entries), version_of(self.best)
        found = self._once(
            f"proposal {number}", lambda: self._reviewer(subject, current, self.entries)
        )
        if not found:
            return _entry(number, "none", "The reviewer has nothing to try.")
        proposal = Proposal(*found)
        entry = _entry(number, "invalid", parent=self.best["round"], **proposal._asdict())
        theirs = subject.play(current, "selection")
        try:
            entry["text"] = subject.checked(proposal.text, current, number)
            entry["diff"] = _diff(current, version_of(entry))
            if earlier := [each for each in self.entries if each["text"] == entry["text"]]:
                raise ValueError(f"That is the same as round {earlier[0]['round']}.")
            ours = gate.complete(subject.play(version_of(entry), "selection"))
        except ValueError as error:  # some faults show only in play, as a hook's do
            entry["reason"] = str(error)
            return entry
        wins, entry["reason"] = gate.judge(
            ours, theirs, [n for n in gate.WASTE if n in subject.figures]
        )
        entry["verdict"] = "kept" if wins else "rejected"
        entry["selection"] = gate.summary(ours, theirs, subject.figures, self._splits.score_range)
        return entry

    def _test(self, beside: Sequence[str]) -> dict[str, Any]:
        subject, first = self._subject, version_of(self.entries[0])
        tested = subject.final_test(first, version_of(self.best))
        digests = fingerprints({name: name for name in beside}, {})
        for name in beside:  # a file that has changed is played again
            given = parse_name(name).strategy or name
            tested[name] = Tested(self._splits.play(name + digests.get(name, ""), given, "test"))
        gate.any_scored([each for own, _ in tested.values() for each in own])
        before = {name: tested[first.name].episodes for name in tested if name != first.name}
        return {
            name: gate.summary(own, before.get(name), subject.figures, self._splits.score_range)
            | {"reasoner": own[0]["reasoner"], **more}
            for name, (own, more) in tested.items()
        }
