"""Traces of model calls: OpenTelemetry's GenAI conventions, OpenInference's and Langfuse's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memgym_envs.harness.logs import chat, request_logs
from memgym_envs.harness.logs.fields import (
    Fields,
    Misfit,
    PlacedRecords,
    fields,
    first,
    inside,
    listed,
    parsed,
    reading,
    word,
)
from memgym_envs.harness.logs.history import LoggedEpisode
from memgym_envs.harness.logs.message_formats import said
from memgym_envs.harness.logs.parts import ToolCall, are_parts, read_call
from memgym_envs.harness.logs.request_logs import LoggedRequest
from memgym_envs.memory_spaces.messages import as_text

NAME = "OpenTelemetry"
_HOLDERS = ["resourcespans", "scopespans", "spans", "resourcelogs", "scopelogs", "logrecords"]
_HOLDERS += ["batches", "data", "observations"]
_TIMES = ("starttimeunixnano", "starttime", "timeunixnano", "timestamp", "observedtimeunixnano")
_AROUND_CALLS = ("agent", "chain", "tool", "workflow", "handoff", "retriever", "retrieval")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_NOT_A_PROMPT = re.compile(r"\s*([\[{]|(system|developer|user|role)[:=])", re.IGNORECASE)
_WRAPPERS = ("message", "message_content", "tool_call")


def _spans(record: Any) -> Iterator[Fields]:
    span = fields(record)
    if holder := next((name for name in _HOLDERS if isinstance(span.get(name), list)), None):
        yield from (each for held in span[holder] for each in _spans(held))
    elif span.keys() & {"spanid", "traceid"} or "spanid" in fields(span.get("context")):
        yield span


def matches(records: PlacedRecords) -> bool:
    spans = (span for _, record in records[:50] for span in _spans(record))
    return any(
        s.keys() & {"attributes", "tags", "parentobservationid"}
        for s in spans
        if "messages" not in s
    )


def _value(typed: Any) -> Any:
    """OTLP wraps each value in the name of its type."""
    for kind, value in fields(typed).items():
        if kind == "arrayvalue":
            return list(map(_value, listed(inside(value, "values"))))
        if kind == "kvlistvalue":
            return _attributes(inside(value, "values"))
        if kind in ("stringvalue", "intvalue", "boolvalue", "doublevalue", "bytesvalue"):
            return value
    return typed


def _attributes(given: Any) -> dict[str, Any]:
    if isinstance(given, list):
        return {each["key"]: _value(each.get("value")) for each in map(fields, given) if each}
    return given if isinstance(given, dict) else {}


def _nested(attributes: dict[str, Any], prefix: str) -> list[Any]:
    """Messages from flat names, such as `gen_ai.prompt.0.tool_calls.1.name`."""
    root: dict[str, Any] = {}
    for name, value in attributes.items():
        if name.startswith(prefix) and name[len(prefix) :][:1].isdigit():
            *path, last = (each for each in name[len(prefix) :].split(".") if each not in _WRAPPERS)
            place = root
            for each in path:
                place = place.setdefault(each, {})
            place[last] = value

    def with_lists(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if all(map(str.isdigit, value)):
            return [with_lists(value[each]) for each in sorted(value, key=int)]
        return {name: with_lists(each) for name, each in value.items()}

    return listed(with_lists(root))


def _of_events(events: list[Fields]) -> tuple[list[Any], list[Any]]:
    """Before version 1.37 of the conventions, each message was an event."""
    prompt, answer = [], []
    for event in events:
        about = _attributes(event.get("attributes"))
        name = as_text(about.get("event.name") or first(event, "eventname", "name"))
        body = fields(
            parsed(_value(event.get("body")) or about.get("gen_ai.event.content") or about)
        )
        body = {key: parsed(value) if key == "message" else value for key, value in body.items()}
        if role := _MESSAGE_EVENT.fullmatch(name):
            prompt.append({"role": role[1]} | body)
        elif name == "gen_ai.choice":
            message = fields(body.get("message")) or {"content": body.get("message")}
            answer.append({"role": "assistant"} | message)
    return prompt, answer


def _unquoted(messages: Any) -> Any:
    """Tracers write parts as a string of JSON, and some write tools' schemas as messages."""
    if not isinstance(messages := parsed(messages), list):
        return messages
    found, unanswered = [], list[ToolCall]()
    for message in map(parsed, messages):
        content, given = parsed(inside(message, "content")), fields(message)
        if inside(content, "function", "parameters") is not None:
            continue
        if given.get("toolcalls"):
            unanswered = list(map(read_call, listed(parsed(given["toolcalls"]))))
        asked = [call for call in unanswered if call["function"]["name"] == given.get("role")]
        if asked and not given.get("toolcallid"):  # LangChain.js has the tool's name as the role
            unanswered.remove(asked[0])
            message = given = given | {"role": "tool", "toolcallid": asked[0]["id"]}
        found.append(given | {"content": content} if are_parts(content) else message)
    return found


