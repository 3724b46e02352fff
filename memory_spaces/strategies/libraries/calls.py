"""A library's requests, sent through our model so that they are counted, cached and capped."""

from collections.abc import Sequence

from memgym_envs.memory_spaces.messages import Message
from memgym_envs.memory_spaces.model import Model, Reply, with_control

_CONTROL = [{"role": "user", "content": "Say that you are ready."}]


def controlled(model: Model, messages: Sequence[Message], max_tokens: int | None = None) -> Reply:
    """Raises `RequestRefused` if the request's text is at fault, and not the model."""
    return with_control(
        lambda: model.chat(messages, role="writer", max_tokens=max_tokens),
        lambda: model.chat(_CONTROL, role="writer", max_tokens=max_tokens),
    )
