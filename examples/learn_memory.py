"""A small policy learns what to keep on DR, with PPO, in vector environments.

    python examples/learn_memory.py

It sees nine numbers about the newest step, and keeps, drops, pins or saves it. The track's reader
does the research, so any change in the score is memory's. It needs torch.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from memgym_envs.agents.reader import Reader
from memgym_envs.wrappers import DiscreteMemory, FixedReasoner, MemRMReward

TASKS = {"id": "MemGym/DR-v0", "difficulty": "easy", "length": 5000, "span": 8, "budget": 2000}
EPISODES = 1500
ENVS, STEPS = 16, 48  # in one round of play
WEIGHT = 0.2  # of shaping
GAMMA, LAMBDA, CLIP, ENTROPY = 1.0, 0.95, 0.2, 0.01


def make_env(split, weight=0.0):
    env = gym.make(**TASKS, split=split)
    env = DiscreteMemory(FixedReasoner(env, Reader(env.unwrapped.track)))
    return MemRMReward(env, weight=weight, cap=1.0, charge_quitting=False) if weight else env


def network(outputs):
    layers = [nn.Linear(len(DiscreteMemory.features), 32), nn.Tanh(), nn.Linear(32, outputs)]
    nn.init.zeros_(layers[-1].weight)
    return nn.Sequential(*layers)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = network(len(DiscreteMemory.choices)), network(1)

    def forward(self, obs, allowed):
        logits = self.actor(4 * obs - 2).masked_fill(~allowed, -1e9)
        return torch.distributions.Categorical(logits=logits), self.critic(4 * obs - 2)[..., 0]


def seen(obs, info):
    return torch.tensor(obs), torch.tensor(info["action_mask"])


@torch.no_grad()
def play_round(policy, envs, now, scores):
    """Returns what PPO learns from, and where play stands. Finished episodes go into `scores`."""
    steps = []
    for _ in range(STEPS):
        choices, value = policy(*now)
        action = choices.sample()
        obs, reward, terminated, truncated, info = envs.step(action.numpy())
        ended = terminated | truncated
        scores += [float(info["final_info"]["task_reward"][n]) for n in np.flatnonzero(ended)]
        outcome = torch.tensor(reward).float(), torch.tensor(~ended)
        steps.append((*now, action, choices.log_prob(action), value, *outcome))
        now = seen(obs, info)
    *taken, values, rewards, goes_on = map(torch.stack, zip(*steps, strict=True))
    advantages, running, following = torch.zeros_like(values), 0.0, policy(*now)[1]
    for t in reversed(range(STEPS)):
        surprise = rewards[t] + GAMMA * goes_on[t] * following - values[t]
        advantages[t] = running = surprise + GAMMA * LAMBDA * goes_on[t] * running
        following = values[t]
    return (*taken, advantages, advantages + values), now


def improve(policy, optimiser, obs, allowed, actions, old_logprobs, advantages, returns):
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-6)
    for _ in range(8):
        choices, values = policy(obs, allowed)
        ratio = (choices.log_prob(actions) - old_logprobs).exp()
        gain = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
        loss = (values - returns).square() - gain - ENTROPY * choices.entropy()
        optimiser.zero_grad()
        loss.mean().backward()
        optimiser.step()


def learn(episodes, seed=0, weight=WEIGHT, report=lambda scores: None):
    """The policy, and each training episode's task reward."""
    torch.manual_seed(seed)
    policy, scores = Policy(), []
    optimiser = torch.optim.Adam(policy.parameters(), lr=0.01)
    makers = [lambda: make_env("train", weight)] * ENVS
    envs = gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    now = seen(*envs.reset(seed=seed * ENVS))
    while len(scores) < episodes:
        experience, now = play_round(policy, envs, now, scores)
        improve(policy, optimiser, *experience)
        report(scores)
    envs.close()
    return policy, scores[:episodes]


@torch.no_grad()
def held_out(policy, tasks):
    """The task reward on each of the first test tasks, with the likeliest choices."""
    scores = []
    with make_env("test") as env:
        for task_id in env.unwrapped.task_ids[:tasks]:
            obs, info = env.reset(seed=0, options={"task_id": task_id})
            while not info["end_reason"]:
                obs, reward, _, _, info = env.step(int(policy(*seen(obs, info))[0].mode))
            scores.append(reward)
    return scores


def show(scores):
    if scores:
        print(f"{len(scores):5} episodes: task reward {np.mean(scores[-50:]):.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=EPISODES)
    parser.add_argument("--test-tasks", type=int, default=100)
    parser.add_argument("--weight", type=float, default=WEIGHT, help="of shaping; 0 turns it off")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    learnt, _ = learn(options.episodes, options.seed, options.weight, show)
    print(f"On held-out tasks: {np.mean(held_out(learnt, options.test_tasks)):.2f}")
