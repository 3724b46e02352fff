"""An episode's loopback server. It is also its page's proxy, so nothing else can be reached."""

import mimetypes
import socketserver
import threading
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote, urlsplit

# The page sees this address whatever the port, so episodes repeat.
ORIGIN = "http://app.localhost"
MAX_STATE_BYTES = 64 << 20


class AppServer(socketserver.ThreadingTCPServer):
    """Serves `files` and never reads the disk. The page puts its state, and verifiers get it."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.state = files, b""
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A page that closes drops its connections, which is no news."""

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: AppServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        name = unquote(address.path).removeprefix("/") or "index.html"
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        # Opening a script or the state as a page would show all of an app's data at once.
        is_peek = self.headers["Sec-Fetch-Dest"] == "document" and kind != "text/html"
        if address.netloc and not self.path.startswith(f"{ORIGIN}/"):
            self._send(403, b"Other origins are blocked.")
        elif name == "api/state" and self.server.state and not is_peek:
            self._send(200, self.server.state, "application/json")
        elif name == "api/events" and not is_peek:
            self._send(204)  # it only announces resets, and each episode has a new page
        elif name in self.server.files and not is_peek:
            self._send(200, self.server.files[name], kind)
        else:
            self._send(404, b"There is no such page.")

    def do_PUT(self) -> None:
        size = int(self.headers["Content-Length"] or 0)
        if self.path != f"{ORIGIN}/api/state" or not 0 <= size <= MAX_STATE_BYTES:
            self.send_error(403)
            return
        self.server.state = self.rfile.read(size)
        self._send(200, b'{"status": "ok"}', "application/json")

    def _send(self, status: int, body: bytes = b"", kind: str = "text/html") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass
