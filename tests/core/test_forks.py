import itertools
import pickle
import threading

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import data_equivalence
from worlds import Echo, EchoReader, make_echo, say

from memgym_envs import MemoryEnv, Outcome, ReplayDiverged, restore, snapshot
from memgym_envs.wrappers import (
    ChatActions,
    FixedReasoner,
    LogCondensation,
    ManagedMemory,
    MemRMReward,
    RecordTrajectory,
)


class EveryThird:
    def reset(self):
        self.calls = 0

    def manage(self, view):
        self.calls += 1
        return [{"op": "recall", "text": f"call {self.calls}"}] if self.calls % 3 == 0 else []


NOTE = [{"op": "create", "path": "a", "file_text": "AB1234"}, {"op": "delete", "path": "a"}]
SEATS = {
    "bare": (lambda env: env, {"memory": NOTE, "task": "big 200"}),
    "managed": (lambda env: ManagedMemory(env, EveryThird()), "big 200"),
    "fixed": (lambda env: FixedReasoner(env, EchoReader()), NOTE),
    "chat": (ChatActions, "```action\nroll\n```\n```action\nbig 200\n```"),
}


@pytest.mark.parametrize("seat", SEATS)
def test_a_fork_takes_every_wrappers_state_along(seat, tmp_path):
    wrap, action = SEATS[seat]

    def make():
        env = MemRMReward(LogCondensation(wrap(make_echo())))
        return gym.wrappers.TimeLimit(RecordTrajectory(env, tmp_path), 7)

    def finish(env):
        steps = [env.step(action) for _ in range(3)]
        return steps, env.get_wrapper_attr("condensations"), env.reset()

    with make() as env, make() as other:
        env.reset(seed=3)
        obs, *_, info = [env.step(action) for _ in range(4)][-1]
        snap = pickle.loads(pickle.dumps(snapshot(env)))
        expected = finish(env)
        assert expected[0][-1][3]  # the time limit
        assert expected[1]
        for target in (other, env, other):
            assert data_equivalence(restore(target, snap), (obs, info), exact=True)
            assert data_equivalence(finish(target), expected, exact=True)


@pytest.mark.parametrize("seat", SEATS)
def test_a_wrapped_environment_is_remade_from_its_spec(seat, tmp_path):
    wrap, action = SEATS[seat]
    env = RecordTrajectory(MemRMReward(LogCondensation(wrap(make_echo())), weight=0.2), tmp_path)
    with env, gym.make(env.spec) as remade:
        episodes = [[each.reset(seed=1), each.step(action)] for each in (env, remade)]
    assert data_equivalence(*episodes, exact=True)


def test_a_replay_that_diverges_raises():
    class Clock(Echo):
        ticks = itertools.count()

        def act(self, command):
            return Outcome(str(next(self.ticks)))

    env = MemoryEnv(Clock)
    env.reset(seed=0)
    say(env, "what time is it")
    with pytest.raises(ReplayDiverged, match="what time is it"):
        restore(env, snapshot(env))


def test_a_snapshot_fits_only_an_environment_made_alike(env):
    with pytest.raises(ValueError, match="budget=2000 and this environment 3000"):
        restore(make_echo(budget=3000), snapshot(env))
    with pytest.raises(ValueError, match="tokenizer=estimate"):
        restore(make_echo(tokenizer=len), snapshot(env))
    with pytest.raises(ValueError, match="LogCondensation"):
        restore(LogCondensation(make_echo()), snapshot(env))
    with pytest.raises(gym.error.ResetNeeded):
        snapshot(make_echo())


def test_a_wrapper_that_cannot_be_copied_is_told_what_to_do(env):
    wrapper = gym.Wrapper(env)
    wrapper.lock = threading.Lock()
    with pytest.raises(TypeError, match="save_state"):
        snapshot(wrapper)


def test_a_strategy_is_restored_in_place_and_never_shared():
    env = ManagedMemory(make_echo(), strategy := EveryThird())
    env.reset(seed=0)
    snap = snapshot(env)
    other = gym.make(env.spec)
    restore(other, snap)
    other.step("a")
    assert strategy.calls == 0
    env.step("a")
    restore(env, snap)
    assert strategy.calls == 0

    strategy.client = threading.Lock()
    strategy.save_state = lambda: 5
    strategy.load_state = lambda state: setattr(strategy, "calls", state)
    restore(env, snapshot(env))
    assert strategy.calls == 5
