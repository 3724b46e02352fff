"""Script: `namespaces.py PLAN COMMAND...` does bubblewrap's job with system calls alone.

PLAN is a `layout.Mounts` as JSON. Needs Linux 5.12 and unprivileged user namespaces.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import struct
import sys
from typing import Any

NEW_NAMESPACES = 0x7C020000  # mount, UTS, IPC, user, PID and network
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_BIND, MS_MOVE, MS_REC, MS_PRIVATE = 1 << 12, 1 << 13, 1 << 14, 1 << 18
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE = 442, -100, 0x8000
PR_SET_NO_NEW_PRIVS = 38
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
DEVICES = ("null", "zero", "full", "random", "urandom")

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, what: str) -> None:
    if result < 0:
        sys.exit(f"{what}: {os.strerror(ctypes.get_errno())}")


def mount(source: str, target: str, kind: str = "", flags: int = MS_BIND | MS_REC) -> None:
    names = (os.fsencode(name) for name in (source, target, kind))
    check(libc.mount(*names, ctypes.c_ulong(flags), None), f"mount {target}")


def make_mount_point(path: str, is_folder: bool) -> None:
    os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
    if not os.path.exists(path):
        os.close(os.open(path, os.O_CREAT))


def enter_namespaces(user: int) -> None:
    uid, gid = os.geteuid(), os.getegid()
    check(libc.unshare(NEW_NAMESPACES), "unshare")
    maps = {"setgroups": "deny", "uid_map": f"{user} {uid} 1", "gid_map": f"{user} {gid} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    # In a further one, a command could mount a file system that no limit sees.
    with contextlib.suppress(OSError), open("/proc/sys/user/max_user_namespaces", "w") as file:
        file.write("0")
    if child := os.fork():  # only a child is inside the new PID namespace
        sys.exit(os.waitpid(child, 0)[1] != 0)


def build_root(plan: dict[str, Any]) -> None:
    root = plan["empty"]
    mount("", "/", flags=MS_REC | MS_PRIVATE)
    mount("tmpfs", root, "tmpfs", MS_NOSUID)
    devices = [(f"/dev/{name}",) * 2 for name in DEVICES]
    for source, target in plan["readable"] + devices:
        make_mount_point(root + target, os.path.isdir(source))
        mount(source, root + target)
    for target in plan["hidden"]:
        mount("tmpfs", root + target, "tmpfs", MS_NOSUID)
    streams = [(f"/proc/self/fd/{n}", f"/dev/std{s}") for n, s in enumerate(("in", "out", "err"))]
    for source, target in [*plan["links"], *streams, ("/proc/self/fd", "/dev/fd")]:
        os.symlink(source, root + target)
    for target in ("/proc", *(target for _, target in plan["writable"])):
        make_mount_point(root + target, is_folder=True)

    read_only = struct.pack("4Q", MS_RDONLY | MS_NOSUID, 0, 0, 0)
    arguments = (AT_FDCWD, os.fsencode(root), AT_RECURSIVE, read_only, ctypes.c_size_t(32))
    check(libc.syscall(SYS_MOUNT_SETATTR, *arguments), "mount_setattr (needs Linux 5.12)")
    for source, target in plan["writable"]:
        mount(source, root + target)
    mount("proc", root + "/proc", "proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)
    os.chdir(root)
    mount(".", "/", flags=MS_MOVE)
    os.chroot(".")


def main(plan: dict[str, Any], command: list[str]) -> None:
    enter_namespaces(plan["user"])
    build_root(plan)
    hostname = plan["hostname"].encode()
    check(libc.sethostname(hostname, len(hostname)), "sethostname")
    socket = libc.socket(2, 2, 0)  # test suites often talk to themselves over loopback
    fcntl.ioctl(socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.close(socket)
    check(libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs")
    os.execve(command[0], command, {})  # the user is not 0 here, so this drops every capability


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]), sys.argv[2:])
    except OSError as error:
        sys.exit(str(error))
