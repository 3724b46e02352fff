"""What both kinds of SWE task share: a shell, its paged output, and `submit`."""

import os
import shutil
from abc import abstractmethod
from typing import Generic, TypeVar

from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.sandbox import Sandbox, SandboxError, Wrecked, engine
from memgym_envs.sandbox.container import DockerSandbox
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.swe.output import normalise

PAGED_CHARACTERS = 6000
SUBMIT_ADVICE = b"#!/bin/sh\necho 'Nothing was submitted. Send submit on its own.'; exit 1\n"
_RESTARTED = "A new shell has the folder and variables from before this command."
_ENDINGS = {
    "timeout": "The command was stopped after {timeout:g} s.",
    "flood": "The command was stopped because it printed too much.",
    "shell_died": "The shell exited.",
}

Box = TypeVar("Box", Sandbox, DockerSandbox)


class ShellTrack(Track, Generic[Box]):
    runs_code, max_steps = True, 50
    folder: str  # of the workspace
    example = ("This test fails:\n- tests/test_demo.py::test_greet", "grep -rn 'def greet' .")
    summary_fields = ("Facts", "Files and code", "Tests and errors", "Actions so far")
    tools = (
        function_tool(
            "bash", "Run a shell command, or submit.", {"command": {"type": "string"}}, ["command"]
        ),
    )

    def __init__(
        self, split: str, partial_credit: bool, timeout: float, grade_timeout: float
    ) -> None:
        super().__init__(split)
        if not all(isinstance(t, int | float) and t > 0 for t in (timeout, grade_timeout)):
            raise ValueError("timeout and grade_timeout must be numbers of seconds above 0.")
        self._partial_credit = partial_credit
        self._timeout, self._grade_timeout = timeout, grade_timeout
        self._sandbox: Box | None = None
        self._long_output = ""

    @abstractmethod
    def statement(self, task_id: str) -> str: ...

    @abstractmethod
    def _submit(self, sandbox: Box) -> Outcome: ...

    @abstractmethod
    def grade_reference(self, task_id: str, fixed: bool) -> Outcome:
        """The outcome of the task's own fix, or of no change at all. It ends any episode."""

    def export(self, task_id: str, submission: str, system: str) -> dict[str, str]:
        """A prediction, as the official SWE harnesses read it."""
        return {"instance_id": task_id, "model_name_or_path": system, "model_patch": submission}

    def diagnostics(self) -> dict[str, str]:
        has_git = shutil.which("git", path=os.defpath)
        return {
            "Docker, for the published SWE datasets": _try_docker(),
            "git in SWE workspaces": "" if has_git else "Fix: sudo apt install git",
        }

    def _enter(self, sandbox: Box, long_output: str) -> None:
        self._sandbox, self._long_output = sandbox, long_output
        if long_output:
            self._keep_for_paging(sandbox, long_output)

    def _running(self) -> Box:
        if self._sandbox is None:
            raise SandboxError("No task is open. Call reset() first.")
        return self._sandbox

    def act(self, command: str) -> Outcome:
        sandbox = self._running()
        submits = command.strip() == "submit"
        try:
            return self._submit(sandbox) if submits else Outcome(self._run(sandbox, command))
        except (Wrecked, OSError) as error:  # grading raises only once its own control has failed
            return _lost(error) if submits else _after_wreck(sandbox, error)
        except SandboxError as error:
            return _lost(error)

    def _run(self, sandbox: Box, command: str) -> str:
        output = sandbox.run(command, self._timeout)
        parts = [text := normalise(output.text).rstrip()]
        if len(text) > PAGED_CHARACTERS:
            self._keep_for_paging(sandbox, text + "\n")
            lines = text.count("\n") + 1
            parts.append(f"[{lines} lines. To page through them: sed -n 1,50p /opt/output.txt]")
        if output.limit and output.ending != "limit":
            parts.insert(0, f"[Before this command, the sandbox {output.limit}]")
        if output.ending == "limit":
            parts.append(f"[The sandbox {output.limit} A new shell has the folder and variables.]")
        elif output.ending != "finished":
            parts.append(f"[{_ENDINGS[output.ending].format(timeout=self._timeout)} {_RESTARTED}]")
        elif output.exit_code:
            parts.append(f"[exit code {output.exit_code}]")
        return "\n".join(filter(None, parts)) or "[no output]"

    def _keep_for_paging(self, sandbox: Box, text: str) -> None:
        self._long_output = text
        sandbox.share("output.txt", text.encode())

    def close(self) -> None:
        self.leave()

    def leave(self) -> None:
        """End the open task, and keep what makes the next one quick to start."""
        if self._sandbox is not None:
            self._sandbox.close()
            self._sandbox = None


def _try_docker() -> str:
    try:
        with engine.engine_errors():
            engine.api().ping()
    except (SandboxError, ImportError) as error:
        return str(error)
    return ""


def _after_wreck(sandbox: Sandbox | DockerSandbox, error: Exception) -> Outcome:
    """The agent is taken to be the cause, unless a new sandbox cannot start either."""
    try:
        sandbox.start_another()
    except (SandboxError, OSError) as outage:
        return _lost(outage)
    return Outcome(f"The sandbox cannot go on: {error}", 0.0, "sandbox_wrecked")


def _lost(error: Exception) -> Outcome:
    return Outcome(f"The sandbox broke: {error}", 0.0, "sandbox_error")
