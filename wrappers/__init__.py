"""Gymnasium wrappers for any MemGym environment."""

from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.wrappers.base import MemoryWrapper
from memgym_envs.wrappers.chat_actions import ChatActions
from memgym_envs.wrappers.discrete_memory import DiscreteMemory
from memgym_envs.wrappers.fixed_reasoner import FixedReasoner
from memgym_envs.wrappers.log_condensation import LogCondensation
from memgym_envs.wrappers.managed_memory import ManagedMemory
from memgym_envs.wrappers.memrm_reward import MemRMReward
from memgym_envs.wrappers.record_trajectory import RecordTrajectory
from memgym_envs.wrappers.recording.trajectory import Trajectory, read_trajectories
from memgym_envs.wrappers.scaffolded import Scaffolded
from memgym_envs.wrappers.tools_in_prompt import ToolsInPrompt
from memgym_envs.wrappers.vector_memrm_reward import VectorMemRMReward

__all__ = [
    "ChatActions",
    "DiscreteMemory",
    "FixedReasoner",
    "Hooks",
    "LogCondensation",
    "ManagedMemory",
    "MemRMReward",
    "MemoryWrapper",
    "RecordTrajectory",
    "Scaffolded",
    "ToolsInPrompt",
    "Trajectory",
    "VectorMemRMReward",
    "read_trajectories",
]
