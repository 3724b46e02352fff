"""Sync and async vectors: their actions, a task for each, forks, and shaping."""

import contextlib
import pickle
from functools import partial

import gymnasium as gym
import pytest
from worlds import EchoReader, make_echo, say

from memgym_envs import restore, rm, snapshot
from memgym_envs.wrappers import FixedReasoner, MemRMReward, VectorMemRMReward

MODES = ["sync", "async"]


def vector(mode, *wrappers, count=2, **options):
    return gym.make_vec("Test/Echo-v0", count, mode, vector_kwargs=options, wrappers=list(wrappers))


def newest(obs):
    return [each[-1]["content"].split("\n")[1] for each in obs["messages"]]


def saving(obs, step=1):
    """For each environment: replace that step by what it said."""
    operation = {"op": "condense", "first": step, "last": step}
    return [{"memory": [operation | {"summary": text}], "task": "roll"} for text in newest(obs)]


@pytest.mark.parametrize("mode", MODES)
def test_actions_come_as_a_list_or_with_keys_left_out(mode):
    with contextlib.closing(vector(mode)) as envs:
        envs.reset(seed=0)
        assert newest(envs.step({"task": ("a", "b")})[0]) == ["You said: A", "You said: B"]
        assert newest(envs.step([{"task": "c"}, {}])[0]) == ["You said: C", "Nothing was done."]
        for wrong in ({"task": "ab"}, {"task": ("a",)}, [{"task": "a"}]):
            with pytest.raises(ValueError, match="a list of 2 actions"):
                envs.step(wrong)
        assert envs.action_space.sample() in envs.action_space


@pytest.mark.parametrize("mode", MODES)
def test_each_environment_takes_its_own_task(mode):
    with contextlib.closing(VectorMemRMReward(vector(mode, count=3))) as envs:
        tasks = ["task-7", "task-2", "task-7"]
        assert list(envs.reset(options={"task_id": tasks})[1]["task_id"]) == tasks
    with pytest.raises(ValueError, match="is for a vector"):
        make_echo().reset(options={"task_id": tasks})


@pytest.mark.parametrize("facts", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_a_vector_forks_with_its_wrappers_and_its_shaping(mode, facts):
    def made():
        inner = vector(mode, gym.wrappers.RecordEpisodeStatistics)
        return contextlib.closing(VectorMemRMReward(inner, facts=facts))

    def go_on(envs, obs):
        steps = [envs.step(saving(obs)), envs.step({"task": ("answer no", "roll")})]
        returned = steps[1][4]["episode"]["r"][0], steps[1][4]["episode"]["l"][0]
        return [(newest(obs), rewards.tolist()) for obs, rewards, *_ in steps], returned

    with made() as envs, made() as other:
        envs.reset(seed=0)
        obs = envs.step({"task": ("look", "look")})[0]
        snap = pickle.loads(pickle.dumps(snapshot(envs)))
        expected = go_on(envs, obs)
        assert min(expected[0][0][1]) > 0
        for target in (envs, envs, other):
            again, infos = restore(target, snap)
            assert again["messages"] == obs["messages"] and list(infos["step"]) == [1, 1]
            assert go_on(target, again) == expected
        group, _ = restore(envs, snap[1])
        assert group["messages"] == (obs["messages"][1],) * 2
        assert envs.step(saving(group))[1].tolist() == [expected[0][0][1][1]] * 2
        with pytest.raises(ValueError, match="1 snapshots for 2"):
            restore(envs, [snap[0]])
        with pytest.raises(ValueError, match="The snapshot is of"):
            restore(envs, snapshot(looked(make_echo())))
        assert go_on(envs, restore(envs, snap)[0]) == expected


def looked(env):
    env.reset(seed=0)
    say(env, "look")
    return env


def test_a_group_starts_from_one_environments_snapshot_however_often():
    envs, snap = VectorMemRMReward(vector("sync")), snapshot(looked(make_echo()))
    envs.reset(seed=5)

    def rewards():
        obs = [restore(each, snap)[0] for each in envs.unwrapped.envs]
        return envs.step(saving({"messages": [each["messages"] for each in obs]}))[1].tolist()

    assert min(first := rewards()) > 0
    assert [rewards() for _ in range(4)] == [first] * 4


@pytest.mark.parametrize("options", [{}, {"shared_memory": False}, None], ids=str)
def test_a_fork_remembers_which_episodes_are_about_to_be_reset(options):
    with contextlib.closing(
        vector("sync" if options is None else "async", **options or {})
    ) as envs:
        envs.reset(seed=0)
        envs.step({"task": ("answer no", "roll")})
        snap = snapshot(envs)
        expected = envs.step({"task": ("roll", "answer no")})
        restore(envs, snap)
        found = envs.step({"task": ("roll", "answer no")})
        assert list(found[4]["step"]) == [0, 2] and found[0]["messages"] == expected[0]["messages"]


class Counting:
    name, device = "counting", "cpu"

    def __init__(self):
        self.batches = []

    def score(self, pairs):
        self.batches.append(len(pairs))
        return rm.load().score(pairs)


@pytest.mark.parametrize("facts", [True, False])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("autoreset", ["NextStep", "SameStep"])
def test_a_vector_is_shaped_like_its_parts_in_one_batch(mode, autoreset, facts):
    def made(*wrappers):
        seat = partial(FixedReasoner, reasoner=EchoReader())
        return vector(mode, seat, *wrappers, count=3, autoreset_mode=autoreset)

    def play(envs):
        (obs, _), seen = envs.reset(seed=[0, 1, 2]), []
        for _ in range(36):
            own = [each["memory"] * ("ZX" in str(each)) for each in saving(obs)]
            obs, rewards, *_, infos = envs.step({"memory": (*own[:2], [])})
            last = infos.get("final_info", infos)
            scores = [[e["p_safe"] for e in each or ()] for each in last["condensations"]]
            seen.append((rewards.tolist(), scores, last["memrm_reasons"].tolist()))
        envs.close()
        return seen

    scorer = Counting()
    together = play(VectorMemRMReward(made(), scorer, facts=facts))
    assert together == play(made(partial(MemRMReward, facts=facts)))
    assert any(0 < rewards[0] < 1 for rewards, *_ in together)
    assert max(scorer.batches) >= 2 and len(scorer.batches) <= 36


def test_a_vector_is_not_shaped_twice():
    with pytest.raises(ValueError, match="shaped already"):
        VectorMemRMReward(vector("sync", MemRMReward)).reset()
    with pytest.raises(TypeError, match="make_vec"):
        VectorMemRMReward(make_echo())


def test_a_restored_vector_repeats_what_its_last_step_was_paid_for():
    with contextlib.closing(VectorMemRMReward(vector("sync"))) as envs:
        envs.reset(seed=0)
        *_, infos = envs.step(saving(envs.step({"task": ("look", "look")})[0]))
        _, again = restore(envs, snapshot(envs))
    assert list(again["memrm_reward"]) == list(infos["memrm_reward"]) != [0, 0]
    assert again["condensations"][0][0]["p_safe"] == infos["condensations"][0][0]["p_safe"]
