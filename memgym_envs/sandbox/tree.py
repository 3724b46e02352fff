"""Reading and writing a sandbox's files from the host, without ever following its links."""

import os
import stat
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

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


def scan(root: Path, folders: tuple[str, ...]) -> dict[str, Signature]:
    """Every readable path under `folders`, with a value that changes when the path does."""
    found: dict[str, Signature] = {}
    waiting = list(folders)
    while waiting:
        folder = waiting.pop()
        try:
            for entry in list(os.scandir(f"{root}/{folder}")):
                name, status = f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                found[name] = status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                if stat.S_ISDIR(status.st_mode):
                    waiting.append(name)
        except OSError:  # locked by the agent, gone meanwhile, or nested past the kernel's limit
            continue
    return found


def read_node(root: Path, name: str) -> Node | None:
    """What is at this path. None if it is missing, unreadable, special, or behind a link."""
    *folders, leaf = name.split("/")
    parent = os.open(root, os.O_RDONLY)
    try:
        for folder in folders:
            child = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
            parent = child
        status = os.lstat(leaf, dir_fd=parent)
        if stat.S_ISLNK(status.st_mode):
            data = os.fsencode(os.readlink(leaf, dir_fd=parent))
        elif stat.S_ISREG(status.st_mode):
            with open(os.open(leaf, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
                data = file.read() or b""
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
    for name, node in sorted(changes.items()):
        path = root / name
        if path.parent.resolve() != path.parent or not path.parent.is_dir():
            continue  # its folder was deleted, or replaced by a file or a link
        keeps_folder = node is not None and stat.S_ISDIR(node.mode)
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.is_dir() and not keeps_folder:
            remove(path)
        if node is None:
            continue
        if keeps_folder:
            path.mkdir(exist_ok=True)
        elif stat.S_ISLNK(node.mode):
            path.symlink_to(os.fsdecode(node.data))
        else:
            path.write_bytes(node.data)
    # Children first, because a folder's mode may lock them in.
    for name, node in sorted(changes.items(), reverse=True):
        if node is not None and (root / name).resolve() == root / name:
            os.utime(root / name, ns=(node.time_ns, node.time_ns))
            os.chmod(root / name, node.mode & 0o777)


def remove(path: Path) -> None:
    """Unlike shutil.rmtree, this copes with locked folders and any depth."""
    command = 'rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }'
    subprocess.run(["/bin/sh", "-c", command, path], stderr=subprocess.DEVNULL, check=False)
