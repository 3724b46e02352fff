"""Making tasks from a repository: inject bugs, and keep those that really break its tests."""

import hashlib
import itertools
import json
import os
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from memgym_envs.sandbox import choose_backend
from memgym_envs.sandbox.layout import canonical
from memgym_envs.tracks.swe.bugs import possible_bugs
from memgym_envs.tracks.swe.output import brief
from memgym_envs.tracks.swe.sources import freeze, pristine_files
from memgym_envs.tracks.swe.tasks import Bug, Source, SweTask, file_of, function_of, task_line
from memgym_envs.tracks.swe.workspace import (
    TEST_FILE,
    is_test_path,
    protected_paths,
    run_tests,
    tests_that,
    with_bugs,
)
from memgym_envs.tracks.task_files import tally
from memgym_envs.utils.journal import Journal
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.outputs import claim

BUGS_PER_TASK = (2, 1, 3, 2)
_BATCH = 12  # fixed, so that the tasks do not depend on the number of workers

Item = TypeVar("Item")
Result = TypeVar("Result")


class NoTasksError(RuntimeError):
    """A repository gave no task. The message says how far it got."""

    @classmethod
    def of(cls, name: str, reasons: str, pytest_output: str) -> Self:
        text = f"No task could be made from {name}: {reasons}."
        if pytest_output:
            text += " Install what its tests need here, and not as editable. pytest said:\n"
        return cls(text + pytest_output)


@dataclass(frozen=True)
class Breakage:
    """A bug that fails tests on its own."""

    bug: Bug
    failing: frozenset[str]
    message: str


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _interleave(groups: Sequence[Sequence[Item]]) -> Iterator[Item]:
    return (item for row in itertools.zip_longest(*groups) for item in row if item is not None)


