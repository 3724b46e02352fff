"""Script: `supervise.py ROOT COMMAND...` runs a sandbox and outlives every process in it.

SIGTERM ends the sandbox. So does the death of its owner, seen as a hang-up on standard input;
the sandbox's files in ROOT are then removed too, since nobody else is left to do it.
"""

import contextlib
import ctypes
import os
import resource
import select
import signal
import sys

PR_SET_CHILD_SUBREAPER = 36
ADDR_NO_RANDOMIZE = 0x40000
LIMITS = {
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_FSIZE: 256 << 20,
    resource.RLIMIT_DATA: 4 << 30,
}


def become(command: list[str]) -> None:
    os.setsid()
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    for kind, wanted in LIMITS.items():
        hard = resource.getrlimit(kind)[1]
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError):  # macOS refuses a limit on data
            resource.setrlimit(kind, (limit, limit))
    os.execv(command[0], command)


def children() -> list[int]:
    found = []
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        with (
            contextlib.suppress(OSError, ValueError),
            open(f"/proc/{int(name)}/stat", "rb") as file,
        ):
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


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
            doomed = children()


def main(root: str, command: list[str]) -> None:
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
        become(command)

    poller = select.poll()
    poller.register(0, select.POLLHUP)
    poller.register(woken, select.POLLIN)
    running = True
    while running and 0 not in dict(poller.poll()):
        running = signal.SIGTERM not in os.read(woken, 4096)
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitpid(-1, os.WNOHANG)[0]:
                running = running and ended != child

    end_everything(child)
    if 0 in dict(poller.poll(0)):
        os.execv("/bin/sh", ["sh", "-c", 'chmod -R u+rwx "$0"; rm -rf "$0"', root])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
