import gymnasium as gym
import pytest
from worlds import make_echo, shell

from memgym_envs import conformance, restore, snapshot
from memgym_envs.harness.replay.go_live import fork
from memgym_envs.training.text_env import Setup, Start, TextEnv
from memgym_envs.wrappers import ChatActions, RecordTrajectory, read_trajectories

GRADED, EASY = "Test/Graded-v0", {"difficulty": "starter"}


def test_a_difficulty_lasts_for_later_resets_and_goes_with_a_snapshot():
    env = gym.make(GRADED)
    assert env.reset(seed=0)[1]["difficulty"] == "standard"
    snap = snapshot(env)
    env.reset(options={"difficulty": "Starter"})
    assert env.reset()[1]["difficulty"] == "starter"
    assert "starter: " in shell(env, "hi") and len(env.unwrapped.task_ids) == 7
    assert restore(env, snap)[1]["difficulty"] == "standard"
    assert "standard: " in shell(env, "hi")
    conformance.plays_every_difficulty(GRADED)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"difficulty": "brutal"}, "Use starter, standard"),
        (EASY | {"task_id": "task-7"}, "no task 'task-7'"),
        (EASY | {"world_seed": -1}, "at least 0"),
    ],
)
def test_a_failed_reset_leaves_the_difficulty(options, complaint):
    env = gym.make(GRADED)
    env.reset()
    with pytest.raises(ValueError, match=complaint):
        env.reset(options=options)
    assert env.reset()[1]["difficulty"] == "standard"


def test_tasks_that_are_not_generated_have_no_difficulty():
    assert "difficulty" not in make_echo().reset()[1]
    with pytest.raises(ValueError, match="not generated"):
        make_echo().reset(options=EASY)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_vector_takes_one_difficulty_or_one_for_each(mode):
    envs = gym.make_vec(GRADED, 2, mode)
    try:
        assert list(envs.reset(options=EASY)[1]["difficulty"]) == ["starter"] * 2
        mixed = ["standard", "starter"]
        envs.reset(options={"difficulty": mixed})
        envs.step({"task": ("answer no",) * 2})
        assert list(envs.step({"task": ("",) * 2})[4]["difficulty"]) == mixed  # after autoresets
    finally:
        envs.close()


def test_a_recording_goes_live_at_its_difficulty_and_with_its_summary(tmp_path):
    condense = '```memory\n{"op": "condense", "first": 1, "last": 1, "summary": "Words."}\n```'
    with RecordTrajectory(ChatActions(gym.make(GRADED)), tmp_path) as env:
        env.reset(seed=0, options=EASY)
        *_, (obs, *_) = map(env.step, ["big 50", condense, "I wonder.", "look"])
    [recording] = read_trajectories(tmp_path)
    recording.steps[2]["added"][1][1]["content"] = "[step 3]\nAdvice in an earlier release's words."
    live, info = fork(ChatActions(gym.make(GRADED)), recording, 4)
    assert (live["messages"], info["difficulty"]) == (obs["messages"], "starter")


def test_a_trainers_start_does_not_inherit_the_one_before():
    seat = TextEnv(Setup(GRADED))
    starts = Start(0, difficulty="starter"), Start(0)
    assert [seat.begin(start).info["difficulty"] for start in starts] == ["starter", "standard"]
