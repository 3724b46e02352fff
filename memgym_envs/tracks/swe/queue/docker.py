"""Tickets from a published dataset: the instances of one repository, each in its own image."""

import functools
import itertools
import random
import re
import shlex
from collections.abc import Sequence
from contextlib import closing

from memgym_envs.sandbox import SandboxError
from memgym_envs.sandbox.container import DockerSandbox
from memgym_envs.track import Outcome
from memgym_envs.tracks.swe import verdicts
from memgym_envs.tracks.swe.docker import patches
from memgym_envs.tracks.swe.docker.track import DockerSweTrack
from memgym_envs.tracks.swe.queue.changes import CodeChange, ProbeReport
from memgym_envs.tracks.swe.queue.functions import (
    RepoFunction,
    defined_once,
    functions_in,
    module_name,
)
from memgym_envs.tracks.swe.queue.workspaces import (
    MOST_FUNCTIONS,
    TicketWorkspaces,
    judged,
    nearest_first,
)
from memgym_envs.tracks.swe.workspace import is_test_path

_MOST_MODULES = 40
_DEFINITIONS = f"cd {patches.FOLDER}; grep -rhoaE --include='*.py' '^def \\w+' . || true"


class DockerWorkspaces(DockerSweTrack, TicketWorkspaces[DockerSandbox]):
    _surveyed: tuple[str, Sequence[RepoFunction]] = ("", ())  # of the latest task

    def repository(self, task_id: str) -> str:
        return self.tasks[task_id].repo

    def repairs(self, task_id: str, count: int, rng: random.Random) -> list[str]:
        """By the number in their ids, which is their pull requests' order."""
        repo = self.repository(task_id)
        split = next(ids for ids in self.tasks.splits.values() if task_id in ids)
        ordered = sorted(split, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(12), name))
        kin = itertools.takewhile(
            lambda name: self.repository(name) == repo, ordered[ordered.index(task_id) :]
        )
        return list(itertools.islice(kin, count))

    def functions(self, task_id: str) -> Sequence[RepoFunction]:
        if self._surveyed[0] != task_id:
            self.start(task_id, 0)
            self._surveyed = task_id, self._survey(self._running())
        return self._surveyed[1]

    def _survey(self, sandbox: DockerSandbox) -> list[RepoFunction]:
        """Of the modules near the fault that load with no set-up."""
        unique = defined_once([sandbox.execute(_DEFINITIONS)])
        listing = sandbox.execute(f"git -C {patches.FOLDER} ls-files -z '*/*.py'")
        paths = listing.decode(errors="replace").split("\0")
        origin = next(iter(patches.paths_in(self.instance.patch)), "")
        code = (path for path in paths if path and not is_test_path(path))
        found: list[RepoFunction] = []
        for path in nearest_first(origin, code)[:_MOST_MODULES]:
            module, source = module_name(path), sandbox.read(path) or b""
            new = [each for each in functions_in(path, module, source) if each.name in unique]
            loading = shlex.quote(f"import {module}")
            if new and sandbox.run(f"python -B -c {loading}", self._timeout).exit_code == 0:
                found += new
            if len(found) >= MOST_FUNCTIONS:
                break
        return found[:MOST_FUNCTIONS]

    def base(self, task_id: str) -> str:
        return task_id

    def _graded(self, patch: str) -> Outcome:
        if self.change is None:
            return super()._graded(patch)
        reference = functools.partial(self._probe, self.change, None)
        try:
            found = self._probe(self.change, patch) if patch else None
        except SandboxError as error:
            judged(self.change, None, reference)  # if this fails too, the patch was not the cause
            return verdicts.broke_the_run(error)
        return judged(self.change, found, reference)

    def _probe(self, change: CodeChange, patch: str | None) -> ProbeReport | None:
        limits = self._grading_limits
        with closing(DockerSandbox(self._workspace, folder=patches.FOLDER, limits=limits)) as box:
            if patch is None:
                box.run(change.reference, self._grade_timeout)
            else:
                box.execute(patches.apply_script(), patch.encode(errors="replace"))
            return change.probe(box, self._grade_timeout)
