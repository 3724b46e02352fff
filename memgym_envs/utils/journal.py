"""Writing to disk so that a kill loses no finished work."""

import errno
import json
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from memgym_envs.utils.json_files import check_version, read_records

Progress = Callable[[str, int, int], None]  # a stage, how much of it is done, and its size
_HEAD = {"format": "memgym-journal", "version": 1}


def append_record(path: Path, record: dict[str, Any]) -> None:
    line = json.dumps(record).encode() + b"\n"
    with path.open("ab", buffering=0) as file:  # one write, so that workers can share the file
        if (written := file.write(line)) < len(line):  # a full disk takes a part, and says nothing
            file.truncate(file.tell() - written)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


def write_atomically(path: Path, data: str | bytes) -> None:
    """Readers, and a later run, see either the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        partial.write_bytes(data.encode(errors="replace") if isinstance(data, str) else data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def holds_only(path: Path, kind: str) -> bool:
    """Whether records of this format may be appended: it is new, or starts as they do."""
    if not path.is_file():
        return True
    start = json.dumps({"format": kind}).encode()[:-1]
    with path.open("rb") as file:
        return start.startswith(file.read(len(start)))


def is_journal(path: Path) -> bool:
    return holds_only(path, "memgym-journal")


def append_entry(path: Path, key: str, value: Any) -> None:
    append_record(path, _HEAD | {"key": key, "value": value})


def read_entries(path: Path) -> dict[str, Any]:
    """The last value of each key in a journal."""
    entries = {}
    for place, record in read_records(path, torn_tail=True) if path.exists() else ():
        check_version(record, "memgym-journal", 1, place)
        entries[record["key"]] = record["value"]
    return entries


def drop_torn_line(path: Path) -> None:
    """What a kill left of a journal's last line would spoil the next one."""
    if path.exists() and is_journal(path) and not (data := path.read_bytes()).endswith(b"\n"):
        os.truncate(path, data.rfind(b"\n") + 1)


class Journal:
    """Finished pieces of a long job, by key, kept on disk so that a killed run can resume."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        drop_torn_line(path)
        self.done = read_entries(path)

    def add(self, key: str, value: Any) -> None:
        self.done[key] = value
        append_entry(self.path, key, value)
