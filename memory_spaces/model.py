"""What a language model is to the rest of the suite. `memgym_envs.models` has the client."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from memgym_envs.memory_spaces.messages import Message

Tools = Sequence[Mapping[str, Any]]


class ModelError(RuntimeError):
    """One request failed for good. Its episode is lost, and the run goes on."""


class ContextOverflow(ModelError):
    """The prompt is longer than the model takes."""


class ModelUnavailable(RuntimeError):
    """No request can succeed: a wrong key, name or address, or the spending cap. The run stops."""


class Reply(NamedTuple):
    message: Message  # an assistant message in OpenAI's format
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cut_off: bool = False

    @property
    def text(self) -> str:
        """Without the reasoning that some models write first."""
        answer = str(self.message.get("content") or "").rpartition("</think>")[2]
        return answer.partition("<think>")[0].strip()


class Model(Protocol):
    name: str

    def chat(
        self,
        messages: Sequence[Message],
        *,
        role: str = "reasoner",
        tools: Tools = (),
        max_tokens: int | None = None,
    ) -> Reply:
        """`role` says whose tokens these are: reasoner, writer, user, judge or any other word."""
