"""The owner of a command's output. It changes only what MemGym wrote, and never an input."""

import contextlib
import itertools
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from memgym_envs.utils.journal import (
    Journal,
    drop_torn_line,
    is_journal,
    read_entries,
    write_atomically,
)
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.manifest import Manifest, digest_of
from memgym_envs.utils.output_layouts import LAYOUTS, in_the_way, mark_of, recognise, starts_with
from memgym_envs.utils.stored_settings import as_stored, changes

logger = logging.getLogger("memgym_envs")


class OutputTaken(ValueError):
    """The place holds something that the command may not replace."""


class DefaultPath(os.PathLike[str]):
    """An --out that nobody chose. Where it is taken, `claim` moves it on to NAME-2, NAME-3..."""

    def __init__(self, path: str) -> None:
        self.path = self._first = Path(path)

    def __fspath__(self) -> str:
        return str(self.path)

    def places(self) -> Iterator[Path]:
        yield self._first
        for number in itertools.count(2):
            yield self._first.with_name(f"{self._first.stem}-{number}{self._first.suffix}")

    def used(self) -> Iterator[Path]:
        """A file's run has only its journal until it ends."""
        return itertools.takewhile(lambda p: p.exists() or _file_journal(p).exists(), self.places())


def _file_journal(file: Path) -> Path:
    return file.with_name(f".{file.name}.journal")


def _identity(path: Path) -> tuple[int, int]:
    """The same through any link or spelling."""
    return (status := path.stat()).st_dev, status.st_ino


def _paths_in(value: Any) -> Iterator[Path]:
    """Whatever in these values names a file or a folder, and what such a folder links to."""
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(each)
    elif isinstance(value, str | os.PathLike):
        name = os.path.expanduser(os.fspath(value).removeprefix("hf:"))
        if os.path.exists(name):
            yield (path := Path(name))
            yield from (each for each in path.glob("*") if each.is_symlink() and each.exists())


