"""Any maker's message, or item of the Responses API, as OpenAI chat messages."""

import re
from typing import Any

from memgym_envs.harness.logs.fields import (
    Fields,
    Misfit,
    fields,
    first,
    inside,
    listed,
    parsed,
    reading,
    unknown,
    word,
)
from memgym_envs.harness.logs.parts import (
    ToolCall,
    output_text,
    read_call,
    read_parts,
    tool_call,
    tool_result,
)
from memgym_envs.memory_spaces.messages import Message, as_text
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.utils.json_files import FormatError

HIDDEN_SUMMARY = "[a summary that the log does not show]"
_ROLES = {
    **{name: name for name in ("system", "developer", "user", "assistant", "tool", "function")},
    **dict.fromkeys(("ai", "gpt", "model", "chatbot"), "assistant"),
    **dict.fromkeys(("observation", "toolresult", "toolresponse", "functionresponse"), "tool"),
    **dict.fromkeys(("functioncall", "toolcall"), "call"),
    "human": "user",
    "ipython": "tool",
}
_UNSEEN = {"exit", "reasoning", "ghostsnapshot", "compactiontrigger"}  # in logs, but in no prompt
_CONTENTS = ("parts", "content", "contents", "text", "value", "message", "refusal")
_CALLS = ("toolcalls", "functioncall", "functioncalls", "toolcall")
_LABELS = {"role", "from", "type", "id", "name", "timestamp", "index", "finishreason", "toolcallid"}
_LABELS |= {"reasoning", "reasoningcontent", "thinkingblocks"}
_CALL_LIKE = re.compile(r"(calls?|tooluses?|invocations?|toolresults?|toolresponses?)$")
_CLASS_ENDING = re.compile(r"message(chunk)?$")


def chat_messages(items: list[Any], place: str) -> list[Message]:
    return joined(
        [m for n, raw in enumerate(items, 1) for m in chat_form(raw, f"{place}, message {n}")]
    )


def joined(messages: list[Message]) -> list[Message]:
    """Parallel calls that were logged one by one become the one message that they were."""
    merged: list[Message] = []
    for message in messages:
        if "tool_calls" in message and merged and merged[-1]["role"] == "assistant":
            message = one_reply(merged.pop(), message)
        merged.append(message)
    return merged


def one_reply(start: Message, rest: Message) -> Message:
    texts = (each["content"] for each in (start, rest))
    calls = [*start.get("tool_calls", ()), *rest.get("tool_calls", ())]
    return reply("\n".join(text for text in texts if text.strip()), calls)


def reply(text: str, calls: list[ToolCall]) -> Message:
    return said("assistant", text) | ({"tool_calls": calls} if calls else {})


def said(role: str, text: str) -> Message:
    return {"role": role, "content": text}


def unwrapped(raw: Any) -> Fields:
    """A message's own fields, without what LangChain's serialisers or a logger put around them."""
    if isinstance(raw, list) and len(raw) == 2 and word(raw[0]) in _ROLES:
        return {"role": raw[0], "content": raw[1]}
    item = fields(raw)
    if "lc" in item and isinstance(item.get("id"), list):
        return fields(item.get("kwargs")) | {"type": item["id"][-1]}
    if "role" not in item and "content" in fields(item.get("data")):
        return fields(item["data"]) | {"type": item.get("type")}
    return fields(item["message"]) if "role" in fields(item.get("message")) else item


def role_of(item: Fields) -> str:
    """As the log has it, or as the name of LangChain's class does."""
    if role := word(first(item, "role", "from")):
        return role
    kind = _CLASS_ENDING.sub("", word(item.get("type")))
    return kind if _ROLES.get(kind, "call") != "call" and "content" in item else ""


def chat_form(raw: Any, place: str) -> list[Message]:
    """One logged item may hold no message, or several."""
    with reading(place):
        item = unwrapped(raw)
        role, kind = role_of(item), word(item.get("type"))
        is_users_own = role == "user" and item.get("toolcalls")  # tau2's user has tools too
        if item.get("isdemo") or (role or kind) in _UNSEEN or is_users_own:
            return []
        if item.get("requestor") == "user":
            return []
        if nested := item.get("toolmessages") or (item.get("object") and item.get("output")):
            return [message for each in nested for message in chat_form(each, place)]
        if not role and kind not in ("", "message"):
            return _of_item(kind, item)
        if not role:
            raise FormatError(f"{place}: a message needs a role, such as user or assistant.")
        if role not in _ROLES and item.get("toolcallid"):  # some give the tool's name as the role
            role = "tool"
        if role not in _ROLES:
            raise unknown("the role", first(item, "role", "from"))
        return _of_message(_ROLES[role], item)


