"""A scorer that `memgym rm serve` runs elsewhere."""

import http.client
import json
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from memgym_envs.rm.calibration import Array, Flags
from memgym_envs.rm.explanation import Explanation
from memgym_envs.rm.protocol import ScorerError
from memgym_envs.rm.rows import MessageList, Pair, checked_pair
from memgym_envs.utils.credentials import redacted

TOKEN_VARIABLE = "MEMGYM_RM_TOKEN"
TIMEOUT_SECONDS = 600.0
RETRY_PAUSES = (0.2, 1.0, 3.0)
PAIRS_IN_A_REQUEST = 64


class RemoteScorer:
    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        if not self._url.hostname or redacted(url) != url:
            raise ValueError(
                f"A scorer's URL is http://HOST:PORT. A token goes in {TOKEN_VARIABLE}."
            )
        about = self._ask("/", None, ("name", "device", "card", "threshold"))
        self.name, self.device = f"{about['name']} at {url}", str(about["device"])
        self.card, self.threshold = about["card"], about["threshold"]

    def _exchange(self, route: str, body: bytes | None) -> tuple[int, bytes]:
        """Directly: no proxy or redirect gets to see the token."""
        url, headers = self._url, {"Content-Type": "application/json"}
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            headers["Authorization"] = f"Bearer {token}"
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = kind(url.netloc, timeout=TIMEOUT_SECONDS)
        try:
            connection.request(
                "POST" if body else "GET", url.path.rstrip("/") + route, body, headers
            )
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def _ask(self, route: str, request: Any, keys: Sequence[str]) -> Any:
        body = request and json.dumps(request, default=_plain).encode()
        where = f"The scorer at {self._url.geturl()}"
        for pause in (*RETRY_PAUSES, None):
            try:
                status, text = self._exchange(route, body)
                break
            except (OSError, http.client.HTTPException) as error:
                if pause is None or isinstance(error, TimeoutError):
                    raise ScorerError(
                        f"{where} gave no answer ({error}). Is it running?"
                    ) from error
                time.sleep(pause)
        try:
            reply = json.loads(text)
            if status == 200:
                return {key: reply[key] for key in keys}
            problem = f"answered {status}: {reply['error']}"
        except (ValueError, KeyError, TypeError):
            problem = f"answered {status} with {text[:100]!r}. Is it memgym rm serve?"
        raise ScorerError(f"{where} {problem}")

    def _column(self, pairs: Iterable[Pair], key: str) -> list[Any]:
        listed, found = [checked_pair(pair) for pair in pairs], []
        for start in range(0, len(listed), PAIRS_IN_A_REQUEST):
            part = listed[start : start + PAIRS_IN_A_REQUEST]
            values = self._ask("/score", {"pairs": part, "trust": key == "trusted"}, [key])[key]
            is_whole = isinstance(values, list) and len(values) == len(part)
            if not is_whole or not all(isinstance(v, int | float) and 0 <= v <= 1 for v in values):
                raise ScorerError(f"{self.name} gave {str(values)[:100]} for {len(part)} pairs.")
            found += values
        return found

    def score(self, pairs: Iterable[Pair]) -> Array:
        return np.array(self._column(pairs, "p_safe"), dtype=np.float64)

    def explain(self, before: MessageList, after: MessageList) -> Explanation | None:
        request = {"pairs": [checked_pair((before, after))], "explain": True}
        try:
            [found] = self._ask("/score", request, ["explanations"])["explanations"]
            return found and Explanation.from_dict(found)
        except (KeyError, TypeError, ValueError) as error:
            raise ScorerError(f"{self.name} gave a malformed explanation ({error}).") from None

    def trusts(self, pairs: Sequence[Pair], _p_safe: Array) -> Flags:
        return np.array(self._column(pairs, "trusted"), dtype=bool)


def _plain(value: Any) -> Any:
    return dict(value) if hasattr(value, "keys") else str(value)
