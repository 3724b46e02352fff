"""The client's handling of faults, against a mock. Real models are in test_real_models.py."""

import json
import pickle
import socket
import threading
import time

import pytest
from servers import Scripted, call, completion, echo_player, failure
from worlds import EchoReader, make_echo

from memgym_envs import ModelReasoner, models
from memgym_envs.harness.episodes import play
from memgym_envs.memory_spaces.model import RateLimited
from memgym_envs.models import ContextOverflow, ModelError, ModelUnavailable, RequestRefused
from memgym_envs.wrappers import FixedReasoner, ManagedMemory

HELLO = [{"role": "user", "content": "hello"}]


def load(server, **options):
    return models.load(f"m@{server.url}", **options)


def test_tokens_and_calls_are_counted_by_role_and_by_branch(server):
    model = load(server)
    branch = model.branch("trial", 1)
    assert model.chat(HELLO, role="judge").text == "ok"
    branch.chat(HELLO, role="user")
    branch.chat(HELLO, role="user")
    assert {role: used["calls"] for role, used in model.usage.items()} == {"judge": 1, "user": 2}
    assert {role: used["prompt_tokens"] for role, used in branch.usage.items()} == {"user": 20}
    assert model.spending.tokens == 45


def test_passing_faults_are_retried_with_backoff(server):
    server.queued = [failure(429, "slow down"), failure(503, "busy"), (None, None)]
    started = time.monotonic()
    assert load(server).chat(HELLO).text == "ok"
    assert len(server.bodies) == 4
    assert time.monotonic() - started > 1.5


@pytest.mark.parametrize(
    ("answer", "kind", "advice"),
    [
        (failure(401, "bad key sk-secret"), ModelUnavailable, "MY_API_KEY"),
        (failure(404, "no such model"), ModelUnavailable, "/v1"),
        (failure(400, "auto tool choice requires a parser"), ModelUnavailable, "--text-actions"),
        ((200, "<html>a login page</html>"), ModelUnavailable, "no chat completion"),
        (failure(500, "crashed"), ModelError, "crashed"),
        (failure(429, "too many tokens per minute"), RateLimited, "per minute"),
        (failure(429, "Request too large for m on tokens per min"), ContextOverflow, "large"),
        (failure(400, "stopped by the content filter"), RequestRefused, "filter"),
        (failure(403, "Your input was flagged by moderation"), RequestRefused, "flagged"),
        (failure(400, "maximum context length is 8192 tokens"), ContextOverflow, "8192"),
        (failure(400, "prompt is too long: 9 tokens > 8"), ContextOverflow, "too long"),
    ],
)
def test_each_fault_has_its_kind_and_shows_no_key(server, answer, kind, advice):
    server.queued = [answer]
    with pytest.raises(kind, match=advice) as caught:
        load(server, retries=0, api_key="sk-secret").chat(HELLO)
    assert type(caught.value) is kind
    assert "sk-secret" not in str(caught.value)


def test_a_server_that_is_down_stops_the_run():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = models.load(f"m@http://127.0.0.1:{closed.getsockname()[1]}/v1", retries=0)
        with pytest.raises(ModelUnavailable, match="server is up"):
            model.chat(HELLO)


def test_a_hosted_model_needs_a_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(ModelUnavailable, match="set OPENAI_API_KEY"):
        models.load("gpt-4o")


def test_requests_adapt_to_what_a_server_refuses(server):
    server.queued = [
        failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."),
        failure(400, "Unknown name 'seed'"),
        failure(400, "Conversation roles must alternate"),
    ]
    model = load(server, max_tokens=7)
    model.chat(HELLO * 2)
    joined = [{"role": "user", "content": "hello\n\nhello"}]
    assert server.bodies[-1] == {"model": "m", "messages": joined, "max_completion_tokens": 7}
    model.chat(HELLO)
    assert len(server.bodies) == 5


def test_a_server_with_no_system_role_gets_the_instructions_from_the_user(server):
    server.queued = [failure(400, "System role not supported")]
    load(server).chat([{"role": "system", "content": "Help."}, *HELLO])
    assert server.bodies[-1]["messages"] == [{"role": "user", "content": "Help.\n\nhello"}]


def test_an_empty_reply_is_asked_for_again(server):
    server.queued = [completion(" "), completion(None), completion("yes")]
    model = load(server)
    assert model.chat(HELLO).text == "yes"
    server.answer = lambda body: completion("", usage=None)
    assert model.chat(HELLO).text == ""
    assert (model.usage["reasoner"]["empty"], model.usage["reasoner"]["cut_off"]) == (5, 0)


def test_a_server_that_cuts_prompts_silently_is_noticed(server):
    with pytest.warns(UserWarning, match="cutting prompts"):
        load(server).chat([{"role": "user", "content": "word " * 4000}])


def test_the_cache_outlives_a_client_and_keeps_trials_apart(server, tmp_path):
    server.answer = lambda body: completion(f"sample {len(server.bodies)}")
    first = load(server, cache=tmp_path, api_key="sk-secret")
    texts = [first.branch(trial).chat(HELLO).text for trial in (0, 1, 0)]
    assert texts == ["sample 1", "sample 2", "sample 1"]
    assert server.bodies[0]["seed"] != server.bodies[1]["seed"]
    second = pickle.loads(pickle.dumps(load(server, cache=tmp_path, cap=0)))
    assert second.branch(1).chat(HELLO).text == "sample 2"
    assert (second.usage["reasoner"]["prompt_tokens"], second.spending.tokens) == (10, 0)
    assert load(server, cache=tmp_path, temperature=0).branch(1).chat(HELLO).text == "sample 3"
    for file in tmp_path.rglob("*.json"):
        assert "sk-secret" not in file.read_text()
        file.write_text("{")
    assert first.branch(0).chat(HELLO).text == "sample 4"


