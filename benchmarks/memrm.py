"""How well each MEMRM judges compressions, on tasks that it never saw, and how fast.

docs/results/memrm.md has the commands that make the rows and the checkpoints. Each part keeps its
results in OUT, so that a killed run resumes.
"""

import hashlib
import json
import random
import sys
from pathlib import Path

from matplotlib.figure import Figure
from parts import memrm_ranking, memrm_rollouts, memrm_speed
from parts.report import arguments, finish

from memgym_envs import rm
from memgym_envs.rm.calibration import calibrate
from memgym_envs.rm.evaluation import breakdown, plots
from memgym_envs.rm.evaluation.breakdown import FOOLS_A_COUNT, IN_DISTRIBUTION, REAL_LOGS, REGIMES
from memgym_envs.rm.lite import training
from memgym_envs.rm.lite.features import find_lost_items
from memgym_envs.rm.lm.causal import CausalScorer
from memgym_envs.rm.model_card import describe_rows
from memgym_envs.rm.rows import FOOLING, in_split
from memgym_envs.rm.training_set import choose_training_set, sample, short_name
from memgym_envs.utils.journal import Journal

PARTS = ("quality", "held-out", "rollouts", "ranking", "speed")
# Like ones leave together, or the one that stayed would stand in for the other.
TRACKS = (("dr", "codeqa"), ("minihack", "nethack"), ("tau2", "tau-bench"), ("swe", "swe-agent"))
TRACKS += (("amemgym",), ("crafter",), ("webarena",))
STRATEGIES = (("summary", "structured", "extract"), ("none", "window", "drop"), ("bm25", "mem0"))
STRATEGIES += (("mask",), ("notes",))
AIMS = dict(zip(REGIMES, (0.95, 0.85, 0.80), strict=True))


def progress(stage, done, total):
    print(f"\r{stage} {done}/{total}", end="\n" * (done == total), file=sys.stderr)


