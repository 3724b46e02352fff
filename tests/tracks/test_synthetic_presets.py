"""The presets of DR and CodeQA, and what the three players make of them."""

import re
import zlib
from statistics import fmean

import gymnasium as gym
import pytest

import memgym_envs
from memgym_envs.agents.notes import NoteTaker, Restater
from memgym_envs.agents.reader import Reader
from memgym_envs.harness.labelling.recipes import choose_recipes
from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.codeqa.track import CodeQaTrack
from memgym_envs.tracks.dr.track import DrTrack
from memgym_envs.tracks.synthetic.announcement import read_announcement
from memgym_envs.tracks.synthetic.solving import read_question, readings
from memgym_envs.wrappers import MemRMReward

DR, CODEQA = "MemGym/DR-v0", "MemGym/CodeQA-v0"
both_ids = pytest.mark.parametrize("env_id", [DR, CODEQA])
both_tracks = pytest.mark.parametrize("kind", [DrTrack, CodeQaTrack])


def silent(reader, _env):
    return lambda obs: {"task": reader(obs)}


def taking_notes(reader, _env):
    return NoteTaker(reader)


def played(env, player, seed=0):
    """The return, and the last observation."""
    policy = player(Reader(env.unwrapped.track), env.unwrapped)
    (obs, info), total = env.reset(seed=seed), 0
    while not info["end_reason"]:
        obs, reward, *_, info = env.step(policy(obs))
        total += reward
    return total, obs


def started(kind, number=0, **options):
    track = kind("train", **options)
    track.start(track.task_ids[number], 0)
    return track


@both_ids
def test_by_default_only_notes_carry_what_the_questions_need(env_id):
    with gym.make(env_id) as env, gym.make(env_id, budget=100_000) as full:
        assert played(full, silent)[0] == 1
        assert played(env, silent)[0] == 0
        assert 0.2 < fmean(played(env, Restater, seed)[0] for seed in range(3)) < 0.6
        score, obs = played(env, taking_notes)
    [notes] = obs["memory"]["files"]
    assert score == 1
    assert 4000 < notes["tokens"] < 0.85 * env.unwrapped.memory.memory_budget


def test_shaping_pays_the_note_taker_on_codeqa():
    with MemRMReward(gym.make(CODEQA, length="10K")) as env:
        assert played(env, taking_notes)[0] > 1.05


def test_with_one_question_restating_is_enough_and_so_are_a_few_notes():
    with gym.make(DR, difficulty="medium", memory_budget=300) as env:
        assert played(env, Restater)[0] == played(env, taking_notes)[0] == 1


@both_tracks
def test_every_later_question_is_announced_and_hides_among_many_like_it(kind):
    track = started(kind)
    task, language = track.instance, track.generator.language
    told = read_announcement(language, task.statement)
    assert len(told.relations) <= len(language.relations) / 3
    for question in task.questions[task.asks_first :]:
        [(name, relations)] = read_question(language, question.text)
        assert name not in task.statement
        assert set(relations) <= set(told.relations)
        assert len({each.subject for each in readings(language, relations[0], task.text)}) > 30
        if relations[-1].read:
            before = task.text.partition(question.facts[-1].text)[0]
            assert re.findall("# File: (.*)", before)[-1] in told.files


def test_only_the_date_tells_which_announced_claim_holds():
    track = started(DrTrack)
    language, text = track.generator.language, track.instance.text
    frames = [frame for genre in language.genres for frame in genre.corrects]
    corrects = re.compile("|".join(re.sub(r"\{\w+\}", ".+", frame) for frame in frames))
    pairs = {}
    for relation in read_announcement(language, track.instance.statement).relations:
        for each in readings(language, relation, text):
            pairs.setdefault((relation, each.subject), []).extend([each] * (not each.denied))
    latest = [max(own, key=lambda each: each.date) for own in pairs.values() if len(own) == 2]
    assert 0.25 < sum(bool(corrects.match(each.sentence)) for each in latest) / len(latest) < 0.75


