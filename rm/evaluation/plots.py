"""The reliability plot and the risk-coverage plot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from memgym_envs.utils.imports import require

_MARKERS = "os^Dv"


def draw_reliability(axes: Any, regimes: Mapping[str, Any]) -> None:
    axes.plot([0, 1], [0, 1], color="0.6", linewidth=1, linestyle=":")
    for (name, found), marker in zip(regimes.items(), _MARKERS, strict=False):
        label = f"{name}: ECE {found['ece']:.3f}"
        axes.plot(*zip(*found["reliability"], strict=True), marker=marker, label=label)
    axes.set(xlabel="P(SAFE), in ten bins of equal mass", ylabel="Share that was safe")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.legend(loc="upper left", fontsize="small")


def draw_risk_coverage(axes: Any, regimes: Mapping[str, Any]) -> None:
    for (name, found), marker in zip(regimes.items(), _MARKERS, strict=False):
        label = f"{name}: {found['coverage']:.0%} trusted"
        [line] = axes.plot(*zip(*found["risk_coverage"], strict=True), label=label)
        if found["covered_risk"] is not None:
            point = found["coverage"], found["covered_risk"]
            axes.plot(*point, marker=marker, markersize=8, color=line.get_color(), clip_on=False)
    axes.set(xlabel="Coverage, the most confident first", ylabel="Share of wrong decisions")
    axes.set(xlim=(0, 1), ylim=(0, max(0.5, axes.get_ylim()[1])))
    axes.legend(loc="upper left", fontsize="small", title="Marks show the selection rule")


PLOTS = {"reliability": draw_reliability, "risk-coverage": draw_risk_coverage}


def save_plots(regimes: Mapping[str, Any], scorer: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, draw in PLOTS.items():
        figure = require("matplotlib.figure", "rm").Figure((5.5, 4.5), layout="constrained")
        draw(axes := figure.subplots(), regimes)
        axes.set_title(scorer[-50:].encode(errors="replace").decode(), parse_math=False)
        figure.savefig(folder / f"{name}.png", dpi=110)
