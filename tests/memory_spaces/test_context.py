import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import make_echo, prompt, run, say

from memgym_envs.harness.factory import make_env
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.memory_spaces.operations import MOVED, memory_tool
from memgym_envs.memory_spaces.truncation import CUT_MARK
from memgym_envs.wrappers import ChatActions, ManagedMemory, Scaffolded
from memgym_envs.wrappers.chat_actions import reply_action


def test_condense_replaces_whole_steps_with_a_summary(env):
    before = say(env, "alpha", "beta", "gamma", "delta")[0]
    operation = {"op": "condense", "first": 2, "last": 3, "summary": "two letters"}
    obs, *_, info = env.step({"memory": [operation]})
    [event] = info["condensations"]
    assert (event["step"], event["cause"], event["summary"]) == (5, "policy", "two letters")
    assert (event["forgotten"], event["offset"]) == ([4, 5, 6, 7], 4)
    assert event["tokens_after"] < event["tokens_before"] == before["budget"][0]
    assert obs["messages"][4]["content"] == "[summary of steps 2-3]\ntwo letters"
    assert obs["messages"][5:7] == before["messages"][8:]
    assert "beta" not in repr(obs).lower()
    assert prompt(obs).count("two letters") == 1


def test_a_summary_can_be_condensed_again_but_only_whole(env):
    say(env, "a", "b", "c")
    run(env, "condense", first=1, last=2, summary="old news")
    assert "take it whole" in run(env, "condense", first=2, last=3)["text"]
    assert run(env, "condense", first=1, last=3)["ok"]
    assert "old news" not in env.render()


def test_mask_keeps_the_actions(env):
    say(env, "alpha", "beta")
    obs, *_, info = env.step({"memory": [{"op": "mask", "first": 1, "last": 2}]})
    assert "alpha" in prompt(obs)
    assert "ALPHA" not in prompt(obs)
    assert info["condensations"][0]["forgotten"] == [3, 5]
    assert "frees nothing" in run(env, "mask", first=1, last=2)["text"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"first": 0, "last": 1}, "always kept"),
        ({"first": 2, "last": 1}, "greater"),
        ({"first": 1, "last": 3}, "before this one"),
        ({"first": 1, "last": 1, "summary": "word " * 200}, "frees nothing"),
        ({"first": 1, "last": 2, "summary": "word " * 5000}, "no room for the newest step"),
    ],
)
def test_a_bad_condensation_changes_nothing(env, arguments, reason):
    before = say(env, "a", "b")[0]["messages"]
    obs, *_, info = env.step({"memory": [{"op": "condense", **arguments}]})
    assert reason in obs["memory"]["results"][0]["text"]
    assert obs["messages"][: len(before)] == before
    assert info["condensations"] == []


def test_recall_comes_last_replaces_the_previous_one_and_is_evicted_first(env):
    say(env, "oldest")
    obs, *_ = env.step({"memory": [{"op": "recall", "text": "apples"}], "task": "x"})
    assert "apples" in obs["messages"][-1]["content"]
    obs, *_, info = env.step({"memory": [{"op": "recall", "text": "pears " * 300}]})
    assert "apples" not in prompt(obs)
    assert [event["kind"] for event in info["condensations"]] == ["recall"]
    while "pears" in prompt(obs):
        obs, *_ = say(env, "big 50")
    assert "OLDEST" in prompt(obs)


def test_overflow_drops_the_oldest_in_one_block_and_spares_pins(env):
    say(env, "pinned", "unpinned")
    assert run(env, "pin", step=1)["ok"]
    assert "Unpin it first" in run(env, "condense", first=1, last=2)["text"]
    steps = [say(env, "big 60") for _ in range(40)]
    events = [event for *_, info in steps for event in info["condensations"]]
    assert {event["cause"] for event in events} == {"overflow"}
    assert 3 <= len(events) <= 14  # each frees room for several steps
    assert "said: PINNED" in prompt(steps[-1][0])
    assert "UNPINNED" not in prompt(steps[-1][0])
    run(env, "unpin", step=1)
    assert "PINNED" not in prompt(say(env, *["big 60"] * 8)[0])


