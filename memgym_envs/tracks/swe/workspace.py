"""A sandbox that holds a source tree, and the test runs made in one."""

import functools
import importlib.util
import json
import marshal
import re
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from memgym_envs.sandbox import Sandbox, SandboxState
from memgym_envs.sandbox.layout import package_entries
from memgym_envs.tracks.swe.sources import CONFIG_FILES, Files, import_paths, pristine_files
from memgym_envs.tracks.swe.tasks import Bug, Source

_TEST_PATH = re.compile(r"(^|/)(tests?/|test_[^/]*\.py$|[^/]*_test\.py$|tests\.py$)")


def is_test_path(path: str) -> bool:
    """Tests, their data and helpers, and pytest's settings."""
    return bool(_TEST_PATH.search(path)) or path.rpartition("/")[2] in CONFIG_FILES


def with_bugs(source: Source, bugs: Iterable[Bug]) -> dict[str, bytes]:
    files = dict(pristine_files(source))
    for bug in bugs:
        files[bug.path] = bug.apply(files[bug.path])
    return files


def visible_packages(source: Source) -> dict[str, Path]:
    return package_entries(("pytest", *source.packages), withheld=source.name)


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
) -> Sandbox:
    tree = dict(files)
    # Compiled here once, since otherwise every test run of every episode would compile them all.
    for path, text in files.items():
        if path.endswith(".py") and not is_test_path(path) and (code := _bytecode(path, text)):
            folder, slash, name = path.removesuffix(".py").rpartition("/")
            tree[f"{folder}{slash}__pycache__/{name}.{sys.implementation.cache_tag}.pyc"] = code
    return Sandbox(
        tree,
        backend=backend,
        packages=visible_packages(source),
        import_paths=import_paths(pristine_files(source)),
        commit=commit,
        state=state,
    )


def run_tests(
    source: Source,
    files: Files,
    test_files: list[str],
    backend: str,
    timeout: float,
    *,
    trace: bool = False,
) -> dict[str, Any]:
    """Run test files in a new sandbox.

    The report has `ending`, `outcomes` and `messages` by test id, `output` (its last part) and,
    with `trace`, the `lines` that ran by file.
    """
    sandbox = open_workspace(source, files, backend)
    try:
        sandbox.share("run_tests.py", Path(__file__).with_name("run_tests.py").read_bytes())
        sandbox.share("request.json", json.dumps({"files": test_files, "trace": trace}).encode())
        done = sandbox.run("python /opt/run_tests.py /opt/request.json /tmp/report.json", timeout)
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
