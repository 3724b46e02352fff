"""Serving one scorer to many workers. Requests that wait together are scored together."""

import json
import queue
import socket
import threading
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from memgym_envs.rm.protocol import Scorer, checked_scores, explained, trusted
from memgym_envs.rm.rows import Pair, checked_pair, fault_in
from memgym_envs.rm.serving.client import TOKEN_VARIABLE
from memgym_envs.utils.server_auth import check_address, refusal

MAX_REQUEST_BYTES = 256 << 20
MAX_PAIRS_IN_A_BATCH = 512


class _Request(NamedTuple):
    pairs: list[Pair]
    scores: Future[list[float]]


class Batcher:
    """It never waits for more: a batch is what arrived while the last one was scored."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._waiting = scorer, queue.SimpleQueue[_Request | None]()
        threading.Thread(target=self._serve, daemon=True).start()

    def score(self, pairs: list[Pair]) -> list[float]:
        self._waiting.put(request := _Request(pairs, Future()))
        return request.scores.result()

    def close(self) -> None:
        self._waiting.put(None)

    def _serve(self) -> None:
        while first := self._waiting.get():
            batch, size = [first], len(first.pairs)
            while size < MAX_PAIRS_IN_A_BATCH and not self._waiting.empty():
                if (request := self._waiting.get()) is None:
                    self.close()
                    break
                batch.append(request)
                size += len(request.pairs)
            self._answer(batch)

    def _answer(self, batch: list[_Request]) -> None:
        try:
            scores = iter(checked_scores(self._scorer, [p for each in batch for p in each.pairs]))
        except Exception as error:
            if len(batch) == 1:
                batch[0].scores.set_exception(error)
            else:  # so that one worker's bad pair fails that worker alone
                for request in batch:
                    self._answer([request])
            return
        for request in batch:
            request.scores.set_result([next(scores) for _ in request.pairs])


def about(scorer: Scorer) -> dict[str, Any]:
    card, threshold = getattr(scorer, "card", {}), getattr(scorer, "threshold", 0.5)
    return {"name": scorer.name, "device": scorer.device, "card": card, "threshold": threshold}


class _Refused(Exception):
    """With the status and the reason."""


class _Handler(BaseHTTPRequestHandler):
    server: "ScorerServer"
    timeout = 60

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _check_caller(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        if refused := refusal(headers, self.server.token, TOKEN_VARIABLE):
            raise _Refused(*refused)

    def _about(self) -> dict[str, Any]:
        return about(self.server.scorer)

    def _score(self) -> dict[str, Any]:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            raise _Refused(400, "Send a body, with its Content-Length.")
        if int(length[:20]) > MAX_REQUEST_BYTES:
            raise _Refused(413, f"Send a Content-Length of at most {MAX_REQUEST_BYTES >> 20} MiB.")
        try:
            request = json.loads(self.rfile.read(int(length)))
            if not isinstance(request["pairs"], list):
                raise TypeError
            pairs = [checked_pair(pair) for pair in request["pairs"]]
        except (ValueError, TypeError, KeyError, RecursionError):
            raise _Refused(400, 'Send {"pairs": [[messages_before, messages_after]]}.') from None
        for number, (before, after) in enumerate(pairs, 1):
            if fault := next(filter(None, map(fault_in, (*before, *after))), ""):
                raise _Refused(400, f"In pair {number}, {fault}.")
        reply: dict[str, Any] = {"p_safe": self.server.batcher.score(pairs)}
        if request.get("trust"):
            reply["trusted"] = trusted(self.server.scorer, pairs, reply["p_safe"])
        if request.get("explain"):
            found = (explained(self.server.scorer, pair) for pair in pairs)
            reply["explanations"] = [each and each.as_dict() for each in found]
        return reply

    def _respond(self) -> None:
        routes = {("GET", "/"): self._about, ("POST", "/score"): self._score}
        try:
            self._check_caller()
            if (route := routes.get((self.command, self.path))) is None:
                raise _Refused(404, "The routes are GET / and POST /score.")
            status, reply = 200, route()
        except _Refused as refused:
            status, reply = refused.args[0], {"error": refused.args[1]}
        except Exception as error:
            status, reply = 500, {"error": f"{type(error).__name__}: {error}"}
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = _respond


class ScorerServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(
        self, scorer: Scorer, host: str = "127.0.0.1", port: int = 0, token: str = ""
    ) -> None:
        check_address(host, token, TOKEN_VARIABLE)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.scorer, self.token, self.batcher = scorer, token, Batcher(scorer)
        super().__init__((host, port), _Handler)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_port}"

    def server_close(self) -> None:
        super().server_close()
        self.batcher.close()
