"""Reading JSON and JSON Lines as people save them."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MAX_FILE_BYTES = 2 << 30
MAX_BAD_LINES = 100
_BLANK = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte order marks

StrPath = str | os.PathLike[str]


class FormatError(ValueError):
    """A file cannot be read. The message names the file, the place and the cause."""


def stamped(file: StrPath) -> tuple[Path, int]:
    """A key for caching what a file holds: its full path, and when it last changed."""
    path = Path(file).resolve()
    return path, path.stat().st_mtime_ns if path.exists() else 0


def read_text(path: Path) -> str:
    try:
        is_packed = path.suffix.lower() == ".gz"
        if (size := path.stat().st_size) <= MAX_FILE_BYTES:
            with gzip.open(path) if is_packed else path.open("rb") as file:
                size = len(data := file.read(MAX_FILE_BYTES + 1 if is_packed else -1))
        if size > MAX_FILE_BYTES:
            raise FormatError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB. Split it into parts.")
        return data.decode(json.detect_encoding(data))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise FormatError(f"{path} is not a whole gzip file. Fetch it again.") from None
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from None


def read_records(
    path: StrPath, *, torn_tail: bool = False, on_bad_line: Callable[[str], None] | None = None
) -> Iterator[tuple[str, Any]]:
    """Yield each top-level value, or each item of a file that is one array, with its place.

    With `torn_tail`, an unfinished last line, as a killed writer leaves, is passed over. With
    `on_bad_line`, a broken line of JSON Lines is reported to it, and the rest is still read.
    """
    text = read_text(Path(path))
    decoder = json.JSONDecoder()
    start, line, first, bad_lines = 0, 1, True, 0
    while (position := _skip_blank(text, start)) < len(text):
        line += text.count("\n", start, position)
        try:
            value, start = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            if torn_tail and text.find("\n", position) < 0:
                return
            following = text.find("\n{", position)
            is_lines = text[position] != "[" and (following > 0 or not first)
            end = following if following > 0 else len(text)
            # The decoder notices a line that stops short only on the next one.
            at = line + text[position : min(error.pos, end)].rstrip().count("\n")
            problem = (
                f"{path}, line {at if is_lines else error.lineno}: not valid JSON ({error.msg})."
            )
            if not (on_bad_line and is_lines) or (bad_lines := bad_lines + 1) > MAX_BAD_LINES:
                raise FormatError(problem) from None
            on_bad_line(problem)
            start, line, first = end, line + text.count("\n", position, end), False
            continue
        except (RecursionError, ValueError):
            raise FormatError(f"{path}, line {line}: nested too deeply, or too long.") from None
        if first and isinstance(value, list) and _skip_blank(text, start) == len(text):
            yield from ((f"{path}, item {n}", item) for n, item in enumerate(value, 1))
        else:
            yield f"{path}, line {line}", value
        line += text.count("\n", position, start)
        first = False


def _skip_blank(text: str, start: int) -> int:
    blank = _BLANK.match(text, start)
    return blank.end() if blank else start


def lower_keys(record: Any) -> dict[str, Any]:
    """Field names as people vary them. What is not an object has none."""
    return {k.strip().lower(): v for k, v in record.items()} if isinstance(record, dict) else {}


def check_version(record: Any, kind: str, newest: int, place: str) -> None:
    """Refuse a record that is not of this stored format, or that a later release wrote."""
    if not isinstance(record, dict) or record.get("format") != kind:
        raise FormatError(f'{place}: expected an object with "format": "{kind}".')
    if not isinstance(record.get("version"), int | float):
        raise FormatError(f'{place}: "version" must be a number, such as {newest}.')
    if record["version"] not in range(1, newest + 1):
        raise FormatError(
            f"{place}: {kind} version {record.get('version')!r} is unknown; this release reads "
            f"up to {newest}. Upgrade memgym-envs."
        )
