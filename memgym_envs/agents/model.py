"""A language model as the reasoner, on any track."""

from collections.abc import Sequence
from typing import Any, cast

from memgym_envs.memory_spaces.message_memory import split_steps
from memgym_envs.memory_spaces.messages import Message, without_attachments
from memgym_envs.memory_spaces.model import (
    ContextOverflow,
    Model,
    ModelError,
    Reply,
    RequestRefused,
    Tools,
    with_control,
)
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.wrappers.base import Core, Env
from memgym_envs.wrappers.chat_actions import reply_action
from memgym_envs.wrappers.tools_in_prompt import describe_tools


def chat_within_window(
    model: Model, messages: Sequence[Message], tools: Tools, role: str = "reasoner"
) -> tuple[Reply, bool]:
    """Halves the history until the model takes it. Also returns whether any was left out."""
    if not tools:  # only native calls need reasoning back, and it is a memory outside the budget
        messages = list(map(without_attachments, messages))
    opening, *steps = split_steps(messages)

    def halving() -> tuple[Reply, bool]:
        kept = len(steps)
        while True:
            prompt = opening + [message for step in steps[len(steps) - kept :] for message in step]
            try:
                return model.chat(prompt, role=role, tools=tools), kept < len(steps)
            except ContextOverflow:
                if kept <= 1:
                    raise
                kept //= 2

    if steps:
        return with_control(halving, lambda: model.chat(opening, role=role, tools=tools))
    try:
        return halving()
    except RequestRefused as refusal:  # the policy has yet to write anything
        raise ModelError(str(refusal)) from None


def with_instructions(messages: Sequence[Message], text: str) -> Sequence[Message]:
    """The text goes at the end of the system message, unless that has it."""
    system, *rest = messages
    if text in system["content"]:
        return messages
    return [system | {"content": "\n\n".join(filter(None, [system["content"], text]))}, *rest]


def acts_in_text(model: Model, text_actions: bool) -> bool:
    return text_actions or not getattr(model, "takes_tools", True)


class ModelReasoner:
    """Turns a language model into an agent. Call it with an observation to get an action.

    It reads both native tool calls and calls written as text. If a prompt is too long for the
    model, it is sent again with half of its history. A failed request raises `ModelError`.

    Args:
        model: Any object with `name` and `chat`, such as `models.load` returns.
        env: The environment whose tools the model may call. It is not changed.
        text_actions: Whether to describe the tools in the prompt, in place of sending their
            schemas. That is always done for a model whose template ignores schemas. The budget
            counts the description only if the environment is wrapped in `ToolsInPrompt`.

    Attributes:
        overflows: The number of prompts that the model found too long.
    """

    def __init__(self, model: Model, env: Env, text_actions: bool = False) -> None:
        self.model, self.name, self.overflows = model, model.name, 0
        self._core = cast(Core, env.unwrapped)
        self._in_text = acts_in_text(model, text_actions)

    def __call__(self, obs: Observation) -> dict[str, Any]:
        core, messages, tools = self._core, obs["messages"], self._core.tools
        if self._in_text and not core.tools_in_prompt:
            messages = with_instructions(messages, describe_tools(tools, core.track))
        sent = () if self._in_text or core.tools_in_prompt else tools
        reply, shortened = chat_within_window(self.model, messages, sent)
        self.overflows += shortened
        return reply_action(reply, tools, core.memory.step + 1, core.track.talk_tool)
