"""Where a task's pristine code comes from: an installed release, or a frozen repository."""

import functools
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path

from memgym_envs.sandbox.layout import canonical, requirements
from memgym_envs.tracks.swe.tasks import Source, check_relative
from memgym_envs.utils.journal import write_atomically
from memgym_envs.utils.json_files import FormatError

Files = Mapping[str, bytes]

MAX_SOURCE_BYTES = 256 << 20
CONFIG_FILES = frozenset(
    {"pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "setup.cfg"}
    | {"pyproject.toml", "conftest.py"}
)
# Builds and environments hold second copies of the code, and with them the fix.
_NOT_SOURCE = re.compile(
    r"\..*|__pycache__|node_modules|site-packages|.*\.((egg|dist)-info|pyc|orig|bak|sources)|.*~"
)
_WRITTEN_BY_BUILDS = re.compile(r"_?version\.py|.*\.so")
_NOT_LIBRARY = re.compile(r"tests?|testing|docs?|examples?")
_OURS = re.compile(rb'\{"format": ?"memgym-')
_BUILD_FOLDERS = ("build", "dist", "htmlcov")
_IMPORT = re.compile(rb"^[ \t]*(?:from|import)[ \t]+(\w+)|importorskip\(.(\w+)", re.MULTILINE)


def digest(files: Files) -> str:
    total = hashlib.sha256()
    for name, data in sorted(files.items()):
        total.update(f"{name}\0{len(data)}\0".encode(errors="replace") + data)
    return total.hexdigest()[:16]


@functools.lru_cache(maxsize=8)
def pristine_files(source: Source) -> Files:
    if source.archive:
        files = _read_archive(source.archive, source.digest if source.shared else None)
        fix = "Restore it, or make the tasks again."
    else:
        files, fix = _read_release(source.name), f"Run: pip install {source.name}=={source.release}"
    if digest(files) != source.digest:
        where = source.archive or f"The installed {source.name}"
        raise FormatError(f"{where} is missing, or is not the code of these tasks. {fix}")
    return files


def _read_release(name: str) -> Files:
    found = next(iter(metadata.distributions(name=name)), None)
    paths = [path for path in (found.files or () if found else ()) if is_source(path.parts)]
    return {str(path): Path(path.locate()).read_bytes() for path in paths}


def _read_archive(path: str, tree: str | None) -> Files:
    try:
        with zipfile.ZipFile(path) as archive:
            entries = {name: name for name in archive.namelist()}
            if tree:
                check_size(path, archive.getinfo(f"trees/{tree}").file_size)
                entries = dict(json.loads(archive.read(f"trees/{tree}")))
            check_size(path, sum(archive.getinfo(entry).file_size for entry in entries.values()))
            return {check_relative(name): archive.read(entry) for name, entry in entries.items()}
    except (OSError, KeyError, TypeError, json.JSONDecodeError, zipfile.BadZipFile, zlib.error):
        return {}


def shared_archive(trees: Iterable[Files], compression: int = zipfile.ZIP_DEFLATED) -> bytes:
    """A zip that has each version of a file once, and a listing for each tree."""
    buffer, written = io.BytesIO(), set[str]()
    with zipfile.ZipFile(buffer, "w") as writer:
        for files in trees:
            listing = {n: f"files/{hashlib.sha256(files[n]).hexdigest()[:32]}" for n in files}
            entries = {listing[name]: data for name, data in files.items()}
            entries[f"trees/{digest(files)}"] = json.dumps(listing, sort_keys=True).encode()
            for entry in sorted(entries.keys() - written):
                writer.writestr(zipfile.ZipInfo(entry), entries[entry], compression)
                written.add(entry)
    return buffer.getvalue()


def check_size(
    where: str | Path, size: int, fix: str = "Move data files away, or list them in .gitignore."
) -> None:
    if size > MAX_SOURCE_BYTES:
        raise FormatError(
            f"{where} holds {size >> 20} MiB and the limit is {MAX_SOURCE_BYTES >> 20}. {fix}"
        )


def is_source(parts: tuple[str, ...]) -> bool:
    if parts[-1] in CONFIG_FILES:
        parts = parts[:-1]
    return not any(map(_NOT_SOURCE.fullmatch, parts))


def _walk(folder: Path) -> Iterator[Path]:
    for parent, children, names in os.walk(folder):
        children[:] = [
            child
            for child in children
            if is_source((child,))
            and not Path(parent, child, "pyvenv.cfg").exists()
            and (child not in _BUILD_FOLDERS or Path(parent, child, "__init__.py").exists())
        ]
        yield from (Path(parent, name) for name in names if is_source((name,)))


def _git_ignored(folder: Path) -> set[Path]:
    git = ["git", "-C", str(folder)]
    try:
        # A folder that is ignored as a whole, like a package in .venv, was asked for by name.
        if subprocess.run([*git, "check-ignore", "."], capture_output=True).returncode != 1:
            return set()
    except FileNotFoundError:
        return set()
    listing = subprocess.check_output([*git, "ls-files", "-z", "-o", "-i", "--exclude-standard"])
    ignored = (folder / os.fsdecode(name) for name in listing.split(b"\0"))
    return {path for path in ignored if not _WRITTEN_BY_BUILDS.fullmatch(path.name)}


def _read_folder(folder: Path) -> Files:
    paths = [
        path
        for path in sorted(set(_walk(folder)) - _git_ignored(folder))
        if path.is_file() and path.resolve().is_relative_to(folder)
    ]
    check_size(folder, sum(path.stat().st_size for path in paths))
    contents = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    # Tasks written inside the repository would give their own answers away.
    files = {name: data for name, data in contents.items() if not _OURS.match(data)}
    own_import = re.compile(
        rb"(?m)^\s*(from|import) (\.|%b\b)" % re.escape(os.fsencode(folder.name))
    )
    if "__init__.py" in files and any(map(own_import.search, files.values())):
        return {f"{folder.name}/{name}": data for name, data in files.items()}  # it is a package
    return files


def import_paths(files: Files) -> tuple[str, ...]:
    """The folders to import from: src or lib, the root, and others that hold a package."""
    tops = {name.partition("/")[0] for name in files if name.endswith(".py") and "/" in name}
    tops = {top for top in tops if f"{top}/__init__.py" not in files}
    usual = [top for top in ("src", "lib") if top in tops]
    holders: defaultdict[str, set[str]] = defaultdict(set)
    for name in files:
        found = re.fullmatch(r"(([^/]+)(?:/.+/src|/src)?)/(\w+)/__init__\.py", name)
        if found and found[2] in tops and not _NOT_LIBRARY.fullmatch(found[2]):
            holders[found[1]].add(found[3])
    others = (path for path, held in holders.items() if held.isdisjoint(sys.stdlib_module_names))
    return tuple(dict.fromkeys([*usual, ".", *sorted(others)]))


def top_level_names(files: Files) -> set[str]:
    """The names that `import` finds in this tree."""
    prefixes = [f"{path}/".removeprefix("./") for path in import_paths(files)]
    return {
        re.split("[/.]", name.removeprefix(prefix))[0]
        for name in files
        for prefix in prefixes
        if name.startswith(prefix) and name.endswith(".py")
    }


def describe(
    files: Files, default_name: str, providers: Mapping[str, list[str]]
) -> tuple[str, tuple[str, ...]]:
    """The distribution that this code installs as, and the installed ones that it uses."""
    own_names = {name for name in top_level_names(files) if not _NOT_LIBRARY.fullmatch(name)}
    own = {canonical(found) for name in own_names for found in providers.get(name, ())}
    imported = {
        (statement or optional).decode()
        for name, data in files.items()
        if name.endswith(".py")
        for statement, optional in _IMPORT.findall(data)
    }
    used = {canonical(found) for name in imported - own_names for found in providers.get(name, ())}
    settings = b" ".join(
        data for name, data in files.items() if name in CONFIG_FILES or "requirements" in name
    )
    named = {canonical(word.decode()) for word in re.findall(rb"[\w.-]+", settings)}
    plugins = metadata.entry_points(group="pytest11")
    used |= {canonical(point.dist.name) for point in plugins if point.dist} & named
    return min(own, default=default_name), tuple(sorted(used - own - {"pytest", "memgym-envs"}))


def read_repository(repo: str) -> Files:
    """The files of a folder, or else of the installed distribution with that name."""
    if (folder := Path(repo).expanduser().resolve()).is_dir():
        return _read_folder(folder)
    if not re.fullmatch(r"\w[\w.-]*", repo) or not (files := _read_release(repo)):
        raise FormatError(f"{repo} is neither a folder nor an installed distribution.")
    return files


def freeze(repo: str, task_file: Path) -> Source:
    """Make a source of a folder, which is archived beside the task file, or of a release."""
    folder, files = Path(repo).expanduser().resolve(), read_repository(repo)
    if not folder.is_dir():
        packages = tuple(requirements(metadata.distribution(repo)))
        release = metadata.version(repo)
        return Source(name=repo, digest=digest(files), release=release, packages=packages)
    store = task_file.resolve().with_suffix(".sources")
    name, packages = describe(files, folder.name, metadata.packages_distributions())
    checksum = digest(files)
    archive = store / f"{canonical(name)}-{checksum}.zip"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as writer:
        for path, data in files.items():
            writer.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
    write_atomically(archive, buffer.getvalue())
    return Source(name=name, digest=checksum, archive=str(archive), packages=packages)
