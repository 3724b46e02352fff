"""SmolLM2-135M, in this process and behind a real `transformers serve`."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import gymnasium as gym
import pytest
from servers import SMOL, call
from worlds import newest, say

import memgym_envs
from memgym_envs import models
from memgym_envs.harness.episodes import play
from memgym_envs.memory_spaces import MessageMemory, function_tool
from memgym_envs.wrappers import RecordTrajectory, Scaffolded, read_trajectories

CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]
# SmolLM2's own template ignores tools. This one shows them, and the parser finds calls.
TEMPLATE = (
    "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}<tool_call>"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
    "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CALLS = {"open": "<tool_call>", "close": "</tool_call>", "repeats": True, "content": "json"}
PARSER = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "tool_calls": CALLS | {"transform": {"type": "function", "function": "{content}"}},
        "content": {"close": "<|im_end|>", "content": "text"},
    },
}
WEATHER = [function_tool("weather", "The weather.", {"city": {"type": "string"}}, ["city"])]


def weather_questions():
    messages = []
    for city in ("Paris", "Tokyo", "Lima"):
        messages += [
            {"role": "user", "content": f"Weather in {city}?"},
            {"role": "assistant", "content": "", "tool_calls": [call("weather", {"city": city})]},
            {"role": "tool", "tool_call_id": "c1", "content": "sunny"},
        ]
    return [*messages, {"role": "user", "content": "Weather in Oslo?"}]


def copy_with_tools(folder):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    tokenizer.chat_template, tokenizer.response_template = TEMPLATE, PARSER
    tokenizer.save_pretrained(folder)
    transformers.AutoModelForCausalLM.from_pretrained(SMOL).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def served(tmp_path):
    """The server's URL. It loads whichever model a request names."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--device", "cpu", "--dtype", "float32"]
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        for _ in range(360):
            assert server.poll() is None, (tmp_path / "log").read_text()
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                break
            except OSError:
                time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.terminate()
        server.wait(60)


def test_a_real_server_chats_calls_tools_and_plays(served, tmp_path):
    model = models.load(f"{SMOL}@{served}", temperature=0, max_tokens=24)
    reply = model.chat(CAPITAL)
    assert "Paris" in reply.text
    assert 30 < reply.prompt_tokens < 45
    assert model.chat(CAPITAL, max_tokens=2).cut_off

    options = {"budget": 900, "max_steps": 2}
    results = memgym_envs.compare(
        "Test/Echo-v0",
        [],
        1,
        tmp_path / "run",
        options,
        model=model,
        text_actions=True,
        noise=False,
    )
    none, full = results["rows"]
    assert (none["reasoner"], none["episodes"], full["episodes"]) == (SMOL, 1, 1)
    assert full["usage"]["reasoner"]["calls"] >= full["steps"] > 0
    assert none["shared_steps"] == none["steps"]

    caller = models.load(copy_with_tools(tmp_path / "copy"), base_url=served, temperature=0)
    [made] = caller.chat(weather_questions(), tools=WEATHER, max_tokens=30).message["tool_calls"]
    assert made["function"]["name"] == "weather"
    assert json.loads(made["function"]["arguments"]) == {"city": "Oslo"}


def test_a_local_model_chats_samples_by_branch_and_writes():
    model = models.load(f"hf:{SMOL}", temperature=0, max_tokens=12)
    assert not model.takes_tools
    assert "Paris" in model.chat(CAPITAL).text
    assert model.chat(CAPITAL, max_tokens=2).cut_off
    with pytest.raises(models.ContextOverflow, match="8192"):
        model.chat([{"role": "user", "content": "word " * 9000}])

    memory = MessageMemory("adaptive(tokens=40)", 400, model=model)
    history = [{"role": "user", "content": "Plan my trip."}]
    for day in range(12):
        history.append({"role": "assistant", "content": f"Day {day}?"})
        history.append({"role": "user", "content": "We walk along the river and eat fish. " * 4})
    assert memory.count_tokens(memory(history)) <= 400
    assert model.usage["writer"]["completion_tokens"] > 0

    model.temperature = 1.5
    story = [{"role": "user", "content": "Tell a story."}]
    first, second, again = (model.branch(trial).chat(story).text for trial in (0, 1, 0))
    assert first == again != second


def test_a_local_model_gets_tools_where_its_template_shows_them(tmp_path):
    model = models.load(f"hf:{copy_with_tools(tmp_path)}", temperature=0, max_tokens=30)
    assert model.takes_tools
    [made] = model.chat(weather_questions(), tools=WEATHER).message["tool_calls"]
    assert made["function"] == {"name": "weather", "arguments": '{"city": "Oslo"}'}
    assert "tool_calls" not in model.chat(weather_questions(), tools=WEATHER, max_tokens=12).message


def test_embeddings_find_what_shares_no_word_with_the_query():
    history = [{"role": "user", "content": "Which medicine makes me ill?"}]
    fillers = [f"The {thing} was repainted on a quiet afternoon. " * 6 for thing in "abcdefghij"]
    for text in ["Penicillin gives this patient an allergic rash.", *fillers]:
        history += [{"role": "assistant", "content": "Next."}, {"role": "user", "content": text}]
    recalled = {
        name: str(MessageMemory(f"{name}(top=1)", 500)(history)) for name in ("rag", "bm25")
    }
    assert "Penicillin" in recalled["rag"]
    assert "Penicillin" not in recalled["bm25"]


@pytest.fixture(scope="module")
def smol():
    return models.load(f"hf:{SMOL}", temperature=0, max_tokens=12)


def test_a_real_model_logs_and_plans_through_a_recorded_game(smol, tmp_path):
    game = Scaffolded(gym.make("MemGym/Crafter-v0", max_steps=2), "plain")
    with RecordTrajectory(game, tmp_path) as env:
        agent = memgym_envs.LogPlanAgent(smol, env)
        assert play(env, agent, *env.reset(seed=0))["end_reason"] == "step_limit"
    [episode] = read_trajectories(tmp_path)
    cues = [episode.at(n + 1).messages[-1]["content"] for n in range(len(episode.steps))]
    assert ["[LOG 1/" in cue for cue in cues].count(True) == 2
    assert all(step["action"]["reply"] for step in episode.steps)


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("MemGym/Tau2-v0", {"domain": "mock", "chain": 1}),
        ("MemGym/AMemGym-v0", {"first_rounds": 2, "difficulty": "starter"}),
    ],
)
def test_a_real_model_plays_the_user(smol, env_id, options):
    with gym.make(env_id, user=(user := smol.branch(env_id)), **options) as env:
        env.reset(seed=0)
        obs, *_, info = say(env, "Hello.", "What else can I do for you?")
        assert SMOL in env.unwrapped.track.figures()["user"]
    assert info["end_reason"] is None
    assert user.usage["user"]["completion_tokens"] > 2
    assert len(newest(obs).split()) > 6