def test_pins_cannot_crowd_out_the_newest_step(env):
    for step in range(1, 30, 2):
        say(env, "big 250")
        if not (result := run(env, "pin", step=step))["ok"]:
            break
    assert "no room for the newest step" in result["text"]
    assert "HELLO" in prompt(say(env, "hello")[0])


def test_a_flood_is_cut_with_a_mark_and_leaves_the_history(env):
    obs, *_, info = say(env, "earlier", "big 50000")
    newest = obs["messages"][-1]["content"]
    assert newest.startswith("[step 2]\nfirst word")
    assert CUT_MARK in newest
    assert "word last" in newest
    assert "EARLIER" in prompt(obs)
    assert [(e["cause"], e["kind"]) for e in info["condensations"]] == [("overflow", "cut")]


def test_a_cut_result_is_not_in_the_data_either():
    env = make_echo(memory_budget=100_000)
    env.reset(seed=0)
    text = "word\n" * 5000 + "needle\n" + "word\n" * 5000
    env.step({"memory": [{"op": "create", "path": "a", "file_text": text}]})
    obs, *_ = env.step({"memory": [{"op": "view", "path": "a"}], "reply": "long " * 9000})
    assert "needle" not in repr(obs)
    assert CUT_MARK in obs["messages"][-2]["content"]
    assert obs["memory"]["results"][0]["ok"]


numbers = st.integers(0, 14)
texts = st.sampled_from(["", "note", "word " * 60, "word " * 3000, "记忆🙂" * 400])
operations = st.one_of(
    st.fixed_dictionaries(
        {"command": st.just("condense"), "first": numbers, "last": numbers, "summary": texts}
    ),
    st.fixed_dictionaries({"command": st.just("mask"), "first": numbers, "last": numbers}),
    st.fixed_dictionaries({"command": st.sampled_from(["pin", "unpin"]), "step": numbers}),
    st.fixed_dictionaries({"command": st.just("recall"), "text": texts}),
    st.fixed_dictionaries({"command": st.just("append"), "path": st.just("a"), "text": texts}),
).map(lambda arguments: {"name": "memory", "arguments": arguments})
commands = st.sampled_from(["hi", "big 40", "big 300", "big 9000"]).map(
    lambda command: {"name": "action", "arguments": {"command": command}}
)
replies = st.tuples(texts, st.lists(operations | commands, max_size=4), st.sampled_from([1, 1, 15]))


@given(st.lists(replies, min_size=8, max_size=16), st.sampled_from([1100, 2000]))
def test_any_sequence_keeps_the_budget_the_pairs_and_the_prefix(script, budget):
    env = ChatActions(make_echo(budget=budget, reserve=100))
    obs, _ = env.reset(seed=0)
    head = obs["messages"]
    for text, calls, repeats in script:
        before = obs["messages"]
        requests = [{"function": call} for call in calls * repeats]
        obs, *_, info = env.step({"content": text, "tool_calls": requests})
        messages = obs["messages"]
        assert obs["budget"][0] <= budget - 100
        assert f"[{obs['budget'][0]}/{budget} tokens" in messages[-1]["content"]
        assert f"[step {info['step']}]" in prompt(obs)
        assert messages[:2] == head
        if not info["condensations"]:
            assert messages[: len(before)] == before
        waiting = []
        for message in messages:
            if message["role"] == "tool":
                assert message["tool_call_id"] == waiting.pop(0)
            else:
                assert not waiting
                waiting = [call["id"] for call in message.get("tool_calls", ())]
        assert not waiting


def test_what_was_just_recalled_is_shown_though_the_context_is_full(env):
    say(env, *["big 150"] * 9)
    text = "kept " * 300
    obs, *_, info = env.step({"memory": [{"op": "recall", "text": text}]})
    assert text in prompt(obs) and info["condensations"][0]["kind"] == "evict"
    assert text not in prompt(say(env, "big 600")[0])


