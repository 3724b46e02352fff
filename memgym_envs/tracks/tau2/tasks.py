"""The installed tasks, or those of a file, and the revision that they are."""

import difflib
import functools
import hashlib
import inspect
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from memgym_envs.memory_spaces.messages import Message
from memgym_envs.tracks.tau2.domains import DOMAINS, is_lookup, pristine, toolkit
from memgym_envs.tracks.tau2.upstream import data_folder, module, release
from memgym_envs.utils.json_files import FormatError, StrPath, read_records, stamped
from memgym_envs.utils.validation import complaint

DEFAULT_DOMAIN = "retail"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def case_of(task_id: str) -> str:
    """What the agent knows a task by. Telecom's own ids list the faults."""
    return f"C{int(digest(task_id), 16):010}"


def basis_of(task: Any) -> set[str]:
    return {part.value for part in task.evaluation_criteria.reward_basis}


def history_of(task: Any) -> list[Message]:
    """The messages that a task starts with."""
    given = (task.initial_state and task.initial_state.message_history) or ()
    kept = {"role", "content", "tool_calls", "id", "requestor", "error"}
    flat = (each for message in given for each in getattr(message, "tool_messages", [message]))
    return [message.model_dump(include=kept, exclude_none=True) for message in flat]


@dataclass(frozen=True, eq=False)
class TaskSet:
    domain: str
    tasks: dict[str, Any]  # tau2's Task, by id
    revision: str

    def ids(self, split: str, solo: bool) -> list[str]:
        """A task that tau2 puts in neither train nor test is in both."""
        other = {"train": "test", "test": "train"}.get(split, "")
        barred = set(_splits(self.domain).get(other, ()))
        playable = (name for name, task in self.tasks.items() if task.ticket or not solo)
        return [name for name in playable if name not in barred]


def load_tasks(domain: str | None, file: StrPath | None) -> TaskSet:
    return _from_file(domain, *stamped(file)) if file else _installed(domain or DEFAULT_DOMAIN)


@functools.cache
def _splits(domain: str) -> Any:
    return next(read_records(data_folder(domain) / "split_tasks.json"))[1]


@functools.cache
def _installed(domain: str) -> TaskSet:
    base = set(_splits(domain)["base"])
    rows = [row for row in _rows(data_folder(domain) / "tasks.json") if row[1]["id"] in base]
    return _task_set(domain, _validated(rows), rows)


@functools.lru_cache(maxsize=4)
def _from_file(domain: str | None, path: Path, _: int) -> TaskSet:
    if not (tasks := _validated(rows := list(_rows(path)))):
        raise FormatError(f"{path} holds no tasks.")
    scenarios = (task.user_scenario.instructions for task in tasks.values())
    named = {each.domain.strip().lower() for each in scenarios if not isinstance(each, str)}
    if len(found := named | ({domain} if domain else set())) != 1 or not found <= set(DOMAINS):
        raise FormatError(
            f"The tasks in {path} name {' and '.join(sorted(named)) or 'no domain'}. They must "
            f"all be of one, and the same as domain= if that is given: {', '.join(DOMAINS)}."
        )
    domain = found.pop()
    for task in tasks.values():
        if fault := next(_unrunnable(domain, task), ""):
            raise FormatError(f"{path}, task {task.id}: {fault}.")
    return _task_set(domain, tasks, rows)


def _unrunnable(domain: str, task: Any) -> Iterator[str]:
    """tau2 passes over a gold action that it cannot run, so that doing nothing would pass."""
    criteria, start = task.evaluation_criteria, task.initial_state
    calls = [*(criteria.env_assertions or ()), *((start and start.initialization_actions) or ())]
    named = [(call.env_type, call.func_name, call.arguments) for call in calls]
    actions = (each for each in criteria.actions or () if not is_lookup(domain, each))
    for side, name, arguments in named + [(a.requestor, a.name, a.arguments) for a in actions]:
        if not callable(function := getattr(toolkit(pristine(domain), side), name, None)):
            yield f"{domain} has no function {name!r}"
            continue
        try:
            inspect.signature(function).bind(**arguments)
        except TypeError as error:
            yield f"{name}: {error}"


def _task_set(domain: str, tasks: dict[str, Any], rows: list[tuple[str, Any]]) -> TaskSet:
    content = digest(json.dumps([row for _, row in rows], sort_keys=True))
    return TaskSet(domain, tasks, f"{domain} tasks {content} on {release()}")


def _rows(path: Path) -> Iterator[tuple[str, Any]]:
    for place, record in read_records(path):
        if isinstance(record, dict) and isinstance(record.get("tasks"), list):
            yield from ((f"{place}, task {n}", row) for n, row in enumerate(record["tasks"], 1))
        else:
            yield place, record


def _check_keys(place: str, part: Any, shape: Any) -> None:
    """Other keys may be those of a newer release."""
    if not isinstance(part, dict):
        return
    absent = shape.model_fields.keys() - part.keys()
    for key in part.keys() - shape.model_fields.keys():
        if meant := difflib.get_close_matches(key.lower(), absent, cutoff=0.85):
            raise FormatError(f"{place}: write the key {key!r} as {meant[0]!r}, in lower case.")


def _validated(rows: list[tuple[str, Any]]) -> dict[str, Any]:
    shapes, tasks = module("data_model.tasks"), {}
    for place, row in rows:
        if not isinstance(row, dict):
            raise FormatError(f"{place}: a task is an object with id and user_scenario.")
        # tau2 ignores keys that it does not know, and passes a task that has no criteria.
        _check_keys(place, row, shapes.Task)
        _check_keys(place, row.get("evaluation_criteria"), shapes.EvaluationCriteria)
        _check_keys(place, row.get("initial_state"), shapes.InitialState)
        if type(row.get("id")) is int:
            row["id"] = str(row["id"])
        try:
            task = shapes.Task.model_validate(row)
        except ValidationError as error:
            raise FormatError(f"{place}: not a tau2 task. {complaint(error)}.") from None
        if task.id in tasks:
            raise FormatError(f"{place}: the id {task.id!r} is used twice.")
        task.evaluation_criteria = task.evaluation_criteria or shapes.EvaluationCriteria()
        if not basis_of(task):
            raise FormatError(f"{place}: reward_basis is empty, so any call would pass.")
        tasks[task.id] = task
    return tasks
