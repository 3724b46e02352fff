"""Models that reason: their room, and what their providers attach to replies."""

import json
import pickle
import re

import gymnasium as gym
import pytest
from servers import MockServer, call, completion, echo_player, failure
from worlds import make_echo, say

import memgym_envs
from memgym_envs import ModelReasoner, compare, models
from memgym_envs.harness.episodes import play
from memgym_envs.memory_spaces import MessageMemory
from memgym_envs.tracks.synthetic.assisted import judged_right
from memgym_envs.training.sft_data import sft_examples
from memgym_envs.wrappers import (
    ChatActions,
    FixedReasoner,
    ManagedMemory,
    RecordTrajectory,
    Scaffolded,
    read_trajectories,
)

pytestmark = pytest.mark.filterwarnings("ignore:m counts under half")

HELLO = [{"role": "user", "content": "hello"}]
THOUGHT = "Let me ponder. " * 200
THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]}
NO_ROOM = "Could not finish the message because max_tokens or model output limit was reached."
HIDDEN = {"completion_tokens_details": {"reasoning_tokens": 800}}


def load(server, **options):
    return models.load(f"m@{server.url}", retries=0, **options)


def with_usage(answer, **counts):
    return 200, answer[1] | {"usage": answer[1]["usage"] | counts}


# For each way to reason: a whole reply with this answer, and one that ran out of room.
WAYS = {
    "field": (
        lambda text: completion(text, reasoning_content=THOUGHT),
        completion("", "length", reasoning_content="Yes, let me"),
    ),
    "inline": (
        lambda text: completion(f"<think>{THOUGHT}</think>\n\n{text}"),
        completion("<think>Yes, let me", "length"),
    ),
    "opened by the template": (
        lambda text: completion(f"{THOUGHT}\n</think>\n\n{text}"),
        completion("Yes, let me\nponder\nthis", "length"),
    ),
    "parts": (
        lambda text: completion([THINKING, {"type": "text", "text": text}]),
        completion([THINKING], "length"),
    ),
    "hidden": (lambda text: with_usage(completion(text), **HIDDEN), completion(None, "length")),
    "hidden, and half an answer": (
        lambda text: with_usage(completion(text), total_tokens=815),
        with_usage(completion("Ye", "length"), total_tokens=815),
    ),
    "an error": (completion, failure(400, NO_ROOM)),
}


def thinker(server, way, answer=lambda body: "Yes."):
    whole, cut = WAYS[way]
    server.passes_checks = False
    server.answer = lambda body: whole(answer(body)) if body["max_tokens"] > 800 else cut


@pytest.mark.parametrize("way", WAYS)
def test_a_short_answer_has_room_for_the_reasoning_before_it(server, tmp_path, way):
    thinker(server, way)
    model = load(server, cache=tmp_path, reasoning_tokens=900)
    assert model.chat(HELLO, role="judge", max_tokens=16).text == "Yes."
    server.bodies.clear()
    assert model.branch(1).chat(HELLO, role="judge", max_tokens=16).text == "Yes."
    assert [body["max_tokens"] for body in server.bodies] == [916]
    again = load(server, cache=tmp_path, reasoning_tokens=900, cap=0)
    for each in (again.branch(1), again):
        each.chat(HELLO, role="judge", max_tokens=16)
    assert again.usage == model.usage


def test_a_model_that_does_not_reason_keeps_its_limit(server):
    server.answer = lambda body: completion("Once upon", "length")
    model = load(server, max_tokens=2)
    assert [model.chat(HELLO).text for _ in range(2)] == ["Once upon"] * 2
    assert ([body["max_tokens"] for body in server.bodies], len(server.checks)) == ([2, 2], 1)


def test_the_room_gives_way_to_the_window(server):
    too_long = failure(400, "This model's maximum context length is 4096 tokens.")
    whole, cut = WAYS["field"]
    by_room = [cut, whole("Yes."), too_long]
    server.answer = lambda body: by_room[(body["max_tokens"] > 800) + (body["max_tokens"] > 4000)]
    assert load(server, max_tokens=16).chat(HELLO).text == "Yes."
    assert server.bodies[-1]["max_tokens"] == 2048 + 16


