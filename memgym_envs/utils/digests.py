"""Short digests of data, which are the same on any machine."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Set
from datetime import date
from typing import Any


def data_digest(value: Any) -> str:
    """Of JSON data, bytes, dates, sets, dataclasses and pydantic models."""
    return hashlib.sha256(json.dumps(value, default=_plain).encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Set):
        return sorted(map(data_digest, value))
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    raise TypeError(f"A {type(value).__name__} has no digest. Give plain data in its place.")
