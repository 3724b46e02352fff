"""Holding a container to its limits: the kernel keeps two, and a thread here keeps the disk's."""

import contextlib
import re
import threading
import time
from collections.abc import Iterator, Mapping

from memgym_envs.sandbox import engine
from memgym_envs.sandbox.limits import SandboxLimits, Written, surplus
from memgym_envs.sandbox.shell import START_SECONDS, SandboxError
from memgym_envs.sandbox.streams import ScriptFailed, Stream, execute

# Process 1. It ends the container when its owner's socket closes, as that does however the owner
# dies. At each line it reports, and at one that is not empty it first kills every other process.
# It starts no process for that, so it works when none is left to start, or no program.
KEEPER = r"""
trap '' HUP INT QUIT ABRT USR1 USR2 PIPE ALRM TERM; exec 2>/dev/null; cd /sys/fs/cgroup
first="$(date +%s.%N) $(stat -f -c %d /)"
while read -r order; do
    [ "$order" ] && kill -9 -1
    read -r _ forks < pids.events || read -r _ forks < pids/pids.events
    kills=; read -rd '' kills < memory.events
    [ "$kills" ] || read -rd '' kills < memory/memory.oom_control
    [[ $kills =~ oom_kill\ ([0-9]+) ]]; set -- /proc/[0-9]*
    echo "report $# ${forks:-0} ${BASH_REMATCH[1]:-0} $first"
done
"""
_REPORT = re.compile(rb"report (\d{1,9}) (\d{1,20}) (\d{1,20}) ([\d.]{0,30}) (\d{0,20})\n")
_SURVEY = (
    "stat -f -c %d /; find -L /proc/[0-9]*/fd -maxdepth 1 -type f -links 0 "
    "-printf '%D:%i %s\\n' 2>/dev/null || true"
)
_WRITTEN = "find / -xdev -mindepth 1 -newerct @{} -printf '%y %s %C@ %p\\0' 2>/dev/null || true"
_ENTRY = re.compile(rb"(\w) (\d{1,20}) (\d{1,20}\.\d+) ([^\0]+)\0")
_TICK, _BACKGROUND_TICK = 0.25, 1.0
_WORK_PER_MEASUREMENT = 50  # a container runs for this many times as long as measuring it takes
_COMMAND_PER_MEASUREMENT = 10  # after a command this many times as long, nobody notices one


class _Paced:
    """Says when a slow measurement is due."""

    def __init__(self, usual: float, longest: float) -> None:
        self._takes, self._longest, self._waited = usual, longest, 0.0

    def is_due(self, waited: float, command: float) -> bool:
        self._waited += waited
        overdue = self._waited > _WORK_PER_MEASUREMENT * self._takes
        return overdue or command > _COMMAND_PER_MEASUREMENT * self._takes

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:  # a crowded container makes it slow, and is no reason to look away for long
            self._takes, self._waited = min(time.monotonic() - started, self._longest), 0.0


