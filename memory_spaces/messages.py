"""Chat messages in OpenAI's format."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

Message = dict[str, Any]
Plain = TypeVar("Plain")
STATUS = r"\[(\d+)(?:/\d+)? tokens(?:;.{0,2000})?\]"  # the counter, with any file listing
EXAMPLE_MARK = "[example]"  # where a step has its own
_STATUS = re.compile(rf"\n{STATUS}\Z")


def as_text(value: object) -> str:
    """Content of any shape as text: a string, nothing, a list of parts, or JSON data."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value):
        fields = ("text", "content", "input")
        return "\n".join(as_text(part[key]) for part in value for key in fields if key in part)
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def well_formed(data: Plain) -> Plain:
    """JSON data without the lone surrogates that a model may write, and UTF-8 cannot carry."""
    cleaned: Plain = json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
    return cleaned


def calls_of(message: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The name and the arguments of each tool call."""
    functions = (call.get("function") or call for call in message.get("tool_calls") or ())
    return [(as_text(each.get("name")), as_text(each.get("arguments"))) for each in functions]


def native_calls(message: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A message's tool calls in OpenAI's format, and with nothing else in them."""
    return [
        {"id": call.get("id"), "type": "function", "function": {"name": name, "arguments": text}}
        for call, (name, text) in zip(
            message.get("tool_calls") or (), calls_of(message), strict=True
        )
    ]


def text_of(message: Mapping[str, Any]) -> str:
    """All that a model reads in a message, tool calls included."""
    text = as_text(message.get("content"))
    if message.get("tool_calls"):
        calls = (f"{name} {arguments}" for name, arguments in calls_of(message))
        return "\n".join(filter(None, (text, *calls)))
    return text


def used_in_calls(message: Mapping[str, Any]) -> str:
    """What an assistant passed to tools: its calls' arguments, or else its fenced commands."""
    if message.get("tool_calls"):
        return "\n".join(arguments for _, arguments in calls_of(message))
    return "\n".join(as_text(message.get("content")).split("```")[1::2])


def copy_messages(messages: Iterable[Message]) -> list[Message]:
    return [_with_own_calls(each) if "tool_calls" in each else each.copy() for each in messages]


def _with_own_calls(message: Message) -> Message:
    calls = [{**call, "function": call["function"].copy()} for call in message["tool_calls"]]
    return {**message, "tool_calls": calls}


def step_mark(step: int) -> str:
    return f"[step {step}]"


def without_status(text: str) -> str:
    """Without the token counter and the file listing that end a step."""
    return _STATUS.sub("", text)


def tokens_shown(messages: Sequence[Message]) -> int:
    """The prompt's size as its counter gives it, or 0 where it has none."""
    status = _STATUS.search(text_of(messages[-1])) if messages else None
    return int(status[1]) if status else 0


def is_recall(message: Message) -> bool:
    return bool(message["content"].startswith("[recalled"))


def transcript(messages: list[Message]) -> str:
    return "\n\n".join(f"--- {message['role']} ---\n{text_of(message)}" for message in messages)


def with_example_turns(messages: Sequence[Message]) -> list[Message]:
    """The worked example that ends the system message, if one does, as turns before the task.

    Small models copy earlier turns, and pass over descriptions. The observation has it in the
    system message, so that the task is always `messages[1]`.
    """
    first = messages[0] if messages else {}
    text = as_text(first.get("content")) if first.get("role") == "system" else ""
    system, _, example = text.partition(f"\n\n--- user ---\n{EXAMPLE_MARK}")
    shown, found, reply = example.partition("\n\n--- assistant ---\n")
    if not found:
        return list(messages)
    turns = [("user", EXAMPLE_MARK + shown), ("assistant", reply)]
    spoken = ({"role": role, "content": content} for role, content in turns)
    return [first | {"content": system}, *spoken, *messages[1:]]
