"""Reading and writing a sandbox's files from the host, without ever following its links."""

import itertools
import os
import stat
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from memgym_envs.sandbox import usage
from memgym_envs.sandbox.limits import SandboxLimits, Written, surplus

FILE_TIME_NS = 1_700_000_000 * 10**9

Signature = tuple[int, int, int, int]


@dataclass(frozen=True)
class Node:
    """A file with its contents, a link with its target, or a folder."""

    mode: int
    time_ns: int
    data: bytes


def write_files(root: Path, files: Mapping[str, bytes]) -> None:
    """Write in name order and with one time, so that no file stands out as the edited one."""
    folders = {os.path.dirname(name) for name in files}
    for folder in sorted(folders):
        os.makedirs(f"{root}/{folder}", exist_ok=True)
    for name, data in sorted(files.items()):
        mode = 0o755 if data.startswith(b"#!") else 0o644
        descriptor = os.open(f"{root}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.utime(descriptor, ns=(FILE_TIME_NS, FILE_TIME_NS))


def scan(root: Path) -> dict[str, Signature]:
    """Every path that the agent can write, with a value that changes when the path does."""
    return {
        os.fsdecode(name): (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for name, status in usage.walk(str(root))
        if len(name) <= usage.MAX_PATH_BYTES
    }


def extent(root: Path) -> tuple[int, int]:
    """The size and the number of its files."""
    sizes = [usage.size_of(status) for _, status in usage.walk(str(root))]
    return sum(sizes), len(sizes)


def make_room(
    root: Path, first: Mapping[str, Signature], allowed: tuple[int, int], limits: SandboxLimits
) -> None:
    """Get a tree in which nothing is running back within its limits, which leave out `allowed`."""
    written, size = [], -allowed[0]
    for name, status in usage.walk(str(root), relock=False):
        if len(name) > usage.MAX_PATH_BYTES:
            _discard(root / os.fsdecode(name))
            continue
        size += (growth := usage.size_of(status))
        if was := first.get(os.fsdecode(name)):
            growth = max(min(growth, status.st_size - was[1]), 0)
        written.append(Written(name, growth, status.st_ctime, not was))
    count = len(written) - allowed[1]
    for name in surplus(written, size, count, limits):
        _discard(root / os.fsdecode(name))


def _discard(path: Path) -> None:
    try:
        (os.rmdir if stat.S_ISDIR(path.lstat().st_mode) else os.unlink)(path)
    except OSError:
        remove(path)  # which is slower


def read_node(root: Path, name: str, most: int) -> Node | None:
    """What is at this path. None if it is missing, unreadable, special, behind a link, or over
    `most` bytes."""
    *folders, leaf = name.split("/")
    parent = os.open("/", os.O_RDONLY)
    try:
        for folder in (str(root), *folders):
            child = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
            parent = child
        status = os.lstat(leaf, dir_fd=parent)
        if stat.S_ISLNK(status.st_mode):
            data = os.fsencode(os.readlink(leaf, dir_fd=parent))
        elif stat.S_ISREG(status.st_mode) and status.st_size <= most:
            with open(os.open(leaf, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
                data = file.read(status.st_size) or b""
        elif stat.S_ISDIR(status.st_mode):
            data = b""
        else:
            return None
        return Node(status.st_mode, status.st_mtime_ns, data)
    except OSError:
        return None
    finally:
        os.close(parent)


def apply_changes(root: Path, changes: Mapping[str, Node | None]) -> None:
    """Replay changes on a tree in which nothing is running. None deletes a path."""
    not_folders: set[str] = set()
    made = []
    for name, node in sorted(changes.items()):
        if not not_folders.isdisjoint(itertools.accumulate(name.split("/"), "{}/{}".format)):
            continue  # its folder was deleted, or replaced by a file or a link
        path = root / name
        if not (keeps_folder := node is not None and stat.S_ISDIR(node.mode)):
            not_folders.add(name)
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.is_dir() and not keeps_folder:
            remove(path)
        if node is None:
            continue
        if stat.S_ISLNK(node.mode):
            path.symlink_to(os.fsdecode(node.data))
            continue
        if keeps_folder:
            path.mkdir(exist_ok=True)
        else:
            path.write_bytes(node.data)
        made.append((path, node))
    for path, node in reversed(made):  # children first, because a folder's mode may lock them in
        os.utime(path, ns=(node.time_ns, node.time_ns))
        os.chmod(path, node.mode & 0o777)


def remove(path: Path) -> None:
    """Unlike shutil.rmtree, this copes with locked folders and any depth."""
    command = 'rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }'
    subprocess.run(["/bin/sh", "-c", command, path], stderr=subprocess.DEVNULL, check=False)
