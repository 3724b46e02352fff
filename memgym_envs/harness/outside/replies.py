"""A model's reply as one body, also where it came as a stream of server-sent events."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

CHAT, RESPONSES, MESSAGES = "/chat/completions", "/responses", "/messages"


def _events(data: bytes) -> Iterator[dict[str, Any]]:
    # What follows the last blank line is no whole event.
    for event in re.split(rb"\r?\n\r?\n", data)[:-1]:
        text = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
        if text.strip() not in (b"", b"[DONE]"):
            yield json.loads(text)


def _chat_completion(events: Iterator[dict[str, Any]]) -> dict[str, Any] | None:
    body: dict[str, Any] = {}
    texts, thoughts, ending = list[str](), list[str](), None
    calls: dict[object, defaultdict[str, list[str]]] = {}
    for event in events:
        body |= {name: event[name] for name in ("id", "model", "usage") if event.get(name)}
        for choice in (each for each in event.get("choices") or () if not each.get("index")):
            delta, ending = choice.get("delta") or {}, choice.get("finish_reason") or ending
            texts.append(delta.get("content") or delta.get("refusal") or "")
            thoughts.append(delta.get("reasoning_content") or delta.get("reasoning") or "")
            for part in delta.get("tool_calls") or ():
                call = calls.setdefault(part.get("index", part.get("id")), defaultdict(list))
                for name, text in {"id": part.get("id"), **(part.get("function") or {})}.items():
                    call[name] += [text] if text else []
    message: dict[str, Any] = {"role": "assistant", "content": "".join(texts)}
    if any(thoughts):
        message["reasoning_content"] = "".join(thoughts)
    for call in calls.values():
        call_id, name = (next(iter(call[key]), "") for key in ("id", "name"))
        function = {"name": name, "arguments": "".join(call["arguments"])}
        whole = {"id": call_id, "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(whole)
    return body | {"choices": [{"message": message, "finish_reason": ending}]} if ending else None


def _response(events: Iterator[dict[str, Any]]) -> dict[str, Any] | None:
    items = []
    for event in events:
        if event.get("type") == "response.output_item.done":
            items.append(event["item"])
        elif event.get("type") in ("response.completed", "response.incomplete"):
            return {**event["response"], "output": event["response"].get("output") or items}
    return None


def _message(events: Iterator[dict[str, Any]]) -> dict[str, Any] | None:
    message: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    parts = defaultdict[tuple[int, str], list[str]](list)
    for event in events:
        if (kind := event.get("type")) == "message_start":
            message = event["message"]
        elif kind == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif kind == "content_block_delta":
            for name in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                parts[event["index"], name].append(event["delta"][name])
        elif kind == "message_delta":
            counts = {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
            message |= {**event["delta"], "usage": message.get("usage", {}) | counts}
            message |= {name: event[name] for name in event.keys() & {"context_management"}}
        elif kind == "message_stop":
            for (index, name), texts in parts.items():
                if name == "partial_json":
                    blocks[index]["input"] = json.loads("".join(texts) or "{}")
                else:
                    blocks[index][name] = blocks[index].get(name, "") + "".join(texts)
            return message | {"content": list(blocks.values())}
    return None


_APIS: dict[str, Callable[[Iterator[dict[str, Any]]], dict[str, Any] | None]] = {
    CHAT: _chat_completion,
    RESPONSES: _response,
    MESSAGES: _message,
}


def api_of(path: str) -> str | None:
    return next((api for api in _APIS if path.partition("?")[0].rstrip("/").endswith(api)), None)


def json_object(data: bytes) -> dict[str, Any] | None:
    try:
        return value if isinstance(value := json.loads(data), dict) else None
    except (ValueError, RecursionError):
        return None


def whole_reply(api: str, data: bytes, is_stream: bool) -> dict[str, Any] | None:
    """As the API gives it without streaming. None if it broke off, or is not that API's."""
    try:
        return _APIS[api](_events(data)) if is_stream else json_object(data)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
