"""How much a sandbox may use, and which files go when it has written too much."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from memgym_envs.sandbox.usage import MAX_PATH_BYTES

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(|k|m|g|t)(?:i?b)?")
_SHARE_KEPT = 0.9  # the rest is room to go on working in


@dataclass(frozen=True)
class SandboxLimits:
    """For all of a sandbox's processes together. Its first files count towards none of them."""

    memory: str | int = "2g"
    processes: int = 200
    disk: str | int = "512m"
    files: int = 20_000

    def __post_init__(self) -> None:
        for name, size in (("memory_limit", self.memory), ("disk_limit", self.disk)):
            if not 1 << 20 <= _bytes(size) <= 1 << 50:
                raise ValueError(f'{name} is a size of 1m or more, such as "2g", not {size!r}.')
        for name, count in (("process_limit", self.processes), ("file_limit", self.files)):
            if not isinstance(count, int) or count < 10:
                raise ValueError(f"{name} is a whole number of 10 or more, not {count!r}.")

    @property
    def memory_bytes(self) -> int:
        return _bytes(self.memory)

    @property
    def disk_bytes(self) -> int:
        return _bytes(self.disk)

    @property
    def file_bytes(self) -> int:
        """For one file. It is over the disk's limit, so that the agent is told of that one."""
        return self.disk_bytes + (1 << 20)

    def describe(self, passed: str, cleared: bool = True) -> str:
        """What the agent is told of the limit of this name."""
        limit, removed = {
            "processes": (f"{self.processes} processes and threads", ""),
            "memory": (f"{self.memory_bytes >> 20} MiB of memory", ""),
            "disk": (f"{self.disk_bytes >> 20} MiB of disk", "largest"),
            "files": (f"{self.files} new files", "newest"),
            "path": (f"{MAX_PATH_BYTES} bytes in a path", "deepest"),
        }[passed]
        text = f"passed its limit of {limit}, so its processes were stopped."
        return f"{text} The {removed} files were removed." if removed and cleared else text


def _bytes(size: object) -> int:
    found = _SIZE.fullmatch(str(size).lower())
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")) if found else 0


class Written(NamedTuple):
    """A file, link or folder that the agent has made or changed."""

    path: bytes
    size: int  # beyond what it had at first, so that an edited source file is never the largest
    time: float
    is_new: bool


def surplus(
    written: Iterable[Written], size: int, count: int, limits: SandboxLimits
) -> list[bytes]:
    """What to remove, in order, from a sandbox that has grown by `size` bytes and `count` files."""
    kept, removed = sorted(written, key=lambda each: each.size), []
    if size > limits.disk_bytes:
        while kept and kept[-1].size and size > _SHARE_KEPT * limits.disk_bytes:
            removed.append(largest := kept.pop())
            size -= largest.size
    if count > limits.files:
        # A folder is as old as the oldest thing in it, and so goes only once it is empty.
        times: dict[bytes, float] = {}
        for each in sorted(kept, key=lambda each: -len(each.path)):
            parent = each.path.rpartition(b"/")[0]
            times[each.path] = min(each.time, times.get(each.path, each.time))
            times[parent] = min(times[each.path], times.get(parent, times[each.path]))
        new = [each for each in kept if each.is_new]
        new.sort(key=lambda each: (-times[each.path], -len(each.path)))
        removed += new[: count - int(_SHARE_KEPT * limits.files)]
    return [each.path for each in removed]
