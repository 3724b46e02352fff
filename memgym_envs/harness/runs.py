"""Playing many episodes: in parallel, and resumable after a kill."""

import hashlib
import itertools
import json
import os
import random
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from memgym_envs import rm
from memgym_envs.harness import ray_cluster
from memgym_envs.harness.episodes import ActionTrace, SharedPrefix, bare, play
from memgym_envs.harness.factory import make_env, name_for, reasoner_for
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.harness.outside.agents import PlayedByAgent
from memgym_envs.harness.provenance import episode_digests
from memgym_envs.harness.sample import RecordingSample, group_of
from memgym_envs.harness.workers import Portable, in_parallel
from memgym_envs.memory_spaces.model import ModelError
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.memory_spaces.strategies.parser import parse_name
from memgym_envs.utils.journal import Journal
from memgym_envs.utils.manifest import Manifest
from memgym_envs.utils.stored_settings import described
from memgym_envs.wrappers import MemRMReward, RecordTrajectory
from memgym_envs.wrappers.record_trajectory import new_recording

NO_MODELS = ModelRoles()
_TASKS_FOR_A_WORKER = 16  # in a batch

Episode = dict[str, Any]  # docs/formats.md lists the keys


class EpisodeJob(NamedTuple):
    env: str
    strategy: str
    task_id: str
    seed: int
    trial: int = 0
    budget: int | None = None  # in a sweep
    again: bool = False  # the second run of a strategy, which shows the noise

    @property
    def key(self) -> str:
        """Defaults are left out, so that the keys in stored journals hold as fields are added."""
        given = self._asdict().items()
        named = (f"{k}={v!r}" for k, v in given if (k, v) not in self._field_defaults.items())
        return f"Job({', '.join(named)})"

    @property
    def is_full(self) -> bool:
        return parse_name(self.strategy).is_full

    @property
    def folder(self) -> Path:
        name = "-".join(
            map(str, filter(None, (self.strategy, self.budget, self.again and "again")))
        )
        name = name.replace(":", "_") if os.name == "nt" else name
        return Path(self.env.replace("/", "-"), re.sub(r"[^\w.:+=-]+", "_", name)[:200])


def plan(
    env_id: str,
    strategies: Sequence[str],
    episodes: int,
    seed: int,
    options: Mapping[str, Any],
    trials: int = 1,
) -> list[EpisodeJob]:
    """The same tasks and seeds for every strategy. Tasks repeat only once all have been used."""
    with gym.make(env_id, **options) as env:
        task_ids = bare(env).task_ids
    random.Random(seed).shuffle(task_ids)
    return [
        EpisodeJob(
            env_id, name, task_ids[number % len(task_ids)], seed + trial * episodes + number, trial
        )
        for trial in range(trials)
        for number in range(episodes)
        for name in strategies
    ]


class Recording(NamedTuple):
    folder: Path
    sample: int | None = None  # how many tasks to keep those of, if not all: see `explaining`
    pictures: bool = False
    manifest: Manifest | None = None  # where each file is noted as the run's own


class Workers(NamedTuple):
    """They are threads, unless they are `processes` or on the Ray cluster at `ray`."""

    size: int
    processes: bool = False
    ray: str | None = None


def play_episode(
    job: EpisodeJob,
    options: Mapping[str, Any],
    record: Recording | None,
    scorer: Any,
    models: ModelRoles = NO_MODELS,
    strategy: Any = None,
    parent: ActionTrace | None = None,
) -> Episode:
    """`strategy` stands for the job's name. With a `parent`, the episode also returns its trace."""
    models = models.branch(job.key)
    options = {**options, **({"budget": job.budget} if job.budget else {})}
    env = make_env(job.env, options, job.strategy, models, strategy)
    # Every strategy meets the same user and judge, so that the pairs differ by memory alone.
    models.attach(bare(env).track, job.env, job.task_id, job.seed, job.trial, job.again)
    agent = env if isinstance(env, PlayedByAgent) else None
    if scorer:  # shaping follows our own steps and notes, which an outside agent does not have
        env = MemRMReward(env, scorer, weight=0) if agent else MemRMReward(env, scorer)
    recorder = None
    if record and (record.sample is None or not job.again):
        env = recorder = RecordTrajectory(env, record.folder / job.folder, record.pictures)
    with env:
        reasoner = reasoner_for(job.env, name_for(strategy, job.strategy), env, models)
        reasoner = agent.act if agent else reasoner
        sharing = None if parent is None or agent else SharedPrefix(reasoner, parent)
        try:
            start = env.reset(seed=job.seed, options={"task_id": job.task_id})
        except ModelError as error:  # of a simulated user, who speaks first
            figures = {"score": 0.0, "end_reason": "model_error", "error": str(error)[:500]}
        else:
            if record and record.manifest and recorder and recorder.path:
                record.manifest.note(recorder.path)
            digests = agent.digests if agent else episode_digests(bare(env))
            figures = {**digests, "chance": bare(env).track.guess_score()}
            figures |= play(env, sharing or reasoner, *start, in_view=bool(scorer))
    file = record and recorder and recorder.path and os.path.relpath(recorder.path, record.folder)
    episode = {
        **job._asdict(),
        "budget": None if job.is_full else bare(env).memory.budget,
        "memory_budget": bare(env).memory.memory_budget,
        "reasoner": getattr(reasoner, "name", type(reasoner).__name__),
        **figures,
        "writer_tokens": models.writer_tokens,
        "usage": models.usage,
        "overflows": getattr(reasoner, "overflows", 0),
        "shared_steps": sharing.shared_steps if sharing else 0,
        "recording": file or "",
        **({"trace": sharing.trace} if sharing and job.is_full else {}),
    }
    return agent.results(episode) if agent else episode


