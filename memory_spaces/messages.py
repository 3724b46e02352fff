"""Chat messages in OpenAI's format."""

import copy
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

Message = dict[str, Any]
Plain = TypeVar("Plain")
STATUS = r"\[(\d+)(?:/\d+)? tokens(?:;.{0,2000})?\]"  # the counter, with any file listing
EXAMPLE_MARK = "[example]"  # where a step has its own
_STATUS = re.compile(rf"\n{STATUS}\Z")
# Any other key of a reply or of a call is an attachment, such as reasoning or its signature.
_PLAIN_KEYS = {"role", "content", "name", "tool_calls", "refusal", "annotations"}
_PLAIN_KEYS |= {"id", "type", "index", "function", "arguments"}
# Our own attachments: the model that made the others, the reasoning that stood before the
# content, and whether the reply is a fixed reasoner's.
ATTACHED_BY, THOUGHT, OF_REASONER = "attached_by", "thought", "of_reasoner"
_THOUGHT_START = re.compile(r"\s*(<think>|<thinking>|<thought>|\[THINK\])")
_CALL_START = re.compile(r"(?m)<tool_call>|^[ \t]*```")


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


def native_calls(message: Mapping[str, Any], attached: bool = False) -> list[dict[str, Any]]:
    """A message's tool calls in OpenAI's format, with or without what is `attached` to them."""
    return [
        {"id": call.get("id"), "type": "function", "function": {"name": name, "arguments": text}}
        | (attachments(call) if attached else {})
        for call, (name, text) in zip(
            message.get("tool_calls") or (), calls_of(message), strict=True
        )
    ]


def attachments(reply_or_call: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of what a provider added. It is no part of the text, and takes none of the budget."""
    return {
        key: copy.deepcopy(value)
        for key, value in reply_or_call.items()
        if key not in _PLAIN_KEYS and (value or value == "")
    }


def without_attachments(message: Message) -> Message:
    if message["role"] != "assistant" or len(message) == 2:
        return message
    plain: Message = {key: message[key] for key in ("role", "content", "name") if key in message}
    return plain | {"tool_calls": calls} if (calls := native_calls(message)) else plain


def with_attachments(message: Message, source: Message) -> Message:
    """For a reply that was rebuilt from its text and calls: with what came attached to those."""
    pairs = zip(message.get("tool_calls", ()), source.get("tool_calls") or (), strict=True)
    calls = [call | attachments(original) for call, original in pairs]
    return message | attachments(source) | ({"tool_calls": calls} if calls else {})


def split_thought(text: str) -> tuple[str, str]:
    """The reasoning that opens a reply, with its tags, and the rest."""
    if start := _THOUGHT_START.match(text):
        rest = text.partition(f"{start[1][0]}/{start[1][1:]}")[2]
    else:  # a chat template may have written the first tag
        thought, ended, rest = text.partition("</think>")
        is_alone = thought.endswith("\n") or rest[:1] in "\r\n"
        is_quoted = thought.endswith(("'", '"', "`")) or _CALL_START.search(thought)
        if not ended or "<think>" in thought or (is_quoted and not is_alone):
            return "", text
    rest = rest.lstrip()
    return text[: len(text) - len(rest)], rest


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
    return [
        each.copy() if len(each) == 2 or each["role"] == "tool" else _with_own_parts(each)
        for each in messages
    ]


def _with_own_parts(message: Message) -> Message:
    calls = message.get("tool_calls", ())
    if not calls or len(message) > 3 or any(len(call) > 3 for call in calls):
        return copy.deepcopy(message)  # slower, and only attachments need it
    return {**message, "tool_calls": [{**c, "function": c["function"].copy()} for c in calls]}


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
    """Return the messages with their worked example as two chat turns before the task.

    With text actions, the system message ends with a worked example, so that the task is always
    `messages[1]`. Small models copy earlier turns better than they follow descriptions, so send
    them what this returns. Messages with no example come back unchanged.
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
