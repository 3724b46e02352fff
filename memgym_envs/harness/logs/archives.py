"""Logs that are stored compressed: Inspect's `.eval`, and Codex's older rollouts."""

import json
import sys
import zipfile
from pathlib import Path
from typing import Any

from memgym_envs.utils.imports import require
from memgym_envs.utils.json_files import MAX_FILE_BYTES, FormatError

SUFFIXES = (".eval", ".zst")
_ZSTANDARD = 93  # its number among a zip's methods


def read_archive(path: Path) -> list[tuple[str, Any]]:
    try:
        texts = _samples(path) if path.suffix.lower() == ".eval" else _lines(path)
        return [(place, json.loads(text)) for place, text in texts]
    except FormatError:
        raise
    except ModuleNotFoundError as error:
        raise FormatError(f"{path} is compressed with Zstandard. {error}") from None
    except Exception as error:  # each decompressor has errors of its own
        raise FormatError(f"Cannot read {path} as a compressed log: {error}.") from None


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise FormatError(f"{path} unpacks to over {MAX_FILE_BYTES >> 30} GiB.")


def _samples(path: Path) -> list[tuple[str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        # A sample that was retried is there twice, and the later one counts.
        found = {e.filename: e for e in archive.infolist() if e.filename.startswith("samples/")}
        if not (samples := [each for each in found.values() if not each.is_dir()]):
            raise FormatError(f"{path}: this log of Inspect holds no samples.")
        _check_size(path, sum(each.file_size for each in samples))
        if sys.version_info < (3, 14) and any(e.compress_type == _ZSTANDARD for e in samples):
            require("zipfile_zstd", "logs")
        return [(f"{path}, {each.filename}", archive.read(each)) for each in samples]


def _lines(path: Path) -> list[tuple[str, bytes]]:
    data = bytearray()
    with require("zstandard", "logs").open(path) as file:
        while chunk := file.read(1 << 24):
            data += chunk
            _check_size(path, len(data))
    lines = enumerate(bytes(data).splitlines(), 1)
    return [(f"{path}, line {number}", line) for number, line in lines if line.strip()]
