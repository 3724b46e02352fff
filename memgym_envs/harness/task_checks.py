"""Confirming that each task's own fix passes, and that no fix fails."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym

from memgym_envs.harness.episodes import bare
from memgym_envs.harness.provenance import fingerprints, revisions
from memgym_envs.harness.workers import in_parallel
from memgym_envs.memory_spaces.protocols import InfrastructureError
from memgym_envs.registry import DEFAULT_ENV
from memgym_envs.track import Track
from memgym_envs.utils.journal import Journal
from memgym_envs.utils.json_files import FormatError, StrPath
from memgym_envs.utils.outputs import claim
from memgym_envs.utils.stored_settings import as_stored


def check_tasks(
    env_id: str,
    options: Mapping[str, Any],
    out: StrPath,
    ids: Sequence[str] = (),
    *,
    workers: int = 2,
    restart: bool = False,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> list[dict[str, Any]]:
    """For each task: the `reference` and `empty` endings, whether it is `sound`, and why not."""
    with gym.make(env_id, **options) as env:
        if type(bare(env).track).grade_reference is Track.grade_reference:
            raise ValueError(
                f"{env_id} has no reference solutions to check. Give its track grade_reference()."
            )
        known = bare(env).task_ids
    if unknown := set(ids) - set(known):
        raise ValueError(f"There is no task {min(unknown)!r}. One id is {known[0]!r}.")
    # Stored checks that name no environment are of the default one.
    named = options if env_id == DEFAULT_ENV else {**options, "env": env_id}
    settings = as_stored({"options": named, "fingerprints": fingerprints({}, options)})

    def check(journal: Journal, task_id: str) -> dict[str, Any]:
        if (key := f"task {task_id}") in journal.done:
            return dict(journal.done[key])
        result: dict[str, Any] = {"task_id": task_id, "reference": None, "empty": None}
        try:
            with gym.make(env_id, **options) as env:
                track = bare(env).track
                fixed, unfixed = (track.grade_reference(task_id, each) for each in (True, False))
        except (InfrastructureError, FormatError) as error:  # not kept, so that a rerun tries again
            return result | {"sound": False, "problem": str(error)}
        result |= {"reference": fixed.end_reason, "empty": unfixed.end_reason}
        problem = f"With no fix: {unfixed.text}" if unfixed.end_reason == "solved" else ""
        problem = problem if fixed.end_reason == "solved" else f"With its fix: {fixed.text}"
        journal.add(key, result := result | {"sound": not problem, "problem": problem})
        return result

    chosen, done = list(dict.fromkeys(ids or known)), itertools.count(1)
    identity = settings | {"ids": sorted(set(ids)), "revisions": revisions([env_id])}
    with claim(out, "tasks check", identity, restart=restart) as output:
        work = partial(check, output.journal)
        results = in_parallel(work, chosen, workers, lambda: progress(next(done), len(chosen)))
        graded = sum(bool(result["reference"]) for result in results)
        first = "{task_id}: {problem}".format(**results[0])
        output.require_scored(graded, f"No task could be graded. The first was {first}")
        report = {
            "format": "memgym-task-check",
            "version": 1,
            "settings": settings,
            "tasks": results,
        }
        output.write({"check.json": json.dumps(report, indent=1) + "\n"})
        output.finish(graded, is_whole=graded == len(results))
        if graded == len(results):
            output.journal.path.unlink()
    return results
