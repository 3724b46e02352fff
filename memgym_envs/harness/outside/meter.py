"""An agent's endpoint in one episode: it holds requests to the budget, and counts and caps them."""

import contextlib
import functools
import hashlib
import json
import secrets
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from memgym_envs.harness.logs.fields import Misfit, listed
from memgym_envs.harness.logs.parts import read_call
from memgym_envs.harness.outside.relay import (
    NETWORK_ERRORS,
    HttpRequest,
    HttpResponse,
    Relay,
    error_response,
    forward,
)
from memgym_envs.harness.outside.replies import CHAT, json_object, whole_reply
from memgym_envs.memory_spaces.memory import BudgetTooSmall
from memgym_envs.memory_spaces.message_memory import MessageMemory
from memgym_envs.memory_spaces.messages import Message, as_text, text_of
from memgym_envs.memory_spaces.model import (
    ModelError,
    ModelUnavailable,
    RateLimited,
    Reply,
    with_control,
)
from memgym_envs.memory_spaces.tokens import Count, message_tokens
from memgym_envs.models import Client, keys
from memgym_envs.models.backend import reasoning_in, tokens_used
from memgym_envs.track import ReplayDiverged
from memgym_envs.utils.credentials import HIDDEN

MOST_REQUESTS = 500  # between two actions
_EMBEDDINGS = "/embeddings"
_ROLES = {"developer": "system", "function": "tool"}
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, Misfit)
_REFUSED = (400, 413, 422)  # the request's own fault, unlike any other failure


class AgentFailed(ModelError, scored=True):
    """The agent raised an exception, went on without acting, or broke the budget."""

    end_reason = "agent_failed"


class ModelCall(NamedTuple):
    """One answered request. One for embeddings has no messages."""

    model: str
    own: list[Message]  # as the agent sent them
    shown: list[Message]  # as the model got them
    tool_tokens: int
    reply: Reply


def _plain(raw: Any) -> Message:
    role = _ROLES.get(raw["role"], raw["role"])
    message = {"role": role, "content": as_text(raw.get("content"))}
    if role == "tool":
        message["tool_call_id"] = as_text(raw.get("tool_call_id"))
    calls = list(map(read_call, listed(raw.get("tool_calls") or raw.get("function_call"))))
    return message | {"tool_calls": calls} if calls else message


def endpoint_of(model: Client | None) -> Client:
    if model is None or "://" not in model.settings()["address"]:
        raise ValueError("An agent of your own needs a model at an endpoint: --model NAME@URL.")
    return model


