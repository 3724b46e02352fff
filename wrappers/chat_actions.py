"""Taking a chat model's output as the action."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from memgym_envs.memory_spaces.actions import Call
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.messages import as_text, attachments, native_calls, split_thought
from memgym_envs.memory_spaces.model import Reply, Tools
from memgym_envs.memory_spaces.protocols import Info, Observation
from memgym_envs.memory_spaces.spaces import AnyText
from memgym_envs.wrappers.base import Env, MemoryWrapper, ResetReturn, StepReturn
from memgym_envs.wrappers.tool_calls import (
    MAX_CALLS,
    bare_command,
    format_advice,
    text_calls,
    tool_call,
    without_copied_marks,
)
from memgym_envs.wrappers.tools_in_prompt import describe_tools

_LONGEST_ID = 1 << 16  # a gateway may keep a signature in it


class ChatActions(MemoryWrapper):
    """Takes a chat model's output as the action.

    The action is raw text, an OpenAI assistant message, a completion's choice or a `Reply`. The
    last two also tell whether the reply was cut off. Send the wrapper's `tools` with each request.

    The reply's tool calls run in order as one step. A reply with no call goes to the track's
    `talk_tool` if it has one, and is otherwise taken as a command if it is a single line that is
    not prose. Malformed output costs a step in which the world stands still, and the model is told
    how to do better. Rewards and endings are unchanged.

    Args:
        env: A MemGym environment that takes dict actions.
        tools_in_prompt: Describes the tools in the system message, with a worked example, for a
            model whose template ignores them. Then do not send `tools`.
    """

    def __init__(self, env: Env, tools_in_prompt: bool = False) -> None:
        super().__init__(env, tools_in_prompt=tools_in_prompt)
        if not isinstance(env.action_space, gym.spaces.Dict):
            raise TypeError("ChatActions needs dict actions inside it. Is it applied twice?")
        self.action_space = AnyText()
        self._in_prompt = tools_in_prompt
        self._tools = self.tools

    def _described(self, tools: Tools) -> str:
        return describe_tools(tools, self._core.track, self._tools)

    def hooks(self) -> Hooks:
        return Hooks(describe_tools=self._described if self._in_prompt else None)

    def step(self, action: Any) -> StepReturn:
        step, talk_tool = self._core.memory.step + 1, self._core.track.talk_tool
        return super().step(reply_action(action, self._tools, step, talk_tool))

    def save_state(self) -> None:
        return None

    def load_state(self, state: None, obs: Observation, info: Info) -> ResetReturn:
        return obs, info


def assistant_message(output: Any) -> Mapping[str, Any]:
    return _message_and_cut(output)[0]


def _message_and_cut(output: Any) -> tuple[Mapping[str, Any], bool | None]:
    """A bare message does not tell whether a limit cut it off."""
    if isinstance(output, Reply):
        return output.message, output.cut_off
    message, cut_off = output.model_dump() if hasattr(output, "model_dump") else output, None
    if isinstance(message, Mapping) and "message" in message:
        reason = message.get("finish_reason")
        message, cut_off = message["message"], {"stop": False, "length": True}.get(str(reason))
    if isinstance(message, str):
        message = {"content": message}
    if not isinstance(message, Mapping) or not message.keys() & {"role", "content", "tool_calls"}:
        raise TypeError(
            "ChatActions takes text or an assistant message, such as "
            f"response.choices[0].message, not {str(output)[:80]}."
        )
    return message, cut_off


def reply_action(output: Any, tools: Tools, step: int, talk_tool: str | None) -> dict[str, Any]:
    """The action in a model's text or assistant message."""
    message, cut_off = _message_and_cut(output)
    action = spoken(message)
    calls = _native_calls(message, tools, step)
    calls = calls or _written_calls(action["reply"], tools, talk_tool, cut_off)
    for call in calls[MAX_CALLS:]:
        call.pop("task", None)
        call.pop("memory", None)
        call["error"] = f"Not run. A reply may hold at most {MAX_CALLS} calls."
    if not calls and any(tool["function"]["name"] != "memory" for tool in tools):
        advice = "It was cut off: be briefer." if cut_off else format_advice(tools)
        calls = [{"error": f"No action was found in the reply. {advice}"}]
    return action | {"calls": calls}


def spoken(message: Mapping[str, Any]) -> dict[str, Any]:
    """An action's `reply`, without the reasoning, and whatever came `attached` to it."""
    reply = split_thought(as_text(message.get("content") or message.get("refusal")))[1]
    return {"reply": reply} | ({"attached": found} if (found := attachments(message)) else {})


def _written_calls(
    reply: str, tools: Tools, talk_tool: str | None, cut_off: bool | None
) -> list[Call]:
    """Where there is a tool for talking, a reply that tries no call is said."""
    calls = text_calls(reply := without_copied_marks(reply), tools, is_whole=cut_off is False)
    can_speak = any(tool["function"]["name"] == talk_tool for tool in tools)
    is_data = reply.lstrip().startswith("{") and not re.search(r'"(name|op)"|```|<tool', reply)
    said = Reply({"content": reply}).text
    if can_speak:
        return [{"task": said}] if said and (is_data or not calls) else calls
    command = "" if calls or cut_off else bare_command(said, tools)
    return [{"task": command}] if command else calls


def _native_calls(message: Mapping[str, Any], tools: Tools, step: int) -> list[Call]:
    try:
        requests = native_calls(message, attached=True)
    except (AttributeError, TypeError):
        raise TypeError(
            'tool_calls must be a list of {"id": ..., "function": {"name", "arguments"}}.'
        ) from None
    calls: list[Call] = []
    taken: set[str] = set()
    for request in requests:
        call_id, function = as_text(request["id"]), request["function"]
        if not 0 < len(call_id) <= _LONGEST_ID or call_id in taken:  # as small servers leave them
            call_id = f"call_{step}_{len(calls)}"
        taken.add(call_id)
        call = tool_call(function["name"], function["arguments"], tools)
        if attached := attachments(request):
            call["attached"] = attached
        calls.append(call | {"id": call_id, "function": function})
    return calls
