"""What is learnt on two cores: memory policies with and without shaping, and MemCalib-RL.

Each run keeps its results in OUT, so that a killed one resumes.
"""

import contextlib
import itertools
import json
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import torch
from matplotlib.figure import Figure
from parts import learning_memcalib, learning_ppo
from parts.report import arguments, counter, finish

from memgym_envs.memory_spaces.events import Change
from memgym_envs.rm.loading import NAMES, SETTINGS_FILE
from memgym_envs.training.memcalib import METHODS
from memgym_envs.utils.journal import Journal
from memgym_envs.wrappers import MemRMReward, shaping

sys.path.append(str(Path(__file__).parents[1]))
from demo import learning as demo  # isort: skip
from examples import learn_memory  # isort: skip

# The tracks on which memory counts at the defaults and an episode is quick, with a run's episodes.
EPISODES = {"DR": 320, "CodeQA": 160, "AMemGym": 128}
OPTIONS = {
    "DR": learn_memory.MEDIUM,
    "CodeQA": learn_memory.MEDIUM,
    "AMemGym": {"difficulty": "paper", "quiz": True, "upper_bound": True, "memory_budget": 2000},
}
LEARNERS = {
    "group baseline": learn_memory.learn,
    "PPO": partial(learning_ppo.learn, first_logits=learn_memory.FIRST_LOGITS),
}
PLAIN, ALONE = "the task's reward", "MEMRM, scorer alone"
REWARDS = {PLAIN: lambda env: env, ALONE: partial(MemRMReward, facts=False), "MEMRM": MemRMReward}
CHECKPOINTS, TEST_TASKS = 8, 20


def made(track, **options):
    return gym.make(f"MemGym/{track}-v0", **OPTIONS.get(track, {}), **options)


def held_out(track, policies):
    with learn_memory.Pages(made(track, split="test")) as env:
        return learn_memory.held_out(env, policies, TEST_TASKS)


def learnt(track, learner, reward, seed):
    """The held-out score at each checkpoint, and the last policy."""
    torch.set_num_threads(1)
    episodes = EPISODES[track]
    history = [(0, learn_memory.softmax(np.array([learn_memory.FIRST_LOGITS] * 2)))]
    # With declared facts no reward depends on an event's own score, which takes most of the time.
    unscored = mock.patch.object(Change, "pair", lambda _: ([], []))
    unscored = contextlib.nullcontext() if reward == ALONE else unscored
    with unscored, learn_memory.Pages(REWARDS[reward](made(track))) as env:
        history += LEARNERS[learner](env, episodes, seed)
    marks = np.linspace(0, episodes, CHECKPOINTS + 1)[1:]
    policies = [[policy for done, policy in history if done <= mark][-1] for mark in marks]
    curve = held_out(track, policies)
    return {"curve": curve, "policy": policies[-1].round(3).tolist()}


def fixed_scores(track):
    """Of the untrained policy, and of two that always make one choice."""
    always = np.eye(len(learn_memory.CHOICES))
    policies = {
        name: always[learn_memory.CHOICES.index(name)] for name in ("overflow", "summaries")
    }
    policies["untrained"] = learn_memory.softmax(np.array(learn_memory.FIRST_LOGITS))
    tables = [np.array([row] * 2) for row in policies.values()]
    return dict(zip(policies, held_out(track, tables), strict=True))


def episodes_to(level, along, curve):
    """By the line between checkpoints. None where it never gets there."""
    for (x0, y0), (x1, y1) in itertools.pairwise(zip(along, curve, strict=True)):
        if y0 < level <= y1:
            return round(x0 + (x1 - x0) * (level - y0) / (y1 - y0))
    return None


def compared(track, runs, fixed, axes):
    """Draws one learner's runs on one track, and returns each reward's figures."""
    along, figures = np.linspace(0, EPISODES[track], CHECKPOINTS + 1), {}
    levels = {
        "halfway": (fixed["untrained"] + fixed["summaries"]) / 2,
        "the unshaped score": np.mean([run["curve"][-1] for run in runs[PLAIN]]) - 1e-9,
    }
    axes.axhline(fixed["summaries"], color="grey", ls=":", label="faithful notes on every page")
    for colour, (reward, own) in zip(("C7", "C1", "C0"), runs.items(), strict=True):
        if not own:
            continue
        curves = np.array([[fixed["untrained"], *run["curve"]] for run in own])
        axes.fill_between(along, curves.min(0), curves.max(0), color=colour, alpha=0.15, lw=0)
        axes.plot(along, curves.mean(0), color=colour, linewidth=2, label=reward)
        figures[reward] = {
            "score": round(float(curves[:, -1].mean()), 3),
            "range": [round(float(pick(curves[:, -1])), 2) for pick in (min, max)],
            **{f"to {k}": episodes_to(level, along, curves.mean(0)) for k, level in levels.items()},
            "gives up": round(float(np.mean([run["policy"] for run in own], axis=(0, 1))[-1]), 4),
        }
    axes.spines[["top", "right"]].set_visible(False)
    return figures


