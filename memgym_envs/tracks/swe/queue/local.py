"""Tickets in the embedded sandbox, from injected bugs or a repository's history."""

import functools
import itertools
import random
from collections.abc import Collection, Sequence
from contextlib import closing
from typing import NamedTuple

from memgym_envs.sandbox import Sandbox, SandboxError, SandboxLimits
from memgym_envs.track import Outcome
from memgym_envs.tracks.swe import verdicts
from memgym_envs.tracks.swe.grading import clean_copy, edited_paths
from memgym_envs.tracks.swe.queue.changes import CodeChange, ProbeReport
from memgym_envs.tracks.swe.queue.functions import (
    RepoFunction,
    defined_once,
    functions_in,
    module_name,
)
from memgym_envs.tracks.swe.queue.repairs import choose_repairs, repair_task
from memgym_envs.tracks.swe.queue.workspaces import (
    MOST_FUNCTIONS,
    UNCHANGED,
    TicketWorkspaces,
    judged,
    nearest_first,
)
from memgym_envs.tracks.swe.sources import Files, import_paths, pristine_files
from memgym_envs.tracks.swe.tasks import Source, SweTask, file_of
from memgym_envs.tracks.swe.track import SweTrack
from memgym_envs.tracks.swe.workspace import open_workspace, run_tests, tests_that


class LocalWorkspaces(SweTrack, TicketWorkspaces[Sandbox]):
    def task(self, task_id: str) -> SweTask:
        """Also the parts of one: `ID/bug1`, `ID/body1`, and `ID/sound` for its mended code."""
        whole, _, part = task_id.rpartition("/")
        if task_id in self.tasks or whole not in self.tasks:
            return super().task(task_id)
        task = self.tasks[whole]
        if part != "sound":
            return repair_task(task, part)
        source = task.source.model_copy(update={"digest": (task.fix or task.source).digest})
        return task.model_copy(
            update={"instance_id": task_id, "source": source, "bugs": (), "fix": None}
        )

    def repository(self, task_id: str) -> str:
        return self.task(task_id).source.name

    def _kin(self, task: SweTask) -> list[SweTask]:
        if task.fix:
            return [t for t in self.tasks.values() if t.fix and t.source.name == task.source.name]
        return [each for each in self.tasks.values() if each.source.digest == task.source.digest]

    def repairs(self, task_id: str, count: int, rng: random.Random) -> list[str]:
        task = self.task(task_id)
        kin = [each for each in self._kin(task) if each.split == task.split]
        if not task.fix:
            return choose_repairs(task, kin, count, rng)
        # By date, since a workspace holds every earlier fix.
        dates = {each.instance_id: each.fix.date for each in kin if each.fix}
        later = sorted(
            (name for name in dates if dates[name] > dates[task_id]), key=dates.__getitem__
        )
        return [task_id, *later][:count]

    def functions(self, task_id: str) -> Sequence[RepoFunction]:
        """Of modules that some task's tests run, so that they load here."""
        task, source = self.task(task_id), self.task(self.base(task_id)).source
        files, (unique, roots) = pristine_files(source), _layout(source)
        paths = (path for each in self._kin(task) for path in each.faulty_paths if path in files)
        found = (
            function
            for path in nearest_first(min(task.faulty_paths), paths)
            for function in functions_in(path, module_name(path, roots), files[path])
            if function.name in unique
        )
        return list(itertools.islice(found, MOST_FUNCTIONS))

    def base(self, task_id: str) -> str:
        return f"{task_id}/sound"

    def _submit(self, sandbox: Sandbox) -> Outcome:
        if not sandbox.changed_paths():
            return UNCHANGED
        if self.change is None:
            return super()._submit(sandbox)
        files, change = clean_copy(self._task, sandbox)[0], self.change
        sandbox.close()  # or the agent's jobs could starve the tests and their control
        grader = _Grader(self._task.source, self._backend, self._grade_timeout, self._limits)
        edited = edited_paths(self._task, files)
        try:
            found = grader.probe(change, files, edited)
            outcome = judged(change, found, lambda: _reference(grader, change).behaviour)
            tests = self._tests_of(change.function.path) if outcome.reward else ()
            if failed := grader.failing(tests, files, edited):
                failed -= grader.failing(tests, _reference(grader, change).files, edited)
        except (SandboxError, OSError) as error:
            # Not from the cache: if it fails now, the agent's files were not the cause.
            judged(change, None, lambda: _reference.__wrapped__(grader, change).behaviour)
            return verdicts.broke_the_run(error)
        if failed:
            return Outcome(f"Submitted. {len(failed)} other tests broke.", 0.0, "wrong_answer")
        return outcome

    def _tests_of(self, path: str) -> list[str]:
        """Those of one file that is known to test the module."""
        for task in self._kin(self.task(self._task.instance_id.rpartition("/")[0])):
            if path in task.faulty_paths:
                witnesses = (bug.witness for bug in task.bugs if bug.path == path)
                file = file_of(next(witnesses, task.FAIL_TO_PASS[0]))
                return [t for t in (*task.FAIL_TO_PASS, *task.PASS_TO_PASS) if file_of(t) == file]
        return []


@functools.lru_cache(maxsize=8)
def _layout(source: Source) -> tuple[set[str], tuple[str, ...]]:
    files = pristine_files(source)
    code = (text for path, text in files.items() if path.endswith(".py"))
    return defined_once(code), import_paths(files)


class _Grader(NamedTuple):
    source: Source
    backend: str
    timeout: float
    limits: SandboxLimits

    def open(self, files: Files, edited: Collection[str] = ()) -> closing[Sandbox]:
        return closing(
            open_workspace(self.source, files, self.backend, edited=edited, limits=self.limits)
        )

    def probe(
        self, change: CodeChange, files: Files, edited: Collection[str]
    ) -> ProbeReport | None:
        with self.open(files, edited) as sandbox:
            return change.probe(sandbox, self.timeout)

    def failing(self, tests: Sequence[str], files: Files, edited: Collection[str]) -> set[str]:
        if not tests:
            return set()
        source, backend, timeout, limits = self
        file = file_of(tests[0])
        report = run_tests(source, files, [file], backend, timeout, edited=edited, limits=limits)
        return set(tests) - tests_that("passed", report)


class _Reference(NamedTuple):
    behaviour: ProbeReport | None
    files: Files


@functools.lru_cache(maxsize=256)
def _reference(grader: _Grader, change: CodeChange) -> _Reference:
    files, path = pristine_files(grader.source), change.function.path
    with grader.open(files) as sandbox:
        sandbox.run(change.reference, grader.timeout)
        changed = {**files, path: sandbox.read(path) or b""}
        return _Reference(change.probe(sandbox, grader.timeout), changed)
