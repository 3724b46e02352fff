import gymnasium as gym
import pytest
from worlds import EchoReader, make_echo, play_out, prompt, say

from memgym_envs.memory_spaces import Mask, Notes, Window
from memgym_envs.memory_spaces.truncation import CUT_MARK
from memgym_envs.wrappers import FixedReasoner, ManagedMemory, MemRMReward


def managed(strategy, **options):
    env = ManagedMemory(make_echo(**{"budget": 1200, **options}), strategy)
    return env, env.reset(seed=0)[0]


def test_a_strategy_sees_the_uncut_observation_and_acts_before_overflow():
    class Spy:
        def reset(self):
            self.seen = []

        def manage(self, view):
            self.seen.append(view.observation)
            step = view.newest.first
            return [{"op": "condense", "first": n, "last": n} for n in (step - 1, step)]

    env, _ = managed(spy := Spy())
    obs, *_, info = say(env, "hello", "big 9000")
    assert spy.seen[-1].count("word") == 9000
    assert CUT_MARK in prompt(obs)
    assert [event["cause"] for event in info["condensations"]] == ["strategy", "overflow"]
    assert [result["ok"] for result in info["strategy_results"]] == [True, False]
    env.reset()
    assert spy.seen == []


def test_window_keeps_the_newest_steps():
    obs = say(managed(Window(2))[0], "one", "two", "three")[0]
    assert [word in prompt(obs) for word in ("ONE", "TWO", "THREE")] == [False, True, True]


def test_mask_keeps_old_actions_and_only_acts_when_full():
    env, _ = managed(Mask())
    assert say(env, "hello", "big 100")[4]["condensations"] == []
    obs = say(env, *["big 100"] * 8)[0]
    assert "hello" in prompt(obs)
    assert "HELLO" not in prompt(obs)


def test_notes_carry_a_fact_that_overflow_loses():
    scores = {}
    for name in ("none", "notes"):
        env, obs = managed(name, budget=1600)
        scores[name] = play_out(env, EchoReader(), obs)[0]
    assert scores == {"none": 0.0, "notes": 1.0}


@pytest.mark.parametrize("strategy", [Window(), Mask(), Notes()])
def test_built_in_strategies_make_only_valid_operations(strategy):
    env, _ = managed(strategy, memory_budget=150)
    steps = [env.step(f"big {size * 37 % 300}") for size in range(60)]
    results = [result for *_, info in steps for result in info["strategy_results"]]
    assert results or isinstance(strategy, Window)
    assert [result for result in results if not result["ok"]] == []


def test_strategies_are_named_or_imported():
    assert managed("WINDOW")[0].unwrapped.memory.strategy == Window()
    assert managed("memgym_envs.memory_spaces:Notes")[0].unwrapped.memory.strategy == Notes()
    with pytest.raises(ValueError, match="none, window, mask, notes"):
        managed("windows")
    with pytest.raises(TypeError, match="manage"):
        managed(object())


def test_a_strategy_that_raises_leaves_no_half_step():
    class Broken(Window):
        def manage(self, view):
            raise KeyError("mine")

    env, _ = managed(Broken())
    with pytest.raises(KeyError):
        env.step("a")
    with pytest.raises(gym.error.ResetNeeded):
        env.step("a")


def test_the_reasoner_is_asked_after_the_operations():
    seen = []
    env = FixedReasoner(make_echo(), lambda obs: seen.append(prompt(obs)) or "look")
    env.reset(seed=0)
    env.step([])
    obs, *_, info = env.step([{"op": "condense", "first": 1, "last": 1}])
    assert len(seen) == 2
    assert "booking code is" not in seen[1]
    assert [event["cause"] for event in info["condensations"]] == ["policy"]
    assert obs["memory"]["results"][0]["ok"]


def test_under_a_fixed_reasoner_only_memory_changes_the_reward():
    def score(first_operations):
        env = FixedReasoner(make_echo(), EchoReader())
        env.reset(seed=0)
        env.step([])
        step = env.step({"memory": first_operations})
        while not step[2]:
            step = env.step([])
        return step[1]

    assert (score([]), score([{"op": "pin", "step": 1}])) == (0.0, 1.0)


def test_shaping_is_the_same_inside_and_outside_a_fixed_reasoner():
    def shaped(env):
        env.reset(seed=0)
        env.step({})
        saving = {"op": "condense", "first": 1, "last": 1, "summary": env.unwrapped.track.code}
        _, reward, *_, info = env.step({"memory": [saving]})
        return reward, info["memrm_reward"], info["memrm_parts"], info["memrm_reasons"]

    outside = shaped(MemRMReward(FixedReasoner(make_echo(), EchoReader())))
    assert outside[0] > 0
    assert shaped(FixedReasoner(MemRMReward(make_echo()), EchoReader())) == outside


def test_a_seat_refuses_the_other_half_of_the_action():
    with pytest.raises(ValueError, match="only the strategy"):
        managed("none")[0].step({"memory": [{"op": "pin", "step": 1}]})
    with pytest.raises(ValueError, match="only the reasoner"):
        FixedReasoner(make_echo(), EchoReader()).step({"task": "look"})
    with pytest.raises(TypeError, match="MemGym environment"):
        ManagedMemory(gym.make("CartPole-v1"), "none")


def test_a_result_that_the_reasoners_step_pushed_out_is_gone_from_the_data_too():
    env = FixedReasoner(make_echo(), lambda obs: "big 1000")
    env.reset(seed=0)
    env.step([{"op": "append", "path": "a", "text": "SECRET " * 90}])
    obs, *_ = env.step([{"op": "view", "path": "a"}, {"op": "delete", "path": "a"}])
    assert len(obs["memory"]["results"]) == 2
    assert "SECRET" not in repr(obs)


def test_a_reasoner_that_raises_leaves_no_half_step():
    env = FixedReasoner(make_echo(), lambda obs: 1 / 0)
    env.reset(seed=0)
    with pytest.raises(ZeroDivisionError):
        env.step([{"op": "recall", "text": "x"}])
    with pytest.raises(gym.error.ResetNeeded):
        env.step([])
