"""The tools as text in the system message."""

import json
from collections.abc import Callable

from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.model import Tools
from memgym_envs.wrappers.base import Env, MemoryWrapper
from memgym_envs.wrappers.tool_calls import format_advice


def describe_tools(tools: Tools) -> str:
    schemas = "\n".join(json.dumps(tool["function"]) for tool in tools)
    return f"Tools:\n{schemas}\n{format_advice(tools)}"


class ToolsInPrompt(MemoryWrapper):
    """Ends the system message with a description of the tools, for a model that takes no schemas.

    The budget counts that text in place of the schemas, and the observation stays the exact
    prompt. Spaces, rewards and endings are unchanged.

    Args:
        env: A MemGym environment.
        describe: From the schemas to the text, such as a `LogPlanAgent`'s `instructions`.
    """

    def __init__(self, env: Env, describe: Callable[[Tools], str] = describe_tools) -> None:
        super().__init__(env, describe=describe)
        self._describe = describe

    def hooks(self) -> Hooks:
        return Hooks(describe_tools=self._describe)
