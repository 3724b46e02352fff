"""Reading files in which tasks may share an id, as some published ones do."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from memgym_envs.tracks.task_files import read_by_id

Task = TypeVar("Task", bound=BaseModel)


def read_with_unique_ids(
    files: Iterable[Path], parse: Callable[[Any, str], tuple[str, Task]], empty: str
) -> dict[str, Task]:
    """The first task keeps its `id`. Later ones get ID~2 and so on, unless the files use those."""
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
