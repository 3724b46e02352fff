"""The taskset `memgym-verifiers`, since verifiers finds only top-level modules."""

from memgym_envs.training.adapters.verifiers_env import MemGymEnv, MemGymHarness, MemGymTaskset

__all__ = ["MemGymEnv", "MemGymHarness", "MemGymTaskset"]
