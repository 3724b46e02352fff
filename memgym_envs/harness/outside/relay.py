"""A loopback server that stands between an agent and its model's endpoint."""

import contextlib
import http.client
import json
import urllib.request
from collections.abc import Callable, Generator, Iterable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from memgym_envs.utils.server_auth import refusal

MAX_BODY_BYTES = 256 << 20
TIMEOUT_SECONDS = 600
NETWORK_ERRORS = (OSError, http.client.HTTPException)
# These belong to one connection. Without Accept-Encoding a reply comes uncompressed.
_NOT_PASSED = {"accept-encoding", "connection", "content-length", "expect", "host", "keep-alive"}
_NOT_PASSED |= {"proxy-authorization", "te", "trailer", "transfer-encoding"}


class HttpRequest(NamedTuple):
    method: str
    path: str  # with any query
    headers: Mapping[str, str]  # their names in lower case
    body: bytes


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    chunks: Iterable[bytes]

    @property
    def is_stream(self) -> bool:
        return self.headers.get("content-type", "").startswith("text/event-stream")


def error_response(status: int, message: str, code: str = "memgym") -> HttpResponse:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    body = json.dumps({"error": error}).encode()
    return HttpResponse(status, {"content-type": "application/json"}, [body])


def _passed(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers if name.lower() not in _NOT_PASSED}


# It follows no redirect, which would take the key along, and raises for no status.
_opener = urllib.request.OpenerDirector()
_opener.add_handler(urllib.request.ProxyHandler())
_opener.add_handler(urllib.request.HTTPHandler())
_opener.add_handler(urllib.request.HTTPSHandler())


def forward(base: str, request: HttpRequest) -> HttpResponse:
    """Its chunks come as the server sends them, and raise if the connection breaks."""
    headers, url = _passed(request.headers.items()), base + request.path
    sent = urllib.request.Request(url, request.body or None, headers, method=request.method)
    try:
        response = _opener.open(sent, timeout=TIMEOUT_SECONDS)
    except NETWORK_ERRORS as error:
        return error_response(502, f"MemGym cannot reach {base}: {error}")

    def chunks() -> Generator[bytes, None, None]:
        with response:
            yield from iter(response.read1, b"")
            if response.length:
                raise http.client.IncompleteRead(b"", response.length)

    return HttpResponse(response.status, _passed(response.headers.items()), chunks())


class _Handler(BaseHTTPRequestHandler):
    server: "Relay"
    protocol_version, disable_nagle_algorithm, timeout = "HTTP/1.1", True, TIMEOUT_SECONDS

    def log_message(self, format: str, *args: Any) -> None:
        pass  # a query may hold a key

    def _response(self) -> HttpResponse:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = headers.get("content-length", "0")
        if refused := refusal(headers, "", ""):
            return error_response(*refused)
        if not self.path.startswith("/"):
            return error_response(400, "Give this address as the base URL, not as a proxy.")
        if "upgrade" in headers and headers["upgrade"].lower() == "websocket":
            return error_response(426, "MemGym relays HTTP only. Turn websockets off.")
        if "transfer-encoding" in headers or not length.isdecimal():
            return error_response(411, "Send the body with its Content-Length.")
        if int(length[:20]) > MAX_BODY_BYTES:
            return error_response(413, f"A request may take at most {MAX_BODY_BYTES >> 20} MiB.")
        body = self.rfile.read(int(length))
        return self.server.answer(HttpRequest(self.command, self.path, headers, body))

    def _respond(self) -> None:
        status, headers, chunks = self._response()
        has_body = self.command != "HEAD" and status not in (204, 304)
        framing = {"transfer-encoding": "chunked"} if has_body else {}
        # If either side hangs up, the last chunk is missing, and so the agent knows.
        with contextlib.suppress(*NETWORK_ERRORS):
            self.send_response_only(status)
            for name, value in {**headers, **framing, "connection": "close"}.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in filter(None, chunks):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n" * has_body)
        if isinstance(chunks, Generator):
            chunks.close()

    do_DELETE = do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = _respond


class Relay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer: Callable[[HttpRequest], HttpResponse], port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}"
