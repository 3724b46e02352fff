"""Ten thousand episodes in one process, and a hundred forks of each track."""

import contextlib
import ctypes
import gc
import os
import random
import tempfile
from collections import Counter
from pathlib import Path

import gymnasium as gym
import psutil
from gymnasium.utils.env_checker import data_equivalence
from parts.report import counter, log_folder

import memgym_envs
from memgym_envs.harness.episodes import play
from memgym_envs.harness.factory import embedded_reasoner, make_env
from memgym_envs.harness.runs import NO_MODELS
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.sandbox import engine
from memgym_envs.wrappers import MemRMReward, RecordTrajectory

# Episodes in each of ten rounds, and arguments that keep them short. Slow worlds get fewer.
MIX = {
    "MemCalib": (470, {"difficulty": "easy"}),
    "AMemGym": (150, {"difficulty": "starter", "budget": 900, "quiz": True}),
    "MiniHack": (150, {"max_steps": 15}),
    "Tau2": (60, {"chain": 1}),
    "DR": (50, {"difficulty": "easy", "max_steps": 20}),
    "CodeQA": (30, {"difficulty": "easy", "max_steps": 20}),
    "LongChat": (30, {"max_steps": 20}),
    "NetHack": (25, {"max_steps": 25}),
    "Crafter": (25, {"max_steps": 40}),
    "SWE": (5, {"max_steps": 6, "budget": 2500}),
    "WebArena": (5, {"max_steps": 6}),
}
FORKED = {
    "Crafter": {"max_steps": 150},
    "NetHack": {"max_steps": 150},
    "WebArena": {"budget": 2500},
}
FORKED |= {"SWE": {"budget": 2500, "max_steps": 12}, "Tau2": {"chain": 3, "budget": 9000}}
ROUNDS, FORKS = 10, 100
STRATEGIES = ("none", "summary", "bm25", "mask", "notes")
FORKS_IN_AN_EPISODE, STEPS_AFTER = 10, 5
_ADOPT_ORPHANS = 36  # Linux's PR_SET_CHILD_SUBREAPER


def held():
    gc.collect()
    me = psutil.Process()
    found = {"mb": me.memory_info().rss >> 20, "descriptors": me.num_fds()}
    living = [each for each in me.children(recursive=True) if each.status() != psutil.STATUS_ZOMBIE]
    found |= {"processes": len(living), "threads": me.num_threads()}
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


def shaped(name, strategy, folder):
    managed = make_env(f"MemGym/{name}-v0", MIX[name][1], strategy, NO_MODELS)
    return RecordTrajectory(MemRMReward(managed, "lite"), folder / "recorded")


def many_episodes(folder, share):
    """Each track has one environment that lasts, and in each round one that is made and closed."""
    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)  # or a leaked process would not be ours
    os.environ.pop("DOCKER_HOST", None)
    if "MEMGYM_TEST_DOCKER" in os.environ:
        os.environ["DOCKER_HOST"] = os.environ["MEMGYM_TEST_DOCKER"]
    tempfile.tempdir, show = str(folder), counter("episodes")
    counts = {name: max(round(count * share), 2) for name, (count, _) in MIX.items()}
    first, after, endings = held(), [], Counter()

    def play_some(name, env, count):
        reasoner = embedded_reasoner(f"MemGym/{name}-v0", env)
        for _ in range(count):
            endings[play(env, reasoner, *env.reset(seed=endings.total()))["end_reason"]] += 1
            show(endings.total(), ROUNDS * sum(counts.values()))

    with contextlib.ExitStack() as stack:
        lasting = {name: stack.enter_context(shaped(name, "summary", folder)) for name in MIX}
        for number in range(ROUNDS):
            for name, count in counts.items():
                play_some(name, lasting[name], count - count // 2)
                with shaped(name, STRATEGIES[number % len(STRATEGIES)], folder) as env:
                    play_some(name, env, count // 2)
            if "containers" in first:
                in_containers(2)
            for file in (folder / "recorded").iterdir():
                file.unlink()
            after.append(held())
    # By the middle, every strategy has run once and the caches are full.
    middle, last, closed = after[ROUNDS // 2 - 1], after[-1], held()
    most_open = max(each["descriptors"] for each in after[: ROUNDS // 2])  # it wavers by one
    figures = {"episodes": endings.total(), "endings": endings}
    figures |= {name: [each[name] for each in (first, *after, closed)] for name in first}
    return figures, {
        "memory grows under 10% in the second half": last["mb"] < 1.1 * middle["mb"],
        "descriptors do not grow in it": last["descriptors"] <= most_open,
        "no process or folder is left": closed["processes"] == closed["folders"] == 0,
        "containers were used, and none is left": closed.get("containers", -1)
        == first.get("containers"),
        "no episode is lost": not any(each in INFRASTRUCTURE_ENDINGS for each in endings),
    }


def step_of(env, reasoner, obs):
    action = reasoner(obs)
    return env.step({"task": action} if isinstance(action, str) else action)


def forks_of(env_id, env, other, seed, count):
    """For each fork, whether it goes on alike under a new reasoner, and if an event came first."""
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
        yield same, any(step[4]["condensations"] for step in steps[:place])


def many_forks(_folder, share):
    figures, wanted = {}, max(round(FORKS * share), 1)
    for name in MIX:
        env_id, show, same = f"MemGym/{name}-v0", counter(f"forks of {name}"), []
        options = FORKED.get(name, {})
        env, other = (make_env(env_id, options, "summary", NO_MODELS) for _ in range(2))
        with env, other:
            while len(same) < wanted:
                count = min(FORKS_IN_AN_EPISODE, wanted - len(same))
                same += forks_of(env_id, env, other, len(same), count)
                show(len(same), wanted)
        figures[name] = {"forks": len(same), "diverged": sum(not each for each, _ in same)}
        figures[name]["after an event"] = sum(each for _, each in same)
    return figures, {"no fork diverges": not any(each["diverged"] for each in figures.values())}
