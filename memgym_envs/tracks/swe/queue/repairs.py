"""Tickets of one fault each, made of the tasks with injected bugs."""

import ast
import functools
import os
import random
import re
from collections.abc import Iterable

from memgym_envs.tracks.swe.sources import pristine_files
from memgym_envs.tracks.swe.tasks import Bug, SweTask, file_of

_LONGEST_BODY = 14  # lines. A longer one is more than its docstring and tests can tell
_NEIGHBOURS = 30


class RemovedBody(Bug, frozen=True):
    """Lines `line` to `last_line` become `text`."""

    last_line: int

    def original_line(self, source: bytes) -> bytes:
        return b"\n".join(source.splitlines()[self.line - 1 : self.last_line])

    def apply(self, source: bytes) -> bytes:
        lines = source.splitlines(keepends=True)
        lines[self.line - 1 : self.last_line] = [self.text.encode() + b"\n"]
        return b"".join(lines)


@functools.lru_cache(maxsize=1024)
def _removed_body(source: bytes, bug: Bug) -> RemovedBody | None:
    """Of the function that holds the bug, which the same test therefore runs."""
    nodes = (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.FunctionDef))
    node = next((each for each in nodes if each.lineno == bug.function_line), None)
    if node is None or not ast.get_docstring(node) or node.name.startswith("__"):
        return None
    first, last = (node.body[0].end_lineno or 0) + 1, node.end_lineno or 0
    if not 1 < last - first + 1 <= _LONGEST_BODY or not first <= bug.line <= last:
        return None
    indent = source.splitlines()[node.body[0].lineno - 1][: node.body[0].col_offset].decode()
    fields = {"kind": "removed_body", "line": first, "text": f"{indent}raise NotImplementedError"}
    return RemovedBody.model_validate(bug.model_dump() | fields | {"last_line": last})


def _is_far(task: SweTask, bug: Bug) -> bool:
    """Its test neither names the faulty function nor crashes in it."""
    tests = pristine_files(task.source)[file_of(bug.witness)].decode(errors="replace")
    return bug.function not in tests and "assert" in _failure(task, bug).lower()


def _failure(task: SweTask, bug: Bug) -> str:
    found = re.search(rf"(?m)^- {re.escape(bug.witness)}(\n  .*)?$", task.problem_statement)
    return found[0] if found else f"- {bug.witness}"


def choose_repairs(
    first: SweTask, others: Iterable[SweTask], count: int, rng: random.Random
) -> list[str]:
    """The task's first bug, and then removed bodies, far causes and plain bugs near it, in turn."""
    origin = first.bugs[0].path
    faults = [(task, number, bug) for task in others for number, bug in enumerate(task.bugs, 1)]
    rng.shuffle(faults)
    faults.sort(key=lambda each: -len(os.path.commonpath([origin, each[2].path])))
    chosen, taken = [f"{first.instance_id}/bug1"], {(origin, first.bugs[0].function)}
    for turn in range(count - 1):
        if not (free := [each for each in faults if (each[2].path, each[2].function) not in taken]):
            break
        near, sort = free[:_NEIGHBOURS], ("body", "far", "bug")[turn % 3]
        rng.shuffle(near)
        suited = (each for each in (*near, *free) if _suits(sort, each[0], each[2]))
        task, number, bug = (found := next(suited, None)) or near[0]
        chosen.append(f"{task.instance_id}/{'body' if found and sort == 'body' else 'bug'}{number}")
        taken.add((bug.path, bug.function))
    return chosen


def _suits(sort: str, task: SweTask, bug: Bug) -> bool:
    if sort == "body":
        return bool(_removed_body(pristine_files(task.source)[bug.path], bug))
    return sort == "bug" or _is_far(task, bug)


def repair_task(task: SweTask, part: str) -> SweTask:
    """`part` is "bug2" for the task's second bug alone, or "body2" for its function's body."""
    sort, number = re.findall(r"[a-z]+|\d+", part)
    bug = task.bugs[int(number) - 1]
    statement = f"This test used to pass and now fails:\n{_failure(task, bug)}"
    if sort == "body":
        bug = _removed_body(pristine_files(task.source)[bug.path], bug) or bug
        statement = (
            f"A bad merge lost the body of `{bug.function}`. Write it again, as its docstring "
            f"says. This test needs it:\n- {bug.witness}"
        )
    tests = (*task.FAIL_TO_PASS, *task.PASS_TO_PASS)
    beside = [each for each in tests if file_of(each) == file_of(bug.witness)]
    return task.model_copy(
        update={
            "instance_id": f"{task.instance_id}/{part}",
            "problem_statement": f"{statement}\nAll other tests in its file must pass too.",
            "bugs": (bug,),
            "FAIL_TO_PASS": (bug.witness,),
            "PASS_TO_PASS": tuple(each for each in beside if each != bug.witness),
        }
    )
