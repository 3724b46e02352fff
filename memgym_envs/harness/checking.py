"""Confirming that each SWE task's own fix passes, and that no fix fails."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from memgym_envs.harness.episodes import bare
from memgym_envs.harness.parallel import in_parallel
from memgym_envs.harness.settings import as_stored, fingerprints, open_journal
from memgym_envs.memory_spaces.durable import write_atomically
from memgym_envs.memory_spaces.records import FormatError
from memgym_envs.sandbox import SandboxError


def check_tasks(
    options: Mapping[str, Any],
    out: Path,
    ids: Sequence[str] = (),
    *,
    workers: int = 2,
    restart: bool = False,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> list[dict[str, Any]]:
    """For each task: the `reference` and `empty` endings, whether it is `sound`, and why not."""
    with gym.make("MemGym/SWE-v0", **options) as env:
        known = bare(env).task_ids
    if unknown := set(ids) - set(known):
        raise ValueError(f"There is no task {min(unknown)!r}. One id is {known[0]!r}.")
    settings = as_stored({"options": options, "fingerprints": fingerprints({}, options)})
    journal = open_journal(out, settings, restart)

    def check(task_id: str) -> dict[str, Any]:
        if (key := f"task {task_id}") in journal.done:
            return dict(journal.done[key])
        result: dict[str, Any] = {"task_id": task_id, "reference": None, "empty": None}
        try:
            with gym.make("MemGym/SWE-v0", **options) as env:
                track: Any = bare(env).track
                fixed, unfixed = (track.grade_reference(task_id, each) for each in (True, False))
        except (SandboxError, FormatError) as error:  # not kept, so that a rerun tries again
            return result | {"sound": False, "problem": str(error)}
        result |= {"reference": fixed.end_reason, "empty": unfixed.end_reason}
        problem = f"With no fix: {unfixed.text}" if unfixed.end_reason == "solved" else ""
        problem = problem if fixed.end_reason == "solved" else f"With its fix: {fixed.text}"
        journal.add(key, result := result | {"sound": not problem, "problem": problem})
        return result

    chosen, done = list(dict.fromkeys(ids or known)), itertools.count(1)
    results = in_parallel(check, chosen, workers, lambda: progress(next(done), len(chosen)))
    report = {"format": "memgym-task-check", "version": 1, "settings": settings, "tasks": results}
    write_atomically(out / "check.json", json.dumps(report, indent=1) + "\n")
    if all(result["reference"] for result in results):
        journal.path.unlink()
    return results