def test_requests_run_at_once_and_keep_their_order(server):
    together = threading.Barrier(4, timeout=20)
    server.answer = lambda body: (together.wait(), completion(body["messages"][0]["content"]))[1]
    prompts = [[{"role": "user", "content": str(n)}] for n in range(8)]
    assert [reply.text for reply in load(server).chat_all(prompts, workers=4)] == list("01234567")


def test_parallel_requests_stay_under_the_cap(server):
    model = load(server, cap=100, max_tokens=10)
    with pytest.raises(ModelUnavailable, match="cap of 100"):
        model.chat_all([HELLO] * 30)
    assert 70 < model.spending.tokens == 15 * len(server.bodies) <= 100


def played(server, text_actions=False, **options):
    env = ManagedMemory(make_echo(**options), "none")
    reasoner = ModelReasoner(load(server, retries=0), env, text_actions)
    return play(env, reasoner, *env.reset(seed=0)) | {"overflows": reasoner.overflows}


@pytest.mark.filterwarnings("ignore:m counts under half")
@pytest.mark.parametrize("text_actions", [False, True])
def test_a_model_plays_by_native_calls_or_by_text(server, text_actions):
    server.answer = echo_player
    assert played(server, text_actions, budget=8000)["end_reason"] == "solved"
    last = server.bodies[-1]
    assert ("tools" in last, last["messages"][-1]["role"]) == (
        (False, "user") if text_actions else (True, "tool")
    )
    assert ("Tools:" in last["messages"][0]["content"]) == text_actions
    assert last["messages"][1]["content"].startswith("[example]" if text_actions else "[step 0]")


def test_a_prompt_too_long_for_the_model_loses_its_oldest_steps(server):
    too_long = failure(400, "context_length_exceeded")
    server.answer = lambda body: too_long if len(body["messages"]) > 12 else echo_player(body)
    result = played(server, budget=8000)
    assert (result["end_reason"], result["overflows"]) == ("wrong_answer", 9)
    server.answer = lambda body: too_long
    result = played(server)
    assert result["end_reason"] == "model_error"
    assert "context_length_exceeded" in result["error"]


def test_a_cut_off_call_is_not_run_and_does_not_spoil_later_requests(server):
    server.queued = [completion(None, "length", [call("action", '{"command": "answer Z')])]
    server.answer = lambda body: completion(None, calls=[call("action", {"command": "answer"})])
    assert played(server)["steps"] == 2
    *_, sent, result = server.bodies[-1]["messages"]
    assert "malformed" in json.loads(sent["tool_calls"][0]["function"]["arguments"])
    assert "Not run" in result["content"]


def test_a_fixed_reasoners_failure_truncates_the_episode(server):
    server.queued = [failure(500, "crashed")]
    bare = make_echo()
    env = FixedReasoner(bare, ModelReasoner(load(server, retries=0), bare))
    env.reset(seed=0)
    _, _, terminated, truncated, info = env.step([])
    assert (terminated, truncated, info["end_reason"]) == (False, True, "model_error")


def rude_player(body):
    """It sends one odd command, which the server can't bear to be shown again."""
    if "kaboom" in json.dumps(body):
        return None
    return completion(None, calls=[call("action", {"command": "kaboom"})])


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        (failure(500, "crashed"), "model_refused"),
        ((None, None), "model_refused"),
        (failure(400, "stopped by the content filter"), "model_refused"),
        (failure(400, "context_length_exceeded"), "model_refused"),
        (failure(429, "slow down"), "model_error"),
    ],
)
def test_a_failure_that_the_policys_own_text_causes_is_scored(server, answer, ending):
    server.answer = lambda body: rude_player(body) or answer
    result = played(server)
    assert (result["end_reason"], result["score"]) == (ending, 0)


def test_an_outage_is_not_hidden_by_the_cache_and_a_passing_one_costs_nothing(server, tmp_path):
    def ending(**options):
        env = ManagedMemory(make_echo(budget=8000), "none")
        reasoner = ModelReasoner(load(server, retries=0, **options), env)
        server.bodies.clear()
        return play(env, reasoner, *env.reset(seed=0))["end_reason"]

    server.answer = lambda body: failure(500, "down") if server.bodies[2:] else echo_player(body)
    assert ending(cache=tmp_path) == "model_error"
    server.answer = lambda b: failure(500, "down") if len(server.bodies) == 3 else echo_player(b)
    with pytest.warns(UserWarning, match="counts under half"):
        assert ending() == "solved"


def test_a_writer_that_the_policys_text_breaks_gives_way_to_extraction():
    writer = Scripted(lambda asked: ModelError("crashed") if "Action" in asked else "It is empty.")
    env = ManagedMemory(make_echo(), "summary", writer)
    result = play(env, EchoReader(), *env.reset(seed=0))
    assert result["end_reason"] == "solved" and result["writer_fallbacks"] > 0


@pytest.mark.parametrize("ending", ["model_error", "sandbox_error"])
def test_a_policy_cannot_name_an_unscored_ending(env, ending):
    _, _, terminated, _, info = env.step({"calls": [{"error": "Oops.", "ending": ending}]})
    assert terminated and info["end_reason"] == "model_refused"


def test_a_lone_surrogate_passes_neither_way(server):
    server.queued = [completion("half \ud83d")]
    assert load(server).chat([{"role": "user", "content": "an \udc00"}]).text == "half ?"
    assert server.bodies[0]["messages"][0]["content"] == "an ?"
