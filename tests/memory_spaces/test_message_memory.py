"""Strategies on plain lists, and the paper's interface."""

import copy

import pytest
from servers import Scripted, call
from worlds import EchoReader, make_echo, prompt, say

import memgym_envs
from memgym_envs import AgentAction, BaseAgent, BaseMemoryManager, BaseRunner, FilteredContext
from memgym_envs.harness.logs.reader import read_log
from memgym_envs.memory_spaces import MessageMemory
from memgym_envs.memory_spaces.strategies import STRATEGIES
from memgym_envs.models import ModelError
from memgym_envs.wrappers import ManagedMemory, read_trajectories


def history(steps):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Book it."}]
    for n in range(steps):
        calls = [call("look", {"n": n}, f"{n}{part}") for part in "ab"]
        messages.append({"role": "assistant", "content": None, "tool_calls": calls, "mine": n})
        text = [{"type": "text", "text": f"Seat S{n}00 " + "is free " * 20}]
        messages += [{"role": "tool", "tool_call_id": c["id"], "content": text} for c in calls]
    return messages


@pytest.mark.parametrize("name", sorted(STRATEGIES.keys() - {"rag"}))
def test_real_logs_fit_and_no_call_loses_its_result(name, logs):
    episodes = read_log(logs / "tau-bench-airline-gpt-4o.json")
    messages = max((episode.messages for episode in episodes), key=len)
    memory = MessageMemory(name, 2500)
    for end in (n for n, message in enumerate(messages) if message["role"] == "assistant"):
        shown = memory(messages[:end])
        assert memory.count_tokens(shown) <= 2500
        assert shown[:2] == messages[:2]
        roles = [(m["role"], "tool_calls" in m) for m in shown]
        calls = [n for n, (_, has_calls) in enumerate(roles) if has_calls]
        assert [n + 1 for n in calls] == [n for n, (role, _) in enumerate(roles) if role == "tool"]


def test_messages_that_stay_are_the_very_ones_given():
    messages = history(12)
    untouched = copy.deepcopy(messages)
    shown = MessageMemory("window(steps=2)")(messages)
    assert list(map(id, shown)) == list(map(id, messages[:2] + messages[-6:]))
    assert messages == untouched


def test_the_history_may_come_whole_stepwise_or_as_the_last_answer_extended():
    messages, model = history(12), Scripted("so far")
    whole = MessageMemory("summary", 600, model=model)(messages)
    calls = len(model.asked)
    stepwise, fed_back = (MessageMemory("summary", 600, model=model) for _ in range(2))
    kept = messages[:2]
    for end in range(5, len(messages) + 1, 3):
        shown = stepwise(messages[:end])
        kept = fed_back(kept + messages[end - 3 : end])
    assert shown == kept == whole != messages
    assert len(model.asked) == 3 * calls
    assert stepwise(history(1)) == history(1)  # another conversation


def test_calls_for_each_message_and_a_clock_in_the_prompt_redo_nothing():
    messages, once, often = history(12), Scripted("so far"), Scripted("so far")
    expected = MessageMemory("summary", 600, model=once)(messages)
    memory = MessageMemory("summary", 600, model=often)
    for end in range(2, len(messages) + 1):
        assert memory(messages[:end])[-1] is messages[end - 1]
    assert (memory(messages), len(often.asked)) == (expected, len(once.asked))
    later = [{"role": "system", "content": "It is noon."}, *messages[1:], "And now?"]
    assert memory(later) == [later[0], *expected[1:], "And now?"]


def test_a_stream_of_bare_observations_is_compressed():
    texts = [f"Reading {n} is R{n}000. " * 20 for n in range(30)]
    filtered = MessageMemory("mask", 900).manage_context(texts[:-1], texts[-1])
    assert (filtered.content[0], filtered.content[-1]) == (texts[0], texts[-1])
    assert filtered.metadata["compression_ratio"] > 3