class MeteredEndpoint:
    """It serves at `url` until it is closed. `interrupt` is given what ends the agent's turn."""

    def __init__(
        self, model: Client, limit: int, count: Count, interrupt: Callable[[Exception], None]
    ) -> None:
        self._model, self._limit, self._interrupt = model, limit, interrupt
        self.count = functools.lru_cache(1 << 14)(count)  # each request repeats the last
        self._address: str = model.settings()["address"]
        self._key = keys.key_for(self._address)
        self._calls: list[ModelCall] = []
        self._requests = 0
        self._failed: dict[bytes, HttpRequest] = {}  # and not answered since
        self.answers: list[tuple[bytes, HttpResponse]] = []
        self._replayed: dict[bytes, deque[HttpResponse]] | None = None
        # Whoever can reach this endpoint spends the key, so its path is a secret.
        self._prefix, self._relay = f"/{secrets.token_hex(16)}/v1", Relay(self._answer)
        self.url = self._relay.url + self._prefix
        threading.Thread(target=self._relay.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self._relay.shutdown()
        self._relay.server_close()

    def take_calls(self) -> list[ModelCall]:
        """Those since the last time."""
        calls, self._calls, self._requests = self._calls, [], 0
        return calls

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        """Within it a request gets the answer that it had before, and costs nothing."""
        self._replayed = defaultdict(deque)
        for digest, response in self.answers:
            self._replayed[digest].append(response)
        try:
            yield
        finally:
            self._replayed = None

    def check_outage(self) -> None:
        """Raises if the server failed on a request for good, so that the agent went without."""
        if not self._failed:
            return
        request, hello = next(iter(self._failed.values())), [{"role": "user", "content": "Hello."}]

        def attempt() -> None:
            if (response := self._send(request)[0]).status != 200:
                kind = RateLimited if response.status == 429 else ModelError
                raise kind(self._problem(response))

        with_control(attempt, lambda: self._model.chat(hello, max_tokens=16))
        raise ModelError(f"{self._address} failed for a time, and the agent gave a request up.")

    def _problem(self, response: HttpResponse) -> str:
        said = b"".join(response.chunks).decode(errors="replace")[:400]
        return f"{self._address} answered the agent with status {response.status}: {said}"

    def _answer(self, request: HttpRequest) -> HttpResponse:
        if not secrets.compare_digest(
            request.path[: len(self._prefix)].encode(), self._prefix.encode()
        ):
            return error_response(404, "Use the whole of task.base_url.")
        try:
            return self._metered(request._replace(path=request.path.removeprefix(self._prefix)))
        except Exception as error:  # it must not be lost in the agent's retries
            self._interrupt(error)
            return error_response(403, str(error))

    def _metered(self, request: HttpRequest) -> HttpResponse:
        route = request.path.partition("?")[0]
        if request.method == "GET" and route.startswith("/models"):
            return self._forward(request)
        if request.method != "POST" or route not in (CHAT, _EMBEDDINGS):
            raise ValueError(
                f"The agent asked for {route}. In a comparison it may use only {CHAT} and "
                f"{_EMBEDDINGS}, so set its client to the Chat Completions API."
            )
        digest = hashlib.sha256(route.encode() + request.body).digest()
        if (replayed := self._replayed) is not None:
            if not replayed[digest]:
                raise ReplayDiverged("it sent another request")
            return replayed[digest].popleft()
        self._requests += 1
        if self._requests > MOST_REQUESTS:
            raise AgentFailed(f"The agent sent over {MOST_REQUESTS} requests without acting.")
        response, call = self._send(request)
        self._calls += [call] if call else []
        if response.status in (401, 402, 404):
            advice = f"{keys.advice(self._address)}, and the names of the agent's models."
            raise ModelUnavailable(f"{self._problem(response)}\n{advice}")
        if response.status in (200, *_REFUSED):
            self._failed.pop(digest, None)
            self.answers.append((digest, response))
        else:
            self._failed[digest] = request
        return response

    def _send(self, request: HttpRequest) -> tuple[HttpResponse, ModelCall | None]:
        body, is_chat = json_object(request.body) or {}, request.path.startswith(CHAT)
        try:
            own = shown = list(map(_plain, body["messages"])) if is_chat else []
            longest = int(body.get("max_completion_tokens") or body.get("max_tokens") or 0)
            longest = (longest or self._model.max_tokens) * int(body.get("n") or 1) * is_chat
        except _MALFORMED:
            return error_response(400, "That is no request for a chat completion."), None
        tools = body.get("tools") or body.get("functions")
        tool_tokens = self.count(json.dumps(tools)) if tools else 0
        room = self._limit - tool_tokens
        # One with no turns to leave out goes whole. It may be a summariser's, which has no budget.
        if self._size(own) > room and (kept := self._fitted(body["messages"], room)):
            shown = list(map(_plain, kept))
            request = request._replace(body=json.dumps(body | {"messages": kept}).encode())
        tokens = self._size(shown) + tool_tokens + self.count(as_text(body.get("input")))
        with self._model.spending.holding(tokens + longest):
            if (response := self._forward(request)).status != 200:
                return response, None
            if (reply := self._reply(response, tokens, is_chat)) is None:
                self._model.spending.add(tokens)  # the server read the prompt all the same
                return error_response(502, self._problem(response)), None
            self._model.spending.add(reply.prompt_tokens + reply.completion_tokens)
        return response, ModelCall(as_text(body.get("model")), own, shown, tool_tokens, reply)

    def _size(self, messages: Sequence[Message]) -> int:
        return sum(message_tokens(each, self.count) for each in messages)

    def _fitted(self, messages: list[Any], room: int) -> list[Any]:
        """As overflow would leave them, or nothing if their opening is too large."""
        try:
            return MessageMemory("none", room, tokenizer=self.count)(messages)
        except BudgetTooSmall:
            return []

    def _forward(self, request: HttpRequest) -> HttpResponse:
        """With the key that is meant for that server, whatever the agent's client has picked up."""
        names = request.headers.keys() & {"accept", "content-type", "user-agent"}
        headers = {name: request.headers[name] for name in names}
        headers["authorization"] = f"Bearer {self._key or 'none'}"
        response = forward(self._address, request._replace(headers=headers))
        try:
            data = b"".join(response.chunks)
        except NETWORK_ERRORS as error:
            return error_response(502, f"The reply of {self._address} broke off: {error}")
        if self._key and response.status != 200:
            data = data.replace(self._key.encode(), HIDDEN.encode())
        return response._replace(chunks=[data])

    def _reply(self, response: HttpResponse, estimate: int, is_chat: bool) -> Reply | None:
        body: Any = whole_reply(CHAT, b"".join(response.chunks), response.is_stream)
        try:
            usage, choice = body.get("usage") or {}, body["choices"][0] if is_chat else {}
            message = _plain(choice.get("message", {}) | {"role": "assistant"})
            shown = self.count(text_of(message)) + reasoning_in(choice.get("message", {}))
            read, written, unlisted = tokens_used(usage, estimate, shown)
            written += unlisted
            return Reply(message, read, written, choice.get("finish_reason") == "length")
        except _MALFORMED:
            return None
