"""On the installed tau2-bench, whichever build that is."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import python_path
from servers import Scripted, call
from tau2_calls import CREATE, ENV, GATE, gate_in, make, verdicts
from worlds import as_people_save, begin, in_turn, newest, play_task, prompt, say

import memgym_envs
from memgym_envs.agents.tau2 import Tau2Follower
from memgym_envs.models import Reply
from memgym_envs.tracks.tau2 import domains
from memgym_envs.tracks.tau2.call import MORE
from memgym_envs.tracks.tau2.commands import InvalidToolCall, ToolCommand, read_command
from memgym_envs.tracks.tau2.evidence import gold_commands
from memgym_envs.tracks.tau2.records import CALLBACK
from memgym_envs.utils.json_files import FormatError
from memgym_envs.wrappers import ChatActions, ManagedMemory


@pytest.fixture
def gate(tmp_path):
    return gate_in(tmp_path)


def play_gold(env, task_id):
    track = env.unwrapped.track
    commands = gold_commands(track.tasks.tasks[task_id], track.solo)
    return play_task(env, in_turn(*commands), task_id)


@pytest.mark.parametrize(
    ("domain", "solo", "count"),
    [("airline", False, 50), ("retail", False, 114), *(("telecom", s, 114) for s in (False, True))],
)
def test_gold_actions_score_1_on_every_base_task(domain, solo, count):
    scores = {}
    for upstream in (False, True):  # which has the tasks that are left out by default
        with make(domain=domain, solo=solo, upstream=upstream) as env:
            left = [name for name in env.unwrapped.task_ids if name not in scores]
            scores |= {name: play_gold(env, name)["score"] for name in left}
    assert scores == dict.fromkeys(scores, 1)
    assert len(scores) == count


@pytest.mark.parametrize(("domain", "count"), [("airline", 50), ("retail", 114)])
def test_sierras_task_files_play_and_name_another_revision(logs, domain, count):
    with make(tasks=logs.parent / "tau2" / f"{domain}-tasks.json", upstream=True) as env:
        played = [play_gold(env, name) for name in env.unwrapped.task_ids]
    assert [each["score"] for each in played] == [1] * count
    with make(domain=domain, upstream=True) as env:
        installed = begin(env, "0")[1]["task_revision"]
    if "nvidia" in installed:
        assert played[0]["figures"]["task_revision"] != installed


def test_doing_nothing_passes_just_the_tasks_that_are_flagged():
    with make(domain="airline", upstream=True) as env:
        played = [play_task(env, in_turn("done"), name) for name in env.unwrapped.task_ids]
    assert [each["score"] for each in played] == [each["figures"]["trivial"] for each in played]
    assert 10 < sum(each["score"] for each in played) < 30


def test_the_splits_are_apart():
    train, test = (set(make(split=split).unwrapped.task_ids) for split in ("train", "test"))
    assert (len(train | test), train & test) == (len(make().unwrapped.task_ids), set())


def test_a_wrong_or_an_extra_write_fails_and_reaches_no_later_episode():
    with make() as env:
        gold = gold_commands(env.unwrapped.track.tasks.tasks["0"], False)
        orders = domains.pristine("retail").tools.db.orders
        pending = next(name for name, order in orders.items() if order.status == "pending")
        extra = f"cancel_pending_order(order_id='{pending}', reason='no longer needed')"
        assert play_task(env, in_turn(extra, *gold), "0")["end_reason"] == "wrong_answer"
        assert play_task(env, in_turn(*gold[:-3], "done"), "0")["score"] == 0
        assert play_task(env, in_turn(*gold), "0")["end_reason"] == "solved"
        assert orders[pending].status == "pending"


def test_the_scripted_customer_tells_who_they_are_when_asked(gate):
    with gate() as env:
        obs, _ = begin(env, "gate")
        assert "I want a task called Fix the gate" in newest(obs)
        heard = [newest(say(env, text)[0]) for text in ("One moment.", "What is your id?")]
        assert ["user_1" in text for text in heard] == [False, True]
        *_, info = say(env, CREATE, "That is done. Goodbye.")
    assert (info["end_reason"], info["ended_by"], info["task_reward"]) == ("solved", "user", 1)
    assert info["unchecked"] == "NL_ASSERTION (no judge)"


def test_the_customer_uses_their_device_and_a_solo_agent_uses_it_itself():
    with make(domain="telecom") as env:
        env.reset(seed=0)
        assert "no tool" in newest(say(env, "check_status_bar()")[0])
        assert "My device: Status Bar" in newest(say(env, "Please run check_status_bar().")[0])
    with make(domain="telecom", solo=True) as env:
        obs, info = env.reset(seed=0)
        assert info["task_id"] not in prompt(obs)  # it lists the faults
        assert "Status Bar" in newest(say(env, "check_status_bar()")[0])
        assert "Nobody is on the line" in newest(say(env, "Hello?")[0])


def test_native_tool_calls_and_plain_replies_both_act(gate):
    with ChatActions(gate()) as env:
        begin(env, "gate")
        assert "user_1" in newest(env.step({"role": "assistant", "content": "Who are you?"})[0])
        arguments = GATE["evaluation_criteria"]["actions"][0]["arguments"]
        calls = [call("create_task", arguments), call("done", {}, "c2")]
        assert env.step({"role": "assistant", "tool_calls": calls})[1] == 1


def test_a_long_result_comes_in_pages():
    with make(domain="mock") as env:
        env.reset(seed=0)
        pages = [newest(say(env, CREATE.replace("gate", "gate " * 2000 + "today"))[0])]
        while MORE in pages[-1]:
            pages.append(newest(say(env, "next_page")[0]))
    assert ["today" in page for page in pages] == [False, True]
    assert max(map(len, pages)) < 6200


@pytest.mark.parametrize(
    ("last_words", "ended_by", "end_reason"),
    [
        ("Thanks. ###STOP###", "user", "solved"),
        ("###TRANSFER###", "transfer", "solved"),
        ("###OUT-OF-SCOPE###", "user_abort", "user_abort"),
    ],
)
def test_each_way_that_a_simulated_user_ends_is_told_apart(gate, last_words, ended_by, end_reason):
    user = Scripted(lambda heard: last_words if heard == "Done." else "I need a task.")
    with gate(user=user) as env:
        begin(env, "gate")
        _, reward, terminated, truncated, info = say(env, CREATE, "Done.")
        assert env.unwrapped.track.figures()["user"].startswith("scripted, prompt ")
    assert (info["ended_by"], info["end_reason"]) == (ended_by, end_reason)
    assert (reward, terminated, truncated) == (end_reason == "solved", True, False)


def test_limits_end_a_call_unpaid(gate):
    with gate() as env:
        erring = in_turn(CREATE, *["frobnicate()"] * 10)
        dawdling = in_turn(CREATE, *["next_page"] * 99)
        played = [play_task(env, reasoner, "gate") for reasoner in (erring, dawdling)]
    ends = [(each["end_reason"], each["score"]) for each in played]
    assert ends == [("too_many_errors", 0), ("step_limit", 0)]


def test_a_simulated_user_calls_its_own_tools_out_of_the_agents_sight():
    looking = Reply({"role": "assistant", "tool_calls": [call("check_status_bar", {})]})
    user = Scripted(lambda heard: looking if heard == "Look." else f"I see {len(heard)} signs.")
    with make(domain="telecom", user=user) as env:
        env.reset(seed=0)
        obs = say(env, "Look.")[0]
    assert user.asked[-1].startswith("Status Bar")
    assert f"I see {len(user.asked[-1])} signs." in newest(obs)
    assert "Status Bar:" not in newest(obs)


class Listener:
    name = "listener"

    def chat(self, messages, **_):
        self.heard = json.dumps(messages)
        return Reply({"role": "assistant", "content": "Go on."})


@pytest.mark.parametrize(("memory", "remembers"), [(None, True), ("window(steps=2)", False)])
def test_memory_applies_to_the_users_side(gate, memory, remembers):
    with gate(user=(user := Listener()), user_memory=memory) as env:
        begin(env, "gate")
        obs = say(env, *(f"Remark R{number}." for number in range(6)))[0]
    assert ("R1." in user.heard, "R5." in user.heard) == (remembers, True)
    assert "Fix the gate" in user.heard
    assert "R1." in prompt(obs)


@pytest.mark.parametrize(
    ("verdict", "end_reason"),
    [
        (verdicts(True), "solved"),
        (verdicts(False), "wrong_answer"),
        (verdicts(), "model_error"),
        ("Looks fine to me.", "model_error"),
    ],
)
def test_a_judge_decides_and_an_empty_verdict_passes_nothing(gate, verdict, end_reason):
    with gate(judge=Scripted(verdict)) as env:
        begin(env, "gate")
        *_, info = say(env, CREATE, "done")
    assert (info["end_reason"], info["unchecked"]) == (end_reason, "")


@pytest.mark.parametrize("is_resolved", [True, False])
def test_a_chain_asks_about_earlier_calls_and_takes_no_list_of_guesses(is_resolved):
    with make(domain="telecom", solo=True, chain=2, audit=0) as env:
        task = env.unwrapped.track.tasks.tasks[env.reset(seed=0)[1]["task_id"]]
        obs = say(env, "done", *(gold_commands(task, True) if is_resolved else ["done"]), "done")[0]
        first, second = CALLBACK.findall(prompt(obs))
        assert "Supervisor: What is the callback number" in newest(obs)
        snap, rewards = memgym_envs.snapshot(env), []
        for answer in (f"It is {first}.", second, f"{first} or {second}", "1 " * 100_000):
            memgym_envs.restore(env, snap)
            rewards.append(say(env, answer)[1])
    assert rewards == [pytest.approx(is_resolved / 3), 0, 0, 0]


def test_memory_binds_on_a_chain_and_bench_reports_pass_k(tmp_path):
    options = {"chain": 6, "audit": 0, "budget": 9000}
    results = memgym_envs.compare(ENV, [], 2, tmp_path, options, trials=2, noise=False)
    none, full = results["rows"]
    assert (full["score"], full["pass_k"]) == (pytest.approx(1), [1, 1])
    assert none["figures"]["questions_right"] < 0.7
    assert none["write_failure"] > 0
    report = (tmp_path / "results.md").read_text()
    assert "pass^2" in report
    assert "Task revision: retail tasks" in report


def test_the_follower_looks_again_for_what_it_forgot_or_fails():
    played = {}
    for strategy in ("none", "window(steps=1)"):
        with ManagedMemory(make(), strategy) as env:
            follower = Tau2Follower(env.unwrapped.track)
            played[strategy] = sum(play_task(env, follower, str(n))["score"] for n in range(8))
    assert played["none"] == 8 > played["window(steps=1)"]


def test_the_follower_reads_a_refund_that_is_calculated_as_a_negative_amount():
    with make(domain="retail") as env:
        assert play_task(env, Tau2Follower(env.unwrapped.track), "44")["score"] == 1


def test_a_fork_after_a_charge_is_exact_and_asks_no_model():
    user = Scripted("Hello.")
    options = {"domain": "telecom", "user": user}
    with make(**options) as env, make(**options) as other:
        env.reset(seed=0)
        say(env, "refuel_data(customer_id='C1002', line_id='L1004', gb_amount=1.0)", "Done.")
        asked = len(user.asked)
        memgym_envs.restore(other, memgym_envs.snapshot(env))
        assert len(user.asked) == asked
        bills = [newest(say(e, "get_bills_for_customer('C1002')")[0]) for e in (env, other)]
    assert bills[0] == bills[1]
    assert "Data refueling" in bills[0]


def test_a_task_file_reads_the_same_however_it_was_saved(tmp_path):
    files = as_people_save([GATE, GATE | {"id": "other"}], tmp_path)
    assert len({begin(make(tasks=file), "other")[1]["task_revision"] for file in files}) == 1


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([], "holds no tasks"),
        ([GATE, GATE], "used twice"),
        ([{"id": "1"}], "user_scenario"),
        ([{k.upper(): v for k, v in GATE.items()}], "lower case"),
        ([json.loads(json.dumps(GATE).replace("create_task", "make_task"))], "no function"),
        ([json.loads(json.dumps(GATE).replace("criteria", "critera"))], "as 'evaluation_criteria'"),
        ([json.loads(json.dumps(GATE).replace('"title"', '"name"'))], "argument: 'title'"),
        ([GATE | {"evaluation_criteria": {"reward_basis": []}}], "any call would pass"),
        ([json.loads(json.dumps(GATE).replace("mock", "banking"))], "name banking"),
    ],
)
def test_a_bad_task_file_names_its_fault(tmp_path, rows, complaint):
    (file := tmp_path / "tasks.json").write_text(json.dumps(rows))
    with pytest.raises(FormatError, match=complaint):
        make(tasks=file).reset()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"domain": "bank"}, "Use airline"),
        ({"solo": True}, "no solo mode"),
        ({"chain": 0}, "from 1 up"),
        ({"audit": 7}, "from 0 to 6"),
        ({"chain": 200}, "needs as many tasks"),
        ({"user_memory": "summary"}, "needs user=MODEL"),
    ],
)
def test_bad_arguments_name_the_fix(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        make(**options).reset()


PIECES = ["calculate", "done", "(", ")", "{", "}", "[", '"name":', '"', "=", ",", "1e999", "\ud800"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join))
def test_any_text_is_a_command_or_a_named_mistake(text):
    try:
        command = read_command(text, domains.schemas("retail", "assistant"))
    except InvalidToolCall as mistake:
        assert str(mistake)
    else:
        assert ToolCommand(*json.loads(json.dumps(command))) == command


def test_a_huge_power_is_refused():
    with make() as env:
        env.reset(seed=0)
        assert "Error" in newest(say(env, "calculate('9**9**9')")[0])
        assert "\n6" in newest(say(env, "calculate('2 * 3')")[0])


def test_it_loads_no_litellm_and_passes_over_another_tau2(tmp_path):
    (tmp_path / "tau2.py").write_text("raise SystemExit('the wrong tau2')")
    program = (
        f"import sys, gymnasium, memgym_envs; gymnasium.make('{ENV}').reset(); "
        "print({'litellm', 'tau2'} & set(sys.modules))"
    )
    variables = os.environ | {"PYTHONPATH": python_path(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert (done.stdout, done.stderr) == (b"set()\n", b"")
