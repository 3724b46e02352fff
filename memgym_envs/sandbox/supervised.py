"""The owner's end of `supervise.py`: a shell on this machine that is held to its limits."""

import contextlib
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

from memgym_envs.sandbox import usage
from memgym_envs.sandbox.limits import SandboxLimits
from memgym_envs.sandbox.shell import CommandOutput, Pipes, Shell, script


class Supervised:
    """`first` is the size and the number of the files in `root` that the limits leave out."""

    def __init__(
        self,
        root: Path,
        command: list[str],
        setup: str,
        limits: SandboxLimits,
        first: tuple[int, int],
    ) -> None:
        disk, files = first[0] + limits.disk_bytes, first[1] + limits.files
        most = (limits.processes, limits.memory_bytes, disk, files)
        self._meter = usage.Meter(str(root), *most)
        self._passed = ""
        heard, told = os.pipe()
        self._activity = open(told, "wb", buffering=0)  # noqa: SIM115
        os.set_blocking(told, False)
        settings = " ".join(map(str, (heard, limits.file_bytes, *most)))
        try:
            pipes = Pipes([*script("supervise"), str(root), settings, *command], (heard,))
            self._supervisor, self.shell = pipes.process, Shell(pipes, setup)
        except BaseException:
            self._activity.close()
            raise
        finally:
            os.close(heard)
        self._groups = usage.children(self._supervisor.pid)
        self._meter.passed(self._supervisor.pid, 0.0)
        self._idle_processes = len(self._meter.processes)

    @property
    def has_ended(self) -> bool:
        return bool(self._passed) or self._supervisor.poll() is not None

    def run(self, command: str, timeout: float) -> CommandOutput:
        self._tell(b"1")
        started = time.monotonic()
        output = self.shell.run(command, timeout)
        if output.ending != "finished":
            return output
        # Measured here too, so that it is this command's output that tells of a limit.
        self._passed = self._meter.passed(self._supervisor.pid, time.monotonic() - started)
        if self.has_ended:
            return replace(output, ending="shell_died")
        if len(self._meter.processes) <= self._idle_processes:
            self._tell(b"0")
        return output

    def passed_on_disk(self) -> str:
        self._meter.processes = {}
        return self._meter.passed_on_disk()

    def _tell(self, busy: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._activity.write(busy)

    def close(self) -> str:
        """End every process. Returns the name of the limit that they had passed, or ""."""
        self.shell.close()
        self._activity.close()
        status = self._supervisor.returncode
        while status < 0 and self._groups:  # it was killed, as an unconfined command can do
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._groups.pop(), signal.SIGKILL)
        return dict(enumerate(usage.NAMES, usage.FIRST_STATUS)).get(status, self._passed)
