"""DR and CodeQA: how fast tasks are made, and every strategy's score under the reader."""

import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
from parts.report import SCORES_ONLY, arguments, finish
from rich.console import Console
from rich.progress import track

from memgym_envs.harness.bench.compare import compare
from memgym_envs.memory_spaces.strategies import STRATEGIES
from memgym_envs.utils.imports import require
from memgym_envs.utils.journal import Journal

TRACKS = {"dr": "MemGym/DR-v0", "codeqa": "MemGym/CodeQA-v0"}
PRESETS = ("easy", "medium", "hard")
# These presets have little to carry, and are played with files to match.
SMALL_FILES = {"memory_budget": 2000}
EMBEDDING = ("rag",)  # about a second for every 1,000 tokens on one core


def time_tasks(name):
    """Run in a process of its own, so that the peak memory is the generator's."""

    def seconds(length, number):
        with gym.make(TRACKS[name], difficulty="medium", length=length) as env:
            start = time.perf_counter()
            env.reset(options={"task_id": f"{name}-train-{number}"})
            return time.perf_counter() - start

    first = seconds("100K", 0)
    # Taking turns keeps a change in the machine's load out of the ratio.
    rounds = [
        ([seconds("100K", 1 + 3 * turn + n) for n in range(3)], seconds("1M", turn))
        for turn in range(3)
    ]
    short = statistics.median(each for times, _ in rounds for each in times)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "first_100k_s": first,
        "100k_s": short,
        "1m_over_100k": statistics.median(long for _, long in rounds) / short,
        "peak_mb": peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
    }


def cells(options):
    """For each run: what it varies, its value, the strategies, the episodes and the arguments."""
    named = options.strategy.split(",") if options.strategy else list(STRATEGIES)
    quick = named if options.strategy else [name for name in named if name not in EMBEDDING]
    for preset in PRESETS:
        playing = named if preset == "easy" else quick
        yield "preset", preset, playing, options.episodes, {"difficulty": preset, **SMALL_FILES}
    for length in options.lengths.split(","):
        shape = {"difficulty": "easy", "length": length, **SMALL_FILES}
        yield "length", length, quick, options.episodes, shape
    for span in map(int, options.spans.split(",")):
        shape = {"difficulty": "easy", "span": span, "max_span": span, **SMALL_FILES}
        yield "span", str(span), quick, options.episodes, shape


def play(options):
    """Scores by track, by what was varied, by strategy, and by value. A killed run resumes."""
    journal, scores = Journal(options.out / ".cells.jsonl"), {}
    work = [(name, cell) for name in TRACKS for cell in cells(options)]
    for name, cell in track(work, "runs", console=Console(stderr=True)):
        varied, value, strategies, episodes, shape = cell
        if (key := json.dumps([name, cell])) not in journal.done:
            out, settings = options.out / f"{name}-{varied}-{value}", {"split": "test", **shape}
            how = {"workers": 1, **SCORES_ONLY}
            results = compare([TRACKS[name]], strategies, episodes, out, settings, **how)
            journal.add(key, {row["strategy"]: row["score"] for row in results["rows"]})
        for strategy, score in journal.done[key].items():
            table = scores.setdefault(name, {}).setdefault(varied, {})
            table.setdefault(strategy, {})[value] = round(score, 3)
    journal.path.unlink()
    return scores


def plot(scores, varied, label, episodes, path):
    """A panel for each strategy, since many lines would lie on one another."""
    strategies = list(scores["dr"][varied])
    rows = -(-len(strategies) // 4)
    figure = require("matplotlib.figure", "dev").Figure((8, 1 + 1.6 * rows), layout="constrained")
    panels = figure.subplots(rows, 4, sharex=True, sharey=True).ravel()
    for panel, strategy in zip(panels, strategies, strict=False):
        for name, style in (("dr", "o-"), ("codeqa", "x--")):
            points = scores[name][varied][strategy]
            panel.plot(list(points), list(points.values()), style, label=name)
        panel.set(title=strategy, ylim=(-0.08, 1.08))
    for panel in panels[len(strategies) :]:
        panel.set_axis_off()
    panels[strategies.index("full")].legend(loc="lower center", frameon=False)
    figure.suptitle(f"The reader, easy preset, {episodes} test episodes for each point")
    figure.supxlabel(label)
    figure.supylabel("score")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--strategy", help="names with commas (all, with rag on easy alone)")
    parser.add_argument("--episodes", type=int, default=2, help="for each point")
    parser.add_argument("--lengths", default="10K,30K")
    parser.add_argument("--spans", default="4,16,28", help="in steps, at a length of 10K")
    parser.add_argument("--out", type=Path, default=Path("runs/synthetic"))
    parser.add_argument("--plots", type=Path, help="a folder for the plots, in place of --out")
    parser.add_argument("--time-only", choices=TRACKS, help="print one track's timings, and stop")
    options = parser.parse_args()
    if options.time_only:
        print(json.dumps(time_tasks(options.time_only)))
        sys.exit()
    require("matplotlib", "dev")  # fail now, not after the runs

    # First, since a child's peak memory starts from its parent's.
    timing = [sys.executable, __file__, "--time-only"]
    speeds = {name: json.loads(subprocess.check_output([*timing, name])) for name in TRACKS}
    figures, targets = {"reasoner": "reader", "episodes": options.episodes}, {}
    for name, tables in (scores := play(options)).items():
        speed = speeds[name]
        none, full = (tables["preset"][strategy].values() for strategy in ("none", "full"))
        hard = {strategy: row.get("hard", 0) for strategy, row in tables["preset"].items()}
        figures |= {f"{name}_{figure}": value for figure, value in speed.items()}
        for varied, table in tables.items():
            figures |= {f"{name}_{varied}_{strategy}": row for strategy, row in table.items()}
        targets |= {
            f"{name}: none scores at most 0.1": max(none) <= 0.1,
            f"{name}: full scores at least 0.95": min(full) >= 0.95,
            f"{name}: no strategy is perfect on hard": max((hard | {"full": 0}).values()) < 1,
            f"{name}: 100K tokens in under 0.5 s": speed["100k_s"] < 0.5,
            f"{name}: 1M tokens in at most 12 times that": speed["1m_over_100k"] <= 12,
            f"{name}: 1M tokens in under 500 MB": speed["peak_mb"] < 500,
        }
    folder = options.plots or options.out
    for varied, label in (
        ("length", "length in tokens"),
        ("span", "longest retention span in steps"),
    ):
        plot(scores, varied, label, options.episodes, folder / f"synthetic-{varied}.png")
    finish(figures, targets, options.json)
