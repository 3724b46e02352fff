"""The SWE world: a shell in a repository whose tests fail."""

import functools
from collections.abc import Sequence

from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.memory_spaces.protocols import Fact
from memgym_envs.memory_spaces.records import StrPath
from memgym_envs.sandbox import Sandbox, SandboxError, SandboxState
from memgym_envs.sandbox.backends import check_name
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.swe.evidence import Evidence, evidence_for, faulty_line
from memgym_envs.tracks.swe.grading import clean_copy, grade
from memgym_envs.tracks.swe.output import normalise
from memgym_envs.tracks.swe.tasks import Bug, Task, load_tasks
from memgym_envs.tracks.swe.workspace import open_workspace, with_bugs

PAGED_CHARACTERS = 6000
_SUBMIT_ADVICE = b"#!/bin/sh\necho 'Nothing was submitted. Send submit on its own.'; exit 1\n"
_RESTARTED = "A new shell has the folder and variables from before this command."
_ENDINGS = {
    "timeout": "The command was stopped after {timeout:g} s.",
    "flood": "The command was stopped because it printed too much.",
    "shell_died": "The shell exited.",
}


class SweTrack(Track):
    """See docs/swe.md for the arguments, the rewards and the sandbox."""

    instructions = (
        "You are fixing bugs in the Python repository at /workspace. Each action is a command for "
        "one bash shell, with no network. Fix the code, since changes to tests are discarded. "
        "When you are done, run: submit"
    )
    summary_fields = ("Facts", "Files and code", "Tests and errors", "Actions so far")
    tools = (
        function_tool(
            "bash", "Run a shell command, or submit.", {"command": {"type": "string"}}, ["command"]
        ),
    )

    def __init__(
        self,
        split: str,
        tasks: StrPath | None = None,
        sandbox: str = "auto",
        partial_credit: bool = False,
        timeout: float = 60.0,
        grade_timeout: float = 300.0,
    ) -> None:
        super().__init__(split)
        check_name(sandbox)
        if not all(isinstance(t, int | float) and t > 0 for t in (timeout, grade_timeout)):
            raise ValueError("timeout and grade_timeout must be numbers of seconds above 0.")
        self._file, self._backend, self._partial_credit = tasks, sandbox, partial_credit
        self._timeout, self._grade_timeout = timeout, grade_timeout
        self._open: tuple[Task, Sandbox] | None = None
        self._faults: list[tuple[Bug, bytes, Evidence]] = []  # each with its faulty line
        self._long_output = ""

    @functools.cached_property
    def tasks(self) -> dict[str, Task]:
        return load_tasks(self._file)

    @functools.cached_property
    def task_ids(self) -> list[str]:
        ids = [
            name for name, task in self.tasks.items() if self.split.lower() in (task.split, "all")
        ]
        if not ids:
            splits = ", ".join(sorted({task.split for task in self.tasks.values()}))
            raise ValueError(f"No task has split={self.split!r}. Use {splits} or all.")
        return ids

    def start(self, task_id: str, seed: int) -> str:
        self.restore(task_id, seed, (None, ""))
        return f"Task {task_id}\n{self.tasks[task_id].problem_statement}"

    def restore(self, task_id: str, seed: int, state: tuple[SandboxState | None, str]) -> None:
        self.close()
        if task_id not in self.tasks:
            raise ValueError(f"The task {task_id!r} is not in this environment's task file.")
        task = self.tasks[task_id]
        files = with_bugs(task.source, task.bugs)
        sandbox = open_workspace(task.source, files, self._backend, commit=True, state=state[0])
        self._open = (task, sandbox)
        self._faults = [(bug, faulty_line(task, bug), evidence_for(task, bug)) for bug in task.bugs]
        sandbox.share("bin/submit", _SUBMIT_ADVICE)
        self._keep_for_paging(sandbox, state[1])

    def snapshot(self) -> tuple[SandboxState, str]:
        return self._running()[1].snapshot(), self._long_output

    def _running(self) -> tuple[Task, Sandbox]:
        if self._open is None:
            raise SandboxError("No task is open. Call reset() first.")
        return self._open

    def act(self, command: str) -> Outcome:
        task, sandbox = self._running()
        try:
            if command.strip() != "submit":
                return Outcome(self._run(sandbox, command))
            files, missing = clean_copy(task, sandbox)
            outcome = grade(task, files, self._backend, self._grade_timeout, self._partial_credit)
            note = f" Graded without {', '.join(missing[:5])}: deleted, a link, or too large."
            return outcome._replace(text=outcome.text + note) if missing else outcome
        except (SandboxError, OSError) as error:
            return Outcome(f"The sandbox broke: {error}", 0.0, "sandbox_error")

    def _run(self, sandbox: Sandbox, command: str) -> str:
        output = sandbox.run(command, self._timeout)
        parts = [text := normalise(output.text).rstrip()]
        if len(text) > PAGED_CHARACTERS:
            self._keep_for_paging(sandbox, text + "\n")
            lines = text.count("\n") + 1
            parts.append(f"[{lines} lines. To page through them: sed -n 1,50p /opt/output.txt]")
        if output.ending != "finished":
            parts.append(f"[{_ENDINGS[output.ending].format(timeout=self._timeout)} {_RESTARTED}]")
        elif output.exit_code:
            parts.append(f"[exit code {output.exit_code}]")
        return "\n".join(filter(None, parts)) or "[no output]"

    def _keep_for_paging(self, sandbox: Sandbox, text: str) -> None:
        self._long_output = text
        sandbox.share("output.txt", text.encode())

    def facts(self) -> Sequence[Fact]:
        sandbox = self._running()[1]
        return [
            fact
            for bug, line, evidence in self._faults
            if (sandbox.read(bug.path) or b"").splitlines()[bug.line - 1 : bug.line] == [line]
            for fact in evidence
        ]

    def close(self) -> None:
        if self._open is not None:
            self._open[1].close()
            self._open = None
