"""Where the time of a SWE queue goes, and whether every change that it can ask for can be made."""

import random
import statistics
import time
from collections import defaultdict

import gymnasium as gym
from parts.report import arguments, finish
from rich.progress import track as progress

from memgym_envs.agents.swe import SweFollower
from memgym_envs.tracks.swe.queue.changes import KINDS, CodeChange, suits
from memgym_envs.tracks.swe.queue.topics import TOPICS
from memgym_envs.tracks.swe.workspace import given_files, open_workspace


def timed(times, name, work, *given, **named):
    started = time.perf_counter()
    result = work(*given, **named)
    times[name].append(time.perf_counter() - started)
    return result


def profile(episodes):
    times = defaultdict(list)
    with gym.make("MemGym/SWE-v0", split="test", budget=100_000) as env:
        track = env.unwrapped.track
        follower = SweFollower(track)
        for seed in range(episodes):  # so that the resets below are warm
            env.reset(seed=seed)
        for seed in progress(range(episodes), "Queues"):
            _, info = timed(times, "reset", env.reset, seed=seed)
            obs, *_, info = env.step({"task": "ticket"})
            while not info["end_reason"]:
                command, ticket = follower(obs), track.queue[info["tickets_closed"]]
                name = "test_run" if command.startswith("pytest") else "other_command"
                if command == "submit":
                    name = "grading_a_change" if ticket.change else "grading_a_repair"
                obs, *_, info = timed(times, name, env.step, {"task": command})
                if command == "submit" and not info["end_reason"]:  # its workspace is made now
                    obs, *_, info = timed(times, "new_ticket", env.step, {"task": "true"})
    figures = {"episode_s": sum(map(sum, times.values())) / episodes}
    for name, seconds in times.items():
        figures |= {f"{name}_s": statistics.median(seconds), f"slowest_{name}_s": max(seconds)}
    return figures


def impossible_changes():
    """Each function with each kind of change, made by the reference and then probed."""
    with gym.make("MemGym/SWE-v0", split="all") as env:
        spaces = env.unwrapped.track.workspaces
        functions = {each: name for name in spaces.task_ids for each in spaces.functions(name)}
        sandboxes, rng, failed, tried = {}, random.Random(0), [], 0
        for function, name in progress(functions.items(), "Functions"):
            task = spaces.task(spaces.base(name))
            if task.source not in sandboxes:
                files = given_files(task)
                sandboxes[task.source] = open_workspace(task.source, files, "auto", commit=True)
            sandbox = sandboxes[task.source]
            for kind in (each for each in KINDS if suits(each, function)):
                values = tuple(TOPICS[topic].draw(rng) for topic in KINDS[kind].topics)
                change, tried = CodeChange(kind, function, values), tried + 1
                sandbox.run(f"git checkout -q .; rm -f /tmp/probe.json\n{change.reference}", 60)
                if not ((found := change.probe(sandbox, 60)) and change.is_met(found, found)):
                    failed.append(f"{kind} {function.name}")
    return {"changes": tried, "impossible": failed}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=6)
    parser.add_argument("--every-change", action="store_true", help="takes about ten minutes")
    options = parser.parse_args()
    if options.every_change:
        figures = impossible_changes()
        finish(figures, {"every change can be made": not figures["impossible"]}, options.json)
    else:
        figures = profile(options.episodes)
        targets = {
            "a warm reset takes under 0.5 s": figures["slowest_reset_s"] < 0.5,
            "a change of ticket takes under 0.5 s": figures["slowest_new_ticket_s"] < 0.5,
        }
        finish(figures, targets, options.json)
