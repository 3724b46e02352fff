"""Grading: the agent's edits to the code, on a clean copy with the original tests."""

import functools
import re
import sys
from collections.abc import Sequence

from memgym_envs.sandbox import Sandbox, SandboxError
from memgym_envs.track import Outcome
from memgym_envs.tracks.swe.sources import Files, import_paths, pristine_files, top_level_names
from memgym_envs.tracks.swe.tasks import Task
from memgym_envs.tracks.swe.workspace import (
    is_test_path,
    protected_paths,
    run_tests,
    tests_that,
    visible_packages,
    with_bugs,
)

MAX_EDITED_BYTES = 64 << 20
_START_UP_HOOKS = frozenset({"sitecustomize", "usercustomize"})


def clean_copy(task: Task, sandbox: Sandbox) -> tuple[Files, list[str]]:
    """The task's files with the agent's edits to the code, and the edits that cannot be copied."""
    files = with_bugs(task.source, task.bugs)
    roots, protected = import_paths(files), protected_paths(files, task.test_files)
    # A new module must not take the place of pytest or of anything that pytest imports.
    taken = {name.partition(".")[0] for name in visible_packages(task.source)}
    taken = (taken | sys.stdlib_module_names | _START_UP_HOOKS) - top_level_names(files)
    faulty = {bug.path for bug in task.bugs}

    def is_code(path: str) -> bool:
        tops = (re.split("[/.]", path.removeprefix(f"{root}/"))[0] for root in roots)
        is_test = is_test_path(path) or path.startswith((*protected, "."))
        return path.endswith(".py") and not is_test and taken.isdisjoint(tops)

    room, unusable = MAX_EDITED_BYTES, []
    changed = [path for path in sandbox.changed_paths() if path in faulty or is_code(path)]
    for path in sorted(changed, key=lambda path: path not in files):
        data = sandbox.read(path)
        if data is not None and len(data) <= room and (path in files or not _collides(path, files)):
            files[path] = data
            room -= len(data)
        elif files.pop(path, None) is not None:
            unusable.append(path)
    return files, unusable


def _collides(path: str, files: Files) -> bool:
    """A new file where the clean copy has a folder, or under what is a file there."""
    parents = (path[: match.start()] for match in re.finditer("/", path))
    return any(parent in files for parent in parents) or any(
        name.startswith(f"{path}/") for name in files
    )


@functools.lru_cache(maxsize=256)
def _passable(task: Task, backend: str, timeout: float) -> set[str]:
    """The tests that the reference fix passes with this Python, in this sandbox."""
    report = run_tests(task.source, pristine_files(task.source), task.test_files, backend, timeout)
    passed = tests_that("passed", report)
    if impossible := [test for test in task.FAIL_TO_PASS if test not in passed]:
        raise SandboxError(f"{impossible[0]} does not pass here even with the reference fix.")
    return passed


def grade(task: Task, files: Files, backend: str, timeout: float, partial: bool) -> Outcome:
    report = run_tests(task.source, files, task.test_files, backend, timeout)
    failed = {*task.FAIL_TO_PASS, *task.PASS_TO_PASS} - tests_that("passed", report)
    if failed:  # the agent is not blamed for what this machine cannot pass
        failed &= _passable(task, backend, timeout)
    if report["ending"] == "timeout":
        return Outcome(f"The tests did not finish in {timeout:g} s.", 0.0, "tests_timeout")
    return verdict(failed, task.FAIL_TO_PASS, task.PASS_TO_PASS, partial)


def verdict(
    failed: set[str], to_fix: Sequence[str], to_keep: Sequence[str], partial: bool
) -> Outcome:
    wanted, broken = len(set(to_fix)), len(failed.intersection(to_keep))
    fixed = wanted - len(failed.intersection(to_fix))
    text = f"Submitted. {fixed} of {wanted} failing tests pass; {broken} others broke."
    if not failed:
        return Outcome(text, 1.0, "solved")
    return Outcome(text, fixed / wanted if partial and not broken else 0.0, "wrong_answer")