def test_a_call_that_failed_can_be_made_again():
    model = Scripted(ModelError("down"))
    memory = MessageMemory("summary", 600, model=model)
    with pytest.raises(ModelError):
        memory(history(12))
    model.answer = "so far"
    assert memory(history(12)) == MessageMemory("summary", 600, model=model)(history(12))


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([], "no messages"),
        ([{"text": "hi"}], "needs a role"),
        ([{"role": "user", "content": [{"type": "tool_result"}]}], "Anthropic"),
        ([{"role": "user", "content": "word " * 5000}], "too small"),
    ],
)
def test_bad_lists_are_named(messages, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        MessageMemory()(messages)


def test_every_strategy_answers_to_manage_context():
    memory, (*earlier, newest) = MessageMemory("mask", 900), history(12)
    filtered = memory.manage_context(earlier, newest)
    report = filtered.metadata
    assert report["tokens"] == memory.count_tokens(filtered.content) <= 900
    assert report["original_tokens"] == memory.count_tokens(history(12))
    assert report["compression_ratio"] == report["original_tokens"] / report["tokens"]
    assert (report["was_compacted"], report["strategy"]) == (True, "mask")
    assert not memory.manage_context(earlier, newest).metadata["was_compacted"]


class CodeKeeper(BaseMemoryManager):
    """Written to the paper's interface: the opening, a summary, one bare action, the last step."""

    def reset(self):
        self.calls = 0

    def manage_context(self, original_context, current_observation, metadata=None):
        self.calls += 1
        messages = [*original_context, current_observation]
        if self.count_tokens(messages) <= self.max_tokens:
            return FilteredContext(messages)
        codes = [word for m in messages for word in m["content"].split() if word.startswith("ZX")]
        summary = {"role": "user", "content": f"[Summary] {codes}"}
        return FilteredContext([*messages[:2], summary, messages[-4], *messages[-2:]])


def test_a_papers_manager_runs_as_a_strategy_and_forks():
    env = ManagedMemory(make_echo(budget=1200), CodeKeeper)
    env.reset(seed=0)
    obs, *_, info = say(env, "look", *[f"big {150 + n}" for n in range(9)])
    assert all(result["ok"] for result in info["strategy_results"])
    assert "[Summary] ['ZX" in prompt(obs)
    assert "big 156" not in prompt(obs)
    assert "[step 9] masked" in prompt(obs)
    snap = memgym_envs.snapshot(env)
    say(env, "look")
    memgym_envs.restore(env, snap)
    assert env.strategy.manager.calls == 10


def test_the_papers_runner_and_agent(tmp_path):
    class Agent(BaseAgent):
        def act(self, context):
            return AgentAction(EchoReader()({"messages": context.content}))

    env = make_echo(budget=1200)
    assert isinstance(env.unwrapped, memgym_envs.BaseMemoryEnvironment)
    results = BaseRunner(env, Agent(), CodeKeeper(900, "gpt-4"), tmp_path).run(2, seed=5)
    assert [(each["seed"], each["score"]) for each in results] == [(5, 1), (6, 1)]
    assert [each.end_reason for each in read_trajectories(tmp_path)] == ["solved"] * 2
    lost = BaseRunner(make_echo(budget=1200), Agent()).run_episode({"task_id": "task-3"}, 0)
    assert (lost["task_id"], lost["score"]) == ("task-3", 0)


def asks(text):
    return [{"role": "assistant", "content": "Done. " * 80}, {"role": "user", "content": text}]


@pytest.mark.parametrize("name", sorted(STRATEGIES.keys() - {"rag"}))
def test_the_latest_request_outlasts_a_long_tool_loop_and_the_one_before_does_not(name):
    first, second, loop = asks("Now cancel it."), asks("And book a train."), history(14)[2:]
    messages = history(2) + first + loop + second + copy.deepcopy(loop)
    memory = MessageMemory(name, 900)
    replies = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    for end in [*replies[3:], len(messages)]:
        shown = memory(messages[:end])
        latest = second[1] if second[1] in messages[:end] else first[1]
        assert sum(each is latest for each in shown) == 1
        assert memory.count_tokens(shown) <= 900
    assert first[1] not in shown
    assert shown == MessageMemory(name, 900)(messages)


def test_a_held_request_changes_nothing_that_fits_and_is_summarised_once_it_is_old():
    messages = history(1) + asks("Use seat Q7710.") + history(14)[2:]
    assert MessageMemory("summary", 9000)(messages + asks("Go.")) == messages + asks("Go.")
    model = Scripted("so far")
    MessageMemory("summary", 900, model=model)(messages + asks("Go.") + history(14)[2:])
    assert any("Q7710" in asked.partition("<record>")[2] for asked in model.asked)


def test_a_request_too_long_to_hold_whole_is_cut_and_held():
    messages = history(1) + asks("First this. " + "word " * 600 + "Then that.") + history(9)[2:]
    memory = MessageMemory("summary", 900)
    [request] = [
        each for each in memory(messages) if "First this." in str(each) and "cut" in str(each)
    ]
    assert request["content"].endswith("Then that.")
    assert memory.count_tokens(memory(messages)) <= 900


class Middleware(BaseMemoryManager):
    """Summarises whatever it is given, whenever that is too long."""

    def __init__(self, model, rewrites_history):
        super().__init__(900)
        self.model, self.rewrites_history = model, rewrites_history

    def manage_context(self, original_context, current_observation, metadata=None):
        messages = [*original_context, current_observation]
        if self.count_tokens(messages) > self.max_tokens:
            messages = [*messages[:2], self.model.chat(messages[2:-2]).text, *messages[-2:]]
        return FilteredContext(messages)


def test_a_manager_that_rewrites_the_history_summarises_each_message_once():
    def calls(rewrites_history):
        env = ManagedMemory(make_echo(budget=1200), Middleware(Scripted("gist"), rewrites_history))
        env.reset(seed=0)
        text = prompt(say(env, *(f"big {100 + n}" for n in range(20)))[0])
        assert "gist" in text and "big 119" in text and "big 100" not in text
        return len(env.strategy.manager.model.asked)

    assert 0 < 4 * calls(True) < calls(False)


def test_a_recall_that_is_passed_back_is_not_taken_for_the_users_request():
    memory = MessageMemory("focus", 600)
    said = [("user", "Hello."), ("assistant", "Hello."), ("user", "Count the rooms.")]
    shown = memory([{"role": role, "content": text} for role, text in said])
    assert shown[-1]["content"].startswith("[recalled")
    for n in range(12):
        reply = {"role": "assistant", "content": None, "tool_calls": [call("look", {}, f"c{n}")]}
        result = {"role": "tool", "tool_call_id": f"c{n}", "content": "bare " * 80}
        shown = memory([*shown, reply, result])
    assert {"role": "user", "content": "Count the rooms."} in shown
