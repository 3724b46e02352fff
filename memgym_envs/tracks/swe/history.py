"""Making tasks from a repository's history: the commits whose changes make their own tests pass."""

import functools
import hashlib
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.sandbox import choose_backend
from memgym_envs.sandbox.layout import canonical
from memgym_envs.tracks.swe.generate import NoTasksError
from memgym_envs.tracks.swe.git import GitCommit, GitRepository, Listing
from memgym_envs.tracks.swe.output import brief
from memgym_envs.tracks.swe.sources import CONFIG_FILES, Files, describe, digest, shared_archive
from memgym_envs.tracks.swe.tasks import Fix, Source, SweTask, file_of, load_tasks, task_line
from memgym_envs.tracks.swe.watch_log import WatchLog
from memgym_envs.tracks.swe.workspace import (
    TEST_FILE,
    is_test_path,
    protected_paths,
    run_tests,
    tests_that,
)
from memgym_envs.tracks.task_files import tally
from memgym_envs.utils.journal import Journal, Progress
from memgym_envs.utils.json_files import FormatError, StrPath
from memgym_envs.utils.outputs import claim

DEFAULT_COMMITS = 500
NAMED_FAILURES = 5
_SETTINGS = CONFIG_FILES - {"conftest.py"}

Report = dict[str, Any]


class HistoryYield(NamedTuple):
    """What became of one repository's commits: each is `skipped`, `rejected` or one of `tasks`."""

    name: str
    tasks: list[SweTask]
    skipped: Counter[str]  # not candidates
    rejected: Counter[str]


class _Candidate(NamedTuple):
    commit: GitCommit
    given: Listing  # the parent, with the commit's tests
    fixed: Listing  # and with its changes to Python source, which are all that grading takes
    paths: tuple[str, ...]
    test_files: list[str]


class _Rejected(Exception):
    """Its arguments are the reason, and perhaps what pytest said."""


def _updated(listing: Listing, paths: set[str], newer: Listing) -> Listing:
    kept = {path: blob for path, blob in listing.items() if path not in paths}
    return kept | {path: newer[path] for path in sorted(paths & newer.keys())}


def _candidate(commit: GitCommit, listing: Callable[[str], Listing]) -> _Candidate | str:
    """A string is the reason why the commit is none."""
    if commit.parent is None:
        return "no parent in this clone"
    after, before = listing(commit.id), listing(commit.parent)
    changed = {path for path in after.keys() | before.keys() if after.get(path) != before.get(path)}
    test_files = sorted(filter(TEST_FILE.search, changed & after.keys()))
    python = {path for path in changed if path.endswith(".py")}
    helpers = protected_paths(after, test_files)
    # Settings stay the parent's, as docs and the changelog do, since they can tell of the fix.
    tests = {p for p in changed if is_test_path(p) and p.rpartition("/")[2] not in _SETTINGS}
    tests |= {path for path in python if path.startswith(helpers)}
    if not (code := python - tests):
        return "changes no Python source"
    if not test_files:
        return "changes no test file"
    if not all(map(str.isprintable, python)):
        return "changes a Python file whose name is not text"
    given = _updated(before, tests, after)
    return _Candidate(commit, given, _updated(given, code, after), tuple(sorted(code)), test_files)


def _failing(tests: set[str], report: Report) -> set[str]:
    """Those that failed, and those of a file that did not load."""
    failed = tests_that("failed", report) | tests_that("error", report)
    loaded = set(map(file_of, report["outcomes"]))
    return {test for test in tests if test in failed or file_of(test) not in loaded}


def _statement(name: str, failing: set[str], report: Report) -> str:
    """It says only what running the tests would. A commit's message often dictates the fix."""
    named = sorted({test if test in report["outcomes"] else file_of(test) for test in failing})
    lines = [f"These tests of {name} fail. Change the code so that they pass:"]
    for test in named[:NAMED_FAILURES]:
        lines.append(f"- {test[:200]}" + ("" if test in failing else " does not load"))
        if message := report["messages"].get(test):
            lines.append(f"  {brief(message)}")
    if more := len(named[NAMED_FAILURES:]):
        lines.append(f"Other failures: {more}.")
    return "\n".join(lines)


