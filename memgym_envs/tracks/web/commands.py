"""The browser's commands, read as models write them."""

import re
from typing import NamedTuple

MAX_COMMAND_CHARACTERS = 10_000
USAGE = (
    "click REF | click REF right | type REF TEXT | select REF OPTION | press KEY | scroll down | "
    "scroll up | scroll LINE | goto PATH | back | done"
)
_REF = r"\[?(?:ref=)?(?P<ref>(?:f\d{1,9})?e\d{1,9}|\d{1,9})\]?"
_FLAGS = re.ASCII | re.DOTALL | re.IGNORECASE
_FORMS = {
    "click": rf"{_REF}(?:\s+(?P<text>right))?",
    "type": rf"{_REF}(?:\s+(?P<text>.*))?",
    "select": rf"{_REF}\s+(?P<text>.+)",
    "press": r"(?P<text>\S{1,60})",
    "scroll": r"\[?(?P<text>up|down|\d{1,9})\]?",
    "goto": r"(?P<text>\S+)",
    "back": "",
    "done": ".*",
}


class InvalidCommand(ValueError):
    """The agent's mistake. The message is its observation."""


class BrowserCommand(NamedTuple):
    verb: str
    ref: str = ""
    text: str = ""


def parse(line: str) -> BrowserCommand:
    if len(line) > MAX_COMMAND_CHARACTERS:
        raise InvalidCommand(f"A command can have at most {MAX_COMMAND_CHARACTERS} characters.")
    verb, *rest = line.encode(errors="replace").decode().strip().split(None, 1) or [""]
    form = _FORMS.get(verb := verb.lower())
    match = None if form is None else re.fullmatch(form, "".join(rest), _FLAGS)
    if match is None:
        raise InvalidCommand(f"That is not a command. Use: {USAGE}")
    ref, text = (match.groupdict().get(name) or "" for name in ("ref", "text"))
    if len(text) > 1 and text[0] + text[-1] in ('""', "[]"):
        text = text[1:-1]
    return BrowserCommand(verb, f"e{ref}" if ref.isdigit() else ref.lower(), text)
