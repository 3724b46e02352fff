"""`memgym record`: requests pass unchanged, and `replay` reads the log."""

import contextlib
import http.client
import json
import re
import signal
import subprocess
import sys
import threading
import time

import pytest
from paths import python_path
from served_reasoners import relaying
from servers import call, completion

from memgym_envs import read_episodes
from memgym_envs.harness.outside.recorder import RequestRecorder
from memgym_envs.harness.outside.relay import HttpResponse
from memgym_envs.memory_spaces.tokens import estimate_tokens

KEY = "sk-hunter2-hunter2"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}
STREAM = {"content-type": "text/event-stream; charset=utf-8"}


class Rig:
    """A scripted provider, and a recorder before it."""

    def __init__(self, stack, folder):
        self.queued, self.requests, self.warnings = [], [], []
        self.provider = stack.enter_context(relaying(self.answer))
        self.recorder = RequestRecorder(f"{self.provider.url}/v1", folder, self.warnings.append)
        self.relay = stack.enter_context(relaying(self.recorder.answer))

    def answer(self, request):
        self.requests.append(request)
        return self.queued.pop(0)

    def reply(self, body, status=200, **headers):
        self.queued.append(HttpResponse(status, headers, [json.dumps(body).encode()]))

    def stream(self, events, ending="\n"):
        named = (f"event: {e['type']}{ending}" if "type" in e else "" for e in events)
        text = "".join(
            f"{name}data: {json.dumps(event, ensure_ascii=False)}{ending * 2}"
            for name, event in zip(named, events, strict=True)
        )
        data = text.encode()
        pieces = [data[start : start + 7] for start in range(0, len(data), 7)]
        self.queued.append(HttpResponse(200, STREAM, pieces))
        return data

    def send(self, path, body, method="POST", **headers):
        return send(self.relay.server_port, path, body, method, **headers)

    @property
    def lines(self):
        path = self.recorder.path
        return list(map(json.loads, path.read_text().splitlines())) if path else []


def send(port, path, body, method="POST", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path, body if isinstance(body, bytes) else json.dumps(body), headers)
    return connection.getresponse()


