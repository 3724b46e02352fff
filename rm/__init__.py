"""MEMRM: how likely it is that a compression of an agent's context lost nothing needed."""

from memgym_envs.rm.explanation import Distortion, Explanation, LostLine
from memgym_envs.rm.loading import explain, load
from memgym_envs.rm.protocol import Scorer, ScorerError
from memgym_envs.rm.rows import read_rows

__all__ = [
    "Distortion",
    "Explanation",
    "LostLine",
    "Scorer",
    "ScorerError",
    "explain",
    "load",
    "read_rows",
]
