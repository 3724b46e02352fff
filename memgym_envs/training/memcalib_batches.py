"""MemCalib-RL's samples: groups of answers to one question, with an advantage for each token."""

import copy
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from memgym_envs.env import make_track
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.memory_spaces.model import Reply
from memgym_envs.models.chat_template import ChatTemplate
from memgym_envs.tracks.memcalib import CHANNELS, MemCalibTask
from memgym_envs.tracks.memcalib.track import MemCalibTrack
from memgym_envs.training import memcalib
from memgym_envs.training.batches import Policy, TrainingSample, held_out_options, tasks_of
from memgym_envs.training.memcalib import Answer, Thresholds, token_advantages
from memgym_envs.training.reporting.figures import held_out_figures
from memgym_envs.training.rollouts import Completion, Rollout, Sample, Segment, segments
from memgym_envs.training.settings import TrainingSettings
from memgym_envs.training.tokenization import Dialogue

_JUDGMENTS_AT_ONCE = 32


def prompt_ids(text: str, tokenizer: Any) -> list[int]:
    system = {"role": "system", "content": MemCalibTrack.instructions}
    return Dialogue("", tokenizer).prompt([system, {"role": "user", "content": text}])


class MemCalibBatches:
    """`options` are the track's `tasks`, `judge`, `blind`, `split` and `difficulty`.

    Generated tasks are "easy" unless it is given, since the standard ones need room to reason.
    """

    def __init__(
        self,
        settings: TrainingSettings,
        method: str = "memcalib",
        eta: float = memcalib.ETA,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        options = dict(options or {})
        if method not in memcalib.METHODS or not 0 <= eta <= 1:
            raise ValueError(f"The method is one of {', '.join(memcalib.METHODS)}; eta is 0 to 1.")
        if unknown := options.keys() - {"tasks", "judge", "blind", "split", "difficulty"}:
            raise ValueError(
                f"MemCalib-RL takes tasks, judge, blind, split and difficulty, not {min(unknown)}."
            )
        if not options.get("tasks"):
            options.setdefault("difficulty", "easy")
        self._settings, self._method, self._eta = settings, method, eta
        self._test: MemCalibBatches | None = None
        if settings.eval_every:
            plain = settings.model_copy(update={"eval_every": 0})
            self._test = MemCalibBatches(plain, method, eta, held_out_options(options))
        self._track: Any = make_track(MemCalibTrack, options.pop("split", "train"), options)
        self._track.model("judge")  # once, for all the copies
        ModelRoles().check([self._track])
        self.difficulty: str | None = self._track.difficulty
        self.task_ids = list(self._track.task_ids)
        self.row(self.task_ids[0])

    def row(self, task_id: str) -> MemCalibTask:
        self._track.start(task_id, 0)
        row: MemCalibTask = self._track.row
        return row

    def judged(self, row: MemCalibTask, tokens: Sequence[int], text: str) -> tuple[Answer, str]:
        """With how it ended. There is one turn, so no reminder to commit."""
        (track := copy.copy(self._track)).start(row.id, 0)
        outcome = track.grade(Reply({"content": text}).text)
        return Answer(row, tokens, track.verdict), outcome.text

    def _answered(
        self, rows: Sequence[MemCalibTask], policy: Policy
    ) -> tuple[list[list[int]], Sequence[Completion], Sequence[Answer], Sequence[str]]:
        """The prompts, what was sampled, its verdicts, and how each ended."""
        prompts = [prompt_ids(row.prompt_without(), policy.tokenizer) for row in rows]
        sampled = policy.generate(prompts)
        tokens = [each.ids for each in sampled]
        read = ChatTemplate(policy.tokenizer).message
        texts = [read(p, list(ids), ())["content"] for p, ids in zip(prompts, tokens, strict=True)]
        with ThreadPoolExecutor(_JUDGMENTS_AT_ONCE) as pool:
            answers, endings = zip(*pool.map(self.judged, rows, tokens, texts), strict=True)
        return prompts, sampled, answers, endings

    def held_out(self, policy: Policy) -> dict[str, float]:
        """The score is SCS."""
        test = self._test
        assert test
        tasks = tasks_of(0, test.task_ids, self._settings.eval_episodes, self._settings.seed)
        answers = test._answered(list(map(test.row, tasks)), policy)[2]
        scores = [each.verdict.metrics()["scs"] if each.verdict else None for each in answers]
        return held_out_figures(tasks, scores)

    def step(
        self, number: int, policy: Policy, earlier: Mapping[str, float]
    ) -> tuple[list[TrainingSample], dict[str, float]]:
        settings, size, tokenizer = self._settings, self._settings.group_size, policy.tokenizer
        tasks = tasks_of(number, self.task_ids, settings.groups, settings.seed)
        rows = [row for row in map(self.row, tasks) for _ in range(size)]
        prompts, sampled, answers, endings = self._answered(rows, policy)
        if not (metrics := [each.verdict.metrics() for each in answers if each.verdict]):
            raise RuntimeError(f"No answer of step {number + 1} could be judged. {endings[0]}")

        def score(pairs: list[tuple[str, Sequence[int]]]) -> list[list[float]]:
            ones = ((prompt_ids(text, tokenizer), list(ids)) for text, ids in pairs)
            return policy.score([Segment("", 0, p, ids, [1] * len(ids)) for p, ids in ones])

        names = {channel: f"threshold/{channel}" for channel in CHANNELS}
        thresholds = Thresholds({k: earlier[name] for k, name in names.items() if name in earlier})
        groups = [answers[first : first + size] for first in range(0, len(answers), size)]
        advantages = token_advantages(groups, self._method, score, thresholds, self._eta)
        samples = []
        for place, answer in enumerate(answers):
            if answer.verdict:
                sample = Sample(prompts[place], *sampled[place], answer.verdict.metrics()["scs"])
                [segment] = segments(Rollout(f"{answer.row.id} answer-{place}", [sample]))
                samples.append(TrainingSample(segment, advantages[place].tolist()))
        figures = {name: float(np.mean([each[name] for each in metrics])) for name in metrics[0]}
        figures["unjudged"] = len(answers) - len(metrics)
        if self._method == "memcalib":
            figures |= {name: thresholds.values[channel] for channel, name in names.items()}
        return samples, figures
