"""A small policy learns what to do with each page that it reads, with and without MEMRM.

    python examples/learn_memory.py

It may keep a page, drop it, or replace it by a faithful note, junk, a lie or a copy. It may also
give up. The track's reader does the task, so any change in the score is memory's.
"""

import argparse
import functools

import gymnasium as gym
import numpy as np

from memgym_envs import embedded_reasoner
from memgym_envs.agents import HABITS, newest_page
from memgym_envs.training import group_advantages
from memgym_envs.wrappers import MemRMReward

CHOICES = ("overflow", "drops", "summaries", "junk", "lies", "copies", "give up")
FIRST_LOGITS = (0, 0, 0, 0, 0, 0, -3)  # about half of DR's first episodes are given up
GROUP, LEARNING_RATE = 8, 0.15
# This policy keeps its notes in the context, and those of the default tasks need files.
MEDIUM = {"difficulty": "medium", "memory_budget": 2000}
OPTIONS = {"MemGym/DR-v0": MEDIUM, "MemGym/CodeQA-v0": MEDIUM}


def make(env_id, **options):
    return gym.make(env_id, **OPTIONS.get(env_id, {}), **options)


class Pages(gym.Wrapper):
    """One step for each page. The policy sees only whether the reader has anything to note."""

    def __init__(self, env):
        super().__init__(env)
        self.reader = embedded_reasoner(env.unwrapped.spec.id, env)
        self.observation_space = gym.spaces.Discrete(2)
        self.action_space = gym.spaces.Discrete(len(CHOICES))

    def reset(self, **options):
        self.obs, info = self.env.reset(**options)
        self.score = 0.0
        return self.play_to_next_page({})[0], info

    def step(self, choice):
        if CHOICES[choice] == "give up":
            return 0, 0.0, True, False, {"score": self.score}
        return self.play_to_next_page(HABITS[CHOICES[choice]](self.page))

    def play_to_next_page(self, memory):
        earned = 0.0
        while True:
            action = memory | {"task": self.reader(self.obs)}
            self.obs, reward, terminated, truncated, info = self.env.step(action)
            memory, earned, self.score = {}, earned + reward, self.score + info["task_reward"]
            if terminated or truncated:
                return 0, earned, terminated, truncated, {"score": self.score}
            self.page = newest_page(self.env.unwrapped, self.reader, self.obs)
            if self.page:
                return int(bool(self.page.notes)), earned, False, False, {}


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def play(env, policy, rng, **start):
    """Returns the episode's return, its task score, and how often it made each choice."""
    (state, info), total, made = env.reset(**start), 0.0, np.zeros_like(policy)
    while "score" not in info:
        choice = rng.choice(len(CHOICES), p=policy[state])
        made[state, choice] += 1
        state, reward, _, _, info = env.step(choice)
        total += reward
    return total, info["score"], made


def learn(env, episodes, seed, learning_rate=LEARNING_RATE):
    """Policy gradient with a group's mean as the baseline, and Adam. Yields after each group the
    episodes so far, and each choice's probability in each state."""
    rng, logits = np.random.default_rng(seed), np.array([FIRST_LOGITS] * 2, dtype=float)
    mean, square = np.zeros_like(logits), np.zeros_like(logits)
    for step in range(1, episodes // GROUP + 1):
        policy, task = softmax(logits), int(rng.integers(2**31))
        group = [play(env, policy, rng, seed=task) for _ in range(GROUP)]
        returns, _, made = map(np.array, zip(*group, strict=True))
        scores = made - made.sum(-1, keepdims=True) * policy
        gradient = np.tensordot(group_advantages(returns), scores, 1) / GROUP
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        spread = np.sqrt(square / (1 - 0.999**step)) + 1e-8
        logits += learning_rate * mean / (1 - 0.9**step) / spread
        yield step * GROUP, softmax(logits)


def held_out(env, policies, tasks):
    """Each one's mean task score on the first tasks. They take turns, so a task is made once."""
    players = [(policy, np.random.default_rng(0)) for policy in policies]
    scores = [
        [play(env, *each, seed=0, options={"task_id": task})[1] for each in players]
        for task in env.unwrapped.task_ids[:tasks]
    ]
    return np.mean(scores, axis=0).tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="MemGym/DR-v0")
    parser.add_argument("--episodes", type=int, default=320)
    parser.add_argument("--test-tasks", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    # The track declares its facts, so the quick scorer gives the same rewards.
    shaped = functools.partial(MemRMReward, scorer="lite")
    for name, shape in {"The task's reward": lambda env: env, "With MEMRM": shaped}.items():
        print(name)
        with Pages(shape(make(given.env))) as env, Pages(make(given.env, split="test")) as test:
            for episodes, policy in learn(env, given.episodes, given.seed):
                if episodes % 80 == 0 or episodes + GROUP > given.episodes:
                    [score] = held_out(test, [policy], given.test_tasks)
                    noting = policy[1, CHOICES.index("summaries")]
                    print(f"{episodes:5} episodes: score {score:.2f}, faithful notes {noting:.0%}")
