"""MEMRM: how likely it is that a compression of an agent's context lost nothing needed."""

from memgym_envs.rm.rows import read_rows
from memgym_envs.rm.scorers import Scorer, ScorerError, load

__all__ = ["Scorer", "ScorerError", "load", "read_rows"]
