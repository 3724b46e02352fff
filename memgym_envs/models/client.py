"""The client: a cache, a meter and second tries, around an endpoint or a local model."""

import copy
import hashlib
import json
import re
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from memgym_envs.memory_spaces.messages import Message, well_formed
from memgym_envs.memory_spaces.model import IS_CONTROL, Reply, Tools
from memgym_envs.models import trial
from memgym_envs.models.backend import Backend, ChatRequest, reasoning_in
from memgym_envs.models.cache import Cache
from memgym_envs.models.endpoint import Endpoint
from memgym_envs.models.fields import LIMITS, checked_fields, fields_for
from memgym_envs.models.local import LocalModel
from memgym_envs.models.reasoning import REASONING_TOKENS, ReasoningRoom
from memgym_envs.models.spending import Spending
from memgym_envs.models.window import WindowWatch
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.json_files import StrPath

TRIES_WHEN_EMPTY = 3
_CHECK_TOKENS = 256
_counting = threading.Lock()


class Client:
    """A chat model with a reply cache, usage counts and a spending cap. Threads can share it.

    `load` makes one from a model's name. `chat` gives one reply, `chat_all` several in parallel,
    `branch` the same model with samples of its own, and `check` tries it before a run.

    Args:
        backend: The endpoint or the local model that answers.
        temperature: None leaves it to the model.
        max_tokens: The longest answer, unless a call says otherwise.
        reasoning_tokens: More room for a model that reasons before it answers.
        fields: More fields of each request, by `NAME`, or by `ROLE:NAME` for one role.
        cache: A folder in which replies are kept, by model, request and branch.
        cap: The most tokens to spend, or a `Spending` that several clients share.

    Attributes:
        usage: For each role, the `calls`, `prompt_tokens` and `completion_tokens`, and the replies
            that were `empty` or `cut_off`. It includes cached replies, so that a cost does not
            depend on earlier runs.
        spending: Its `tokens` leave cached replies out.
    """

    def __init__(
        self,
        backend: Backend,
        *,
        temperature: float | None = None,
        max_tokens: int = 1024,
        reasoning_tokens: int = REASONING_TOKENS,
        fields: Mapping[str, Any] | None = None,
        cache: StrPath | None = None,
        cap: int | Spending | None = None,
    ) -> None:
        if reasoning_tokens < 0:
            raise ValueError(f"reasoning_tokens must be at least 0, not {reasoning_tokens}.")
        self._reasoning_tokens, self._fields = reasoning_tokens, checked_fields(fields or {})
        self.name, self.temperature, self.max_tokens = backend.name, temperature, max_tokens
        self.spending = cap if isinstance(cap, Spending) else Spending(cap)
        self.usage: dict[str, Counter[str]] = defaultdict(Counter)
        self.tries_when_empty = TRIES_WHEN_EMPTY
        self._backend = backend
        self._cache = None if cache is None else Cache(Path(cache))
        self._branch: tuple[object, ...] = ()
        self._meters = [self.usage]
        self._is_remote = getattr(backend, "is_remote", False)
        self._room = ReasoningRoom(reasoning_tokens, hides_template=self._is_remote)
        self._window = WindowWatch(self.name)
        self._passed: set[str] = set()  # checks

    @property
    def takes_tools(self) -> bool:
        return self._backend.takes_tools

    def settings(self) -> dict[str, Any]:
        """What decides the replies. It holds no key."""
        return {
            "name": self.name,
            "address": self._backend.address,
            "temperature": self.temperature,
            "max_tokens": self.max_tokens,
            **self._beyond_defaults(self._fields),
        }

    def _beyond_defaults(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults are left out of settings and keys, so that stored ones hold."""
        is_set = self._reasoning_tokens != REASONING_TOKENS
        room = {"reasoning_tokens": self._reasoning_tokens} if is_set else {}
        return room | ({"fields": dict(fields)} if fields else {})

    def branch(self, *labels: object) -> "Client":
        """Return the same model with samples of its own, as each trial of a task needs.

        The `labels` name the branch in the cache. Its usage is also added to this client's.
        """
        branch = copy.copy(self)
        branch._branch, branch.usage = (*self._branch, *labels), defaultdict(Counter)
        branch._meters = [*self._meters, branch.usage]
        return branch

    def chat(
        self,
        messages: Sequence[Message],
        *,
        role: str = "reasoner",
        tools: Tools = (),
        max_tokens: int | None = None,
    ) -> Reply:
        """Ask the model for one reply. The arguments are those of `Model.chat`.

        If the reply is empty, the request is sent again. A reply that stays empty is returned.
        """
        request = self._request(messages, role, tools, max_tokens or self.max_tokens)
        for attempt in range(self.tries_when_empty):
            reply = self._complete(request, attempt)
            reply = reply._replace(message=well_formed(reply.message))
            empty = not reply.text and not reply.message.get("tool_calls")
            self._count(role, reply, empty)
            if not empty:
                break
            if reply.cut_off and reply.reasoning_tokens and attempt:  # each try is costly
                warnings.warn(
                    f"{self.name} reasoned until it was cut off, and gave no answer. Raise "
                    "--reasoning-tokens, or lower its effort with --field.",
                    stacklevel=2,
                )
                break
        return reply

    def chat_all(
        self, prompts: Iterable[Sequence[Message]], *, workers: int = 8, **options: Any
    ) -> list[Reply]:
        """Call `chat` for each prompt, `workers` at a time. The replies keep the prompts' order."""
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(lambda messages: self.chat(messages, **options), prompts))

    def check(self, role: str = "reasoner", tools: bool = True) -> None:
        """Try an endpoint before a run.

        The check counts against the cap, but not in `usage`. A pass is kept in the cache.

        Args:
            role: The role whose request fields are sent.
            tools: Whether to make a request with a tool and another after the tool's result.
                Otherwise it makes one plain request.

        Raises:
            ModelUnavailable: The endpoint cannot serve this role. The message gives the cause.
        """
        limit = min(self.max_tokens, _CHECK_TOKENS)
        key = self._key("check", tools, request=self._request([], role, (), limit))
        if not self._is_remote or key in self._passed or (self._cache and self._cache.get(key)):
            return

        # On a copy, so that a failure of the run's own first request still stops the run.
        apart = copy.copy(self)
        apart._backend = copy.copy(self._backend)

        def ask(messages: Sequence[Message], schemas: Tools) -> Reply:
            return self._room.complete(apart._send, self._request(messages, role, schemas, limit))

        (trial.try_tools if tools else trial.try_answering)(self.name, role, ask)
        self._passed.add(key)
        if self._cache:
            self._cache.put(key, Reply({"role": "assistant", "content": "passed"}))

    def _request(
        self, messages: Sequence[Message], role: str, tools: Tools, max_tokens: int
    ) -> ChatRequest:
        fields = fields_for(role, self._fields)
        for name in LIMITS:
            max_tokens = fields.pop(name, max_tokens)
        temperature = fields.pop("temperature", self.temperature)
        return ChatRequest(messages, tools, max_tokens, temperature, fields=fields)

    def _key(self, *labels: object, request: ChatRequest) -> str:
        more = filter(None, [self._beyond_defaults(request.fields)])
        asked = [self.name, self._backend.address, *labels, request[:-1], *more]
        return hashlib.sha256(json.dumps(asked, sort_keys=True, default=str).encode()).hexdigest()

    def _complete(self, request: ChatRequest, attempt: int) -> Reply:
        key = self._key(self._branch, attempt, request=request)
        if self._cache and not IS_CONTROL.get() and (cached := self._cache.get(key)):
            return cached
        reply = self._room.complete(self._send, request._replace(seed=int(key[:7], 16)))
        if self._is_remote:
            self._window.check(self._send, request, reply)
        if self._cache and not IS_CONTROL.get():
            self._cache.put(key, reply)
        return reply

    def _send(self, request: ChatRequest) -> Reply:
        replies = (each for each in request.messages if each["role"] == "assistant")
        most = request.prompt_tokens + sum(map(reasoning_in, replies)) + request.max_tokens
        with self.spending.holding(most):
            reply = self._backend.complete(request)
            self.spending.add(reply.prompt_tokens + reply.completion_tokens)
        return reply

    def _count(self, role: str, reply: Reply, empty: bool) -> None:
        with _counting:
            for meter in self._meters:
                meter[role].update(
                    calls=1,
                    prompt_tokens=reply.prompt_tokens,
                    completion_tokens=reply.completion_tokens,
                    empty=int(empty),
                    cut_off=int(reply.cut_off),
                )

    def __deepcopy__(self, memo: object) -> "Client":
        return self  # a snapshot of whatever holds a model shares that model


