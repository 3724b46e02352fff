"""The body of a request, and the changes to it that a server turns out to need."""

import warnings
from typing import Any

from memgym_envs.memory_spaces.messages import (
    Message,
    attachments,
    well_formed,
    with_example_turns,
)
from memgym_envs.memory_spaces.model import WANTS_JSON
from memgym_envs.models.backend import (
    ChatRequest,
    alternating,
    sent_to,
    with_sound_calls,
    without_system_role,
)
from memgym_envs.models.faults import EndpointFault

_OPTIONAL = ("max_tokens", "temperature", "seed")
# What a server may demand, by its complaint.
_DEMANDS = {
    "alternation": r"must alternate|Unexpected role",
    "no_system": r"System role not supported|Developer instruction is not enabled",
    "signatures": r"missing a thought_signature",
    "reasoning": r"reasoning_content.{0,40}(must be passed back|is missing)",
    "no_effort": r"tools with reasoning_effort are not supported",
    "no_json_mode": r"response.format|json.(mode|object)",
}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # Google's word


class RequestBodies:
    def __init__(self, name: str, provider: str) -> None:
        self._name, self._provider = name, provider
        self._rejected: set[str] = set()  # fields of a request, or of a message
        self._demanded: set[str] = set()

    def of(self, request: ChatRequest) -> dict[str, Any]:
        own = sent_to(self._provider, with_example_turns(request.messages))
        messages = [self._reply(each) if each["role"] == "assistant" else each for each in own]
        if "alternation" in self._demanded:
            messages = alternating(messages)
        if "no_system" in self._demanded:
            messages = without_system_role(messages)
        body: dict[str, Any] = {"model": self._name, "messages": messages}
        body |= {name: getattr(request, name) for name in _OPTIONAL if name not in self._rejected}
        if "max_tokens" in self._rejected:
            body["max_completion_tokens"] = request.max_tokens
        if request.tools:
            body["tools"] = request.tools
            body["reasoning_effort"] = "none" if "no_effort" in self._demanded else None
        # OpenAI refuses JSON mode for a prompt without that word, as our own probes are.
        if WANTS_JSON.get() and "no_json_mode" not in self._demanded and "JSON" in str(messages):
            body["response_format"] = {"type": "json_object"}
        body |= request.fields
        return well_formed({name: value for name, value in body.items() if value is not None})

    def _reply(self, message: Message) -> Message:
        """A reply from a log or another model has none of the attachments that some demand."""
        message = with_sound_calls(message)
        if "reasoning" in self._demanded and not message.get("reasoning_content"):
            message = message | {"reasoning_content": " "}
        if "signatures" in self._demanded and (calls := message.get("tool_calls")):
            message = message | {
                "tool_calls": [{"extra_content": _UNSIGNED} | calls[0], *calls[1:]]
            }
        return {key: value for key, value in message.items() if key not in self._rejected}

    def adapt(self, fault: EndpointFault, request: ChatRequest, sent: dict[str, Any]) -> bool:
        """Learns from a complaint, and tells whether the request has changed by it."""
        if fault.status not in (400, 422, 500):
            return False
        replies = (each for each in sent["messages"] if each["role"] == "assistant")
        optional = {name for name in _OPTIONAL if name in sent}.union(*map(attachments, replies))
        self._rejected |= set(filter(fault.rejects, optional))
        self._demanded |= {name for name, words in _DEMANDS.items() if fault.says(words)}
        body = self.of(request)
        if body.get("temperature") != sent.get("temperature"):
            warnings.warn(f"{self._name} takes no temperature, and uses its own.", stacklevel=2)
        if body.get("reasoning_effort") != sent.get("reasoning_effort"):
            warnings.warn(
                f"{self._name} takes tools only with reasoning_effort=none, so it acts without "
                "reasoning. To keep that, use --text-actions.",
                stacklevel=2,
            )
        return body != sent
