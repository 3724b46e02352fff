"""Keeping credentials out of what is stored and shown."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "[secret]"
# People leave a password unescaped, so it may hold a slash, a space or an @. Digits are a port.
_PASSWORD = r"[^/\s:\[]{0,500}:(?!\d{1,5}[/?#])(?:(?:(?!://)\S){0,2000}|[^/\n]{0,200})"
_AFTER_SCHEME = r"(?:(?<=://)|(?<=http:/)|(?<=https:/))"  # taken for a path, it keeps one slash
_USER = re.compile(rf"{_AFTER_SCHEME}(?:{_PASSWORD}|[^/\s]{{0,2000}})@(?!\w+://)")
_USER_WITHOUT_SCHEME = re.compile(r"(?<=@)[^\s@/:]{1,500}:(?!//|\d{1,5}[/?#])[^\s@]{0,2000}@")
_QUERY = re.compile(rf"""{_AFTER_SCHEME}([^\s?#,'"]{{1,2000}})[?#][^\s,)'"]*""")
_SECRET_NAME = (
    r"(?:api[-_]?key|[-_]key|token|secret|password|passwd|credentials?|authorization|cookie)"
)
_ASSIGNMENT = re.compile(
    rf"""(?i)({_SECRET_NAME}['"]?(?:=|(?<=['"]): ?))('[^']*'|"[^"]*"|[^\s,)]+)"""
)


def _hidden(assignment: re.Match[str]) -> str:
    quote = assignment[2][0] if assignment[2][0] in "'\"" else ""
    return f"{assignment[1]}{quote}{HIDDEN}{quote}"


def redacted(value: Any) -> Any:
    """A message, or settings of any depth. URLs lose their user, password and query, and a text
    whose name says that it is a secret is hidden."""
    if isinstance(value, str):
        text = _USER_WITHOUT_SCHEME.sub("", _USER.sub("", value))
        return _ASSIGNMENT.sub(_hidden, _QUERY.sub(r"\1", text))
    if isinstance(value, Mapping):
        return {redacted(name): _setting(str(name), each) for name, each in value.items()}
    return [redacted(each) for each in value] if isinstance(value, list | tuple) else value


def _setting(name: str, value: Any) -> Any:
    is_secret = value and re.search(f"(?i){_SECRET_NAME}$", name)
    return HIDDEN if is_secret and not isinstance(value, bool) else redacted(value)
