"""A scripted OpenAI-compatible server for faults, a scripted model, and tiny real ones."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from worlds import EchoReader

from memgym_envs.models import Reply

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tiny(folder, config_class=None, texts=None, **options):
    """A real architecture with random weights. Its tokenizer is SmolLM2's, or learnt on `texts`."""
    import transformers
    from random_models import TINY, learnt_tokenizer, save_random

    smol = transformers.AutoTokenizer.from_pretrained
    tokenizer = learnt_tokenizer(texts, 1500) if texts else smol(SMOL)
    config_class = config_class or transformers.Qwen3Config
    config = config_class(vocab_size=len(tokenizer), initializer_range=0.1, **TINY | options)
    return save_random(folder, config, tokenizer)


def completion(content="ok", finish="stop", calls=None, usage=(10, 5), **attached):
    message = {"role": "assistant", "content": content, "tool_calls": calls, **attached}
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return 200, {"choices": [{"message": message, "finish_reason": finish}], "usage": counts}


def failure(status, message):
    return status, {"error": {"message": message}}


def call(name, arguments, call_id="c1"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def echo_player(body):
    """Plays Test/Echo-v0 as its reader does, and writes summaries that keep the code."""
    if "<record>" in (asked := body["messages"][-1]["content"]):
        return completion(" ".join(re.findall(r"ZX\d+Q", asked)[:1]) or "nothing")
    command = EchoReader()(body)
    if "tools" in body:
        return completion(None, calls=[call("action", {"command": command})])
    return completion(f"```action\n{command}\n```")


def is_check(body):
    first = body.get("messages", [{}])[0]  # an engine of tokens gets none
    return str(first.get("content")).startswith("This is a test of the connection.")


class MockServer(ThreadingHTTPServer):
    """Gives the `queued` answers in turn, and after them what `answer(body)` returns.

    While it `passes_checks`, the client's own test questions are answered aside, in `checks`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.heads = []  # each request's path and headers
        self.passes_checks, self.checks = True, []
        self.queued, self.bodies, self.answer = [], [], lambda body: completion()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        self.server.heads.append((self.path, self.headers))
        if self.server.passes_checks and is_check(body):
            self.server.checks.append(body)
            calls = [call("look_up", {"city": "Oslo"})] if "tools" in body else None
            status, data = completion(calls=calls, usage=(1, 1))
        else:
            self.server.bodies.append(body)
            queued = self.server.queued
            status, data = queued.pop(0) if queued else self.server.answer(body)
        if status is None:
            return  # hangs up
        payload = data.encode() if isinstance(data, str) else json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        if status == 429:
            self.send_header("Retry-After-Ms", "5")
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


class Scripted:
    """A `Model` whose answer is a function of the last message: a text, a reply or an error."""

    name = "scripted"

    def __init__(self, answer):
        self.answer, self.asked = answer, []

    def chat(self, messages, *, role="reasoner", tools=(), max_tokens=None):
        self.asked.append(messages[-1]["content"])
        answer = self.answer(self.asked[-1]) if callable(self.answer) else self.answer
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, Reply):
            return answer
        return Reply({"role": "assistant", "content": answer}, 10, 5)
