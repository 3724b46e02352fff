"""A language model as the reasoner, on any track."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from memgym_envs.memory_spaces.message_memory import split_steps
from memgym_envs.memory_spaces.messages import Message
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
from memgym_envs.wrappers.chat_actions import describe_own_tools, reply_action


def chat_within_window(
    model: Model, messages: Sequence[Message], tools: Tools
) -> tuple[Reply, bool]:
    """Halves the history until the model takes it. Also returns whether any was left out."""
    opening, *steps = split_steps(messages)

    def halving() -> tuple[Reply, bool]:
        kept = len(steps)
        while True:
            prompt = opening + [message for step in steps[len(steps) - kept :] for message in step]
            try:
                return model.chat(prompt, tools=tools), kept < len(steps)
            except ContextOverflow:
                if kept <= 1:
                    raise
                kept //= 2

    if steps:
        return with_control(halving, lambda: model.chat(opening, tools=tools))
    try:
        return halving()
    except RequestRefused as refusal:  # the policy has yet to write anything
        raise ModelError(str(refusal)) from None


class ModelReasoner:
    """Make it before `reset`. `overflows` counts the prompts that were too long for the model.

    `text_actions` describes the tools in the prompt in place of sending their schemas. It is the
    default for a local model whose template ignores tools.
    """

    def __init__(self, model: Model, env: Env, text_actions: bool = False) -> None:
        self.model, self.name, self.overflows = model, model.name, 0
        self._core = cast(Core, env.unwrapped)
        if text_actions or not getattr(model, "takes_tools", True):
            self._core.describe_tools = partial(describe_own_tools, self._core)

    def __call__(self, obs: Observation) -> dict[str, Any]:
        tools = self._core.tools
        sent = () if self._core.describe_tools else tools
        reply, shortened = chat_within_window(self.model, obs["messages"], sent)
        self.overflows += shortened
        return reply_action(reply.message, tools, self._core.memory.step + 1)
