"""Messages as short passages in one spelling, so that a note can be set beside its sources."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.literals import COMMON_WORDS, MONTHS
from memgym_envs.memory_spaces.strategies.extraction import passages
from memgym_envs.rm.statements import lines_and_sentences
from memgym_envs.utils.caching import cached_by_text

_LENGTH = 170  # of a passage from a record, in characters
_NAME_LENGTH = 30
_DEPTH = 12
_ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)(?:T(?=\d)|\b)")
_NUMBER_MARKS = re.compile(r"(?<=\d),(?=\d{3}\b)|(?<=\d)\.0+(?![\d.]\d|\d)")
_NOISE = re.compile(r"""\\[nt]|[{}"`*|]+|([-=_~#^])\1{2,}|</?output>|</returncode>|^\W*THOUGHT:""")
_UNDERSCORE = re.compile(r"(?<=[^\W\d])_(?=[^\W\d])")
# Long identifiers, which a model would compare less well than exact matching does.
IDENTIFIER = re.compile(
    r"[\w.+-]+@\w[\w-]*\.[\w.]*\w|#?\b(?:\d{6,}|(?:[A-Za-z]+[_-]){1,4}[A-Za-z]*\d{3,}\w*"
    r"|(?=[A-Z]*\d)(?=\d*[A-Z])[A-Z\d]{5,}|(?=[a-f]*\d)(?=\d*[a-f])[a-f\d]{8,})\b"
)
_NUMBER = re.compile(r"\d+(?:\.\d+)*")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|s|e)$")
_STEM = 5


class SourcePassage(NamedTuple):
    source: str  # as the message has it, or a record's fields
    text: str  # for a model to read
    keys: frozenset[str]  # its identifiers, numbers and stems


def _spelt_out(date: re.Match[str]) -> str:
    return f"{MONTHS[int(date[2]) - 1]} {int(date[3])}, {date[1]} "


@functools.lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    word = word.lower()
    return "" if word in COMMON_WORDS or len(word) < 2 else _ENDING.sub("", word)[:_STEM]


@functools.lru_cache(maxsize=1 << 15)
def passage(source: str) -> SourcePassage:
    text = _NOISE.sub(" ", _NUMBER_MARKS.sub("", _ISO_DATE.sub(_spelt_out, source)))
    text = " ".join(text.encode(errors="replace").decode().split())
    text = text.replace(" :", ":").replace(" ,", ",").removeprefix("- ")
    identifiers = [each.lstrip("#") for each in IDENTIFIER.findall(text)]
    keys = {*identifiers, *_NUMBER.findall(IDENTIFIER.sub(" ", text))}
    keys.update(each[-4:] for each in identifiers if each[-4:].isdigit())  # "the card ending 4410"
    keys.update(map(stem, _WORD.findall(text)))
    return SourcePassage(source, text, frozenset(keys - {""}))


def is_worded(keys: frozenset[str]) -> bool:
    """A bare list of values is not. It says nothing of them, so it holds none."""
    return 5 * sum(map(str.isalpha, keys)) >= len(keys)


def with_stand_ins(first: str, second: str) -> tuple[str, str]:
    """Each identifier becomes a short name, the same one in both texts."""
    names: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        identifier = match[0].lstrip("#")
        name = names.setdefault(identifier, f"{chr(65 + len(names) % 26)}{1 + len(names) % 9}")
        kind = re.match(r"(?:[a-z]+_)*", identifier if "@" not in identifier else "")
        return f"{kind[0] if kind else ''}{name}"  # gift_card_77 is still a gift card

    def ending(match: re.Match[str]) -> str:
        return next((name for each, name in names.items() if each.endswith(match[0])), match[0])

    first, second = (IDENTIFIER.sub(stand_in, each) for each in (first, second))
    first, second = (
        re.sub(r"(?<![$€£.])\b(?!19|20)\d{4,5}\b", ending, each) for each in (first, second)
    )
    return _UNDERSCORE.sub(" ", first), _UNDERSCORE.sub(" ", second)


def _is_flat(value: Any) -> bool:
    held = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return not any(isinstance(each, dict | list) for each in held)


def _fields(record: dict[str, Any]) -> Iterator[str]:
    for key, value in record.items():
        if isinstance(value, dict) and _is_flat(value) and len(value) <= 5:
            yield from (f"{name}: {each}" for name, each in value.items())
        elif isinstance(value, list) and _is_flat(value):
            yield f"{key}: {', '.join(map(str, value)) or 'none'}"
        elif not isinstance(value, dict | list):
            yield f"{key}: {'none' if value is None else value}"


def _records(value: Any, owner: str, depth: int = 0) -> Iterator[str]:
    """Each object's own fields, after the name of what it belongs to."""
    if isinstance(value, list) and depth < _DEPTH and not _is_flat(value):
        for each in value:
            yield from _records(each, owner, depth + 1)
    elif isinstance(value, dict) and depth < _DEPTH:
        text = ", ".join(fields := list(_fields(value)))
        first, _, name = fields[0].partition(": ") if fields else ("", "", "")
        name = name if len(name) <= _NAME_LENGTH else first  # a long text names nothing
        for number, part in enumerate(passages(text, _LENGTH)):
            yield f"{name if number else owner} {part}".strip()
        for key, each in value.items():
            is_shown = _is_flat(each) and not (isinstance(each, dict) and len(each) > 5)
            if not is_shown:
                own = "" if key[:1].isdigit() else f"{key}:"
                yield from _records(each, f"{name or owner[:40]} {own}".strip(), depth + 1)
    else:
        yield from passages(f"{owner} {value}".strip(), _LENGTH)


def _sources(text: str) -> Iterator[str]:
    prose = []
    for line in text.split("\n"):
        try:
            record = json.loads(line) if len(line) > _LENGTH and line[0] in "[{" else None
        except (ValueError, RecursionError):
            record = None
        if record is None:
            prose.append(line)
            continue
        yield from lines_and_sentences("\n".join(prose))
        yield from _records(record, "")
        prose.clear()
    yield from lines_and_sentences("\n".join(prose))


class MessagePassages:
    def __init__(self, text: str) -> None:
        self.passages = [each for each in map(passage, _sources(text)) if each.keys]
        self.holders: dict[str, list[int]] = {}
        for place, each in enumerate(self.passages):
            for key in each.keys:
                self.holders.setdefault(key, []).append(place)


passages_of = cached_by_text(MessagePassages, 2048)
