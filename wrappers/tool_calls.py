"""Finding the calls in what a model wrote. A malformed call becomes advice, never an exception."""

import json
import re
from collections.abc import Iterator
from typing import Any

from memgym_envs.memory_spaces.actions import Call, text_tool
from memgym_envs.memory_spaces.messages import EXAMPLE_MARK, STATUS, split_thought
from memgym_envs.memory_spaces.model import Tools
from memgym_envs.memory_spaces.operations import INTEGERS, typed

MAX_CALLS = 64
_OPENING = re.compile(r"<think>|<tool_call>|^[ \t]*(`{3,})([\w-]*)[ \t]*\r?\n", re.MULTILINE)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? ?['"]?([A-Za-z_]\w{0,40})""")
_SHELL_LABELS = ("bash", "sh", "shell")
_COPIED_MARKS = re.compile(rf"\A\s*(?:\[step \d+\]|{re.escape(EXAMPLE_MARK)})\s*|{STATUS}\s*\Z")
_HALF_A_FENCE = re.compile(r"\n[ \t]*`+\Z")
_LONGEST_BARE_COMMAND = 200


class _Malformed(Exception):
    pass


def _decode(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    try:
        return json.loads(text.strip() or "{}", strict=False)
    except (ValueError, RecursionError) as error:
        raise _Malformed(f"That is not valid JSON ({str(error)[:80]}).") from None


def task_tools(tools: Tools) -> Tools:
    return [tool for tool in tools if tool["function"]["name"] != "memory"]


def _memory_call(arguments: dict[str, Any]) -> Call:
    operation = {"op" if name == "command" else name: value for name, value in arguments.items()}
    for name in INTEGERS:
        if isinstance(value := operation.get(name), str) and re.fullmatch(r"-?[0-9]{1,18}", value):
            operation[name] = int(value)
    try:
        return {"memory": typed(operation)}
    except TypeError as error:
        raise _Malformed(str(error)) from None


def _call(name: object, arguments: Any, tools: Tools) -> Call:
    names = [tool["function"]["name"] for tool in tools]
    if name not in names:
        raise _Malformed(f"There is no tool {str(name)[:40]!r}. Use {' or '.join(names)}.")
    if not isinstance(arguments := _decode(arguments), dict):
        raise _Malformed(f"The arguments of {name} must be a JSON object.")
    if name == "memory":
        return _memory_call(arguments)
    if not (argument := text_tool(task_tools(tools))[1]):
        return {"task": json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)}
    if not isinstance(command := arguments.get(argument), str) or not command.strip():
        raise _Malformed(f'{name} needs {{"{argument}": "..."}}, with some text.')
    return {"task": command}


def tool_call(name: object, arguments: Any, tools: Tools) -> Call:
    try:
        return _call(name, arguments, tools)
    except _Malformed as error:
        return {"error": f"Not run. {error}"}


def _json_calls(text: str, tools: Tools, is_memory: bool) -> list[Call]:
    try:
        value = _decode(text)
    except _Malformed as error:
        return [{"error": f"Not run. {error}" + f" {format_advice(tools)}" * (not is_memory)}]
    calls = []
    for item in value if isinstance(value, list) else [value]:
        if is_memory or (isinstance(item, dict) and "op" in item):
            calls.append(tool_call("memory", item, tools))
        elif isinstance(item, dict) and "name" in item:
            arguments = item.get("arguments", item.get("parameters", {}))
            calls.append(tool_call(item["name"], arguments, tools))
        else:
            calls.append({"error": f"Not run. That names no tool. {format_advice(tools)}"})
    return calls


def _closing(text: str, start: int, ending: re.Pattern[str], label: str) -> re.Match[str] | None:
    """A fence inside a shell's here-document belongs to that document."""
    closing = ending.search(text, start)
    while closing and label in _SHELL_LABELS:
        document = _HERE_DOCUMENT.search(text, start, closing.start())
        last_line = document and re.compile(rf"(?m)^\t*{document[1]}\r?$").search(
            text, document.end()
        )
        if not last_line:
            break
        if (start := last_line.end()) > closing.start():
            closing = ending.search(text, start)
    return closing


def _blocks(text: str, is_whole: bool) -> Iterator[tuple[str, str | None, int]]:
    """Each tag or fence: its label, its body, which is None if it may be cut off, and its end."""
    position = 0
    while opening := _OPENING.search(text, position):
        label = opening[2].lower() if opening[1] else opening[0]
        ending = rf"(?m)^[ \t]*{opening[1]}[ \t]*\r?$" if opening[1] else label.replace("<", "</")
        if not (closing := _closing(text, opening.end(), re.compile(ending), label)):
            # Models often put the last fence at the end of the command's own line.
            rest = text[opening.end() :].rstrip()
            if opening[1] and rest.endswith(opening[1]):
                yield label, rest.removesuffix(opening[1]), len(text)
            else:
                yield label, _HALF_A_FENCE.sub("", rest) if is_whole else None, len(text)
            return
        yield label, text[opening.end() : closing.start()], closing.end()
        position = closing.end()


def call_ends(text: str, tools: Tools, is_whole: bool = False) -> Iterator[tuple[int, list[Call]]]:
    """Where each block of calls ends, and what it holds."""
    thought, answer = split_thought(text)
    if answer.lstrip().startswith(("{", "[{")) and not _OPENING.search(answer.partition("\n")[2]):
        yield len(text), _json_calls(answer, tools, is_memory=False)
        return
    name, argument = text_tool(task_tools(tools))
    command_labels = _SHELL_LABELS if name == "bash" else (name,)
    for label, body, end in _blocks(answer, is_whole):
        if label not in ("<tool_call>", "memory", "json", *command_labels):
            continue
        calls: list[Call]
        if body is None:
            why = "The last call is not closed, so it may be cut off"
            calls = [{"error": f"Not run. {why}. Send a shorter one."}]
        elif label in command_labels and argument:
            command = without_copied_marks(body.replace("\r\n", "\n")).strip("\n")
            calls = [tool_call(name, {argument: command}, tools)]
        else:
            found = _json_calls(body, tools, is_memory=label == "memory")
            # Any JSON may stand in a `json` fence, so one that is no call is no mistake.
            calls = [call for call in found if label != "json" or "error" not in call]
        if calls:
            yield len(thought) + end, calls


def text_calls(text: str, tools: Tools, is_whole: bool = False) -> list[Call]:
    """The calls in `<tool_call>` tags, in fenced blocks, or in a reply that is all JSON.

    The last need not be closed where the reply `is_whole`: the model ended it, and no limit did.
    """
    calls: list[Call] = []
    for _, found in call_ends(text, tools, is_whole):
        if len(calls := calls + found) > MAX_CALLS:
            break
    return calls


def without_copied_marks(text: str) -> str:
    """A small model may copy the step's mark and the token counter around what it writes."""
    return _COPIED_MARKS.sub("", text)


def bare_command(text: str, tools: Tools) -> str:
    """The command in a reply that is one line and no prose, or else "".

    It may stand in backticks, in a fence of the wrong kind, or after the tool's name.
    """
    name, argument = text_tool(task_tools(tools))
    if not argument or len(text := text.strip()) > _LONGEST_BARE_COMMAND:
        return ""
    labels = "|".join(map(re.escape, (name, argument, *_SHELL_LABELS, "text", "plaintext")))
    marked = (
        rf"```(?:(?:{labels})\s)?\s*([^`\n]+?)\s*```",
        r"`([^`\n]+)`",
        rf"(?:{labels}):\s*`?([^`\n]+)`?",
    )
    for form in marked:
        if found := re.fullmatch(form, text, re.IGNORECASE):
            return found[1].strip()
    is_plain = re.fullmatch(r"[a-z][^`\n]*(?<![^\s.][.?!:])|\w+", text)  # unlike a sentence
    return text if is_plain else ""


def format_advice(tools: Tools) -> str:
    name, argument = text_tool(task_tools(tools))
    if argument:
        return f"Put the {argument} in a ```{name} block."
    return 'Call a tool as <tool_call>{"name": NAME, "arguments": {...}}</tool_call>.'