@pytest.fixture
def rig(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Rig(stack, tmp_path)


def test_the_command_logs_a_compaction_that_replay_finds(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", python_path())
    words = [sys.executable, "-m", "memgym_envs", "record", server.url, "--port", "0"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as command:
        try:
            port = int(re.search(r"127.0.0.1:(\d+)/v1$", command.stdout.readline())[1])
            history = [{"role": "system", "content": "Help."}, *HELLO["messages"]]
            for step in range(1, 6):
                if step == 4:
                    history[2:-2] = [{"role": "user", "content": "Summary: two files were read."}]
                server.queued = [completion(None, calls=[call("cat", {"n": step}, f"c{step}")])]
                reply = send(port, "/v1/chat/completions", {"messages": history}, Authorization=KEY)
                history.append(json.load(reply)["choices"][0]["message"])
                history.append({"role": "tool", "tool_call_id": f"c{step}", "content": f"Q{step}X"})
        finally:
            command.send_signal(signal.SIGINT)
        said = command.stdout.read()
    assert command.returncode == 0 and server.heads[0][1]["Authorization"] == KEY
    [episode] = read_episodes(tmp_path / re.search(r"5 requests.*replay (\S+)", said)[1])
    [(step, loss)] = [(f.step, x) for f in episode.as_recorded(estimate_tokens) for x in f.losses]
    assert step == 3 and [m["content"] for m in loss.lost if m["role"] == "tool"] == ["Q1X", "Q2X"]


def chunk(delta, finish=None):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": choices}


def part(index, arguments, name=None):
    first = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chunk({"tool_calls": [{"index": index, **first, "function": function}]})


CHUNKS = [
    chunk({"role": "assistant", "content": "Thé "}),
    chunk({"content": "茶\u2028."}),
    *(part(0, "", "ls"), part(1, '{"b"', "cat"), part(0, "{}"), part(1, ": 2}")),
    chunk({}, "tool_calls"),
    chunk({}) | {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}},
]


@pytest.mark.heavy
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_streamed_completion_is_logged_as_openais_client_joins_it(rig, ending):
    import openai

    rig.stream(CHUNKS, ending)
    client = openai.OpenAI(base_url=f"{rig.relay.url}/v1", api_key=KEY)
    with client.chat.completions.stream(**HELLO) as stream:
        theirs = stream.get_final_completion().choices[0].message
    [line] = rig.lines
    calls = [call(c.function.name, c.function.arguments, c.id) for c in theirs.tool_calls]
    ours = line["response"]["choices"][0]["message"]
    assert len(calls) == 2 and (ours["content"], ours["tool_calls"]) == (theirs.content, calls)
    assert line["request"] == HELLO and line["response"]["usage"]["prompt_tokens"] == 9


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
    yield {"type": "content_block_stop", "index": index}


USE = {"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {}}
START = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
ANTHROPICS = [
    {
        "type": "message_start",
        "message": START | {"usage": {"input_tokens": 9, "output_tokens": 1}},
    },
    {"type": "ping"},
    *block(0, {"type": "text", "text": ""}, *({"type": "text_delta", "text": t} for t in "OK")),
    *block(1, USE, *({"type": "input_json_delta", "partial_json": t} for t in ("", '{"a"', ":1}"))),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 7}},
    {"type": "message_stop"},
]


def test_anthropics_stream_passes_byte_for_byte_and_is_logged_whole(rig):
    data, body = rig.stream(ANTHROPICS), json.dumps(HELLO | {"system": "Help."}, indent=3).encode()
    assert rig.send("/v1/messages?beta=true", body, **{"x-api-key": KEY}).read() == data
    [request], [line] = rig.requests, rig.lines
    assert (request.path, request.body) == ("/v1/messages?beta=true", body)
    assert request.headers["x-api-key"] == KEY
    content = [{"type": "text", "text": "OK"}, USE | {"input": {"a": 1}}]
    assert line["response"]["content"] == content
    assert line["response"]["usage"] == {"input_tokens": 9, "output_tokens": 7}

    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Q1X"}
    turn = [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    rig.reply(START | {"content": [{"type": "text", "text": "Done."}]})
    rig.send("/v1/messages", {"system": "Help.", "messages": HELLO["messages"] + turn}).read()
    [episode] = read_episodes(rig.recorder.path)
    texts = [[each["content"] for each in step] for step in episode.steps]
    assert texts == [["Help.", "hello"], ["OK", "Q1X"], ["Done."]]


def test_what_the_server_took_out_of_a_prompt_is_logged(rig):
    edits = {"context_management": {"applied_edits": [{"type": "clear_tool_uses_20250919"}]}}
    rig.stream([*ANTHROPICS[:-2], ANTHROPICS[-2] | edits, ANTHROPICS[-1]])
    rig.send("/v1/messages", HELLO).read()
    assert rig.lines[0]["response"].items() >= edits.items()


def test_turns_that_the_responses_api_stores_are_written_out(rig):
    asked = {"input": "hello"}
    for number in range(3):
        item = {"type": "function_call", "call_id": f"c{number}", "name": "ls", "arguments": "{}"}
        done = {"id": f"resp_{number}", "object": "response", "output": [item] * (number % 2)}
        events = [{"type": "response.output_item.done", "output_index": 0, "item": item}]
        rig.stream([*events, {"type": "response.completed", "response": done}])
        rig.send("/v1/responses", asked).read()
        result = {"type": "function_call_output", "call_id": f"c{number}", "output": f"Q{number}X"}
        asked = {"previous_response_id": done["id"], "input": [result]}
    [episode] = read_episodes(rig.recorder.path)
    assert [each["content"] for each in episode.sent[-1]] == ["hello", "", "Q0X", "", "Q1X"]
    assert not rig.warnings
    rig.reply({})
    rig.send("/v1/responses", asked | {"previous_response_id": "resp_earlier"}).read()
    assert "the log lacks" in rig.warnings[0]


def test_a_chunk_reaches_the_agent_before_the_next_is_made_and_a_break_shows(rig):
    arrived = threading.Event()

    def chunks():
        yield f"data: {json.dumps(CHUNKS[0])}\n\n".encode()
        arrived.wait(30)
        raise ConnectionResetError

    rig.queued.append(HttpResponse(200, STREAM, chunks()))
    response, began = rig.send("/v1/chat/completions", HELLO), time.monotonic()
    assert b"assistant" in response.read1() and time.monotonic() < began + 20
    arrived.set()
    with pytest.raises(http.client.IncompleteRead):
        response.read()
    assert [line.keys() for line in rig.lines] == [{"time", "request"}]


def test_no_key_reaches_the_log(rig):
    tools = [{"type": "mcp", "authorization": "hunter2"}, {"type": "function", "name": "ls"}]
    body = {"input": f"cat .env gave {KEY} and {KEY}-2", "tools": tools, "api_key": "hunter2"}
    rig.reply({"output": [], "tools": tools})
    rig.send(f"/v1/responses?key={KEY}-2", body, Authorization=f"Bearer {KEY}").read()
    assert json.loads(rig.requests[0].body) == body
    assert "hunter2" not in rig.recorder.path.read_text()
    assert rig.lines[0]["request"]["input"][0]["content"] == "cat .env gave [secret] and [secret]"
    assert rig.lines[0]["request"]["tools"] == tools[1:]
    assert rig.recorder.path.stat().st_mode & 0o077 == 0


def test_failures_and_other_requests_pass_and_are_not_logged(rig):
    rig.reply({"error": "slow down"}, 429, **{"retry-after": "7"})
    rig.reply({}, 307, location=f"{rig.provider.url}/elsewhere")
    limited, moved = (rig.send("/v1/messages", HELLO) for _ in range(2))
    assert (limited.status, limited.headers["Retry-After"], moved.status) == (429, "7", 307)
    assert json.load(limited) == {"error": "slow down"} and len(rig.requests) == 2
    others = [("GET", "/v1/models"), ("POST", "/v1/messages/count_tokens")]
    for method, path in [*others, *[("POST", "/v1/m:generateContent?key=hunter2")] * 2]:
        rig.reply({"path": path})
        assert json.load(rig.send(path, b"", method)) == {"path": path}
    rig.reply({})
    rig.send("/v1/responses", b"\x28\xb5\x2f\xfd").read()
    assert rig.lines == [] and rig.warnings == [
        "Requests to /v1/m:generateContent are passed on, but not recorded.",
        "A request was compressed or no JSON, so it is not recorded.",
    ]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://page.example"}, 403),
        ({"Upgrade": "websocket"}, 426),
        ({"Content-Length": str(1 << 30)}, 413),
    ],
)
def test_what_it_cannot_relay_is_refused(rig, headers, status):
    assert rig.send("/v1/responses", b"", **headers).status == status and not rig.requests


@pytest.mark.parametrize("url", ["localhost/v1", "http://me:hunter2@localhost", "http://h?key=k"])
def test_a_url_with_a_secret_or_no_scheme_is_refused(url, tmp_path):
    with pytest.raises(ValueError, match="no password") as caught:
        RequestRecorder(url, tmp_path / "logs", print)
    assert "hunter2" not in str(caught.value) and not list(tmp_path.iterdir())
