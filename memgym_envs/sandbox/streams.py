"""Talking to a process in a container, over the engine's framed socket."""

import contextlib
import socket
import time
from collections.abc import Sequence
from typing import Any

from memgym_envs.sandbox.engine import api, engine_errors
from memgym_envs.sandbox.shell import LOOP, MAX_STATE_BYTES, SandboxError

# The engine copies a process's two streams apart, so the end of the output needs a mark of its own.
_MARK = b"\x1e\x1f\x1d\x00\x1cmemgym\x1e"
_PRINT_MARK = r"builtin printf '\036\037\035\000\034memgym\036' >&4;"
MARKED_LOOP = LOOP.replace("{ builtin printf", f"{_PRINT_MARK} {{ builtin printf", 1)
_SEND_SECONDS = 60.0
SCRIPT_SECONDS = 600.0
MAX_SCRIPT_OUTPUT_BYTES = 1 << 30


class ScriptFailed(SandboxError):
    """The container lives, but a script in it ended with an error."""


class Stream:
    def __init__(self, attached: Any) -> None:
        self._attached = attached
        self._socket = getattr(attached, "_sock", attached)
        self._unread = bytearray()

    @classmethod
    def of_command(cls, container: str, command: Sequence[str]) -> "Stream":
        with engine_errors():
            # By number and at the top, since the agent can remove a name or a folder.
            made = api().exec_create(container, list(command), stdin=True, user="0", workdir="/")
            return cls(api().exec_start(made["Id"], socket=True))

    def send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # the next read finds that it has ended
            self._socket.settimeout(_SEND_SECONDS)
            self._socket.sendall(data)

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        """What came on stdout and on stderr, or None at the end."""
        try:
            self._socket.settimeout(max(timeout, 0.001))
            chunk = self._socket.recv(1 << 20)
        except TimeoutError:
            return b"", b""
        except OSError:
            return None
        if not chunk:
            return None
        unread, parts = self._unread, (bytearray(), bytearray())
        unread += chunk
        while len(unread) >= 8 and len(unread) >= (end := 8 + int.from_bytes(unread[4:8])):
            parts[unread[0] != 1].extend(unread[8:end])
            del unread[:end]
        return bytes(parts[0]), bytes(parts[1])

    def read_all(self, timeout: float, limit: int) -> tuple[bytes, bytes]:
        output, errors = bytearray(), bytearray()
        deadline = time.monotonic() + timeout
        while (parts := self.read(deadline - time.monotonic())) is not None:
            output += parts[0]
            errors += parts[1]
            if time.monotonic() > deadline or len(output) + len(errors) > limit:
                raise SandboxError(f"The container took over {timeout:g} s or {limit >> 20} MiB.")
        return bytes(output), bytes(errors)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(AttributeError, OSError, ValueError):
            self._attached._response.close()
        self._socket.close()


def execute(
    container: str, script: str, data: bytes = b"", timeout: float = SCRIPT_SECONDS
) -> bytes:
    """What a bash script prints, given `data` to read. It stops at its first error."""
    # The data is counted out, since not every transport can close one half of a socket.
    whole = f'head -c {len(data)} | {{ bash --norc -ec "$0" && cat >/dev/null; }}; '
    whole += 'printf "\\0%d" $? >&2'
    stream = Stream.of_command(container, ["/bin/bash", "--norc", "-c", whole, script])
    with contextlib.closing(stream):
        stream.send(data)
        output, errors = stream.read_all(timeout, MAX_SCRIPT_OUTPUT_BYTES)
    complaint, ended, status = errors.rpartition(b"\0")
    if not ended:
        raise SandboxError("The container has stopped.")
    if status != b"0":
        raise ScriptFailed(complaint.decode(errors="replace").strip()[-500:] or "It failed.")
    return output


class ShellChannel:
    """Holds back the shell's report on a command until all of that command's output is here."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._output = self._control = b""
        self._marked = False

    def send(self, command: bytes) -> None:
        self._marked = False
        self._stream.send(command)

    def receive(self, timeout: float) -> tuple[bytes, bytes | None]:
        if (parts := self._stream.read(timeout)) is None:
            return b"", None
        output, self._control = self._output + parts[0], self._control + parts[1]
        self._marked |= _MARK in output
        output = output.replace(_MARK, b"")
        held = next((n for n in range(len(_MARK), 0, -1) if output.endswith(_MARK[:n])), 0)
        output, self._output = output[: len(output) - held], output[len(output) - held :]
        if not self._marked and len(self._control) <= MAX_STATE_BYTES:
            return output, b""
        control, self._control = self._control, b""
        return output, control

    def drain(self) -> bytes:
        return b""

    def close(self) -> None:
        self._stream.close()
