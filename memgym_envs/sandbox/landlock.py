"""Script: `landlock.py PLAN COMMAND...` confines a command where namespaces are forbidden.

Landlock guards the contents of files. A seccomp filter covers what it leaves open: sockets,
file metadata, and signals on older kernels. PLAN is a `layout.Mounts` as JSON.
"""

import ctypes
import errno
import json
import os
import struct
import sys
from collections.abc import Iterator
from typing import Any

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE = 1, 2, 4, 8, 1 << 14
MAKE_DEVICES = 1 << 6 | 1 << 11
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
SCOPE_SOCKETS_AND_SIGNALS = 3
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 22, 38

# Audit code, and the column of system call numbers below.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
Calls = dict[str, tuple[int, int | None]]
# fmt: off
REFUSED: Calls = {
    "socket": (41, 198), "connect": (42, 203), "io_uring_setup": (425, 425),
    "truncate": (76, 45),
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195),
    "semget": (64, 190), "semop": (65, 193), "semctl": (66, 191), "semtimedop": (220, 192),
    "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188), "msgctl": (71, 187),
    "mq_open": (240, 180), "mq_unlink": (241, 181), "setpriority": (141, 140),
    "file_setattr": (469, 469),
}
# These report success and do nothing, because git, cp and touch stop when they fail.
IGNORED: Calls = {
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
}
SIGNALS: Calls = {
    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131), "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240), "pidfd_send_signal": (424, 424),
}
# Allowed only where (argument & mask) == value.
NARROWED = {
    "prlimit64, on itself": ((302, 261), 0, 0xFFFFFFFF, 0),
    "socketpair, as a stream": ((53, 199), 1, 0xF, 1),
}
# fmt: on
LOAD, AND, JUMP_EQUAL, JUMP_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, what: str) -> int:
    if result < 0:
        raise OSError(f"{what}: {os.strerror(ctypes.get_errno())}")
    return result


def read_rules(path: str, hidden: list[str]) -> Iterator[tuple[str, int]]:
    """Landlock can only grant, so a folder that holds a hidden one is granted child by child."""
    if path in hidden:
        return
    if not any(other.startswith(path + "/") for other in hidden):
        yield path, EXECUTE | READ_FILE | READ_DIR
        return
    yield path, READ_DIR
    for entry in os.scandir(path):
        if not entry.is_symlink():
            yield from read_rules(entry.path, hidden)


def restrict_files(plan: dict[str, Any], version: int) -> None:
    handled = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
    settings = struct.pack("3Q", handled, 0, SCOPE_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = checked(libc.syscall(CREATE_RULESET, settings, ctypes.c_size_t(24), 0), "ruleset")
    hidden = [os.path.realpath(path) for path in plan["hidden"]]
    rules = [(source, handled & ~MAKE_DEVICES) for source, _ in plan["writable"]]
    rules += [(f"/dev/{name}", FILE_RIGHTS) for name in ("null", "zero", "random", "urandom")]
    for source, _ in plan["readable"]:
        rules += read_rules(os.path.realpath(source), hidden)
    for path, rights in rules:
        descriptor = os.open(path, os.O_PATH)
        allowed = rights & (handled if os.path.isdir(path) else handled & FILE_RIGHTS)
        rule = struct.pack("=Qi", allowed, descriptor)
        checked(libc.syscall(ADD_RULE, ruleset, 1, rule, 0), f"rule for {path}")
        os.close(descriptor)
    checked(libc.syscall(RESTRICT_SELF, ruleset, 0), "restrict_self")
    os.close(ruleset)


def restrict_calls(version: int) -> None:
    machine = os.uname().machine
    if machine not in MACHINES:
        raise OSError(f"no system call table for {machine}")
    audit_code, column = MACHINES[machine]
    refuse = (RETURN, 0, 0, FAIL_WITH | errno.EPERM)
    program = [(LOAD, 0, 0, 4), (JUMP_EQUAL, 1, 0, audit_code), refuse]
    program += [(LOAD, 0, 0, 0), (JUMP_AT_LEAST, 0, 1, 1 << 30), refuse]  # the x32 numbering
    refused = REFUSED if version >= 6 else REFUSED | SIGNALS
    for calls, verdict in ((refused, refuse), (IGNORED, (RETURN, 0, 0, FAIL_WITH))):
        for numbers in calls.values():
            if (number := numbers[column]) is not None:
                program += [(JUMP_EQUAL, 0, 1, number), verdict]
    for pair, argument, mask, value in NARROWED.values():
        program += [(JUMP_EQUAL, 0, 5, pair[column]), (LOAD, 0, 0, 16 + 8 * argument)]
        program += [(AND, 0, 0, mask), (JUMP_EQUAL, 1, 0, value), refuse, (RETURN, 0, 0, ALLOW)]
    program.append((RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    checked(libc.prctl(PR_SET_SECCOMP, 2, header, 0, 0), "seccomp")


def confine(plan: dict[str, Any]) -> None:
    version = checked(libc.syscall(CREATE_RULESET, None, ctypes.c_size_t(0), 1), "Landlock")
    checked(libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs")
    restrict_files(plan, version)
    restrict_calls(version)
    # With no_new_privs set, root does not get its capabilities back at the next exec.
    checked(libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)), "capset")


if __name__ == "__main__":
    try:
        confine(json.loads(sys.argv[1]))
    except OSError as error:
        sys.exit(str(error))
    os.execve(sys.argv[2], sys.argv[2:], {})
