"""MemCalib: using each memory in the right measure. See docs/environments/memcalib.md."""

from memgym_envs.tracks.memcalib.exact import judge_exactly
from memgym_envs.tracks.memcalib.generate import generate
from memgym_envs.tracks.memcalib.metrics import CHANNELS, Judgement
from memgym_envs.tracks.memcalib.rows import MemCalibTask, load_rows
from memgym_envs.tracks.memcalib.rubric import judge_by_rubric

__all__ = [
    "CHANNELS",
    "Judgement",
    "MemCalibTask",
    "generate",
    "judge_by_rubric",
    "judge_exactly",
    "load_rows",
]
