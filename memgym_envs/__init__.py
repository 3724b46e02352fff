"""MemGym: Gymnasium environments in which remembering is an action. Importing registers the ids."""

import importlib
from typing import TYPE_CHECKING, Any

from memgym_envs.registry import env_ids, register

if TYPE_CHECKING:
    from memgym_envs.agents.log_plan import LogPlanAgent
    from memgym_envs.agents.model import ModelReasoner
    from memgym_envs.env import MemoryEnv
    from memgym_envs.evolution.run import evolve
    from memgym_envs.forks import Snapshot, VectorSnapshot, restore, snapshot
    from memgym_envs.harness.bench.compare import compare
    from memgym_envs.harness.bench.suite import run_suite
    from memgym_envs.harness.factory import embedded_reasoner
    from memgym_envs.harness.metrics.behaviour import behaviour
    from memgym_envs.harness.paper_api import (
        AgentAction,
        BaseAgent,
        BaseMemoryEnvironment,
        BaseRunner,
    )
    from memgym_envs.harness.replay.divergence import ObservationReplayRunner
    from memgym_envs.harness.replay.go_live import compute_auto_fork_step, fork
    from memgym_envs.harness.replay.recorded_episodes import read_episodes
    from memgym_envs.harness.replay.run import replay
    from memgym_envs.memory_spaces import BaseMemoryManager, FilteredContext
    from memgym_envs.memory_spaces.facts import Fact
    from memgym_envs.memory_spaces.protocols import InfrastructureError
    from memgym_envs.track import Outcome, ReplayDiverged, Track

__version__ = "0.2.0"
__all__ = [
    "AgentAction",
    "BaseAgent",
    "BaseMemoryEnvironment",
    "BaseMemoryManager",
    "BaseRunner",
    "Fact",
    "FilteredContext",
    "InfrastructureError",
    "LogPlanAgent",
    "MemoryEnv",
    "ModelReasoner",
    "ObservationReplayRunner",
    "Outcome",
    "ReplayDiverged",
    "Snapshot",
    "Track",
    "VectorSnapshot",
    "behaviour",
    "compare",
    "compute_auto_fork_step",
    "embedded_reasoner",
    "env_ids",
    "evolve",
    "fork",
    "read_episodes",
    "register",
    "replay",
    "restore",
    "run_suite",
    "snapshot",
]

# Loaded at first use, so that a program which only registers the ids pays for nothing else.
_LAZY = {
    "env": ("MemoryEnv",),
    "forks": ("Snapshot", "VectorSnapshot", "restore", "snapshot"),
    "track": ("Fact", "Outcome", "ReplayDiverged", "Track"),
    "memory_spaces.protocols": ("InfrastructureError",),
    "memory_spaces": ("BaseMemoryManager", "FilteredContext"),
    "agents.log_plan": ("LogPlanAgent",),
    "agents.model": ("ModelReasoner",),
    "evolution.run": ("evolve",),
    "harness.factory": ("embedded_reasoner",),
    "harness.metrics.behaviour": ("behaviour",),
    "harness.bench.compare": ("compare",),
    "harness.bench.suite": ("run_suite",),
    "harness.replay.divergence": ("ObservationReplayRunner",),
    "harness.replay.go_live": ("compute_auto_fork_step", "fork"),
    "harness.paper_api": ("AgentAction", "BaseAgent", "BaseMemoryEnvironment", "BaseRunner"),
    "harness.replay.run": ("replay",),
    "harness.replay.recorded_episodes": ("read_episodes",),
}


def __getattr__(name: str) -> Any:
    if name in ("agents", "memory_spaces", "models", "rm", "training", "wrappers"):
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
