"""Replies on disk, one file each, so that threads and processes can share the folder."""

import json
from pathlib import Path

from memgym_envs.memory_spaces.model import Reply
from memgym_envs.utils.journal import write_atomically
from memgym_envs.utils.json_files import check_version

FORMAT, VERSION = "memgym-reply", 1


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.json"

    def get(self, key: str) -> Reply | None:
        try:
            record = json.loads(self._path(key).read_bytes())
            check_version(record, FORMAT, VERSION, key)
            return Reply(**record["reply"])
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None  # a damaged entry only costs its request again

    def put(self, key: str, reply: Reply) -> None:
        record = {"format": FORMAT, "version": VERSION, "reply": reply._asdict()}
        write_atomically(self._path(key), json.dumps(record))