def memory_policies(kept, seeds, out, tracks, learners, alone_seeds):
    counts = dict.fromkeys(REWARDS, seeds) | {ALONE: min(alone_seeds, seeds)}
    jobs = [
        (t, x, r, n) for t in tracks for x in learners for r in REWARDS for n in range(counts[r])
    ]
    with ProcessPoolExecutor() as pool:
        waiting = {pool.submit(learnt, *job): job for job in jobs if not kept.has(job)}
        for done, future in enumerate(as_completed(waiting), 1):
            kept(waiting[future], future.result)
            counter("runs")(done, len(waiting))

    size = 5 + 2 * len(tracks), 2 + 2 * len(learners)
    figure, figures, targets = Figure(size, layout="constrained"), {}, {}
    grid = figure.subplots(len(learners), len(tracks), sharey="col", squeeze=False)
    for column, track in enumerate(tracks):
        figures[track] = fixed = kept([track], fixed_scores, track)
        for axes, learner in zip(grid[:, column], learners, strict=True):
            runs = {
                r: [kept((track, learner, r, n), None) for n in range(counts[r])] for r in REWARDS
            }
            name = f"{track}, {learner}"
            found = compared(track, runs, fixed, axes)
            axes.set(title=name, xlabel="Training episodes", ylabel="Score on test tasks")
            figures |= {f"{name}, {reward}": each for reward, each in found.items()}
            for level in ("to halfway", "to the unshaped score"):
                plain, shaped = (found[r][level] for r in (PLAIN, "MEMRM"))
                is_faster = shaped is not None and 2 * shaped <= (plain or EPISODES[track])
                targets[f"{name}: half the episodes {level}"] = is_faster
            targets[f"{name}: ends no worse"] = bool(
                found["MEMRM"]["score"] >= found[PLAIN]["score"]
            )
    legend = grid[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(out / "learning.png", dpi=90)
    return figures, targets


def estimated(kept, seeds, *_):
    """The demo's short tasks, on which a run with the scorer alone takes only minutes."""
    runs = [kept(["estimated", n], demo.curve, REWARDS[ALONE], n, 160, 20) for n in range(seeds)]
    return {"the demo's tasks, scorer alone": runs}, {}


def smoothed(curve, width):
    return np.convolve(curve, np.ones(width) / width, "valid")


def draw(axes, curves_by_name, width, labels):
    """Each seed thin, and their mean bold."""
    for number, (name, curves) in enumerate(curves_by_name.items()):
        lines = np.array([smoothed(curve, width) for curve in curves])
        along = np.arange(lines.shape[1]) + width
        axes.plot(along, lines.T, color=f"C{number}", alpha=0.3, linewidth=0.7)
        axes.plot(along, lines.mean(0), color=f"C{number}", linewidth=2, label=name)
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)


def memcalib(kept, seeds, out, *_):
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


class Kept:
    """Results that outlast a kill."""

    def __init__(self, out):
        self._journal = Journal(out / ".journal.jsonl")

    def has(self, identity):
        return json.dumps(identity) in self._journal.done

    def __call__(self, identity, work, *arguments):
        if not self.has(identity):
            self._journal.add(json.dumps(identity), {"found": work(*arguments)})
        return self._journal.done[json.dumps(identity)]["found"]


def main():
    reward = sorted(Path(shaping.__file__).parent.glob("*.py"))
    parts = {
        "memory": (
            memory_policies,
            5,
            [*reward, learn_memory.__file__, learning_ppo.__file__, NAMES["memrm"] / SETTINGS_FILE],
        ),
        "estimated": (estimated, 3, [*reward, demo.__file__, NAMES["memrm"] / SETTINGS_FILE]),
        "memcalib": (memcalib, 3, [learning_memcalib.__file__]),
    }
    parser = arguments(__doc__)
    parser.add_argument("--part", choices=parts, action="append", help="the default is all")
    parser.add_argument("--track", choices=EPISODES, action="append", help="the default is all")
    parser.add_argument("--learner", choices=LEARNERS, action="append", help="likewise")
    parser.add_argument("--seeds", type=int, help="the default is 5 for memory, and else 3")
    slow = "of the scorer alone, whose runs take about 45 minutes each on a CPU"
    parser.add_argument("--alone-seeds", type=int, default=0, help=slow)
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    figures, targets = {}, {}
    for name in options.part or parts:
        measure, seeds, sources = parts[name]
        version = zlib.crc32(b"".join(Path(each).read_bytes() for each in sources))
        out = options.out / f"{name}-{version:08x}"  # other settings start anew
        chosen = options.track or EPISODES, options.learner or LEARNERS, options.alone_seeds
        found, met = measure(Kept(out), options.seeds or seeds, out, *chosen)
        figures, targets = figures | found, targets | met
    finish(figures, targets, options.json)


if __name__ == "__main__":
    main()
