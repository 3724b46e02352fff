"""Comparing strategies, and storing the comparison."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs import __version__
from memgym_envs.agents.notes import REPLY_TOKENS
from memgym_envs.harness.bench import scores
from memgym_envs.harness.bench.dry_run import estimate_run
from memgym_envs.harness.bench.report import bench_report
from memgym_envs.harness.descriptions import description_of
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.factory import make_env, name_for, reasoner_for
from memgym_envs.harness.model_roles import EXTRACTIVE
from memgym_envs.harness.outside.agents import named_agents
from memgym_envs.harness.provenance import (
    fingerprints,
    named_strategies,
    revisions,
    scaffolds_in,
    versions,
)
from memgym_envs.harness.runs import Episode, EpisodeJob, Recording, Workers, plan, run_jobs
from memgym_envs.harness.settings import RunSettings, at_least, takes
from memgym_envs.harness.tables import Section, write_results
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.rm.loading import NAMES as SHIPPED_SCORERS
from memgym_envs.rm.loading import NO_SCORER, chosen
from memgym_envs.track import Track
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.outputs import RunOutput, claim
from memgym_envs.utils.stored_settings import as_stored


@dataclass(frozen=True)
class BenchSettings(RunSettings):
    """The arguments of `compare` and of `memgym bench`.

    Args:
        env_ids: One registered id, or several.
        strategies: Names, classes or instances, in a list or in a dict that names them.
        episodes: How many episodes each strategy plays, or a dict with that number for each id.
            Tasks repeat only once all have been used.
        out: The folder for the results.
        options: Arguments of `gym.make`.
        agents: Agents of your own, which keep their own history. Give the function that makes each
            one, or its "module:name", in a list or in a dict that names them.
        seed: Orders the tasks, and is the first episode's seed.
        trials: How many times each episode's task is played, each time with another seed.
        budgets: Several context budgets to try. `full` is played only once.
        noise: Whether to play `none` a second time, to show the gain that chance alone gives.
        fork: Whether to play `full` first, and let the others copy its actions until their prompts
            differ. By default that is done if there is a `model`.
        restate: Makes the embedded reasoner repeat its findings in each reply, as chat models do.
            True allows 1,000 tokens for that, and a number allows that many.
        seat: Also play with the jobs and the prompts of this seat of training: `both`, `memory`, or
            a strategy. In `memory`, the embedded reasoner works on the task in every row. In the
            row `self`, the model then manages memory, or the track's note-taker does if there is no
            model.
        scorer: The MEMRM scorer that gives each event its P(SAFE). "none" leaves out P(SAFE) and
            what is in view, and is quicker. The scores are the same.
        record: Whether to keep every trajectory, in `out/episodes`.
        sample: Without `record`, keep the trajectories of this many tasks, on which the strategies
            differ most, and one for each way in which a strategy failed, gained or lost.
        pictures: Whether to keep game frames and screenshots in the trajectories.
        processes: Whether the workers are processes, where no model is involved. The calling script
            then needs a `__main__` guard.
        ray: The address of a Ray cluster to play on, or "auto", or "local".
        progress: A function that is called with the number of finished episodes and the total.
        dry_run: Whether only to estimate the run's model calls and tokens. No model is then loaded
            or asked, and nothing is written.
    """

    env_ids: Sequence[str] | str
    strategies: Iterable[Any] | Mapping[str, Any]
    episodes: int | Mapping[str, int]
    out: StrPath
    options: Mapping[str, Any] | None = None
    _: KW_ONLY
    agents: Sequence[Any] | Mapping[str, Any] = ()
    seed: int = 0
    trials: int = 1
    budgets: Sequence[int] = ()
    noise: bool = True
    fork: bool | None = None
    restate: bool | int = False
    seat: str | None = None
    scorer: str = "auto"
    record: bool = False
    sample: int = 0
    pictures: bool = False
    workers: int = 2
    processes: bool = False
    ray: str | None = None
    progress: Callable[[int, int], None] = lambda *_: None
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        smallest = min(self.budgets, default=None)
        fewest = min(map(self.episodes_of, self.envs), default=None)
        at_least(1, episodes=fewest, trials=self.trials, budgets=smallest)
        at_least(0, restate=self.restate)
        if self.restate and self.model is not None:
            raise ValueError("--restate is for the embedded reasoner. Leave out it or --model.")
        if self.seat is not None:  # as in training, where no model writes for a strategy
            [seat] = named_strategies([self.seat])
            own = named_strategies(["self" if seat in ("both", "memory") else self.seat])
            changed: dict[str, Any] = {"strategies": named_strategies(self.strategies) | own}
            changed["seat"] = seat if seat in ("both", "memory") else self.seat
            changed |= {"text_actions": True, "writer": self.writer or EXTRACTIVE}
            for name, value in changed.items():
                object.__setattr__(self, name, value)

    @property
    def restated_tokens(self) -> int:
        return REPLY_TOKENS if self.restate is True else int(self.restate)

    @property
    def envs(self) -> list[str]:
        given = self.env_ids
        return list(dict.fromkeys([given] if isinstance(given, str) else given))

    @property
    def sweep(self) -> list[int | None]:
        return list(dict.fromkeys(self.budgets)) or [None]

    def episodes_of(self, env_id: str) -> int:
        given = self.episodes
        return given.get(env_id, 0) if isinstance(given, Mapping) else given

    def named(self) -> dict[str, Any]:
        """Every strategy that plays, by its name."""
        named = {"none": "none", "full": "none"} | named_strategies(self.strategies)
        return named | named_agents(self.agents, taken=named) | {"full": "none"}

    def jobs(self, names: Sequence[str]) -> list[EpisodeJob]:
        options, seed, trials = self.options or {}, self.seed, self.trials
        return [
            job
            for env_id in self.envs
            for planned in plan(env_id, names, self.episodes_of(env_id), seed, options, trials)
            for job in _variants(planned, self.sweep, self.noise)
        ]


class FollowUp(NamedTuple):
    """More work in a comparison's folder, which adds to the results and gives their report."""

    settings: Mapping[str, Any]
    work: Callable[[RunOutput, dict[str, Any]], list[Section]]


