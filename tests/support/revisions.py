"""The digest of each track at each of its revisions. `make digests` runs this file."""

import inspect
import json
import sys
import tomllib
from pathlib import Path

import gymnasium as gym

from memgym_envs.harness.provenance import episode_digests
from memgym_envs.harness.runs import plan
from memgym_envs.registry import ENTRIES, SUITES
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.imports import resolve
from memgym_envs.wrappers import ToolsInPrompt

# For each id, a digest for each revision from 1. The first release stored none.
STORED = Path(__file__).parents[1] / "digests.json"
TASKS = 2  # of each track. What all its tasks are made from is in the digest too


def data_files(env_id):
    """Its task files and word lists, without their comments and line endings."""
    above = Path(inspect.getfile(resolve(gym.spec(env_id).kwargs["track"]))).parents
    folder = next((each for each in above if each.parent.name == "tracks"), above[0])
    return [
        [tomllib.loads(file.read_text("utf-8")) for file in sorted(folder.rglob("*.toml"))],
        [file.read_text("utf-8").splitlines() for file in sorted(folder.rglob("*.jsonl"))],
    ]


def track_digest(env_id):
    jobs = plan(env_id, ["none"], TASKS, 0, {"split": "test"})
    with ToolsInPrompt(gym.make(env_id, split="test")) as env:
        core, episodes = env.unwrapped, []
        for job in jobs:
            env.reset(seed=job.seed, options={"task_id": job.task_id})
            episodes.append([episode_digests(core), core.track.guess_score()])
        limits = core.memory.budget, core.memory.memory_budget, core.max_memory_steps
        sizes = {name: tasks[env_id] for name, tasks in SUITES.items() if env_id in tasks}
        return data_digest([episodes, core.task_ids, data_files(env_id), limits, sizes])


def problem(env_id, stored):
    """What to do about the track, or "" if it is as stored."""
    revision, digests = ENTRIES[env_id].revision, stored.get(env_id, [])
    if revision == len(digests) + 1:
        return f"Revision {revision} of {env_id} has no digest yet. Run `make digests`."
    if revision != len(digests):
        return (
            f"{env_id} has revision={revision}, and the last stored one is {len(digests)}. In "
            f"memgym_envs/registry.py, set it to {len(digests)}, or to {len(digests) + 1} if the "
            "track has changed."
        )
    if digests[-1] != track_digest(env_id):
        return (
            f"The tasks, prompts or defaults of {env_id} are no longer those of revision "
            f"{revision}. Undo the change, or else set revision={revision + 1} in its row of "
            "memgym_envs/registry.py, run `make digests`, and say in CHANGELOG.md what changed."
        )
    return ""


def add_digests(env_ids, file):
    """Only for revisions that have none. Returns what is wrong with the other tracks."""
    stored, problems = json.loads(file.read_text()), []
    for env_id in env_ids:
        if ENTRIES[env_id].revision == len(stored.get(env_id, [])) + 1:
            stored.setdefault(env_id, []).append(track_digest(env_id))
            print(f"{env_id}: revision {len(stored[env_id])} is {stored[env_id][-1]}")
        else:
            problems.append(problem(env_id, stored))
    file.write_text(json.dumps(stored, indent=1) + "\n")
    return list(filter(None, problems))


if __name__ == "__main__":
    sys.exit("\n".join(add_digests(ENTRIES, STORED)) or None)
