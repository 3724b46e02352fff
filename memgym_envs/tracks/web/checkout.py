"""The apps, tasks and verifiers of a WebArena-Infinity checkout."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from memgym_envs.tracks.web.tasks import VerifierResult, WebTask
from memgym_envs.utils.imports import require
from memgym_envs.utils.json_files import FormatError, StrPath, read_records

MAX_APP_BYTES = 256 << 20
_KINDS = ("real", "function")
_UNSPLIT = ("train", "test", "all")  # upstream holds nothing out
_SERVED = ".css .gif .html .ico .jpeg .jpg .js .mjs .png .svg .ttf .webp .woff .woff2"
# At 1ca77813 these pass before any action. Finding them takes a browser and every verifier, which
# is too slow for a list of ids. The track pays nothing for any others that a checkout may have.
_ALREADY_SOLVED = frozenset(
    f"{app}/task_{name}"
    for app, names in {
        "elation-clinical-records": "20",
        "elation-patient-communication": "h4",
        "figma-slides": "e19",
        "handshake-career-exploration": "e15 m4 h17",
        "paypal-my-wallet": "45",
        "superhuman-general": "e3 e8 m9 m13 m14 h46",
        "xero-invoicing": "m20",
    }.items()
    for name in names.split()
)
_RUN_VERIFIER = """
import json, runpy, sys
out, sys.stdout = sys.stdout, sys.stderr
passed, message = runpy.run_path(sys.argv[1])["verify"](sys.argv[2])
json.dump([bool(passed), str(message)], out)
"""


class _Listed(NamedTuple):
    folder: Path
    instruction: str
    verifier: Path
    splits: tuple[str, ...]


class Checkout:
    def __init__(
        self, root: StrPath, apps: Sequence[str], seconds: float, upstream: bool = False
    ) -> None:
        self._root, self._apps, self._seconds = Path(root).expanduser().resolve(), apps, seconds
        self._left_out = () if upstream else _ALREADY_SOLVED

    def ids(self, split: str) -> list[str]:
        listed = (name for name, task in self._listed.items() if split in task.splits)
        if ids := [name for name in listed if name not in self._left_out]:
            return ids
        known = dict.fromkeys(each for task in self._listed.values() for each in task.splits)
        raise ValueError(f"No task in {self._root} has split={split!r}. Use: {', '.join(known)}.")

    def task(self, task_id: str) -> WebTask:
        require("requests", "web")
        if task_id not in self._listed:
            raise ValueError(f"The task {task_id!r} is not in {self._root}.")
        folder, instruction, verifier, _ = self._listed[task_id]
        if not verifier.is_file():
            raise FormatError(f"The verifier of {task_id} is missing: {verifier}")
        verify = functools.partial(_verify, verifier, self._seconds)
        return WebTask(instruction, _served_files(folder), verify)

    @functools.cached_property
    def _listed(self) -> dict[str, _Listed]:
        listed: dict[str, _Listed] = {}
        for folder in self._folders():
            for place, name, task in _tasks_in(folder):
                if listed.setdefault(f"{folder.name}/{name}", task) is not task:
                    raise FormatError(f"{place}: the id {name!r} is used twice in this app.")
        if not listed:
            raise FormatError(f"The task files in {self._root} are empty.")
        return listed

    def _folders(self) -> list[Path]:
        places = [self._root, *sorted(self._root.glob("*")), *sorted(self._root.glob("apps/*"))]
        found = {each.name: each for each in places if _task_files(each)}
        if not found:
            raise FormatError(
                f"There is no app in {self._root}. root= takes a WebArena-Infinity checkout, or a "
                "folder that has index.html and real-tasks.json."
            )
        return [found[name] for name in chosen_apps(self._apps, list(found))]


def chosen_apps(wanted: Sequence[str], known: Sequence[str]) -> Sequence[str]:
    if unknown := [name for name in wanted if name not in known]:
        raise ValueError(f"There is no app {unknown[0]!r}. Use: {', '.join(known)}.")
    return [name for name in known if name in wanted or not wanted]


def _task_files(folder: Path) -> dict[str, Path]:
    files = {kind: folder / f"{kind}-tasks.json" for kind in _KINDS}
    is_app = os.path.isfile(folder / "index.html")
    return {kind: file for kind, file in files.items() if is_app and file.is_file()}


def _tasks_in(folder: Path) -> Iterator[tuple[str, str, _Listed]]:
    for kind, file in _task_files(folder).items():
        for place, row in read_records(file):
            for key in ("id", "instruction", "verify"):
                if not (isinstance(row, dict) and isinstance(row.get(key), str) and row[key]):
                    raise FormatError(f'{place}: a task is an object with text under "{key}".')
            verifier = Path(os.path.normpath(folder / row["verify"]))
            if not verifier.is_relative_to(folder) or verifier.suffix != ".py":
                raise FormatError(f'{place}: "verify" must be a .py file inside {folder}.')
            splits = (*_UNSPLIT, kind, str(row.get("difficulty") or kind).lower())
            yield place, row["id"], _Listed(folder, row["instruction"], verifier, splits)


def _served_files(folder: Path) -> dict[str, bytes]:
    """Pages, scripts, styles and pictures: never a task, a verifier, a result or a link."""
    paths: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not (name.startswith(".") or name.endswith("-tasks") or name == "results")
        ]
        paths += [Path(parent, name) for name in names]
    paths = [p for p in paths if p.suffix.lower() in _SERVED.split() and not p.is_symlink()]
    if sum(path.stat().st_size for path in paths) > MAX_APP_BYTES:
        raise FormatError(f"The app in {folder} is over {MAX_APP_BYTES >> 20} MiB.")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _verify(verifier: Path, seconds: float, server_url: str) -> VerifierResult:
    """In a process of its own, so that it can be stopped and ignores the user's HTTP proxy."""
    done = subprocess.run(
        [sys.executable, "-P", "-c", _RUN_VERIFIER, str(verifier), server_url],
        env=os.environ | {"no_proxy": "*", "NO_PROXY": "*"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=seconds,
        check=False,
    )
    try:
        passed, message = json.loads(done.stdout)
    except ValueError:  # as upstream scores it: an agent can leave a state that no one foresaw
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return VerifierResult(
            "verifier_error", f"The verifier failed: {reason or 'it gave no answer.'}"
        )
    return VerifierResult("solved" if passed else "wrong_answer", message)
