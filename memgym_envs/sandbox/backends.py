"""The ways to confine a command, and which of them work on this machine."""

import functools
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from memgym_envs.sandbox.layout import Mounts, lay_out
from memgym_envs.sandbox.shell import SandboxError, script

BACKENDS = ("bubblewrap", "namespaces", "landlock")  # strongest first
WITH_MOUNTS = ("bubblewrap", "namespaces")


def launcher(backend: str, plan: Mounts) -> list[str]:
    """The words to put before a command so that it runs confined."""
    if backend == "none":
        return []
    if backend != "bubblewrap":
        return [*script(backend), json.dumps(plan)]
    words = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user", "--as-pid-1"]
    words += ["--cap-drop", "ALL", "--hostname", plan["hostname"]]
    words += ["--uid", str(plan["user"]), "--gid", str(plan["user"])]
    words += [*_no_nesting(words[0]), "--proc", "/proc", "--dev", "/dev"]
    for flag, pairs in (
        ("--ro-bind", plan["readable"]),
        ("--bind", plan["writable"]),
        ("--symlink", plan["links"]),
    ):
        words += [word for pair in pairs for word in (flag, *pair)]
    for path in plan["hidden"]:
        words += ["--tmpfs", path, "--remount-ro", path]
    return [*words, "--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]


@functools.cache
def _no_nesting(bwrap: str) -> list[str]:
    """In a further user namespace, a command could mount a file system that no limit sees."""
    usage = subprocess.run([bwrap, "--help"], capture_output=True, check=False).stdout
    return ["--disable-userns"] if b"--disable-userns" in usage else []  # new in 0.8


@functools.cache
def probe(backend: str) -> str:
    """Why this backend cannot run Python here, or "" where it can."""
    if sys.platform != "linux":
        return "needs Linux"
    if backend == "bubblewrap" and not shutil.which("bwrap"):
        return "not installed"
    with tempfile.TemporaryDirectory(prefix="memgym-") as root:
        mounts = backend in WITH_MOUNTS
        plan = lay_out(Path(root), {}, mounts)
        python = ("" if mounts else root) + "/opt/bin/python"
        command = [*launcher(backend, plan), "/bin/bash", "-c", '"$0" -S -c ""', python]
        try:
            done = subprocess.run(command, capture_output=True, env={}, timeout=30, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            return type(error).__name__
    reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (reason or f"exit status {done.returncode}") if done.returncode else ""


def remedy(backend: str) -> str:
    """What would let a backend that failed its probe start."""
    if sys.platform != "linux":
        return "use Linux, in a virtual machine if need be"
    if backend == "bubblewrap" and not shutil.which("bwrap"):
        return "sudo apt install bubblewrap"
    if backend == "landlock":
        return "boot Linux 5.13 or later with landlock in its lsm= option"
    setting = "user.max_user_namespaces=15000"
    if Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").exists():
        setting = "kernel.apparmor_restrict_unprivileged_userns=0"
    return f"allow user namespaces; outside a container: sudo sysctl {setting}"


def check_name(backend: str) -> None:
    if backend not in ("auto", *BACKENDS, "none"):
        raise ValueError(f"Unknown sandbox {backend!r}. Use auto, {', '.join(BACKENDS)} or none.")


def choose_backend(wanted: str = "auto") -> str:
    """The backend to use. `auto` takes the strongest that works, and never `none`."""
    check_name(wanted)
    if wanted == "none":
        return wanted
    candidates = BACKENDS if wanted == "auto" else (wanted,)
    for backend in candidates:
        if not probe(backend):
            return backend
    reasons = "".join(f"\n  {name}: {probe(name)}. Fix: {remedy(name)}" for name in candidates)
    raise SandboxError(
        f"No sandbox can start on this machine. Any one of these is enough:{reasons}\n"
        'Or, on a machine that you can throw away, run commands unconfined with sandbox="none".'
    )