def test_a_large_page_gives_way_bit_by_bit_to_tiny_steps(env):
    page = "\n".join(f"row {number} holds v{number}x" for number in range(10, 80))
    obs, *_ = env.step({"task": page, "reply": "Reading."})  # most of the room
    reply, sizes, events = obs["messages"][2], [], 0
    while CUT_MARK not in prompt(obs):
        obs, *_, info = say(env, "hi")
    [event] = info["condensations"]
    assert (event["kind"], event["forgotten"]) == ("evict", [3])
    assert event["tokens_after"] > 0.85 * 1875
    while "[step 1]" in prompt(obs):
        assert obs["messages"][2] == reply
        head, tail = obs["messages"][3]["content"].split(f"\n{CUT_MARK}\n")
        assert head.startswith("[step 1]\nYou said: ROW 10 ") and head.endswith("X")
        assert tail.startswith("ROW ") and page.upper().endswith(tail)
        sizes.append(len(head + tail))
        obs, *_, info = say(env, "hi")
        events += len(info["condensations"])
    assert sizes == sorted(sizes, reverse=True) and len(set(sizes)) > 1
    assert len(sizes) >= 4 * events  # the prefix holds in between


SUMMARY = 'The "code" is\nZX1Q, as the café said.'


def manners(operation):
    """An operation as a dict action, and as each kind of reply."""
    arguments = {("command" if key == "op" else key): value for key, value in operation.items()}
    call = {"name": "memory", "arguments": json.dumps(arguments)}
    replies = [
        f"Tidying.\n```memory\n{json.dumps(operation, indent=1)}\n```",
        f"<tool_call>{json.dumps(call)}</tool_call>",
        json.dumps(call | {"arguments": arguments}, ensure_ascii=False).replace("\\n", "\n"),
    ]
    native = {"content": "Tidying.", "tool_calls": [{"id": "a", "function": call}]}
    own = [f"{operation['op']}: {SUMMARY}", f"run({json.dumps(SUMMARY, ensure_ascii=False)})"]
    actions = [{"memory": [operation], "reply": reply} for reply in ["", *replies, *own]]
    return [reply_action(each, [memory_tool()], 3, None) for each in [native, *replies]] + actions


@pytest.mark.parametrize(
    ("operation", "is_run"),
    [
        ({"op": "condense", "first": 1, "last": 2, "summary": SUMMARY}, True),
        ({"op": "recall", "text": SUMMARY}, True),
        ({"op": "condense", "first": 1, "last": 9, "summary": SUMMARY}, False),
    ],
)
def test_a_summary_or_a_recall_stands_once_however_it_was_sent(env, operation, is_run):
    for action in manners(operation):
        env.reset(seed=0)
        say(env, "big 40", "big 40")
        obs, *_ = env.step(action)
        shown = env.render()
        assert obs["memory"]["results"][0]["ok"] == is_run
        assert (shown.count("ZX1Q"), shown.count(MOVED)) == (1, is_run)
        assert ("Tidying." in shown) == ("Tidying." in action["reply"])


def test_a_copy_of_the_moved_mark_is_no_summary(env):
    say(env, "big 40", "big 40")
    result = run(env, "condense", first=1, last=2, summary=MOVED)
    assert not result["ok"] and "Write the summary itself" in result["text"]


@pytest.mark.parametrize("budget", [990, 2000])
def test_full_and_none_show_one_prompt_until_something_is_forgotten(budget):
    full, none = (
        make_env("Test/Echo-v0", {"budget": budget}, name, ModelRoles())
        for name in ("full", "none")
    )
    whole, (obs, info) = full.reset(seed=0)[0], none.reset(seed=0)
    while not info["condensations"]:
        assert whole["messages"] == obs["messages"]
        whole, (obs, *_, info) = full.step("big 50")[0], none.step("big 50")
    assert info["step"] > 5
    assert whole["messages"][-1]["content"].endswith(f"\n[{whole['budget'][0]} tokens]")


@pytest.mark.parametrize("wrap", [lambda env: env, Scaffolded])
def test_the_prompt_gives_the_files_limit_and_their_use(wrap):
    env = wrap(make_echo(memory_budget=777))
    assert "777 tokens" in env.reset(seed=0)[0]["messages"][0]["content"]
    obs, *_ = env.step({"memory": [{"op": "append", "path": "a", "text": "word " * 30}]})
    used = sum(file["tokens"] for file in obs["memory"]["files"])
    assert f"; files {used}/777 tokens: a (1 lines)" in obs["messages"][-1]["content"]
    assert "777" not in prompt(ManagedMemory(make_echo(memory_budget=777), "none").reset()[0])
