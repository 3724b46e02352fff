"""A labelled compression, which is all that training reads, and its stored form."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.utils.json_files import (
    FormatError,
    StrPath,
    check_version,
    lower_keys,
    read_records,
)

FORMAT, VERSION = "memgym-rm-rows", 1
FILE_NAME = "rows.jsonl"
_ELSEWHERE = ("parts", "text", "value", "output", "arguments", "data", "kwargs")  # in other formats
MAX_DEPTH = 100  # of a message
SPLITS = ("train", "calibration", "test")
# The rewrites that a count of lost literals gets wrong. Only the first keeps the meaning.
FOOLING = ("paraphrase", "identifiers", "negate", "stale", "swap")
WRITTEN = "written"  # the kind of a row whose summary a model wrote, edited and labelled
FAITHFUL_EDITS, OMISSIONS = ("faithful", "same"), ("omit",)
_TEXTS = ("task", "source", "kind", "reasoner", "method", "split")

MessageList = Sequence[Mapping[str, Any]]
Pair = tuple[MessageList, MessageList]


class Row(NamedTuple):
    before: MessageList
    after: MessageList
    needed: frozenset[str]  # what was wanted later of the messages that went, where that is known
    task: str  # rows of one task never straddle a split
    source: str  # the environment, or the log's format
    verdict: bool | None = None  # without one, a row is harmful if something needed went
    kind: str = "evidence"
    reasoner: str = ""
    method: str = "drop"  # the strategy or the perturbation
    split: str = ""

    @property
    def harmful(self) -> bool:
        return bool(self.needed) if self.verdict is None else self.verdict

    @property
    def distorts(self) -> bool:
        """Whether it is known that its summary says something false."""
        return self.kind == WRITTEN and self.harmful and self.method not in OMISSIONS

    @property
    def pair(self) -> Pair:
        return self.before, self.after

    @property
    def group(self) -> str:
        return f"{self.source} {repository_or_task(self.task)}"


def checked_pair(pair: Any) -> Pair:
    sides = tuple(pair) if isinstance(pair, list | tuple) else ()
    if len(sides) != 2 or not all(
        isinstance(side, list | tuple) and all(isinstance(each, dict | Mapping) for each in side)
        for side in sides
    ):
        raise TypeError(
            "A pair is (messages_before, messages_after), each side a list of message dicts. For "
            "one pair, write score([(before, after)]) or explain(before, after)."
        )
    for message in (*sides[0], *sides[1]):
        if "content" not in message and (other := [key for key in _ELSEWHERE if message.get(key)]):
            raise ValueError(
                f'A message has {other[0]!r} and no "content", so it would count as empty. Give '
                "messages in OpenAI's or Anthropic's format. memgym rm score reads the others."
            )
    return sides[0], sides[1]


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        held = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [v for each in held for v in each if isinstance(v, dict | list)]):
            return False
    return True


def fault_in(message: Mapping[str, Any]) -> str:
    """Why a scorer could not read a message that came from outside, or nothing."""
    if not isinstance(message.get("role", ""), str):
        return '"role" must be a text'
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list) or not all(
        isinstance(call, dict) and isinstance(call.get("function") or call, dict) for call in calls
    ):
        return '"tool_calls" must be a list of {"function": {"name": ..., "arguments": ...}}'
    return f"a message may be nested {MAX_DEPTH} levels deep" if _is_too_deep(message) else ""


def repository_or_task(task: str) -> str:
    """The SWE datasets name a task owner__repository-number."""
    return task.partition("__")[0]


def split_of(task: str, is_test: bool | None = None) -> str:
    """A fifth of the tasks test, unless the caller knows. A sixth of the rest calibrate."""
    rest, fifth = divmod(zlib.crc32(repository_or_task(task).encode(errors="replace")), 5)
    if fifth == 0 if is_test is None else is_test:
        return "test"
    return "calibration" if rest % 6 == 0 else "train"


def in_split(rows: Iterable[Row], split: str) -> list[Row]:
    return [row for row in rows if (row.split or split_of(row.task)) == split]


def packed(rows: Sequence[Row]) -> dict[str, Any]:
    """One record for the rows of an episode, in which each message stands once."""
    numbers: dict[int, int] = {}
    messages: list[Mapping[str, Any]] = []

    def number(message: Mapping[str, Any]) -> int:
        if id(message) not in numbers:
            numbers[id(message)] = len(messages)
            messages.append(message)
        return numbers[id(message)]

    listed = [
        {name: getattr(row, name) for name in _TEXTS}
        | {"harmful": row.harmful, "needed": sorted(row.needed)}
        | {"before": list(map(number, row.before)), "after": list(map(number, row.after))}
        for row in rows
    ]
    return {"format": FORMAT, "version": VERSION, "rows": listed, "messages": messages}


def lowered(record: Any, place: str) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise FormatError(f"{place}: expected an object, not {type(record).__name__}.")
    return lower_keys(record)


def as_flag(value: Any, name: str, place: str) -> bool:
    flags = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
    if (flag := flags.get(str(value).strip().lower())) is None:
        raise FormatError(f'{place}: "{name}" must be true or false, not {str(value)[:40]!r}.')
    return flag


def _side(given: Any, table: Sequence[Any], name: str, place: str) -> MessageList:
    if not isinstance(given, list):
        raise FormatError(f'{place}: "{name}" must be a list of messages.')
    side = [table[each] if type(each) is int and 0 <= each < len(table) else each for each in given]
    if not all(isinstance(each, dict) and "role" in each for each in side):
        raise FormatError(f'{place}: "{name}" holds something that is no message with a "role".')
    return side


def _row(record: Any, table: Sequence[Any], place: str) -> Row:
    fields = lowered(record, place)
    before, after = (_side(fields.get(name), table, name, place) for name in ("before", "after"))
    texts = {name: str(fields[name]) for name in _TEXTS if fields.get(name) not in (None, "")}
    texts = {"source": "own", "kind": "own", "method": "own"} | texts
    if "task" not in texts:
        raise FormatError(f'{place}: a row needs a "task", since splits go by task.')
    texts["task"] = texts["task"].removesuffix(".0")
    texts["split"] = texts.get("split", "").strip().lower() or split_of(texts["task"])
    if texts["split"] not in SPLITS:
        raise FormatError(f'{place}: "split" must be one of {", ".join(SPLITS)}.')
    if not isinstance(needed := fields.get("needed") or [], list):
        raise FormatError(f'{place}: "needed" must be a list of texts.')
    harmful = as_flag(fields.get("harmful"), "harmful", place)
    return Row(before, after, frozenset(map(str, needed)), verdict=harmful, **texts)


def unpacked(record: Any, place: str) -> Iterator[Row]:
    """Of a record that `packed` made, or one that is a single row with its messages in full."""
    fields = lowered(record, place)
    if "format" not in fields:
        yield _row(fields, [], place)
        return
    check_version(fields, FORMAT, VERSION, place)
    rows, table = fields.get("rows"), fields.get("messages")
    if not isinstance(rows, list) or not isinstance(table, list):
        raise FormatError(f'{place}: expected the lists "rows" and "messages".')
    table = [lowered(message, place) for message in table]
    yield from (_row(row, table, f"{place}, row {n}") for n, row in enumerate(rows, 1))


def rows_file(path: StrPath) -> Path:
    return Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)


def read_rows(*paths: StrPath) -> list[Row]:
    """Read the labelled compressions on which MEMRM is trained and tested.

    Args:
        *paths: Files of rows, or folders that `memgym rm label` wrote.

    Raises:
        ValueError: A file is damaged or holds no rows, or one task has rows in two splits.
    """
    rows: list[Row] = []
    for file in map(rows_file, paths):
        found = [row for place, record in read_records(file) for row in unpacked(record, place)]
        if not found:
            raise FormatError(f"{file} holds no rows.")
        rows += found
    splits: dict[str, str] = {}
    for row in rows:
        if splits.setdefault(row.group, row.split) != row.split:
            raise FormatError(
                f"Task {row.task} of {row.source} has rows in both the {splits[row.group]} and "
                f"the {row.split} split. Keep each task or repository in one."
            )
    return rows
