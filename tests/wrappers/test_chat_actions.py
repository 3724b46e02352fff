import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import Chatter, Echo, EchoReader, make_echo, prompt

from memgym_envs import MemoryEnv
from memgym_envs.memory_spaces import function_tool, with_example_turns
from memgym_envs.memory_spaces.tokens import estimate_tokens, message_tokens
from memgym_envs.models import Reply
from memgym_envs.tracks.swe.track import SweTrack
from memgym_envs.wrappers import ChatActions, FixedReasoner, ManagedMemory
from memgym_envs.wrappers.tool_calls import text_calls

CALL = '{"name": "action", "arguments": {"command": "hi"}}'


@pytest.fixture
def chat():
    env = ChatActions(make_echo())
    env.reset(seed=0)
    return env


def request(name, arguments, call_id=None):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    "reply",
    [
        "Let me see.\n```action\nhi\n```\nDone.",
        "```ACTION\r\nhi\r\n```",
        "```action\nhi```",
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"```json\n{CALL}\n```",
        CALL,
        json.dumps({"name": "action", "arguments": json.dumps({"command": "hi"})}),
        "So:\n<think>\n```action\nno\n```\n</think>\n```action\nhi\n```",
        "```python\nprint(1)\n```\n```action\nhi\n```",
        *("hi", "Hi", "`hi`", "Action: hi", "```\nhi\n```", "```bash\nhi\n```", "```action hi```"),
        "[step 1]\nhi\n[412/2000 tokens]",
        f"[step 1] {CALL}",
        "```action\n[step 1]\nhi\n[412 tokens]\n```",
    ],
)
def test_text_formats(chat, reply):
    obs, *_ = chat.step(reply)
    assert obs["messages"][-2] == {"role": "assistant", "content": reply}
    assert obs["messages"][-1]["content"].split("\n")[1:-1] == ["You said: HI"]


@pytest.mark.parametrize(
    "thought",
    [
        "<think>\n```action\nno\n```\n</think>\n\n",
        "The template opened it.\n```action\nno\n```\n</think>\n",
        "No line ends it.</think>",
        "<thought>Hm.</thought>",
        "[THINK]Hm.[/THINK] ",
    ],
)
@pytest.mark.parametrize("answer", ["```action\nhi\n```", CALL, "hi"])
def test_reasoning_is_neither_run_nor_charged(chat, thought, answer):
    plain = chat.step(answer)[0]
    chat.reset(seed=0)
    obs = chat.step(thought + answer)[0]
    assert (obs["messages"], obs["budget"][0]) == (plain["messages"], plain["budget"][0])
    assert "You said: HI" in obs["messages"][-1]["content"]


@pytest.mark.parametrize(
    "text",
    ["```action\nhi", "Well.\n```action\nhi\n", "```action\nhi\n``", f"<tool_call>{CALL}", "hi"],
)
@pytest.mark.parametrize("finish", ["stop", "length"])
def test_an_open_call_is_run_only_if_the_model_ended_the_reply(chat, text, finish):
    message = {"role": "assistant", "content": text}
    for output in (
        Reply(message, cut_off=finish == "length"),
        {"index": 0, "message": message, "finish_reason": finish},
    ):
        answer = chat.step(output)[0]["messages"][-1]["content"]
        assert ("You said: HI\n" if finish == "stop" else "cut off") in answer


def test_what_a_provider_attached_stays_with_the_reply_and_is_free(chat):
    call = request("action", '{"command": "hi"}', "call__thought__" + "x" * 300)
    plain = chat.step({"content": "", "tool_calls": [call]})[0]
    chat.reset(seed=0)
    call |= {"extra_content": {"google": {"thought_signature": "c2ln" * 500}}}
    reply = {"role": "assistant", "content": "", "reasoning_content": "So. " * 900}
    unused = {"refusal": None, "annotations": [], "audio": None}
    obs = chat.step(reply | unused | {"tool_calls": [call | {"index": 0}]})[0]
    assert obs["messages"][2] == reply | {"tool_calls": [call]}
    assert obs["budget"][0] == plain["budget"][0]
    obs["messages"][2]["tool_calls"][0]["extra_content"]["google"].clear()
    assert chat.step("hi")[0]["messages"][2]["tool_calls"] == [call]


def test_a_rendered_action_reads_back_as_itself(env, chat):
    action = {"memory": [{"op": "append", "path": "a", "text": "x\n```"}], "task": "a\n```\nb"}
    expected = env.step(action)[0]["messages"]
    assert chat.step(expected[-2]["content"])[0]["messages"] == expected


def test_parallel_calls_run_in_order_each_under_its_own_id(chat):
    calls = [
        request("action", '{"command": "one"}', "a"),
        request("memory", '{"command": "append", "path": "n", "text": "x", "lines": null}', "b"),
        request("action", '{"command": ', "c"),
        request("memory", '{"command": "tail", "path": "n", "lines": "1"}', "d"),
        request("action", '{"command": "answer no"}', "e"),
        request("action", '{"command": "late"}', "f"),
    ]
    obs, _, terminated, *_ = chat.step({"role": "assistant", "content": None, "tool_calls": calls})
    reply, *results = obs["messages"][2:]
    assert reply["tool_calls"] == calls
    expected = ["ONE", "Saved n", "not valid JSON", "1\tx", "Done", "Not run"]
    for result, call, text in zip(results, calls, expected, strict=True):
        assert (result["role"], result["tool_call_id"]) == ("tool", call["id"])
        assert text in result["content"]
    assert terminated


