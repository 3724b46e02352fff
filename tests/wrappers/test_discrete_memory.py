import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from worlds import EchoReader, in_turn, make_echo

import memgym_envs
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.factory import embedded_reasoner
from memgym_envs.memory_spaces.messages import transcript
from memgym_envs.wrappers import (
    ChatActions,
    DiscreteMemory,
    FixedReasoner,
    MemRMReward,
)
from memgym_envs.wrappers.discrete_memory import DROP, KEEP, PIN, SAVE


def discrete(reasoner=None, **options):
    return DiscreteMemory(FixedReasoner(make_echo(**options), reasoner or EchoReader()))


def in_sight(env):
    return transcript(bare(env).memory.context.messages)


def finish(env, choose):
    obs, info = env.reset(seed=0)
    while not info["end_reason"]:
        obs, reward, _, _, info = env.step(choose(info["step"]))
        assert env.observation_space.contains(obs)
    return reward


@pytest.mark.parametrize(
    ("first", "others", "reward"),
    [(KEEP, KEEP, 0), (PIN, KEEP, 1), (KEEP, DROP, 1), (DROP, DROP, 0), (PIN, PIN, 0)],
)
def test_choices_decide_what_the_reasoner_still_has(first, others, reward):
    assert finish(discrete(), lambda step: first if step == 1 else others) == reward


def test_saving_keeps_the_telling_lines_through_overflow():
    page = "\n".join(["it is calm and quiet here and so it goes on"] * 25 + ["the code is QX41Z"])
    env = discrete(in_turn(page, *["big 300"] * 12), budget=3000)
    env.reset(seed=0)
    env.step(KEEP)
    [event] = env.step(SAVE)[4]["condensations"]
    assert event["tokens_removed"] > 400
    kinds = {each["kind"] for _ in range(11) for each in env.step(KEEP)[4]["condensations"]}
    assert kinds == {"evict"}
    assert "QX41Z" in in_sight(env)


def test_a_masked_choice_counts_as_keep():
    env = discrete(in_turn("look", "big 1000", "look"))
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [True, False, False, False]
    assert env.step(DROP)[4]["action_mask"].tolist() == [True, True, True, False]
    assert env.step(SAVE)[4]["condensations"] == []
    assert env.action_masks().tolist() == [True, True, False, True]
    with pytest.raises(ValueError, match="keep, drop, pin, save"):
        env.step(4)


@pytest.mark.parametrize("inner", [make_echo, lambda: ChatActions(make_echo())])
def test_it_says_what_it_wraps(inner):
    with pytest.raises(TypeError, match="wraps FixedReasoner"):
        DiscreteMemory(inner())


@pytest.mark.parametrize("name", ["DR", "AMemGym", pytest.param("Tau2", marks=pytest.mark.heavy)])
def test_an_allowed_choice_is_never_refused_and_a_fork_goes_on_alike(name):
    env = gym.make(env_id := f"MemGym/{name}-v0", max_steps=40)
    env = MemRMReward(DiscreteMemory(FixedReasoner(env, embedded_reasoner(env_id, env))))
    rng, (obs, info) = np.random.default_rng(0), env.reset(seed=0)
    while not info["end_reason"]:
        choice = rng.choice(np.flatnonzero(info["action_mask"]))
        snap = memgym_envs.snapshot(env)
        first = env.step(choice)
        assert np.array_equal(memgym_envs.restore(env, snap)[0], obs)
        obs, reward, _, _, info = env.step(choice)
        assert (obs.tolist(), reward) == (first[0].tolist(), first[1])
        assert all(result["ok"] for result in bare(env).memory.strategy_results)
    env.close()


STABLE_BASELINES = """
import gymnasium as gym
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from memgym_envs.agents.reader import Reader
from memgym_envs.wrappers import DiscreteMemory, FixedReasoner, MemRMReward

def make():
    env = gym.make("MemGym/DR-v0", difficulty="easy")
    return MemRMReward(DiscreteMemory(FixedReasoner(env, Reader(env.unwrapped.track))))

if __name__ == "__main__":
    check_env(make(), warn=True)
    envs = SubprocVecEnv([make, make], "fork")
    for learner in (PPO, MaskablePPO):
        model = learner("MlpPolicy", envs, n_steps=64, n_epochs=2, seed=0, device="cpu")
        before = model.policy.action_net.weight.clone()
        model.learn(128)
        assert not torch.equal(before, model.policy.action_net.weight)
    envs.close()
"""


@pytest.mark.heavy
def test_stable_baselines_checks_it_and_learns_in_subprocesses(tmp_path):
    (script := tmp_path / "learn.py").write_text(STABLE_BASELINES)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
