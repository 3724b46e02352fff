"""The embedded chats: what decides their score, and what they declare."""

import functools
import itertools
from statistics import fmean

import gymnasium as gym
import pytest
from servers import Scripted

from memgym_envs import restore, snapshot
from memgym_envs.agents.longchat import LongChatReader
from memgym_envs.agents.notes import NoteTaker, Restater
from memgym_envs.memory_spaces.model import ModelError
from memgym_envs.tracks.longchat.dates import WEEKDAYS, spelled
from memgym_envs.tracks.longchat.generate import PRESETS, chat_texts, generated_chat
from memgym_envs.tracks.longchat.grading import MarkingContext, marked
from memgym_envs.tracks.longchat.terms import terms
from memgym_envs.tracks.longchat.track import LongChatTrack
from memgym_envs.wrappers import ManagedMemory, MemRMReward

ENV = "MemGym/LongChat-v0"


def play(env, reasoner, seed):
    (obs, info), score = env.reset(seed=seed), 0
    while not info["end_reason"]:
        action = reasoner(obs)
        obs, *_, info = env.step({"task": action} if isinstance(action, str) else action)
        score += info["task_reward"]
    return score


@functools.cache
def chats(split, count=12):
    return [generated_chat(f"chat-{split}-{n}", PRESETS["standard"]) for n in range(count)]


def answered(answer, chat, **options):
    """The score of one who gives `answer(question)`, and all that was shown."""
    track = LongChatTrack("test", **options)
    shown, score = [track.start(chat.id, 0)], 0
    while not track.off_record():
        shown.append(track.act("next").text)
    for question in chat.questions:
        text, reward, ending = track.act(answer(question))
        shown, score = [*shown, text], score + reward
    assert ending == "done"
    return score, shown


@pytest.mark.parametrize(
    ("strategy", "budget", "player", "least", "most"),
    [
        ("none", 4000, None, 0, 0.3),
        ("none", 4000, Restater, 0.1, 0.6),
        ("none", 10**6, None, 0.85, 1),
        ("bm25", 4000, None, 0.8, 1),
        (None, 4000, lambda reader, _: NoteTaker(reader), 0.8, 1),
    ],
)
def test_memory_decides_the_score(strategy, budget, player, least, most):
    core = gym.make(ENV, split="test", budget=budget)
    reasoner = player(LongChatReader(), core.unwrapped) if player else LongChatReader()
    env = ManagedMemory(core, strategy) if strategy else core
    assert least <= round(fmean(play(env, reasoner, seed) for seed in range(2)), 6) <= most


def test_the_starter_is_short_and_fits():
    env = gym.make(ENV, difficulty="starter")
    assert play(env, LongChatReader(), 0) == 1
    assert env.unwrapped.task_steps == 7


def every_value(question):
    return ", ".join([question.reference, *question.rivals[:40]]) if question.rivals else "?"


@pytest.mark.parametrize(
    "answer",
    [
        lambda question: "not mentioned",
        lambda question: question.text,
        lambda question: "2021 2022 2023 2024 2025",
        lambda question: f"{question.reference} or not mentioned",
        lambda question: f"{question.reference} or {[*question.rivals, '1 May 1990'][0]}",
        lambda question: question.reference + " word" * 500,
        every_value,
    ],
)
def test_no_junk_hedge_or_list_pays(answer):
    assert answered(answer, chats("test")[0])[0] == 0


def test_an_abstention_pays_as_far_as_the_other_answers_are_right():
    chat = chats("test")[0]
    assert answered(lambda q: q.reference, chat)[0] == pytest.approx(1)
    never = answered(lambda q: "Leeds" if q.form == "absent" else q.reference, chat)[0]
    half = answered(lambda q: "not mentioned" if q.category == "recall" else q.reference, chat)[0]
    assert (never, half) == pytest.approx((10 / 12, 0.5))


def test_a_single_question_has_an_answer():
    track = LongChatTrack("test", questions=1)
    for chat in chats("test"):
        track.start(chat.id, 0)
        assert track.guess_score() < 0.1


def test_a_reply_may_name_the_value_that_was_replaced_and_the_day_of_the_talk():
    chat = chats("test")[0]
    days = [each.start for each in chat.sittings for _ in each.turns]

    def answer(question):
        if question.category == "date":
            return f"It was told on {spelled(days[question.evidence[0]])}, so {question.reference}"
        return question.reference + f", after {question.replaced}" * bool(question.replaced)

    assert any(each.replaced for each in chat.questions)
    assert answered(answer, chat)[0] == pytest.approx(1)