@takes(BenchSettings)
def compare(settings: BenchSettings) -> dict[str, Any]:
    """Play memory strategies on the same tasks and seeds, and report how much each one gains.

    Two baselines always play: `none`, which drops the oldest steps, and `full`, which never
    forgets. Making the same call again resumes a run that was killed, and replays any episode that
    was lost to a failure of infrastructure.

    Returns:
        What `out/results.json` holds. That is the `answer` in words, `rows` with each strategy's
        score, gain and interval, `comparisons` between every two strategies, and all the
        `episodes`. With `dry_run`, it is the estimated `usage` of each role, in total and in `rows`
        for each strategy.
    """
    return estimate_run(settings) if settings.dry_run else run_bench(settings)


def run_bench(settings: BenchSettings, follow_up: FollowUp | None = None) -> dict[str, Any]:
    options, env_ids, record = dict(settings.options or {}), settings.envs, settings.record
    named, tracks = settings.named(), {}
    models = replace(settings.roles(settings.out), restate=settings.restated_tokens)
    models = replace(models, seat=settings.seat)
    for env_id, name in itertools.product(env_ids, named):  # fail now, not after some episodes
        with make_env(env_id, options, name, models, named[name]) as env:
            reasoner_for(env_id, name_for(named[name], name), env, models)
            tracks[env_id] = bare(env).track
    # Threads share one copy of a model, and one cap on its tokens.
    has_models = models.has_any or any(any(track.roles.values()) for track in tracks.values())
    scorer = str(chosen(settings.scorer))
    processes = settings.processes and not has_models and scorer in (*SHIPPED_SCORERS, NO_SCORER)
    fork = models.reasoner is not None if settings.fork is None else settings.fork
    seed, episodes, sweep = settings.seed, settings.episodes, settings.sweep
    jobs = settings.jobs(list(named))

    stored = as_stored(
        {
            "memgym": __version__,
            "seed": seed,
            "scorer": scorer,
            "options": options,
            "envs": env_ids,
            "revisions": revisions(env_ids),
            "strategies": list(named),
            "episodes": episodes,
            "trials": settings.trials,
            "budgets": list(settings.budgets),
            "noise": settings.noise,
            "fork": fork,
            "restate": models.restate,
            "seat": settings.seat,
            "record": record,
            **models.settings(),
            "fingerprints": fingerprints(named, options),
        }
    )
    kept = None if record else settings.sample
    identity = stored | {"sequel": follow_up and follow_up.settings}
    identity |= {"pictures": True} if settings.pictures else {}
    inputs = options, settings.model, settings.writer, scaffolds_in(named.values())
    with claim(settings.out, "bench", identity, inputs, settings.restart) as output:
        models.check(tracks.values())
        recording = Recording(output.folder / "episodes", kept, settings.pictures, output.manifest)
        played = run_jobs(
            jobs,
            options,
            output.journal,
            workers=Workers(settings.workers, processes, settings.ray),
            record=recording if record or settings.sample else None,
            progress=lambda done: settings.progress(done, len(jobs)),
            models=models,
            strategies=named,
            fork=fork,
            scorer=None if scorer == NO_SCORER else scorer,
        )
        scored = sum(episode["end_reason"] not in INFRASTRUCTURE_ENDINGS for episode in played)
        output.require_scored(
            scored,
            f"All {len(played)} episodes were lost to infrastructure, so no results were written. "
            f"The same command plays them again. The first said: {played[0].get('error')}",
        )
        groups = [_group(jobs, played, env_id, budget) for env_id in env_ids for budget in sweep]
        tables = scores.tables_of(groups, {env: each.score_range for env, each in tracks.items()})
        for row in tables["rows"]:
            row["revision"] = stored["revisions"][row["env"]]
            row["description"] = description_of(named[row["strategy"]])
        results = {
            "format": "memgym-results",
            "version": 1,
            "settings": stored,
            "versions": versions(),
            **tables,
            "usage": scores.total_usage(played),
            "episodes": played,
        }
        report = follow_up.work(output, results) if follow_up else bench_report(results)
        results["answer"] = "\n".join(report[0].notes)
        write_results(output, results, report, _exports(jobs, played, tracks))
        output.discard(output.stale("*") - {recording.folder / e["recording"] for e in played})
        output.finish(scored, is_whole=scored == len(played))
        if scored == len(played):
            output.journal.path.unlink()
    return results


