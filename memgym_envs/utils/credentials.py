"""Keeping credentials out of what is stored and shown."""

import functools
import hashlib
import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "[secret]"
# People leave a password unescaped, so it may hold a slash, a space or an @. Digits are a port.
_PASSWORD = r"[^/\s:\[]{0,500}:(?!\d{1,5}[/?#])(?:(?:(?!://)\S){0,2000}|[^/\n]{0,200})"
_AFTER_SCHEME = r"(?:(?<=://)|(?<=http:/)|(?<=https:/))"  # taken for a path, it keeps one slash
_USER = re.compile(rf"{_AFTER_SCHEME}(?:{_PASSWORD}|[^/\s]{{0,2000}})@(?!\w+://)")
_USER_WITHOUT_SCHEME = re.compile(r"(?<=@)[^\s@/:]{1,500}:(?!//|\d{1,5}[/?#])[^\s@]{0,2000}@")
_QUERY = re.compile(rf"""{_AFTER_SCHEME}([^\s?#,'"]{{1,2000}})[?#](?:[^\s)'"]*[^\s)'",:.])?""")
_BEARER = re.compile(r"""(?<=\bBearer )[^\s'"]+""")
_SURE_NAME = (
    r"api[-_]?keys?|(?:access|api|auth|hf)[-_]token|secret|pass(?:word|wd|phrase)|credentials?"
    r"|(?<![a-z])auth|authorization|cookie"
)
_NAME = rf"(?P<name>{_SURE_NAME}|(?<![a-z])key|token)"
# Unquoted, `key=` is mostly code in a traceback.
_ASSIGNMENT = re.compile(
    rf"""(?i){_NAME}(?P<link>(?:['"]: ?| ?= ?)(?=['"])|(?<![ (]key)=)"""
    r"""(?P<value>'[^']*'|"[^"]*"|\([^()]{0,500}\)|\[[^\]]{0,500}\]|[^\s,)]+)"""
)
_NO_SECRET = re.compile(r"\[secret(-\w{4})?\]|True|False|None")
_NUMBER = re.compile(r"[\d.e-]{1,9}")


@functools.lru_cache(maxsize=256)
def _mark(value: str) -> str:
    """Two bytes of a slow digest: enough to tell two runs apart, and too few to find the value."""
    data = value.encode(errors="replace")
    return hashlib.scrypt(data, salt=b"memgym", n=1 << 12, r=8, p=1, dklen=2).hex()


def _hidden(name: str, value: str) -> str:
    """A `sort_key` may or may not be a secret, so runs that differ in it must still differ."""
    if not value or _NO_SECRET.fullmatch(value):
        return value
    if re.search(f"(?i)(?:{_SURE_NAME})$", name):
        return HIDDEN
    return value if _NUMBER.fullmatch(value) else f"[secret-{_mark(value)}]"


def _assignment(found: re.Match[str]) -> str:
    value = found["value"]
    quote = value[0] if value[0] in "'\"" else ""
    hidden = _hidden(found["name"], value.strip(quote))
    return f"{found['name']}{found['link']}{quote}{hidden}{quote}"


def redacted(value: Any) -> Any:
    """A message, or settings of any depth. URLs lose their user, password and query, and a value
    whose name says that it is a secret is hidden."""
    if isinstance(value, str):
        text = _QUERY.sub(r"\1", _USER_WITHOUT_SCHEME.sub("", _USER.sub("", value)))
        return _ASSIGNMENT.sub(_assignment, _BEARER.sub(HIDDEN, text))
    if isinstance(value, Mapping):
        return {redacted(name): _setting(str(name), each) for name, each in value.items()}
    return [redacted(each) for each in value] if isinstance(value, list | tuple) else value


def _setting(name: str, value: Any) -> Any:
    if re.search(f"(?i){_NAME}$", name) and (hidden := _hidden(name, str(value))) != str(value):
        return hidden
    return redacted(value)
