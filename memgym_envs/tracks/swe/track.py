"""The embedded SWE world: a shell in a repository whose tests fail."""

import functools
import re
from collections.abc import Sequence

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.sandbox import Sandbox, SandboxError, SandboxLimits, SandboxState
from memgym_envs.sandbox.backends import check_name
from memgym_envs.track import Outcome
from memgym_envs.tracks.swe.evidence import BugEvidence, evidence_for, faulty_line
from memgym_envs.tracks.swe.grading import clean_copy, edited_paths, grade
from memgym_envs.tracks.swe.shell_track import SUBMIT_ADVICE, ShellTrack
from memgym_envs.tracks.swe.sources import Files
from memgym_envs.tracks.swe.tasks import Bug, SweTask, load_tasks, task_line
from memgym_envs.tracks.swe.verdicts import unless_idle
from memgym_envs.tracks.swe.workspace import fixed_files, given_files, open_workspace
from memgym_envs.utils.json_files import StrPath


class SweTrack(ShellTrack[Sandbox]):
    """`MemGym/SWE-v0` with `tickets=1`: fix one to three bugs in a real Python library.

    The task names the failing tests and their messages. A command is a line for bash, answered with
    its output, or `submit` on its own, which runs the tests on a clean copy with the changed code.

    Rewards: 1 at `submit` if the failing tests now pass and no other broke, and otherwise 0.

    Endings: `solved`, `wrong_answer`, `tampered`, `tests_timeout`, `sandbox_wrecked` if the agent
    broke its sandbox, and `sandbox_error`, which is not scored.

    Args:
        split: "train", "test" or "all".
        tasks: A file from `memgym tasks swe`, of injected bugs or real commits, in place of the 300
            built-in tasks. Given a published dataset, the id makes a `DockerSweTrack`.
        sandbox: A backend, "auto", or "none" to run commands unconfined.
        partial_credit: Pay the share of failing tests that were fixed, if no other broke.
        timeout: Seconds for a command.
        grade_timeout: Seconds for the tests.
        memory_limit, process_limit, disk_limit, file_limit: What the sandbox may use.
    """

    folder = "/workspace"
    instructions = (
        "You are fixing bugs in the Python repository at /workspace. Each action is a command for "
        "one bash shell, with no network. Fix the code, since changes to tests are discarded. "
        "When you are done, run: submit"
    )

    def __init__(
        self,
        split: str,
        tasks: StrPath | None = None,
        sandbox: str = "auto",
        partial_credit: bool = False,
        timeout: float = 60.0,
        grade_timeout: float = 300.0,
        memory_limit: str | int = SandboxLimits.memory,
        process_limit: int = SandboxLimits.processes,
        disk_limit: str | int = SandboxLimits.disk,
        file_limit: int = SandboxLimits.files,
    ) -> None:
        super().__init__(split, partial_credit, timeout, grade_timeout)
        check_name(sandbox)
        self._limits = SandboxLimits(memory_limit, process_limit, disk_limit, file_limit)
        self._file, self._backend = tasks, sandbox
        self._faults: list[tuple[Bug, bytes, BugEvidence]] = []  # each with its faulty line
        self._is_from_history = False

    @functools.cached_property
    def tasks(self) -> dict[str, SweTask]:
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

    def task(self, task_id: str) -> SweTask:
        if task_id not in self.tasks:
            raise ValueError(f"The task {task_id!r} is not in this environment's task file.")
        return self.tasks[task_id]

    def statement(self, task_id: str) -> str:
        return self.task(task_id).problem_statement

    def start(self, task_id: str, seed: int) -> str:
        self.restore(task_id, seed, (None, ""))
        return f"Task {task_id}\n{self.statement(task_id)}"

    def restore(self, task_id: str, seed: int, state: tuple[SandboxState | None, str]) -> None:
        self.close()
        self._task = task = self.task(task_id)
        self._is_from_history = bool(task.source.shared)
        files = given_files(task)
        sandbox = open_workspace(
            task.source, files, self._backend, commit=True, state=state[0], limits=self._limits
        )
        self._enter(sandbox, state[1])
        sandbox.share("bin/submit", SUBMIT_ADVICE)
        self._faults = [(bug, faulty_line(task, bug), evidence_for(task, bug)) for bug in task.bugs]

    def task_contents(self) -> str:
        return task_line(self._task, None)

    def snapshot(self) -> tuple[SandboxState, str]:
        return self._running().snapshot(), self._long_output

    def _submit(self, sandbox: Sandbox) -> Outcome:
        task = self._task
        files, missing = clean_copy(task, sandbox)
        try:
            outcome = self._grade(task, files)
        except (SandboxError, OSError):  # the agent's jobs may have starved even the reference fix
            self.start(task.instance_id, 0)
            outcome = self._grade(task, files)
        unchanged = functools.partial(self.grade_reference, task.instance_id, fixed=False)
        outcome = unless_idle(outcome, edited_paths(task, files), task.faulty_paths, unchanged)
        note = f" Graded without {', '.join(missing[:5])}: deleted, a link, or too large."
        return outcome._replace(text=outcome.text + note) if missing else outcome

    def _grade(self, task: SweTask, files: Files) -> Outcome:
        return grade(
            task, files, self._backend, self._grade_timeout, self._partial_credit, self._limits
        )

    def grade_reference(self, task_id: str, fixed: bool) -> Outcome:
        task = self.task(task_id)
        return self._grade(task, fixed_files(task) if fixed else given_files(task))

    @property
    def declares_facts(self) -> bool:
        """A real commit does not say what its author had to know."""
        return not self._is_from_history

    def facts(self) -> Sequence[Fact]:
        sandbox = self._running()
        return [
            fact
            for bug, line, evidence in self._faults
            if _line_at(sandbox.read(bug.path) or b"", bug.line) == [line]
            for fact in evidence
        ]


def _line_at(text: bytes, number: int) -> list[bytes]:
    """The rest is not split, since the agent may have made it millions of lines."""
    return re.split(rb"\r\n?|\n", text, maxsplit=number)[number - 1 : number]
