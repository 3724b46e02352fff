"""What an endpoint's error means. Each provider puts it in another place, and in other words."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.model import (
    ContextOverflow,
    ModelError,
    ModelUnavailable,
    RateLimited,
    RequestRefused,
)
from memgym_envs.models import keys

# Other keys, such as `input` and `failed_generation`, repeat what the policy wrote.
_TELLING_KEYS = ("error", "message", "detail", "loc", "msg", "metadata", "raw", "code", "type")
_DEEPEST = 12
_FAILED_FINISHES = ("error", "network_error", "insufficient_system_resource")

# As OpenAI, Anthropic, Gemini, Bedrock, vLLM, SGLang, TGI, llama.cpp, xAI, Groq, Moonshot and
# Alibaba each put it.
_OVERFLOW = (
    r"context.(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|max.model.len|maximum model length|input token count|`inputs` (tokens|must have less)"
    r"|maximum prompt length|reduce the length of the messages|exceeded model token limit"
    r"|range of input length"
)
_UNKNOWN = r"unsupported|not support|unrecognized|unknown|unexpected|not permitted|deprecated"
_FILTERED = r"filter|moderat|flagged|(content|usage).polic"
_NO_ACCESS = (
    r"insufficient.(quota|balance|credit)|credit balance is too low|reached your .{0,20}usage limit"
    r"|api.key.(not valid|invalid|expired)"
)
_LIMIT = r"max_?(completion_?|output_?|new_?)?tokens"
_TOO_HIGH = r"too large|(valid|supported) range|less than or equal|maximum allowed|must be <="
_TOO_LOW = r"must be greater than .?thinking.budget"


class LimitTooHigh(ModelUnavailable):
    """The model cannot write as many tokens as the request allows it."""


class LimitTooLow(ModelUnavailable):
    """The request allows fewer tokens than one of its fields sets aside for reasoning."""


class EndpointFault(NamedTuple):
    status: int | None  # None where no answer came
    text: str

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text, re.IGNORECASE))

    def rejects(self, field: str) -> bool:
        """Whether the server does not know or take this field."""
        is_named = self.says(rf"\b{re.escape(field)}\b")
        return is_named and self.says(_UNKNOWN) and not self.says(_OVERFLOW)


def fault_of(error: Any) -> EndpointFault:
    """From the body, of which the `openai` package's own message holds only a part."""
    if (response := getattr(error, "response", None)) is None:
        return EndpointFault(None, str(error))
    words = " ".join(dict.fromkeys(_words(response.text, _DEEPEST)))
    return EndpointFault(response.status_code, words or response.text)


def _words(body: Any, depth: int) -> Iterator[str]:
    if isinstance(body, str) and body.lstrip().startswith(("{", "[")):  # as a gateway passes it on
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(body)
    if isinstance(body, dict):
        body = [body.get(key) for key in (*_TELLING_KEYS, "choices", "finish_reason")]
    if isinstance(body, list) and depth:
        yield from (word for part in body for word in _words(part, depth - 1))
    elif isinstance(body, str):
        yield body.strip()


def expose_failure(response: Any) -> None:
    """Gives an error inside an HTTP 200 its real status, so that it is retried like any other."""
    if response.status_code != 200:
        return
    with contextlib.suppress(ValueError, RecursionError, AttributeError, LookupError, TypeError):
        data = json.loads(response.read())
        if choices := data.get("choices"):
            error = choices[0].get("error")
            has_failed = choices[0].get("finish_reason") in _FAILED_FINISHES
            has_failed |= bool(error) and choices[0].get("finish_reason") is None
        else:
            has_failed = bool(error := data.get("error")) or "choices" in data
        if has_failed:
            code = str(error.get("code")) if isinstance(error, dict) else ""
            response.status_code = int(code) if re.fullmatch(r"[45]\d\d", code) else 502


def explained(fault: EndpointFault, problem: str, address: str, has_answered: bool) -> Exception:
    """The error to raise. `problem` is its message, to which the fix is added."""
    status = fault.status or 0
    lacks_access = status in (400, 429) and fault.says(_NO_ACCESS)
    if status in (400, 403, 422) and fault.says(_FILTERED):
        return RequestRefused(problem)
    if status in (401, 402, 403) or lacks_access:
        return ModelUnavailable(f"{problem}\n{keys.advice(address)}, and the account's credit.")
    if status == 404 and not fault.says("tool"):
        return ModelUnavailable(f"{problem}\nCheck the model's name. Most URLs end in /v1.")
    if status == 429:  # no wait helps a request that is over the whole allowance
        return (ContextOverflow if fault.says("Request too large") else RateLimited)(problem)
    if fault.says(_TOO_LOW):  # before overflows, since Anthropic links to "context-window-size"
        return LimitTooLow(f"{problem}\nRaise --reasoning-tokens to that budget.")
    if status == 413 or fault.says(_OVERFLOW):
        return ContextOverflow(problem)
    if status in (400, 422) and fault.says(_LIMIT) and fault.says(_TOO_HIGH):
        return LimitTooHigh(f"{problem}\nLower --max-tokens.")
    if has_answered and status in (400, 422):
        return RequestRefused(problem)
    if (has_answered and status != 404) or status >= 500:
        return ModelError(problem)
    if fault.says("tool"):
        return ModelUnavailable(f"{problem}\nIf it takes no tools, use --text-actions.")
    if status in (400, 422):
        return ModelUnavailable(f"{problem}\nCheck the model's name, and any --field.")
    return ModelUnavailable(f"{problem}\nCheck that the server is up and serves this model.")
