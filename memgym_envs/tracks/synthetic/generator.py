"""From a task's id to the task: draft, verify, and draft again until one is sound."""

import functools
import random
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar
from weakref import WeakValueDictionary

from memgym_envs.tracks.synthetic.instances import QaTask
from memgym_envs.tracks.synthetic.language import QaLanguage
from memgym_envs.tracks.synthetic.settings import QaSettings
from memgym_envs.tracks.synthetic.verifier import faults

MAX_DRAFTS = 200


@dataclass(frozen=True)
class Generator(ABC):
    name: ClassVar[str]
    language: ClassVar[QaLanguage]
    presets: ClassVar[Mapping[str, QaSettings]]
    settings: QaSettings

    @abstractmethod
    def draft(self, task_id: str, split: str, rng: random.Random) -> QaTask | None:
        """A task that has yet to be verified. None means that these draws gave no question."""

    def task_id(self, split: str, number: int) -> str:
        return f"{self.name}-{split}-{number}"

    def make(self, task_id: str) -> tuple[QaTask, Counter[str]]:
        """The task, and how many drafts were rejected for each first fault."""
        rejected: Counter[str] = Counter()
        rng, split = random.Random(task_id), task_id.split("-")[1]
        for _ in range(MAX_DRAFTS):
            if (instance := self.draft(task_id, split, rng)) is None:
                rejected["nothing_to_ask"] += 1
            elif found := faults(instance, self.language, self.settings.length):
                rejected[found[0]] += 1
            else:
                return instance, rejected
        raise ValueError(
            f"None of {MAX_DRAFTS} drafts of {task_id} was sound: {dict(rejected)}. Use a greater "
            "length, a wider range of spans, or for CodeQA fewer questions or a larger repository."
        )


_making = threading.Lock()  # or threads that start on one task together would each make it
_in_play = WeakValueDictionary[tuple[Generator, str], QaTask]()


@functools.lru_cache(maxsize=4)  # a comparison plays one task many times in a row
def generated(generator: Generator, task_id: str) -> QaTask:
    with _making:
        if (task := _in_play.get((generator, task_id))) is None:
            task = _in_play[generator, task_id] = generator.make(task_id)[0]
    return task


@functools.lru_cache(maxsize=2)  # every episode of a run lists them
def generated_ids(generator: Generator, splits: tuple[str, ...], count: int) -> tuple[str, ...]:
    return tuple(generator.task_id(split, number) for split in splits for number in range(count))
