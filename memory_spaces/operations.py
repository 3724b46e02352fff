"""The memory operations: their arguments, their checking, and the tool that offers them."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypedDict

Operation = dict[str, Any]


class Result(TypedDict):
    op: str
    ok: bool
    text: str


class Refused(Exception):
    """The policy's mistake. It becomes a result with `ok` false, and nothing changes."""


# Each operation's required arguments, then its optional ones.
FILE_OPERATIONS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "view": (("path",), ("view_range",)),
    "create": (("path", "file_text"), ()),
    "str_replace": (("path", "old_str"), ("new_str",)),
    "insert": (("path", "insert_line", "insert_text"), ()),
    "delete": (("path",), ()),
    "rename": (("old_path", "new_path"), ()),
    "append": (("path", "text"), ()),
    "search": (("query",), ("path",)),
    "tail": (("path", "lines"), ()),
    "count": (("path", "query"), ()),
    "upsert": (("path", "key", "text"), ()),
}
READS = ("view", "search", "tail", "count")
OPERATIONS = FILE_OPERATIONS | {
    "condense": (("first", "last"), ("summary",)),
    "mask": (("first", "last"), ()),
    "recall": (("text",), ()),
    "pin": (("step",), ()),
    "unpin": (("step",), ()),
}
# The arguments that are placed in the context, and what their call then shows in their stead.
PLACED = {"condense": "summary", "recall": "text"}
MOVED, TOO_LONG = "(moved to its own message)", "(too long to show)"
INTEGERS = ("insert_line", "lines", "first", "last", "step")
ARGUMENTS = {
    name: "array" if name == "view_range" else "integer" if name in INTEGERS else "string"
    for required, optional in OPERATIONS.values()
    for name in required + optional
}


def signature(name: str) -> str:
    required, optional = OPERATIONS[name]
    return f"{name}({','.join([*required, *(f'{argument}?' for argument in optional)])})"


def _integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}.")
    return max(-(2**62), min(int(value), 2**62))


def typed(operation: object) -> Operation:
    """A plain copy of an operation. A value of the wrong type raises TypeError."""
    if not isinstance(operation, Mapping):
        raise TypeError(f"An operation must be a dict, not {type(operation).__name__}.")
    copy: Operation = {}
    for name, value in operation.items():
        kind = "string" if name == "op" else ARGUMENTS.get(name)
        if value is None:  # models send null for the arguments that they do not use
            continue
        if kind == "integer":
            value = _integer(name, value)
        elif kind == "array":
            if not isinstance(value, list | tuple):
                raise TypeError(f"{name} must be a list of integers, not {type(value).__name__}.")
            value = [_integer(name, item) for item in value]
        elif kind == "string" and not isinstance(value, str):
            raise TypeError(f"{name} must be a string, not {type(value).__name__}.")
        copy[str(name)] = value if kind else str(value)
    return copy


def arguments_of(operation: Operation) -> dict[str, Any]:
    """The arguments of a typed operation, refused unless they fit its signature."""
    name = operation.get("op", "")
    if name not in OPERATIONS:
        raise Refused(f"Unknown operation {name[:40]!r}. Use one of: {', '.join(OPERATIONS)}.")
    required, optional = OPERATIONS[name]
    arguments = {key: value for key, value in operation.items() if key != "op"}
    for key in required:
        if key not in arguments:
            raise Refused(f"{key} is missing. Use {signature(name)}.")
    for key in arguments:
        if key not in required + optional:
            raise Refused(f"{key[:40]!r} is not an argument. Use {signature(name)}.")
    if name in PLACED and arguments.get(PLACED[name]) in (MOVED, TOO_LONG):
        raise Refused(f"Write the {PLACED[name]} itself, not the mark that earlier calls show.")
    return arguments


def function_tool(
    name: str, description: str, properties: dict[str, Any], required: list[str]
) -> dict[str, Any]:
    """Return a tool schema in OpenAI's format, for `Track.tools`.

    Args:
        name: The name by which a model calls the tool.
        description: What the model is told that the tool does.
        properties: A JSON schema for each argument, by name.
        required: The names of the arguments that every call must have.
    """
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def memory_tool() -> dict[str, Any]:
    """One tool with a `command`, as models meet it elsewhere. Terse: it counts in every prompt."""
    files = " ".join(map(signature, FILE_OPERATIONS))
    description = (
        f"Files: {files}. Context, by step number: {signature('condense')} replaces steps; "
        f"{signature('mask')} drops their output; {signature('recall')} posts your text last; "
        "pin(step) and unpin(step) guard one from overflow."
    )
    properties: dict[str, Any] = {"command": {"type": "string"}}
    properties |= {name: {"type": kind} for name, kind in ARGUMENTS.items()}
    properties["view_range"]["items"] = {"type": "integer"}
    return function_tool("memory", description, properties, ["command"])
