"""A Docker container, and the shell that stays open in it."""

import contextlib
import os
import shlex
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from memgym_envs.sandbox import engine, limits, streams
from memgym_envs.sandbox.container_limits import KEEPER, LimitMonitor
from memgym_envs.sandbox.shell import CommandOutput, SandboxError, Shell, Wrecked
from memgym_envs.sandbox.streams import MARKED_LOOP, SCRIPT_SECONDS, ShellChannel, Stream
from memgym_envs.sandbox.streams import ScriptFailed as ScriptFailed

MAX_CHANGED_BYTES = 512 << 20
_QUICK_SECONDS = 0.02
_FILE_TOO_LARGE = 128 + 25  # SIGXFSZ
_FIRST_STATE = (
    'PS1=. source ~/.bashrc; conda=/opt/miniconda3; [ "$CONDA_DEFAULT_ENV" != testbed '
    "-a -d $conda/envs/testbed ] && source $conda/bin/activate && conda activate testbed; "
    "unset conda PS1; cd {folder}; umask 022; export PATH=$PATH:/opt/bin TERM=dumb PAGER=cat "
    "GIT_PAGER=cat PYTHONHASHSEED=0 PYTHONUNBUFFERED=1 PIP_PROGRESS_BAR=off TQDM_DISABLE=1"
)
_scans: dict[tuple[str, str], dict[bytes, bytes]] = {}


@dataclass(frozen=True)
class ContainerLimits(limits.SandboxLimits):
    """Published tasks compile libraries and install packages, so these are higher."""

    memory: str | int = "8g"
    processes: int = 4096
    disk: str | int = "10g"
    files: int = 500_000
    network: bool = False


@dataclass(frozen=True)
class ContainerState:
    """The shell's folder and variables, with either the changed files or a whole image."""

    shell: str
    archive: bytes = b""
    removed: tuple[bytes, ...] = ()
    image: str | None = None
    passed: str = ""  # a limit that the agent has yet to be told of


