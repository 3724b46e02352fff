"""A model behind an OpenAI-compatible endpoint. The `openai` package retries, with backoff."""

import base64
import contextlib
import os
import re
import weakref
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from memgym_envs.memory_spaces.messages import as_text, text_of
from memgym_envs.memory_spaces.model import ModelError, ModelUnavailable, Reply, RequestRefused
from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.models import faults, keys
from memgym_envs.models.backend import ChatRequest, reasoning_in, received_from, tokens_used
from memgym_envs.models.bodies import RequestBodies
from memgym_envs.utils.credentials import HIDDEN
from memgym_envs.utils.imports import require

_OPENAI = f"{keys.OPENAI}/v1"
_CUT_FINISHES = ("length", "model_length", "model_context_window_exceeded")
_REFUSED_FINISHES = ("content_filter", "refusal", "sensitive")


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
    takes_tools = is_remote = True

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
        self._provider = f"{name}@{self.address}"
        self._bodies = RequestBodies(name, self._provider)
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
        http = openai.DefaultHttpxClient(event_hooks={"response": [faults.expose_failure]})
        weakref.finalize(self, http.close)
        headers |= self._headers
        return openai.OpenAI(**self._options, default_headers=headers, http_client=http)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_client"}

    def complete(self, request: ChatRequest) -> Reply:
        openai = require("openai", "llm")
        while True:
            body = self._bodies.of(request)
            try:
                response = self._client.chat.completions.with_raw_response.create(
                    model=self.name, messages=[], extra_body=body
                )
                break
            except openai.APIError as error:
                fault = faults.fault_of(error)
            if fault.says("max_tokens or model output limit was reached"):  # while it reasoned
                spent, empty = request.max_tokens, {"role": "assistant", "content": ""}
                return Reply(empty, request.prompt_tokens, spent, True, spent)
            if not self._bodies.adapt(fault, request, body):
                status = f" with status {fault.status}" if fault.status else ""
                problem = (
                    f"{self.name} at {self.address} failed{status}: {self._quoted(fault.text)}"
                )
                raise faults.explained(fault, problem, self.address, self._has_answered)
        try:
            reply = self._reply(response.http_response.json(), request)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            problem = f"{self.address} sent no chat completion: {self._quoted(response.text)}"
            raise (ModelError if self._has_answered else ModelUnavailable)(problem) from None
        self._has_answered = True
        return reply

    def _quoted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text[:400]

    def _reply(self, data: dict[str, Any], request: ChatRequest) -> Reply:
        choice, usage = data["choices"][0], data.get("usage") or {}
        raw, finish = choice.get("message") or {}, str(choice.get("finish_reason"))
        if raw.get("refusal") or finish.startswith(_REFUSED_FINISHES):
            reason = self._quoted(as_text(raw.get("refusal")) or finish)
            raise RequestRefused(f"{self.name} refused to answer: {reason}")
        cut_off = finish in _CUT_FINISHES
        if not (cut_off or "message" in choice):
            raise KeyError("message")
        message, shown = received_from(self._provider, raw), reasoning_in(raw)
        estimate = estimate_tokens(text_of(message)) + shown
        read, written, unlisted = tokens_used(usage, request.prompt_tokens, estimate)
        counted = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
        unseen = request.max_tokens if cut_off and not text_of(message) else 0
        return Reply(
            message, read, written + unlisted, cut_off, counted or unlisted or shown or unseen
        )
