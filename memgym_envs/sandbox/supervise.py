"""Script: `supervise.py ROOT SETTINGS COMMAND...` runs a sandbox and outlives every process in it.

SIGTERM ends the sandbox, and so does passing a limit. So does the death of its owner, seen as a
hang-up on standard input; the sandbox's files in ROOT are then removed too, since nobody else is
left to do it. SETTINGS are numbers: a pipe on which the owner says whether anything is running,
the most bytes in one file, and the limits that a `Meter` takes.
"""

import contextlib
import ctypes
import os
import resource
import select
import signal
import sys
import time

sys.path.append(os.path.dirname(__file__))  # importing the whole package would take a second

import usage  # type: ignore[import-not-found]

PR_SET_CHILD_SUBREAPER = 36
ADDR_NO_RANDOMIZE = 0x40000
# Seconds between measurements: of processes that work, of ones that wait, and of an idle shell.
WORKING, WAITING, IDLE = 0.05, 0.25, 10.0
SPARE_PROCESSES = 2048


def become(command: list[str], file_bytes: int, memory: int) -> None:
    os.setsid()
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_FSIZE: file_bytes,
        resource.RLIMIT_DATA: max(2 * memory, 4 << 30),  # this counts what is never touched, too
    }
    for kind, wanted in limits.items():
        hard = resource.getrlimit(kind)[1]
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError):  # macOS refuses a limit on data
            resource.setrlimit(kind, (limit, limit))
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")  # a machine that runs out of memory ends these first
    os.execv(command[0], command)


def cap_forks(pids: list[int], allowed: int) -> None:
    """Have the kernel hold a storm of forks that keeps this process from running.

    It may count all of the user's processes, so the cap follows the number on the machine.
    """
    if not pids or not os.getuid():
        return
    running = int(usage.read("/proc/loadavg").partition(b"/")[2].split()[0])
    cap = running + allowed + SPARE_PROCESSES
    usual, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    for pid in pids:
        with contextlib.suppress(OSError):  # it has gone, or has lowered its own cap
            resource.prlimit(pid, resource.RLIMIT_NPROC, (usual if 0 < usual < cap else cap, hard))


def end_everything(child: int) -> None:
    """Orphans become this process's children, so killing those again and again reaches them all."""
    doomed = [-child]
    with contextlib.suppress(ChildProcessError):
        while True:
            for target in doomed:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(target, signal.SIGKILL)
            select.select([], [], [], 0.002)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            # A whole group at once, or a chain of forks would always be a step ahead.
            orphans = usage.children(os.getpid())
            doomed = [*{-os.getpgid(pid) for pid in orphans} - {-os.getpgrp()}, *orphans]


def watch(child: int, woken: int, activity: int, meter: usage.Meter, processes: int) -> str:
    """Returns when the sandbox is to end, with the name of the limit that it passed, if any."""
    poller = select.poll()
    poller.register(0, select.POLLHUP)
    poller.register(woken, select.POLLIN)
    poller.register(activity, select.POLLIN)
    busy, pause, last, capped = False, IDLE, time.monotonic(), 0.0
    while True:
        ready = dict(poller.poll(max(last + pause - time.monotonic(), 0) * 1000))
        if 0 in ready or (woken in ready and signal.SIGTERM in os.read(woken, 4096)):
            return ""
        with contextlib.suppress(ChildProcessError):
            while woken in ready and (ended := os.waitpid(-1, os.WNOHANG)[0]):
                if ended == child:
                    return ""
        if activity in ready:
            if not (said := os.read(activity, 4096)):
                poller.unregister(activity)
            if not busy:  # after a rest, the cap on forks is renewed at once
                last = (now := time.monotonic()) - (WORKING if now > capped + 1 else 0)
            busy = said.endswith(b"1")
            pause = WORKING if busy else IDLE
        if (now := time.monotonic()) >= last + pause:
            before = meter.processes
            if passed := meter.passed(os.getpid(), now - last):
                return str(passed)
            if busy:
                cap_forks(list(meter.processes), processes)
                capped = now
            last = time.monotonic()
            pause = WORKING if meter.processes != before else WAITING if busy else IDLE


def main(root: str, settings: str, command: list[str]) -> None:
    activity, file_bytes, processes, memory, disk, files = map(int, settings.split())
    os.set_inheritable(activity, False)
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        libc.personality(ADDR_NO_RANDOMIZE)  # where allowed, sets of objects keep their order
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    child = os.fork()
    if child == 0:
        become(command, file_bytes, memory)
    # The kernel caps no forks of root's, but lets root run ahead of them.
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, -20)

    meter = usage.Meter(root, processes, memory, disk, files)
    try:
        passed = watch(child, woken, activity, meter, processes)
    finally:
        end_everything(child)
    poller = select.poll()
    poller.register(0, select.POLLHUP)
    if poller.poll(0):
        os.nice(20)
        os.execv("/bin/sh", ["sh", "-c", 'chmod -R u+rwx "$0"; rm -rf "$0"', root])
    sys.exit(usage.FIRST_STATUS + usage.NAMES.index(passed) if passed else 0)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