class LimitMonitor:
    """Kills all in a container that passes a limit, and then holds the limit's name in `passed`.

    With `strict`, it does so too when the kernel refuses a fork or kills for memory.
    """

    def __init__(self, container: str, keeper: Stream, limits: SandboxLimits, strict: bool) -> None:
        self._container, self._keeper, self._limits = container, keeper, limits
        self._strict = strict
        self.passed = ""
        self._lock, self._wake = threading.RLock(), threading.Event()
        self._running, self._closed = 0, False
        self._refusals = (0, 0)
        self._processes, self._born, self._free_files = 0, "", 0
        self._room = limits.files
        self._deleted_but_open = 0
        self._since = time.monotonic()
        self._sizes, self._surveys = _Paced(0.005, 0.2), _Paced(0.05, 0.1)
        self._counts = _Paced(0.2, 10.0)
        threading.Thread(target=self._keep_watch, name="sandbox limits", daemon=True).start()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """While a command or a script runs. Jobs that it leaves behind are watched after that."""
        if not self._wake.is_set():
            self._since = time.monotonic()
        self._running += 1
        self._wake.set()
        try:
            yield
        finally:
            self._running -= 1

    def _keep_watch(self) -> None:
        while self._wake.wait() and not self._closed:
            time.sleep(_TICK if self._running else _BACKGROUND_TICK)
            self._wake.clear()
            with contextlib.suppress(SandboxError):  # its user finds that out too
                self.check()
            if self._running or self._processes > 2 or self._closed:  # the keeper and the shell
                self._wake.set()

    def check(self, command_seconds: float = 0.0, is_full: bool = False) -> None:
        """`is_full` says that a file has reached its own limit."""
        with self._lock:
            if self._closed or self.passed:
                return
            refused = self._ask()
            passed = refused if self._strict else ""
            if passed := passed or self._passed_on_disk(command_seconds, is_full):
                self.passed = passed
                self.kill_all()

    def _ask(self, order: bytes = b"") -> str:
        """Which of the kernel's limits has been reached since the last time."""
        self._keeper.send(order + b"\n")
        heard, deadline = b"", time.monotonic() + START_SECONDS
        while not (report := _REPORT.search(heard)):
            parts = self._keeper.read(deadline - time.monotonic())
            if parts is None or time.monotonic() > deadline:
                self._processes = 0
                raise SandboxError("The container has stopped.")
            heard = heard[-200:] + parts[0]
        self._processes = int(report[1])
        if not self._born:
            self._born, self._free_files = report[4].decode(), int(report[5] or 0)
        before, self._refusals = self._refusals, (int(report[2]), int(report[3]))
        if self._refusals[1] > before[1]:
            return "memory"
        return "processes" if self._refusals[0] > before[0] else ""

    def kill_all(self) -> None:
        with self._lock:
            for _ in range(1000):
                self._ask(b"kill")
                if self._processes == 1:
                    break
                time.sleep(0.01)
            self._deleted_but_open = 0

    def _passed_on_disk(self, command_seconds: float, is_full: bool) -> str:
        before, self._since = self._since, time.monotonic()
        seconds = (self._since - before, command_seconds)
        if self._surveys.is_due(*seconds):
            with self._surveys.measuring(), contextlib.suppress(SandboxError):
                self._survey()  # which fails where no process is left to start
        # Counting takes seconds in a large image. It is brought forward when the disk fills.
        if self._counts.is_due(*seconds) or self._room < 0:
            with self._counts.measuring(), contextlib.suppress(SandboxError):
                self._room = self._limits.files - len(self._written({}))
                if self._room < 0:
                    return "files"
        if self._sizes.is_due(*seconds) or is_full:
            with self._sizes.measuring():
                size = engine.written_bytes(self._container) + self._deleted_but_open
            if size > self._limits.disk_bytes:
                return "disk"
        return ""

    def _survey(self) -> None:
        """Finds what the engine's figure leaves out: nameless open files, and free inodes."""
        found = execute(self._container, _SURVEY, timeout=START_SECONDS)
        sizes = dict(re.findall(rb"(?m)^(\d+:\d+) (\d{1,20})$", found))
        self._deleted_but_open = sum(map(int, sizes.values()))
        if free := re.match(rb"\d{1,20}", found):
            self._room -= max(self._free_files - int(free[0]), 0)
            self._free_files = int(free[0])

    def _written(self, first: Mapping[bytes, int]) -> list[Written]:
        found = _ENTRY.findall(execute(self._container, _WRITTEN.format(self._born)))
        written = []
        for kind, size, changed, path in found:
            growth = max(int(size) - first.get(path, 0), 0) if kind == b"f" else 0
            written.append(Written(path, growth, float(changed), path not in first))
        return written

    def make_room(self, first: Mapping[bytes, int]) -> None:
        """Get back within the limits, once nothing runs. `first` has the old files' sizes."""
        with self._lock:
            if self.passed in ("disk", "files"):
                written, size = self._written(first), engine.written_bytes(self._container)
                removed = surplus(written, size, len(written), self._limits)
                with contextlib.suppress(ScriptFailed):  # a folder that holds the image's files
                    execute(self._container, "xargs -0r rm -df --", b"\0".join(removed))
                self._room = self._limits.files - len(self._written(first))
                if (
                    self._room < 0
                    or engine.written_bytes(self._container) > self._limits.disk_bytes
                ):
                    raise SandboxError("Its files are over the limit, and cannot be removed.")
            self.passed = ""

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._keeper.close()
