"""Taking a chat model's output as the action."""

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym

from memgym_envs.memory_spaces.actions import Call
from memgym_envs.memory_spaces.messages import as_text, native_calls
from memgym_envs.memory_spaces.model import Reply, Tools
from memgym_envs.memory_spaces.spaces import AnyText
from memgym_envs.wrappers.base import Core, Env, MemoryWrapper, Step
from memgym_envs.wrappers.tool_calls import MAX_CALLS, format_advice, text_calls, tool_call


class ChatActions(MemoryWrapper):
    """The action is raw text or an OpenAI assistant message. Its text and calls are kept verbatim.

    Send `tools` with each request. For a model whose template ignores tools, `tools_in_prompt`
    describes them in the system message instead.
    """

    def __init__(self, env: Env, tools_in_prompt: bool = False) -> None:
        super().__init__(env, tools_in_prompt=tools_in_prompt)
        if not isinstance(env.action_space, gym.spaces.Dict):
            raise TypeError("ChatActions needs dict actions inside it. Is it applied twice?")
        self._acts = "task" in env.action_space.spaces
        self.action_space = AnyText()
        self._tools = self.tools
        if tools_in_prompt:
            self._core.describe_tools = partial(describe_own_tools, self._core)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The schemas of the tools that this policy may call."""
        return [t for t in self._core.tools if self._acts or t["function"]["name"] == "memory"]

    def step(self, action: Any) -> Step:
        return self.env.step(reply_action(action, self._tools, self._core.memory.step + 1))


def describe_tools(tools: Tools) -> str:
    schemas = "\n".join(json.dumps(tool["function"]) for tool in tools)
    return f"Tools:\n{schemas}\n{format_advice(tools)}"


def describe_own_tools(core: Core) -> str:
    return describe_tools(core.tools)


def reply_action(output: Any, tools: Tools, step: int) -> dict[str, Any]:
    """The action in a model's text or assistant message."""
    message = output.model_dump() if hasattr(output, "model_dump") else output
    if isinstance(message, str):
        message = {"content": message}
    if not isinstance(message, Mapping) or not message.keys() & {"role", "content", "tool_calls"}:
        raise TypeError(
            "ChatActions takes text or an assistant message, such as "
            f"response.choices[0].message, not {str(output)[:80]}."
        )
    reply = as_text(message.get("content") or message.get("refusal"))
    calls = _native_calls(message, tools, step) or _written_calls(reply, tools)
    for call in calls[MAX_CALLS:]:
        call.pop("task", None)
        call.pop("memory", None)
        call["error"] = f"Not run. A reply may hold at most {MAX_CALLS} calls."
    if not calls and any(tool["function"]["name"] != "memory" for tool in tools):
        calls = [{"error": f"No action was found in the reply. {format_advice(tools)}"}]
    return {"reply": reply, "calls": calls}


def _written_calls(reply: str, tools: Tools) -> list[Call]:
    """Where there is a tool for talking, a reply that tries no call is said."""
    calls = text_calls(reply, tools)
    can_speak = any(tool["function"]["name"] in ("say", "message_user") for tool in tools)
    is_data = reply.lstrip().startswith("{") and not re.search(r'"(name|op)"|```|<tool', reply)
    if can_speak and (is_data or not calls) and (said := Reply({"content": reply}).text):
        return [{"task": said}]
    return calls


def _native_calls(message: Mapping[str, Any], tools: Tools, step: int) -> list[Call]:
    try:
        requests = native_calls(message)
    except (AttributeError, TypeError):
        raise TypeError(
            'tool_calls must be a list of {"id": ..., "function": {"name", "arguments"}}.'
        ) from None
    calls: list[Call] = []
    taken: set[str] = set()
    for request in requests:
        call_id, function = as_text(request["id"]), request["function"]
        if not 0 < len(call_id) <= 64 or call_id in taken:  # small servers repeat or omit ids
            call_id = f"call_{step}_{len(calls)}"
        taken.add(call_id)
        call = tool_call(function["name"], function["arguments"], tools)
        calls.append(call | {"id": call_id, "function": function})
    return calls
