"""The embedded reasoner of SWE-v0."""

from memgym_envs.agents.swe.follower import SweFollower

__all__ = ["SweFollower"]
