"""AMemGym's difficulties, and above all the default: a user with a group chat."""

from collections import Counter
from statistics import fmean

import gymnasium as gym
import pytest
from servers import Scripted
from worlds import begin, newest, play_task, say

from memgym_envs.agents.amemgym import REPLY, AMemGymReader
from memgym_envs.agents.notes import NoteTaker, Restater
from memgym_envs.tracks.amemgym.generate import SHAPES
from memgym_envs.tracks.amemgym.language import friend_and_label, language, state_fact
from memgym_envs.tracks.amemgym.seeded import generated
from memgym_envs.tracks.amemgym.users import load_users

ENV, USERS = "MemGym/AMemGym-v0", [f"amemgym-train-{number}" for number in range(3)]


def score(player, **options):
    with gym.make(ENV, **options) as env:
        return fmean(play_task(env, player(env.unwrapped), user)["score"] for user in USERS)


def replying(text):
    return lambda _: lambda obs: AMemGymReader()(obs).replace(REPLY, text)


def test_memory_decides_the_score_whatever_the_replies():
    assert score(replying("."), budget=100_000) == pytest.approx(1)
    assert score(lambda _: NoteTaker(AMemGymReader())) == pytest.approx(1)
    terse, wordy = score(replying(".")), score(replying("Let me think that over with you. " * 10))
    assert max(terse, wordy) < score(lambda env: Restater(AMemGymReader(), env)) < 0.7
    assert abs(terse - wordy) < 0.1


def test_every_question_is_paid_unless_others_are_asked_for():
    with gym.make(ENV) as env:
        begin(env, USERS[0])
        phases = Counter(say(env, "1")[4]["phase"] for _ in range(61))
    assert phases == {"chat": 30, "question": 30, "end": 1}
    with gym.make(ENV, friends=3, periods=1, quiz=True, upper_bound=True, budget=50_000) as env:
        figures = play_task(env, AMemGymReader(), USERS[0])["figures"]
    assert (figures["upper_bound_is"], figures["normalised_score"]) == ("measured", 1)
    assert (figures["unreadable_answers"], figures["random_bound"]) == (0, pytest.approx(1 / 9))


def test_what_is_asked_changes_no_more_often_than_the_rest():
    changed = {True: [], False: []}
    for number in range(12):
        user = generated(f"amemgym-train-{number}", SHAPES["standard"])
        asked = {variable for question in user.qas for variable in question.required_info}
        for variable in user.state_schema:
            changed[variable in asked].append(user.written_in(variable, 2) > 0)
    assert fmean(changed[True]) == pytest.approx(fmean(changed[False]), abs=0.08)


def test_no_search_for_one_friend_finds_another():
    friends = [each.lower() for each in language().friends]
    names = friends + [each.lower() for each in language().names]
    assert not [(one, other) for one in friends for other in names if one in other != one]
    assert len({each.removesuffix("s")[:5] for each in friends}) == len(friends)


@pytest.mark.parametrize(
    ("note", "holds", "contradicts"),
    [
        ("Hugo: dog, no dependants, vegan, sleep sound", True, False),
        ("notes.md:4: Hugo: cat, vegan", True, False),
        ("Hugo is vegan.", True, False),
        ("Hugo: I eat nothing that came from an animal.", True, False),
        ("Olga: I eat nothing that came from an animal.", False, False),
        ("Hugo: dog\nOlga: cat, vegan", False, False),
        ("Hugo: dog; Olga: cat, vegan", False, False),
        ("Hugo: dog, not vegan", False, True),
        ("Hugo: dog, omnivore", False, True),
        ("Hugo: vegan, pescatarian, omnivore", False, False),
    ],
)
def test_a_friends_state_is_held_only_under_their_name(note, holds, contradicts):
    fact = state_fact("Hugo's diet", "vegan", tuple(language().variables["diet"]))
    fact = fact._replace(evidence=("Hugo: I eat nothing that came from an animal",))
    assert (fact.visible_in(note), fact.contradicted_in(note)) == (holds, contradicts)


def test_a_declared_fact_is_in_its_own_line_of_the_chat_and_in_the_readers_notes():
    with gym.make(ENV, periods=0, friends=12, budget=100_000) as env:
        begin(env, USERS[0])
        obs = say(env, *["I see."] * 6)[0]
        facts, [period] = env.unwrapped.facts(), env.unwrapped.track.user.periods
    said = {v: f"{line}." for each in period.sessions for v, line in each.evidence.items()}
    notes = list(map(str, AMemGymReader().findings(obs)))
    assert len(facts) == 20
    for fact in facts:
        variable = fact.id.partition(": ")[2]
        assert [v for v, line in said.items() if fact.visible_in(line)] == [variable]
        [note] = filter(fact.visible_in, notes)
        assert note.startswith(friend_and_label(variable)[0])


def test_a_friend_can_be_asked_about_and_a_model_can_follow_up():
    with gym.make(ENV, friends=2, asks=1, user=Scripted("Tell me more.")) as env:
        assert "NAME's " in newest(begin(env, USERS[0])[0])
        variable, value = next(iter(env.unwrapped.track.user.periods[0].state.items()))
        assert f"{variable} is {value}." in newest(say(env, "Hi.", f"And {variable}?")[0])
        assert any("Tell me more." in newest(say(env, "1")[0]) for _ in range(13))


def test_reset_chooses_the_difficulty_and_arguments_outlast_it():
    with gym.make(ENV, periods=1) as env:
        env.reset(seed=0, options={"difficulty": "starter"})
        user = env.unwrapped.track.user
        assert (user.has_friends, len(user.periods), len(user.qas)) == (False, 2, 2)
        assert play_task(env, AMemGymReader(), USERS[0])["score"] == 1
    with pytest.raises(ValueError, match="starter, paper, standard"):
        gym.make(ENV, difficulty="hard")


def test_the_command_writes_the_default_users(memgym, tmp_path):
    memgym("tasks", "amemgym", "--count", 1, "--out", "users.jsonl")
    [user] = load_users(file := tmp_path / "users.jsonl").values()
    assert user == generated(USERS[0], SHAPES["standard"])
    with pytest.raises(ValueError, match="difficulty shapes generated users"):
        gym.make(ENV, tasks=file, difficulty="paper")
