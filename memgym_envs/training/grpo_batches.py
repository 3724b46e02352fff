"""GRPO's samples from any track: groups of episodes, each cut into segments."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from memgym_envs.forks import Snapshot
from memgym_envs.harness import ray_cluster
from memgym_envs.training.advantages import group_advantages
from memgym_envs.training.batches import Policy, TrainingSample, tasks_of
from memgym_envs.training.collector import Collector
from memgym_envs.training.rollouts import segments
from memgym_envs.training.settings import TrainingSettings
from memgym_envs.training.text_env import Setup, Start, TextEnv

# Where task rewards tie, a hair's difference in shaping must not weigh as much as a solved task.
LEAST_SPREAD = 0.1


@dataclass
class GrpoBatches:
    """With `one_decision`, a group starts from one snapshot, and each member decides once."""

    setup: Setup
    settings: TrainingSettings
    one_decision: bool = False
    ray: str | None = None
    _collector: Collector | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.one_decision and self.setup.seat != "memory":
            raise ValueError("Groups that differ by one memory decision need the seat `memory`.")
        with contextlib.closing(
            TextEnv(self.setup.unshaped())
        ) as env:  # before any model is loaded
            self._task_ids = env.task_ids()
        if self.ray:
            ray_cluster.connect(self.ray)
        if self.setup.scorer is not None:  # so that a wrong argument of shaping fails now too
            replace(self.setup, device="cpu" if self.ray else self.setup.device).make().close()

    def step(
        self, number: int, policy: Policy, earlier: Mapping[str, float]
    ) -> tuple[list[TrainingSample], dict[str, float]]:
        settings, size = self.settings, self.settings.group_size
        collector = self._collector or Collector(self.setup, policy.tokenizer, ray=self.ray)
        self._collector = collector
        tasks = tasks_of(number, self._task_ids, settings.groups, settings.seed)
        seeds = np.random.default_rng([settings.seed, number]).integers(2**31, size=len(tasks))
        firsts = [Start(int(seed), task) for seed, task in zip(seeds, tasks, strict=True)]
        starts: list[Start | Snapshot] = [*firsts]
        if self.one_decision:
            starts = collector.moments(firsts, policy.generate)
        members = [start for start in starts for _ in range(size)]
        rollouts = collector.collect(members, policy.generate, 1 if self.one_decision else None)
        if not (kept := [each for each in rollouts if each.reward is not None]):
            raise RuntimeError(
                f"Every episode of step {number + 1} ended in {rollouts[0].end_reason}. "
                f"{collector.error} Repair that, then run the same command to resume."
            )
        groups = [rollouts[first : first + size] for first in range(0, len(rollouts), size)]
        returns = ([each.reward for each in group] for group in groups)
        advantages = np.concatenate([group_advantages(each, LEAST_SPREAD) for each in returns])
        earned = ({each.task_reward for each in g if each.reward is not None} for g in groups)
        samples = [
            TrainingSample(segment, [advantage] * len(segment.completion_ids))
            for rollout, advantage in zip(rollouts, advantages.tolist(), strict=True)
            for segment in (segments(rollout) if rollout.reward is not None else ())
        ]
        return samples, {
            "reward": float(np.mean([each.reward or 0 for each in kept])),
            "task_reward": float(np.mean([each.task_reward for each in kept])),
            "segments_per_episode": len(samples) / len(kept),
            "varied_groups": sum(len(each) > 1 for each in earned),
            "lost_episodes": len(rollouts) - len(kept),
        }

    def close(self) -> None:
        if self._collector:
            self._collector.close()
