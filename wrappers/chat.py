"""Taking a chat model's output as the action."""

import json
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from memgym_envs.memory_spaces.actions import Call
from memgym_envs.memory_spaces.messages import as_text, calls_of
from memgym_envs.memory_spaces.spaces import AnyText
from memgym_envs.wrappers.base import Env, MemoryWrapper, Step
from memgym_envs.wrappers.parsing import MAX_CALLS, format_advice, text_calls, tool_call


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
            self._core.describe_tools = self._describe

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The schemas of the tools that this policy may call."""
        return [t for t in self._core.tools if self._acts or t["function"]["name"] == "memory"]

    def _describe(self) -> str:
        schemas = "\n".join(json.dumps(tool["function"]) for tool in self._core.tools)
        return f"Tools:\n{schemas}\n{format_advice(self._core.tools)}"

    def step(self, action: Any) -> Step:
        message = action.model_dump() if hasattr(action, "model_dump") else action
        if isinstance(message, str):
            message = {"content": message}
        if not isinstance(message, Mapping) or not message.keys() & {
            "role",
            "content",
            "tool_calls",
        }:
            raise TypeError(
                "ChatActions takes text or an assistant message, such as "
                f"response.choices[0].message, not {str(action)[:80]}."
            )
        reply = as_text(message.get("content") or message.get("refusal"))
        calls = self._native_calls(message) or text_calls(reply, self._tools)
        for call in calls[MAX_CALLS:]:
            call.pop("task", None)
            call.pop("memory", None)
            call["error"] = f"Not run. A reply may hold at most {MAX_CALLS} calls."
        if not calls and self._acts:
            calls = [{"error": f"No action was found in the reply. {format_advice(self._tools)}"}]
        return self.env.step({"reply": reply, "calls": calls})

    def _native_calls(self, message: Mapping[str, Any]) -> list[Call]:
        calls: list[Call] = []
        taken: set[str] = set()
        requests = message.get("tool_calls") or ()
        try:
            functions = calls_of(message)
        except (AttributeError, TypeError):
            raise TypeError(
                'tool_calls must be a list of {"id": ..., "function": {"name", "arguments"}}.'
            ) from None
        for request, (name, arguments) in zip(requests, functions, strict=True):
            call_id = as_text(request.get("id"))
            if not 0 < len(call_id) <= 64 or call_id in taken:  # small servers repeat or omit ids
                call_id = f"call_{self._core.memory.step + 1}_{len(calls)}"
            taken.add(call_id)
            call = tool_call(name, arguments, self._tools)
            calls.append(call | {"id": call_id, "function": {"name": name, "arguments": arguments}})
        return calls