def _change_id(given: Files, fixed: Files, paths: tuple[str, ...]) -> str:
    """The same for a change that was cherry-picked, or made again after a revert."""
    lines = {}
    for path in paths:
        old, new = (Counter(files.get(path, b"").splitlines()) for files in (given, fixed))
        changes = [b"-" + line for line in old - new] + [b"+" + line for line in new - old]
        lines[path] = b"\n".join(sorted(changes)) or fixed.get(path, b"")
    return digest(lines)


class _Miner:
    """Makes the tasks of one repository. Each candidate's result is journalled."""

    def __init__(self, path: str, sandbox: str, seconds: float) -> None:
        self.repo, self.sandbox, self.seconds = GitRepository(path), sandbox, seconds
        self.listing = functools.lru_cache(maxsize=4)(self.repo.listing)
        self.providers = metadata.packages_distributions()
        newest = self.repo.read(self.listing(self.repo.head))
        self.name = describe(newest, self.repo.name, self.providers)[0]

    def trees(self, candidate: _Candidate) -> tuple[Files, Files]:
        return self.repo.read(candidate.given), self.repo.read(candidate.fixed)

    def run(self, source: Source, files: Files, test_files: list[str]) -> Report:
        timeout = self.seconds * len(test_files)
        try:  # under the watch, as grading runs them
            report = run_tests(
                source, files, test_files, self.sandbox, timeout, ledger=WatchLog(())
            )
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            raise _Rejected("a file and a folder trade places") from None
        if report["ending"] != "finished":
            raise _Rejected("tests hang or are too slow")
        return report

    def task(self, candidate: _Candidate, given: Files, fixed: Files, archive: Path) -> SweTask:
        commit, test_files = candidate.commit, candidate.test_files
        needed = {*describe(given, self.name, self.providers)[1]}
        needed |= {*describe(fixed, self.name, self.providers)[1]}
        source = Source(
            name=self.name,
            digest=digest(given),
            archive=str(archive),
            shared=True,
            packages=tuple(sorted(needed)),
        )
        after = self.run(source, fixed, test_files)
        if not (passing := tests_that("passed", after)):
            raise _Rejected("no test passes with the fix", after["output"])
        before = self.run(source, given, test_files)
        if not (failing := _failing(passing, before)):
            raise _Rejected("the fix mends no test")
        passing &= tests_that("passed", self.run(source, fixed, test_files))
        again = self.run(source, given, test_files)
        if not (failing := failing & _failing(passing, again)):
            raise _Rejected("results did not repeat")
        passing &= tests_that("passed", before) & tests_that("passed", again)
        # The agent sees the id, so it is not the commit's own.
        number = hashlib.sha256(commit.id.encode()).hexdigest()[:10]
        return SweTask(
            version=2,
            instance_id=f"{canonical(self.name)}-{number}",
            split="train",
            source=source,
            problem_statement=_statement(self.name, failing, before),
            fix=Fix(
                commit=commit.id, date=commit.date, paths=candidate.paths, digest=digest(fixed)
            ),
            FAIL_TO_PASS=tuple(sorted(failing)),
            PASS_TO_PASS=tuple(sorted(passing)),
        )

    def attempt(self, journal: Journal, candidate: _Candidate | str) -> dict[str, Any]:
        if isinstance(candidate, str):
            return {"skipped": candidate}
        key = f"{self.name} {candidate.commit.id} {self.sandbox} {self.seconds}"
        if key not in journal.done:
            given, fixed = self.trees(candidate)
            result: dict[str, Any] = {"change": _change_id(given, fixed, candidate.paths)}
            with tempfile.NamedTemporaryFile(prefix="memgym-", suffix=".zip") as archive:
                archive.write(shared_archive([given], zipfile.ZIP_STORED))
                archive.flush()
                try:
                    task = self.task(candidate, given, fixed, Path(archive.name))
                    result["task"] = task.model_dump(mode="json")
                except _Rejected as rejection:
                    result |= dict(zip(("rejected", "output"), rejection.args, strict=False))
            journal.add(key, result)
        return dict(journal.done[key])

    def attempts(
        self, commits: list[GitCommit], journal: Journal, workers: int
    ) -> Iterator[tuple[_Candidate | str, dict[str, Any]]]:
        """In order, and a candidate for each worker at a time, so that few are tried in vain."""
        batch: list[_Candidate | str] = []
        with ThreadPoolExecutor(workers) as pool:
            for commit in commits:
                batch.append(_candidate(commit, self.listing))
                running = sum(isinstance(each, _Candidate) for each in batch)
                if running in (0, workers) or commit is commits[-1]:
                    results = pool.map(functools.partial(self.attempt, journal), batch)
                    yield from zip(batch, results, strict=True)
                    batch = []

    def mine(
        self, count: int, most_commits: int, journal: Journal, workers: int, progress: Progress
    ) -> tuple[HistoryYield, bytes]:
        """Also returns the archive of the tasks' trees."""
        commits = self.repo.commits(most_commits)
        made = HistoryYield(self.name, [], Counter(), Counter())
        kept: dict[str, _Candidate] = {}
        output = ""
        for done, (candidate, result) in enumerate(self.attempts(commits, journal, workers), 1):
            if isinstance(candidate, str):
                made.skipped[candidate] += 1
            elif "rejected" in result:
                made.rejected[result["rejected"]] += 1
                output = output or result.get("output", "")
            elif result["change"] in kept:
                made.rejected["a newer task has the same fix"] += 1
            else:
                kept[result["change"]] = candidate
                made.tasks.insert(0, SweTask.model_validate(result["task"]))
            progress(f"{self.name}: {len(kept)} of {count} tasks; commits", done, len(commits))
            if len(kept) == count:
                break
        if not kept:
            journal.path.unlink(missing_ok=True)  # or its failures would outlive their cure
            reasons = tally(made.skipped + made.rejected)
            if self.repo.is_shallow:
                reasons += ". It is a shallow clone, so try: git fetch --unshallow"
            raise NoTasksError.of(self.name, reasons, output)
        # By time, since every workspace holds the fixes that came before it.
        for place in range(len(kept) - (len(kept) + 2) // 4, len(kept)):
            made.tasks[place] = made.tasks[place].model_copy(update={"split": "test"})
        return made, shared_archive(tree for each in kept.values() for tree in self.trees(each))


def make_history_tasks(
    repos: dict[str, int],
    out: StrPath,
    *,
    commits: int = DEFAULT_COMMITS,
    sandbox: str = "auto",
    seconds: float = 30.0,
    workers: int = 2,
    progress: Progress = lambda *_: None,
    restart: bool = False,
) -> list[HistoryYield]:
    """Write up to the given number of tasks for each repository, from its newest `commits`.

    `seconds` is how long one test file may take.
    """
    sandbox = choose_backend(sandbox)
    miners = {_Miner(path, sandbox, seconds): count for path, count in repos.items()}
    [(name, uses)] = Counter(canonical(miner.name) for miner in miners).most_common(1)
    if uses > 1:
        raise FormatError(f"Two repositories are called {name}. Give each an --out of its own.")
    settings = {"repos": list(repos.items()), "from_history": True, "commits": commits}
    with claim(out, "tasks swe", settings, restart=restart) as output:
        yields, lines = [], []
        files: dict[str, str | bytes] = {}
        for miner, count in miners.items():
            made, data = miner.mine(count, commits, output.journal, workers, progress)
            # Named for its contents, so that it never replaces one that older tasks need.
            name = f"{canonical(made.name)}-{hashlib.sha256(data).hexdigest()[:16]}.zip"
            files[archive := f"{output.path.stem}.sources/{name}"] = data
            lines += [task_line(task, archive) for task in made.tasks]
            yields.append(made)
        output.write(files | {output.path.name: "".join(lines)}, last=output.path.name)
        output.finish()
        output.journal.path.unlink()
        stored = load_tasks(output.path)  # which know where their archive is
    return [made._replace(tasks=[stored[t.instance_id] for t in made.tasks]) for made in yields]
