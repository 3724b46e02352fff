"""Gymnasium wrappers for any MemGym environment."""

from memgym_envs.wrappers.chat import ChatActions
from memgym_envs.wrappers.condensation_log import LogCondensation
from memgym_envs.wrappers.discrete import DiscreteMemory
from memgym_envs.wrappers.record import RecordTrajectory
from memgym_envs.wrappers.reward import MemRMReward
from memgym_envs.wrappers.scaffolded import Scaffolded
from memgym_envs.wrappers.seats import FixedReasoner, ManagedMemory
from memgym_envs.wrappers.trajectory import Trajectory, read_trajectories
from memgym_envs.wrappers.vector import VectorMemRMReward

__all__ = [
    "ChatActions",
    "DiscreteMemory",
    "FixedReasoner",
    "LogCondensation",
    "ManagedMemory",
    "MemRMReward",
    "RecordTrajectory",
    "Scaffolded",
    "Trajectory",
    "VectorMemRMReward",
    "read_trajectories",
]