def affordable(rows, card, limit):
    """For a slow model: as many of each regime, and of each kind of case that is required."""

    def part(row):
        if (regime := breakdown.regime_of(row, card)) != IN_DISTRIBUTION:
            return regime
        return "logs" if (row.reasoner, row.method) == ("logged", "drop") else row.method in FOOLING

    parts = {}
    for row in rows:
        parts.setdefault(part(row), []).append(row)
    return [row for own in parts.values() for row in sample(own, limit // len(parts))]


def held_out(rows):
    """lite, trained again without each family of tracks or strategies, and on shuffled labels."""
    examples = {id(row): find_lost_items(row.pair) for row in rows if row.split != "test"}
    test = in_split(rows, "test")

    def trained(train, calibration):
        model = training.fit(train, [examples[id(row)] for row in train], progress=progress)
        margins = model.margins_of(examples[id(row)] for row in calibration)
        model.calibration = calibrate(train, calibration, margins)
        model.card = {"trained_on": describe_rows(train)}
        return model

    folds = {}
    present = {short_name(row.source) for row in rows}
    for family in filter(present.intersection, TRACKS):
        model = trained(*choose_training_set(rows, tracks=present.intersection(family)))
        own = [row for row in test if short_name(row.source) in family]
        folds[" and ".join(family)] = breakdown.score_rows(own, model)
    for family in STRATEGIES:
        model = trained(*choose_training_set(rows, strategies=family))
        own = [row for row in test if row.method in family[:2]]  # the third is a perturbation
        folds[" and ".join(family[:2])] = breakdown.score_rows(own, model)

    train, calibration = choose_training_set(rows)
    labels = random.Random(0).sample([row.harmful for row in train], len(train))
    shuffled = [
        r._replace(verdict=v, needed=frozenset()) for r, v in zip(train, labels, strict=True)
    ]
    examples |= {id(new): examples[id(old)] for new, old in zip(shuffled, train, strict=True)}
    return {
        "regimes": breakdown.report(breakdown.joined(list(folds.values())))["regimes"],
        "each": {name: breakdown.summary(scored) for name, scored in folds.items()},
        "shuffled": breakdown.summary(breakdown.score_rows(test, trained(shuffled, calibration))),
    }


def draw(reports, path):
    figure = Figure((10, 4.2 * len(reports)), layout="constrained")
    grid = figure.subplots(len(reports), 2, squeeze=False)
    for row, (name, report) in zip(grid, reports.items(), strict=True):
        for axes, plot in zip(row, plots.PLOTS.values(), strict=True):
            plot(axes, report["regimes"])
            axes.set_title(name)
    figure.savefig(path, dpi=90)


def print_slices(title, slices):
    print(f"\n{title}\n| | Tasks | Rows | AUROC | Baselines | ECE | Brier | Trusted | Risk there |")
    for name, found in slices.items():

        def shown(key, found=found):
            interval = (
                " ({:.2f}–{:.2f})".format(*found[f"{key}_ci"]) if f"{key}_ci" in found else ""
            )
            return "" if found.get(key) is None else f"{found[key]:.3f}{interval}"

        others = ", ".join(f"{value:.2f}" for value in found.get("baselines", {}).values())
        cells = [name, found["tasks"], found["rows"], shown("auroc"), others, shown("ece")]
        cells += [shown("brier"), f"{found['coverage']:.0%}", shown("covered_risk")]
        print("|", " | ".join(map(str, cells)), "|")


def targets_of(reports, figures, best):
    targets = {}
    if best in reports:
        figures["best"], cases, regimes = best, reports[best]["cases"], reports[best]["regimes"]
        for case in (REAL_LOGS, FOOLS_A_COUNT):
            found = cases.get(case)
            beats = bool(found) and found["auroc"] > max(found["baselines"].values())
            targets[f"required: beats every baseline on {case}"] = beats
            targets[f"required: ECE at most 0.05 on {case}"] = bool(found) and found["ece"] <= 0.05
        for regime, aim in AIMS.items():
            targets[f"aim: AUROC {aim} {regime}"] = regimes.get(regime, {}).get("auroc", 0) >= aim
    if "ranking" in figures:
        agreement = figures["ranking"][best]["mean_spearman"]
        targets["aim: strategies rank as their rollouts do, Spearman 0.8"] = agreement >= 0.8
    for name, speed in figures.get("speed", {}).items():
        targets[f"aim: {name} is 10x a whole-context pass"] = speed["overall"] >= 10
        targets[f"batching moves no probability of {name} by 0.001"] = speed["most_moved"] <= 1e-3
    return targets


def main():
    parser = arguments(__doc__)
    parser.add_argument("--rows", default="runs/rows", help="what memgym rm label wrote")
    parser.add_argument("--model", action="append", default=[], help="a checkpoint, beside lite")
    parser.add_argument("--limit", type=int, default=1500, help="test rows for a model on a CPU")
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--out", type=Path, default=Path("runs/memrm-benchmark"))
    options = parser.parse_args()
    parts, journal = options.parts.split(","), Journal(options.out / ".journal.jsonl")
    if not set(parts) <= set(PARTS):
        sys.exit(f"--parts takes {', '.join(PARTS)}.")
    if not Path(options.rows).exists():
        sys.exit(f"There are no rows at {options.rows}. Run: memgym rm label --out {options.rows}")
    rows = rm.read_rows(options.rows)
    scorers = {Path(name).name: rm.load(name) for name in ("lite", *options.model)}

    def kept(part, scorer, work):
        identity = json.dumps([part, scorer.card, scorer.device, len(rows), options.limit])
        if (key := hashlib.sha256(identity.encode()).hexdigest()) not in journal.done:
            journal.add(key, work())
        return journal.done[key]

    def tested(scorer, own):
        return breakdown.report(breakdown.score_rows(own, scorer, journal, progress))

    reports, figures, test = {}, {}, in_split(rows, "test")
    for name, scorer in scorers.items() if "quality" in parts else ():
        is_slow = name != "lite" and scorer.device == "cpu"
        own = affordable(test, scorer.card, options.limit) if is_slow else test
        reports[name] = tested(scorer, own)
        if is_slow:
            figures[f"lite on the rows of {name}"] = tested(scorers["lite"], own)["cases"]
    if "held-out" in parts:
        found = kept("held-out", scorers["lite"], lambda: held_out(rows))
        figures["lite retrained"] = found["each"] | {"on shuffled labels": found["shuffled"]}
        reports.setdefault("lite", tested(scorers["lite"], test))["regimes"] |= found["regimes"]
    if "rollouts" in parts:
        own = memrm_rollouts.labelled(options.out / "rollouts", progress)
        by_scorer = {name: tested(scorer, own)["regimes"] for name, scorer in scorers.items()}
        figures["360M's rollouts"] = {name: next(iter(r.values())) for name, r in by_scorer.items()}
    for name, report in reports.items():
        for section, slices in report.items():
            print_slices(f"{name}: {section}", slices)
    for title, slices in figures.items():
        print_slices(title, slices)
    if reports:
        draw(reports, options.out / "memrm.png")

    shown = {}
    if "ranking" in parts:
        played = memrm_ranking.played(options.out / "ranking")
        shown["ranking"] = {
            name: kept("ranking", each, lambda each=each: memrm_ranking.agreement(played, each))
            for name, each in scorers.items()
        }
    if "speed" in parts:
        shown["speed"] = {
            name: kept("speed", each, lambda each=each: memrm_speed.measure(each, test, progress))
            for name, each in scorers.items()
            if isinstance(each, CausalScorer)
        }
    best = max(scorers, key=lambda name: scorers[name].card["calibration_split"]["auroc"])
    targets = targets_of(reports, shown, best)
    targets["every part was measured"] = set(parts) == set(PARTS) and bool(shown["speed"])
    finish(shown, targets, as_json=False)
    if options.json:
        print(json.dumps(reports | figures | shown | {"targets_met": all(targets.values())}))


if __name__ == "__main__":
    main()