def test_a_limit_must_exceed_anthropics_thinking_budget(server):
    too_low = failure(
        400,
        "`max_tokens` must be greater than `thinking.budget_tokens`. Please consult our "
        "documentation at https://docs.claude.com/en/docs/build-with-claude/extended-thinking"
        "#max-tokens-and-context-window-size",
    )

    def answer(body):
        if body["max_tokens"] <= body["thinking"]["budget_tokens"]:
            return too_low
        if "long" in str(body["messages"]):
            return failure(400, "input length and `max_tokens` exceed context limit")
        return completion("Yes.", "length" if "cut" in str(body["messages"]) else "stop")

    server.passes_checks, server.answer = False, answer
    fields = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    model = load(server, fields=fields)
    assert model.chat([{"role": "user", "content": "cut"}], max_tokens=16).text == "Yes."
    load(server, fields=fields).check("judge", tools=False)
    with pytest.raises(models.ContextOverflow):
        model.chat([{"role": "user", "content": "long"}])
    with pytest.raises(models.ModelUnavailable, match="Raise --reasoning-tokens"):
        load(server, fields=fields, reasoning_tokens=100).check()


@pytest.fixture(scope="module")
def question():
    with gym.make("MemGym/DR-v0", difficulty="starter") as env:
        generator = env.unwrapped.track.generator
        return generator.make(generator.task_id("train", 0))[0].questions[0]


@pytest.mark.parametrize("way", ["field", "opened by the template"])
def test_reasoning_is_no_verdict(server, question, way):
    sound = f"Reference: {question.answer}\nResponse: that one"
    thinker(server, way, lambda body: "Yes." if sound in body["messages"][0]["content"] else "No.")
    assert judged_right(load(server), "that one", question)
    with pytest.warns(UserWarning, match="--reasoning-tokens"):  # noqa: SIM117
        with pytest.raises(models.ModelError, match="no verdict"):
            judged_right(load(server, reasoning_tokens=100), "that one", question)


@pytest.mark.filterwarnings("ignore:m reasoned until")
@pytest.mark.parametrize("way", ["opened by the template", "inline", "refusal"])
def test_neither_reasoning_nor_a_refusal_is_a_summary(server, way):
    if way == "refusal":
        refusal = completion(None, refusal="Let me ponder no such thing.")
        server.answer = lambda body: refusal if "fish" in str(body) else completion()
    else:
        thinker(server, way)
    memory = MessageMemory("summary", 400, model=load(server, reasoning_tokens=0))
    day = [
        {"role": "assistant", "content": "And?"},
        {"role": "user", "content": "We eat fish. " * 9},
    ]
    kept = str(memory([*HELLO, *day * 12]))
    assert "summary of" in kept and "ponder" not in kept
    assert memory.strategy.writer_fallbacks > 0


def attaching(way):
    """Plays Echo, and refuses a history in which a native call is not as it gave it."""
    given = []

    def answer(body):
        if "<record>" in body["messages"][-1]["content"]:
            assert "ponder" not in str(body)
            return echo_player(body)
        replies = [each for each in body["messages"][3:] if each["role"] == "assistant"]
        if "tools" not in body:
            assert not re.search("ponder|signature", str(body))
        elif any(each not in given for each in replies):
            return failure(401, "A reply came back changed.")
        plain = [m | {"content": str(m["content"])} for m in body["messages"]]
        message = echo_player(body | {"messages": plain})[1]["choices"][0]["message"]
        text, calls, mark = message["content"] or "", message["tool_calls"], len(given)
        message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
        if way == "signature":
            (calls or [message])[0]["extra_content"] = {"google": {"thought_signature": mark}}
        elif way == "field":
            message["reasoning_content"] = f"{mark} {THOUGHT}"
        elif way == "inline":
            message["content"] = f"<think>{mark} {THOUGHT}</think>\n\n{text}"
        else:
            message["content"] = [THINKING] + [{"type": "text", "text": text}] * bool(text)
        given.append(message)
        return completion(**{"calls" if k == "tool_calls" else k: v for k, v in message.items()})

    return answer


def figures(server, text_actions):
    env = ManagedMemory(make_echo(budget=1500), "window")
    result = play(env, ModelReasoner(load(server), env, text_actions), *env.reset(seed=0))
    return result["end_reason"], result["steps"], result["tokens"]


