"""Reinforcement learning on a context that is rewritten. See docs/reference/training.md."""

from memgym_envs.training.advantages import group_advantages
from memgym_envs.training.collector import Collector
from memgym_envs.training.rollouts import Completion, Rollout, Sample, Segment, segments
from memgym_envs.training.sampling import Sampler
from memgym_envs.training.sft_data import sft_examples
from memgym_envs.training.text_env import Setup, Start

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
