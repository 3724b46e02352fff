"""Which task each group plays: the tracks in their shares, each at its present difficulty."""

import contextlib
import heapq
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memgym_envs.harness.episodes import bare
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.training.settings import TrainingSettings
from memgym_envs.training.text_env import Setup


def turns_of(step: int, weights: Sequence[float], groups: int) -> list[tuple[int, int]]:
    """For each of a step's groups: its track's place, and how many groups that track has had.

    Shares are dealt and not drawn, so that a short run meets them too.
    """
    due, turns = [(0.5 / weight, place, 0) for place, weight in enumerate(weights)], []
    heapq.heapify(due)
    for _ in range((step + 1) * groups):
        _, place, had = due[0]
        turns.append((place, had))
        heapq.heapreplace(due, ((had + 1.5) / weights[place], place, had + 1))
    return turns[-groups:]


class Standing(NamedTuple):
    """Of one track in a curriculum. It is logged with each step, and so outlasts a kill."""

    level: float = 0  # the place of its difficulty, from the easiest
    episodes: float = 0  # at that level, since it was last judged
    score: float = 0  # their mean task reward

    def after(self, scores: Sequence[float]) -> "Standing":
        episodes = self.episodes + len(scores)
        total = self.score * self.episodes + sum(scores)
        return Standing(self.level, episodes, total / (episodes or 1))


class MixedTrack:
    """A track's tasks at each difficulty that it will be played at.

    With `curriculum`, those go from the easiest up to the setup's own.
    """

    def __init__(self, setup: Setup, weight: float, curriculum: bool) -> None:
        if not 0 < weight < math.inf:
            raise ValueError(f"The weight of {setup.env} must be above 0, not {weight}.")
        self.setup, self.weight = setup, weight
        self.levels: list[tuple[str | None, list[str]]] = []
        with contextlib.closing(setup.unshaped().make()) as env:
            track = bare(env).track
            ModelRoles().check([track])
            self.score_range = track.score_range
            if curriculum and track.difficulty in track.difficulties:
                for name in track.difficulties[: track.difficulties.index(track.difficulty) + 1]:
                    track.set_difficulty(name)
                    self.levels.append((name, list(track.task_ids)))
            else:
                self.levels.append((None, list(track.task_ids)))
        self._names = [f"curriculum/{setup.env}/{field}" for field in Standing._fields]

    def standing(self, earlier: Mapping[str, float], settings: TrainingSettings) -> Standing:
        """For the step after the one whose figures these are. A level is never lost."""
        last = Standing(*(earlier.get(name, 0) for name in self._names))
        if last.episodes < settings.promote_after:
            return last
        rises = last.score >= settings.promote_at and last.level + 1 < len(self.levels)
        return Standing(last.level + rises)

    def figures(self, standing: Standing) -> dict[str, float]:
        return dict(zip(self._names, standing, strict=True)) if len(self.levels) > 1 else {}
