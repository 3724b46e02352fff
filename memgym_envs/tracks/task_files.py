"""What the tracks share in reading a file of tasks, and in making one."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from memgym_envs.memory_spaces.durable import Journal, write_atomically
from memgym_envs.memory_spaces.records import FormatError, read_records
from memgym_envs.tracks.checking import complaint

T = TypeVar("T")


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


def report_path(out: Path) -> Path:
    return out.with_suffix(".report.json")


class Making:
    """Attempts at tasks, journalled beside `out`. `identity` is all that decides their results."""

    def __init__(self, out: Path, identity: Any) -> None:
        self._out, self._journal = out, Journal(out.with_name(f".{out.name}.journal"))
        self._job = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]

    def attempt(self, name: object, work: Callable[..., Any], *arguments: Any) -> Any:
        if (key := f"{self._job} {name}") not in self._journal.done:
            self._journal.add(key, work(*arguments))
        return self._journal.done[key]

    def finish(self, tasks: list[Any], report: Mapping[str, Any]) -> None:
        if tasks and self._out.suffix.lower() == ".json":
            write_atomically(self._out, json.dumps(tasks, indent=1) + "\n")
        elif tasks:
            write_atomically(self._out, "".join(json.dumps(each) + "\n" for each in tasks))
        write_atomically(report_path(self._out), json.dumps(report, indent=1) + "\n")
        self._journal.path.unlink()
