"""AMemGym's four assistants, with their failures and their score by period; and MemCalib."""

from pathlib import Path

from parts import personal_memcalib
from parts.report import SCORES_ONLY, arguments, counter, finish

import memgym_envs
from memgym_envs.harness.bench.compare import BenchSettings
from memgym_envs.harness.bench.off_policy import compare_both_ways
from memgym_envs.harness.metrics.failure_attribution import FAILURES
from memgym_envs.memory_spaces.strategies import ASSISTANTS
from memgym_envs.tracks.amemgym.scoring import QUIZ_FAILURES
from memgym_envs.utils.imports import require

ENV_ID = "MemGym/AMemGym-v0"
BUDGETS = (4000, 2000)  # the default, and one that the reader's short replies still overflow
PAPER = {"difficulty": "paper", "quiz": True, "upper_bound": True, "memory_budget": 2000}


def assistants(budget, users, out):
    return memgym_envs.compare(
        ENV_ID,
        list(ASSISTANTS),
        users,
        out / f"amemgym-{budget}",
        PAPER | {"split": "test", "budget": budget},
        **SCORES_ONLY,
        progress=counter(f"AMemGym at {budget}"),
    )


def off_policy(users, out):
    """The reader asks about what its strategy has lost, so the conversations differ."""
    options = PAPER | {"split": "test", "budget": min(BUDGETS), "asks": 4}
    job = [ENV_ID], list(ASSISTANTS), users, out / "amemgym-asking", options
    settings = BenchSettings(*job, **SCORES_ONLY, progress=counter("off-policy"))
    return compare_both_ways("native", settings)["off_policy"]


def summary(row):
    figures = {name: row["figures"][name] for name in ("normalised_score", *QUIZ_FAILURES)}
    figures = {name: row[name] for name in ("score", *FAILURES)} | figures
    return {name: round(value, 3) for name, value in figures.items()} | {"gain_ci": row["gain_ci"]}


def plot(runs, users, path):
    figure = require("matplotlib.figure", "dev").Figure((8, 3.2), layout="constrained")
    panels = figure.subplots(1, len(runs), sharey=True)
    for panel, (budget, results) in zip(panels, runs.items(), strict=True):
        rows = [row for row in results["rows"] if row["strategy"] in ASSISTANTS]
        for row, mark in zip(rows, "os^d", strict=True):
            panel.plot(row["figures"]["normalised_by_period"], f"{mark}-", label=row["strategy"])
        panel.set(title=f"budget={budget}", xlabel="period", ylim=(0, 1.05))
    panels[0].set_ylabel("memory score")
    panels[0].legend(frameon=False, loc="lower left")
    figure.suptitle(f"The reader, with extractive writers, on {users} test users")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--users", type=int, default=20)
    parser.add_argument("--model", default=personal_memcalib.SMOL, help="answers on MemCalib")
    parser.add_argument("--model-episodes", type=int, default=60, help="0 leaves the model out")
    parser.add_argument("--judge", help="a model, to compare with MemCalib's exact judge")
    parser.add_argument("--out", type=Path, default=Path("runs/personal"))
    parser.add_argument("--plots", type=Path, help="a folder for the plot, in place of --out")
    given = parser.parse_args()

    runs = {budget: assistants(budget, given.users, given.out) for budget in BUDGETS}
    plot(runs, given.users, (given.plots or given.out) / "amemgym-periods.png")
    figures, gaps = {"amemgym_reasoner": "reader"}, []
    for budget, results in runs.items():
        figures |= {f"amemgym_{budget}_{row['strategy']}": summary(row) for row in results["rows"]}
        for row in results["rows"]:
            gaps.append(1 - row["score"] - sum(row[name] for name in FAILURES))
            gaps.append(1 - row["score"] - sum(row["figures"][name] for name in QUIZ_FAILURES))
    figures["amemgym_off_policy"] = off_policy(given.users, given.out)
    calibration, targets = personal_memcalib.measure(
        given.model, given.model_episodes, given.judge, given.out
    )
    targets["amemgym: failures sum to one minus accuracy"] = max(map(abs, gaps)) < 1e-9
    finish(figures | calibration, targets, given.json)