class _Maker:
    """Makes the tasks of one source. Every test run is journalled, so a rerun replays it."""

    def __init__(
        self,
        source: Source,
        journal: Journal,
        pool: ThreadPoolExecutor,
        seed: int,
        sandbox: str,
        seconds: float,
        progress: Callable[[str, int], None],
    ) -> None:
        self.source, self.journal, self.pool, self.progress = source, journal, pool, progress
        self.sandbox, self.seconds = sandbox, seconds
        self.random = random.Random(seed)
        self.files = pristine_files(source)
        self.rejected: Counter[str] = Counter()
        self.last_output = ""
        self.test_files = sorted(filter(TEST_FILE.search, self.files)) or self.collect()
        protected = protected_paths(self.files, self.test_files)
        copies = Counter(self.files.values())
        modules = (
            name
            for name, text in self.files.items()
            if name.endswith(".py")
            and not is_test_path(name)
            and not name.startswith(protected)
            and copies[text] == 1  # a second copy would show the fix
        )
        found = {name: possible_bugs(name, self.files[name]) for name in sorted(modules, key=_hash)}
        self.bugs = {name: bugs for name, bugs in found.items() if bugs}
        self.split = {name: "test" if n % 4 == 3 else "train" for n, name in enumerate(self.bugs)}

    def collect(self) -> list[str]:
        """Ask pytest, for a repository that names its test files in its own way."""
        return sorted(set(map(file_of, self.run([], ["--collect-only"])["outcomes"])))

    def run(self, bugs: Sequence[Bug], tests: list[str], trace: bool = False) -> dict[str, Any]:
        edits = [bug.model_dump() for bug in bugs]
        key = _hash(
            [
                self.source.digest,
                self.source.packages,
                self.sandbox,
                self.seconds,
                edits,
                tests,
                trace,
            ]
        )
        if key not in self.journal.done:
            timeout = self.seconds * len(tests) * (3 if trace else 1)
            files = with_bugs(self.source, bugs)
            report = run_tests(self.source, files, tests, self.sandbox, timeout, trace=trace)
            self.journal.add(key, report)
        return dict(self.journal.done[key])

    def keep(self, check: Callable[[Item], Result | str], items: Sequence[Item]) -> list[Result]:
        """Check items in parallel. A string is the reason for rejecting one."""
        results = list(self.pool.map(check, items))
        self.rejected.update(result for result in results if isinstance(result, str))
        return [result for result in results if not isinstance(result, str)]

    def covered_bugs(self, test_file: str) -> list[tuple[Bug, str]] | str:
        report = self.run([], [test_file])
        if report["ending"] != "finished":
            return "test file too slow"
        if not tests_that("passed", report):
            self.last_output = report["output"]
            return "test file has no passing test"
        lines = self.run([], [test_file], trace=True)["lines"]
        ran = {name: set(lines[name]) for name in sorted(lines) if name in self.bugs}
        subject = re.sub(r"^test_|_test$", "", Path(test_file).stem)
        named = [name for name in ran if Path(name).stem.strip("_") == subject]
        bugs = [bug for name in named or ran for bug in self.bugs[name] if bug.line in ran[name]]
        return [(bug, test_file) for bug in bugs] or "test file runs nothing that can be broken"

    def candidates(self, count: int) -> Iterator[tuple[Bug, str]]:
        """Bugs on lines that tests run, taking test files and kinds of bug in turn."""
        test_files = self.test_files[:]
        self.random.shuffle(test_files)
        tried: set[tuple[str, int]] = set()
        width = max(8, count // 2)
        for start in range(0, len(test_files), width):
            groups = []
            for first in range(start, min(start + width, len(test_files)), _BATCH):
                self.progress(f"{self.source.name}: reading test file {first + 1}", 0)
                batch = test_files[first : min(first + _BATCH, start + width)]
                for covered in self.keep(self.covered_bugs, batch):
                    self.random.shuffle(covered)
                    by_kind = defaultdict(list)
                    for candidate in covered:
                        by_kind[candidate[0].kind].append(candidate)
                    groups.append(list(_interleave(list(by_kind.values()))))
            for bug, test_file in _interleave(groups):
                if (bug.path, bug.line) not in tried:
                    tried.add((bug.path, bug.line))
                    yield bug, test_file

    def breakage(self, candidate: tuple[Bug, str]) -> Breakage | str:
        bug, test_file = candidate
        report = self.run([bug], [test_file])
        if report["ending"] != "finished":
            return "bug hangs the tests"
        passing = tests_that("passed", self.run([], [test_file]))
        if not passing <= report["outcomes"].keys():
            return "bug stops the tests from loading"
        failed = sorted(tests_that("failed", report) & passing, key=lambda test: (len(test), test))
        tests = self.files[test_file]
        witnesses = [test for test in failed if f"def {function_of(test)}(".encode() in tests]
        if not witnesses:
            return "failing tests are defined in another file" if failed else "bug fails no test"
        bug = bug.model_copy(update={"witness": witnesses[0]})
        failing = frozenset(passing - tests_that("passed", report))
        return Breakage(bug, failing, report["messages"][bug.witness])

    def group(self, pool: list[Breakage], size: int) -> list[Breakage]:
        """Take the oldest bug from the pool, and others from the nearest files of its split."""
        chosen = [pool.pop(0)]
        first = chosen[0].bug.path
        nearest = sorted(pool, key=lambda item: -len(os.path.commonprefix([first, item.bug.path])))
        for other in nearest:
            if len(chosen) < size and all(
                other.bug.path != member.bug.path
                and self.split[other.bug.path] == self.split[first]
                and not other.failing & member.failing
                for member in chosen
            ):
                chosen.append(other)
                pool.remove(other)
        return chosen

    def task(self, group: list[Breakage]) -> SweTask | str:
        bugs = [member.bug for member in group]
        test_files = sorted({file_of(bug.witness) for bug in bugs})
        # This second run also weeds out tests that fail only now and then.
        report = self.run(bugs, test_files)
        passing = tests_that("passed", self.run([], test_files))
        failing = passing - tests_that("passed", report)
        if any(report["outcomes"].get(bug.witness) != "failed" for bug in bugs) or failing != {
            test for member in group for test in member.failing
        }:
            return "failures did not repeat"
        name = canonical(self.source.name)
        return SweTask(
            instance_id=f"{name}-{_hash([bug.model_dump() for bug in bugs])[:8]}",
            split=self.split[bugs[0].path],
            source=self.source,
            problem_statement=self.problem(group, len(failing)),
            bugs=tuple(bugs),
            FAIL_TO_PASS=tuple(sorted(failing)),
            PASS_TO_PASS=tuple(sorted(passing - failing)),
        )

    def problem(self, group: list[Breakage], failures: int) -> str:
        lines = [f"These tests of {self.source.name} used to pass and now fail:"]
        for member in group:
            lines.append(f"- {member.bug.witness}")
            fix = member.bug.original_line(self.files[member.bug.path]).decode().strip()
            if member.message and fix not in member.message:
                lines.append(f"  {brief(member.message)}")
        if more := failures - len(group):
            lines.append(f"Other failures in the same test files: {more}.")
        return "\n".join(lines)

    def make(self, count: int) -> list[SweTask]:
        candidates, sizes = self.candidates(count), itertools.cycle(BUGS_PER_TASK)
        pool: list[Breakage] = []
        tasks: list[SweTask] = []
        while len(tasks) < count:
            wanted = min(_BATCH, count - len(tasks))
            while len(pool) < 3 * wanted and (batch := list(itertools.islice(candidates, _BATCH))):
                pool += self.keep(self.breakage, batch)
                self.progress(f"{self.source.name}: trying bugs", len(tasks))
            if not pool:
                break
            groups = [self.group(pool, next(sizes)) for _ in range(wanted) if pool]
            tasks += self.keep(self.task, groups)
            self.progress(f"{self.source.name}: checking tasks", len(tasks))
        return tasks


def make_tasks(
    repos: dict[str, int],
    out: StrPath,
    *,
    seed: int = 0,
    sandbox: str = "auto",
    seconds: float = 30.0,
    workers: int = 2,
    progress: Callable[[str, int], None] = lambda *_: None,
    restart: bool = False,
) -> tuple[list[SweTask], Counter[str]]:
    """Write up to the given number of tasks for each repository. Returns them and the rejections.

    `seconds` is how long one test file may take.
    """
    sandbox = choose_backend(sandbox)
    with claim(
        out, "tasks swe", {"repos": list(repos.items()), "seed": seed}, restart=restart
    ) as output:
        sources = {freeze(repo, output.path): count for repo, count in repos.items()}
        journal = output.journal
        tasks: list[SweTask] = []
        rejected: Counter[str] = Counter()
        pool = ThreadPoolExecutor(workers)
        try:
            for source, count in sources.items():

                def report(stage: str, done: int) -> None:
                    progress(stage, len(tasks) + done)

                maker = _Maker(source, journal, pool, seed, sandbox, seconds, report)
                if not (made := maker.make(count)):
                    journal.path.unlink(missing_ok=True)  # or its failures would outlive their cure
                    reasons = tally(maker.rejected) or "pytest finds no test in it"
                    raise NoTasksError.of(source.name, reasons, maker.last_output)
                tasks.extend(made)
                rejected += maker.rejected
        finally:
            pool.shutdown(cancel_futures=True)
        output.write({output.path.name: "".join(_row(task, output.path) for task in tasks)})
        output.finish()
        journal.path.unlink()
    return tasks, rejected


def _row(task: SweTask, out: Path) -> str:
    archive = task.source.archive
    return task_line(task, archive and os.path.relpath(archive, out.resolve().parent))
