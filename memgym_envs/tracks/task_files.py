"""What the tracks share in reading a file of tasks, and in writing one."""

import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from memgym_envs.utils.json_files import FormatError, read_records
from memgym_envs.utils.outputs import RunOutput
from memgym_envs.utils.validation import complaint

T = TypeVar("T")
Task = TypeVar("Task", bound=BaseModel)
Attempt = dict[str, Any]


def read_by_id(
    files: Iterable[Path], parse: Callable[[Any, str], tuple[str, T]], empty: str
) -> dict[str, T]:
    """`parse` gives a record's id and task. `empty` ends the sentence about a file with none."""
    tasks: dict[str, T] = {}
    for file in files:
        before = len(tasks)
        for place, record in read_records(file):
            try:
                name, task = parse(record, place)
            except ValidationError as error:
                raise FormatError(f"{place}: {complaint(error)}.") from None
            if name in tasks:
                raise FormatError(f"{place}: the id {name!r} is used twice.")
            tasks[name] = task
        if len(tasks) == before:
            raise FormatError(f"{file} holds no {empty}")
    return tasks


def read_with_unique_ids(
    files: Iterable[Path], parse: Callable[[Any, str], tuple[str, Task]], empty: str
) -> dict[str, Task]:
    """For files in which tasks share an id, as some published ones do.

    The first task keeps its `id`. Later ones get ID~2 and so on, unless the files use those.
    """
    places = map(str, itertools.count())
    read = read_by_id(files, lambda *record: (next(places), parse(*record)), empty).values()
    given, tasks = {name for name, _ in read}, dict[str, Task]()
    numbers = defaultdict[str, Iterable[int]](lambda: itertools.count(2))
    for name, task in read:
        if name in tasks:
            free = next(new for n in numbers[name] if (new := f"{name}~{n}") not in given)
            tasks[free] = task.model_copy(update={"id": free})
        else:
            tasks[name] = task
    return tasks


def report_path(out: Path) -> Path:
    return out.with_suffix(".report.json")


class TaskFileWriter:
    """Attempts at tasks, kept in a journal. `identity` is all that decides their results."""

    def __init__(self, output: RunOutput, identity: Any, field: str) -> None:
        """An attempt that passes has its task under `field`."""
        self._output, self._journal, self._field = output, output.journal, field
        self._job = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        self.tried: list[Attempt] = []
        self.kept: list[Attempt] = []

    def fill(
        self,
        count: int,
        names: Iterable[T],
        attempt: Callable[[T], Attempt],
        progress: Callable[[int], None],
    ) -> None:
        """Try the names in turn, until `count` have passed."""
        for name in names:
            if (key := f"{self._job} {name}") not in self._journal.done:
                self._journal.add(key, attempt(name))
            self.tried.append(result := self._journal.done[key])
            if result.get(self._field):
                self.kept.append(result)
            progress(len(self.kept))
            if len(self.kept) == count:
                break

    def total(self, tally: str) -> dict[str, int]:
        """The sum of one tally over all attempts."""
        return dict(sum((Counter(each[tally]) for each in self.tried), Counter()))

    def finish(self, report: Mapping[str, Any]) -> None:
        """A run that made no task leaves an earlier file and its report as they are."""
        out, files = self._output.path, {}
        tasks = [each[self._field] for each in self.kept]
        if tasks and out.suffix.lower() == ".json":
            files[out.name] = json.dumps(tasks, indent=1) + "\n"
        elif tasks:
            files[out.name] = "".join(json.dumps(each) + "\n" for each in tasks)
        if out.exists():
            try:
                self._output.require_scored(
                    len(tasks), f"No task passed the checks, so {out} stays."
                )
            except RuntimeError:
                self._journal.path.unlink()  # so that the same command tries anew
                raise
        self._output.write(files | {report_path(out).name: json.dumps(report, indent=1) + "\n"})
        self._output.finish(len(tasks))
        self._journal.path.unlink()


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{key} ({count})" for key, count in counts.items())
