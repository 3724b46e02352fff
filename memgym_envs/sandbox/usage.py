"""Measuring what a sandbox on this machine uses. The supervisor loads this file alone."""

import contextlib
import mmap
import os
import stat
import time
from collections.abc import Generator

NAMES = ("processes", "memory", "disk", "files", "path")
FIRST_STATUS = 100  # the supervisor exits with this plus the place of the limit in NAMES
# By name on the host. /dev/shm is a folder like the others, so that one limit holds them all.
WRITABLE = {"workspace": "/workspace", "tmp": "/tmp", "shm": "/dev/shm"}
MAX_PATH_BYTES = 1024
_PAGE = mmap.PAGESIZE
_THREADS, _RESIDENT = 17, 21  # places in /proc/PID/stat, after the name
_PRIVATE_MEMORY = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
_WORK_PER_WALK = 50  # a sandbox runs for this many times as long as its files take to count


def read(path: str) -> bytes:
    """Nothing, if the process has gone."""
    try:
        file = os.open(path, os.O_RDONLY)  # which takes half the time of open()
        try:
            return b"".join(iter(lambda: os.read(file, 1 << 16), b""))
        finally:
            os.close(file)
    except OSError:
        return b""


def listed(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def status_of(pid: int | str) -> list[bytes]:
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


if os.path.exists("/proc/thread-self/children"):

    def children(pid: int) -> list[int]:
        tasks = f"/proc/{pid}/task"
        return [int(n) for task in listed(tasks) for n in read(f"{tasks}/{task}/children").split()]

else:  # a kernel built without that list

    def children(pid: int) -> list[int]:
        pids = filter(str.isdecimal, listed("/proc"))
        return [int(n) for n in pids if status_of(n)[1:2] == [b"%d" % pid]]


def walk(root: str, relock: bool = True) -> Generator[tuple[bytes, os.stat_result], None, None]:
    """All that is in the writable folders, by path from `root`, down to the longest path allowed.

    A folder that has been locked is opened meanwhile, since it could hide any amount.
    """
    top, locked = os.fsencode(f"{root}/"), []
    waiting = [top + name.encode() for name in WRITABLE]
    needed = stat.S_IRUSR | stat.S_IXUSR | (0 if relock else stat.S_IWUSR)
    try:
        while waiting:
            folder = waiting.pop()
            with contextlib.suppress(OSError, NotImplementedError):
                if not stat.S_ISDIR(mode := os.lstat(folder).st_mode):
                    continue
                if mode & needed != needed and os.geteuid():
                    os.chmod(folder, mode | needed, follow_symlinks=False)
                    locked.append((folder, mode))
                with os.scandir(folder) as entries:
                    for entry in entries:
                        try:
                            status = entry.stat(follow_symlinks=False)
                        except OSError:
                            continue
                        yield (name := entry.path[len(top) :]), status
                        if stat.S_ISDIR(status.st_mode) and len(name) <= MAX_PATH_BYTES:
                            waiting.append(entry.path)
    finally:
        for folder, mode in reversed(locked) if relock else ():
            with contextlib.suppress(OSError, NotImplementedError):
                os.chmod(folder, mode, follow_symlinks=False)


def size_of(status: os.stat_result) -> int:
    """Holes count, as a snapshot has to hold them."""
    return max(status.st_size, status.st_blocks * 512) if stat.S_ISREG(status.st_mode) else 0


def _memory_of(pid: int) -> int:
    lines = read(f"/proc/{pid}/smaps_rollup").splitlines()
    sizes = [int(line.split()[1]) << 10 for line in lines if line.startswith(_PRIVATE_MEMORY)]
    if len(sizes) == len(_PRIVATE_MEMORY):
        return sum(sizes)
    return int(status[_RESIDENT]) * _PAGE if (status := status_of(pid)) else 0  # it may hide them


class Meter:
    """Compares the processes below a supervisor, and the files in `root`, with their limits."""

    def __init__(self, root: str, processes: int, memory: int, disk: int, files: int) -> None:
        self._root = root
        self._processes, self._memory, self._disk, self._files = processes, memory, disk, files
        self.processes: dict[int, list[bytes]] = {}
        self._free = self._free_now()
        self._room = [0, 0]  # bytes and files that can be added before a walk must find out whose
        self._seconds_to_walk, self._has_run = 0.0, False

    def passed(self, supervisor: int, seconds: float) -> str:
        """The name of a limit that is passed, or "". The sandbox has run for `seconds` more."""
        before, self.processes = self.processes, {}
        waiting = children(supervisor)
        count = len(waiting)
        while waiting and count <= self._processes:
            if status := status_of(pid := waiting.pop()):
                self.processes[pid] = status
                waiting += (found := children(pid))
                count += len(found) + max(int(status[_THREADS]) - 1, 0)
        if count > self._processes:
            return "processes"
        if self._too_much_memory():
            return "memory"
        self._has_run |= not self.processes or self.processes != before  # macOS shows none
        self._seconds_to_walk -= seconds * self._has_run
        return self.passed_on_disk() if self._walk_is_due() else ""

    def _too_much_memory(self) -> bool:
        # The quick sum counts libraries, and shared pages once for each process. The true one is
        # taken twice, since it is too high at the moment when a process starts or ends.
        if sum(int(each[_RESIDENT]) for each in self.processes.values()) * _PAGE <= self._memory:
            return False
        return all(sum(map(_memory_of, self.processes)) > self._memory for _ in range(2))

    def _free_now(self) -> tuple[int, int]:
        try:
            found = os.statvfs(self._root)
        except OSError:
            return 0, 0
        return found.f_bfree * found.f_frsize, found.f_ffree

    def _walk_is_due(self) -> bool:
        """The whole file system's free space is quick to read, and shows a runaway at once."""
        before, self._free = self._free, self._free_now()
        for kind in (0, 1):
            self._room[kind] -= max(before[kind] - self._free[kind], 0)
        return self._seconds_to_walk < 0 or min(self._room) < 0

    def passed_on_disk(self) -> str:
        started = time.thread_time()
        size, count = self._deleted_but_open(), 0
        with contextlib.closing(walk(self._root)) as found:
            for name, status in found:
                size += size_of(status)
                count += 1
                if len(name) > MAX_PATH_BYTES:
                    return "path"
                if count > self._files:
                    return "files"
        self._room, self._has_run = [self._disk - size, self._files - count], False
        self._seconds_to_walk = _WORK_PER_WALK * (time.thread_time() - started)
        return "disk" if size > self._disk else ""

    def _deleted_but_open(self) -> int:
        sizes = {}
        for pid in self.processes:
            for number in listed(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if not (status := os.stat(f"/proc/{pid}/fd/{number}")).st_nlink:
                        sizes[status.st_dev, status.st_ino] = size_of(status)
        return sum(sizes.values())
