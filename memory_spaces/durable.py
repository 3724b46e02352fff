"""Writing to disk so that a kill loses no finished work."""

import errno
import json
import os
import threading
from pathlib import Path
from typing import Any

from memgym_envs.memory_spaces.records import check_version, read_records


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
        partial.write_bytes(data.encode() if isinstance(data, str) else data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Journal:
    """Finished pieces of a long job, by key, kept on disk so that a killed run can resume."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.done: dict[str, Any] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
            for place, record in read_records(path):
                check_version(record, "memgym-journal", 1, place)
                self.done[record["key"]] = record["value"]

    def add(self, key: str, value: Any) -> None:
        self.done[key] = value
        record = {"format": "memgym-journal", "version": 1, "key": key, "value": value}
        append_record(self.path, record)
