"""Crafter's steps beside the stock package's, and its resets with and without numba."""

import os
import random
import subprocess
import sys
import time

import crafter
import gymnasium as gym
from report import arguments, finish

from memgym_envs.tracks.crafter.words import ACTIONS

_RESETS = """
import sys, time
if sys.argv[1] == "without":
    sys.modules["numba"] = None  # importing it now fails, as where it is not installed
import gymnasium, memgym_envs
env = gymnasium.make("MemGym/Crafter-v0", split="test")
env.reset(options={"task_id": "world-999"})
start = time.process_time()
for world in range(int(sys.argv[2])):
    env.reset(options={"task_id": f"world-{world}"})
print((time.process_time() - start) / int(sys.argv[2]))
"""


def _reset_seconds(numba, worlds):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", _RESETS, numba, str(worlds)]
    return float(subprocess.check_output(command, env=variables))


def _step_seconds(env, world):
    """Ours and stock's, taking turns on the same random actions until either player dies."""
    stock, choices = crafter.Env(seed=world), random.Random(world)
    stock.reset()
    env.reset(options={"task_id": f"world-{world}"})
    is_over = False
    while not is_over:
        action = choices.randrange(len(ACTIONS))
        note = {"op": "upsert", "path": "notes.md", "key": "last", "text": ACTIONS[action]}
        start = time.process_time()
        info = env.step({"memory": [note], "task": ACTIONS[action]})[4]
        middle = time.process_time()
        is_over = stock.step(action)[2] or info["end_reason"]
        yield middle - start, time.process_time() - middle


def measure(worlds=30, resets=5):
    """In CPU time. Each of our steps writes to a file, makes its text and fits the budget."""
    with gym.make("MemGym/Crafter-v0", split="test") as env:
        steps = [pair for world in range(worlds) for pair in _step_seconds(env, world)]
    ours, stock = map(sum, zip(*steps, strict=True))
    fast, slow = _reset_seconds("with", resets), _reset_seconds("without", resets)
    return {
        "crafter_steps_timed": len(steps),
        "crafter_steps_per_second": len(steps) / ours,
        "crafter_stock_steps_per_second": len(steps) / stock,
        "crafter_step_speedup": stock / ours,
        "crafter_reset_ms": 1000 * fast,
        "crafter_reset_ms_without_numba": 1000 * slow,
        "crafter_numba_speedup": slow / fast,
    }


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--worlds", type=int, default=30)
    parser.add_argument("--resets", type=int, default=5)
    given = parser.parse_args()
    figures = measure(given.worlds, given.resets)
    target = {"steps are 2.5 times as fast as stock": figures["crafter_step_speedup"] >= 2.5}
    finish(figures, target, given.json)
