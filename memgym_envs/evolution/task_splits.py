"""Three sets of tasks that never meet: to review, to select on, and to test."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym

from memgym_envs.harness.episodes import bare
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.harness.runs import Episode, EpisodeJob, Recording, Workers, run_jobs
from memgym_envs.utils.intervals import Range
from memgym_envs.utils.journal import Journal, Progress
from memgym_envs.utils.outputs import RunOutput
from memgym_envs.wrappers import Trajectory, read_trajectories

STAGES = ("review", "selection", "test")


@dataclass
class TaskSplits:
    env_id: str
    options: Mapping[str, Any]
    counts: Mapping[str, int]  # of episodes, by stage
    models: ModelRoles
    seed: int
    workers: int
    processes: bool
    progress: Progress
    output: RunOutput = field(init=False)  # claimed once the subject has given its settings

    @property
    def out(self) -> Path:
        return self.output.folder

    @property
    def journal(self) -> Journal:
        return self.output.journal

    @cached_property
    def score_range(self) -> Range:
        with gym.make(self.env_id, **self.options, split="test") as env:
            return bare(env).track.score_range

    def _tasks_in(self, split: str) -> list[str]:
        with gym.make(self.env_id, **self.options, split=split) as env:
            tasks = bare(env).task_ids
        return random.Random(self.seed).sample(tasks, len(tasks))

    @cached_property
    def tasks(self) -> dict[str, list[str]]:
        """A track whose splits share tasks gives a third of them to the test."""
        train, test = self._tasks_in("train"), self._tasks_in("test")
        if not set(train).isdisjoint(test):
            test = test[: len(test) // 3]
            tested = set(test)
            train = [task for task in train if task not in tested]
        if len(train) < 3 or not test:
            raise ValueError(
                f"{self.env_id} has too few tasks: it takes one to review, two to select on and "
                "one to test."
            )
        review, selection = self.counts["review"], self.counts["selection"]
        share = min(len(train) * review // (review + selection), review, len(train) - 2) or 1
        return {"review": train[:share], "selection": train[share:], "test": test}

    def play(
        self,
        name: str,
        strategy: Any,
        stage: str,
        models: ModelRoles | None = None,
        record: bool = False,
    ) -> list[Episode]:
        """Episodes that were played before come from the journal. Those to review are recorded."""
        tasks, first = self.tasks[stage], self.seed + 1_000_000 * STAGES.index(stage)
        jobs = [
            EpisodeJob(self.env_id, name, tasks[number % len(tasks)], first + number)
            for number in range(self.counts[stage])
        ]
        models = models or self.models
        recording = Recording(self.out / "episodes", manifest=self.output.manifest)
        return run_jobs(
            jobs,
            {**self.options, "split": "test" if stage == "test" else "train"},
            self.journal,
            workers=Workers(self.workers, self.processes and not models.has_any),
            record=recording if record or stage == "review" else None,
            scorer=None,
            progress=lambda done: self.progress(f"{name}, {stage}", done, len(jobs)),
            models=models,
            strategies={name: strategy},
        )

    def recordings(self, episodes: Sequence[Episode]) -> list[Trajectory]:
        files = (
            self.out / "episodes" / each["recording"] for each in episodes if each["recording"]
        )
        return [read_trajectories(file)[0] for file in files]
