"""A Docker container, and the shell that stays open in it."""

import contextlib
import os
import shlex
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from memgym_envs.sandbox import engine
from memgym_envs.sandbox.local import MAX_CHANGED_BYTES
from memgym_envs.sandbox.shell import START_SECONDS, Output, SandboxError, Shell
from memgym_envs.sandbox.streams import MARKED_LOOP, ShellChannel, Stream

# Process 1. It ends the container when its owner's socket closes, as that does however the owner
# dies. At each line it kills every other process, which needs no new one.
_KEEPER = "while read -r; do kill -9 -1 2>/dev/null; echo; done"
_HELPER_SECONDS = 600.0
_FIRST_STATE = (
    'PS1=. source ~/.bashrc; conda=/opt/miniconda3; [ "$CONDA_DEFAULT_ENV" != testbed '
    "-a -d $conda/envs/testbed ] && source $conda/bin/activate && conda activate testbed; "
    "unset conda PS1; cd {folder}; umask 022; export PATH=$PATH:/opt/bin TERM=dumb PAGER=cat "
    "GIT_PAGER=cat PYTHONHASHSEED=0 PYTHONUNBUFFERED=1 PIP_PROGRESS_BAR=off TQDM_DISABLE=1"
)
_scans: dict[tuple[str, str], dict[bytes, bytes]] = {}


@dataclass(frozen=True)
class Limits:
    network: bool = False
    memory: str = "8g"
    processes: int = 4096


@dataclass(frozen=True)
class ContainerState:
    """The shell's folder and variables, with either the changed files or a whole image."""

    shell: str
    archive: bytes = b""
    removed: tuple[bytes, ...] = ()
    image: str | None = None


class ScriptFailed(SandboxError):
    """The container lives, but a script in it ended with an error."""


class Container:
    """Runs scripts as root. It is removed at `close()`, or when its owner is killed."""

    def __init__(self, image: str, limits: Limits) -> None:
        self.image = engine.ensure_image(image)
        api = engine.api()
        self._open: list[Any] = []
        with engine.engine_errors():
            settings = api.create_host_config(
                auto_remove=True,
                network_mode=None if limits.network else "none",
                mem_limit=limits.memory,
                memswap_limit=limits.memory,
                pids_limit=limits.processes,
                extra_hosts={"sandbox": "127.0.0.1"},
                security_opt=["no-new-privileges"],
            )
            self.id: str = api.create_container(
                self.image,
                entrypoint=["/bin/bash", "--norc", "-c", _KEEPER],
                stdin_open=True,
                user="root",
                hostname="sandbox",
                labels={engine.LABEL: str(os.getpid())},
                host_config=settings,
            )["Id"]
        self.close: Callable[[], object] = weakref.finalize(
            self, _clean_up, self._open, self.id, os.getpid()
        )
        try:
            with engine.engine_errors():
                self._keeper = Stream(
                    api.attach_socket(self.id, {"stdin": 1, "stdout": 1, "stream": 1})
                )
                self._open.append(self._keeper)
                api.start(self.id)
        except BaseException:
            self.close()
            raise

    def execute(self, script: str, data: bytes = b"", timeout: float = _HELPER_SECONDS) -> bytes:
        """What a bash script prints, given `data` to read. It stops at its first error."""
        # The data is counted out, since not every transport can close one half of a socket.
        whole = f'head -c {len(data)} | {{ bash --norc -ec "$0" && cat >/dev/null; }}; '
        whole += 'printf "\\0%d" $? >&2'
        stream = Stream.of_command(self.id, ["/bin/bash", "--norc", "-c", whole, script])
        with contextlib.closing(stream):
            stream.send(data)
            output, errors = stream.read_all(timeout, 2 * MAX_CHANGED_BYTES)
        complaint, ended, status = errors.rpartition(b"\0")
        if not ended:
            raise SandboxError("The container has stopped.")
        if status != b"0":
            raise ScriptFailed(complaint.decode(errors="replace").strip()[-500:] or "It failed.")
        return output

    def share(self, name: str, data: bytes) -> None:
        """Show a file at /opt/NAME."""
        path = shlex.quote(f"/opt/{name}")
        with contextlib.suppress(ScriptFailed):  # the agent has put something else there
            self.execute(f"mkdir -p /opt/bin; rm -f {path}; cat > {path}; chmod 755 {path}", data)

    def abandon(self) -> None:
        """Have the engine remove it meanwhile. `close()` then waits for that."""
        while self._open:
            self._open.pop().close()

    def kill_all(self) -> None:
        self._keeper.send(b"\n")
        if not (answer := self._keeper.read(START_SECONDS)) or not answer[0]:
            raise SandboxError("The container has stopped.")


