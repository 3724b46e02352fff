"""The fields that a user adds to requests, for every role or for one."""

import difflib
import json
from collections.abc import Mapping
from typing import Any

ROLES = ("reasoner", "writer", "user", "judge", "reviewer", "verifier")
LIMITS = ("max_tokens", "max_completion_tokens")
_SET_BY_CLIENT = ("model", "messages", "tools", "stream")


def checked_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A copy as JSON data. A key is `NAME` or `ROLE:NAME`, and a name may have dots."""
    checked = {}
    for key, value in fields.items():
        role, _, name = (part.strip() for part in str(key).rpartition(":"))
        role = role.lower()
        # A track may have roles of its own, so only a likely slip is refused.
        meant = ["reasoner"] if role == "model" else difflib.get_close_matches(role, ROLES, 1, 0.75)
        if meant and meant != [role]:
            raise ValueError(f"There is no role {role!r}. Write {meant[0]}:{name}.")
        if not all(name.split(".")):
            raise ValueError(f"A request field is named NAME or ROLE:NAME, not {key!r}.")
        if name.partition(".")[0] in _SET_BY_CLIENT:
            raise ValueError(f"The field {name} is the client's own, and cannot be set.")
        if name in LIMITS and not (type(value) is int and value > 0):
            raise ValueError(f"{name} must be a whole number above 0, not {value!r}.")
        if name == "temperature" and not isinstance(value, int | float | None):
            raise ValueError(f"temperature must be a number, not {value!r}.")
        try:
            checked[f"{role}:{name}" if role else name] = json.loads(json.dumps(value))
        except (TypeError, ValueError, RecursionError):
            raise TypeError(f"The field {name} must be JSON data, not {value!r:.80}.") from None
    return checked


def fields_for(role: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """As they go into a request. A role's own win over those for all."""
    found: dict[str, Any] = {}
    for wanted in ("", role.lower()):
        for key, value in fields.items():
            whose, _, name = key.rpartition(":")
            if whose == wanted:
                found = _with(found, name.split("."), value)
    return found


def _with(data: Any, path: list[str], value: Any) -> dict[str, Any]:
    data, (name, *deeper) = data if isinstance(data, dict) else {}, path
    return {**data, name: _with(data.get(name), deeper, value) if deeper else value}
