"""LangChain's `SummarizationMiddleware` as a strategy. Its model is ours."""

import importlib.metadata
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.messages import Message, calls_of
from memgym_envs.memory_spaces.model import RequestRefused
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.base import check_share, oldest
from memgym_envs.memory_spaces.strategies.extraction import fitted, passages, plain
from memgym_envs.memory_spaces.strategies.summaries import Summary
from memgym_envs.utils.imports import require


@dataclass
class LangChainSummary(Summary):
    """When the context is full, LangChain's middleware summarises all but the newest steps.

    As in a LangChain agent, it reads its own last summary and what has come since.

    Args:
        share: The most of the room that the summary takes. A longer one is cut at a line.
        keep: The share of the room whose newest steps stay whole.
        trim: The middleware's `trim_tokens_to_summarize`: it reads only this many of the last.
        model: Answers the middleware's requests. It is needed.
    """

    share: float = 0.4
    keep: float = 0.25
    trim: int | None = 4000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_share(self.keep)
        require("langchain.agents.middleware", "langchain")
        if self.model is None:
            raise ValueError(
                "The strategy langchain needs a model to write its summaries. Give --writer or "
                "model=, or use summary, which works without one."
            )

    @property
    def library(self) -> str:
        return f"langchain {importlib.metadata.version('langchain')}"

    def _old(self, view: View, excess: int) -> list[Block]:
        old = [block for block in view.steps if not block.pinned]
        left = int((view.limit - view.fixed) * self.keep) - view.newest.tokens
        while old and (left := left - old[-1].tokens) >= 0:
            old.pop()
        return max(old, oldest(view, excess), key=len)

    def _write(self, view: View, blocks: Sequence[Block], tokens: int) -> str:
        from langchain.agents.middleware import SummarizationMiddleware
        from langchain_core.messages import convert_to_messages
        from langgraph.runtime import Runtime
        from langsmith import tracing_context

        from memgym_envs.memory_spaces.strategies.libraries.langchain_model import LangChainModel

        # In an agent the task is the first message, until the first summary takes its place.
        task = [] if blocks[0].kind == "summary" else [{"role": "user", "content": view.task}]
        old = [*task, *(message for block in blocks for message in block.messages)]
        messages = convert_to_messages([*map(_converted, old), ("user", "The steps that stay.")])
        middleware: SummarizationMiddleware[Any, Any] = SummarizationMiddleware(
            writer := LangChainModel(model=self.model),
            trigger=("messages", 1),
            keep=("messages", 1),
            trim_tokens_to_summarize=self.trim,
        )
        state: Any = {"messages": messages}
        try:
            with tracing_context(enabled=False):  # whatever LANGSMITH_TRACING says
                update = middleware.before_model(state, Runtime())
        except RequestRefused:
            update = None
        text = update["messages"][1].text if update else ""
        # The library adds a heading, and writes an apology where it trimmed all the messages away.
        self.writer_fallbacks += not (writer.requests and text.partition("\n\n")[2])
        lines = (piece for line in text.split("\n") for piece in passages(line, 400))
        return fitted(lines, tokens, view.count)


def _converted(message: Message) -> Message:
    """LangChain refuses a call whose arguments are no JSON object, so that one goes as text."""
    calls = []
    for call, (name, text) in zip(message.get("tool_calls", ()), calls_of(message), strict=True):
        try:
            arguments = json.loads(text)
        except (ValueError, RecursionError):
            arguments = None
        arguments = arguments if isinstance(arguments, dict) else {"text": text}
        calls.append({"type": "tool_call", "id": call["id"], "name": name, "args": arguments})
    own = {"tool_calls": calls} if calls else {}
    own |= {"tool_call_id": message.get("tool_call_id", "")} if message["role"] == "tool" else {}
    return {"role": message["role"], "content": plain(message["content"]), **own}
