"""Reinforcement learning on a context that is rewritten. See docs/training.md."""

from memgym_envs.training.advantages import group_advantages
from memgym_envs.training.collecting import Collector
from memgym_envs.training.rollouts import Completion, Rollout, Sample, Segment, segments
from memgym_envs.training.sampling import Sampler
from memgym_envs.training.seat import Setup, Start
from memgym_envs.training.sft import sft_examples

__all__ = [
    "Collector",
    "Completion",
    "Rollout",
    "Sample",
    "Sampler",
    "Segment",
    "Setup",
    "Start",
    "group_advantages",
    "segments",
    "sft_examples",
]
