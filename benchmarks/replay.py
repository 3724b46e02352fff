"""Strategies on real GPT-4o episodes, the reasoner calls that a replay saves, and long logs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from parts.long_history import write_history
from parts.report import arguments, finish, log_folder

import memgym_envs
from memgym_envs.harness.replay.figures import with_intervals
from memgym_envs.harness.replay.report import replay_report
from memgym_envs.harness.tables import markdown
from memgym_envs.memory_spaces.strategies import STRATEGIES

BUDGET = 3000
LONG = 20  # replies


class Counted:
    """How often a policy is asked does not depend on what it answers."""

    calls = 0

    def __call__(self, obs):
        self.calls += 1
        return ""


def judge_one_compression(episodes, policy, control):
    """The recorded replies and the calls made, over the episodes that are compressed at all."""
    runner = memgym_envs.ObservationReplayRunner(
        policy, "summary", BUDGET, ask="first", control=control
    )
    return [result for result in map(runner.run, episodes) if result["judged"]]


def history_seconds(megabytes):
    """CPU time of the whole command, from Python's start to the HTML report."""
    with tempfile.TemporaryDirectory() as folder:
        write_history(log := Path(folder, "history.jsonl"), megabytes * 10**6)
        command = [sys.executable, "-c", "from memgym_envs.cli import main; main()", "replay"]
        command += [log, "--scorer", "lite", "--out", out := Path(folder, "out")]
        started = sum(os.times()[2:4])
        subprocess.run(command, check=True, capture_output=True)
        seconds = sum(os.times()[2:4]) - started
        [episode] = json.loads((out / "results.json").read_text())["episodes"]
    return seconds, len(episode["events"])


def long_histories():
    (short, few), (long, many) = history_seconds(3), history_seconds(30)
    figures = {"cpu_seconds_3_mb": short, "cpu_seconds_30_mb": long, "compactions": [few, many]}
    targets = {
        "a 3 MB history in 10 s of CPU with lite": few > 0 and short < 10,
        "ten times that history in at most 15 times as long": long <= 15 * short,
    }
    return figures, targets


def main():
    parser = arguments(__doc__)
    parser.add_argument("--rag", action="store_true", help="add rag, which is not timed")
    parser.add_argument("--model", help="also measure this model's divergence on the long episodes")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--histories", action="store_true", help="time only the long histories")
    options = parser.parse_args()
    if options.histories:
        return finish(*long_histories(), options.json)
    log = log_folder() / "tau-bench-airline-gpt-4o.json"

    started = time.perf_counter()
    names = [name for name in STRATEGIES if name != "rag"]
    results = memgym_envs.replay(log, names, BUDGET, workers=options.workers)
    figures = {"episodes": results["rows"][0]["episodes"], "seconds": time.perf_counter() - started}
    if options.rag:
        more = memgym_envs.replay(log, ["rag"], BUDGET)
        results = with_intervals(results | {k: results[k] + more[k] for k in ("rows", "episodes")})
    print(markdown(replay_report(results)[:3]))
    for name in ("compression", "p_safe", "evidence_visible", "in_sight", "gain"):
        figures[name] = {row["strategy"]: round(row[name], 3) for row in results["rows"]}
    for name in ("in_sight_ci", "gain_ci"):
        figures[name] = {row["strategy"]: row[name] for row in results["rows"]}

    long = [each for each in memgym_envs.read_episodes(log) if len(each.steps) > LONG]
    for name, control in (("fewer_calls", False), ("fewer_calls_with_control", True)):
        policy = Counted()
        judged = judge_one_compression(long, policy, control)
        figures["long_episodes"] = len(judged)
        figures[name] = sum(result["total_steps"] for result in judged) / policy.calls
    if options.model:
        model = memgym_envs.models.load(options.model, temperature=0, max_tokens=96)
        judged = judge_one_compression(long, model, control=True)
        for name in ("divergence_rate", "control_divergence_rate"):
            figures[name] = sum(result[name] for result in judged) / len(judged)

    targets = {
        "120 episodes under every strategy that needs no model in 30 s": (
            figures["episodes"] == 120 and figures["seconds"] < 30
        ),
        "10 times fewer reasoner calls than full reruns": figures["fewer_calls"] >= 10,
    }
    timed, met = long_histories()
    return finish(figures | timed, targets | met, options.json)


if __name__ == "__main__":
    main()
