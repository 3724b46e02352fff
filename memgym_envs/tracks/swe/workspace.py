"""A sandbox that holds a source tree, and the test runs made in one."""

import functools
import importlib.util
import json
import marshal
import re
import sys
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from memgym_envs.sandbox import Sandbox, SandboxLimits, SandboxState
from memgym_envs.sandbox.layout import package_entries
from memgym_envs.tracks.swe.sources import (
    CONFIG_FILES,
    Files,
    import_paths,
    pristine_files,
    top_level_names,
)
from memgym_envs.tracks.swe.tasks import Bug, Source, SweTask
from memgym_envs.tracks.swe.watch_log import WatchLog
from memgym_envs.utils.json_files import FormatError

TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$")
_TEST_FOLDER = re.compile(r"(^|/)(tests?|testing)/")


def is_test_path(path: str) -> bool:
    """Whether its name alone marks a file as a test, a test's helper, or pytest's settings."""
    return bool(TEST_FILE.search(path) or _TEST_FOLDER.search(path)) or (
        path.rpartition("/")[2] in CONFIG_FILES
    )


def protected_paths(files: Files, test_files: Iterable[str]) -> tuple[str, ...]:
    """Prefixes for these test files and for their folders, unless the library lives there too."""
    roots = ("", *import_paths(files))
    prefixes = []
    for file in test_files:
        folder = file.rpartition("/")[0]
        is_shared = folder in roots or f"{folder}/__init__.py" in files
        prefixes.append(file if is_shared else f"{folder}/")
    return tuple(prefixes)


def with_bugs(source: Source, bugs: Iterable[Bug]) -> dict[str, bytes]:
    files = dict(pristine_files(source))
    for bug in bugs:
        try:
            files[bug.path] = bug.apply(files[bug.path])
        except LookupError:
            problem = (
                f"The task has a bug at {bug.path}:{bug.line}, and {source.name} has no such line."
            )
            raise FormatError(problem) from None
    return files


def given_files(task: SweTask) -> dict[str, bytes]:
    """What the agent starts from."""
    return with_bugs(task.source, task.bugs)


def fixed_files(task: SweTask) -> Files:
    """The same with the reference fix."""
    tree = task.fix or task.source
    return pristine_files(task.source.model_copy(update={"digest": tree.digest}))


@functools.lru_cache(maxsize=8)
def visible_packages(source: Source) -> dict[str, Path]:
    """pytest and the task's dependencies, less any installed copy of the task's own code."""
    own = top_level_names(pristine_files(source))
    entries = package_entries(("pytest", *source.packages), withheld=source.name)
    return {name: path for name, path in entries.items() if name.removesuffix(".py") not in own}


@functools.lru_cache(maxsize=8192)
def _bytecode(path: str, text: bytes) -> bytes | None:
    """A .pyc that Python checks by hash, so that no edit is ever hidden behind a stale one."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            code = compile(text, f"/workspace/{path}", "exec", dont_inherit=True, optimize=0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    header = importlib.util.MAGIC_NUMBER + (3).to_bytes(4, "little")
    return header + importlib.util.source_hash(text) + marshal.dumps(code)


def open_workspace(
    source: Source,
    files: Files,
    backend: str,
    *,
    commit: bool = False,
    state: SandboxState | None = None,
    edited: Collection[str] = (),
    limits: SandboxLimits | None = None,
) -> Sandbox:
    tree = dict(files)
    # Compiled here once, since otherwise every test run of every episode would compile them all.
    # The agent's code is left to the sandbox, as some code exhausts the compiler.
    for path in files.keys() - edited:
        text = files[path]
        if path.endswith(".py") and not is_test_path(path) and (code := _bytecode(path, text)):
            folder, slash, name = path.removesuffix(".py").rpartition("/")
            tree[f"{folder}{slash}__pycache__/{name}.{sys.implementation.cache_tag}.pyc"] = code
    packages = dict(visible_packages(source))
    # The installed release is newer than a past commit, and its description may list the fix.
    described = [name for name in packages if source.shared and name.endswith("/METADATA")]
    headers = {name: _name_and_version(packages.pop(name)) for name in described}
    sandbox = Sandbox(
        tree,
        backend=backend,
        packages=packages,
        import_paths=import_paths(pristine_files(source)),
        commit=commit,
        state=state,
        limits=limits,
    )
    for name, text in headers.items():
        sandbox.share(f"packages/{name}", text)
    return sandbox


def _name_and_version(metadata: Path) -> bytes:
    lines = re.findall(rb"(?m)^(?:Metadata-Version|Name|Version): .*\n", metadata.read_bytes())
    return b"".join(lines[:3])


def run_tests(
    source: Source,
    files: Files,
    test_files: list[str],
    backend: str,
    timeout: float,
    *,
    trace: bool = False,
    ledger: WatchLog | None = None,
    edited: Collection[str] = (),
    limits: SandboxLimits | None = None,
) -> dict[str, Any]:
    """Run test files in a new sandbox.

    The report has `ending`, `outcomes` and `messages` by test id, `output` (its last part) and,
    with `trace`, the `lines` that ran by file. A `ledger` is filled by watching the run.
    """
    sandbox = open_workspace(source, files, backend, edited=edited, limits=limits)
    try:
        sandbox.share("run_tests.py", Path(__file__).with_name("run_tests.py").read_bytes())
        sandbox.share("request.json", json.dumps({"files": test_files, "trace": trace}).encode())
        command = "python /opt/run_tests.py /opt/request.json /tmp/report.json"
        if ledger:
            sandbox.share(
                "sitecustomize.py", ledger.start_up("../workspace", "../tmp/lines", edited)
            )
            command = f": > /tmp/lines; PYTHONPATH=/opt:$PYTHONPATH {command}"
        done = sandbox.run(command, timeout)
        if ledger:
            ledger.read(sandbox.read("/tmp/lines") or b"")
        report: dict[str, Any] = {"outcomes": {}, "messages": {}, "lines": {}}
        return (
            report
            | _parse(sandbox.read("/tmp/report.json"))
            | {
                "ending": done.ending,
                "output": done.text[-1500:],
            }
        )
    finally:
        sandbox.close()


def tests_that(outcome: str, report: dict[str, Any]) -> set[str]:
    return {test for test, found in report["outcomes"].items() if found == outcome}


def _parse(data: bytes | None) -> dict[str, Any]:
    try:
        report = json.loads(data or b"{}")
    except (ValueError, RecursionError):
        return {}
    return report if isinstance(report, dict) and isinstance(report.get("outcomes"), dict) else {}
