"""Inputs at their usual size and at ten times that, and the report of a very long episode."""

import json
import random
import re
import time

import gymnasium as gym
from parts.report import log_folder
from playwright.sync_api import sync_playwright

import memgym_envs
from memgym_envs import rm
from memgym_envs.harness.episodes import play
from memgym_envs.harness.factory import embedded_reasoner, make_env
from memgym_envs.harness.runs import NO_MODELS
from memgym_envs.tracks.web.browser import executable
from memgym_envs.viewer.page import write_report
from memgym_envs.wrappers import ChatActions, MemRMReward, RecordTrajectory, read_trajectories

MOST_GROWTH = 20  # for ten times the input: twice its share, to allow for noise
STEPS = 10_000


class Walk(memgym_envs.Track):
    task_ids = ("walk",)

    def start(self, task_id, seed):
        return "Walk."

    def act(self, command):
        words = int(command)
        return memgym_envs.Outcome(
            " ".join(f"Locker L{words + n} holds {n}." for n in range(words % 10**6))
        )


memgym_envs.register("Soak/Walk-v0", Walk, max_steps=10**6, memory_budget=10**7)


def airline():
    return json.loads((log_folder() / "tau-bench-airline-gpt-4o.json").read_text())


def reworded(value, copy):
    """With other digits in each copy, so that no cache has seen it."""
    digits = "".join(random.Random(copy).sample("123456789", 9))
    table, escape = str.maketrans("123456789", digits), r"(\\u\w{4})"
    parts = re.split(escape, json.dumps(value))
    return json.loads("".join(p if n % 2 else p.translate(table) for n, p in enumerate(parts)))


def walked(folder, steps):
    """With a note at every fourth step, so that a file grows too."""
    with RecordTrajectory(gym.make("Soak/Walk-v0"), folder) as env:
        env.reset(seed=0)
        for step in range(steps):
            note = {"op": "append", "path": "notes.md", "text": f"Passed door {step}."}
            env.step({"memory": [note] * (step % 4 == 0), "task": str(step * 10**6 + 10)})
    return folder


def many_logs(folder, times):
    logs = [each for n in range(times) for each in reworded(airline()[:12], f"{times} {n}")]
    (file := folder / "many.json").write_text(json.dumps(logs))
    return lambda: memgym_envs.replay(file, ["summary", "bm25"], 3000)


def long_log(folder, times):
    opening, *rest = max((each["traj"] for each in airline()), key=len)
    steps = [each for n in range(3 * times) for each in reworded(rest, f"long {times} {n}")]
    (file := folder / "long.json").write_text(json.dumps([opening, *steps]))
    return lambda: memgym_envs.replay(file, ["recorded", "summary", "bm25"], 3000)


def long_task(_folder, times):
    def work():
        with make_env(
            "MemGym/DR-v0", {"difficulty": "medium", "length": 30_000 * times}, "summary", NO_MODELS
        ) as env:
            play(env, embedded_reasoner("MemGym/DR-v0", env), *env.reset(seed=times))

    return work


def long_recording(folder, times):
    def work():
        read_trajectories(recorded := walked(folder / f"walk-{times}", 1000 * times))
        write_report(recorded)

    return work


def large_observation(_folder, times):
    env = MemRMReward(make_env("Soak/Walk-v0", {}, "summary", NO_MODELS))
    env.reset(seed=0)
    return lambda: [env.step(str((n + 3 * times) * 10**6 + 3000 * times)) for n in range(3)]


def large_reply(_folder, times):
    (env := ChatActions(gym.make("Soak/Walk-v0"))).reset(seed=0)
    return lambda: [env.step(f"Think {n} ``` <tool_call> {{\n" * 5000 * times) for n in range(9)]


def large_event(_folder, times):
    messages = [
        each for n in range(4 * times) for each in reworded(airline()[0]["traj"], f"{times} {n}")
    ]
    return lambda: rm.load("lite").score([(messages, messages[::3]), (messages, messages[:2])])


def tenfold(folder, _share):
    growth = {}
    cases = (
        many_logs,
        long_log,
        long_task,
        long_recording,
        large_observation,
        large_reply,
        large_event,
    )
    for case in cases:
        seconds = []
        for times in (2, 1, 10):  # the first warms up
            work, began = case(folder, times), time.process_time()
            work()
            seconds.append(time.process_time() - began)
        growth[case.__name__] = round(seconds[2] / seconds[1], 1)
    return growth, {
        f"{name} costs under {MOST_GROWTH}x": x < MOST_GROWTH for name, x in growth.items()
    }


def long_report(folder, _share):
    file = write_report(walked(folder / "walk", STEPS))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable()).new_page(offline=True)
        began = time.perf_counter()
        page.goto(file.as_uri())
        for key in ("End", "1"):
            page.keyboard.press(key)
        page.get_by_text(f"[step {STEPS}]").wait_for()
        page.screenshot()  # so that it has been painted
        seconds = time.perf_counter() - began
    figures = {"seconds": round(seconds, 2), "mb": round(file.stat().st_size / 2**20, 1)}
    return figures, {"the last of 10,000 steps is shown within 2 s": seconds < 2}