def _of_item(kind: str, item: Fields) -> list[Message]:
    call_id = first(item, "callid", "id")
    if kind in ("compaction", "compactionsummary", "contextcompaction"):
        return [said("user", HIDDEN_SUMMARY)]
    if kind == "agentmessage":  # from another agent
        return [said("user", read_parts(item["content"]).text)]
    if kind.endswith(("calloutput", "callresult", "searchoutput", "listtools")):
        if not item.keys() & {"output", "tools"}:
            raise Misfit(f"the item {item['type']!r} has no output")
        return [tool_result(call_id, first(item, "output", "tools"))]
    if kind.endswith("call"):
        rest = {k: v for k, v in item.items() if v and k in ("code", "queries", "revisedprompt")}
        given = first(item, "arguments", "input", "action", "actions", "operation")
        name = item.get("name") or item["type"].removesuffix("_call")
        call = tool_call(call_id, name, rest if given is None else given)
        output = first(item, "output", "outputs", "results", "error")  # where the server ran it
        return [reply("", [call]), *([tool_result(call_id, output)] if output else [])]
    if item.keys() <= _LABELS:
        return []
    raise unknown("the item type", item["type"])


def _of_message(role: str, item: Fields) -> list[Message]:
    for edit in listed(inside(item.get("contextmanagement"), "appliededits")):
        if not word(inside(edit, "type")).startswith("clearthinking"):
            raise Misfit("the server edited the context, and does not say which messages stayed")
    content = first(item, *_CONTENTS)
    if role == "call":
        return [reply("", [read_call(each) for each in listed(parsed(content))])]
    given = first(item, *_CALLS) or first(fields(item.get("additionalkwargs")), *_CALLS)
    invalid = item.get("invalidtoolcalls") if item.get("toolcalls") == given else None
    calls = [read_call(each) for each in (*listed(parsed(given) or None), *listed(invalid))]
    is_blank = not calls and not item.keys() & _CONTENTS
    for name, value in item.items():
        is_call = isinstance(value, list | dict) and _CALL_LIKE.search(name)
        is_known = name in _LABELS or name in _CALLS or name == "invalidtoolcalls"
        if value and not is_known and (is_blank or is_call):
            raise unknown("a message's field", name)
    if role == "tool":
        kinds = (word(inside(each, "type")) or "".join(fields(each)) for each in listed(content))
        if not any(re.search("(tool|function)(call)?res(ult|ponse)", each) for each in kinds):
            call_id = first(item, "toolcallid", "toolcallids", "callid", "id")
            text = output_text(content) or as_text(inside(item, "error", "message"))
            return [tool_result(next(iter(listed(call_id)), None), text)]
    text, in_parts, results = read_parts(content)
    if role == "assistant":
        ids = {each["id"] for each in calls}  # LangChain has them in both places
        return [reply(text, calls + [c for c in in_parts if c["id"] not in ids]), *results]
    if calls or in_parts:
        raise Misfit(f"a message from the {role} holds tool calls")
    return results + ([said(role.replace("tool", "user"), text)] if text or not results else [])


def chat_tools(tools: Any) -> list[dict[str, Any]]:
    """Schemas in OpenAI's, Anthropic's or Gemini's format. Anything else is passed over."""
    schemas = []
    groups = (inside(each, "functiondeclarations") or each for each in listed(parsed(tools)))
    for tool in (fields(each) for group in groups for each in listed(group)):
        tool = fields(tool.get("function")) or tool
        shape = fields(first(tool, "parameters", "inputschema"))
        if isinstance(tool.get("name"), str) and isinstance(shape.get("properties", {}), dict):
            described = as_text(tool.get("description")), shape.get("properties", {})
            schemas.append(function_tool(tool["name"], *described, shape.get("required", [])))
    return schemas
