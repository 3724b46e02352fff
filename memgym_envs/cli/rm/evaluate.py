"""`memgym rm eval`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from memgym_envs import rm
from memgym_envs.cli import common
from memgym_envs.cli.rm import SCORER, Device, Weights
from memgym_envs.rm.evaluation import breakdown, plots
from memgym_envs.rm.lm import paper
from memgym_envs.rm.rows import SPLITS, in_split, rows_file
from memgym_envs.rm.training_set import sample
from memgym_envs.utils.imports import require
from memgym_envs.utils.outputs import DefaultPath, claim

_TITLES = {
    "regimes": "By what the scorer was trained on",
    "cases": "Where a shortcut would show",
    "kinds": "By kind of label",
    "tracks": "By track, kind and reasoner",
}


def _shown(found: Mapping[str, Any], name: str) -> str:
    if found.get(name) is None:
        return "-"
    interval = found.get(f"{name}_ci")
    return f"{found[name]:.3f}" + (" ({:.2f}-{:.2f})".format(*interval) if interval else "")


def _print_section(title: str, slices: Mapping[str, Mapping[str, Any]]) -> None:
    others = list(dict.fromkeys(n for each in slices.values() for n in each.get("baselines", {})))
    headings = ["", "tasks", "rows", "harmful", "AUROC", *others, "ECE", "Brier", "trusted"]
    rows = [
        [
            name,
            *(str(found[count]) for count in ("tasks", "rows")),
            f"{found['harmful']:.0%}",
            _shown(found, "auroc"),
            *(_shown(found.get("baselines", {}), other) for other in others),
            *(_shown(found, metric) for metric in ("ece", "brier")),
            f"{found['coverage']:.0%}",
        ]
        for name, found in slices.items()
    ]
    common.print_table(f"\n{title}", [each.replace("_", " ") for each in headings], rows)


def evaluate(
    rows: Annotated[
        list[Path],
        typer.Argument(
            help="Test on these labelled rows, from `memgym rm label` or from the MemGym paper."
        ),
    ],
    scorer: Annotated[
        str | None,
        typer.Option(
            help=f"{SCORER} The default is auto, or the paper's model for the paper's rows."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        common.out_option("Write the report and the plots to this folder.", "runs/rm-eval"),
    ] = None,
    split: Annotated[
        str,
        typer.Option(
            help="Use this split of the rows: test, calibration, train or all. It does not apply "
            "to the paper's rows."
        ),
    ] = "test",
    limit: Annotated[
        int | None, typer.Option(min=1, help="Score only a sample of this many rows.")
    ] = None,
    device: Device = "auto",
    weights: Weights = None,
    restart: common.Restart = False,
) -> None:
    """Test a scorer on labelled rows, beside simple baselines.

    Run the same command again to resume an interrupted run.
    """
    require("matplotlib", "rm")
    if (split := split.lower()) not in (*SPLITS, "all"):
        raise ValueError(f"--split is one of {', '.join(SPLITS)} or all, not {split!r}.")
    files = [rows_file(each).resolve() for each in rows]
    chosen = {"rows": files, "scorer": scorer, "split": split, "limit": limit, "weights": weights}
    with claim(out or DefaultPath("runs/rm-eval"), "rm eval", chosen, restart=restart) as output:
        with common.progress_bar() as update:
            if paper.is_paper_file(rows[0]):
                name, theirs = (
                    scorer or paper.CHECKPOINT,
                    sample(paper.read_paper_rows(*rows), limit),
                )
                predictions = paper.score_paper_rows(
                    theirs, name, device, weights, output.journal, update
                )
            else:
                ours = rm.read_rows(*rows)
                if not (ours := ours if split == "all" else in_split(ours, split)):
                    raise ValueError(f"No row is in the {split} split. Use --split all.")
                name = (judge := rm.load(scorer or "auto", device, weights)).name
                predictions = breakdown.score_rows(
                    sample(ours, limit), judge, output.journal, update
                )
        sections = breakdown.report(predictions)
        head = {"format": breakdown.FORMAT, "version": breakdown.VERSION, "scorer": name}
        plots.save_plots(sections["regimes"], name, output.staged)
        output.write({"evaluation.json": json.dumps(head | sections, indent=1) + "\n"})
        output.finish()
    for section, slices in sections.items():
        if slices:
            _print_section(_TITLES[section], slices)
    notes = ["\nBaselines are AUROCs. Intervals are 95%, over tasks."]
    if list(sections["regimes"]) == [breakdown.IN_DISTRIBUTION]:
        notes.append("To see it fare on the unseen, train with --hold-out-track or -strategy.")
    notes.append(
        f"Wrote {output.folder / 'evaluation.json'}, reliability.png and risk-coverage.png"
    )
    common.console.print("\n".join(notes), soft_wrap=True)
