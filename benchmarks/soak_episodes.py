"""Ten thousand episodes in one process, and a hundred forks of each track."""

import gc
import os
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import gymnasium as gym
import psutil
from gymnasium.utils.env_checker import data_equivalence
from report import counter, log_folder

import memgym_envs
from memgym_envs.harness.episodes import play
from memgym_envs.harness.runs import NO_MODELS
from memgym_envs.harness.seating import embedded_reasoner, make_env
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.sandbox import engine
from memgym_envs.wrappers import MemRMReward, RecordTrajectory

# Episodes in each of ten rounds, and arguments that keep them short. Slow worlds get fewer.
MIX = {
    "MemCalib": (500, {}),
    "AMemGym": (150, {"periods": 1, "questions": 3, "budget": 900, "upper_bound": False}),
    "MiniHack": (150, {"max_steps": 15}),
    "Tau2": (60, {}),
    "DR": (50, {"difficulty": "easy", "max_steps": 20}),
    "CodeQA": (30, {"difficulty": "easy", "max_steps": 20}),
    "NetHack": (25, {"max_steps": 25}),
    "Crafter": (25, {"max_steps": 40}),
    "SWE": (5, {"max_steps": 6, "budget": 1500}),
    "WebArena": (5, {"max_steps": 6}),
}
ROUNDS, FORKS = 10, 100
STRATEGIES = ("none", "summary", "bm25", "mask", "notes")
FORKS_IN_AN_EPISODE, STEPS_AFTER = 10, 3


def held():
    """What this process holds while no environment is open."""
    gc.collect()
    me = psutil.Process()
    found = {"mb": me.memory_info().rss >> 20, "descriptors": me.num_fds()}
    found |= {"processes": len(me.children(recursive=True)), "threads": me.num_threads()}
    found["folders"] = len(list(Path(tempfile.gettempdir()).glob("memgym-*")))
    if "DOCKER_HOST" in os.environ:
        found["containers"] = len(engine.api().containers(all=True))
    return found


def in_containers(count):
    tasks = log_folder().parent / "swe/swe-bench-lite-5.json"
    with gym.make("MemGym/SWE-v0", tasks=tasks) as env:
        for _ in range(count):
            env.reset(options={"task_id": "django__django-16255"})
            env.step({"task": "sleep 100 & git status -s"})


def many_episodes(folder, share):
    os.environ.pop("DOCKER_HOST", None)
    if "MEMGYM_TEST_DOCKER" in os.environ:
        os.environ["DOCKER_HOST"] = os.environ["MEMGYM_TEST_DOCKER"]
    tempfile.tempdir, show = str(folder), counter("episodes")
    first, after, endings = held(), [], Counter()
    total = ROUNDS * sum(max(round(count * share), 1) for count, _ in MIX.values())
    for number in range(ROUNDS):
        for name, (count, options) in MIX.items():
            env_id, strategy = f"MemGym/{name}-v0", STRATEGIES[number % len(STRATEGIES)]
            managed = make_env(env_id, options, strategy, NO_MODELS)
            with RecordTrajectory(MemRMReward(managed), folder / "recorded") as env:
                reasoner = embedded_reasoner(env_id, env)
                for _ in range(max(round(count * share), 1)):
                    start = env.reset(seed=endings.total())
                    endings[play(env, reasoner, *start)["end_reason"]] += 1
                    show(endings.total(), total)
            shutil.rmtree(folder / "recorded")
        if "containers" in first:
            in_containers(2)
        del env, managed, reasoner
        after.append(held())
    # By the middle, every strategy has run once and the caches are full.
    middle, last = after[ROUNDS // 2 - 1], after[-1]
    figures = {"episodes": endings.total(), "endings": endings}
    figures |= {name: [each[name] for each in (first, *after)] for name in first}
    counted = [name for name in first if name != "mb"]
    return figures, {
        "memory grows under 10% in the second half": last["mb"] < 1.1 * middle["mb"],
        f"no more {', '.join(counted)} than after the first round": all(
            last[name] <= after[0][name] for name in counted
        ),
        "no process is left": last["processes"] == 0,
        "no episode is lost": not INFRASTRUCTURE_ENDINGS & endings.keys(),
    }


def step_of(env, reasoner, obs):
    action = reasoner(obs)
    return env.step({"task": action} if isinstance(action, str) else action)


def forks_of(env_id, env, other, seed, count):
    """For each fork, whether a new reasoner in another environment goes on as the episode did."""
    reasoner, (obs, info) = embedded_reasoner(env_id, env), env.reset(seed=seed)
    steps, snapshots = [], []
    while not info["end_reason"]:
        snapshots.append((memgym_envs.snapshot(env), obs))
        steps.append(step_of(env, reasoner, obs))
        obs, info = steps[-1][0], steps[-1][4]
    places = random.Random(seed).sample(range(len(steps)), min(count, len(steps)))
    for number, place in enumerate(places):
        obs, _ = memgym_envs.restore(other, snapshots[place][0])
        reasoner = embedded_reasoner(env_id, other)
        same = data_equivalence(obs, snapshots[place][1], exact=True)
        for expected in steps[place:][: STEPS_AFTER if number else None]:  # one goes to the end
            if same:
                same = data_equivalence(step := step_of(other, reasoner, obs), expected, exact=True)
                obs = step[0]
        yield same


def many_forks(_folder, share):
    figures, wanted = {}, max(round(FORKS * share), 1)
    for name in MIX:
        env_id, show, same = f"MemGym/{name}-v0", counter(f"forks of {name}"), []
        options = {"max_steps": 150} if name in ("Crafter", "NetHack") else {}
        env, other = (make_env(env_id, options, "summary", NO_MODELS) for _ in range(2))
        with env, other:
            while len(same) < wanted:
                count = min(FORKS_IN_AN_EPISODE, wanted - len(same))
                same += forks_of(env_id, env, other, len(same), count)
                show(len(same), wanted)
        figures[name] = {"forks": len(same), "diverged": same.count(False)}
    return figures, {"no fork diverges": not any(each["diverged"] for each in figures.values())}
