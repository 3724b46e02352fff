"""MEMRM: how likely it is that a compression of an agent's context lost nothing needed."""

from memgym_envs.rm.loading import Scorer, ScorerError, load
from memgym_envs.rm.rows import read_rows

__all__ = ["Scorer", "ScorerError", "load", "read_rows"]
