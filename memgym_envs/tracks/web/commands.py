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


def tidied(line: str, page: str) -> str:
    """What a small model means by `Click the Save button.` or `type "4KQ7" into e9`."""
    if not (said := re.search(r"(?i)\b(click|type)\b(.*)", line[:MAX_COMMAND_CHARACTERS])):
        return "done" if re.search(r"(?i)\bdone\b", line) else line
    verb, rest = said[1].lower(), said[2]
    roles = "textbox" if verb == "type" else "link|button"
    elements = re.findall(rf'(?:{roles}) "(.+?)".*?\[ref=(\w+)\]', page)
    refs = [ref for name, ref in elements if verb == "type" or name.lower() in rest.lower()]
    refs += re.findall(r"\b(?:f\d+)?e\d+\b", rest)
    # The values of these tasks start with a digit, and references do not.
    values = re.findall(r"\b\d\w*", rest)[-1:] if verb == "type" else []
    return " ".join([verb, refs[0], *values]) if refs else line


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
