"""Rows of SWE-bench, SWE-Gym and SWE-smith, from a file or the Hugging Face Hub."""

import ast
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from memgym_envs.utils.imports import require
from memgym_envs.utils.json_files import FormatError, StrPath, read_records, stamped
from memgym_envs.utils.validation import complaint

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SUFFIXES = (".json", ".jsonl", ".parquet")


def _test_list(value: Any) -> Any:
    """A list, or one as JSON, or as Python prints it after a trip through a data frame."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value or "[]")
    except ValueError:
        try:
            return ast.literal_eval(value)
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            raise ValueError("must be a list of tests, or such a list as JSON") from None


def _ended(patch: Any) -> Any:
    return patch + "\n" if isinstance(patch, str) and patch and not patch.endswith("\n") else patch


Tests = Annotated[tuple[str, ...], BeforeValidator(_test_list)]
Patch = Annotated[str, BeforeValidator(_ended)]


class SweInstance(BaseModel, frozen=True, coerce_numbers_to_str=True):
    instance_id: str = Field(min_length=1)
    repo: str = ""
    version: str = ""
    base_commit: str = Field("HEAD", pattern=r"^[\w./~^-]*$")
    problem_statement: str = ""
    patch: Patch = ""
    test_patch: Patch = ""
    fail_to_pass: Tests = Field(min_length=1)
    pass_to_pass: Tests = ()
    image: str = Field("", validation_alias=AliasChoices("image", "image_name", "docker_image"))
    eval_script: str = ""
    test_cmd: str = ""
    log_parser: str = ""
    eval_type: str = ""

    @property
    def is_smith(self) -> bool:
        """There, `patch` brings the bug into a sound repository, and no tests are added."""
        return "swesmith" in f"{self.repo} {self.image}".lower() and not self.test_patch


class SweDataset(Mapping[str, SweInstance]):
    """Each row is checked when it is asked for, since a dataset may hold gigabytes."""

    def __init__(self) -> None:
        self.splits: dict[str, list[str]] = {}
        self._rows: dict[str, tuple[str, Callable[[], Any]]] = {}

    def add(self, name: Any, split: Any, place: str, row: Callable[[], Any]) -> None:
        if not isinstance(name, str) or not name:
            raise FormatError(f"{place}: a row needs an instance_id.")
        if name in self._rows:
            raise FormatError(f"{place}: the id {name!r} is used twice.")
        self._rows[name] = place, row
        self.splits.setdefault(str(split or "all").strip().lower(), []).append(name)

    def add_table(self, table: Any, split: str | None, place: str) -> None:
        def column(name: str, default: Any) -> Any:
            found = [each for each in table.column_names if each.lower() == name]
            return table.column(found[0]).to_pylist() if found else [default] * table.num_rows

        pairs = zip(column("instance_id", None), column("split", split), strict=True)
        for n, (name, own_split) in enumerate(pairs):
            row = functools.partial(lambda n: table.slice(n, 1).to_pylist()[0], n)
            self.add(name, split or own_split, f"{place}, row {n + 1}", row)

    def __getitem__(self, name: str) -> SweInstance:
        place, row = self._rows[name]
        try:
            return SweInstance.model_validate(_fields(row()))
        except ValidationError as error:
            fault = complaint(error, shown=lambda name: name.upper() if "_to_" in name else name)
            raise FormatError(f"{place}: {fault}.") from None

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


def _fields(row: Any) -> dict[str, Any]:
    pairs = row.items() if isinstance(row, dict) else ()
    return {key.lower(): value for key, value in pairs if value is not None}


def _is_dataset(source: StrPath) -> bool:
    path = Path(source)
    is_id = isinstance(source, str) and bool(_HUB_ID.fullmatch(source))
    return path.is_dir() or (is_id and not path.exists() and path.suffix.lower() not in _SUFFIXES)


def holds_instances(source: StrPath) -> bool:
    """As against the tasks that `memgym tasks swe` makes."""
    if _is_dataset(source) or Path(source).suffix.lower() == ".parquet":
        return True
    return Path(source).is_file() and _starts_with_a_row(*stamped(source))


@functools.lru_cache(maxsize=8)
def _starts_with_a_row(file: Path, _modified: int) -> bool:
    first = _fields(next((record for _, record in read_records(file)), None))
    return bool(first) and not first.keys() & {"format", "bugs"}


def load_instances(source: StrPath) -> SweDataset:
    return _from_dataset(str(source)) if _is_dataset(source) else _from_file(*stamped(source))


@functools.lru_cache(maxsize=4)
def _from_file(file: Path, _modified: int) -> SweDataset:
    found = SweDataset()
    if file.suffix.lower() == ".parquet":
        try:
            table = require("pyarrow.parquet", "docker").read_table(file)
        except (OSError, ValueError) as error:
            raise FormatError(f"Cannot read {file} as Parquet: {error}") from None
        found.add_table(table, None, str(file))
    else:
        for place, record in read_records(file):
            row = _fields(record)
            found.add(row.get("instance_id"), row.get("split"), place, row.copy)
    if not found:
        raise FormatError(f"{file} holds no rows.")
    return found


@functools.lru_cache(maxsize=4)
def _from_dataset(name: str) -> SweDataset:
    datasets = require("datasets", "docker")
    try:
        is_saved = any(Path(name, each).exists() for each in ("dataset_dict.json", "state.json"))
        loaded = (datasets.load_from_disk if is_saved else datasets.load_dataset)(name)
    except Exception as error:  # the Hub's, the network's and Arrow's have no narrower base
        raise FormatError(
            f"Cannot load the dataset {name!r}: {error}\nGive a Hub id, a folder that holds a "
            "copy, or a JSON, JSON Lines or Parquet file of rows."
        ) from error
    found = SweDataset()
    for split, rows in (loaded if isinstance(loaded, dict) else {"all": loaded}).items():
        found.add_table(rows.data, str(split), f"{name}, {split}")
    return found
