"""Reading a repository's history, without running or changing anything in it.

Only commands that read raw objects are used. Nothing is checked out, archived or compared by git,
so no hook, filter or attribute applies.
"""

import io
import os
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from memgym_envs.tracks.swe.sources import check_size, is_source
from memgym_envs.utils.json_files import FormatError

Listing = Mapping[str, bytes]  # the id of each file's contents

# A partial clone would fetch what it lacks, with a program that its config names.
_ENVIRONMENT = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "LC_ALL": "C"}
_GIT = ("git", "--no-pager", "--no-replace-objects", "-c", "core.fsmonitor=false")
_INCOMPLETE = "lacks some files of its history. Clone it again, without --filter."


class GitCommit(NamedTuple):
    id: str
    date: datetime
    parent: str | None


class GitRepository:
    """A checkout, a linked worktree or a bare repository, as of its HEAD."""

    def __init__(self, path: str) -> None:
        self.folder = Path(path).expanduser().resolve()
        problem = "is not a git repository that can be read, which --from-history needs."
        if self._git(problem, "rev-parse", "--show-prefix").strip():
            raise FormatError(f"{self.folder} is inside a git repository. Give its top folder.")
        self.head = (
            self._git("has no commit at HEAD.", "rev-parse", "-q", "--verify", "HEAD^{commit}")
            .decode()
            .strip()
        )
        self.is_shallow = self._git(problem, "rev-parse", "--is-shallow-repository") == b"true\n"
        named = self.folder.parent if self.folder.name == ".git" else self.folder
        self.name = named.name.removesuffix(".git")

    def _git(self, problem: str, *words: str, typed: bytes = b"") -> bytes:
        # Variables such as GIT_DIR would name another repository.
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith("GIT_CONFIG")
        }
        command = [*_GIT, "-C", str(self.folder), *words]
        try:
            done = subprocess.run(
                command, input=typed, env=kept | _ENVIRONMENT, capture_output=True
            )
        except FileNotFoundError:
            raise FormatError("--from-history needs git. Run: sudo apt install git") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-500:]
            raise FormatError(f"{self.folder} {problem}" + f" git said: {said}" * bool(said))
        return done.stdout

    def commits(self, count: int) -> list[GitCommit]:
        """The newest that are not merges. Whatever its date, none comes before a descendant."""
        options = ("--no-merges", "--date-order", "--timestamp", "--parents")
        limit = f"--max-count={min(count, 2**31 - 1)}"
        listed = self._git(_INCOMPLETE, "rev-list", *options, limit, self.head, "--")
        return [
            GitCommit(commit, datetime.fromtimestamp(int(time), UTC), next(iter(parents), None))
            for time, commit, *parents in map(str.split, listed.decode().splitlines())
        ]

    def listing(self, commit: str) -> Listing:
        """Its regular files, less hidden and built ones."""
        found = {}
        entries = self._git(_INCOMPLETE, "ls-tree", "-rz", "--full-tree", commit)
        for entry in entries.split(b"\0")[:-1]:
            details, _, name = entry.partition(b"\t")
            mode, _, blob = details.split()
            parts = tuple(os.fsdecode(name).split("/"))
            is_plain = all(parts) and not name.startswith(b"-")
            if mode.startswith(b"100") and is_plain and is_source(parts):
                found["/".join(parts)] = blob
        return found

    def read(self, listing: Listing) -> dict[str, bytes]:
        blobs = b"".join(blob + b"\n" for blob in listing.values())
        sizes = self._git(_INCOMPLETE, "cat-file", "--batch-check=%(objectsize)", typed=blobs)
        if b"missing" in sizes:
            raise FormatError(f"{self.folder} {_INCOMPLETE}")
        fix = "If it is an old one, lower --commits."
        check_size(f"A commit of {self.folder}", sum(map(int, sizes.split())), fix)
        stream = io.BytesIO(self._git(_INCOMPLETE, "cat-file", "--batch", typed=blobs))
        return {name: stream.read(int(stream.readline().split()[2]) + 1)[:-1] for name in listing}
