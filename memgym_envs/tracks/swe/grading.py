"""Grading: the agent's edits to the code, on a clean copy with the original tests."""

import functools
import re
import sys

from memgym_envs.sandbox import Sandbox, SandboxError
from memgym_envs.track import Outcome
from memgym_envs.tracks.swe.sources import Files, import_paths, pristine_files, top_level_names
from memgym_envs.tracks.swe.tasks import Task
from memgym_envs.tracks.swe.workspace import (
    is_test_path,
    run_tests,
    tests_that,
    visible_packages,
    with_bugs,
)

MAX_EDITED_BYTES = 64 << 20
_START_UP_HOOKS = frozenset({"sitecustomize", "usercustomize"})


def _counts(path: str, roots: tuple[str, ...], taken: set[str]) -> bool:
    """Whether an edit to this path belongs to a fix."""
    if is_test_path(path):
        return False
    tops = (re.split("[/.]", path.removeprefix(f"{root}/"))[0] for root in roots)
    is_code = path.endswith(".py") and not path.startswith(".") and "__pycache__" not in path
    return is_code and taken.isdisjoint(tops)


def clean_copy(task: Task, sandbox: Sandbox) -> Files:
    """The task's files, with the agent's changes to everything but tests and their settings."""
    files = with_bugs(task.source, task.bugs)
    roots = import_paths(files)
    # A new module must not take the place of pytest or of anything that pytest imports.
    taken = {name.partition(".")[0] for name in visible_packages(task.source)}
    taken = (taken | sys.stdlib_module_names | _START_UP_HOOKS) - top_level_names(files)
    room = MAX_EDITED_BYTES
    for path in sorted(sandbox.changed_paths(), key=lambda path: path not in files):
        if (path in files and not is_test_path(path)) or _counts(path, roots, taken):
            data = sandbox.read(path)
            if data is None or len(data) > room:
                files.pop(path, None)
            elif path in files or not _collides(path, files):
                files[path] = data
                room -= len(data)
    return files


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
    if impossible := [
        test for test in task.FAIL_TO_PASS if test not in tests_that("passed", report)
    ]:
        raise SandboxError(f"{impossible[0]} does not pass here even with the reference fix.")
    return tests_that("passed", report)


def grade(task: Task, files: Files, backend: str, timeout: float, partial: bool) -> Outcome:
    report = run_tests(task.source, files, task.test_files, backend, timeout)
    failed = {*task.FAIL_TO_PASS, *task.PASS_TO_PASS} - tests_that("passed", report)
    if failed:  # the agent is not blamed for what this machine cannot pass
        failed &= _passable(task, backend, timeout)
    if report["ending"] == "timeout":
        return Outcome(f"The tests did not finish in {timeout:g} s.", 0.0, "tests_timeout")
    wanted, broken = len(task.FAIL_TO_PASS), len(failed.intersection(task.PASS_TO_PASS))
    fixed = wanted - (len(failed) - broken)
    text = f"Submitted. {fixed} of {wanted} failing tests pass; {broken} others broke."
    if not failed:
        return Outcome(text, 1.0, "solved")
    return Outcome(text, fixed / wanted if partial and not broken else 0.0, "wrong_answer")