def test_more_length_adds_nothing_to_carry():
    def carried(length):
        track = started(DrTrack, length=length, candidates=20)
        language, task = track.generator.language, track.instance
        relations = read_announcement(language, task.statement).relations
        return sum(len(readings(language, each, task.text)) for each in relations)

    assert carried(30_000) < 1.5 * carried(10_000)


@both_ids
def test_a_starter_episode_is_short_and_needs_memory_under_a_small_budget(env_id):
    with gym.make(env_id, difficulty="starter") as env:
        for seed in range(5):
            score, obs = played(env, silent, seed)
            assert score == 1
            assert sum(estimate_tokens(each["content"]) for each in obs["messages"]) < 2000
    with gym.make(env_id, difficulty="starter", budget=1000) as env:
        assert sum(played(env, silent, seed)[0] for seed in range(5)) <= 1
        assert sum(played(env, taking_notes, seed)[0] for seed in range(5)) == 5


@pytest.mark.parametrize("is_right", [True, False])
def test_starter_forgives_the_form_of_a_command_but_not_a_wrong_answer(is_right):
    track = started(DrTrack, difficulty="starter")
    search, *pages, last = track.instance.steps()
    assert "[Pause 1" in track.act("let me see").text
    assert track.act(f"Look up {search.query}.").text == search.text
    for step, command in zip(pages, ["open 9", "answer 3", *["Go on!"] * 9], strict=False):
        assert track.act(command).text == step.text
    assert last.question.text in pages[-1].text
    assert "[Pause 1" in track.act("open").text
    assert track.act(f"It is {last.question.answer if is_right else 7}.").reward == is_right


@both_ids
def test_reset_changes_the_difficulty_and_a_fork_carries_it(env_id):
    with gym.make(env_id, span=3) as env, gym.make(env_id, span=3) as other:
        first = env.reset(seed=0, options={"difficulty": "starter"})[0]["messages"]
        assert first == gym.make(env_id, span=3, difficulty="starter").reset(seed=0)[0]["messages"]
        assert env.unwrapped.track.instance.window == 2
        memgym_envs.restore(other, memgym_envs.snapshot(env))
        assert other.reset(seed=0)[0]["messages"] == first
        assert env.reset(seed=0, options={"difficulty": "easy"})[0]["messages"][0] != first[0]


@pytest.mark.parametrize(
    ("kind", "options", "complaint"),
    [
        (DrTrack, {"max_span": 5}, "max_span=5 is under span=14"),
        (DrTrack, {"candidates": 0}, "questions=8 needs candidates"),
        (CodeQaTrack, {"candidates": 0, "hops": 2, "max_span": 5}, "max_span=5 is under"),
    ],
)
def test_a_difficulty_that_does_not_suit_the_arguments_changes_nothing(kind, options, complaint):
    track = kind("train", difficulty="starter", **options)
    with pytest.raises(ValueError, match=complaint):
        track.set_difficulty("standard")
    assert (track.difficulty, track.generator.settings.plain) == ("starter", True)


def test_a_stored_task_keeps_its_rules_and_has_no_difficulty(tmp_path):
    made, file = started(DrTrack, difficulty="starter"), tmp_path / "tasks.jsonl"
    file.write_text(made.instance.model_dump_json())
    [recipe] = choose_recipes([DR], ["outcome"], options={"tasks": file})
    with gym.make(DR, **recipe.options) as env:
        assert env.reset()[0]["messages"][0]["content"].startswith(made.plain_instructions)
        with pytest.raises(ValueError, match="not generated"):
            env.reset(options={"difficulty": "easy"})


@pytest.mark.parametrize(
    ("difficulty", "checksum"), [("easy", 3615915631), ("medium", 1783284595), ("hard", 2168011457)]
)
def test_the_presets_without_an_announcement_stay_as_they_were_released(difficulty, checksum):
    task = started(DrTrack, difficulty=difficulty).instance
    shown = "\n".join([task.statement, *(step.text for step in task.steps())])
    assert zlib.crc32(shown.encode()) == checksum
