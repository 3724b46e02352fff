"""Other agents' messages as OpenAI chat messages: Anthropic's, the Responses API's and tau2's."""

from typing import Any

from memgym_envs.memory_spaces.messages import Message, as_text, native_calls
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.utils.json_files import FormatError, lower_keys

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_UNSEEN = ("exit", "reasoning")  # in logs, but in no prompt


def chat_messages(items: list[Any], place: str) -> list[Message]:
    return joined(
        [m for n, raw in enumerate(items, 1) for m in chat_form(raw, f"{place}, message {n}")]
    )


def joined(messages: list[Message]) -> list[Message]:
    """Parallel calls that were logged one by one become the one message that they were."""
    merged: list[Message] = []
    for message in messages:
        if "tool_calls" in message and merged and merged[-1]["role"] == "assistant":
            last = merged.pop()
            content = "\n".join(filter(None, (last["content"], message["content"])))
            calls = [*last.get("tool_calls", ()), *message["tool_calls"]]
            message = message | {"content": content, "tool_calls": calls}
        merged.append(message)
    return merged


def chat_form(raw: Any, place: str) -> list[Message]:
    """One logged item may hold no message, or several."""
    try:
        return _converted(lower_keys(raw), place)
    except (AttributeError, LookupError, TypeError, RecursionError):
        raise FormatError(f"{place}: its tool calls are in no format that is known.") from None


def _converted(raw: dict[str, Any], place: str) -> list[Message]:
    role, kind = as_text(raw.get("role")).strip().lower(), raw.get("type")
    is_users_own = role == "user" and raw.get("tool_calls")  # tau2's user has tools too
    if raw.get("is_demo") or (role or kind) in _UNSEEN or is_users_own:
        return []
    if raw.get("requestor") == "user":
        return []
    if nested := raw.get("tool_messages") or (not role and raw.get("object") and raw.get("output")):
        return [message for item in nested for message in _converted(lower_keys(item), place)]
    if kind == "function_call":
        return [_assistant("", [raw | {"id": raw.get("call_id")}])]
    if kind == "function_call_output":
        return [_result(raw.get("call_id"), raw.get("output"))]
    if not role and isinstance(kind, str) and "content" not in raw:
        return []  # a server's own tool call, or a logger's note
    if role not in _ROLES:
        raise FormatError(f"{place}: a message needs a role, one of {', '.join(_ROLES)}.")
    content = raw.get("content")
    if role == "tool":
        ids = raw.get("tool_call_ids") or [raw.get("id")]
        return [_result(raw.get("tool_call_id") or ids[0], content)]

    blocks = [lower_keys(block) for block in content] if isinstance(content, list) else []
    uses = [b | {"arguments": b["input"]} for b in blocks if b.get("type") == "tool_use"]
    answers = (block for block in blocks if block.get("type") == "tool_result")
    results = [_result(block.get("tool_use_id"), block.get("content")) for block in answers]
    if uses or results:
        content = [block for block in blocks if block.get("type") == "text"]
    if role == "assistant":
        older = [raw["function_call"]] if raw.get("function_call") else []
        return [_assistant(as_text(content), raw.get("tool_calls") or uses or older)]
    return results + (
        [{"role": role, "content": as_text(content)}] if content or not results else []
    )


def _assistant(content: str, calls: Any) -> Message:
    message: Message = {"role": "assistant", "content": content}
    return message | {"tool_calls": native_calls({"tool_calls": calls})} if calls else message


def _result(call_id: Any, content: Any) -> Message:
    return {"role": "tool", "content": as_text(content), "tool_call_id": as_text(call_id)}


def chat_tools(tools: Any) -> list[dict[str, Any]]:
    """Schemas in OpenAI's or Anthropic's format. Anything else is passed over."""
    schemas = []
    for tool in map(lower_keys, tools if isinstance(tools, list) else ()):
        tool = lower_keys(tool.get("function", tool))
        shape = lower_keys(tool.get("parameters", tool.get("input_schema")))
        if isinstance(tool.get("name"), str) and isinstance(shape.get("properties", {}), dict):
            described = as_text(tool.get("description")), shape.get("properties", {})
            schemas.append(function_tool(tool["name"], *described, shape.get("required", [])))
    return schemas
