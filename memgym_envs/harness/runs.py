"""Playing episodes with an embedded reasoner: in parallel, and resumable after a kill."""

import hashlib
import json
import os
import random
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast

import gymnasium as gym

from memgym_envs.env import MemoryEnv
from memgym_envs.memory_spaces.durable import Journal
from memgym_envs.memory_spaces.extras import resolve
from memgym_envs.memory_spaces.protocols import Reasoner
from memgym_envs.registry import ENTRIES
from memgym_envs.wrappers import ManagedMemory, MemRMReward, RecordTrajectory

FULL_BUDGET = 100_000_000


class Job(NamedTuple):
    env: str
    strategy: str
    task_id: str
    seed: int


class Episode(TypedDict):
    env: str
    strategy: str
    task_id: str
    seed: int
    reasoner: str
    score: float
    end_reason: str
    steps: int
    tokens: int  # of all the prompts that the reasoner read
    p_safe: list[float]
    recording: str  # under the folder of recordings, if there is one


def bare(env: gym.Env[Any, Any]) -> MemoryEnv:
    return cast(MemoryEnv, env.unwrapped)


def embedded_reasoner(env_id: str, env: gym.Env[Any, Any]) -> Reasoner:
    if (maker := ENTRIES[env_id].reasoner) is None:
        raise ValueError(f"{env_id} has no embedded reasoner. Pass one to memgym_envs.register.")
    return cast(Reasoner, resolve(maker)(bare(env).track))


def plan(
    env_id: str, strategies: Sequence[str], episodes: int, seed: int, options: Mapping[str, Any]
) -> list[Job]:
    """The same tasks and seeds for every strategy. Tasks repeat only once all have been used."""
    with gym.make(env_id, **options) as env:
        task_ids = bare(env).task_ids
    random.Random(seed).shuffle(task_ids)
    return [
        Job(env_id, strategy, task_ids[number % len(task_ids)], seed + number)
        for number in range(episodes)
        for strategy in strategies
    ]


def play_episode(
    job: Job, options: Mapping[str, Any], record: Path | None, scorer: str | None
) -> Episode:
    strategy = job.strategy
    if strategy == "full":
        strategy, options = "none", {**options, "budget": FULL_BUDGET}
    env: gym.Env[Any, Any] = ManagedMemory(gym.make(job.env, **options), strategy)
    if scorer:
        env = MemRMReward(env, scorer)
    recorder = None
    if record is not None:
        env = recorder = RecordTrajectory(env, record / job.env.replace("/", "-") / job.strategy)
    with env:
        reasoner = embedded_reasoner(job.env, env)
        obs, info = env.reset(seed=job.seed, options={"task_id": job.task_id})
        score, tokens, p_safe = 0.0, 0, []
        while not info["end_reason"]:
            tokens += int(obs["budget"][0])
            obs, _, _, _, info = env.step(reasoner(obs))
            score += info["task_reward"]
            p_safe += [event["p_safe"] for event in info["condensations"] if scorer]
    return Episode(
        env=job.env,
        strategy=job.strategy,
        task_id=job.task_id,
        seed=job.seed,
        reasoner=getattr(reasoner, "name", type(reasoner).__name__),
        score=score,
        end_reason=info["end_reason"],
        steps=info["step"],
        tokens=tokens,
        p_safe=p_safe,
        recording=os.path.relpath(recorder.path, record) if recorder and recorder.path else "",
    )


def run_jobs(
    jobs: Sequence[Job],
    options: Mapping[str, Any],
    journal: Journal,
    *,
    workers: int = 2,
    record: Path | None = None,
    scorer: str | None = "lite",
    progress: Callable[[int], None] = lambda _: None,
) -> list[Episode]:
    """Play the jobs that the journal does not have under these settings. Results keep job order."""
    settings = json.dumps([options, bool(record), scorer], sort_keys=True, default=repr)
    keys = [hashlib.sha256(f"{job}{settings}".encode()).hexdigest() for job in jobs]
    waiting = {key: job for key, job in zip(keys, jobs, strict=True) if key not in journal.done}
    progress(len(jobs) - len(waiting))

    def play(key: str) -> None:
        journal.add(key, play_episode(waiting[key], options, record, scorer))

    pool = ThreadPoolExecutor(workers)  # threads are enough while the work is in sandboxes
    try:
        futures = as_completed([pool.submit(play, key) for key in waiting])
        for done, future in enumerate(futures, len(jobs) - len(waiting) + 1):
            future.result()
            progress(done)
    finally:
        pool.shutdown(cancel_futures=True)
    return [journal.done[key] for key in keys]