def test_no_date_needs_a_calendar():
    turns = (turn.text for chat in chats("test") for each in chat.sittings for turn in each.turns)
    assert not any(f"last {day}" in text for text in turns for day in WEEKDAYS)


def test_nothing_shown_tells_an_answer_or_a_mark():
    chat = chats("test")[1]
    right, wrong = (answered(each, chat)[1] for each in (lambda q: q.reference, lambda q: "no"))
    assert right[:-1] == wrong[:-1]
    assert right[-13:-1] == [f"[Question] {each.text}" for each in chat.questions]
    assert not any(terms(q.reference) & terms(q.text) for c in chats("test") for q in c.questions)


def test_a_question_leaves_no_trace():
    env = gym.make(ENV, difficulty="starter")
    obs, info = env.reset(seed=0)
    while info["phase"] == "reading":
        obs, *_, info = env.step({"task": "next"})
    first = obs["messages"][-1]["content"].split("\n")[1]
    obs, *_ = env.step({"task": "Quillon"})
    assert first.startswith("[Question]")
    assert first not in str(obs["messages"]) and "Quillon" not in str(obs["messages"])


def test_the_splits_share_no_telling():
    def tellings(split):
        values = set(itertools.chain(*chat_texts()["values"].values()))
        turns = (turn.text for c in chats(split) for each in c.sittings for turn in each.turns)
        return {text[:15] for text in turns if values & set(text.replace(",", "").split())}

    assert len(tellings("test")) > 40 and not tellings("train") & tellings("test")


@pytest.mark.parametrize("split", ["train", "test"])
def test_each_answer_is_where_its_evidence_says(split):
    for chat in chats(split):
        turns = [turn for each in chat.sittings for turn in each.turns]
        for question in chat.questions:
            said = [turns[number] for number in question.evidence]
            assert all(turn.speaker in question.text for turn in said)
            if question.rivals:
                quote = " ".join(turn.text for turn in said)
                assert marked(quote, question, MarkingContext(quote)) == 1, question


def test_a_date_is_worked_out_from_the_day_of_the_talk():
    env = gym.make(ENV, budget=10**6)
    play(env, LongChatReader(), 0)
    assert env.unwrapped.track.figures()["mark_date"] == 1


def test_facts_are_in_the_pages_and_last_until_their_question():
    env = gym.make(ENV, budget=10**6)
    obs, info = env.reset(seed=0)
    facts = env.unwrapped.facts()
    while info["phase"] == "reading":
        obs, *_, info = env.step({"task": "next"})
    pages = "\n".join(each["content"] for each in obs["messages"])
    assert len(facts) >= 10 and all(fact.visible_in(pages) for fact in facts)
    while info["phase"] == "question":
        due = env.unwrapped.task_steps + 1
        assert env.unwrapped.facts() == [fact for fact in facts if fact.needed_at >= due]
        assert all(f.needed_for in str(obs["messages"][-1]) for f in facts if f.needed_at == due)
        obs, *_, info = env.step({"task": "no"})
    fact = next(each for each in facts if each.value)
    assert fact.visible_in(f"{fact.about[0]}: {fact.value[0]}")
    assert not fact.visible_in(fact.evidence[0].partition(": ")[2])  # it could be anyone's


def test_shaping_pays_for_a_true_note_and_not_for_a_false_one():
    env = MemRMReward(gym.make(ENV, difficulty="starter"), "lite")
    env.reset(seed=0)
    fact = env.unwrapped.facts()[0]
    for _ in range(4):
        env.step({"task": "next"})
    fork, paid = snapshot(env), []
    for value in (fact.value[0], "Quillon Marsh"):
        restore(env, fork)
        note = {"op": "condense", "first": 1, "last": 4, "summary": f"{fact.about[0]}: {value}"}
        paid.append(env.step({"memory": [note], "task": "next"})[4]["memrm_reward"])
    assert paid[0] > 0 >= paid[1]


def test_a_judge_that_is_down_ends_the_episode_unscored():
    env = gym.make(ENV, difficulty="starter", judge=Scripted(ModelError("down")))
    play(env, lambda obs: "next", 0)
    assert env.unwrapped.end_reason == "model_error"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"questions": 0}, "questions must be a whole number"),
        ({"page_tokens": "9"}, "page_tokens must be a whole number"),
        ({"difficulty": "hard"}, "Use starter, standard"),
        ({"difficulty": "starter", "tasks": "a.json"}, "Leave it out"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LongChatTrack("train", **options)
