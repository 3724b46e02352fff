"""The strategies on the real mem0ai and LangChain, and what results say of whose code ran."""

import json
import pickle
import re

import pytest
from servers import Scripted, call, completion, failure
from worlds import make_echo, prompt, say

from memgym_envs import compare, restore, snapshot
from memgym_envs.cli.model_flags import RequestFlags
from memgym_envs.memory_spaces import MessageMemory, make_strategy
from memgym_envs.memory_spaces.strategies import Passive
from memgym_envs.memory_spaces.strategies.indexes import hashed_words
from memgym_envs.models import ContextOverflow, ModelError, ModelUnavailable, Spending, load
from memgym_envs.wrappers import ManagedMemory

pytestmark = pytest.mark.heavy
LIBRARIES = ["mem0ai", "langchain"]


@pytest.fixture(autouse=True)
def mem0_folder(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("MEM0_DIR", str(tmp_path_factory.getbasetemp() / "mem0"))


def writes_codes(asked):
    """Answers each library in the form that its prompt asks for."""
    _, is_mem0, new = asked.partition("## New Messages")
    codes = dict.fromkeys(re.findall(r"ZX\d+Q", new or asked))
    facts = [f"The booking code is {code}" for code in codes]
    memories = [{"id": str(n), "text": f, "attributed_to": "user"} for n, f in enumerate(facts)]
    return json.dumps({"memory": memories}) if is_mem0 else "\n".join(facts) or "Nothing."


def answered(text, body):
    """With a count that grows with the prompt, as that of a server which reads all of it does."""
    return completion(text, usage=(len(str(body["messages"])) // 3, 5))


def managed(name, model, **options):
    env = ManagedMemory(make_echo(budget=900, **options), name, model, hashed_words)
    env.reset(seed=0)
    return env


def bench(strategies, out, server, cap=None, **more):
    spending = Spending(cap)
    loads = RequestFlags(server.url).loader(out.parent / "cache", spending)
    server.answer = lambda body: answered(writes_codes(body["messages"][-1]["content"]), body)
    more |= {"writer": "w", "embedder": hashed_words, "load": loads, "noise": False, "workers": 1}
    results = compare("Test/Echo-v0", strategies, 1, out, {"budget": 1200}, **more)
    return {row["strategy"]: row for row in results["rows"]}


def test_their_calls_are_counted_and_cached_and_their_rows_are_told_from_ours(server, tmp_path):
    rows = bench(LIBRARIES, tmp_path / "first", server)
    assert [rows[name]["score"] for name in ("none", *LIBRARIES)] == [0, 1, 1]
    calls = [rows[name]["usage"]["writer"]["calls"] for name in LIBRARIES]
    served = sum(answered("", body)[1]["usage"]["prompt_tokens"] + 5 for body in server.bodies)
    assert sum(rows[name]["writer_tokens"] for name in LIBRARIES) >= served
    assert sum(calls) >= len(server.bodies) > 0  # some steps are alike, and so come from the cache
    assert not re.search(r"Date\n\d", str([b["messages"][-1]["content"] for b in server.bodies]))
    server.bodies.clear()
    again = bench(LIBRARIES, tmp_path / "second", server)
    assert (again, server.bodies) == (rows, [])

    bench(["mem0", "mem0ai"], tmp_path / "both", server)
    report = (tmp_path / "both/results.md").read_text()
    assert "mem0ai runs the library itself: mem0ai 2." in report
    assert "mem0 is MemGym's own version of Mem0" in report


@pytest.mark.parametrize("name", LIBRARIES)
def test_the_cap_stops_them(name, server, tmp_path):
    with pytest.raises(ModelUnavailable, match="spending cap"):
        bench([name], tmp_path / "out", server, cap=1000)
    assert server.bodies == []


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_fork_has_none_of_another_branchs_future_and_asks_nothing(name):
    def branch(env, code):
        return prompt(say(env, code, *["big 200"] * 4, "what is the booking code")[0])

    env = managed(name, model := Scripted(writes_codes))
    branch(env, "ZX1Q")
    snap = pickle.loads(pickle.dumps(snapshot(env)))
    expected = branch(env, "ZX2Q")
    assert "code is ZX1Q" in expected and "code is ZX2Q" in expected
    for target in (env, managed(name, model)):
        restore(target, snap)
        assert "ZX2Q" not in branch(target, "ZX3Q")
        calls = len(model.asked)
        restore(target, snap)
        assert len(model.asked) == calls
        assert branch(target, "ZX2Q") == expected


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_model_that_is_down_ends_the_episode_and_a_useless_one_is_counted(name):
    def last_step(answer):
        env = managed(name, Scripted(answer))
        steps = (say(env, "big 200") for _ in range(5))
        info = next((info for *_, info in steps if info["end_reason"]), {"end_reason": None})
        return info["end_reason"], env.strategy.writer_fallbacks > 0

    def overflows(asked):
        return ContextOverflow("too long") if len(asked) > 100 else "Ready."

    assert last_step(ModelError("down"))[0] == "model_error"
    assert last_step(overflows) == (None, True)
    assert last_step('{"memory": ["bare"]}' if name == "mem0ai" else "") == (None, True)


def test_mem0_asks_for_json_mode_until_a_server_refuses_it(server):
    def answer(body):
        if "response_format" in body and len(server.bodies) > 1:
            return failure(400, "'response_format.type' must be 'json_schema' or 'text'")
        return answered('{"memory": []}', body)

    server.answer = answer
    say(env := managed("mem0ai", model := load(f"w@{server.url}")), *["big 200"] * 6)
    modes = [body.get("response_format") for body in server.bodies]
    assert modes[:3] == [{"type": "json_object"}] * 2 + [None] and not any(modes[3:])
    assert env.strategy.writer_fallbacks == 0 and model.usage["writer"]["calls"] == len(modes) - 1


def test_mem0_works_without_a_model_and_can_be_held_to_the_memory_budget():
    env = managed("mem0ai(limit_index=True)", None, memory_budget=150)
    say(env, *(f"crate K{n}X is by the dock" for n in range(40)))
    restore(other := managed("mem0ai(limit_index=True)", None, memory_budget=150), snapshot(env))
    for each in (env.strategy, other.strategy):
        held = each._current().memory.get_all(filters={"user_id": "agent"}, top_k=99)["results"]
        assert sorted(m["memory"] for m in held) == sorted(
            each._entries[n].text for n in each._live()
        )
        assert 0 < len(held) < len(each._entries)
    assert env.strategy.library.endswith("infer=False")


def test_mem0s_telemetry_is_off_even_if_the_program_imported_it_first(monkeypatch):
    make_strategy("mem0ai", embedder=hashed_words)
    from mem0.memory import main, telemetry

    assert telemetry.client_telemetry.posthog is None  # so it was off at the import
    for module in (main, telemetry):
        monkeypatch.setattr(module, "MEM0_TELEMETRY", True)
    make_strategy("mem0ai", embedder=hashed_words)
    assert not (main.MEM0_TELEMETRY or telemetry.MEM0_TELEMETRY)


def test_langchain_summarises_each_step_once_and_traces_nothing():
    from langsmith import tracing_context, utils

    traced = []
    model = Scripted(lambda asked: traced.append(utils.tracing_is_enabled()) or "gist")
    messages = [{"role": "user", "content": "Look around."}]
    for n in range(30):
        calls = [call("look", f'{{"room": {n}' + "}" * (n % 2), f"c{n}")]  # some are cut off
        messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        messages.append(
            {"role": "tool", "tool_call_id": f"c{n}", "content": f"R{n}R " + "bare " * 60}
        )
    with tracing_context(enabled="local"):
        shown = MessageMemory("langchain", 900, model=model)(messages)
    assert "Here is a summary of the conversation to date:\ngist" in shown[1]["content"]
    assert re.findall(r"R(\d+)R", str([model.asked, shown])) == list(map(str, range(30)))
    assert traced == [False] * len(traced) and 1 < len(traced) < 6
    trimmed = MessageMemory("langchain(trim=100)", 900, model=model)
    assert "too long" in trimmed(messages)[1]["content"] and trimmed.strategy.writer_fallbacks
    with pytest.raises(ValueError, match="needs a model"):
        make_strategy("langchain")


def test_a_model_can_be_given_to_langchain():
    from memgym_envs.models import LangChainModel

    assert LangChainModel(model=Scripted(lambda asked: "gist")).invoke("Sum up.").content == "gist"


class OwnClient(Passive):
    """As a library does, it keeps a client somewhere inside. This one never calls it."""

    def reset(self):
        import openai

        self.library = {"llm": [openai.OpenAI(api_key="none", base_url=self.URL)]}


def test_a_strategy_with_a_client_of_its_own_has_no_cost_and_no_cap(server, tmp_path, monkeypatch):
    monkeypatch.setattr(OwnClient, "URL", server.url, raising=False)
    row = bench([OwnClient], tmp_path / "out", server)["OwnClient"]
    assert (row["uncounted"], row["cost"], row["writer_tokens"]) == ("openai", None, None)
    assert "has its own openai client" in (tmp_path / "out/results.md").read_text()
    with pytest.raises(ValueError, match="cap cannot hold OwnClient"):
        bench([OwnClient], tmp_path / "capped", server, cap=1000)
