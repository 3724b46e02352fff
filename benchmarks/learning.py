"""What is learnt on two cores: a memory policy on DR, with and without shaping, and MemCalib-RL.

Each run keeps its results in OUT, so that a killed one resumes.
"""

import json
import sys
import time
import zlib
from pathlib import Path

import learning_memcalib
import numpy as np
import torch
from matplotlib.figure import Figure
from report import arguments, counter, finish

from memgym_envs.agents.reader import Reader
from memgym_envs.harness.episodes import play
from memgym_envs.harness.runs import FULL_BUDGET, NO_MODELS
from memgym_envs.harness.seating import make_env
from memgym_envs.memory_spaces.durable import Journal
from memgym_envs.rm.lite import SHIPPED
from memgym_envs.training.memcalib import METHODS
from memgym_envs.wrappers import DiscreteMemory

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import learn_memory  # isort: skip

TEST_TASKS = 100
ARMS = {"shaped": learn_memory.WEIGHT, "task reward alone": 0.0}
SMOOTHING = 50  # episodes
LEVELS = (0.5, 0.8)  # of the task reward, at which the arms' episodes are compared


def strategy_score(name):
    options = {key: value for key, value in learn_memory.TASKS.items() if key != "id"}
    options |= {"budget": FULL_BUDGET} if name == "full" else {}
    with make_env(learn_memory.TASKS["id"], options | {"split": "test"}, name, NO_MODELS) as env:
        tasks, scores = env.unwrapped.task_ids[:TEST_TASKS], []
        for task_id in tasks:
            start = env.reset(seed=0, options={"task_id": task_id})
            scores.append(play(env, Reader(env.unwrapped.track), *start)["score"])
    return float(np.mean(scores))


def constant_score(choice):
    def policy(_obs, _allowed):
        return torch.distributions.Categorical(torch.eye(len(DiscreteMemory.choices))[choice]), 0

    return float(np.mean(learn_memory.held_out(policy, TEST_TASKS)))


def learnt(arm, seed):
    began, show = time.perf_counter(), counter(f"{arm}, seed {seed}")
    episodes = learn_memory.EPISODES
    policy, scores = learn_memory.learn(
        episodes, seed, ARMS[arm], lambda so_far: show(min(len(so_far), episodes), episodes)
    )
    seconds = time.perf_counter() - began
    held_out = float(np.mean(learn_memory.held_out(policy, TEST_TASKS)))
    return {"seconds": seconds, "held_out": held_out, "curve": scores}


def smoothed(curve, width):
    return np.convolve(curve, np.ones(width) / width, "valid")


def episodes_to(level, curve):
    reached = np.flatnonzero(smoothed(curve, SMOOTHING) >= level)
    return int(reached[0]) + SMOOTHING if len(reached) else None


def draw(axes, curves_by_name, width, labels):
    """Each seed thin, and their mean bold."""
    for number, (name, curves) in enumerate(curves_by_name.items()):
        lines = np.array([smoothed(curve, width) for curve in curves])
        along = np.arange(lines.shape[1]) + width
        axes.plot(along, lines.T, color=f"C{number}", alpha=0.3, linewidth=0.7)
        axes.plot(along, lines.mean(0), color=f"C{number}", linewidth=2, label=name)
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)


def memory_policy(kept, seeds, out):
    baselines = {
        name: kept(name, strategy_score, name) for name in ("none", "window", "summary", "full")
    }
    for choice, name in enumerate(DiscreteMemory.choices[1:], 1):
        baselines[f"always {name}"] = kept(choice, constant_score, choice)
    runs = {arm: [kept([arm, n], learnt, arm, n) for n in range(seeds)] for arm in ARMS}

    axes = Figure((7, 4), layout="constrained").subplots()
    curves = {arm: [run["curve"] for run in own] for arm, own in runs.items()}
    labels = {"xlabel": "Training episodes", "ylabel": f"Task reward, mean of the last {SMOOTHING}"}
    draw(axes, curves, SMOOTHING, labels | {"ylim": (-0.02, 1.02)})
    axes.legend(frameon=False)
    axes.figure.savefig(out / "learning.png", dpi=100)

    figures = {"baselines": baselines}
    for arm, own in runs.items():
        figures[arm] = {name: [round(r[name], 2) for r in own] for name in ("held_out", "seconds")}
        figures[arm] |= {
            f"episodes_to_{x}": [episodes_to(x, c) for c in curves[arm]] for x in LEVELS
        }
    worst, halfway = min(figures["shaped"]["held_out"]), (baselines["none"] + baselines["full"]) / 2
    shaped, plain = (
        np.median([count or np.inf for count in figures[arm]["episodes_to_0.5"]]) for arm in ARMS
    )
    return figures, {
        "every shaped run closes half the gap from none to full": worst >= halfway,
        "every shaped run beats window": worst > baselines["window"],
        "every shaped run takes under 10 minutes": max(figures["shaped"]["seconds"]) < 600,
        "aim: shaping needs half the episodes": bool(np.isfinite(shaped) and shaped <= plain / 2),
    }


def memcalib(kept, seeds, out):
    base = learning_memcalib.cold_start(out / "cold-start")
    runs = {
        method: [
            kept([method, n], learning_memcalib.trained, base, method, n, folder)
            for n in range(seeds)
            for folder in [out / f"{method}-{n}"]
        ]
        for method in METHODS
    }
    figure, figures = Figure((11, 3.4), layout="constrained"), {}
    for axes, name in zip(figure.subplots(1, 3), learning_memcalib.FIGURES, strict=True):
        curves = {method: [run["curves"][name] for run in own] for method, own in runs.items()}
        title = name.replace("_", "-").replace("scs", "SCS")
        draw(axes, curves, 10, {"xlabel": "Steps", "ylabel": f"{title}, mean of the last 10"})
        for method, own in runs.items():
            figures.setdefault(method, {})[name] = [round(run["test"][name], 3) for run in own]
    figure.axes[0].legend(frameon=False)
    figure.savefig(out / "memcalib-rl.png", dpi=90)
    return {"cold start": kept(["cold start"], learning_memcalib.tested, base), **figures}, {}


def main():
    parts = {
        "memory": (memory_policy, 5, [learn_memory.__file__, SHIPPED]),
        "memcalib": (memcalib, 3, [learning_memcalib.__file__]),
    }
    parser = arguments(__doc__)
    parser.add_argument("--part", choices=parts, action="append", help="the default is both")
    parser.add_argument("--seeds", type=int, help="the defaults are 5 and 3")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    figures, targets = {}, {}
    for name in options.part or parts:
        measure, seeds, sources = parts[name]
        version = zlib.crc32(b"".join(Path(each).read_bytes() for each in sources))
        out = options.out / f"{name}-{version:08x}"  # other settings start anew
        journal = Journal(out / ".journal.jsonl")

        def kept(identity, work, *arguments, journal=journal):
            if (key := json.dumps(identity)) not in journal.done:
                journal.add(key, {"found": work(*arguments)})
            return journal.done[key]["found"]

        found, met = measure(kept, options.seeds or seeds, out)
        figures, targets = figures | found, targets | met
    finish(figures, targets, options.json)


if __name__ == "__main__":
    main()
