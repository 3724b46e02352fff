"""The tools as text in the system message, with a worked example."""

import json
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from memgym_envs.memory_spaces.actions import text_tool, written_calls
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.messages import EXAMPLE_MARK, transcript
from memgym_envs.memory_spaces.model import Tools
from memgym_envs.memory_spaces.status import status_line
from memgym_envs.wrappers.base import Env, MemoryWrapper
from memgym_envs.wrappers.tool_calls import format_advice, task_tools

_LONGEST_NOTE = 80


def describe_tools(tools: Tools, track: Any = None, own: Tools | None = None) -> str:
    """The example is the track's, and uses the policy's `own` tools, which by default are all."""
    own = tools if own is None else own
    shown, reply = worked_example(task_tools(tools), track)
    parts = [reply] if task_tools(own) else []
    if len(task_tools(own)) < len(own):
        note = textwrap.shorten(max(shown.split("\n"), key=len), _LONGEST_NOTE, placeholder="")
        operation = {"op": "append", "path": "notes.md", "text": note}
        parts.insert(0, written_calls([{"memory": operation}], ""))
    example = [
        {"role": "user", "content": f"{EXAMPLE_MARK}\n{shown}{status_line(90, None)}"},
        {"role": "assistant", "content": "\n".join(parts)},
    ]
    lines = ["Tools:", *map(_described, tools), format_advice(tools)]
    lines.append("First comes an example, which is no part of the task.")
    return "\n".join(lines) + f"\n\n{transcript(example)}"


def _described(tool: Mapping[str, Any]) -> str:
    function = tool["function"]
    if function["name"] != "memory":
        return json.dumps(function)
    # Its description has every signature, so its schema would only add tokens.
    return f"memory: each operation as JSON in its own ```memory block. {function['description']}"


def worked_example(tools: Tools, track: Any = None) -> tuple[str, str]:
    """What the world might show, and a reply to it that calls one of the track's tools."""
    label, argument = text_tool(tools)
    given: tuple[str, str] | None = getattr(track, "example", None)
    if argument or not tools:
        shown, command = given or (f"Send this {argument or 'command'}: hello", "hello")
        return shown, written_calls([{"task": command}], label)
    shown, command = given or ("", "")
    if not command.startswith("{"):  # words for the talking tool, or nothing
        functions, talks = [tool["function"] for tool in tools], getattr(track, "talk_tool", None)
        function = next((each for each in functions if each["name"] == talks), functions[0])
        required = function.get("parameters", {}).get("required", ())
        arguments = dict.fromkeys(required, command or "hello")
        command = json.dumps({"name": function["name"], "arguments": arguments}, ensure_ascii=False)
        shown = shown or f"Show the form of a call to {function['name']}."
    return shown, f"<tool_call>{command}</tool_call>"


class ToolsInPrompt(MemoryWrapper):
    """Ends the system message with a description of the tools, for a model that takes no schemas.

    By default a worked example follows, from the track's `example`. The budget counts that text in
    place of the schemas. Spaces, rewards and endings are unchanged.

    Args:
        env: A MemGym environment.
        describe: From the schemas to another text, such as a `LogPlanAgent`'s `instructions`.
    """

    def __init__(self, env: Env, describe: Callable[[Tools], str] | None = None) -> None:
        super().__init__(env, describe=describe)
        self._describe = describe

    def _described(self, tools: Tools) -> str:
        return describe_tools(tools, self._core.track, self.tools)

    def hooks(self) -> Hooks:
        return Hooks(describe_tools=self._describe or self._described)
