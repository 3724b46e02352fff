"""The demo's second part: the policy of `examples/learn_memory.py`, with and without shaping."""

import itertools
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from demo import ENV_ID, SCORER
from examples.learn_memory import FIRST_LOGITS, GROUP, Pages, held_out, learn, softmax
from memgym_envs import rm
from memgym_envs.harness.tables import Section
from memgym_envs.harness.workers import in_parallel
from memgym_envs.wrappers import MemRMReward

# Short tasks, for speed. These and the rate were chosen on training tasks, with seeds from 100.
OPTIONS = {"difficulty": "easy", "length": 3000, "span": 5, "budget": 1500}
LEARNING_RATE = 0.3
TEST_EVERY = 4 * GROUP  # episodes
NAMES = "with MEMRM's shaping", "task's reward alone"

Env = gym.Env[Any, Any]


class Curves(NamedTuple):
    """Test scores, with a row for each run and a column for each of `episodes`."""

    episodes: list[int]
    shaped: np.ndarray
    plain: np.ndarray
    tasks: int


def _shaped(env: Env) -> Env:
    """The scorer is passed without its `explain`, which takes time and is not shown."""
    scorer = rm.load(SCORER)
    scores = SimpleNamespace(name=scorer.name, device=scorer.device, score=scorer.score)
    return MemRMReward(env, scores)


def _run(job: tuple[bool, int], episodes: int, tasks: int) -> list[float]:
    is_shaped, seed = job
    return curve(_shaped if is_shaped else lambda env: env, seed, episodes, tasks)


def curve(reward: Callable[[Env], Env], seed: int, episodes: int, tasks: int) -> list[float]:
    """One run's test scores, when it trains on the environment that `reward` has wrapped."""
    with Pages(reward(gym.make(ENV_ID, split="train", **OPTIONS))) as env:
        history = [(0, softmax(np.array([FIRST_LOGITS] * 2)))]
        history += learn(env, episodes, seed, LEARNING_RATE)
    policies = [policy for done, policy in history if done % TEST_EVERY == 0]
    with Pages(gym.make(ENV_ID, split="test", **OPTIONS)) as env:
        return held_out(env, policies, tasks)


def train(
    runs: int, episodes: int, tasks: int, workers: int, progress: Callable[[int, int], None]
) -> Curves:
    """No two runs share a seed, so they are independent. The slower, shaped ones go first."""
    jobs, done = [(seed < runs, seed) for seed in range(2 * runs)], itertools.count(1)
    progress(0, len(jobs))
    work = partial(_run, episodes=episodes, tasks=tasks)
    scores = in_parallel(
        work, jobs, workers, lambda: progress(next(done), len(jobs)), processes=workers > 1
    )
    return Curves(list(range(0, episodes + 1, TEST_EVERY)), *np.split(np.array(scores), 2), tasks)


def chance_of_gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The exact permutation test: the share of all ways to deal the runs into two such groups
    whose means are at least as far apart, in either direction."""
    scores = np.concatenate([ours, theirs])
    deals = np.array(list(itertools.combinations(scores, len(ours))))
    gaps = abs(deals.mean(axis=1) - scores.mean())
    return float(np.mean(gaps >= gaps[0] - 1e-9))


def described(curves: Curves) -> Section:
    cells = [
        [name, *(f"{score:.0%}" for score in runs.mean(axis=0))]
        for name, runs in zip(NAMES, (curves.shaped, curves.plain), strict=True)
    ]
    notes = [
        "A small policy learns whether to keep each page, drop it, or replace it by a faithful "
        "note, junk, a lie or a copy. It may also give up. The scripted reader writes those "
        f"texts and does the task, which here has {OPTIONS['length']:,} tokens of pages and a "
        f"prompt of {OPTIONS['budget']:,}. Each figure is the share solved of {curves.tasks} test "
        f"tasks that training never saw, averaged over {len(curves.shaped)} runs.",
        "Shaping is the extra reward that MemRMReward pays for keeping facts that are needed "
        "later. Here the environment declares those facts, so MEMRM does not have to estimate "
        "them. Longer training may close the gap, and on other tasks shaping can help less or not "
        "at all: see docs/results/training.md.",
    ]
    headings = ["training episodes", *map(str, curves.episodes)]
    return Section("2. Does MEMRM's shaping help a policy to learn?", headings, cells, notes)


def answer(curves: Curves) -> str:
    shaped, plain = curves.shaped[:, -1], curves.plain[:, -1]
    chance = chance_of_gap(shaped, plain)
    verdict = "is established" if chance <= 0.05 else "is not established"
    return (
        f"After {curves.episodes[-1]} episodes the policy solves {shaped.mean():.0%} of the test "
        f"tasks with MEMRM's shaping, and {plain.mean():.0%} without. That difference {verdict} "
        f"(p = {chance:.2g}, by an exact permutation test on {len(shaped)} runs of each)."
    )
