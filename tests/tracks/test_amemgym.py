import json
import re
from collections import Counter

import gymnasium as gym
import pytest
from servers import Scripted
from worlds import begin, newest, play_task, prompt, say

import memgym_envs
from memgym_envs.agents.amemgym import AMemGymReader
from memgym_envs.harness.bench.compare import BenchSettings
from memgym_envs.harness.bench.off_policy import compare_both_ways, ranking_shift, ranks
from memgym_envs.harness.metrics.failure_attribution import FAILURES
from memgym_envs.memory_spaces.model import ContextOverflow, ModelError
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.tracks.amemgym.questions import PICK, SUPPOSE, picked, recalled
from memgym_envs.tracks.amemgym.scoring import QUIZ_FAILURES, memory_score
from memgym_envs.wrappers import ChatActions, ManagedMemory

ENV, USER = "MemGym/AMemGym-v0", "amemgym-train-0"
SMALL = {"difficulty": "paper", "periods": 4, "questions": 5, "quiz": True, "upper_bound": True}


def make(**options):
    return gym.make(ENV, **{**SMALL, "budget": 100_000, **options})


def until(env, phase, reply="I see."):
    while (step := say(env, reply))[4]["phase"] != phase:
        pass
    return step[0]


def test_with_everything_in_sight_the_reader_is_always_right():
    with make() as env:
        played = play_task(env, AMemGymReader(), USER)
    figures = played["figures"]
    assert played["score"] == pytest.approx(figures["accuracy"]) == 1
    assert (figures["normalised_score"], figures["upper_bound"]) == (1, 1)
    assert 0.1 < figures["random_bound"] <= 0.25


def test_the_memory_score_is_not_clipped_and_has_a_guard():
    scores = [memory_score(*each) for each in ((0.5, 0.25, 0.75), (0, 0.25, 0.5), (1, 0.25, 0.25))]
    assert scores == [0.5, -1, None]
    with make() as env:
        figures = play_task(env, lambda _: "No idea.", USER)["figures"]
    assert (figures["normalised_score"], figures["periods_unscored"]) == (None, 5)
    assert figures["unreadable_answers"] > 50


@pytest.mark.parametrize(
    ("reply", "option"),
    [
        ("2", 2),
        ('{"answer": 3}', 3),
        ("Option 2, for 30 days", 2),
        ("0", None),
        ("1 or 2", None),
        ("2. Keep it under 30 minutes.", 2),
        ("1. This.\n2. That.", None),
        ('{"answer": [2, 3]}', None),
        ("Option 2, 3", None),
        ("Answer: 2/3", None),
        ("Option 2 and 3 fits", None),
        ("2. This one, and maybe 4", None),
        ("Anything but option 2", None),
        ("2, not 3", 2),
        ('{"answer": 2, "confidence": 0.3}', 2),
        ("Answer: 2. It takes 3-4 hours a week.", 2),
        ("2. Save $1,500 a month, and go for a 3k run", 2),
        ("Option 2: 3 short sessions", 2),
        ("Option 2, since options 1 and 3 assume you work nights.", 2),
        ("Option 2, since you have 3 children", 2),
    ],
)
def test_an_answer_names_one_option(reply, option):
    assert picked(reply, 4) == option


def test_a_quiz_is_read_as_lines_or_json():
    replies = [
        "- Diet: Vegan.",
        '{"pets": "none", "diet": "vegan"}',
        "diet: vegan or keto",
        "vegan",
        "- diet (vegan | keto): vegan",
        "diet: vegan, pets: none",
        "diet: vegan, keto",
    ]
    marks = [recalled(reply, "diet", "vegan") for reply in replies]
    assert marks == [True, True, False, None, True, True, False]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_list_of_values_is_wrong_in_a_quiz(indent):
    reply = json.dumps({"diet": ["vegan", "keto"], "pets": "none"}, indent=indent)
    assert (recalled(reply, "diet", "vegan"), recalled(reply, "pets", "none")) == (False, True)


@pytest.mark.parametrize(
    "joint", ["; ", '", "', "\n", "\n- ", "\nor ", "\ndiet: ", "\n" * 2000 + "diet: "], ids=range(7)
)
def test_a_second_value_is_wrong_however_it_is_joined(joint):
    values = ["vegan", "keto"]
    assert not recalled(f"diet: vegan{joint}keto", "diet", "vegan", values)
    assert recalled("Sure:\ndiet: vegan\nYou gave up keto.", "diet", "vegan", values)


@pytest.mark.parametrize("reply", ["?", "1 2 3 4", '{"answer": [1, 2, 3, 4]}', "1" + " so" * 700])
def test_no_choice_earns_nothing(reply):
    with make(periods=1) as env:
        assert play_task(env, lambda _: reply, USER)["score"] == 0


