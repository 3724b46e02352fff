"""Noticing a server that cuts a long prompt and does not say so, as Ollama does."""

import warnings

from memgym_envs.memory_spaces.messages import as_text
from memgym_envs.memory_spaces.model import ContextOverflow, ModelError, Reply
from memgym_envs.models.backend import ChatRequest, Send
from memgym_envs.models.faults import LimitTooLow

_SMALLEST_WINDOW = 2000
_TOLERANCE = 0.9  # of the count that earlier prompts lead us to expect
_FILLER_WORDS = 32
_ADVICE = "Raise its context length, which for Ollama is OLLAMA_CONTEXT_LENGTH."


class WindowWatch:
    """A low count of the prompt's tokens may come from the tokenizer. So the prompt is sent again
    with words added at its start: if the count does not rise, the start is not being read."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._rate = 1.1  # the server's tokens for each estimated one
        self._most_read = 0
        self._has_tested = self._cuts = False

    def check(self, send: Send, request: ChatRequest, reply: Reply) -> None:
        """Raises `ContextOverflow` if the reply is to a prompt that was cut."""
        sent, read = request.prompt_tokens, reply.prompt_tokens
        self._most_read = max(self._most_read, read)
        if sent <= _SMALLEST_WINDOW:
            if _SMALLEST_WINDOW // 2 < read < _SMALLEST_WINDOW and not self._has_tested:
                self._rate = read / sent
        elif self._most_read < _SMALLEST_WINDOW // 2:  # no window explains it
            warnings.warn(
                f"{self._name} counts under half the tokens that it was sent. Its server may be "
                f"cutting prompts silently. {_ADVICE}",
                stacklevel=2,
            )
        elif read < _TOLERANCE * self._rate * sent and self._rate * sent > self._most_read:
            self._has_tested = True
            if self._cuts or _ignores_start(send, request, read):
                self._cuts = True
                problem = f"The server of {self._name} cuts long prompts silently. {_ADVICE}"
                warnings.warn(problem, stacklevel=2)
                raise ContextOverflow(problem)
            self._rate = read / sent


def _ignores_start(send: Send, request: ChatRequest, read: int) -> bool:
    messages = list(request.messages)
    first = next((n for n, each in enumerate(messages) if each["role"] != "system"), 0)
    text = "and " * _FILLER_WORDS + as_text(messages[first].get("content"))
    messages[first] = messages[first] | {"content": text}
    try:
        again = send(request._replace(messages=messages, max_tokens=16))
    except (ModelError, LimitTooLow):  # a server that complains is not silent
        return False
    return again.prompt_tokens < read + _FILLER_WORDS // 4