class Container:
    """Runs scripts as root. It is removed at `close()`, or when its owner is killed."""

    _strict = False  # a test suite may well go on after a refused fork

    def __init__(self, image: str, limits: ContainerLimits) -> None:
        self.image, self._limits = engine.ensure_image(image), limits
        api = engine.api()
        self._open: list[Any] = []
        with engine.engine_errors():
            settings = api.create_host_config(
                auto_remove=True,
                network_mode=None if limits.network else "none",
                mem_limit=limits.memory_bytes,
                memswap_limit=limits.memory_bytes,
                pids_limit=limits.processes,
                ulimits=[{"Name": "fsize", "Soft": limits.file_bytes, "Hard": limits.file_bytes}],
                log_config={"Type": "none"},  # the log would be a file outside every limit
                extra_hosts={"sandbox": "127.0.0.1"},
                security_opt=["no-new-privileges"],
            )
            self.id: str = api.create_container(
                self.image,
                entrypoint=["/bin/bash", "--norc", "-c", KEEPER],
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
                keeper = Stream(api.attach_socket(self.id, {"stdin": 1, "stdout": 1, "stream": 1}))
                self._watch = LimitMonitor(self.id, keeper, limits, self._strict)
                self._open.append(self._watch)
                api.start(self.id)
        except BaseException:
            self.close()
            raise

    def execute(self, script: str, data: bytes = b"", timeout: float = SCRIPT_SECONDS) -> bytes:
        """What a bash script prints, given `data` to read. It stops at its first error."""
        try:
            with self._watch.running():
                return streams.execute(self.id, script, data, timeout)
        finally:
            if self._watch.passed:
                raise Wrecked(f"It {self._limits.describe(self._watch.passed, cleared=False)}")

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
        self._watch.kill_all()


class DockerSandbox(Container):
    """As `Sandbox`, with an image's `folder` as the workspace.

    A snapshot holds the changes there and in /tmp, or with `images` the whole container.
    """

    _strict = True

    def __init__(
        self,
        image: str,
        *,
        folder: str = "/testbed",
        limits: ContainerLimits | None = None,
        state: ContainerState | None = None,
    ) -> None:
        super().__init__((state and state.image) or image, limits or ContainerLimits())
        self._first_image, self._passed = image, state.passed if state else ""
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
        try:
            self._shell = Shell(
                channel, f"cd {shlex.quote(self._folder)}; {state or self._first_state}"
            )
        except SandboxError:  # the agent's own functions or options may be what breaks it
            if not state:
                raise
            self.kill_all()
            self._start(None)

    def _restart(self) -> str:
        """Stop everything and start a new shell. Returns the name of a limit that was passed."""
        self._shell.close()
        self.kill_all()
        passed = self._watch.passed
        self._watch.make_room({path: _size(mark) for path, mark in self._pristine.items()})
        self._start(self._shell.state)
        return passed

    def start_another(self) -> None:
        """Raises if a sandbox that holds nothing of the agent's cannot start either."""
        with contextlib.closing(Container(self._first_image, self._limits)) as container:
            container.execute("true")

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        """The agent is root here, so whatever breaks may be its doing."""
        if not self._open:
            raise SandboxError("The sandbox is closed.")
        try:
            if self._watch.passed:  # by a background job
                self._passed = self._restart()
            yield
        except ScriptFailed:
            raise
        except SandboxError as error:
            raise Wrecked(str(error)) from error

    def execute(self, script: str, data: bytes = b"", timeout: float = SCRIPT_SECONDS) -> bytes:
        with self._in_use(), self._watch.running():
            try:
                return streams.execute(self.id, script, data, timeout)
            except SandboxError:
                self._watch.check()
                if not self._watch.passed:
                    raise
        with self._in_use(), self._watch.running():  # a background job took the script down too
            return streams.execute(self.id, script, data, timeout)

    def run(self, command: str, timeout: float) -> CommandOutput:
        """Run a command. If it hangs, floods, passes a limit or kills the shell, the next one gets
        a new shell."""
        with self._in_use():
            earlier, self._passed = self._passed, ""
            with self._watch.running():
                started = time.monotonic()
                output = self._shell.run(command, timeout)
                # A quick success is left to the watch's thread, as asking would double its time.
                if (
                    seconds := time.monotonic() - started
                ) > _QUICK_SECONDS or output.exit_code != 0:
                    self._watch.check(seconds, is_full=output.exit_code == _FILE_TOO_LARGE)
            if (output.ending != "finished" or self._watch.passed) and (passed := self._restart()):
                return replace(output, ending="limit", limit=self._limits.describe(passed))
        return replace(output, limit=earlier and self._limits.describe(earlier))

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
        if images is None and self._from_snapshot:
            raise SandboxError('A fork of a whole container needs snapshot="container" too.')
        try:
            with self._in_use():
                if images is None:
                    return self._changes()
                image = images.commit(self.id)
                return ContainerState(self._shell.state, image=image, passed=self._passed)
        except ScriptFailed as error:
            raise Wrecked(f"Its files cannot be packed: {error}") from error

    def _changes(self) -> ContainerState:
        now = self._scan()
        sizes = {p: _size(mark) for p, mark in now.items() if mark != self._pristine.get(p)}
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
        return ContainerState(self._shell.state, archive, tuple(gone), passed=self._passed)

    def _apply(self, state: ContainerState) -> None:
        if state.removed:
            self.execute("xargs -0 rm -rf --", _listed(state.removed))
        self.execute("tar -xPp", state.archive)


def _size(mark: bytes) -> int:
    size = mark.partition(b" ")[0]
    return int(size) if size.isdigit() else 0  # the agent can replace find


def _kind(mark: bytes | None) -> bytes | None:
    return mark and mark.partition(b" ")[2][:1]


def _listed(paths: Sequence[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


def _clean_up(opened: list[Any], container: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not close its parent's sandbox
        # An engine that cannot be reached removes it by itself, once the socket is closed.
        with contextlib.suppress(SandboxError), engine.engine_errors():
            engine.remove_container(container)
        while opened:
            opened.pop().close()
