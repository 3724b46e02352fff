"""The SWE task format: a known source tree, its bugs or its real fix, and the tests that tell."""

import functools
import json
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, model_validator

from memgym_envs.tracks.task_files import read_by_id
from memgym_envs.utils.json_files import (
    StrPath,
    check_version,
    stamped,
)

DEFAULT_TASKS = Path(__file__).with_name("tasks.jsonl")


def check_relative(path: str) -> str:
    if path.startswith(("/", "-")) or ".." in PurePosixPath(file_of(path)).parts:
        raise ValueError(f"{path!r} must be a path inside the repository")
    return path


def _split_name(name: str) -> str:
    """A mistyped split would quietly drop its task from both train and test."""
    if not re.fullmatch(r"[a-z0-9_-]+", name := name.strip().lower()):
        raise ValueError(f"{name!r} must be one plain word, such as train")
    return name


RelativePath = Annotated[str, AfterValidator(check_relative)]


class Source(BaseModel, frozen=True):
    """The pristine code: an installed `release` of `name`, or an `archive` beside the task file.

    A `shared` archive holds many trees, and `digest` names one.
    """

    name: str
    digest: str
    release: str | None = None
    archive: str | None = None
    shared: bool | None = None
    packages: tuple[str, ...] = ()


class Bug(BaseModel, frozen=True):
    """Bytes `start` to `end` of one line become `text`. `witness` is a test that this breaks."""

    kind: str
    path: RelativePath
    line: int = Field(ge=1)
    start: int = Field(ge=0)
    end: int = Field(ge=0)
    text: str
    function: str
    function_line: int = Field(ge=1)
    witness: str = ""

    def original_line(self, source: bytes) -> bytes:
        return source.splitlines()[self.line - 1]

    def apply(self, source: bytes) -> bytes:
        lines = source.splitlines(keepends=True)
        line = lines[self.line - 1]
        lines[self.line - 1] = line[: self.start] + self.text.encode() + line[self.end :]
        return b"".join(lines)


class Fix(BaseModel, frozen=True):
    """A real commit. It changes `paths`, which makes the tree `digest` of the source's archive."""

    commit: str
    date: AwareDatetime
    paths: tuple[RelativePath, ...] = Field(min_length=1)
    digest: str


class SweTask(BaseModel, frozen=True):
    """Either sound code with `bugs` to put in (version 1), or faulty code with its `fix` (2)."""

    format: Literal["memgym-swe-task"] = "memgym-swe-task"
    version: int = 1
    instance_id: str
    split: Annotated[str, AfterValidator(_split_name)]
    source: Source
    problem_statement: str
    bugs: tuple[Bug, ...] = ()
    fix: Fix | None = None
    FAIL_TO_PASS: tuple[RelativePath, ...] = Field(min_length=1)
    PASS_TO_PASS: tuple[RelativePath, ...]

    @model_validator(mode="after")
    def _fits_its_version(self) -> Self:
        if (bool(self.bugs), bool(self.fix)) != (self.version == 1, self.version == 2):
            raise ValueError("a task has bugs in version 1, or a fix in version 2")
        return self

    @property
    def faulty_paths(self) -> set[str]:
        return set(self.fix.paths) if self.fix else {bug.path for bug in self.bugs}

    @property
    def test_files(self) -> list[str]:
        return sorted({file_of(test) for test in self.FAIL_TO_PASS + self.PASS_TO_PASS})


def file_of(test: str) -> str:
    return test.partition("::")[0]


def function_of(test: str) -> str:
    return test.partition("[")[0].rpartition("::")[2]


def task_line(task: SweTask, archive: str | None) -> str:
    """A line of a task file. `archive` is relative to that file."""
    source = task.source.model_copy(update={"archive": archive})
    row = task.model_copy(update={"source": source}).model_dump(mode="json", exclude_none=True)
    return json.dumps(row, separators=(",", ":")) + "\n"


def load_tasks(path: StrPath | None = None) -> dict[str, SweTask]:
    """The tasks of a file by id, with each archive's path made absolute."""
    return dict(_load(*stamped(path or DEFAULT_TASKS)))


@functools.lru_cache(maxsize=8)
def _load(file: Path, _modified: int) -> dict[str, SweTask]:
    def parse(record: Any, place: str) -> tuple[str, SweTask]:
        check_version(record, "memgym-swe-task", 2, place)
        task = SweTask.model_validate(record)
        if task.source.archive:
            archive = {"archive": str(file.parent / task.source.archive)}
            task = task.model_copy(update={"source": task.source.model_copy(update=archive)})
        return task.instance_id, task

    return read_by_id([file], parse, "tasks. Make some with `memgym tasks swe`.")
