"""One bash process kept open, with deadlines and a cap on output."""

import contextlib
import os
import selectors
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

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


class SandboxError(RuntimeError):
    """The sandbox cannot start or has broken. Never the agent's fault."""


@dataclass(frozen=True)
class Output:
    """What a command printed, and how it ended."""

    text: str
    exit_code: int | None
    ending: Literal["finished", "timeout", "flood", "shell_died"] = "finished"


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


class Shell:
    """Runs commands in the bash that `command` starts. Unusable once a command ends abnormally."""

    def __init__(self, command: list[str], setup: str) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env={}, cwd="/", start_new_session=True
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._pipes = (self._process.stdin, self._process.stdout, self._process.stderr)
        for stream in self._pipes:
            os.set_blocking(stream.fileno(), False)
        self.state = setup
        self._control = bytearray()
        if self.run(setup, START_SECONDS).ending != "finished":
            self.close()
            reason = self._control.decode(errors="replace").strip()[-500:] or "no reply"
            raise SandboxError(f"The sandbox did not start: {reason}. Run `memgym doctor`.")

    def run(self, command: str, timeout: float) -> Output:
        commands, output, control = (stream.fileno() for stream in self._pipes)
        unsent = memoryview(command.replace("\0", "").encode(errors="replace") + b"\0")
        printed = _Capture()
        self._control.clear()
        deadline = time.monotonic() + timeout
        with selectors.DefaultSelector() as selector:
            selector.register(commands, selectors.EVENT_WRITE)
            selector.register(output, selectors.EVENT_READ)
            selector.register(control, selectors.EVENT_READ)
            while not (self._control.endswith(b"\n\0") and self._control.count(0) >= 2):
                if printed.total >= MAX_PRINTED_BYTES or len(self._control) > MAX_STATE_BYTES:
                    return Output(printed.text(), None, "flood")
                if (remaining := deadline - time.monotonic()) <= 0:
                    return Output(printed.text(), None, "timeout")
                for key, _ in selector.select(remaining):
                    if key.fd == commands:
                        try:
                            unsent = unsent[os.write(commands, unsent) :]
                        except BrokenPipeError:
                            unsent = unsent[:0]
                        if not unsent:
                            selector.unregister(commands)
                    elif key.fd == output:
                        printed.add(os.read(output, 1 << 20))
                    elif chunk := os.read(control, 1 << 20):
                        self._control += chunk
                    else:
                        return Output(self._drain(printed), None, "shell_died")
        status, _, state = self._control.split(b"\0")[-2].decode(errors="replace").partition("\n")
        if not status.isdecimal():
            return Output(self._drain(printed), None, "shell_died")
        self.state = state
        return Output(self._drain(printed), int(status))

    def _drain(self, printed: _Capture) -> str:
        # One read takes all that a pipe holds. More would chase a background job's output.
        with contextlib.suppress(BlockingIOError):
            printed.add(os.read(self._pipes[1].fileno(), 1 << 20))
        return printed.text()

    def close(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        for stream in self._pipes:
            stream.close()