@pytest.mark.parametrize("text_actions", [False, True])
@pytest.mark.parametrize("way", ["signature", "field", "inline", "parts"])
def test_attachments_go_back_only_with_native_calls_and_take_no_budget(server, way, text_actions):
    server.answer = echo_player
    plain = figures(server, text_actions)
    server.answer = attaching(way)
    assert figures(server, text_actions) == plain


def test_attachments_pass_through_shared_steps_the_cache_and_recordings(server, tmp_path):
    def bench():
        options, model = {"budget": 1500}, f"m@{server.url}"
        strategies = ["mask", "summary"]
        return compare("Test/Echo-v0", strategies, 1, tmp_path, options, model=model, record=True)

    server.answer = attaching("field")
    results = bench()
    assert [row["lost_episodes"] for row in results["rows"]] == [0] * 4
    assert results["rows"][-1]["score"] == 1 and results["rows"][-1]["shared_steps"] > 0
    server.heads.clear()
    assert (bench()["rows"], server.heads) == (results["rows"], [])
    [episode] = read_trajectories(tmp_path / "episodes/Test-Echo-v0/full")
    assert episode.at(1).messages[2]["reasoning_content"] == f"0 {THOUGHT}"
    [example] = sft_examples(episode, merge=True)
    assert "ponder" not in str(example)


def test_a_fork_keeps_attachments_and_another_provider_gets_none(server, tmp_path):
    server.answer = attaching("signature")
    env = RecordTrajectory(make_echo(), tmp_path)
    reasoner, obs = ModelReasoner(load(server), env), env.reset(seed=0)[0]
    for _ in range(3):
        obs = env.step(reasoner(obs))[0]
    saved = pickle.loads(pickle.dumps(memgym_envs.snapshot(env)))
    env.reset(seed=1)
    obs = memgym_envs.restore(env, saved)[0]
    reasoner(obs)
    assert str(server.bodies[-1]).count("thought_signature") == 3
    with MockServer() as other:
        ModelReasoner(load(other), env)(obs)
        other.shutdown()
    assert not any(word in str(other.bodies) for word in ("signature", "attached", server.url))


def test_a_policy_and_its_fixed_reasoner_see_only_their_own_attachments(server):
    server.answer = lambda body: completion("```action\nhi\n```", reasoning_content="theirs")
    bare = make_echo()
    env = ChatActions(FixedReasoner(bare, ModelReasoner(load(server), bare)))
    env.reset(seed=0)
    for _ in range(2):
        obs = env.step({"content": "Nothing to note.", "reasoning_content": "mine"})[0]
    seen = str(obs["messages"]), json.dumps(server.bodies[-1]["messages"])
    assert [(text.count("mine"), text.count("theirs")) for text in seen] == [(2, 0), (0, 1)]
    assert "attached" not in "".join(seen) and "of_reasoner" not in "".join(seen)


def test_the_log_plan_agent_leaves_reasoning_out_and_reads_an_open_fence(server):
    server.answer = lambda body: completion("<think>\nDONE\n</think>```action\nhi")
    env = Scaffolded(make_echo(), "plain")
    agent, obs = memgym_envs.LogPlanAgent(load(server), env), env.reset(seed=0)[0]
    for _ in range(3):
        obs = env.step(agent(obs))[0]
    assert "You said: HI" in str(obs["messages"])
    assert "<think>" not in str(server.bodies)
    assert not any("<think>" in message["content"] for message in obs["messages"])


@pytest.mark.heavy
def test_a_simulated_customer_gets_its_attachments_back(server):
    signed = call("check_status_bar", {}) | {
        "extra_content": {"google": {"thought_signature": "s"}}
    }
    server.queued = [completion(None, calls=[signed]), completion("Help.", reasoning_content="Hm.")]
    with gym.make("MemGym/Tau2-v0", domain="mock", chain=1, user=load(server)) as env:
        env.reset(seed=0)
        say(env, "Hello.")
    first, second = (m for m in server.bodies[-1]["messages"] if m["role"] == "assistant")
    assert first["tool_calls"][0]["extra_content"] == signed["extra_content"]
    assert second == {"role": "assistant", "content": "Help.", "reasoning_content": "Hm."}
