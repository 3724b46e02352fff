import contextlib
import http.client
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from worlds import make_echo, say

from memgym_envs import rm
from memgym_envs.rm.serving.client import TOKEN_VARIABLE
from memgym_envs.rm.serving.server import MAX_REQUEST_BYTES, ScorerServer
from memgym_envs.wrappers import MemRMReward


class Slow:
    """Its score is the number in the first message."""

    name, device = "slow", "cpu"

    def __init__(self):
        self.batches = []

    def score(self, pairs):
        self.batches.append(len(pairs))
        time.sleep(0.05)
        return np.array([float(before[0]["content"]) for before, _ in pairs])


def pair(content):
    return [{"role": "user", "content": str(content)}], []


@contextlib.contextmanager
def serving(scorer, **options):
    with ScorerServer(scorer, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("memgym_envs.rm.serving.client.RETRY_PAUSES", (0,))
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


def test_the_command_serves_what_the_scorer_itself_gives(labelled):
    command = [sys.executable, "-m", "memgym_envs", "rm", "serve", "lite", "--port", "0"]
    pairs = [row.pair for row in rm.read_rows(labelled)[:100]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ) as process:
        try:
            served, local = rm.load(process.stdout.readline().split()[-1]), rm.load("lite")
            p_safe = served.score(pairs)
            assert p_safe.tolist() == local.score(pairs).tolist()
            assert served.trusts(pairs, p_safe).tolist() == local.trusts(pairs, p_safe).tolist()
            assert served.explain(*pairs[0]) == local.explain(*pairs[0])
            assert served.score([]).shape == (0,)
        finally:
            process.terminate()


def test_requests_share_batches_and_keep_their_own_answers_and_faults():
    def ask(number):
        try:
            return client.score([pair(number / 100 if number != 7 else "junk")] * 2).tolist()
        except rm.ScorerError as error:
            return str(error)

    with serving(scorer := Slow()) as server, ThreadPoolExecutor(32) as pool:
        client = rm.load(server.url)
        answers = list(pool.map(ask, range(32)))
    assert "500" in answers[7] and "junk" in answers[7]
    assert all(answers[number] == [number / 100] * 2 for number in range(32) if number != 7)
    assert max(scorer.batches) >= 16


def test_a_server_that_is_gone_is_an_error_and_no_reward():
    with serving(rm.load()) as server:
        env = MemRMReward(make_echo(), server.url)
        env.reset(seed=0)
        assert 0 < say(env, "look", "big 900", "big 900")[4]["condensations"][0]["p_safe"] < 1
    with pytest.raises(rm.ScorerError, match="gave no answer"):
        say(env, "big 900", "big 900")


def test_a_score_out_of_range_is_an_error():
    with serving(Slow()) as server, pytest.raises(rm.ScorerError, match="one probability"):
        rm.load(server.url).score([pair("nan")])


def test_beyond_loopback_it_takes_a_token(monkeypatch):
    with pytest.raises(ValueError, match="needs a token"):
        ScorerServer(Slow(), host="0.0.0.0")
    with serving(Slow(), token="s3cret") as server:
        with pytest.raises(rm.ScorerError, match=TOKEN_VARIABLE):
            rm.load(server.url)
        monkeypatch.setenv(TOKEN_VARIABLE, "s3cret")
        assert rm.load(server.url).score([pair(0.5)]).tolist() == [0.5]


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"[1]", {}, 400),
        (b"[" * 100_000, {}, 400),
        (b'{"pairs": [[1, 2]]}', {}, 400),
        (b"", {"Content-Length": str(MAX_REQUEST_BYTES + 1)}, 413),
        (b'{"pairs": []}', {"Host": "example.org"}, 403),
        (b'{"pairs": []}', {}, 200),
    ],
    ids=range(6),
)
def test_bad_requests_are_refused(body, headers, status):
    with serving(Slow()) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
        with contextlib.closing(connection):
            connection.request("POST", "/score", body, headers)
            assert connection.getresponse().status == status


JUNK = [None, 7, True, "x\ud83d", [], [7], [None], [[]], {}, {"a": 1}, [{"type": 1, "text": 2}]]


def test_no_shape_of_message_fails_the_server():
    deep = json.loads("[" * 500 + "]" * 500)
    messages = [
        {name: junk} for name in ("role", "content", "tool_calls") for junk in [*JUNK, deep]
    ]
    messages += [{"tool_calls": [{"function": junk}]} for junk in JUNK]
    messages += [{"tool_calls": [{"function": {"name": j, "arguments": j}}]} for j in JUNK]
    refused = 0
    with serving(rm.load()) as server:
        for message in messages:
            before = [{"role": "user", "content": "QX7431"}, {"role": "assistant"} | message]
            pairs = [[before, before[:1]], [before, before[1:]]]
            connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
            with contextlib.closing(connection):
                connection.request("POST", "/score", json.dumps({"pairs": pairs, "trust": True}))
                status, reply = (answer := connection.getresponse()).status, json.load(answer)
            assert status == 200 or (status == 400 and "In pair 1" in reply["error"]), message
            refused += status == 400
    assert 0 < refused < len(messages)
