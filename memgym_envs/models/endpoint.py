"""A model behind an OpenAI-compatible endpoint. The `openai` package retries, with backoff."""

import base64
import contextlib
import os
import re
import warnings
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from memgym_envs.memory_spaces.messages import (
    Message,
    as_text,
    native_calls,
    text_of,
    well_formed,
    with_example_turns,
)
from memgym_envs.memory_spaces.model import (
    ContextOverflow,
    ModelError,
    ModelUnavailable,
    RateLimited,
    Reply,
    RequestRefused,
)
from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.models import keys
from memgym_envs.models.backend import ChatRequest, alternating, with_sound_calls
from memgym_envs.utils.credentials import HIDDEN
from memgym_envs.utils.imports import require

_OPENAI = f"{keys.OPENAI}/v1"
# As OpenAI, Anthropic, Gemini, Bedrock, vLLM, SGLang, TGI and llama.cpp each put it.
_OVERFLOW = re.compile(
    r"context.(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|max.model.len|maximum model length|input token count|`inputs` tokens",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"unsupported|not support|unrecognized|unknown|unexpected|not permitted|deprecated",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"filter|moderat|flagged|(content|usage).polic", re.IGNORECASE)
_OPTIONAL = ("max_tokens", "temperature", "seed")


def _checked_url(name: str, url: str) -> SplitResult:
    """No complaint quotes the name or the URL, in which a password may stand anywhere."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url.strip())
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        is_split_early = "@" in parts.fragment + parts.query or re.search(r"[^/]@", parts.path)
        if name and is_url and not is_split_early and not re.search("@.*[:@]|://", name):
            return parts
    raise ValueError(
        "A model is NAME or NAME@URL, with a URL such as http://localhost:8000/v1. In a password, "
        "write / as %2F, ? as %3F and # as %23."
    )


class Endpoint:
    takes_tools = True

    def __init__(
        self, name: str, url: str | None, key: str | None, retries: int, timeout: float
    ) -> None:
        parts = _checked_url(name, url or os.environ.get("OPENAI_BASE_URL") or _OPENAI)
        self.name = name
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        key = (key or keys.key_for(self.address)).strip()
        if not key and self.address == _OPENAI:
            raise ModelUnavailable(
                f"To reach {name} at OpenAI, set OPENAI_API_KEY. For another server, write "
                f"{name}@http://HOST:PORT/v1, and for a model on this machine hf:{name}."
            )
        if not (key.isascii() and key.isprintable()):  # the library's complaint would quote it
            raise ValueError(f"The key for {self.address} has a line break or an odd character.")
        # The user and password go as a header, since libraries log a request's URL.
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        login = base64.b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        query = dict(parse_qsl(parts.query))
        secrets = {key, login, password or user, parts.password or "", *query.values()}
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._headers = {"Authorization": f"Basic {login}"} if login else {}
        self._is_openais = "OPENAI" in keys.names_for(self.address)
        self._options = {
            "base_url": self.address,
            "api_key": key or "none",
            "default_query": query,
            "max_retries": retries,
            "timeout": timeout,
        }
        self._refused: set[str] = set()  # what this server has turned out not to take
        self._has_answered = False
        require("openai", "llm")

    @cached_property
    def _client(self) -> Any:
        openai, headers = require("openai", "llm"), dict[str, Any]()
        if not self._is_openais:  # the library would send these to any host
            custom = re.findall(r"(?m)^\s*(\S+?)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
            withheld = (each for each in custom if each.lower() != "authorization")
            headers = dict.fromkeys(
                ["OpenAI-Organization", "OpenAI-Project", *withheld], openai.Omit()
            )
            headers["Authorization"] = f"Bearer {self._options['api_key']}"
        return openai.OpenAI(**self._options, default_headers=headers | self._headers)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_client"}

    def complete(self, request: ChatRequest) -> Reply:
        openai = require("openai", "llm")
        while True:
            body = self._body(request)
            try:
                response = self._client.chat.completions.with_raw_response.create(**body)
                break
            except openai.APIError as error:
                if not self._adapt(error, body):
                    raise self._explained(error) from None
        try:
            reply = self._reply(response.http_response.json(), request)
        except (ValueError, LookupError, TypeError, AttributeError):
            problem = f"{self.address} sent no chat completion: {self._quoted(response.text)}"
            raise (ModelError if self._has_answered else ModelUnavailable)(problem) from None
        self._has_answered = True
        return reply

    def _body(self, request: ChatRequest) -> dict[str, Any]:
        messages = list(map(with_sound_calls, with_example_turns(request.messages)))
        if "messages" in self._refused:
            messages = alternating(messages)
        body: dict[str, Any] = {"model": self.name, "messages": messages}
        body |= {name: getattr(request, name) for name in _OPTIONAL if name not in self._refused}
        if "max_tokens" in self._refused:
            body["max_completion_tokens"] = request.max_tokens
        body["tools"] = request.tools or None
        return well_formed({name: value for name, value in body.items() if value is not None})

    def _adapt(self, error: Any, body: dict[str, Any]) -> bool:
        """Whether the server refused something that the request can do without."""
        if getattr(error, "status_code", None) not in (400, 422, 500):
            return False
        text = str(error)
        names = [name for name in _OPTIONAL if name in body and name in text]
        if names and _REFUSED.search(text) and not _OVERFLOW.search(text):
            if "temperature" in names:
                warnings.warn(f"{self.name} takes no temperature, and uses its own.", stacklevel=2)
            self._refused.update(names)
            return True
        refuses_order = re.search("must alternate|Unexpected role", text)
        if refuses_order and alternating(body["messages"]) != body["messages"]:
            self._refused.add("messages")
            return True
        return False

    def _explained(self, error: Any) -> Exception:
        status, text = getattr(error, "status_code", None), str(error)
        problem = f"{self.name} at {self.address} failed: {self._quoted(text)}"
        if status in (400, 403, 422) and _FILTERED.search(text):
            return RequestRefused(problem)
        if status in (401, 402, 403) or "insufficient_quota" in text:
            advice = keys.advice(self.address)
            return ModelUnavailable(f"{problem}\n{advice}, and the account's credit.")
        if status == 404:
            return ModelUnavailable(f"{problem}\nCheck the model's name. Most URLs end in /v1.")
        if status == 429:  # no wait helps a request that is over the whole allowance
            return (ContextOverflow if "Request too large" in text else RateLimited)(problem)
        if status == 413 or _OVERFLOW.search(text):
            return ContextOverflow(problem)
        if self._has_answered and status in (400, 422):
            return RequestRefused(problem)
        if self._has_answered or (status or 0) >= 500:
            return ModelError(problem)
        if "tool" in text:
            return ModelUnavailable(f"{problem}\nIf it takes no tools, use --text-actions.")
        return ModelUnavailable(f"{problem}\nCheck that the server is up and serves this model.")

    def _quoted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text[:400]

    def _reply(self, data: dict[str, Any], request: ChatRequest) -> Reply:
        choice, usage = data["choices"][0], data.get("usage") or {}
        raw = choice["message"]
        content = as_text(raw.get("content") or raw.get("refusal"))
        message: Message = {"role": "assistant", "content": content}
        if calls := native_calls(raw):
            message["tool_calls"] = calls
        sent = request.prompt_tokens
        read = int(usage.get("prompt_tokens") or sent)
        if sent > 2000 and read < sent // 2:
            warnings.warn(
                f"{self.name} counts under half the tokens that it was sent. Its server may be "
                "cutting prompts silently: raise its context length (OLLAMA_CONTEXT_LENGTH).",
                stacklevel=2,
            )
        written = int(usage.get("completion_tokens") or estimate_tokens(text_of(message)))
        return Reply(message, read, written, choice.get("finish_reason") == "length")
