"""Reading a command as a tool call or a message, and writing one."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.operations import function_tool

MAX_CHARACTERS = 20_000
MAX_NESTING = 12
SAY, DONE, NEXT_PAGE = "message_user", "done", "next_page"
HAND_OVER = "transfer_to_human_agents"
OWN_TOOLS = (
    function_tool(
        SAY, "Say something, and hear the answer.", {"text": {"type": "string"}}, ["text"]
    ),
    function_tool(DONE, "End this call, once nothing is left to do or to say.", {}, []),
    function_tool(NEXT_PAGE, "Show more of the latest result.", {}, []),
)
_CALL = re.compile(r"\b(\w{1,64})\(")
_LONE_CALL = re.compile(r"\w{1,64}\([^()]*\)")

Schemas = Sequence[Mapping[str, Any]]


class InvalidToolCall(ValueError):
    """The agent's mistake, which it is told of."""


class ToolCommand(NamedTuple):
    name: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.name}({listed})"


def parameters(tools: Schemas) -> dict[str, list[str]]:
    functions = (tool["function"] for tool in tools)
    return {each["name"]: list(each["parameters"]["properties"]) for each in functions}


def signatures(tools: Schemas) -> str:
    return ", ".join(f"{name}({', '.join(each)})" for name, each in parameters(tools).items())


def read_command(text: str, tools: Schemas) -> ToolCommand:
    """JSON, `tool(name=value)` or a bare `done` is a call. All else is said to the customer."""
    if len(text := text.strip()) > MAX_CHARACTERS:
        raise InvalidToolCall(f"A command may have at most {MAX_CHARACTERS} characters.")
    known = parameters(tools)
    if text.lower() in (DONE, NEXT_PAGE, "###stop###"):
        return ToolCommand(NEXT_PAGE if text.lower() == NEXT_PAGE else DONE, {})
    if text.startswith("{"):
        command = _from_json(text)
    elif (opening := _CALL.match(text)) and opening[1] in known:
        command = _from_source(text, known)
    elif opening and _LONE_CALL.fullmatch(text):
        command = ToolCommand(opening[1], {})
    else:
        return checked(SAY, {"text": text})
    if command.name not in known:
        raise InvalidToolCall(f"You have no tool {command.name[:64]!r}. Use: {signatures(tools)}.")
    return command


def calls_named_in(text: str, tools: Schemas) -> Iterator[ToolCommand | InvalidToolCall]:
    """Each `tool(...)` in a message."""
    known = parameters(tools)
    for opening in _CALL.finditer(text):
        if opening[1] in known:
            try:
                yield _from_source(text[opening.start() : text.find(")", opening.end()) + 1], known)
            except InvalidToolCall as error:
                yield error


def checked(name: object, arguments: object) -> ToolCommand:
    """As plain JSON data that tau2 can store."""
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise InvalidToolCall('A tool call is {"name": NAME, "arguments": {...}}.')
    if _is_deeper(arguments, MAX_NESTING):
        raise InvalidToolCall(f"Arguments may be nested {MAX_NESTING} deep at most.")
    try:
        text = json.dumps([name, arguments], ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        raise InvalidToolCall("Arguments must be JSON values, and numbers finite.") from None
    command = ToolCommand(*json.loads(text.encode(errors="replace")))
    said = command.arguments.get("text")
    if name == SAY and not (isinstance(said, str) and said.strip()):
        raise InvalidToolCall(f'{SAY} needs {{"text": "..."}}, with some text.')
    return command


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(each, levels - 1) for each in inner)


def _from_json(text: str) -> ToolCommand:
    try:
        call = json.loads(text, strict=False)
        arguments = call.get("arguments") or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        raise InvalidToolCall(f"That is not valid JSON ({str(error)[:80]}).") from None
    return checked(call.get("name"), arguments)


def _from_source(text: str, known: Mapping[str, Sequence[str]]) -> ToolCommand:
    try:
        call = ast.parse(text, mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError
        name = call.func.id
        pairs = [*zip(known[name][: len(call.args)], call.args, strict=True)]
        pairs += [(str(each.arg), each.value) for each in call.keywords]
        arguments = {key: ast.literal_eval(node) for key, node in pairs}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InvalidToolCall(
            'Write a call as tool(name="value", ...), with texts in quotes.'
        ) from None
    return checked(name, arguments)