def _played(order: tuple[EpisodeJob, Any, ActionTrace | None], **settings: Any) -> Episode:
    job, strategy, parent = order
    return play_episode(job, strategy=strategy, parent=parent, **settings)


def _played_remotely(order: tuple[EpisodeJob, Any, ActionTrace | None], **settings: Any) -> Episode:
    """Another machine's disk is not ours, so the recording comes back as text."""
    with tempfile.TemporaryDirectory() as folder:
        record = settings["record"]._replace(folder=Path(folder), manifest=None)
        episode = _played(order, **settings | {"record": record})
        name = episode["recording"]
        return episode | {"recording": name and Path(folder, name).read_text()}


def _task(order: tuple[EpisodeJob, ...]) -> tuple[str, str]:
    return order[0].env, order[0].task_id


def _batches(jobs: Sequence[EpisodeJob], tasks: int) -> list[list[EpisodeJob]]:
    numbers: dict[object, int] = {}
    batches = defaultdict[int, list[EpisodeJob]](list)
    for job in jobs:
        batches[numbers.setdefault(group_of(job._asdict()), len(numbers)) // tasks].append(job)
    return list(batches.values())


def run_jobs(
    jobs: Sequence[EpisodeJob],
    options: Mapping[str, Any],
    journal: Journal,
    *,
    workers: Workers,
    record: Recording | None = None,
    scorer: str | None = "auto",
    progress: Callable[[int], None] = lambda _: None,
    models: ModelRoles = NO_MODELS,
    strategies: Mapping[str, Any] | None = None,
    fork: bool = False,
) -> list[Episode]:
    """Play the jobs that the journal does not have under these settings. Results keep job order.

    With `fork`, `full` is played first, and the others follow it until their prompts differ.
    """
    count, processes, ray = workers
    keeps_all = record is not None and record.sample is None
    restated = [models.restate] if models.restate else []  # stored journals lack it
    settings = json.dumps(
        [options, keeps_all, scorer, *restated], sort_keys=True, default=described
    )
    keys = {job: hashlib.sha256(f"{job.key}{settings}".encode()).hexdigest() for job in jobs}
    played = {job: journal.done[key] for job, key in keys.items() if key in journal.done}
    finished = iter(range(len(played), len(jobs) + 1))
    progress(next(finished))

    def order(job: EpisodeJob) -> tuple[EpisodeJob, Any, ActionTrace | None]:
        full = played.get(EpisodeJob(job.env, "full", job.task_id, job.seed, job.trial), {})
        return job, (strategies or {}).get(job.strategy), full.get("trace", []) if fork else None

    owners = {id(episode): job for job, episode in played.items()}

    def drop(episode: Any) -> None:
        assert record and record.manifest
        file, episode["recording"] = record.folder / episode["recording"], ""
        if (key := keys[owners[id(episode)]]) in journal.done:  # another file may take its name
            journal.add(key, episode)
        if record.manifest.owns(file):
            record.manifest.forget(file)
            file.unlink()

    tasks = record and record.sample
    sample = RecordingSample([job._asdict() for job in jobs], tasks, drop) if tasks else None
    if sample:
        for episode in played.values():
            sample.add(episode)

    def keep(order: tuple[EpisodeJob, ...], episode: Episode) -> None:
        played[job := order[0]], owners[id(episode)] = episode, order[0]
        if ray and record and episode["recording"]:
            path, file = new_recording(record.folder / job.folder)
            with file:
                file.write(episode["recording"].encode())
            episode["recording"] = os.path.relpath(path, record.folder)
        if record and record.manifest and episode["recording"]:
            record.manifest.note_whole(record.folder / episode["recording"])
        if episode["end_reason"] not in INFRASTRUCTURE_ENDINGS:  # those are tried again
            journal.add(keys[job], episode)
        if sample:
            sample.add(episode)

    with ray_cluster.shared(scorer, ray) as judge:
        if isinstance(judge, str) and not (ray or processes):  # once, and not for each episode
            judge = rm.load(judge)
        given = {"options": options, "record": record, "scorer": judge, "models": models}
        play_one = partial(_played_remotely if ray and record else _played, **given)
        work: Callable[[Any], Episode] = Portable(play_one, (job.env for job in jobs))
        work = ray_cluster.on_ray(work, ray, count) if ray else work
        # The recordings of `full` wait for the others', so it may not run far ahead of them.
        batches = _batches(jobs, count * _TASKS_FOR_A_WORKER) if fork and sample else [list(jobs)]
        for batch, is_first in itertools.product(batches, (True, False)):
            due = (j for j in batch if (fork and j.is_full) == is_first)
            orders = [order(job) for job in due if job not in played]
            apart = processes and not ray and min(count, len(orders)) > 1
            in_parallel(work, orders, count, lambda: progress(next(finished)), apart, keep, _task)
    return [{k: value for k, value in played[job].items() if k != "trace"} for job in jobs]