class RunOutput(os.PathLike[str]):
    """A folder, or a file with its companions, that one run holds. `claim` makes it."""

    def __init__(
        self, path: Path, command: str, settings: Mapping[str, Any], restart: bool = False
    ) -> None:
        self.path, self.settings, self.restart = path, as_stored(settings), restart
        self._command, self._layout = command, LAYOUTS[command]
        self.folder = path.parent if self._layout.is_file else path
        self._name = path.name if self._layout.is_file else "folder"
        self.manifest = Manifest(self.folder, f"{command} {self._name}")
        self._journal = _file_journal(path) if self._layout.is_file else path / ".journal.jsonl"
        self._finished: dict[str, Any] = {}  # what the earlier run noted at its end
        self._adopted: list[Path] = []
        self._precious: set[Path] = set()  # the earlier run's, to be set aside and not deleted
        self._written: set[Path] = set()

    def __fspath__(self) -> str:
        return str(self.path)

    def _read(self) -> dict[str, Any]:
        """Learn what is there, and return the journal's entries."""
        if self.path.exists() and self.path.is_dir() == self._layout.is_file:
            raise OutputTaken(
                f"--out names a file, and {self.path} is a folder. Try {self.path / 'tasks.jsonl'}."
                if self._layout.is_file
                else f"--out names a folder, and {self.path} is a file. Choose another --out."
            )
        self.manifest.read()
        if not is_journal(self._journal):
            raise _not_ours(self._journal)
        is_new = self.manifest.stage("started") is None
        done = {}
        with contextlib.suppress(*[ValueError] * self.restart):  # a restart mends a damaged one
            done = read_entries(self._journal)
        self._finished, self._adopted = self.manifest.stage("finished") or {}, []
        if is_new:
            settings, files = recognise(self._layout, self.path, done)
            self._adopted = [f for f in files if not (self.manifest.lists(f) or f.is_symlink())]
            if settings is not None:
                shared = {k: value for k, value in settings.items() if k in self.settings}
                self._finished = {"settings": shared, "scored": 0, "is_unverified": True}
        return done

    def _check_files(self, inputs: Iterable[Path] = ()) -> None:
        present = in_the_way(self._layout, self.path)
        around = {_identity(p) for p in (self.folder, *self.folder.resolve().parents) if p.exists()}
        read = {_identity(each) for each in inputs} - around
        for file in (*present, *self._adopted, *self.manifest.files()) if read else ():
            parts = (self.folder / each for each in file.relative_to(self.folder).parents)
            if file.exists() and not read.isdisjoint(map(_identity, (file, *parts))):
                raise OutputTaken(f"{file} is an input of this command. Choose another --out.")
        adopted = set(self._adopted)
        for file in present:
            if file not in adopted and not self.manifest.owns(file):
                raise _not_ours(file)

    def _check_neighbours(self, done: Mapping[str, Any]) -> None:
        """Only the commands of `memgym rm` share a folder."""
        for command, layout in LAYOUTS.items():
            is_kin = command == self._command or command[:3] == self._command[:3] == "rm "
            is_marked = not layout.is_file and starts_with(
                mark_of(layout, self.path), layout.header
            )
            if is_marked and not is_kin:
                raise OutputTaken(
                    f"{self.path} holds a run of memgym {command}. Choose another --out."
                )
        fits = "settings" not in done
        if self._layout.is_resumed_whole:
            fits = "settings" in done and self.manifest.has_journal
        if done.keys() - {"settings"} and not fits:
            raise OutputTaken(f"{self.path} holds another command's run. Choose another --out.")

    def _changes(self, done: Mapping[str, Any]) -> str | None:
        """How the run that is there differs from this one. None if there is no run."""
        if len(done) > 1 and "settings" in done:
            return changes(done["settings"], self.settings)
        if done and self._layout.is_file and (started := self.manifest.stage("started")):
            return changes(started, self.settings)
        if self._finished and (self._adopted or self.manifest.files()) and self._has_results():
            return self._changes_since_finish()
        return None

    def _has_results(self) -> bool:
        return (self.path if self._layout.is_file else mark_of(self._layout, self.path)).exists()

    def _changes_since_finish(self) -> str:
        earlier = {k: value for k, value in self._finished["settings"].items() if k != "memgym"}
        if (size := self._layout.may_grow) in earlier and size in self.settings:
            earlier[size] = max(earlier[size], self.settings[size])
        return changes(earlier, self.settings)

    def _check(self, inputs: Iterable[Path]) -> None:
        done = self._read()
        if not self._layout.is_file:
            self._check_neighbours(done)
        self._check_files(inputs)
        if self._layout.has_report:
            (report := RunOutput(self.folder / "report.html", "view", {}))._read()
            report._check_files()
        if (listed := self._changes(done)) and not self.restart:
            raise OutputTaken(
                f"{self.path} holds a run with other settings: {listed}. Choose another --out, "
                "or discard that run with --restart."
            )

    def _holds_this_run(self) -> bool:
        with contextlib.suppress(OutputTaken):
            listed = self._changes(self._read())
            return listed == "" or self.manifest.stage("started") == self.settings
        return False

    def _may_be_another_run(self) -> bool:
        """Release 0.1.0 did not store all of a run's settings."""
        with contextlib.suppress(OutputTaken):
            is_over = not (self._read() or self._layout.goes_on)
            return is_over and bool(self._finished.get("is_unverified"))
        return False

    @contextlib.contextmanager
    def _held(self, inputs: list[Path]) -> Iterator[None]:
        if not (self.manifest.hidden).is_dir():  # a refusal leaves nothing in someone's folder
            self._check(inputs)
        (self.manifest.hidden).mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.manifest.hidden / f"{self._name}.lock").acquire(blocking=False)
        except Timeout:
            self.manifest.read()
            is_twin = self.manifest.stage("started") == self.settings
            raise (RuntimeError if is_twin else OutputTaken)(
                f"Another run is writing to {self.path}. Wait for it, or choose another --out."
            ) from None
        with lock:
            self._check(inputs)
            self._begin()
            try:
                yield
            finally:
                self._clear_staged()

    def _begin(self) -> None:
        write_atomically(self.manifest.hidden / ".gitignore", "*\n")
        drop_torn_line(self.manifest.path)
        for file in self._adopted:
            self.manifest.note_whole(file)
        if not self._has_results():
            self._finished = {}
        self.manifest.reach("finished", self._finished)
        self.manifest.reach("started", self.settings)
        is_kept = self._finished.get("is_whole") and not (self.restart or self._layout.goes_on)
        if is_kept or (self._finished.get("is_unverified") and self._command != "view"):
            self._precious = set(self.manifest.files())
        self._clear_staged()
        if self._layout.is_resumed_whole:
            if self.restart:
                self._journal.unlink(missing_ok=True)
            self.manifest.take_journal()
            if self.journal.done.get("settings") != self.settings:
                self.journal.add("settings", self.settings)

    @cached_property
    def journal(self) -> Journal:
        return Journal(self._journal)

    @property
    def staged(self) -> Path:
        """Where a library may write what it likes. `take` puts that in place."""
        return self.manifest.hidden / f"{self._name}.staged" / (self.path.resolve().name or "run")

    def _clear_staged(self) -> None:
        shutil.rmtree(self.staged.parent, ignore_errors=True)

    def take(self, into: Path | None = None, last: str = "") -> None:
        """Files that are called `last` mark the others as whole."""
        files = [each for each in self.staged.rglob("*") if each.is_file()]
        moves = {each: (into or self.folder) / each.relative_to(self.staged) for each in files}
        for file in moves.values():
            if os.path.lexists(file) and not self.manifest.owns(file):
                raise _not_ours(file)
        for source in sorted(files, key=lambda each: each.name == last):
            file, digest = moves[source], digest_of(source)
            earlier = digest_of(file) if file.exists() else digest
            self.manifest.note(file, earlier, digest)  # a kill may leave either
            if earlier != digest and file in self._precious:
                self._set_aside(file)
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, file)
            self._written.add(file)
        self._clear_staged()

    def write(self, files: Mapping[str, str | bytes], last: str = "") -> None:
        """By their names in the folder."""
        self.staged.parent.mkdir(0o700, parents=True, exist_ok=True)
        for name, data in files.items():
            write_atomically(self.staged / name, data)
            if self._layout.is_private:
                (self.staged / name).chmod(0o600)
        self.take(last=last)

    def files(self, *patterns: str) -> list[Path]:
        self.manifest.read()  # workers add to it
        names = {file: file.relative_to(self.folder).as_posix() for file in self.manifest.files()}
        return [file for file, name in names.items() if any(fnmatch(name, p) for p in patterns)]

    def stale(self, *patterns: str) -> set[Path]:
        """Those that this command has not written anew."""
        return set(self.files(*patterns)) - self._written

    def discard(self, files: Iterable[Path]) -> None:
        """Those that someone has changed stay."""
        for file in filter(self.manifest.owns, files):
            if file in self._precious:
                self._set_aside(file)
            file.unlink(missing_ok=True)
            self.manifest.forget(file)
            with contextlib.suppress(OSError):  # at the first that is not empty
                for parent in file.relative_to(self.folder).parents[:-1]:
                    (self.folder / parent).rmdir()

    @cached_property
    def _aside(self) -> Path:
        places = (self.manifest.hidden / f"earlier-{number}" for number in itertools.count(1))
        place = next(each for each in places if not each.exists())
        logger.warning("What this run replaces in %s is kept in %s.", self.path, place)
        return place

    def _set_aside(self, file: Path) -> None:
        kept = self._aside / file.relative_to(self.folder)
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, kept)
        self._precious.remove(file)

    def supersede(self) -> None:
        """This run found what the earlier one did, so that one's files need not be kept."""
        if not self._finished.get("is_unverified"):
            self._precious.clear()

    @property
    def is_repeat(self) -> bool:
        """Whether it holds the results of these settings, which nobody asked to discard."""
        return bool(self._finished) and not (self.restart or self._changes_since_finish())

    def require_scored(self, count: int, failure: str) -> None:
        """Before results are written. An outage must not replace those of a better run."""
        if not count:
            raise RuntimeError(failure)
        if self.is_repeat and count < (earlier := self._finished["scored"]):
            raise RuntimeError(
                f"This run has {count} results and {self.path} holds {earlier}, so those stay. "
                "Run it again, choose another --out, or discard them with --restart."
            )

    def finish(self, scored: int = 0, is_whole: bool = True) -> None:
        """A run that is not whole is completed by the same command."""
        self.manifest.reach(
            "finished", {"settings": self.settings, "scored": scored, "is_whole": is_whole}
        )


