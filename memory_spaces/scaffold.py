"""The scaffold file: how an agent's memory files are laid out, shown and pruned."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from memgym_envs.memory_spaces import scaffolds
from memgym_envs.memory_spaces.files import MAX_FILES, clean_path
from memgym_envs.memory_spaces.operations import FILE_OPERATIONS, READS, Refused
from memgym_envs.utils.json_files import FormatError, StrPath, check_version, read_text
from memgym_envs.utils.validation import complaint

FORMAT, VERSION = "memgym-scaffold", 1
MAX_CHARACTERS = 1_000_000
MAX_HOOK_CHARACTERS = 10_000

Lines = Annotated[int, Field(ge=0, strict=True)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class FileRule(_Section):
    path: str
    holds: str = ""  # its schema, as a model is told it
    topics: tuple[str, ...] = ()  # the notes of an embedded player that go here; "*" takes the rest
    initial: str = ""
    write: Literal["append", "upsert"] = "append"
    show: Lines | Literal["all"] = 0
    keep: Annotated[int, Field(ge=1, strict=True)] | None = None

    @field_validator("path")
    @classmethod
    def _is_a_file_name(cls, path: str) -> str:
        try:
            name = clean_path(path)
        except Refused as refusal:
            raise ValueError(str(refusal)) from None
        if not name or " " in name:
            raise ValueError("give a name without spaces, such as notes.txt")
        return name


class MemoryRules(_Section):
    operations: tuple[str, ...] = (*READS, "append", "create")
    files: Annotated[tuple[FileRule, ...], Field(max_length=MAX_FILES)] = ()
    recent_steps: Lines | None = None
    skip_known: bool = False
    turns: Annotated[int, Field(ge=1, le=100, strict=True)] = 10
    log: str = "Record what you may need later. Search first, so that nothing is written twice."
    plan: str = "Look up what bears on your next move, then make that move."
    hook: Annotated[str, Field(max_length=MAX_HOOK_CHARACTERS)] = ""  # Python, for the sandbox

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        for name in self.operations:
            if name not in FILE_OPERATIONS:
                raise ValueError(f"{name!r} is no operation. Use {', '.join(FILE_OPERATIONS)}")
        claimed = [each for file in self.files for each in (f"/{file.path}", *file.topics)]
        if len(set(claimed)) < len(claimed):
            twice = max(claimed, key=claimed.count).removeprefix("/")
            raise ValueError(f"two files have the path or topic {twice!r}")
        for file in self.files:
            if file.topics and file.write not in self.operations:
                raise ValueError(f"{file.path} is written by {file.write}: add that to operations")
        return self

    def file_for(self, topic: str) -> FileRule | None:
        takers = (file for name in (topic, "*") for file in self.files if name in file.topics)
        return next(takers, None)


class PlayRules(_Section):
    """Knowledge of the game. It stands apart, so that a gain can be credited to memory."""

    advice: str = ""
    fallback: str = ""


class Scaffold(_Section):
    format: str = FORMAT
    version: int = VERSION
    memory: MemoryRules = MemoryRules()
    play: PlayRules = PlayRules()


def find_scaffold(name: StrPath, own: Mapping[str, StrPath] | None = None) -> Path:
    """`default` is a track's `own` `tuned` one, or else `plain`. Any other name is a path."""
    known = {"plain": scaffolds.FOLDER / "plain.toml", **(own or {})}
    known.setdefault("default", known.get("tuned", known["plain"]))
    if (kind := str(name).lower()) == "tuned" and kind not in known:
        raise ValueError("No tuned scaffold comes with this track. Use plain, or a file's path.")
    return Path(known.get(kind, name))


def read_scaffold(path: StrPath) -> Scaffold:
    return parse_scaffold(read_text(Path(path)), str(path))


def parse_settings(text: str, place: str) -> Any:
    """From TOML, or from JSON with the same keys."""
    if len(text) > MAX_CHARACTERS:
        raise FormatError(f"{place} is too long: over {MAX_CHARACTERS:,} characters.")
    is_json = text.lstrip().startswith("{")
    try:
        return json.loads(text) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        kind = "JSON" if is_json else "TOML"
        raise FormatError(f"{place}: not valid {kind} ({error}).") from None


def parse_scaffold(text: str, place: str) -> Scaffold:
    check_version(data := parse_settings(text, place), FORMAT, VERSION, place)
    return checked_scaffold(data, place)


def checked_scaffold(data: Any, place: str) -> Scaffold:
    try:
        return Scaffold.model_validate(data)
    except ValidationError as error:
        faults = complaint(error, most=3)
        raise FormatError(f"{place}: {faults}. docs/reference/scaffolds.md has the keys.") from None


def scaffold_text(scaffold: Scaffold) -> str:
    """As TOML. Equal scaffolds give equal texts."""
    data = {"format": FORMAT, "version": VERSION, **scaffold.model_dump(exclude_defaults=True)}
    return tomli_w.dumps(data, multiline_strings=True)