def _generation(span: Fields, place: str) -> LoggedRequest:
    """Langfuse's. Its input and output are whatever the framework gave it."""
    body, output = parsed(span.get("input")), _unquoted(span.get("output"))
    given = listed(first(fields(body), "messages", "prompt", "args") or body)
    if len(given) == 1 and isinstance(text := parsed(given[0]), str):
        if _NOT_A_PROMPT.match(text):
            raise Misfit("the tracer cut this generation's messages short, or made them one text")
        body = fields(body) | {"messages": [said("user", text)]}
    if not isinstance(body, list) and not fields(body).keys() & {"messages", "contents", "input"}:
        raise Misfit("this generation's input is not a list of messages")
    if output and all("toolname" in fields(each) for each in listed(output)):  # Vercel's calls
        output = {"tool_calls": output}
    return chat.as_request(_unquoted(body), output, place)


def _request(records: list[Fields], place: str) -> tuple[bool, LoggedRequest | None]:
    """Whether a span is a model's call, and its request if it has the messages."""
    span = records[0]
    if word(span.get("type")) == "generation":
        is_embedding = "embed" in word(span.get("model"))
        return True, None if is_embedding else _generation(span, place)
    events = [
        *records,
        *(fields(e) for s in records for e in listed(first(s, "events", "spanevents"))),
    ]
    about: dict[str, Any] = {}
    for each in events:
        about |= _attributes(first(each, "attributes", "tags"))
    kind = word(about.get("gen_ai.operation.name") or about.get("openinference.span.kind"))
    prompt, answer = _of_events(events)
    body = (
        parsed(about.get("gen_ai.input.messages"))
        or _nested(about, "gen_ai.prompt.")
        or _nested(about, "llm.input_messages.")
        or prompt
        or parsed(about.get("gen_ai.prompt") or about.get("gcp.vertex.agent.llm_request"))
    )
    response = (
        listed(parsed(about.get("gen_ai.output.messages")))
        or _nested(about, "gen_ai.completion.")[:1]
        or _nested(about, "llm.output_messages.")
        or answer[:1]
        or about.get("gen_ai.completion")
        or parsed(about.get("gcp.vertex.agent.llm_response"))
    )
    is_call = not kind.endswith(_AROUND_CALLS)
    if is_call and (isinstance(body, str) or (response and not body)):
        raise Misfit("its input messages are missing or not JSON, as when a tracer cuts them short")
    if not body or isinstance(body, str):
        return is_call, None
    if isinstance(body, list):
        system, tools = (
            parsed(about.get(f"gen_ai.{n}")) for n in ("system_instructions", "tool.definitions")
        )
        body = {"messages": _unquoted(body), "system": system, "tools": tools}
    named = about.get("gen_ai.conversation.id") or about.get("session.id")
    request = chat.as_request(body, _unquoted(response), place)
    return is_call, request._replace(conversation=named and as_text(named))


def _whole(requests: list[LoggedRequest]) -> list[LoggedRequest]:
    """A prompt that starts with a tool's result leaves the rest on the server."""
    found, asking = [], dict[Any, LoggedRequest]()
    for request in requests:
        if earlier := asking.get(request.prompt[0].get("tool_call_id") or ()):
            request = request._replace(prompt=earlier.prompt + earlier.response + request.prompt)
        asking |= {c["id"]: request for m in request.response for c in m.get("tool_calls", ())}
        found.append(request)
    return found


def _start(records: list[Fields]) -> tuple[float, str]:
    time = as_text(first(records[0], *_TIMES))
    return (float(time), "") if re.fullmatch(r"\d+(\.\d+)?", time) else (0, time)


def read(records: PlacedRecords, path: Path) -> list[LoggedEpisode]:
    spans: dict[str, list[Fields]] = defaultdict(list)  # each with its log records
    for span in (span for _, record in records for span in _spans(record)):
        name = first(span, "spanid", "id") or inside(span, "context", "spanid")
        spans[as_text(name or len(spans))].append(span)
    calls, others = list[LoggedRequest](), list[LoggedRequest]()
    generations = {n: s[0] for n, s in spans.items() if word(s[0].get("type")) == "generation"}
    for each in generations.values():  # one that only wraps others is no call
        parent = as_text(each.get("parentobservationid"))
        if parent in generations and generations[parent].get("output") == each.get("output"):
            spans.pop(parent, None)
    for name, held in sorted(spans.items(), key=lambda each: _start(each[1])):
        with reading(place := f"{path}, span {name}"):
            is_call, request = _request(held, place)
        if request:
            (calls if is_call else others).append(request)
    with reading(str(path)):
        if not (requests := calls or others):
            raise Misfit(
                "no span holds a model's messages. Trace again with "
                "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT set"
            )
    return [
        chat.of_conversation(each, f"{path.stem}-{number}", NAME)
        for number, each in enumerate(request_logs.all_conversations(_whole(requests)))
    ]
