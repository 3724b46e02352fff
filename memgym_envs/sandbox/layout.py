"""What a sandbox can see: the system's programs, this Python, and the packages asked for.

Nothing else is shared, site-packages least of all: that is where a task's pristine library lives.
"""

import functools
import os
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path
from typing import TypedDict

from packaging.requirements import Requirement

from memgym_envs.sandbox.shell import SandboxError
from memgym_envs.sandbox.usage import WRITABLE

USER = 1000
_SYSTEM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")
_SYSTEM_FILES = ("/etc/alternatives", "/etc/ld.so.cache")
_PACKAGE_FOLDERS = ("lib*/py*/*-packages", "lib*/*/lib/py*/*-packages")


class Mounts(TypedDict):
    """The mounts of one sandbox, as (path on the host, path inside) pairs."""

    readable: list[tuple[str, str]]
    writable: list[tuple[str, str]]
    links: list[tuple[str, str]]
    hidden: list[str]
    empty: str
    user: int
    hostname: str


def canonical(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def requirements(distribution: metadata.Distribution) -> list[str]:
    listed = map(Requirement, distribution.requires or ())
    return [r.name for r in listed if r.marker is None or r.marker.evaluate({"extra": ""})]


@functools.cache
def package_entries(distributions: tuple[str, ...], withheld: str = "") -> dict[str, Path]:
    """The site-packages entries of these distributions and of all they require, by name.

    The `withheld` distribution gives its metadata alone, even where another one requires it.
    """
    entries: dict[str, Path] = {}
    seen = {canonical(withheld)}
    waiting = list(distributions)
    while waiting:
        name = canonical(waiting.pop())
        if name in seen:
            continue
        seen.add(name)
        try:
            found = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise SandboxError(f"The task needs {name}. Run: pip install {name}") from None
        for top in {file.parts[0] for file in found.files or ()} - {"..", "__pycache__"}:
            entries[top] = Path(str(found.locate_file(top)))
        waiting += requirements(found)
    for found in metadata.distributions(name=withheld) if withheld else ():
        for file in found.files or ():
            if file.parts[0].endswith(".dist-info") and file.name in (
                "METADATA",
                "entry_points.txt",
            ):
                entries[str(file)] = Path(str(file.locate()))
    return {name: path for name, path in sorted(entries.items()) if path.exists()}


@functools.cache
def _system() -> tuple[list[str], list[tuple[str, str]], list[str]]:
    folders = [f"{parent}/{name}" for parent in ("/usr", "") for name in _SYSTEM_FOLDERS]
    links = [(os.readlink(path), path) for path in folders if os.path.islink(path)]
    real = [path for path in folders if os.path.isdir(path) and not os.path.islink(path)]
    return real + [path for path in _SYSTEM_FILES if os.path.exists(path)], links, _packages("/usr")


@functools.cache
def _packages(prefix: str) -> list[str]:
    found = (path for pattern in _PACKAGE_FOLDERS for path in Path(prefix).glob(pattern))
    return sorted({str(path.resolve()) for path in found if path.is_dir()})


def lay_out(root: Path, packages: dict[str, Path], mounts: bool) -> Mounts:
    """Fill `root/opt` and say what to share. A backend without `mounts` gets links instead."""
    folders, links, hidden = _system()
    readable = [(path, path) for path in folders] + [(str(root / "opt"), "/opt")]
    prefix = Path(sys.base_prefix).resolve()
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    shared = {f"/opt/packages/{name}": path for name, path in packages.items()}
    shared["/opt/python/bin/python3"] = python
    libraries = {f"/opt/python/{path.name}": path for path in prefix.glob("lib*")}

    if not mounts:
        # A virtual environment, so that Python never looks into the hidden site-packages.
        (root / "opt/python").mkdir(parents=True)
        settings = f"home = {python.parent}\ninclude-system-site-packages = false\n"
        (root / "opt/python/pyvenv.cfg").write_text(settings)
        readable += [(str(path), inside) for inside, path in libraries.items()]
        hidden = hidden + _packages(str(prefix))
        start = f"exec {shlex.quote(f'{root}/opt/python/bin/python3')}"
    elif prefix == Path("/usr"):
        start = f"exec {shlex.quote(str(python))}"
    else:
        # Moved out of the user's home, where pyenv, conda and uv keep it.
        shared |= libraries
        inside_prefix = [path for path in _packages(str(prefix)) if path.startswith(f"{prefix}/")]
        hidden = hidden + [path.replace(str(prefix), "/opt/python", 1) for path in inside_prefix]
        start = "LD_LIBRARY_PATH=/opt/python/lib exec /opt/python/bin/python3"

    for inside, source in shared.items():
        place = root / inside.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        if not mounts:
            place.symlink_to(source)
        elif source.is_dir():
            place.mkdir()
        else:
            place.touch()
        readable.append((str(source), inside))

    (root / "opt/bin").mkdir(parents=True)
    programs = dict.fromkeys(("python", "python3"), f'{start} "$@"')
    programs["pytest"] = f'{start} -m pytest "$@"'
    programs |= dict.fromkeys(
        ("pip", "pip3"), "echo 'There is no pip here, and no network.'; exit 1"
    )
    for name, text in programs.items():
        (root / "opt/bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (root / "opt/bin" / name).chmod(0o755)
    etc = {
        "passwd": f"agent:x:{USER}:{USER}::/tmp:/bin/bash\n",
        "group": f"agent:x:{USER}:\n",
        "hosts": "127.0.0.1 localhost sandbox\n",
    }
    for name, text in etc.items():
        (root / name).write_text(text)
        readable.append((str(root / name), f"/etc/{name}"))
    for name in (*WRITABLE, "empty"):
        (root / name).mkdir()
    return Mounts(
        readable=readable,
        writable=[(str(root / name), inside) for name, inside in WRITABLE.items()],
        links=links,
        hidden=hidden,
        empty=str(root / "empty"),
        user=USER,
        hostname="sandbox",
    )
