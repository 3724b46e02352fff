"""A message's content, in any maker's parts, as text, tool calls and tool results."""

import json
from typing import Any, NamedTuple

from memgym_envs.harness.logs.fields import (
    Fields,
    Misfit,
    fields,
    first,
    listed,
    parsed,
    unknown,
    word,
)
from memgym_envs.memory_spaces.messages import Message, as_text

ToolCall = dict[str, Any]

_TEXTS = {"text", "inputtext", "outputtext", "textplain", "refusal"}
_TEXT_FIELDS = ("text", "content", "value", "refusal")
_REASONING = {"thinking", "redactedthinking", "reasoning", "reasoningcontent", "thought"}
_REASONING |= {"microsoft.extensions.ai.textreasoningcontent"}
_MARKERS = {"cachepoint", "fallback", "stepstart", "thoughtsignature"}
_MEDIA = {
    **dict.fromkeys(("image", "imageurl", "inputimage", "computerscreenshot"), "[image]"),
    **dict.fromkeys(("audio", "inputaudio", "outputaudio"), "[audio]"),
    **dict.fromkeys(("video", "videourl"), "[video]"),
    **dict.fromkeys(("file", "inputfile", "document", "blob", "uri", "media"), "[file]"),
    **dict.fromkeys(("inlinedata", "filedata", "binary", "containerupload"), "[file]"),
    "encryptedcontent": "[encrypted]",
}
_CALLS = {"tooluse", "servertooluse", "mcptooluse", "toolcall", "servertoolcall", "functioncall"}
_CALLS |= {"invalidtoolcall", "customtoolcall", "function"}
_RESULTS = ("toolresult", "toolcallresponse", "functionresponse", "functionresult")
_DATA = {"json", "searchresult", "toolreference", "executablecode", "codeexecutionresult"}
_DATA |= {"websearchcall"}
_KINDS = {*_CALLS, *_RESULTS, *_DATA, *_TEXTS, *_MEDIA, *_REASONING, *_MARKERS}
_CALL_IDS = ("callid", "toolcallid", "tooluseid", "id")
_NAMES = ("name", "functionname", "toolname", "function", "tool")
_ARGUMENTS = ("arguments", "args", "input", "parameters", "toolinput", "servertoolcall")
_OUTPUTS = ("content", "response", "result", "output", "value", "servertoolcallresponse", "error")


class MessageParts(NamedTuple):
    text: str
    calls: list[ToolCall]
    results: list[Message]


def _as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def tool_call(call_id: Any, name: str, arguments: Any) -> ToolCall:
    text = _as_json({} if arguments is None else arguments)
    call_id = None if call_id is None else as_text(call_id)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def read_call(raw: Any) -> ToolCall:
    call = fields(parsed(raw))
    for name in ("function", "custom", "value", "toolcall"):
        call |= fields(parsed(call.get(name)))
    if not isinstance(name := first(call, *_NAMES), str):
        raise Misfit("its tool calls are in no format that is known")
    others = [k for k, v in call.items() if v and isinstance(v, dict) and k not in _NAMES]
    if others and not call.keys() & _ARGUMENTS:
        raise unknown("a tool call's field", others[0])
    return tool_call(first(call, *_CALL_IDS), name, first(call, *_ARGUMENTS))


def tool_result(call_id: Any, output: Any) -> Message:
    return {"role": "tool", "content": output_text(output), "tool_call_id": as_text(call_id)}


def output_text(output: Any) -> str:
    """A tool may return any data, so what is not a list of parts is kept as JSON."""
    if not isinstance(output, list | dict):
        return as_text(output)
    parts, texts = [(each, *_typed(each)) for each in listed(output)], []
    if not any(kind in _TEXTS or kind in _MEDIA for _, kind, _ in parts):
        return _as_json(output) if output else ""
    for each, kind, part in parts:
        is_text = kind in _TEXTS and ("type" in part or len(part) == 1)
        if is_text and isinstance(text := first(part, *_TEXT_FIELDS), str):
            texts.append(text)
        elif kind in _MEDIA and "type" in part and part.keys().isdisjoint(("name", "path")):
            texts.append(_media(kind, part))
        else:
            texts.append(_as_json(each))
    return "\n".join(texts)


def _typed(raw: Any) -> tuple[str, Fields]:
    """Gemini and Bedrock give a part no type. Its one field says what it is."""
    part = fields(raw)
    if "type" in part or "partkind" in part:
        return word(first(part, "type", "partkind")), part
    if part.get("thought") is True:
        return "thought", part
    kinds = [name for name, value in part.items() if name in _KINDS and value is not None]
    kind = next((each for each in kinds if each not in _MARKERS), kinds[0] if kinds else "")
    is_wrapped = kind in _CALLS or kind in _RESULTS
    return kind, fields(part[kind]) if is_wrapped else part


def are_parts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(_typed(v)[0] in _KINDS for v in value)


def _media(kind: str, part: Fields) -> str:
    source = fields(part.get("source"))
    return as_text(source.get("data")) if word(source.get("type")) == "text" else _MEDIA[kind]


def read_parts(content: Any) -> MessageParts:
    if not isinstance(content, list) and not _typed(content)[0]:
        return MessageParts(as_text(content), [], [])
    texts, calls, results = [], [], []
    for raw in listed(content):
        kind, part = _typed(raw)
        if isinstance(raw, str):
            texts.append(raw)
        elif kind in _TEXTS:
            if not part.keys() & _TEXT_FIELDS:
                raise Misfit(f"a text part has none of the fields {', '.join(_TEXT_FIELDS)}")
            text = first(part, *_TEXT_FIELDS)
            texts.append(as_text(fields(text).get("value", text)))
        elif kind in _MEDIA:
            texts.append(_media(kind, part))
        elif kind in _CALLS:
            calls.append(read_call(part))
            if "result" in part:  # the server ran it
                results.append(tool_result(calls[-1]["id"], first(part, "result", "error")))
        elif kind.endswith(_RESULTS):
            if others := not part.keys() & _OUTPUTS and part.keys() - {
                "type",
                "iserror",
                *_CALL_IDS,
            }:
                raise unknown("a tool result's field", min(others))
            results.append(tool_result(first(part, *_CALL_IDS), first(part, *_OUTPUTS)))
        elif kind in _DATA:
            texts.append(as_text(raw))
        elif kind not in _REASONING and kind not in _MARKERS:
            raise unknown("the content part", part.get("type") or as_text(raw))
    return MessageParts("\n".join(texts), calls, results)
