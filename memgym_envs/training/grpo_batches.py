"""GRPO's samples from any tracks: groups of episodes, each cut into segments."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from memgym_envs.forks import Snapshot
from memgym_envs.harness import ray_cluster
from memgym_envs.training.advantages import group_advantages, spread_of
from memgym_envs.training.batches import Policy, TrainingSample, held_out_options, tasks_at
from memgym_envs.training.collector import Collector
from memgym_envs.training.credit import segment_shaping
from memgym_envs.training.mix import MixedTrack, turns_of
from memgym_envs.training.reporting.figures import episode_figures, held_out_figures
from memgym_envs.training.rollouts import Rollout, segments
from memgym_envs.training.settings import TrainingSettings
from memgym_envs.training.text_env import Setup, Start

# Where task rewards tie, a hair's difference in shaping must not weigh as much as a solved task.
LEAST_SPREAD = 0.1


def _scores(rollouts: Sequence[Rollout]) -> list[float]:
    return [each.task_reward for each in rollouts if each.reward is not None]


class GrpoBatches:
    """Whatever is wrong with the setups fails here, before any model is loaded.

    Args:
        tracks: One setup, or several with their weights. All use the first one's scorer.
        one_decision: A group starts from one snapshot, and each member decides once.
        curriculum: A track starts at its easiest difficulty, and rises to its setup's.
        credits_segments: A segment's advantage also has the shaping that it earned.
    """

    def __init__(
        self,
        tracks: Setup | Sequence[tuple[Setup, float]],
        settings: TrainingSettings,
        one_decision: bool = False,
        ray: str | None = None,
        curriculum: bool = False,
        credits_segments: bool = False,
    ) -> None:
        weighted = [(tracks, 1.0)] if isinstance(tracks, Setup) else tracks
        first = weighted[0][0]
        if one_decision and first.seat != "memory":
            raise ValueError("Groups that differ by one memory decision need the seat `memory`.")
        if credits_segments and first.scorer is None:
            raise ValueError("--segment-shaping is for shaping. Name a scorer too, such as auto.")
        self.settings, self._ray = settings, ray
        self._one_decision, self._credits_segments = one_decision, credits_segments
        self._tracks = [MixedTrack(*each, curriculum) for each in weighted]
        if curriculum and all(len(track.levels) == 1 for track in self._tracks):
            raise ValueError(
                "A curriculum rises from a track's easiest difficulty to the one that is set, and "
                "there is no easier one. Use generated tasks, and --set a harder difficulty."
            )
        self._tests = [
            MixedTrack(Setup(each.env, held_out_options(each.options), each.seat), weight, False)
            for each, weight in (weighted if settings.eval_every else ())
        ]
        if ray:
            ray_cluster.connect(ray)
        if first.scorer is not None:
            replace(first, device="cpu" if ray else first.device).make().close()
        self._collectors: dict[int, Collector] = {}
        self._resources = contextlib.ExitStack()
        scorer = self._resources.enter_context(ray_cluster.shared(first.scorer, ray, first.device))
        self._scorer = scorer if ray else first.with_scorer_loaded().scorer

    def _play(self, place: int, firsts: Sequence[Start], policy: Policy) -> list[Rollout]:
        """A group from each start, on one track."""
        if place not in self._collectors:
            setup = replace(self._tracks[place].setup, scorer=self._scorer)
            made = Collector(setup, policy.tokenizer, ray=self._ray)
            self._collectors[place] = self._resources.enter_context(made)
        collector = self._collectors[place]
        starts: list[Start | Snapshot] = [*firsts]
        if self._one_decision:
            starts = collector.moments(firsts, policy.generate)
        members = [start for start in starts for _ in range(self.settings.group_size)]
        rollouts = collector.collect(members, policy.generate, 1 if self._one_decision else None)
        for number, rollout in enumerate(rollouts):  # each collector counts its own from 0
            task_id = firsts[number // self.settings.group_size].task_id
            rollout.episode_id = f"{self._tracks[place].setup.env} {task_id} {rollout.episode_id}"
        return rollouts

    def _samples(self, group: Sequence[Rollout]) -> list[TrainingSample]:
        returns, samples = [each.reward for each in group], []
        advantages = group_advantages(returns, LEAST_SPREAD).tolist()
        spread = spread_of(returns, LEAST_SPREAD)
        for rollout, advantage in zip(group, advantages, strict=True):
            found = segments(rollout) if rollout.reward is not None else []
            earned = [0.0] * len(found)
            if self._credits_segments:
                earned = segment_shaping(rollout, found)
            samples += [
                TrainingSample(segment, [advantage + own / spread] * len(segment.completion_ids))
                for segment, own in zip(found, earned, strict=True)
            ]
        return samples

    def step(
        self, number: int, policy: Policy, earlier: Mapping[str, float]
    ) -> tuple[list[TrainingSample], dict[str, float]]:
        settings, size = self.settings, self.settings.group_size
        turns = turns_of(number, [track.weight for track in self._tracks], settings.groups)
        seeds = iter(
            np.random.default_rng([settings.seed, number]).integers(2**31, size=len(turns))
        )
        rollouts, figures = list[Rollout](), dict[str, float]()
        for place, track in enumerate(self._tracks):
            standing = track.standing(earlier, settings)
            difficulty, task_ids = track.levels[int(standing.level)]
            tasks = tasks_at((had for own, had in turns if own == place), task_ids, settings.seed)
            firsts = [Start(int(next(seeds)), task, difficulty) for task in tasks]
            played = self._play(place, firsts, policy) if firsts else []
            if played and not _scores(played):
                raise RuntimeError(
                    f"Every episode of step {number + 1} ended in {played[0].end_reason} on "
                    f"{track.setup.env}. {self._collectors[place].error} Repair that, then run "
                    "the same command to resume."
                )
            rollouts += played
            figures |= track.figures(standing.after(_scores(played)))
            if played and len(self._tracks) > 1:
                figures[f"task_reward/{track.setup.env}"] = fmean(_scores(played))
        groups = [rollouts[first : first + size] for first in range(0, len(rollouts), size)]
        samples = [sample for group in groups for sample in self._samples(group)]
        figures["segments_per_episode"] = len(samples) / len(_scores(rollouts))
        figures["varied_groups"] = sum(len(set(_scores(group))) > 1 for group in groups)
        return samples, episode_figures(rollouts, earlier) | figures

    def held_out(self, policy: Policy) -> dict[str, float]:
        """Whole episodes at each track's last difficulty, with no shaping."""
        settings, figures = self.settings, dict[str, float]()
        for track in self._tests:
            tasks = tasks_at(range(settings.eval_episodes), track.levels[0][1], settings.seed)
            starts, played = [Start(*each) for each in enumerate(tasks)], []
            most = settings.groups * settings.group_size  # no more environments than in a step
            with Collector(track.setup, policy.tokenizer, ray=self._ray) as collector:
                for first in range(0, len(starts), most):
                    played += collector.collect(starts[first : first + most], policy.generate)
            scores = [None if each.reward is None else each.task_reward for each in played]
            name = track.setup.env * (len(self._tests) > 1)
            figures |= held_out_figures(tasks, scores, name, track.score_range)
        return figures

    def close(self) -> None:
        self._collectors = {}
        self._resources.close()
