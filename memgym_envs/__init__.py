"""MemGym: Gymnasium environments in which remembering is an action. Importing registers the ids."""

from memgym_envs.env import MemoryEnv, ReplayDiverged
from memgym_envs.forks import Snapshot, restore, snapshot
from memgym_envs.memory_spaces.protocols import Fact
from memgym_envs.registry import env_ids, register
from memgym_envs.track import Outcome, Track

__version__ = "0.1.0"
__all__ = [
    "Fact",
    "MemoryEnv",
    "Outcome",
    "ReplayDiverged",
    "Snapshot",
    "Track",
    "env_ids",
    "register",
    "restore",
    "snapshot",
]
