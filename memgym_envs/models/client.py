"""The client: a cache, a meter and second tries, around an endpoint or a local model."""

import copy
import hashlib
import json
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from memgym_envs.memory_spaces.messages import Message, well_formed
from memgym_envs.memory_spaces.model import IS_CONTROL, Reply, Tools
from memgym_envs.models.backend import Backend, ChatRequest
from memgym_envs.models.cache import Cache
from memgym_envs.models.endpoint import Endpoint
from memgym_envs.models.local import LocalModel
from memgym_envs.models.spending import Spending
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.json_files import StrPath

TRIES_WHEN_EMPTY = 3
_counting = threading.Lock()


class Client:
    """A chat model with a reply cache, usage counts and a spending cap. Threads can share it.

    `load` makes one from a model's name. `chat` gives one reply, `chat_all` several in parallel,
    and `branch` the same model with samples of its own.

    Args:
        backend: The endpoint or the local model that answers.
        temperature: None leaves it to the model.
        max_tokens: The longest reply, unless a call says otherwise.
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
        cache: StrPath | None = None,
        cap: int | Spending | None = None,
    ) -> None:
        self.name, self.temperature, self.max_tokens = backend.name, temperature, max_tokens
        self.spending = cap if isinstance(cap, Spending) else Spending(cap)
        self.usage: dict[str, Counter[str]] = defaultdict(Counter)
        self.tries_when_empty = TRIES_WHEN_EMPTY
        self._backend = backend
        self._cache = None if cache is None else Cache(Path(cache))
        self._branch: tuple[object, ...] = ()
        self._meters = [self.usage]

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
        }

    def branch(self, *labels: object) -> "Client":
        """The same model with samples of its own, as each trial needs. Its usage also adds here."""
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
        """An empty reply is asked for again, and returned as it is if it stays empty."""
        request = ChatRequest(messages, tools, max_tokens or self.max_tokens, self.temperature)
        for attempt in range(self.tries_when_empty):
            reply = self._complete(request, attempt)
            reply = reply._replace(message=well_formed(reply.message))
            empty = not reply.text and not reply.message.get("tool_calls")
            self._count(role, reply, empty)
            if not empty:
                break
            if reply.cut_off:  # the model's reasoning took all the room
                request = request._replace(max_tokens=2 * request.max_tokens)
        return reply

    def chat_all(
        self, prompts: Iterable[Sequence[Message]], *, workers: int = 8, **options: Any
    ) -> list[Reply]:
        """`chat` for each prompt, several at once. The replies keep the prompts' order."""
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(lambda messages: self.chat(messages, **options), prompts))

    def _complete(self, request: ChatRequest, attempt: int) -> Reply:
        asked = [self.name, self._backend.address, self._branch, attempt, request]
        key = hashlib.sha256(json.dumps(asked, sort_keys=True, default=str).encode()).hexdigest()
        if self._cache and not IS_CONTROL.get() and (cached := self._cache.get(key)):
            return cached
        with self.spending.holding(request.prompt_tokens + request.max_tokens):
            reply = self._backend.complete(request._replace(seed=int(key[:7], 16)))
            self.spending.add(reply.prompt_tokens + reply.completion_tokens)
        if self._cache and not IS_CONTROL.get():
            self._cache.put(key, reply)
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
        max_tokens: The longest reply, unless a call says otherwise.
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
    return Client(backend, temperature=temperature, max_tokens=max_tokens, cache=cache, cap=cap)
