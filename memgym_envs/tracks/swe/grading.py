"""Grading: the agent's edits to the code, on a clean copy with the original tests."""

import functools
import os
import re
import sys
from collections.abc import Collection, Iterator
from typing import NamedTuple

from memgym_envs.sandbox import Sandbox, SandboxError, SandboxLimits
from memgym_envs.track import Outcome
from memgym_envs.tracks.swe import verdicts
from memgym_envs.tracks.swe.sources import Files, import_paths, top_level_names
from memgym_envs.tracks.swe.tasks import SweTask
from memgym_envs.tracks.swe.watch_log import WatchLog
from memgym_envs.tracks.swe.workspace import (
    fixed_files,
    given_files,
    is_test_path,
    protected_paths,
    run_tests,
    tests_that,
    visible_packages,
)

MAX_EDITED_BYTES = 64 << 20
MAX_NEW_FILES = 1000
MAX_PATH_BYTES = 1024
_START_UP_HOOKS = frozenset({"sitecustomize", "usercustomize"})


def clean_copy(task: SweTask, sandbox: Sandbox) -> tuple[Files, list[str]]:
    """The task's files with the agent's edits to the code, and the edits that cannot be copied."""
    files = given_files(task)
    roots, protected = import_paths(files), protected_paths(files, task.test_files)
    # A new module must not take the place of pytest or of anything that pytest imports.
    taken = {name.partition(".")[0] for name in visible_packages(task.source)}
    taken = (taken | sys.stdlib_module_names | _START_UP_HOOKS) - top_level_names(files)
    faulty = task.faulty_paths

    def is_code(path: str) -> bool:
        tops = (re.split("[/.]", path.removeprefix(f"{root}/"))[0] for root in roots)
        is_test = is_test_path(path) or path.startswith((*protected, "."))
        return path.endswith(".py") and not is_test and taken.isdisjoint(tops)

    room, unusable, originals = MAX_EDITED_BYTES, [], set(files)
    folders = {folder for path in files for folder in _folders_of(path)}

    def fits(path: str) -> bool:
        """Not where the clean copy has a folder, nor under what is a file there."""
        is_free = path not in folders and originals.isdisjoint(_folders_of(path))
        return is_free and len(os.fsencode(path)) <= MAX_PATH_BYTES and "__pycache__" not in path

    changed = [path for path in sandbox.changed_paths() if path in faulty or is_code(path)]
    added = [path for path in changed if path not in originals and fits(path)]
    for path in [*filter(originals.__contains__, changed), *added[:MAX_NEW_FILES]]:
        data = sandbox.read(path)
        if data is not None and len(data) <= room:
            files[path] = data
            room -= len(data)
        elif files.pop(path, None) is not None:
            unusable.append(path)
    return files, unusable


def _folders_of(path: str) -> Iterator[str]:
    return (path[: match.start()] for match in re.finditer("/", path))


class _Run(NamedTuple):
    passed: set[str]
    doubts: set[str]
    is_late: bool


def _run(
    task: SweTask,
    files: Files,
    edited: Collection[str],
    backend: str,
    timeout: float,
    limits: SandboxLimits,
) -> _Run:
    ledger = WatchLog(task.FAIL_TO_PASS)
    report = run_tests(
        task.source,
        files,
        task.test_files,
        backend,
        timeout,
        ledger=ledger,
        edited=edited,
        limits=limits,
    )
    passed = tests_that("passed", report) & {*task.FAIL_TO_PASS, *task.PASS_TO_PASS}
    doubts = ledger.findings | {
        f"{test} is reported, but its code {status}"
        for test in passed
        if (status := ledger.statuses.get(test, "never ran")) != "passed"
    }
    return _Run(passed, doubts, report["ending"] == "timeout")


@functools.lru_cache(maxsize=256)
def _reference(task: SweTask, backend: str, timeout: float, limits: SandboxLimits) -> _Run:
    """What the reference fix does with this Python, in this sandbox."""
    run = _run(task, fixed_files(task), (), backend, timeout, limits)
    if impossible := [test for test in task.FAIL_TO_PASS if test not in run.passed]:
        raise SandboxError(f"{impossible[0]} does not pass here even with the reference fix.")
    return run


def edited_paths(task: SweTask, files: Files) -> set[str]:
    given = given_files(task)
    return {path for path in files.keys() | given.keys() if files.get(path) != given.get(path)}


def grade(
    task: SweTask, files: Files, backend: str, timeout: float, partial: bool, limits: SandboxLimits
) -> Outcome:
    reference = functools.partial(_reference, task, backend, timeout, limits)
    try:
        run = _run(task, files, edited_paths(task, files), backend, timeout, limits)
    except (SandboxError, OSError) as error:
        # Not from the cache: if it fails now, the agent's files were not the cause.
        _reference.__wrapped__(task, backend, timeout, limits)
        return verdicts.broke_the_run(error)
    failed = {*task.FAIL_TO_PASS, *task.PASS_TO_PASS} - run.passed
    if failed:  # the agent is not blamed for what this machine cannot pass
        failed &= reference().passed
    if run.is_late:
        return verdicts.timed_out(timeout)
    outcome = verdicts.verdict(failed, task.FAIL_TO_PASS, task.PASS_TO_PASS, partial)
    return verdicts.unless_tampered(outcome, run.doubts, lambda: reference().doubts)
