"""What the client asks of an endpoint or a local model."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from memgym_envs.memory_spaces.messages import (
    ATTACHED_BY,
    OF_REASONER,
    THOUGHT,
    Message,
    as_text,
    attachments,
    calls_of,
    native_calls,
    split_thought,
    without_attachments,
)
from memgym_envs.memory_spaces.model import Reply, Tools
from memgym_envs.memory_spaces.tokens import estimate_tokens, message_tokens

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", THOUGHT)
_REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning")


class ChatRequest(NamedTuple):
    messages: Sequence[Message]
    tools: Tools
    max_tokens: int
    temperature: float | None
    seed: int = 0
    fields: Mapping[str, Any] = {}

    @property
    def prompt_tokens(self) -> int:
        """An estimate, without attachments."""
        tools = estimate_tokens(json.dumps(self.tools)) if self.tools else 0
        return tools + sum(message_tokens(each, estimate_tokens) for each in self.messages)


Send = Callable[[ChatRequest], Reply]


class Backend(Protocol):
    name: str
    address: str  # tells apart two models of one name, and holds no secret

    @property
    def takes_tools(self) -> bool: ...

    def complete(self, request: ChatRequest) -> Reply: ...


def _parted(content: Any) -> tuple[Any, str]:
    """The reasoning that opens the content, as text or as parts, and the answer."""
    parts = content if isinstance(content, list) else []
    if thought := [p for p in parts if isinstance(p, dict) and p.get("type") in _REASONING_PARTS]:
        return thought, as_text([part for part in parts if part not in thought])
    return split_thought(as_text(content))


def reasoning_in(message: Mapping[str, Any]) -> int:
    """An estimate of the tokens that a reply shows of it."""
    shown = [_parted(message.get("content"))[0], *map(message.get, _REASONING_KEYS)]
    return sum(estimate_tokens(str(each)) for each in shown if each)


def tokens_used(usage: Mapping[str, Any], read: int, written: int) -> tuple[int, int, int]:
    """Of the prompt, of the reply, and of neither. The estimates stand where `usage` has none."""
    read = int(usage.get("prompt_tokens") or read)
    written = int(usage.get("completion_tokens") or written)
    # Gemini counts its reasoning only in the total.
    return read, written, max(int(usage.get("total_tokens") or 0) - read - written, 0)


def received_from(provider: str, raw: Mapping[str, Any]) -> Message:
    """A reply with only the answer in its content. All else is attached, in the provider's name."""
    thought, content = _parted(raw.get("content"))
    calls, attached = native_calls(raw, attached=True), attachments(raw)
    if thought and (content or calls):
        attached[THOUGHT] = thought
    if attached or any(map(attachments, calls)):
        attached[ATTACHED_BY] = provider
    message = {"role": "assistant", "content": content, **attached}
    return message | {"tool_calls": calls} if calls else message


def sent_to(provider: str, messages: Sequence[Message]) -> list[Message]:
    """With this provider's own replies as it gave them, and nothing that another attached."""
    return [
        _as_given(each) if each.get(ATTACHED_BY) == provider else without_attachments(each)
        for each in messages
    ]


def _as_given(message: Message) -> Message:
    given = {k: v for k, v in message.items() if k not in (ATTACHED_BY, OF_REASONER, THOUGHT)}
    thought, text = message.get(THOUGHT, ""), as_text(message.get("content"))
    if isinstance(thought, list):
        return given | {"content": thought + [{"type": "text", "text": text}] * bool(text)}
    return given | {"content": thought + text}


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


def without_system_role(messages: Sequence[Message]) -> list[Message]:
    """For a template that has none, like Gemma 2's: the instructions open the user's message."""
    return alternating([m | {"role": "user"} if m["role"] == "system" else m for m in messages])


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
