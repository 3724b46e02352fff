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
from memgym_envs.sandbox.shell import LOOP, Output, Pipes, SandboxError, Shell, script

MAX_CHANGED_BYTES = 512 << 20
_WRITABLE = ("workspace", "tmp")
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
    r"\b(?:sed|awk)(?: -\w+)* '[^']*'|(?<![\w./~-])(/)(?=(?:workspace|tmp|opt)(?![\w.-]))"
)


@dataclass(frozen=True)
class SandboxState:
    """How a sandbox differs from a new one: files, and the shell's folder and variables."""

    files: Mapping[str, tree.Node | None]
    shell: str
    prefix: str  # what / was on the host, which commands may have written into files


class Sandbox:
    """`files` in /workspace, a private /tmp, and one open shell. Nothing else can be written.

    `packages` appear under /opt/packages, and `import_paths` are folders of the workspace.
    With `commit`, the workspace is a git repository whose only commit holds `files`.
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
    ) -> None:
        self.backend = choose_backend(backend)
        self._root = Path(tempfile.mkdtemp(prefix="memgym-")).resolve()
        self._prefix = "/" if self.backend in WITH_MOUNTS else f"{self._root}/"
        self._shells: list[Shell] = []
        self.close: Callable[[], object] = weakref.finalize(
            self, _clean_up, self._shells, self._root, os.getpid()
        )
        try:
            plan = lay_out(self._root, packages or {}, self.backend in WITH_MOUNTS)
            # The outer bash is there to be process 1, so that the inner one takes signals as usual.
            shell = ["/bin/bash", "-c", '/bin/bash --norc -c "$0" bash; exit', LOOP]
            self._command = [*script("supervise"), str(self._root)]
            self._command += [*launcher(self.backend, plan), *shell]
            tree.write_files(self._root / "workspace", files)
            if commit and shutil.which("git", path=os.defpath):
                self._commit()
            self._pristine = tree.scan(self._root, _WRITABLE)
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
        while self._shells:
            self._shells.pop().close()
        setup = f"cd /workspace; {state}"
        self._shells.append(Shell(Pipes(self._command), self._to_host(setup)))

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

    def run(self, command: str, timeout: float) -> Output:
        """Run a command. If it hangs, floods or kills the shell, the next one gets a new shell."""
        if not self._shells or not self._root.is_dir():
            raise SandboxError("The sandbox is closed, or its folder was removed.")
        shell = self._shells[0]
        output = shell.run(self._to_host(command), timeout)
        if output.ending != "finished":
            try:
                self._start(self._from_host(shell.state))
            except SandboxError:  # the agent's own functions or options may be what breaks it
                self._start(self._first_state)
        return replace(output, text=self._from_host(output.text))

    def share(self, name: str, data: bytes) -> None:
        """Show a read-only file at /opt/NAME."""
        (self._root / "opt" / name).write_bytes(data)
        (self._root / "opt" / name).chmod(0o755 if name.startswith("bin/") else 0o644)

    def read(self, path: str) -> bytes | None:
        """A regular file's contents. A relative path starts at /workspace."""
        node = tree.read_node(self._root, os.path.join("/workspace", path).lstrip("/"))
        if node is None or not stat.S_ISREG(node.mode):
            return None
        return node.data.replace(os.fsencode(self._prefix), b"/")

    def changed_paths(self) -> list[str]:
        """The paths of the workspace that were written, added or deleted."""
        names = self._changed_sizes()
        return [name.partition("/")[2] for name in names if name.startswith("workspace/")]

    def _changed_sizes(self) -> dict[str, int]:
        now = tree.scan(self._root, _WRITABLE)
        return {
            name: now[name][1] if name in now else 0
            for name in sorted(now.keys() | self._pristine.keys())
            if now.get(name) != self._pristine.get(name)
        }

    def snapshot(self) -> SandboxState:
        sizes = self._changed_sizes()
        if sum(sizes.values()) > MAX_CHANGED_BYTES:
            raise SandboxError(
                f"A snapshot holds at most {MAX_CHANGED_BYTES >> 20} MiB of changed files. "
                f"Remove the large ones first, such as /{max(sizes, key=sizes.__getitem__)}."
            )
        files = {name: tree.read_node(self._root, name) for name in sizes}
        return SandboxState(files, self._from_host(self._shells[0].state), self._prefix)


def _first_state(import_paths: tuple[str, ...]) -> str:
    folders = [os.path.normpath(f"/workspace/{path}") for path in import_paths]
    variables = _ENVIRONMENT | {"PYTHONPATH": ":".join([*folders, "/opt/packages"])}
    pairs = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    return f"umask 022; shopt -s expand_aliases; export {pairs}"


def _clean_up(shells: list[Shell], root: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not close its parent's sandbox
        while shells:
            shells.pop().close()
        tree.remove(root)
