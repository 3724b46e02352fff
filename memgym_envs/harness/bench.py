"""Comparing strategies, and storing the comparison."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from memgym_envs import __version__
from memgym_envs.harness.runs import plan, run_jobs
from memgym_envs.harness.scores import summarise
from memgym_envs.memory_spaces.durable import Journal, write_atomically
from memgym_envs.memory_spaces.strategies import STRATEGIES, make_strategy


def compare(
    env_ids: Sequence[str],
    strategies: Sequence[str],
    episodes: int,
    out: Path,
    options: Mapping[str, Any],
    *,
    seed: int = 0,
    workers: int = 2,
    record: bool = False,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> dict[str, Any]:
    """Play every strategy, `none` and `full` among them, and write `out/results.json`."""
    named = (name.lower() if name.lower() in (*STRATEGIES, "full") else name for name in strategies)
    strategies = list(dict.fromkeys(["none", "full", *named]))
    for strategy in strategies[2:]:
        make_strategy(strategy)  # fail now, not after the first episodes
    jobs = [job for env_id in env_ids for job in plan(env_id, strategies, episodes, seed, options)]
    journal = Journal(out / ".journal.jsonl")
    played = run_jobs(
        jobs,
        options,
        journal,
        workers=workers,
        record=out / "episodes" if record else None,
        progress=lambda done: progress(done, len(jobs)),
    )
    by_env = ([episode for episode in played if episode["env"] == env_id] for env_id in env_ids)
    results = {
        "format": "memgym-results",
        "version": 1,
        "settings": {"memgym": __version__, "seed": seed, "scorer": "lite", "options": options},
        "rows": [row for group in by_env for row in summarise(group)],
        "episodes": played,
    }
    write_atomically(out / "results.json", json.dumps(results, indent=1) + "\n")
    journal.path.unlink()
    return results
