"""A repository's code as pages, and what its signatures say."""

import ast
import functools
import importlib.util
import random
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence

from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.swe.sources import read_repository
from memgym_envs.tracks.synthetic.language import Relation
from memgym_envs.utils.json_files import FormatError

HEADING = "# File: "
_MAX_LINE = 400  # a module with a longer line is data
_TESTS = re.compile(r"(?:^|/)(?:tests?/|test_|conftest\.py)")
_DOCSTRING = re.compile(r"(?:\A(?:#.*\n|\s)*|(?<=:)[ \t]*\n\s*)[rRuU]?(\"{3}|'{3})(?s:.*?)\1")
_SIGNATURE = re.compile(r"\bdef (\w+)\((.{1,160}?)\)\s*(?:->[^:]*)?:")


@functools.lru_cache(maxsize=8)
def modules(repos: tuple[str, ...], split: str) -> list[tuple[str, bytes]]:
    """Every fourth module belongs to the test split. A repository is read once in a process."""
    found = [
        (path, data)
        for repo in repos
        for path, data in _read(repo).items()
        if path.endswith(".py") and b"def " in data and not _TESTS.search(path)
    ]
    found.sort(key=lambda module: (zlib.crc32(module[0].encode(errors="replace")), module))
    # A copy of a module would carry it into the other split.
    found = list({data: (path, data) for path, data in found}.values())
    chosen = [each for number, each in enumerate(found) if (number % 4 == 1) == (split == "test")]
    if not chosen:
        raise FormatError(
            f"{', '.join(repos)} has {len(found)} Python modules with functions outside its tests, "
            f"which leaves none for the {split} split. Give a repository with at least two."
        )
    return chosen


_read = functools.lru_cache(maxsize=4)(read_repository)


@functools.lru_cache(maxsize=1024)
def _lines(data: bytes) -> list[tuple[str, int]]:
    """With their tokens. Docstrings and blank lines are left out, or they would be most of it."""
    try:
        source = importlib.util.decode_source(data)
    except (SyntaxError, UnicodeError, LookupError):
        return []
    lines = [line.rstrip() for line in _DOCSTRING.sub("", source).split("\n") if line.strip()]
    if any(len(line) > _MAX_LINE for line in lines):
        return []
    return [(line, estimate_tokens(line) + 1) for line in lines]


def code_pages(
    files: Sequence[tuple[str, bytes]], tokens: float, rng: random.Random, outline: bool = False
) -> Iterator[str]:
    """Whole modules in a drawn order, on pages of about `tokens`. An outline has signatures."""
    page: list[str] = []
    used = 0
    for path, data in rng.sample(files, len(files)):
        heading = HEADING + path
        lines = [each for each in _lines(data) if not outline or _SIGNATURE.search(each[0])]
        for number, (line, size) in enumerate(lines):
            if page and used + size > tokens:
                yield "\n".join(page)
                page, used = [], 0
            if number == 0 or not page:
                page.append(heading)
                used += estimate_tokens(heading)
            page.append(line)
            used += size
    if page:
        yield "\n".join(page)


@functools.lru_cache(maxsize=1 << 14)
def _arguments(parameters: str) -> ast.arguments | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes in the code's strings
            function = ast.parse(f"def f({parameters}): pass").body[0]
    except (SyntaxError, ValueError):
        return None
    return function.args if isinstance(function, ast.FunctionDef) else None


def _last_parameter(line: str) -> tuple[str, str] | None:
    if not (found := _SIGNATURE.search(line)) or not (given := _arguments(found[2])):
        return None
    in_order = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
    names = [each.arg for each in in_order if each]
    return (f"{found[1]}()", names[-1]) if names else None


def _last_default(line: str) -> tuple[str, str] | None:
    if not (found := _SIGNATURE.search(line)) or not (given := _arguments(found[2])):
        return None
    values = [each for each in (*given.defaults, *given.kw_defaults) if each]
    return (f"{found[1]}()", ast.unparse(values[-1]).strip("'")) if values else None


IN_CODE = (
    Relation(
        "last parameter",
        "function",
        "code",
        "(?:last|final) (?:param|arg)\\w*",
        read=_last_parameter,
    ),
    Relation("last default value", "function", "code", "default(?: value)?", read=_last_default),
)
