"""How well each MEMRM judges compressions that it never saw, and how fast.

docs/results/memrm.md has the commands that make the rows. Results are kept in OUT, so that a
killed run resumes.
"""

import sys
import time
from pathlib import Path

import numpy as np
from parts import memrm_people, memrm_ranking, memrm_speed, memrm_summaries
from parts.report import arguments, finish, log_folder

from memgym_envs import rm
from memgym_envs.harness.labelling.corpus import HELD_OUT
from memgym_envs.rm.evaluation import breakdown
from memgym_envs.rm.evaluation.metrics import evaluate
from memgym_envs.rm.rows import WRITTEN, in_split
from memgym_envs.rm.training_set import evened, sample
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.journal import Journal

PARTS = ("summaries", "drops", "people", "ranking", "speed")
UNSEEN = [domain for domain, split in HELD_OUT.items() if split == "test"]
SHOWN = ("rows", "harmful", "auroc", "auroc_ci", "lead", "lead_ci", "ece", "ece_ci")


def progress(stage, done, total):
    print(f"\r{stage} {done}/{total}", end="\n" * (done == total), file=sys.stderr)


class Trial:
    """One scorer on the test rows."""

    def __init__(self, name, rows, journal, options):
        self.scorer, self.rows, self.journal, self.options = rm.load(name), rows, journal, options
        self.seen = self.scorer.card["trained_on"]["sources"]

    def kept(self, key, work):
        if (
            key := data_digest([key, self.scorer.card, self.scorer.device])
        ) not in self.journal.done:
            self.journal.add(key, work())
        return self.journal.done[key]

    def p_safe(self, rows):
        return breakdown.score_rows(rows, self.scorer, self.journal, progress).p_safe

    def figures(self, rows, p_safe):
        found = evaluate(rows, np.array(p_safe))
        return {name: np.round(found[name], 3).tolist() for name in SHOWN if name in found}

    def summaries(self):
        written = [row for row in self.rows if row.kind == WRITTEN]
        return memrm_summaries.measure(written, self.p_safe(written), self.seen)

    def drops(self):
        """And the error of calibration, on all rows of the sources that training saw."""
        logged = [row for row in self.rows if (row.reasoner, row.method) == ("logged", "drop")]
        written = [row for row in self.rows if row.kind == WRITTEN]
        played = [row for row in self.rows if row.source.startswith("MemGym/")]
        played = sample(played, self.options.track_rows)
        scores = {
            id(row): p
            for rows in (logged, written, played)
            for row, p in zip(rows, self.p_safe(rows) if rows else (), strict=True)
        }
        slices = {
            "unseen domains": [row for row in logged if row.source in UNSEEN],
            **{name: [row for row in logged if row.source == name] for name in UNSEEN},
            "seen domains": [row for row in logged if row.source in self.seen],
            "our tracks": played,
            "in distribution": evened(
                [r for r in logged + written + played if r.source in self.seen]
            ),
        }
        return {
            name: self.figures(own, [scores[id(row)] for row in own])
            for name, own in slices.items()
            if own
        }

    def people(self):
        if not hasattr(self.scorer, "encoder"):
            return None
        sizes = self.options.summedits, self.options.realsumm
        given = self.scorer, rm.load("lite"), log_folder().parent, *sizes, progress
        return self.kept(["people", sizes], lambda: memrm_people.measure(*given))

    def ranking(self):
        return memrm_ranking.agreement(
            self.options.episodes, self.kept, "test" if self.options.split == "test" else "train"
        )

    def speed(self):
        """Events a second of CPU time, one call for each, in the order in which they happen."""
        found = {}
        events = memrm_speed.events_by_kind()
        self.scorer.score(events["summaries"][-1:])  # loads the model
        for name, pairs in events.items():
            began = time.process_time()
            for pair in pairs[:-1]:
                self.scorer.score([pair])
            found[name] = round((len(pairs) - 1) / (time.process_time() - began), 1)
        return found


def targets_of(found):
    targets = {}
    if summaries := found.get("summaries"):
        targets["the faithful summary leads in 85% of pairs"] = summaries["leads"][0] >= 0.85
        for kind, (share, *_) in summaries["by kind"].items():
            targets[f"it leads in 75% against {kind}"] = share >= 0.75
        targets["80% of faithful summaries pass"] = summaries["faithful pass"][0] >= 0.8
        targets["80% of bad summaries fail"] = summaries["bad fail"][0] >= 0.8
    if drops := found.get("drops"):
        targets["AUROC 0.80 on unseen domains"] = drops["unseen domains"]["auroc"] >= 0.8
        targets["0.05 above the best count there"] = drops["unseen domains"]["lead"] >= 0.05
        targets["ECE at most 0.05 in distribution"] = drops["in distribution"]["ece"] <= 0.05
    if ranking := found.get("ranking"):
        targets["strategies rank as rollouts do, at 0.8"] = ranking["mean_spearman"] >= 0.8
    for name, rate in found.get("speed", {}).items():
        targets[f"20 events a second, with {name}"] = rate >= 20
    return targets


def main():
    parser = arguments(__doc__)
    parser.add_argument(
        "--rows", nargs="+", default=["runs/rows"], help="what memgym rm label wrote"
    )
    parser.add_argument("--scorers", default="memrm,lite", help="the first has the targets")
    parser.add_argument("--split", choices=("test", "calibration"), default="test")
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--track-rows", type=int, default=300)
    parser.add_argument("--summedits", type=int, default=300, help="of its 1,188 test summaries")
    parser.add_argument("--realsumm", type=int, default=600, help="of its 26,123 facts")
    parser.add_argument("--episodes", type=int, default=5, help="of each strategy on each track")
    parser.add_argument("--out", type=Path, default=Path("runs/memrm-benchmark"))
    options = parser.parse_args()
    parts, journal = options.parts.split(","), Journal(options.out / ".journal.jsonl")
    if not set(parts) <= set(PARTS):
        sys.exit(f"--parts takes {', '.join(PARTS)}.")
    needs_rows = {"summaries", "drops"} & set(parts)
    if needs_rows and not all(Path(each).exists() for each in options.rows):
        sys.exit(
            f"There are no rows at {options.rows}. docs/results/memrm.md says how to make them."
        )
    rows = in_split(rm.read_rows(*options.rows), options.split) if needs_rows else []
    found = {}
    for name in options.scorers.split(","):
        trial = Trial(name, rows, journal, options)
        found[name] = {part: getattr(trial, part)() for part in parts}
    figures = {f"{name}, {part}": v for name in found for part, v in found[name].items() if v}
    finish(figures, targets_of(next(iter(found.values()))), options.json)


if __name__ == "__main__":
    main()