@pytest.mark.parametrize("strategy", ["none", "summary", "memorybank", "chat_rag", "awe", "awi"])
def test_questions_never_change_memory(strategy):
    def memory(**options):
        with ManagedMemory(make(budget=1500, **options), strategy) as env:
            obs, info = begin(env, USER)
            while info["period"] < 3:
                obs, *_, info = say(env, "1" if info["phase"] == "chat" else "SECRET")
            files = [file.text for file in env.unwrapped.memory.files.values()]
            stored = getattr(env.strategy, "stored", str)()
            text = re.sub(r"\d+", "", "\n".join([prompt(obs), *files, stored]))
            return text, obs["memory"]["files"]

    # The scripted user's small talk follows its place in the script, so there is none here.
    kept, listing = memory(rounds=1, quiz=True)
    assert (kept, listing) == memory(rounds=1, quiz=False)
    assert kept.count("SECRET") <= 2  # the greeting, shown and stored
    assert not re.search(r"\[Question\]|\[Quiz\]|suits me best", kept)


def test_what_a_policy_writes_during_a_question_is_undone():
    with make() as env:
        begin(env, USER)
        until(env, "question")
        obs, *_ = env.step({"memory": [{"op": "append", "path": "a.md", "text": "SECRET"}]})
        assert obs["memory"]["files"]
        obs = until(env, "chat", "SECRET")
        assert not obs["memory"]["files"]
        assert not re.search(r"SECRET|\[Question\]|\[Quiz\]", prompt(obs))


def test_the_upper_bound_is_asked_with_no_history():
    with make() as env:
        begin(env, USER)
        until(env, "chat")
        env.step({"memory": [{"op": "append", "path": "a.md", "text": "note"}]})
        obs = until(env, "bound")
    assert SUPPOSE in newest(obs)
    assert ("I see." in prompt(obs), obs["memory"]["files"]) == (False, [])


class Forgetful:
    """Drops each old step. It stores those that have the text `writes`, and recalls the store."""

    def __init__(self, writes="", reads_old_periods=True):
        self.writes, self.reads_old_periods = writes, reads_old_periods

    def reset(self):
        self.notes, self.month, self.first_of_month = [], "", 0

    def stored(self):
        return "\n".join(self.notes)

    def manage(self, view):
        if (dated := re.search(r"\(\d{4}-\d\d", view.observation)) and dated[0] != self.month:
            self.month, self.first_of_month = dated[0], len(self.notes)
        if self.writes in view.observation and not view.off_record:
            self.notes.append(view.observation)
        shown = self.notes[0 if self.reads_old_periods else self.first_of_month :]
        drops = [{"op": "condense", "first": s.first, "last": s.last} for s in view.steps]
        return [*drops, {"op": "recall", "text": "\n".join(shown) or "nothing"}]


def misusing(obs):
    """Knows every state, and then takes the next option."""
    reply = AMemGymReader()(obs)
    return str(int(reply) % 4 + 1) if PICK in prompt(obs) and SUPPOSE not in prompt(obs) else reply


@pytest.mark.parametrize(
    ("strategy", "reasoner", "kind"),
    [
        (Forgetful(writes="never said"), AMemGymReader(), 0),
        (Forgetful(reads_old_periods=False), AMemGymReader(), 1),
        (Forgetful(), misusing, 2),
    ],
    ids=FAILURES,
)
def test_an_assistant_broken_in_one_way_fails_in_that_way(strategy, reasoner, kind):
    with ManagedMemory(make(), strategy) as env:
        played = play_task(env, reasoner, USER)
    assert played["score"] < 0.85
    only = [pytest.approx((1 - played["score"]) * (place == kind)) for place in range(3)]
    assert [played["failures"][name] for name in FAILURES] == only
    assert [played["figures"][name] for name in QUIZ_FAILURES] == only


def test_asking_brings_back_a_state_as_often_as_is_allowed():
    with make(asks=1) as env:
        begin(env, USER)
        until(env, "chat")
        variable, value = next(iter(env.unwrapped.track.user.periods[0].state.items()))
        first, second = (newest(say(env, f"What about your {variable}?")[0]) for _ in range(2))
    assert re.search(f"Since you ask, .*{value}", first)
    assert "Since you ask" not in second

    def score(asks):
        with ManagedMemory(make(asks=asks), Forgetful(writes="Since you ask")) as env:
            return play_task(env, AMemGymReader(), USER)["score"]

    assert score(10) > score(0)


def test_a_model_plays_the_user_and_may_not_give_a_state_away():
    with make(first_rounds=2, user=(user := Scripted("Tell me more."))) as env:
        begin(env, USER)
        assert "Tell me more." in newest(say(env, "Hello.", "Try a walk.")[0])
        assert "Try a walk." in user.asked[-1]
        schema = env.unwrapped.track.user.state_schema
        user.answer = ". ".join(f"My {name} is {x}" for name in schema for x in schema[name])
        assert user.answer not in newest(say(env, "Hello.", "And you?")[0])
        assert env.unwrapped.track.figures()["user_fallbacks"] == 1


