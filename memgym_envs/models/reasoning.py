"""Room for reasoning, which providers count against the same limit as the answer."""

import contextlib
import json

from memgym_envs.memory_spaces.messages import THOUGHT
from memgym_envs.memory_spaces.model import ContextOverflow, Reply
from memgym_envs.models.backend import ChatRequest, Send
from memgym_envs.models.faults import LimitTooHigh, LimitTooLow

REASONING_TOKENS = 16_384
GREETING = [{"role": "user", "content": "This is a test of the connection. Reply with one word."}]
_GREETING_TOKENS = 1024
_LEAST_ROOM = 512


class ReasoningRoom:
    """Adds `tokens` to a request's limit, once the model has been seen to reason.

    A server that `hides_template` may open each reply with `<think>` and pass on only what follows.
    Reasoning that is cut off then looks like an answer, and only a whole reply tells them apart.
    """

    def __init__(self, tokens: int, hides_template: bool) -> None:
        self._tokens, self._hides_template = tokens, hides_template
        # Both are by the request's fields, which may turn reasoning on or off.
        self._reasons: set[str] = set()
        self._starts_in_thought: dict[str, bool] = {}

    def complete(self, send: Send, request: ChatRequest) -> Reply:
        mode = json.dumps(request.fields, sort_keys=True)
        if mode not in self._reasons:
            try:
                reply = self._read(send, request, mode, send(request))
                if not (reply.cut_off and mode in self._reasons and self._tokens):
                    return reply
            except LimitTooLow:
                self._reasons.add(mode)
        return self._read(send, request, mode, self._with_room(send, request))

    def _with_room(self, send: Send, request: ChatRequest) -> Reply:
        """The room gives way to the prompt, where the model's window does not hold both."""
        room = self._tokens
        too_much: Exception | None = None  # the real cause, if the room then gets too small
        while True:
            try:
                return send(request._replace(max_tokens=request.max_tokens + room))
            except LimitTooLow as too_little:
                raise too_much or too_little from None
            except (ContextOverflow, LimitTooHigh) as error:
                if not room:
                    raise
                room, too_much = room // 2 if room > _LEAST_ROOM else 0, error

    def _read(self, send: Send, request: ChatRequest, mode: str, reply: Reply) -> Reply:
        self._learn(reply, mode)
        is_doubtful = reply.cut_off and not reply.reasoning_tokens and self._hides_template
        if is_doubtful and mode not in self._starts_in_thought:
            probe = request._replace(messages=GREETING, tools=(), max_tokens=_GREETING_TOKENS)
            # It is too small to reason, or its server keeps the reasoning apart.
            with contextlib.suppress(ContextOverflow, LimitTooHigh, LimitTooLow):
                self._learn(send(probe), mode)
            self._starts_in_thought.setdefault(mode, False)
        if is_doubtful and self._starts_in_thought[mode]:
            message = {"role": "assistant", "content": ""}
            return reply._replace(message=message, reasoning_tokens=reply.completion_tokens)
        return reply

    def _learn(self, reply: Reply, mode: str) -> None:
        if reply.reasoning_tokens:
            self._reasons.add(mode)
        thought = reply.message.get(THOUGHT)
        if isinstance(thought, str) and "</think>" in thought and "<think>" not in thought:
            self._starts_in_thought[mode] = True
        elif not reply.cut_off:
            self._starts_in_thought.setdefault(mode, False)