def _variants(job: EpisodeJob, sweep: Sequence[int | None], noise: bool) -> list[EpisodeJob]:
    if job.is_full:
        return [job]
    runs = (False, True) if noise and job.strategy == "none" else (False,)
    return [job._replace(budget=budget, again=again) for budget in sweep for again in runs]


def _group(
    jobs: Sequence[EpisodeJob], played: Sequence[Episode], env_id: str, budget: int | None
) -> list[Episode]:
    pairs = zip(jobs, played, strict=True)
    return [episode for job, episode in pairs if job.env == env_id and job.budget in (budget, None)]


def _exports(
    jobs: Sequence[EpisodeJob], played: Sequence[Episode], tracks: Mapping[str, Track]
) -> dict[str, str]:
    """For outside graders, which take one submission for each task in a file."""
    files: dict[str, dict[str, Any]] = {}
    repeats: Counter[tuple[Path, str]] = Counter()
    for job, episode in zip(jobs, played, strict=True):
        if "submission" in episode:
            repeats[job.folder, job.task_id] += 1
            run = repeats[job.folder, job.task_id]
            name = job.folder.name + f"-run{run}" * (run > 1)
            system = f"{episode['reasoner']}-{name}"
            entry = tracks[job.env].export(job.task_id, episode["submission"], system)
            files.setdefault(f"preds/{name}/preds.json", {})[job.task_id] = entry
    return {name: json.dumps(each, indent=1) + "\n" for name, each in files.items()}
