"""One bash process kept open, with deadlines and a cap on output."""

import os
import select
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from memgym_envs.memory_spaces.protocols import InfrastructureError

MAX_KEPT_BYTES = 1 << 20
MAX_PRINTED_BYTES = 64 << 20
MAX_STATE_BYTES = 16 << 20
START_SECONDS = 30.0

# Commands arrive on stdin, ended by NUL. After each, stderr gets its exit status and a script
# that rebuilds the shell's state. `set -e` and its kin last for one command, lest they end the
# loop. One line, so that bash's messages always say "line 1".
LOOP = r"""
exec 3<&0 4>&1 5>&2 </dev/null >/dev/null 2>&1; __return() { return $1; }; __status=0;
while IFS= builtin read -r -d '' -u 3 __command; do
for __once in 1; do __return $__status; builtin eval -- "$__command" 3<&- >&4 2>&4 4>&- 5>&-; done;
__status=$?; builtin set +aenuvx; builtin unset __command __once;
{ builtin printf '\0%d\n' $__status; builtin declare -p; builtin shopt -p; builtin shopt -po;
builtin declare -f; builtin alias; builtin umask -p;
builtin printf 'builtin cd -- %q; OLDPWD=%q; __return %d\n\0' "$PWD" "$OLDPWD" $__status; } >&5;
done
""".replace("\n", " ")


class SandboxError(InfrastructureError):
    """The sandbox cannot start or has broken."""

    end_reason = "sandbox_error"
    source = "The sandbox"


class Wrecked(SandboxError, scored=True):
    """The sandbox has broken in a way that the agent's commands or code could have caused.

    The episode ends as `sandbox_wrecked`, and is scored. Taking a snapshot of such a sandbox raises
    this error.
    """

    end_reason = "sandbox_wrecked"


@dataclass(frozen=True)
class CommandOutput:
    """What a command printed, and how it ended.

    `limit` tells of one that was passed: by this command if its ending says so, or else before it.
    """

    text: str
    exit_code: int | None
    ending: Literal["finished", "timeout", "flood", "shell_died", "limit"] = "finished"
    limit: str = ""


def script(name: str) -> list[str]:
    """The command for one of this folder's scripts, in an interpreter that starts quickly."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name(f"{name}.py"))]


class _Capture:
    """Keeps the start and the end of a stream."""

    def __init__(self) -> None:
        self.kept = bytearray()
        self.total = 0

    def add(self, chunk: bytes) -> None:
        chunk = chunk[: MAX_PRINTED_BYTES - self.total]
        self.total += len(chunk)
        self.kept += chunk
        if len(self.kept) > 4 * MAX_KEPT_BYTES:
            del self.kept[MAX_KEPT_BYTES // 2 : -MAX_KEPT_BYTES // 2]

    def text(self) -> str:
        if self.total > MAX_KEPT_BYTES:
            mark = f"\n[{self.total - MAX_KEPT_BYTES} bytes of output left out]\n"
            self.kept[MAX_KEPT_BYTES // 2 : -MAX_KEPT_BYTES // 2] = mark.encode()
        return self.kept.decode(errors="replace")


class Channel(Protocol):
    """The way to a bash that runs `LOOP`."""

    def send(self, command: bytes) -> None: ...

    def receive(self, timeout: float) -> tuple[bytes, bytes | None]:
        """Some output, and some of the shell's report. The report is None once it has died."""

    def drain(self) -> bytes:
        """Output that came before the report, and has not been received yet."""

    def close(self) -> None: ...


class Pipes:
    """The channel to a bash that `command` starts on this machine."""

    def __init__(self, command: list[str], inherited: tuple[int, ...] = ()) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={},
            cwd="/",
            start_new_session=True,
            pass_fds=inherited,
        )
        assert self.process.stdin and self.process.stdout and self.process.stderr
        self._pipes = (self.process.stdin, self.process.stdout, self.process.stderr)
        for stream in self._pipes:
            os.set_blocking(stream.fileno(), False)
        self._unsent = memoryview(b"")

    def send(self, command: bytes) -> None:
        self._unsent = memoryview(command)

    def receive(self, timeout: float) -> tuple[bytes, bytes | None]:
        commands, output, control = (stream.fileno() for stream in self._pipes)
        poller = select.poll()
        poller.register(output, select.POLLIN)
        poller.register(control, select.POLLIN)
        if self._unsent:
            poller.register(commands, select.POLLOUT)
        ready = dict(poller.poll(min(timeout, 3600) * 1000))
        if commands in ready:
            try:
                self._unsent = self._unsent[os.write(commands, self._unsent) :]
            except BrokenPipeError:
                self._unsent = self._unsent[:0]
        printed = self.drain() if output in ready else b""
        return printed, (os.read(control, 1 << 20) or None) if control in ready else b""

    def drain(self) -> bytes:
        # One read takes all that a pipe holds. More would chase a background job's output.
        try:
            return os.read(self._pipes[1].fileno(), 1 << 20)
        except BlockingIOError:
            return b""

    def close(self) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)  # an unconfined command may have stopped it
        try:
            self.process.wait(START_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        for stream in self._pipes:
            stream.close()


class Shell:
    """Runs commands in the bash behind a channel. Unusable once a command ends abnormally."""

    def __init__(self, channel: Channel, setup: str) -> None:
        self._channel, self.close = channel, channel.close
        self.state = setup
        self._control = bytearray()
        if self.run(setup, START_SECONDS).ending != "finished":
            self.close()
            reason = self._control.decode(errors="replace").strip()[-500:] or "no reply"
            raise SandboxError(f"The sandbox did not start: {reason}. Run `memgym doctor`.")

    def run(self, command: str, timeout: float) -> CommandOutput:
        self._channel.send(command.replace("\0", "").encode(errors="replace") + b"\0")
        printed = _Capture()
        self._control.clear()
        deadline = time.monotonic() + timeout
        while not (self._control.endswith(b"\n\0") and self._control.count(0) >= 2):
            if printed.total >= MAX_PRINTED_BYTES or len(self._control) > MAX_STATE_BYTES:
                return CommandOutput(printed.text(), None, "flood")
            if (remaining := deadline - time.monotonic()) <= 0:
                return CommandOutput(printed.text(), None, "timeout")
            output, control = self._channel.receive(remaining)
            printed.add(output)
            if control is None:
                return CommandOutput(self._drain(printed), None, "shell_died")
            self._control += control
        status, _, state = self._control.split(b"\0")[-2].decode(errors="replace").partition("\n")
        if not status.isdecimal() or len(status) > 3:
            return CommandOutput(self._drain(printed), None, "shell_died")
        self.state = state
        return CommandOutput(self._drain(printed), int(status))

    def _drain(self, printed: _Capture) -> str:
        printed.add(self._channel.drain())
        return printed.text()
