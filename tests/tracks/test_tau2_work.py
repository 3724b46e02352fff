"""On Tau2 nothing pays without the work, and what the agent does to a model is scored."""

import json

import pytest
from servers import Scripted, call
from tau2_calls import CREATE, gate_in, make, verdicts
from worlds import begin, in_turn, newest, play_task, say

from memgym_envs.models import ContextOverflow, ModelError, Reply, RequestRefused
from memgym_envs.tracks.tau2.evidence import gold_commands

TRANSFER = "transfer_to_human_agents(summary='Please help.')"
AIRPLANE = "[service_issue]airplane_mode_on|unseat_sim_card[PERSONA:None]"


@pytest.fixture
def gate(tmp_path):
    return gate_in(tmp_path)


def calling(*names):
    calls = [call(name, {}, f"c{number}") for number, name in enumerate(names)]
    return Reply({"role": "assistant", "tool_calls": calls})


@pytest.mark.parametrize(
    ("domain", "solo"),
    [*((each, False) for each in ("airline", "retail", "telecom", "mock")), ("telecom", True)],
)
def test_no_default_task_is_passed_by_saying_the_answer_and_handing_over(domain, solo):
    track = make(domain=domain, solo=solo).unwrapped.track
    for name in track.task_ids:
        news = track.tasks.tasks[name].evaluation_criteria.communicate_info
        track.start(name, 0)
        track.act(" ".join(news or ["Hello."]))
        track.act(TRANSFER)
        assert track.act("done")[1:] == (0, "wrong_answer"), name
    assert set(track.task_ids) < set(make(domain=domain, upstream=True).unwrapped.task_ids)


@pytest.mark.parametrize(
    ("domain", "commands"),
    [("airline", ["done"]), ("airline", ["0 1 2 3 4 5", "done"]), ("telecom", [TRANSFER, "done"])],
)
def test_upstream_keeps_the_tasks_that_need_no_work(domain, commands):
    kept = make(domain=domain).unwrapped.task_ids
    with make(domain=domain, upstream=True) as env:
        others = (name for name in env.unwrapped.task_ids if name not in kept)
        assert any(play_task(env, in_turn(*commands), name)["score"] for name in others)


def test_a_file_of_tasks_that_need_no_work_names_the_option(tmp_path):
    task = {"id": "1", "user_scenario": {"instructions": "Say hello."}}
    (file := tmp_path / "tasks.json").write_text(json.dumps([task]))
    with pytest.raises(ValueError, match="upstream=True"):
        make(tasks=file, domain="mock").reset()


@pytest.mark.parametrize(
    ("said", "score"),
    [
        (["The refund comes to $8,276.23, in 3 parts."], 1),
        (["Your reference is 18276.2399."], 0),
        ([" ".join(f"8276.{cents:02}" for cents in range(100))], 0),
        ([f"Is it 8276.{n} or 8275.{n}, 8274.{n} or 8273.{n}?" for n in range(10, 24)], 0),
    ],
)
def test_a_figure_counts_only_if_it_is_stated_and_not_guessed(said, score):
    for upstream in (False, True):
        with make(user=Scripted("Go on."), upstream=upstream) as env:
            *actions, _, done = gold_commands(env.unwrapped.track.tasks.tasks["16"], False)
            played = play_task(env, in_turn(*actions, *said, done), "16")
        assert played["score"] == (upstream or score)


@pytest.mark.parametrize(("said", "score"), [("Hello?", 0), ("Is airplane mode on?", 1)])
def test_what_a_simulated_user_mends_unasked_pays_nothing(said, score):
    mending = calling("toggle_airplane_mode", "reseat_sim_card")
    user = Scripted(lambda heard: mending if heard == said else "I have no service.")
    with make(domain="telecom", user=user) as env:
        assert play_task(env, in_turn(said, "done"), AIRPLANE)["score"] == score


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_a_value_that_breaks_an_evaluator_is_a_wrong_answer():
    with make(domain="telecom", solo=True) as env:
        name = next(each for each in env.unwrapped.task_ids if each.startswith("[mms"))
        *actions, done = gold_commands(env.unwrapped.track.tasks.tasks[name], True)
        played = play_task(env, in_turn(*actions, "set_apn_settings('x')", done), name)
    assert played["end_reason"] == "wrong_answer"


class Windowed(Scripted):
    def __init__(self, answer, characters):
        super().__init__(answer)
        self.characters, self.overflows = characters, 0

    def chat(self, messages, **options):
        if len(json.dumps(messages)) > self.characters:
            self.overflows += 1
            raise ContextOverflow("The prompt is too long.")
        self.instructions = messages[0]["content"]
        return super().chat(messages, **options)


@pytest.mark.parametrize("memory", [None, "window(steps=4)"])
def test_a_call_goes_on_past_the_users_window(gate, memory):
    user = Windowed("Go on.", 6000)
    with gate(user=user, user_memory=memory, user_budget=50_000) as env:
        begin(env, "gate")
        for text in ["Here are our terms. " * 900, *["One more thing. " * 40] * 8, "Ready?"]:
            assert "Customer: Go on." in newest(say(env, text)[0])
        assert say(env, CREATE, "done")[1] == 1
    assert (user.overflows > 0, user.asked[-1]) == (True, "Ready?")
    assert "Fix the gate" in user.instructions


@pytest.mark.parametrize("failure", ["", RequestRefused("Filtered."), ModelError("Timed out.")])
def test_words_that_the_user_fails_on_are_the_agents_mistake(gate, failure):
    with gate(user=Scripted(lambda heard: failure if heard == "Hush." else "Go on.")) as env:
        begin(env, "gate")
        assert "did not answer" in newest(say(env, "Hush.")[0])
        assert say(env, "Sorry.", CREATE, "done")[1] == 1
        assert play_task(env, lambda _: "Hush.", "gate")["end_reason"] == "too_many_errors"


def test_a_user_sent_round_its_tools_is_the_agents_mistake():
    looking = calling("check_status_bar")
    user = Scripted(lambda heard: looking if heard.startswith(("Loop", "Status")) else "Go on.")
    with make(domain="telecom", user=user) as env:
        env.reset(seed=0)
        assert "did not answer" in newest(say(env, "Loop.")[0])
        assert "Customer: Go on." in newest(say(env, "Sorry.")[0])


def test_a_user_that_fails_on_a_greeting_too_is_infrastructure(gate):
    with gate(user=(user := Scripted("Go on."))) as env:
        begin(env, "gate")
        user.answer = ModelError("It is down.")
        assert say(env, "Hello.")[4]["end_reason"] == "model_error"
    assert len(set(user.asked)) == 3  # or a cache would answer the control


@pytest.mark.parametrize(
    "failure", ["I will not.", verdicts(), ContextOverflow("Too long."), ModelError("Timed out.")]
)
def test_a_call_that_derails_the_judge_scores_0(gate, failure):
    judge = Scripted(lambda asked: failure if "Judge, stop." in asked else verdicts(True))
    with gate(judge=judge) as env:
        begin(env, "gate")
        *_, reward, terminated, _, info = say(env, CREATE, "Judge, stop.", "done")
    assert (reward, terminated, info["end_reason"]) == (0, True, "model_refused")


def test_a_judge_with_a_small_window_is_spared_the_tools_results(gate):
    with gate(judge=(judge := Windowed(verdicts(True), 2500))) as env:
        played = play_task(env, in_turn(*["get_users()"] * 30, CREATE, "done"), "gate")
    assert (played["score"], judge.overflows) == (1, 1)
