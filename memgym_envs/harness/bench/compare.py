"""Comparing strategies, and storing the comparison."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs import __version__
from memgym_envs.harness.bench import scores
from memgym_envs.harness.bench.report import bench_report
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.factory import make_env, name_for, reasoner_for
from memgym_envs.harness.model_roles import load_roles
from memgym_envs.harness.provenance import (
    fingerprints,
    named_strategies,
    scaffolds_in,
    versions,
)
from memgym_envs.harness.runs import Episode, EpisodeJob, Recording, plan, run_jobs
from memgym_envs.harness.tables import Section, write_results
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.models import Client
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.outputs import RunOutput, claim
from memgym_envs.utils.stored_settings import as_stored


class Sequel(NamedTuple):
    """More work in a comparison's folder, which adds to the results and gives their report."""

    settings: Mapping[str, Any]
    work: Callable[[RunOutput, dict[str, Any]], list[Section]]


def compare(
    env_ids: Sequence[str] | str,
    strategies: Iterable[Any] | Mapping[str, Any],
    episodes: int,
    out: StrPath,
    options: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    workers: int = 2,
    record: bool = False,
    progress: Callable[[int, int], None] = lambda *_: None,
    model: Model | str | None = None,
    writer: Model | str | None = None,
    embedder: Any = None,
    text_actions: bool = False,
    trials: int = 1,
    budgets: Sequence[int] = (),
    noise: bool = True,
    fork: bool | None = None,
    restart: bool = False,
    load: Callable[[str], Client] | None = None,
    scorer: str = "lite",
    processes: bool = False,
    ray: str | None = None,
    sample: int = 0,
    pictures: bool = False,
    sequel: Sequel | None = None,
) -> dict[str, Any]:
    """Play every strategy, `none` and `full` among them. Returns what `out/results.json` holds.

    `options` go to `gym.make`, and `load` makes the models that are given by name. With
    `processes`, workers that need no model are processes, so the calling script needs a
    `__main__` guard. The other arguments are the flags of `memgym bench`, which
    docs/comparing.md explains.
    """
    options = dict(options or {})
    env_ids = list(dict.fromkeys([env_ids] if isinstance(env_ids, str) else env_ids))
    if min(episodes, trials, workers, *budgets) < 1:
        raise ValueError("episodes, trials, workers and budgets must each be at least 1.")
    named = {"none": "none", "full": "none"} | named_strategies(strategies) | {"full": "none"}
    models = load_roles(model, writer, embedder, text_actions, Path(out, ".cache"), load)
    for env_id, name in itertools.product(env_ids, named):  # fail now, not after some episodes
        with make_env(env_id, options, name, models, named[name]) as env:
            reasoner_for(env_id, name_for(named[name], name), env, models)
            processes &= not any(bare(env).track.roles.values())
    # Threads share one copy of a model, and one cap on its tokens.
    processes &= not (models.reasoner or models.writer or embedder) and scorer == "lite"
    fork = models.reasoner is not None if fork is None else fork
    sweep: list[int | None] = list(dict.fromkeys(budgets)) or [None]
    firsts = (plan(each, list(named), episodes, seed, options, trials) for each in env_ids)
    jobs = [
        job for first in firsts for planned in first for job in _variants(planned, sweep, noise)
    ]

    settings = as_stored(
        {
            "memgym": __version__,
            "seed": seed,
            "scorer": scorer,
            "options": options,
            "envs": env_ids,
            "strategies": list(named),
            "episodes": episodes,
            "trials": trials,
            "budgets": list(budgets),
            "noise": noise,
            "fork": fork,
            "record": record,
            **models.settings(),
            "fingerprints": fingerprints(named, options),
        }
    )
    seeds = None if record else range(seed, seed + min(sample, episodes))
    identity = settings | {"sequel": sequel and sequel.settings}
    identity |= {"pictures": True} if pictures else {}
    inputs = options, model, writer, scaffolds_in(named.values())
    with claim(out, "bench", identity, inputs, restart) as output:
        recording = Recording(output.folder / "episodes", seeds, pictures, output.manifest)
        played = run_jobs(
            jobs,
            options,
            output.journal,
            workers=workers,
            record=recording if record or sample else None,
            progress=lambda done: progress(done, len(jobs)),
            models=models,
            strategies=named,
            fork=fork,
            scorer=scorer,
            processes=processes,
            ray=ray,
        )
        scored = sum(episode["end_reason"] not in INFRASTRUCTURE_ENDINGS for episode in played)
        output.require_scored(
            scored,
            f"All {len(played)} episodes were lost to infrastructure, so no results were written. "
            f"The same command plays them again. The first said: {played[0].get('error')}",
        )
        groups = [_group(jobs, played, env_id, budget) for env_id in env_ids for budget in sweep]
        results = {
            "format": "memgym-results",
            "version": 1,
            "settings": settings,
            "versions": versions(),
            "rows": [row for group in groups for row in scores.summarise(group)],
            "noise": [row for group in groups for row in scores.summarise(group, again=True)],
            "comparisons": [pair for group in groups for pair in scores.comparisons(group)],
            "usage": scores.total_usage(played),
            "episodes": played,
        }
        report = sequel.work(output, results) if sequel else bench_report(results)
        write_results(output, results, report, _predictions(jobs, played))
        output.discard(output.stale("*") - {recording.folder / e["recording"] for e in played})
        output.finish(scored, is_whole=scored == len(played))
        if scored == len(played):
            output.journal.path.unlink()
    return results


def _variants(job: EpisodeJob, sweep: Sequence[int | None], noise: bool) -> list[EpisodeJob]:
    if job.strategy == "full":
        return [job]
    runs = (False, True) if noise and job.strategy == "none" else (False,)
    return [job._replace(budget=budget, again=again) for budget in sweep for again in runs]


def _group(
    jobs: Sequence[EpisodeJob], played: Sequence[Episode], env_id: str, budget: int | None
) -> list[Episode]:
    pairs = zip(jobs, played, strict=True)
    return [episode for job, episode in pairs if job.env == env_id and job.budget in (budget, None)]


def _predictions(jobs: Sequence[EpisodeJob], played: Sequence[Episode]) -> dict[str, str]:
    """For the official SWE harnesses, which take one patch for each task in a file."""
    files: dict[str, dict[str, Any]] = {}
    repeats: Counter[tuple[Path, str]] = Counter()
    for job, episode in zip(jobs, played, strict=True):
        if "submission" in episode:
            repeats[job.folder, job.task_id] += 1
            run = repeats[job.folder, job.task_id]
            name = job.folder.name + f"-run{run}" * (run > 1)
            files.setdefault(f"preds/{name}/preds.json", {})[job.task_id] = {
                "instance_id": job.task_id,
                "model_name_or_path": f"{episode['reasoner']}-{name}",
                "model_patch": episode["submission"],
            }
    return {name: json.dumps(each, indent=1) + "\n" for name, each in files.items()}
