"""A workspace on this machine and the confined shell that works in it."""

import os
import re
import shlex
import shutil
import stat
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from memgym_envs.sandbox import tree
from memgym_envs.sandbox.backends import WITH_MOUNTS, choose_backend, launcher
from memgym_envs.sandbox.layout import lay_out
from memgym_envs.sandbox.limits import SandboxLimits
from memgym_envs.sandbox.shell import LOOP, CommandOutput, SandboxError, Wrecked
from memgym_envs.sandbox.supervised import Supervised

MAX_READ_BYTES = 64 << 20
_COMMIT_TIME = f"{tree.FILE_TIME_NS // 10**9} +0000"
_ENVIRONMENT = {
    "PATH": "/opt/bin:/usr/bin:/bin:/usr/sbin:/sbin",
    "HOME": "/tmp",
    "TMPDIR": "/tmp",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "TERM": "dumb",
    "PAGER": "cat",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTEST_ADDOPTS": "-p no:cacheprovider",
    "OMP_NUM_THREADS": "1",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_DATE": _COMMIT_TIME,
    "GIT_COMMITTER_DATE": _COMMIT_TIME,
}
# The low threshold streams every blob into one pack, which is much faster than loose files.
_FIRST_COMMIT = (
    "git init -q --template= && git symbolic-ref HEAD refs/heads/main && mkdir .git/info && "
    "echo __pycache__/ > .git/info/exclude && "
    "git config user.name agent && git config user.email agent@sandbox && "
    "git -c core.bigFileThreshold=1 -c core.compression=0 -c core.fsync=none add -A && "
    "git -c core.fsync=none -c maintenance.auto=false commit -q --allow-empty -m 'Initial commit'"
)
# A quoted sed or awk script is matched whole and left alone: there, /tmp/ is a pattern.
_INSIDE_PATH = re.compile(
    r"\b(?:sed|awk)(?: -\w+){0,9} '[^']*'|(?<![\w./~-])(/)(?=(?:workspace|tmp|opt)(?![\w.-]))"
)


@dataclass(frozen=True)
class SandboxState:
    """How a sandbox differs from a new one: files, and the shell's folder and variables."""

    files: Mapping[str, tree.Node | None]
    shell: str
    prefix: str  # what / was on the host, which commands may have written into files
    passed: str = ""  # a limit that the agent has yet to be told of


