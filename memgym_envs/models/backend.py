"""What the client asks of an endpoint or a local model."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from memgym_envs.memory_spaces.messages import Message, as_text, calls_of
from memgym_envs.memory_spaces.model import Reply, Tools
from memgym_envs.memory_spaces.tokens import estimate_tokens, message_tokens


class ChatRequest(NamedTuple):
    messages: Sequence[Message]
    tools: Tools
    max_tokens: int
    temperature: float | None
    seed: int = 0

    @property
    def prompt_tokens(self) -> int:
        """An estimate."""
        tools = estimate_tokens(json.dumps(self.tools)) if self.tools else 0
        return tools + sum(message_tokens(each, estimate_tokens) for each in self.messages)


class Backend(Protocol):
    name: str
    address: str  # tells apart two models of one name, and holds no secret

    @property
    def takes_tools(self) -> bool: ...

    def complete(self, request: ChatRequest) -> Reply: ...


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Many chat templates refuse two user messages in a row, and a summary makes just that."""
    joined: list[Message] = []
    for message in messages:
        last = joined[-1] if joined else {}
        if last.get("role") in ("user", "tool") and message["role"] == "user":
            joined[-1] = last | {"content": f"{last['content']}\n\n{message['content']}"}
        else:
            joined.append(message)
    return joined


def with_sound_calls(message: Message, as_objects: bool = False) -> Message:
    """Servers refuse a history in which a call's arguments are no JSON object, as cut-off ones are.

    Chat templates want them `as_objects`, where OpenAI's format has text.
    """
    calls = []
    for call in message.get("tool_calls") or ():
        text = call["function"]["arguments"]
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            value = {"malformed": text}
            text = json.dumps(value)
        calls.append(
            call | {"function": call["function"] | {"arguments": value if as_objects else text}}
        )
    return message | {"tool_calls": calls} if calls else message


def calls_as_text(messages: Sequence[Message]) -> list[Message]:
    """For a model that knows no tool calls: they become tags, and their results user messages."""
    plain = []
    for message in messages:
        calls = (
            f'<tool_call>{{"name": {json.dumps(name)}, "arguments": {arguments}}}</tool_call>'
            for name, arguments in calls_of(message)
        )
        content = "\n".join(filter(None, (as_text(message.get("content")), *calls)))
        role = "user" if message["role"] == "tool" else message["role"]
        plain.append({"role": role, "content": content})
    return plain