class DockerSandbox(Container):
    """As `Sandbox`, with an image's `folder` as the workspace.

    A snapshot holds the changes there and in /tmp, or with `images` the whole container.
    """

    def __init__(
        self,
        image: str,
        *,
        folder: str = "/testbed",
        limits: Limits | None = None,
        state: ContainerState | None = None,
    ) -> None:
        super().__init__((state and state.image) or image, limits or Limits())
        self._folder, self._from_snapshot = folder, bool(state and state.image)
        self._first_state = _FIRST_STATE.format(folder=shlex.quote(folder))
        self._watched = f"{shlex.quote(folder)} /tmp"
        try:
            self._pristine = _scans.get((self.image, folder)) or self._scan()
            _scans.clear()  # one is enough for a task's forks
            _scans[self.image, folder] = self._pristine
            self._start(state.shell if state else None, None if self._from_snapshot else state)
        except BaseException:
            self.close()
            raise

    def _start(self, state: str | None, changes: ContainerState | None = None) -> None:
        # A saved state is whole: variables that the agent unset must not come back from the image.
        command = [
            *(["env", "-i"] if state else []),
            "/bin/bash",
            "--norc",
            "-c",
            MARKED_LOOP,
            "bash",
        ]
        channel = ShellChannel(Stream.of_command(self.id, command))
        self._open[1:] = [channel]
        if changes:  # while the shell starts
            self._apply(changes)
        self._shell = Shell(
            channel, f"cd {shlex.quote(self._folder)}; {state or self._first_state}"
        )

    def run(self, command: str, timeout: float) -> Output:
        """Run a command. If it hangs, floods or kills the shell, the next one gets a new shell."""
        if not self._open:
            raise SandboxError("The sandbox is closed.")
        output = self._shell.run(command, timeout)
        if output.ending != "finished":
            self._shell.close()
            self.kill_all()
            try:
                self._start(self._shell.state)
            except SandboxError:  # the agent's own functions or options may be what breaks it
                self.kill_all()
                self._start(None)
        return output

    def read(self, path: str) -> bytes | None:
        """A regular file's contents. A relative path starts at the workspace."""
        quoted = shlex.quote(os.path.join(self._folder, path))
        try:
            return self.execute(f"test -f {quoted} -a ! -L {quoted}; cat {quoted}")
        except ScriptFailed:
            return None

    def _scan(self) -> dict[bytes, bytes]:
        """Every path's size, kind and time of change."""
        find = f"find {self._watched} ! -type s -printf '%s %y %C@\\0%p\\0' 2>/dev/null || true"
        fields = self.execute(find).split(b"\0")
        return dict(zip(fields[1::2], fields[::2], strict=False))

    def snapshot(self, images: engine.Images | None = None) -> ContainerState:
        if images is not None:
            return ContainerState(self._shell.state, image=images.commit(self.id))
        if self._from_snapshot:
            raise SandboxError('A fork of a whole container needs snapshot="container" too.')
        now = self._scan()
        sizes = {
            p: int(mark.split()[0]) for p, mark in now.items() if mark != self._pristine.get(p)
        }
        if sum(sizes.values()) > MAX_CHANGED_BYTES:
            largest = max(sizes, key=sizes.__getitem__).decode(errors="replace")
            raise SandboxError(
                f"A snapshot holds at most {MAX_CHANGED_BYTES >> 20} MiB of changed files. "
                f'Remove the large ones first, such as {largest}, or use snapshot="container".'
            )
        # Status 1 says that a background job changed a file meanwhile.
        pack = (
            "tar -cP --format=posix --no-recursion --ignore-failed-read --null -T - || [ $? = 1 ]"
        )
        archive = self.execute(pack, _listed(sorted(sizes)))
        gone = (p for p, mark in self._pristine.items() if _kind(now.get(p)) != _kind(mark))
        return ContainerState(self._shell.state, archive, tuple(gone))

    def _apply(self, state: ContainerState) -> None:
        if state.removed:
            self.execute("xargs -0 rm -rf --", _listed(state.removed))
        self.execute("tar -xPp", state.archive)


def _kind(mark: bytes | None) -> bytes | None:
    return mark and mark.split()[1]


def _listed(paths: Sequence[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


def _clean_up(opened: list[Any], container: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not close its parent's sandbox
        # An engine that cannot be reached removes it by itself, once the socket is closed.
        with contextlib.suppress(SandboxError), engine.engine_errors():
            engine.remove_container(container)
        while opened:
            opened.pop().close()
