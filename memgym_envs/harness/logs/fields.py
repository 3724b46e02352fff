"""Reading a logged record's fields, and refusing what is not understood."""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from memgym_envs.utils.json_files import FormatError

Fields = dict[str, Any]
PlacedRecords = Sequence[tuple[str, Any]]  # each with its place in the file


class UnknownContent(FormatError):
    """A log holds something that no reader knows, so all of the file is refused."""


class Misfit(Exception):
    """A cause for `UnknownContent`, from code that does not know the place."""


@contextlib.contextmanager
def reading(place: str) -> Iterator[None]:
    try:
        yield
    except Misfit as error:
        raise UnknownContent(f"{place}: {error}. The file was not read.") from None
    except RecursionError:
        raise FormatError(f"{place}: nested too deeply.") from None
    except (AttributeError, LookupError, TypeError) as error:
        raise FormatError(f"{place}: a field is missing or has a wrong type ({error}).") from None


def unknown(what: str, name: Any) -> Misfit:
    return Misfit(f"{what} {str(name)[:60]!r} is not known")


@functools.lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


def word(value: Any) -> str:
    """A type or a role in one spelling: `tool_call`, `toolCall` and `tool-call` are `toolcall`."""
    return _plain(value) if isinstance(value, str) else ""


def fields(record: Any) -> Fields:
    """With each name as `word` spells it. What is not an object has none."""
    return {_plain(k): v for k, v in record.items()} if isinstance(record, dict) else {}


def inside(record: Any, *path: str) -> Any:
    for name in path:
        record = fields(record).get(name)
    return record


def first(record: Mapping[str, Any], *names: str) -> Any:
    """The first of these fields that is not empty, or else the first that is there."""
    given = [record[name] for name in names if record.get(name) is not None]
    return next((each for each in given if each not in ("", [], {})), given[0] if given else None)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def parsed(value: Any) -> Any:
    """Loggers often write JSON inside a string."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


def token_count(value: Any) -> int:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return int(float(value))
    return 0


def texts_in(value: Any) -> Iterator[str]:
    """For data that an agent shows in wording which the log lacks."""
    if isinstance(value, dict) and word(value.get("type")) in ("image", "base64"):
        yield "[image]"
    elif isinstance(value, dict):
        yield from texts_in([each for name, each in value.items() if name != "type"])
    elif isinstance(value, list):
        yield from (text for each in value for text in texts_in(each))
    elif isinstance(value, str) and value:
        yield value


def may_hold_text(record: Mapping[str, Any]) -> bool:
    """Agents add kinds of bookkeeping with every release. Those have none of these fields."""
    return any(record.get(name) for name in ("message", "content", "text", "summary", "output"))
