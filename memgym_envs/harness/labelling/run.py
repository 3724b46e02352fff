"""Labelling many episodes: in parallel, resumable, and the same for any number of workers."""

import hashlib
import json
import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from memgym_envs.harness import ray_cluster
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.labelling.corpus import corpus_drops, read_corpus
from memgym_envs.harness.labelling.evidence import episodes_rows
from memgym_envs.harness.labelling.live_episodes import label_episode
from memgym_envs.harness.labelling.logged_episodes import with_summaries
from memgym_envs.harness.labelling.recipes import LabellingRecipe
from memgym_envs.harness.labelling.written import written_rows
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.harness.provenance import revisions
from memgym_envs.harness.runs import NO_MODELS
from memgym_envs.harness.workers import Portable, in_parallel
from memgym_envs.registry import ENTRIES
from memgym_envs.rm.rows import FILE_NAME, packed, repository_or_task, split_of
from memgym_envs.utils.journal import Journal, Progress
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.outputs import claim
from memgym_envs.utils.stored_settings import described

FIRST_ROUND = 5  # episodes of each recipe, which show how many rows one gives
GIVE_UP_AFTER = 20  # episodes without a row

RowRecord = dict[str, Any]


class LabelJob(NamedTuple):
    recipe: LabellingRecipe
    number: int


def _labelled(job: LabelJob, seed: int, models: ModelRoles, trials: int) -> RowRecord:
    rows, undecided, is_whole = label_episode(*job, seed, models, trials)
    return packed(rows) | {"undecided": undecided} | ({} if is_whole else {"lost": True})


def _has_roles(recipe: LabellingRecipe) -> bool:
    with gym.make(recipe.env, **recipe.options) as env:
        return any(bare(env).track.roles.values())


def _episodes_to_add(records: Sequence[RowRecord], wanted: int) -> int:
    made = sum(len(record["rows"]) for record in records)
    if made >= wanted or (not made and len(records) >= GIVE_UP_AFTER):
        return 0
    if not made:
        return min(FIRST_ROUND, wanted)
    # An estimate from few episodes is not trusted far.
    return min(math.ceil((wanted - made) * len(records) / made), 8 * len(records))


def label_tracks(
    recipes: Sequence[LabellingRecipe],
    rows: int,
    journal: Journal,
    *,
    seed: int = 0,
    workers: int = 2,
    models: ModelRoles = NO_MODELS,
    trials: int = 1,
    progress: Progress = lambda *_: None,
    ray: str | None = None,
) -> dict[int, list[RowRecord]]:
    """For each recipe, by its place, a record for each episode played until it had its share."""
    total = sum(recipe.share for recipe in recipes)
    wanted = [math.ceil(rows * recipe.share / total) for recipe in recipes]
    records: dict[int, list[RowRecord]] = {place: [] for place in range(len(recipes))}
    made, played = [0] * len(recipes), dict[str, RowRecord]()
    # Threads share one copy of a model, and one cap on its tokens.
    has_models = models.reasoner or models.writer or any(_has_roles(each) for each in recipes)
    apart = workers > 1 and not (has_models or ray)
    one = partial(_labelled, seed=seed, models=models, trials=trials)
    work: Callable[[LabelJob], RowRecord] = Portable(one, (recipe.env for recipe in recipes))
    work = ray_cluster.on_ray(work, ray, workers) if ray else work

    def key(job: LabelJob) -> str:
        settings = [job.recipe._replace(share=0), job.number, seed, trials, models.settings()]
        settings.append(revisions([job.recipe.env]))
        return hashlib.sha256(json.dumps(settings, default=described).encode()).hexdigest()

    def keep(job: LabelJob, record: RowRecord) -> None:
        played[key(job)] = record
        if key(job) not in journal.done and not record.get("lost"):  # those are tried again
            journal.add(key(job), record)
        made[recipes.index(job.recipe)] += len(record["rows"])
        progress("labelling", sum(map(min, made, wanted)), sum(wanted))

    while jobs := [
        LabelJob(recipe, len(records[place]) + more)
        for place, recipe in enumerate(recipes)
        for more in range(_episodes_to_add(records[place], wanted[place]))
    ]:
        new = [job for job in jobs if key(job) not in journal.done]
        for job in jobs:
            if key(job) in journal.done:
                keep(job, journal.done[key(job)])
        in_parallel(work, new, workers, lambda: None, processes=apart, keep=keep)
        for job in jobs:
            records[recipes.index(job.recipe)].append(played[key(job)])
    return records


@cache
def _test_tasks(source: str) -> frozenset[str]:
    """Those of the track that a recording names, where it has a test split of its own."""
    if source not in ENTRIES:
        return frozenset()
    with gym.make(source, split="test") as test, gym.make(source, split="train") as train:
        return frozenset(bare(test).task_ids).difference(bare(train).task_ids)


def label_logs(
    paths: Sequence[StrPath], drops: int = 40, seed: int = 0, test_tasks: str | None = None
) -> Iterator[RowRecord]:
    """A record for each episode. `test_tasks` is a pattern for the tasks of the test split."""
    rng = random.Random(seed)
    try:
        pattern = None if test_tasks is None else re.compile(test_tasks)
    except re.error as error:
        raise ValueError(f"{test_tasks!r} is not a regular expression: {error}.") from None
    for rows in filter(None, episodes_rows(paths, drops, seed)):
        task = rows[0].task
        is_test = None if pattern is None else bool(pattern.fullmatch(task))
        split = split_of(task, task in _test_tasks(rows[0].source) or is_test)
        labelled, reasoner = with_summaries(rows, rng), rows[0].reasoner or "logged"
        yield packed([row._replace(split=split, reasoner=reasoner) for row in labelled])


def label_corpus(folder: Path, seed: int, progress: Progress) -> Iterator[RowRecord]:
    """A record for each span that has written summaries, and then for each episode's drops."""
    yield from map(packed, written_rows(folder))
    total = sum(len(each) for each in read_corpus(folder).values())
    for done, rows in enumerate(corpus_drops(folder, seed), 1):
        progress("labelling the corpus", done, total)
        yield packed(rows)


def _keep_splits_apart(records: Sequence[RowRecord]) -> None:
    """Where a track offers the same tasks for training and for test, their names split them."""
    rows, splits = [row for record in records for row in record["rows"]], dict[Any, str]()
    mixed = {
        row["source"]
        for row in rows
        if splits.setdefault((row["source"], repository_or_task(row["task"])), row["split"])
        != row["split"]
    }
    for row in rows:
        if row["source"] in mixed:
            row["split"] = split_of(row["task"])


def write_rows(out: StrPath, records: Sequence[RowRecord]) -> Path:
    _keep_splits_apart(records)
    lines = (json.dumps(record) + "\n" for record in records if record["rows"])
    with claim(out, "rm label", {}) as output:
        output.write({FILE_NAME: "".join(lines)})
        output.finish()
    return output.folder / FILE_NAME
