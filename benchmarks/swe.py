"""The Docker sandbox's speed: a command, a fork, and many containers at once.

It needs an engine at DOCKER_HOST with the image of django__django-16255, which
tests/docker/images.sh builds. The peer comes from `pip install mini-swe-agent`.
"""

import logging
import os
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
from parts.report import arguments, finish, log_folder

import memgym_envs
from memgym_envs.sandbox import engine
from memgym_envs.tracks.swe.docker.specs import image_of

TASK = {"task_id": "django__django-16255"}
CONTAINERS = 16
# One step in five runs tests.
ROUND = [
    "grep -n lastmod django/contrib/sitemaps/__init__.py",
    "sed -n 150,190p django/contrib/sitemaps/__init__.py",
    "echo '# tried {n}' >> django/contrib/sitemaps/__init__.py",
    "tests/runtests.py --settings=test_sqlite --parallel 1 sitemaps_tests 2>&1 | tail -3",
    "git status -s",
]


def make():
    return gym.make(
        "MemGym/SWE-v0", tasks=log_folder().parent / "swe/swe-bench-lite-5.json", max_steps=999
    )


def seconds(work, *given):
    started = time.perf_counter()
    work(*given)
    return time.perf_counter() - started


def trivial_command():
    os.environ["MSWEA_SILENT_STARTUP"] = "1"
    try:
        from minisweagent.environments.docker import DockerEnvironment
    except ImportError:
        sys.exit("The peer is missing. Run: pip install mini-swe-agent")

    logging.getLogger("minisweagent").setLevel(logging.WARNING)
    with make() as env:
        env.reset(options=TASK)
        peer = DockerEnvironment(
            image=image_of(env.unwrapped.track.instance), run_args=["--rm", "--network=none"]
        )
        try:
            pairs = [
                (seconds(env.step, {"task": "true"}), seconds(peer.execute, {"command": "true"}))
                for _ in range(50)
            ]
        finally:
            engine.remove_container(peer.container_id)
    ours, theirs = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
    return {"step_ms": ours, "mini_swe_agent_ms": theirs, "command_speedup": theirs / ours}


def fork_at_step_50():
    def execute(env):
        env.reset(options=TASK)
        for n in range(50):
            obs = env.step({"task": ROUND[n % len(ROUND)].format(n=n)})[0]
        assert "OK" in obs["messages"][-3]["content"], "the tests did not run"

    def fork(env, other):
        memgym_envs.restore(other, memgym_envs.snapshot(env))

    with make() as env, make() as other:
        execute(env)
        other.reset(options=TASK)  # so that no execution pays for setting the task up
        pairs = [(seconds(fork, env, other), seconds(execute, other)) for _ in range(3)]
    ours, again = map(statistics.median, zip(*pairs, strict=True))
    return {"fork_seconds": ours, "execution_seconds": again, "fork_speedup": again / ours}


def ours_on_the_engine():
    return len(
        engine.api().containers(all=True, filters={"label": f"{engine.LABEL}={os.getpid()}"})
    )


def many_at_once():
    counts = []
    together = threading.Barrier(CONTAINERS, lambda: counts.append(ours_on_the_engine()), 600)

    def play(number):
        with make() as env:
            env.reset(options=TASK)
            together.wait()
            started = time.perf_counter()
            steps = (env.step({"task": f"echo {number}-{n}"})[0] for n in range(100))
            right = sum(
                f"\n{number}-{n}\n" in obs["messages"][-1]["content"] for n, obs in enumerate(steps)
            )
            together.wait()
            return right, time.perf_counter() - started

    with ThreadPoolExecutor(CONTAINERS) as pool:
        right, times = zip(*pool.map(play, range(CONTAINERS)), strict=True)
    return {
        "containers_at_once": min(counts),
        "right_answers": sum(right),
        "steps_per_second": sum(right) / max(times),
        "containers_left": ours_on_the_engine(),
    }


def main():
    options = arguments(__doc__).parse_args()
    figures = trivial_command() | fork_at_step_50() | many_at_once()
    targets = {
        "a command 20 times faster than in mini-swe-agent": figures["command_speedup"] >= 20,
        "a fork 10 times faster than executing again": figures["fork_speedup"] >= 10,
        "16 containers stepping at once, and none left": (
            (figures["containers_at_once"], figures["right_answers"], figures["containers_left"])
            == (CONTAINERS, 100 * CONTAINERS, 0)
        ),
    }
    finish(figures, targets, options.json)


if __name__ == "__main__":
    main()
