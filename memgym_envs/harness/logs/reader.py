"""Finding logs, telling their formats apart, and reading them as episodes."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from memgym_envs.harness.logs import (
    archives,
    atif,
    chat,
    claude_code,
    codex,
    inspect_logs,
    langchain_states,
    openhands,
    request_logs,
    traces,
)
from memgym_envs.harness.logs.fields import PlacedRecords, fields, first, inside, reading, word
from memgym_envs.harness.logs.forks import mark_copies
from memgym_envs.harness.logs.history import LoggedEpisode as LoggedEpisode
from memgym_envs.utils.json_files import FormatError, StrPath, read_records

LOG_SUFFIXES = (".json", ".jsonl", ".traj", *archives.SUFFIXES)
# Each has `matches(records)` and `read(records, path)`. What none matches goes to `chat`.
_READERS = (atif, inspect_logs, codex, claude_code, openhands, traces, langchain_states)
# What agents keep beside their logs.
_SIDE_FILES = re.compile(
    r"(.*/)?((.*\.meta|sessions-index|base_state)\.json|tool-results/.*|wf_[^/]*/journal\.jsonl)"
)
_SNIFFED_BYTES = 16 << 20  # a tool that sorts keys puts the format after the episodes

OnProblem = Callable[[str], None]


def log_files(path: StrPath) -> list[Path]:
    if not (folder := Path(path)).is_dir():
        return [folder]
    found = (f for f in folder.rglob("*") if f.suffix.lower() in LOG_SUFFIXES and f.is_file())
    names = (f.relative_to(folder) for f in found)
    shown = (name for name in names if not any(part.startswith(".") for part in name.parts))
    if not (files := sorted(folder / n for n in shown if not _SIDE_FILES.fullmatch(n.as_posix()))):
        raise FormatError(f"{path} holds no {', '.join(LOG_SUFFIXES)} file.")
    return files


def stored_format(path: Path) -> str:
    """The name of the MemGym format that a file has, or nothing."""
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES).replace(b"\0", b"")  # the zeros of UTF-16
    except OSError:
        return ""  # its reader will say why
    if found := re.search(rb'"format"\s*:\s*"(memgym-[\w-]+)"', start):
        return found[1].decode()
    return ""


def raise_problem(problem: str) -> None:
    raise FormatError(problem)


def _records(path: Path, on_problem: OnProblem) -> PlacedRecords:
    is_packed = path.suffix.lower() in archives.SUFFIXES
    bad_lines: list[str] = []
    found = (
        archives.read_archive(path)
        if is_packed
        else read_records(path, on_bad_line=bad_lines.append)
    )
    if not (records := list(found)):
        raise FormatError(bad_lines[0] if bad_lines else f"{path} is empty.")
    for problem in bad_lines:
        on_problem(problem)
    return records


def _episodes(records: PlacedRecords, path: Path, on_problem: OnProblem) -> list[LoggedEpisode]:
    with reading(str(path)):
        if word(inside(records[0][1], "type")) == "thread.started":
            raise FormatError(
                f"{path} is the output of `codex exec --json`, which lacks the prompts. Replay "
                "the rollout in Codex's sessions folder."
            )
        if reader := next((each for each in _READERS if each.matches(records)), None):
            return list(reader.read(records, path))
        return chat.read(records, path, on_problem)


def read_log(path: StrPath, on_problem: OnProblem = raise_problem) -> list[LoggedEpisode]:
    """Any log that docs/reference/logs.md lists. A broken episode or line goes to `on_problem`."""
    return _episodes(_records(Path(path), on_problem), Path(path), on_problem)


def read_logs(
    files: Iterable[Path], on_problem: OnProblem = raise_problem
) -> list[tuple[Path, LoggedEpisode]]:
    """With each episode's file. Files of one event or one request are joined, folder by folder."""
    by_folder: dict[Path, list[Path]] = {}
    for file in files:
        by_folder.setdefault(file.parent, []).append(file)
    found = [each for item in by_folder.items() for each in _Folder(*item, on_problem).episodes()]
    mark_copies(episode for _, episode in found)
    parts = {source for _, each in found if each.history for source in each.history.sources}
    return [(file, episode) for file, episode in found if file not in parts]


def _in_number_order(file: Path) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", file.name)]


class _Folder:
    def __init__(self, path: Path, files: list[Path], on_problem: OnProblem) -> None:
        self._path, self._on_problem = path, on_problem
        self._read: dict[Path, list[LoggedEpisode]] = {}
        self._events: dict[Path, tuple[str, Any]] = {}
        self._requests: dict[Path, tuple[Any, request_logs.LoggedRequest]] = {}
        for file in files:
            try:
                self._take(file)
            except FormatError as error:
                on_problem(str(error))

    def _take(self, file: Path) -> None:
        records = _records(file, self._on_problem)
        if len(records) == 1 and openhands.is_event(records[0][1]):
            self._events[file] = records[0]
            return
        self._read[file] = episodes = _episodes(records, file, self._on_problem)
        if [e.format for e in episodes] == ["chat"] and (request := chat.lone_request(records)):
            record = fields(records[0][1])
            time = first(record, "timestamp", "created") or inside(record, "response", "created")
            self._requests[file] = time, request

    def episodes(self) -> Iterator[tuple[Path, LoggedEpisode]]:
        events = [self._events[file] for file in sorted(self._events, key=_in_number_order)]
        try:
            for episode in openhands.read(events, self._path) if events else ():
                yield self._path, episode
        except FormatError as error:
            self._on_problem(str(error))
        yield from self._joined_requests()
        yield from ((file, each) for file, episodes in self._read.items() for each in episodes)

    def _joined_requests(self) -> Iterator[tuple[Path, LoggedEpisode]]:
        files = sorted(self._requests, key=_in_number_order)
        kinds = {type(time) for time, _ in self._requests.values()}
        if kinds <= {int, float} or kinds == {str}:
            files.sort(key=lambda file: self._requests[file][0])
        requests = [self._requests[file][1] for file in files]
        if not request_logs.conversations(requests):
            return
        for file in files:
            del self._read[file]
        for number, told in enumerate(request_logs.all_conversations(requests)):
            yield self._path, chat.of_conversation(told, f"{self._path.name}-{number}")
