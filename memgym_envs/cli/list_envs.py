"""`memgym list`."""

import gymnasium as gym

from memgym_envs.cli import common
from memgym_envs.harness.episodes import bare
from memgym_envs.memory_spaces.strategies import ASSISTANTS, LIBRARIES, STRATEGIES
from memgym_envs.registry import ENTRIES


def list_envs() -> None:
    """List the environments and the memory strategies."""
    rows = []
    for env_id, entry in ENTRIES.items():
        try:
            with gym.make(env_id, split="all") as env:
                sizes = [str(len(bare(env).task_ids)), str(bare(env).memory.budget)]
        except ModuleNotFoundError:
            sizes = ["not installed", ""]
        rows.append([env_id, *sizes, entry.summary])
    common.print_table("Environments", ["id", "tasks", "budget", "what"], rows)
    strategies = ", ".join(STRATEGIES | ASSISTANTS)
    common.console.print(f"\nStrategies: full, self, files, {strategies}")
    common.console.print(f"On other people's libraries: {', '.join(LIBRARIES)}")
