"""The games' steps beside their stock packages', and the memory that a long recording takes."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import crafter
import gymnasium as gym

from memgym_envs.tracks.crafter.words import ACTIONS
from memgym_envs.tracks.nethack.actions import KEYS, MOVES
from memgym_envs.tracks.nethack.engine import NetHackGame, load
from memgym_envs.wrappers import RecordTrajectory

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


def crafter_speed(worlds=30, resets=5):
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


def nethack_speed(games=20):
    """Wall time of random walks to their end, and of the bare engine on the same games."""
    steps, ours, bare = 0, 0.0, 0.0
    engine = NetHackGame(load("nle.env").NLE, character="@")
    with gym.make("MemGym/NetHack-v0", split="test") as env:
        for seed in range(games):
            choices, moves = random.Random(seed), []
            _, info = env.reset(options={"task_id": f"game-{seed}"})
            start = time.perf_counter()
            while not info["end_reason"]:
                moves.append(choices.choice(list(MOVES)))
                info = env.step({"task": moves[-1]})[4]
            ours, steps = ours + time.perf_counter() - start, steps + len(moves)
            engine.begin(seed)
            start = time.perf_counter()
            for move in moves:
                engine.press(KEYS[move])
            bare += time.perf_counter() - start
    engine.close()
    return {
        "nethack_steps_timed": steps,
        "nethack_steps_per_second": steps / ours,
        "nethack_bare_steps_per_second": steps / bare,
    }


def _resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def nethack_memory(steps=100_000):
    """One recorded episode. Few of its commands take a turn, or the hero would starve first."""
    with (
        tempfile.TemporaryDirectory() as folder,
        RecordTrajectory(
            gym.make("MemGym/NetHack-v0", split="test", character="val"), folder
        ) as env,
    ):
        _, info = env.reset(options={"task_id": "game-0"})
        while not info["end_reason"] and info["step"] < steps:
            if info["step"] == steps // 10:
                early = _resident_megabytes()
            note = {"op": "upsert", "path": "notes.md", "key": "step", "text": str(info["step"])}
            command = ("inventory", "esc")[info["step"] % 2] if info["step"] % 148 else "search"
            info = env.step({"memory": [note], "task": command})[4]
        return {
            "nethack_recorded_steps": info["step"],
            "nethack_growth_mb": _resident_megabytes() - early,
            "nethack_recording_mb": sum(f.stat().st_size for f in Path(folder).iterdir()) / 1e6,
        }


def measure():
    """Figures and targets, for `report.finish`."""
    found = nethack_memory() | nethack_speed() | crafter_speed()
    return found, {
        "Crafter steps 2.5 times as fast as stock": found["crafter_step_speedup"] >= 2.5,
        "NetHack takes 2,000 steps a second": found["nethack_steps_per_second"] >= 2000,
        "100,000 recorded steps grow the process by under 20 MB": (
            found["nethack_recorded_steps"] == 100_000 and found["nethack_growth_mb"] < 20
        ),
    }