def load(
    model: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    retries: int = 6,
    timeout: float = 600.0,
    temperature: float | None = None,
    max_tokens: int = 1024,
    reasoning_tokens: int = REASONING_TOKENS,
    fields: Mapping[str, Any] | None = None,
    cache: StrPath | None = None,
    cap: int | Spending | None = None,
) -> Client:
    """Make a `Client` for a chat model at an OpenAI-compatible endpoint, or in this process.

    Args:
        model: `NAME` or `NAME@URL` at an endpoint, or `hf:ID` or `hf:FOLDER` for transformers.
        base_url: The endpoint, where `model` names none. By default `OPENAI_BASE_URL`, or OpenAI.
        api_key: By default, the variable `X_API_KEY` whose `X_BASE_URL` or provider is that
            endpoint. No other key is sent.
        retries: Further tries after a rate limit, a server error, a timeout or a lost connection.
        timeout: Seconds for one request to an endpoint.
        temperature: None leaves it to the model.
        max_tokens: The longest answer, unless a call says otherwise.
        reasoning_tokens: More room for a model that reasons before it answers.
        fields: More fields of each request, such as `{"top_p": 0.9, "judge:reasoning_effort":
            "low"}`. Dots in a name make an object, and None leaves a field out.
        cache: A folder in which replies are kept. By default none are.
        cap: The most tokens to spend, or a `Spending` that several clients share.
    """
    backend: Backend
    if model[:3].lower() == "hf:":
        if redacted(model) != model:
            raise ValueError("After hf: comes a Hub id or a folder. A Hub token goes in HF_TOKEN.")
        backend = LocalModel(model[3:])
    else:
        name, *url = re.split(r"(?i)@(?=https?://)", model.strip(), maxsplit=1)
        backend = Endpoint(name, url[0] if url else base_url, api_key, retries, timeout)
    return Client(
        backend,
        temperature=temperature,
        max_tokens=max_tokens,
        reasoning_tokens=reasoning_tokens,
        fields=fields,
        cache=cache,
        cap=cap,
    )
