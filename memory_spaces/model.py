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
    """A request failed, even after any retries. Its episode is not scored, and the run goes on."""

    end_reason = "model_error"
    source = "The model"


class RequestRefused(ModelError, scored=True):
    """The model works, but refused this request.

    A policy could cause that, so the episode ends as `model_refused` and is scored.
    """

    end_reason = "model_refused"


class ContextOverflow(RequestRefused):
    """The prompt is longer than the model takes."""


class RateLimited(ModelError):
    """The account's rate is spent, which says nothing of this request."""


class ModelUnavailable(RuntimeError):
    """No request can succeed, so the run stops.

    The key, the model's name or the address is wrong, or the spending cap has been reached.
    """


def with_control(attempt: Callable[[], T], control: Callable[[], object]) -> T:
    """Ask a track's own model, and tell an outage from a failure that the policy's text caused.

    Args:
        attempt: A function that makes the request.
        control: A function that does the same work with none of the policy's text. It is called
            only if `attempt` fails.

    Returns:
        What `attempt` returns.

    Raises:
        ModelError: `control` failed too, so the episode is not scored.
        RequestRefused: `control` succeeded between two failures of `attempt`, so the episode is
            scored.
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
    """A model's answer to one request.

    Attributes:
        message: The assistant message in OpenAI's format, with any tool calls.
        prompt_tokens: The tokens in the request.
        completion_tokens: The tokens in the answer.
        cut_off: Whether the length limit ended the answer.
        reasoning_tokens: How many of the completion's tokens were reasoning.
    """

    message: Message
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cut_off: bool = False
    reasoning_tokens: int = 0

    @property
    def text(self) -> str:
        """The text of the answer, without the reasoning that some models write first."""
        answer = split_thought(as_text(self.message.get("content")))[1]
        return answer.rpartition("</think>")[2].partition("<think>")[0].strip()

    def as_turn(self) -> Message:
        """Its `text` and its attachments, for a conversation with no tools that goes on."""
        return {"role": "assistant", "content": self.text, **attachments(self.message)}


class Model(Protocol):
    """A language model. Any object with a `name` and this `chat` method can serve as one."""

    name: str

    def chat(
        self,
        messages: Sequence[Message],
        *,
        role: str = "reasoner",
        tools: Tools = (),
        max_tokens: int | None = None,
    ) -> Reply:
        """Ask the model for one reply.

        Args:
            messages: The prompt, as OpenAI chat messages.
            role: What the tokens are counted under: "reasoner", "writer", "user", "judge" or any
                other word.
            tools: The schemas of the tools that the model may call.
            max_tokens: The most tokens in the answer. A model that reasons needs room beyond that.

        Raises:
            ModelError: The request failed.
        """