def _not_ours(file: Path) -> OutputTaken:
    return OutputTaken(
        f"This command did not write {file}, or it was changed since, so it stays. Move it away, "
        "or choose another --out."
    )


@contextlib.contextmanager
def claim(
    out: StrPath,
    command: str,
    settings: Mapping[str, Any],
    inputs: Any = (),
    restart: bool = False,
) -> Iterator[RunOutput]:
    """Check and lock `out` before any work. An `RunOutput` that the caller holds passes through.

    `settings` are all that makes two runs the same. Any path in them or in `inputs` is an input.
    """
    if isinstance(out, RunOutput):
        yield out
        return
    read = list(_paths_in([settings, inputs]))
    places: Iterable[Path] = [Path(out)]
    if isinstance(out, DefaultPath):
        used = [RunOutput(each, command, settings) for each in out.used()]
        doubtful = {each.path for each in used if not restart and each._may_be_another_run()}
        own = [each.path for each in used if each._holds_this_run()]
        restart &= bool(own) or len(used) == 1  # or it would be a guess which run is meant
        places = (each for each in itertools.chain(own, out.places()) if each not in doubtful)
    with contextlib.ExitStack() as stack:
        for number, place in enumerate(places):
            output = RunOutput(place, command, settings, restart and not number)
            try:
                stack.enter_context(output._held(read))
            except OutputTaken:
                if isinstance(out, DefaultPath):
                    continue
                raise
            if isinstance(out, DefaultPath):
                out.path = place
            yield output
            return
