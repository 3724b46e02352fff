"""The speed of the memory layer, the recorder, `lite` and the import."""

import copy
import random
import statistics
import subprocess
import sys
import tempfile
import time

import gymnasium as gym
from parts.report import arguments, finish, log_folder

from memgym_envs import MemoryEnv, Outcome, Track, rm
from memgym_envs.harness.labelling.evidence import label
from memgym_envs.memory_spaces.literals import _words
from memgym_envs.rm import statements
from memgym_envs.utils.caching import clear_text_caches
from memgym_envs.wrappers import RecordTrajectory

STEPS = 10_050


class Printer(Track):
    """Answers at once with 100 to 900 characters of code, so that a step is the memory layer."""

    task_ids = ("only",)

    def start(self, task_id, seed):
        with open(statistics.__file__) as file:
            code, rng = file.read(), random.Random(seed)
        starts = (rng.randrange(len(code) - 900) for _ in range(997))
        self.outcomes = [Outcome(code[at : at + rng.randrange(100, 900)]) for at in starts]
        return "Read on."

    def act(self, command):
        return self.outcomes[int(command) % 997]


def action(step):
    """Every fourth step also writes a note."""
    note = {"op": "upsert", "path": "notes.md", "key": f"k{step % 40}", "text": f"at step {step}"}
    return {"memory": [note] if step % 4 == 0 else [], "task": str(step)}


def step_times(env):
    env.reset(seed=0)
    times = []
    for chosen in map(action, range(STEPS)):
        start = time.perf_counter()
        env.step(chosen)
        times.append(time.perf_counter() - start)
    return times


def steps():
    runs = [step_times(MemoryEnv(Printer, budget=4000, max_steps=STEPS)) for _ in range(5)]
    # A peer for scale: what Gymnasium's simplest environment takes, through gym.make.
    peer = gym.make("Pendulum-v1", max_episode_steps=STEPS)
    peer.reset(seed=0)
    start = time.perf_counter()
    for _ in range(STEPS):
        peer.step([0.0])
    pendulum = (time.perf_counter() - start) / STEPS
    mean = statistics.median(map(statistics.fmean, runs))
    return {
        "step_us": mean * 1e6,
        "step_over_pendulum_step": mean / pendulum,
        "step_10000_over_step_100": statistics.median(
            statistics.median(times[9950:10050]) / statistics.median(times[50:150])
            for times in runs
        ),
    }


def recording():
    with tempfile.TemporaryDirectory() as folder:
        with RecordTrajectory(MemoryEnv(Printer, max_steps=STEPS), folder) as env:
            step_times(env)
        sizes = [len(line) for line in env.path.read_bytes().splitlines()]
    return {
        "recording_bytes_per_step": sum(sizes) / STEPS,
        "recording_last_over_first_1000": sum(sizes[-1000:]) / sum(sizes[1:1001]),
    }


def lite():
    pairs = [copy.deepcopy((row.before, row.after)) for row in label([log_folder()], drops=10)]
    scorer = rm.load("lite")

    def forget():
        clear_text_caches()
        statements.read_statement.cache_clear()

    def rate(forget_texts):
        _words.clear()
        forget()
        start = time.perf_counter()
        for pair in pairs:
            if forget_texts:
                forget()
            scorer.score([pair])
        return len(pairs) / (time.perf_counter() - start)

    return {
        "lite_events_per_s": statistics.median(rate(False) for _ in range(3)),
        "lite_events_per_s_no_message_seen_before": statistics.median(rate(True) for _ in range(3)),
    }


def importing():
    code = (
        "from time import perf_counter as t; a = t(); import gymnasium; b = t(); "
        "import memgym_envs; print(b - a, t() - b)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", code]).split() for _ in range(9)]
    theirs, ours = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    return {"import_ms": ours * 1e3, "import_over_gymnasium": ours / theirs}


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    figures = steps() | recording() | lite() | importing()
    targets = {
        "a step adds at most 200 us": figures["step_us"] <= 200,
        "step 10,000 costs at most 1.5x step 100": figures["step_10000_over_step_100"] <= 1.5,
        "a recording grows linearly": figures["recording_last_over_first_1000"] <= 1.1,
        "lite scores 1,000 events a second": figures["lite_events_per_s"] >= 1000,
        "the import adds under 100 ms": figures["import_ms"] < 100,
    }
    finish(figures, targets, options.json)