def test_a_client_librarys_message_object_and_repeated_ids(chat):
    class Message:
        def model_dump(self):
            return {"content": "", "tool_calls": [request("action", {"command": "x"}, "same")] * 2}

    obs, *_ = chat.step(Message())
    assert len({message["tool_call_id"] for message in obs["messages"][-2:]}) == 2


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ("I would look around.", "```action block"),
        ("", "No action was found"),
        ("let me think about it.", "No action was found"),
        ("look\nanswer no", "No action was found"),
        ("```python\nlook\n```", "No action was found"),
        ("[step 1]\n[412/2000 tokens]", "No action was found"),
        ("<tool_call>{'name': 1}</tool_call>", "not valid JSON"),
        ('<tool_call>{"name": "action"', "cut off"),
        ('<tool_call>{"arguments": {}}</tool_call>', "names no tool"),
        ('<tool_call>{"name": "fly"}</tool_call>', "Use action or memory"),
        ('<tool_call>{"name": "action", "arguments": {"cmd": "x"}}</tool_call>', '"command"'),
        ('<tool_call>{"name": "action", "arguments": [1]}</tool_call>', "JSON object"),
        ('```memory\n{"op": "pin", "step": [1]}\n```', "step must be an integer"),
        ("<tool_call>" + "[" * 100_000 + "</tool_call>", "not valid JSON"),
        ("```action\nx\n```\n" * 65, "at most 64"),
    ],
    ids=lambda value: value[:24],
)
def test_malformed_output_gets_advice(chat, reply, advice):
    obs, reward, terminated, truncated, _ = chat.step(reply)
    assert advice in obs["messages"][-1]["content"]
    assert (reward, terminated, truncated) == (0.0, False, False)


PIECES = ["```", "action\n", "memory\n", "json\n", "<tool_call>", "</tool_call>", "</think>", "\n"]
PIECES += [CALL, '{"op":', '{"name":', "[", "]", "}", "null", "{}", '"pin"', "1e999", "\ud800"]


@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), min_size=10, max_size=20))
def test_no_text_raises(replies):
    env = ChatActions(make_echo())
    env.reset(seed=0)
    for reply in replies:
        assert env.step(reply)[0] in env.observation_space


def test_a_dict_action_is_the_programmers_mistake(chat):
    with pytest.raises(TypeError, match="assistant message"):
        chat.step({"task": "hi"})


def test_each_seat_gets_its_own_tools():
    def names(env):
        return [tool["function"]["name"] for tool in ChatActions(env).tools]

    assert names(make_echo()) == ["action", "memory"]
    assert names(ManagedMemory(make_echo(), "window")) == ["action"]
    assert names(FixedReasoner(make_echo(), EchoReader())) == ["memory"]


def test_tools_in_the_prompt_are_counted_once(chat):
    described = ChatActions(make_echo(), tools_in_prompt=True).reset(seed=0)[0]
    sent_apart = chat.reset(seed=0)[0]
    assert "upsert" in prompt(described)
    assert "upsert" not in prompt(sent_apart)
    sizes = (message_tokens(each, estimate_tokens) for each in described["messages"])
    assert 0 <= described["budget"][0] - sum(sizes) <= 2
    assert described["budget"][0] < sent_apart["budget"][0]


class Shown(Echo):
    example = ("A lamp.\nThe switch is on the left.", "press left")


class ManyTools(Echo):
    tools = (function_tool("stop", "Stop.", {}, []), *Chatter.tools)


class Talks(ManyTools):
    example, talk_tool = ("Hello?", "Good day."), "say"


@pytest.mark.parametrize(
    ("track", "command"),
    [
        (Shown, "press left"),
        (Echo, "hello"),
        (ManyTools, '{"name": "stop", "arguments": {}}'),
        (Talks, '{"name": "say", "arguments": {"message": "Good day."}}'),
    ],
)
@pytest.mark.parametrize(
    ("seat", "kinds"),
    [
        (lambda env: env, ["memory", "task"]),
        (lambda env: ManagedMemory(env, "none"), ["task"]),
        (lambda env: FixedReasoner(env, EchoReader()), ["memory"]),
    ],
)
def test_the_worked_example_is_a_reply_that_the_policy_could_send(track, command, seat, kinds):
    env = ChatActions(seat(MemoryEnv(track)), tools_in_prompt=True)
    messages = env.reset(seed=0)[0]["messages"]
    system, shown, reply, task = with_example_turns(messages)
    assert [messages[1], shown["role"], reply["role"]] == [task, "user", "assistant"]
    assert "find the booking code" in task["content"] and "[example]" not in system["content"]
    assert (track.example or [""])[0] in shown["content"]
    calls = text_calls(reply["content"], env.tools)
    assert [kind for call in calls for kind in call] == kinds
    assert calls[-1].get("task", command) == command
    results = env.step(reply)[0]["memory"]["results"]
    assert [result["ok"] for result in results] == [True] * kinds.count("memory")


@pytest.mark.parametrize(
    "command",
    ["cat > R.md <<'E'\n```\ncode\n```\nE", "grep '</think>' a.py", "echo $((1 << n))"],
)
def test_a_command_is_taken_whole(command):
    reply = f"Now:\n```bash\n{command}\n```\nThen:\n```bash\nls\n```"
    assert text_calls(reply, SweTrack.tools) == [{"task": command}, {"task": "ls"}]


def test_calls_past_the_limit_are_kept_and_answered():
    env = ChatActions(make_echo(budget=20_000))
    env.reset(seed=0)
    obs, *_ = env.step({"tool_calls": [request("action", '{"command": "x"}')] * 65})
    assert len(obs["messages"][2]["tool_calls"]) == 65
    assert ["You said" in message["content"] for message in obs["messages"][-2:]] == [True, False]
