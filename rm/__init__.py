"""MEMRM: how likely it is that a compression of an agent's context lost nothing needed."""

from memgym_envs.rm.scorers import Scorer, load

__all__ = ["Scorer", "load"]
