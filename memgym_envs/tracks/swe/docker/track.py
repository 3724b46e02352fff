"""The SWE world for the published datasets: a shell in each instance's own image."""

import functools
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from memgym_envs.sandbox.container import (
    Container,
    ContainerLimits,
    ContainerState,
    DockerSandbox,
    ScriptFailed,
)
from memgym_envs.sandbox.engine import Images, image_id
from memgym_envs.sandbox.shell import SandboxError
from memgym_envs.track import Outcome
from memgym_envs.tracks.swe.docker import patches, specs
from memgym_envs.tracks.swe.docker.grading import Grader
from memgym_envs.tracks.swe.docker.instances import SweDataset, SweInstance, load_instances
from memgym_envs.tracks.swe.shell_track import PAGED_CHARACTERS, SUBMIT_ADVICE, ShellTrack
from memgym_envs.utils.json_files import StrPath


class _Saved(NamedTuple):
    container: ContainerState | None = None
    workspace: str | None = None  # the image that it started from
    long_output: str = ""
    submission: str = ""


class DockerSweTrack(ShellTrack[DockerSandbox]):
    """`MemGym/SWE-v0` on SWE-bench, SWE-Gym or SWE-smith: resolve an issue, in its Docker image.

    The task is the issue's text. A command is a line for bash, answered with its output, or
    `submit` on its own, which makes a patch of the workspace and tests it in a fresh container.

    Rewards: 1 at `submit` if the FAIL_TO_PASS and PASS_TO_PASS tests pass, and otherwise 0.

    Endings: `solved`, `wrong_answer`, `tampered`, `patch_failed`, `tests_timeout`,
    `sandbox_wrecked` if the agent broke its container, and `sandbox_error`, which is not scored.

    Args:
        split: One of the dataset's, or "all".
        tasks: A Hub id, a folder with a copy of a dataset, or a file of rows.
        image: In place of the dataset's: a name that may hold {image}, {instance_id} and {repo},
            or a function of the instance.
        snapshot: What a fork copies: the changed "files", or the whole "container".
        network: Who may reach it: "none", "grading" or "all".
        statement_limit: Characters of the issue in the prompt, or None for all.
        sandbox: "docker" or "auto", which are the same here.
        partial_credit: Pay the share of failing tests that were fixed, if no other broke.
        timeout: Seconds for a command.
        grade_timeout: Seconds for the tests.
        memory_limit, process_limit, disk_limit, file_limit: What the sandbox may use.
    """

    folder = patches.FOLDER

    def __init__(
        self,
        split: str,
        tasks: StrPath,
        image: str | Callable[[SweInstance], str] | None = None,
        snapshot: str = "files",
        network: str = "none",
        memory_limit: str | int = ContainerLimits.memory,
        process_limit: int = ContainerLimits.processes,
        statement_limit: int | None = PAGED_CHARACTERS,
        sandbox: str = "docker",
        partial_credit: bool = False,
        timeout: float = 60.0,
        grade_timeout: float = 1800.0,
        disk_limit: str | int = ContainerLimits.disk,
        file_limit: int = ContainerLimits.files,
    ) -> None:
        super().__init__(split, partial_credit, timeout, grade_timeout)
        for name, value, known in (
            ("sandbox", sandbox, ("docker", "auto")),
            ("snapshot", snapshot, ("files", "container")),
            ("network", network, ("none", "grading", "all")),
        ):
            if value not in known:
                raise ValueError(f"For these tasks, {name} is {' or '.join(known)}, not {value!r}.")
        self.instructions = (
            f"You are resolving an issue in the repository at {patches.FOLDER}. Each action is a "
            f"command for one bash shell{'' if network == 'all' else ', with no network'}. Fix the "
            "code, since the tests that judge it are not yours. When you are done, run: submit"
        )
        self._source, self._image, self._statement_limit = tasks, image, statement_limit
        limits = (memory_limit, process_limit, disk_limit, file_limit)
        self._limits = ContainerLimits(*limits, network=network == "all")
        self._grading_limits = ContainerLimits(*limits, network=network != "none")
        self._snapshots_all = snapshot == "container"
        self._images: Images | None = None
        self._prepared: tuple[str, str] | None = None  # the latest task, and its workspace's image
        self._abandoned: DockerSandbox | None = None

    @functools.cached_property
    def tasks(self) -> SweDataset:
        return load_instances(self._source)

    @functools.cached_property
    def task_ids(self) -> list[str]:
        splits, split = self.tasks.splits, self.split.lower()
        if split == "all" or len(splits) == 1:
            return list(self.tasks)
        if split not in splits:
            raise ValueError(f"No task has split={split!r}. Use {', '.join(splits)} or all.")
        return splits[split]

    def statement(self, task_id: str) -> str:
        text, limit = _statement(self.tasks[task_id]), self._statement_limit
        if limit is not None and len(text) > limit:
            text = f"{text[:limit]}\n[The whole statement is in /opt/task.txt]"
        return text

    def start(self, task_id: str, seed: int) -> str:
        self.restore(task_id, seed, _Saved())
        return f"Task {task_id}\n{self.statement(task_id)}"

    def restore(self, task_id: str, seed: int, state: _Saved) -> None:
        if task_id not in self.tasks:
            raise ValueError(f"The task {task_id!r} is not among this environment's tasks.")
        self._finish_removal()
        self._abandoned, self._sandbox = self._sandbox, None
        self.instance, self.submission = self.tasks[task_id], state.submission
        self._workspace = (state.workspace and image_id(state.workspace)) or self._prepare()
        sandbox = DockerSandbox(
            self._workspace, folder=patches.FOLDER, limits=self._limits, state=state.container
        )
        self._enter(sandbox, state.long_output)
        # Only now, since the engine is slow to start one while removing another.
        if self._abandoned:
            self._abandoned.abandon()

    def _finish_removal(self) -> None:
        if self._abandoned:
            self._abandoned.close()
            self._abandoned = None

    def _own_images(self) -> Images:
        self._images = self._images or Images()
        return self._images

    def _prepare(self) -> str:
        """An image of the task's workspace, from which forks and later resets start at once."""
        instance = self.instance
        if (
            self._prepared
            and self._prepared[0] == instance.instance_id
            and image_id(self._prepared[1])
        ):
            return self._prepared[1]
        specs.recipe_for(instance)  # a task that cannot be graded fails now, not at submit
        with closing(Container(specs.image_of(instance, self._image), self._limits)) as container:
            try:
                container.execute(*_preparation(instance))
            except ScriptFailed as error:
                needs = f"Its image needs bash, git, and the repository at {patches.FOLDER}."
                raise SandboxError(
                    f"Cannot set up {instance.instance_id}: {error}\n{needs}"
                ) from None
            container.share("bin/submit", SUBMIT_ADVICE)
            container.share("task.txt", _statement(instance).encode(errors="replace"))
            made = self._own_images().commit(container.id)
        self._finish_removal()
        if self._prepared:
            self._own_images().discard(self._prepared[1])
        self._prepared = instance.instance_id, made
        return made

    def task_contents(self) -> SweInstance:
        return self.instance

    def snapshot(self) -> _Saved:
        container = self._running().snapshot(self._own_images() if self._snapshots_all else None)
        return _Saved(container, self._workspace, self._long_output, self.submission or "")

    def _submit(self, sandbox: DockerSandbox) -> Outcome:
        try:
            sandbox.kill_all()  # or the agent's jobs could starve the tests and their control
            patch = patches.extract(sandbox)
        except SandboxError as error:
            with closing(Container(self._workspace, self._limits)) as untouched:
                patches.extract(untouched)  # if this fails too, the agent was not the cause
            return Outcome(f"No patch can be made of the workspace: {error}", 0.0, "patch_failed")
        return self._graded(patch)

    def _graded(self, patch: str) -> Outcome:
        self.submission = patches.without(patch, specs.supplied_by_grading(self.instance))
        return self.grade(self.instance.instance_id, self.submission)

    def grade(self, task_id: str, patch: str) -> Outcome:
        """Any patch, in a fresh container."""
        return self._grader(task_id).grade(patch)

    def _grader(self, task_id: str) -> Grader:
        instance = self.tasks[task_id]
        image, limits = specs.image_of(instance, self._image), self._grading_limits
        return Grader(instance, image, limits, self._grade_timeout, self._partial_credit)

    def grade_reference(self, task_id: str, fixed: bool) -> Outcome:
        """As an episode, so that a task which no agent could solve shows."""
        self.start(task_id, 0)
        if not fixed:  # as the tests have it, since an empty submission is never paid
            return self._grader(task_id).run("")[0]
        patch = self.instance.patch
        try:
            self._running().execute(patches.apply_script(self.instance.is_smith), patch.encode())
        except ScriptFailed as error:
            return Outcome(f"The patch does not apply: {error}", 0.0, "patch_failed")
        return self._submit(self._running())

    def close(self) -> None:
        super().close()
        self._finish_removal()
        self._prepared = None
        if self._images is not None:
            self._images.close()
            self._images = None


def _statement(instance: SweInstance) -> str:
    failing = "\n".join(instance.fail_to_pass[:10])  # many of SWE-smith's rows say nothing more
    return instance.problem_statement.strip() or f"These tests fail:\n{failing}"


def _preparation(instance: SweInstance) -> tuple[str, bytes]:
    if not instance.is_smith:
        return patches.FORGET_HISTORY, b""
    # As in SWE-smith's own branches, the failing tests are gone. Bytecode would hold the fix.
    hidden = patches.removal_script(specs.smith_test_files(instance)[0])
    bytecode = "find . -name __pycache__ -prune -print0 | xargs -0 rm -rf"
    steps = (patches.apply_script(), hidden, bytecode, patches.FORGET_HISTORY)
    return "\n".join(steps), instance.patch.encode()