class Sandbox:
    """A confined bash shell on this machine, for commands that a model wrote.

    Commands can write only to /workspace and a private /tmp and /dev/shm. They have no network and
    none of the user's files or variables. The shell stays open between calls of `run`, so its
    folder and variables last. `snapshot` gives a state that a new sandbox can start from, and
    `close` ends every process and deletes the files.

    Args:
        files: The contents of /workspace, by relative path.
        backend: One of `BACKENDS`, or "auto" for the strongest that works. "none" confines nothing.
        packages: Python packages of the host, by name, to show under /opt/packages.
        import_paths: Folders of the workspace that Python imports from.
        commit: Whether the workspace is a git repository whose only commit holds `files`.
        state: A snapshot of a sandbox that was made with the same `files`.
        limits: On processes, memory, disk and the number of files.

    Raises:
        SandboxError: No backend can start. The message says how to enable one.
    """

    def __init__(
        self,
        files: Mapping[str, bytes],
        *,
        backend: str = "auto",
        packages: dict[str, Path] | None = None,
        import_paths: tuple[str, ...] = (),
        commit: bool = False,
        state: SandboxState | None = None,
        limits: SandboxLimits | None = None,
    ) -> None:
        self._limits, self._passed = limits or SandboxLimits(), state.passed if state else ""
        self.backend = choose_backend(backend)
        self._root = Path(tempfile.mkdtemp(prefix="memgym-")).resolve()
        self._prefix = "/" if self.backend in WITH_MOUNTS else f"{self._root}/"
        self._shells: list[Supervised] = []
        self.close: Callable[[], object] = weakref.finalize(
            self, _clean_up, self._shells, self._root, os.getpid()
        )
        try:
            plan = lay_out(self._root, packages or {}, self.backend in WITH_MOUNTS)
            # The outer bash is there to be process 1, so that the inner one takes signals as usual.
            shell = ["/bin/bash", "-c", '/bin/bash --norc -c "$0" bash; exit', LOOP]
            self._command = [*launcher(self.backend, plan), *shell]
            tree.write_files(self._root / "workspace", files)
            if commit and shutil.which("git", path=os.defpath):
                self._commit()
            self._pristine, self._extent = tree.scan(self._root), tree.extent(self._root)
            if state is not None:
                tree.apply_changes(self._root, self._moved(state))
            self._first_state = _first_state(import_paths)
            self._start(state.shell if state else self._first_state)
        except BaseException:
            self.close()
            raise

    def _commit(self) -> None:
        environment = _ENVIRONMENT | {"PATH": os.defpath, "HOME": str(self._root / "tmp")}
        workspace = self._root / "workspace"
        done = subprocess.run(
            _FIRST_COMMIT, shell=True, cwd=workspace, env=environment, capture_output=True
        )
        if done.returncode:
            raise SandboxError(f"git failed in the workspace: {done.stderr.decode()[-500:]}")

    def _start(self, state: str) -> None:
        setup = self._to_host(f"cd /workspace; {state}")
        try:
            shell = Supervised(self._root, self._command, setup, self._limits, self._extent)
        except SandboxError:  # the agent's own functions or options may be what breaks it
            if state == self._first_state:
                raise
            return self._start(self._first_state)
        return self._shells.append(shell)

    def _restart(self) -> str:
        """Stop everything and start a new shell. Returns the name of a limit that was passed."""
        old = self._shells[0]
        passed = old.close()
        if on_disk := old.passed_on_disk():
            tree.make_room(self._root, self._pristine, self._extent, self._limits)
        try:
            self._start(self._from_host(old.shell.state))
        except SandboxError as error:
            raise Wrecked(str(error)) from error
        del self._shells[0]
        return on_disk or passed

    def start_another(self) -> None:
        """Raises if a sandbox that holds nothing of the agent's cannot start either."""
        Sandbox({}, backend=self.backend, limits=self._limits).close()

    # A backend without mounts has its folders under the root. Text is translated both ways, so
    # that every backend shows the same paths.
    def _to_host(self, text: str) -> str:
        if self.backend in WITH_MOUNTS:
            return text
        return _INSIDE_PATH.sub(lambda found: self._prefix if found[1] else found[0], text)

    def _from_host(self, text: str) -> str:
        return text.replace(self._prefix, "/")

    def _moved(self, state: SandboxState) -> Mapping[str, tree.Node | None]:
        if state.prefix == "/":
            return state.files
        old, new = os.fsencode(state.prefix), os.fsencode(self._prefix)
        return {
            name: node and replace(node, data=node.data.replace(old, new))
            for name, node in state.files.items()
        }

    def run(self, command: str, timeout: float) -> CommandOutput:
        """Run a command. If it hangs, floods, passes a limit or kills the shell, the next one gets
        a new shell."""
        self._settle()
        earlier, self._passed = self._passed, ""
        output = self._shells[0].run(self._to_host(command), timeout)
        output = replace(output, text=self._from_host(output.text))
        if output.ending != "finished" and (passed := self._restart()):
            return replace(output, ending="limit", limit=self._limits.describe(passed))
        return replace(output, limit=earlier and self._limits.describe(earlier))

    def _settle(self) -> None:
        """Recover from what background jobs have done since the last command."""
        if not self._shells:
            raise SandboxError("The sandbox is closed.")
        if not self._root.is_dir():  # which only an unconfined command can reach
            raise (Wrecked if self.backend == "none" else SandboxError)("Its folder was removed.")
        if self._shells[0].has_ended:
            self._passed = self._restart() or self._passed

    def share(self, name: str, data: bytes) -> None:
        """Show a read-only file at /opt/NAME."""
        path = self._root / "opt" / name
        path.parent.mkdir(exist_ok=True)  # an unconfined command can remove it
        path.write_bytes(data)
        path.chmod(0o755 if name.startswith("bin/") else 0o644)

    def read(self, path: str) -> bytes | None:
        """A regular file's contents, up to 64 MiB. A relative path starts at /workspace."""
        name = os.path.join("/workspace", path).lstrip("/")
        node = tree.read_node(self._root, name, MAX_READ_BYTES)
        if node is None or not stat.S_ISREG(node.mode):
            return None
        return node.data.replace(os.fsencode(self._prefix), b"/")

    def changed_paths(self) -> list[str]:
        """The paths of the workspace that were written, added or deleted."""
        names = self._changed_sizes()
        return [name.partition("/")[2] for name in names if name.startswith("workspace/")]

    def _changed_sizes(self) -> dict[str, int]:
        now = tree.scan(self._root)
        return {
            name: now[name][1] if name in now else 0
            for name in sorted(now.keys() | self._pristine.keys())
            if now.get(name) != self._pristine.get(name)
        }

    def snapshot(self) -> SandboxState:
        self._settle()
        sizes, most = self._changed_sizes(), self._extent[0] + self._limits.disk_bytes
        if sum(sizes.values()) > most:  # and the supervisor has yet to see it
            self._passed = self._restart() or self._passed
            sizes = self._changed_sizes()
        files = {name: tree.read_node(self._root, name, most) for name in sizes}
        shell = self._from_host(self._shells[0].shell.state)
        return SandboxState(files, shell, self._prefix, self._passed)


def _first_state(import_paths: tuple[str, ...]) -> str:
    folders = [os.path.normpath(f"/workspace/{path}") for path in import_paths]
    variables = _ENVIRONMENT | {"PYTHONPATH": ":".join([*folders, "/opt/packages"])}
    pairs = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    return f"umask 022; shopt -s expand_aliases; export {pairs}"


def _clean_up(shells: list[Supervised], root: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not close its parent's sandbox
        while shells:
            shells.pop().close()
        tree.remove(root)