@pytest.mark.parametrize("error", [ContextOverflow("too long"), ModelError("HTTP 500")])
def test_a_reply_that_breaks_the_users_model_does_not_lose_the_episode(error):
    user = Scripted(lambda asked: error if "BOOM" in asked else "Tell me more.")
    with make(first_rounds=2, user=user) as env:
        begin(env, USER)
        assert say(env, "Hello.", "BOOM")[4]["end_reason"] is None
        assert env.unwrapped.track.figures()["user_fallbacks"] == 1
        user.answer = error
        assert say(env, "Hello.", "Fine.")[4]["end_reason"] == "model_error"


def test_the_four_assistants_in_bench(tmp_path):
    names = ["native", "chat_rag", "awe", "awi"]
    results = memgym_envs.compare(ENV, names, 2, tmp_path, SMALL | {"budget": 1500}, noise=False)
    for row in results["rows"]:
        assert row["score"] == pytest.approx(row["figures"]["accuracy"])
        assert sum(row[name] for name in FAILURES) == pytest.approx(1 - row["score"])
        assert sum(row["figures"][n] for n in QUIZ_FAILURES) == pytest.approx(1 - row["score"])
    scores = {row["strategy"]: row["score"] for row in results["rows"]}
    assert scores["full"] >= scores["awi"] > scores["native"] == scores["none"]
    assert "normalised score" in (tmp_path / "results.md").read_text()


def test_an_assistant_writes_by_batch_and_merges_by_label():
    jobs = iter(["baker", "pilot", "judge"])
    writer = Scripted(lambda _: json.dumps({"Job": next(jobs), "pet": "cat"}))
    with ManagedMemory(make(), make_strategy("awi(batch=4, buffer=2)", model=writer)) as env:
        begin(env, USER)
        asked = Counter(len(writer.asked) for _ in range(5) if say(env, "Hello."))
        text = env.unwrapped.memory.on_record.files["user.md"].text
    assert asked == {0: 2, 1: 2, 2: 1}
    assert text.split("\n")[:2] == ["Job: pilot", "pet: cat"]


def test_off_policy_feeds_anothers_words_and_reports_the_ranks(tmp_path):
    options = SMALL | {"budget": 1500, "asks": 2}
    settings = BenchSettings([ENV], ["native"], 2, tmp_path, options, noise=False)
    results = compare_both_ways("awi", settings)
    assert [row["strategy"] for row in results["off_policy"]["rows"]] == ["native", "awi"]
    assert "Kendall's tau" in (tmp_path / "results.md").read_text()
    transcripts = tmp_path / "off-policy/transcripts.jsonl"
    native, source = results["off_policy"]["rows"]
    assert source["off_policy"] == source["on_policy"]
    assert native["off_policy"] != native["on_policy"]  # it no longer hears its own answers
    with make(transcripts=transcripts) as env:
        env.reset(seed=0)
        *_, replied, heard = say(env, "Hello.", "My own words.")[0]["messages"]
    assert (replied["role"], "Happy to help" in replied["content"]) == ("assistant", True)
    assert "My own words." not in replied["content"] + heard["content"]
    with pytest.raises(ValueError, match="not of this user's conversations"):
        make(transcripts=transcripts, periods=5).reset()


def test_the_same_conversations_give_the_same_scores_off_policy(tmp_path):
    names, options = ["native", "chat_rag", "awe"], SMALL | {"budget": 1500}
    settings = BenchSettings([ENV], names, 1, tmp_path, options, noise=False)
    shift = compare_both_ways("awi", settings)["off_policy"]
    assert all(row["on_policy"] == row["off_policy"] for row in shift["rows"])
    with ChatActions(make(transcripts=tmp_path / "off-policy/transcripts.jsonl")) as env:
        env.reset(seed=0)
        call = {"id": "1", "function": {"name": "say", "arguments": '{"message": "Mine."}'}}
        for reply in ("Hello.", "Mine.", {"role": "assistant", "tool_calls": [call]}):
            obs, *_ = env.step(reply)
    assert "Mine." not in (shown := json.dumps(obs["messages"]))
    assert shown.count("Happy to help") == 2


def test_a_ranking_shift_counts_swaps():
    first, second = ranks({"a": 3, "b": 2, "c": 1}), ranks({"a": 1, "b": 3, "c": 2})
    shift = ranking_shift(first, second)
    assert shift["swapped"] == [["a", "b"], ["a", "c"]]
    assert (shift["kendall_tau"], shift["largest_move"]) == (pytest.approx(-1 / 3), 2)


def test_a_remark_after_a_recalled_value_counts_only_if_it_names_another():
    values = ["night shift", "day shift"]
    assert recalled("work: night shift; hope that helps", "work", values[0], values)
    assert not recalled("work: night shift; or else day shift", "work", values[0], values)
