"""What a language model is to the rest of the suite. `memgym_envs.models` has the client."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

from memgym_envs.memory_spaces.messages import Message, as_text, attachments, split_thought
from memgym_envs.memory_spaces.protocols import InfrastructureError

Tools = Sequence[Mapping[str, Any]]
T = TypeVar("T")
# A control must reach the model: a cached reply would hide an outage.
IS_CONTROL = ContextVar("is_control", default=False)
# Asks for JSON mode where a server has it. A `Model` need not know of it.
WANTS_JSON = ContextVar("wants_json", default=False)


class ModelError(InfrastructureError):
    """One request failed for good. Its episode is lost, and the run goes on."""

    end_reason = "model_error"
    source = "The model"


class RequestRefused(ModelError, scored=True):
    """The model works, but not on this request. A policy could cause that, so it is scored."""

    end_reason = "model_refused"


class ContextOverflow(RequestRefused):
    """The prompt is longer than the model takes."""


class RateLimited(ModelError):
    """The account's rate is spent, which says nothing of this request."""


class ModelUnavailable(RuntimeError):
    """No request can succeed: a wrong key, name or address, or the spending cap. The run stops."""


def with_control(attempt: Callable[[], T], control: Callable[[], object]) -> T:
    """Tell an outage from a failure that the policy's text caused.

    `control` does the same work with none of that text. If it succeeds between two failures of
    `attempt`, the result is `RequestRefused`. If it fails too, it is a plain `ModelError`.
    """
    try:
        return attempt()
    except RateLimited:
        raise
    except ModelError as failure:
        token = IS_CONTROL.set(True)
        try:
            control()
        except ModelError:
            raise ModelError(str(failure)) from None
        finally:
            IS_CONTROL.reset(token)
        if isinstance(failure, RequestRefused):
            raise
    try:
        return attempt()
    except (RateLimited, RequestRefused):
        raise
    except ModelError as failure:
        raise RequestRefused(str(failure)) from None


class Reply(NamedTuple):
    """A model's answer, the tokens that it took, and whether the length limit cut it off."""

    message: Message  # an assistant message in OpenAI's format
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cut_off: bool = False
    reasoning_tokens: int = 0  # of the completion's

    @property
    def text(self) -> str:
        """Without the reasoning that some models write first."""
        answer = split_thought(as_text(self.message.get("content")))[1]
        return answer.rpartition("</think>")[2].partition("<think>")[0].strip()

    def as_turn(self) -> Message:
        """Its `text` and its attachments, for a conversation with no tools that goes on."""
        return {"role": "assistant", "content": self.text, **attachments(self.message)}


class Model(Protocol):
    """A language model: anything with a `name` and `chat`, which raises `ModelError` on failure."""

    name: str

    def chat(
        self,
        messages: Sequence[Message],
        *,
        role: str = "reasoner",
        tools: Tools = (),
        max_tokens: int | None = None,
    ) -> Reply:
        """`role` says whose tokens these are: reasoner, writer, user, judge or any other word.

        `max_tokens` is the room for the answer. A model that reasons needs more than that.
        """
