"""Which files in a folder MemGym wrote, for which run, and what they held."""

import getpass
import hashlib
import os
from pathlib import Path
from typing import Any

from memgym_envs.utils.journal import append_entry, read_entries

HIDDEN = ".memgym"


def digest_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


class Manifest:
    """It only grows at the end, so that workers and other runs in the folder can share it."""

    def __init__(self, folder: Path, run: str) -> None:
        self.folder, self._run = folder, run
        self.hidden = folder / HIDDEN
        if self.hidden.exists() and not os.access(self.hidden, os.W_OK):  # as in a shared /tmp
            self.hidden = folder / f"{HIDDEN}-{getpass.getuser()}"
        self.path = self.hidden / "manifest.jsonl"
        self._entries: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Manifest, (self.folder, self._run)  # a worker only adds to it

    def read(self) -> None:
        self._entries = read_entries(self.path)

    def _set(self, key: str, value: Any) -> None:
        self._entries[key] = value
        append_entry(self.path, key, value)

    def _key(self, file: Path) -> str:
        return f"file {Path(os.path.relpath(file, self.folder)).as_posix()}"

    def stage(self, name: str) -> Any:
        """What the run noted when it `started` or `finished`."""
        return self._entries.get(f"{name} {self._run}")

    def reach(self, name: str, value: Any) -> None:
        self._set(f"{name} {self._run}", value)

    @property
    def has_journal(self) -> bool:
        """Whether the folder's journal is not known to be another command's."""
        return bool(self._entries.get("journal", self._run) == self._run)

    def take_journal(self) -> None:
        self._set("journal", self._run)

    def note(self, file: Path, *digests: str) -> None:
        """It is the run's while it has one of these digests. With none, it is being written."""
        self._set(self._key(file), {"run": self._run, "digests": digests})

    def note_whole(self, file: Path) -> None:
        self.note(file, digest_of(file))

    def forget(self, file: Path) -> None:
        self._set(self._key(file), None)

    def lists(self, file: Path) -> bool:
        return bool(self._entries.get(self._key(file)))

    def owns(self, file: Path) -> bool:
        entry = self._entries.get(self._key(file))
        if not entry or entry["run"] != self._run or file.is_symlink() or not file.is_file():
            return False
        return not entry["digests"] or digest_of(file) in entry["digests"]

    def files(self) -> list[Path]:
        """Those that the run wrote and that exist, whatever they hold now."""
        listed = {
            k[5:]: each for k, each in self._entries.items() if k.startswith("file ") and each
        }
        names = (Path(name) for name, each in listed.items() if each["run"] == self._run)
        inside = (self.folder / n for n in names if not n.is_absolute() and ".." not in n.parts)
        return [file for file in inside if file.is_file()]
