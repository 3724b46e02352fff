"""Passing an agent's requests on unchanged, and writing them as a log that `replay` reads."""

import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from memgym_envs.harness.outside.relay import HttpRequest, HttpResponse, forward
from memgym_envs.harness.outside.replies import RESPONSES, api_of, json_object, whole_reply
from memgym_envs.utils.credentials import HIDDEN
from memgym_envs.utils.journal import append_record

# Other fields may hold the keys of other services, and so may a tool of the type `mcp`.
_ASKED = ("model", "system", "instructions", "messages", "input")
_ANSWERED: tuple[str, ...] = (
    "id",
    "object",
    "model",
    "role",
    "content",
    "choices",
    "output",
    "usage",
)
_ANSWERED += ("context_management",)  # what Anthropic's server took out of the prompt
_KEY_NAME = re.compile(r"(?i)auth|key|token|secret|cookie|^code$")
_SHORTEST_KEY = 12  # a shorter one is a placeholder such as "EMPTY", and may be a word of the text


def _keys_in(request: HttpRequest) -> list[str]:
    named = [*request.headers.items(), *parse_qsl(urlsplit(request.path).query)]
    values = (value.rpartition(" ")[2] for name, value in named if _KEY_NAME.search(name))
    return sorted((each for each in values if len(each) >= _SHORTEST_KEY), key=len, reverse=True)


def _without_keys(value: Any, keys: re.Pattern[str]) -> Any:
    if isinstance(value, dict):
        return {keys.sub(HIDDEN, name): _without_keys(each, keys) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_keys(each, keys) for each in value]
    return keys.sub(HIDDEN, value) if isinstance(value, str) else value


class RequestRecorder:
    """Its `answer` serves a `Relay`. Each line of the log has a `request` and its `response`."""

    def __init__(self, url: str, folder: Path, warn: Callable[[str], None]) -> None:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or re.search("[@?#]", url):
            raise ValueError(
                "Give the endpoint as a URL such as https://api.openai.com/v1, with no password "
                "or query. The agent sends its own key."
            )
        self._origin, self.base_path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._warn = folder, warn
        self.path: Path | None = None  # once there is a request, since an empty file is no log
        self.requests = 0
        self._warned: set[str] = set()
        self._stored: dict[str, list[Any]] = {}  # what the Responses API keeps under each id
        self._writing = threading.Lock()

    def answer(self, request: HttpRequest) -> HttpResponse:
        response = forward(self._origin, request)
        if request.method != "POST" or response.status != 200:
            return response
        if api := api_of(request.path):
            return response._replace(chunks=self._logged(api, request, response))
        if not (path := urlsplit(request.path).path).endswith(("/embeddings", "_tokens")):
            self._warn_once(f"Requests to {path} are passed on, but not recorded.")
        return response

    def _logged(self, api: str, request: HttpRequest, response: HttpResponse) -> Iterator[bytes]:
        chunks = []
        try:
            for chunk in response.chunks:
                chunks.append(chunk)
                yield chunk
        finally:  # an agent may hang up as soon as it has the last event
            reply = whole_reply(api, b"".join(chunks), response.is_stream)
            try:
                self._write(api, request, reply)
            except (OSError, RecursionError) as error:  # the agent's work goes on
                self._warn_once(f"A request could not be recorded: {error}")

    def _write(self, api: str, request: HttpRequest, reply: dict[str, Any] | None) -> None:
        if (body := json_object(request.body)) is None:
            self._warn_once("A request was compressed or no JSON, so it is not recorded.")
            return
        asked = {name: body[name] for name in _ASKED if name in body}
        if isinstance(tools := body.get("tools"), list):
            asked["tools"] = [t for t in tools if isinstance(t, dict) and t.get("type") != "mcp"]
        if api == RESPONSES:
            asked["input"] = self._whole_input(body, reply or {})
        line: dict[str, Any] = {"time": round(time.time(), 3), "request": asked}
        if reply:
            line["response"] = {name: reply[name] for name in _ANSWERED if name in reply}
        if keys := _keys_in(request):  # an agent may have read its own key in a file
            line = _without_keys(line, re.compile("|".join(map(re.escape, keys))))
        with self._writing:
            if self.path is None:
                name = time.strftime("requests-%Y%m%d-%H%M%S-")
                descriptor, path = tempfile.mkstemp(".jsonl", name, self._folder)
                os.close(descriptor)
                self.path = Path(path)
            append_record(self.path, line)
            self.requests += 1

    def _whole_input(self, body: dict[str, Any], reply: dict[str, Any]) -> list[Any]:
        """With the turns that the server holds, so that the log has the prompt."""
        given, previous = body.get("input") or [], body.get("previous_response_id")
        items = given if isinstance(given, list) else [{"role": "user", "content": given}]
        if body.get("conversation") or (previous and str(previous) not in self._stored):
            self._warn_once("The server holds earlier turns of this agent, which the log lacks.")
        items = [*self._stored.get(str(previous), ()), *items]
        if "id" in reply and body.get("store") is not False:
            self._stored[str(reply["id"])] = [*items, *(reply.get("output") or ())]
        return items

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(text)
