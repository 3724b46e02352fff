"""On the checkout of WebArena-Infinity that MEMGYM_TEST_WEBARENA names."""

import os
import re

import gymnasium as gym
import pytest
from worlds import begin, newest, say

from memgym_envs.tracks.web.screen import REF

ENV = "MemGym/WebArena-v0"
pytestmark = pytest.mark.upstream


@pytest.fixture(scope="module")
def env():
    if not (root := os.environ.get("MEMGYM_TEST_WEBARENA")):
        pytest.skip("MEMGYM_TEST_WEBARENA does not name a checkout of WebArena-Infinity")
    with gym.make(ENV, root=root, screen_characters=10**5, budget=10**6) as env:
        yield env


def test_all_13_apps_load_repeat_and_start_unsolved(env):
    firsts = {task.partition("/")[0]: task for task in reversed(env.unwrapped.task_ids)}
    assert len(firsts) == 13
    for task in firsts.values():
        pages = [begin(env, task) and newest(say(env, "scroll 1")[0]) for _ in range(2)]
        assert pages[0] == pages[1]
        assert pages[0].count("[ref=") > 20
        assert say(env, "done")[4]["end_reason"] == "wrong_answer", task


def test_each_task_that_is_left_out_passes_untouched(env):
    with gym.make(ENV, root=os.environ["MEMGYM_TEST_WEBARENA"], upstream=True) as whole:
        left_out = set(whole.unwrapped.task_ids) - set(env.unwrapped.task_ids)
        assert [begin(whole, task) and say(whole, "done")[1] for task in left_out] == [1] * 14


def on(env, verb, pattern, text=""):
    """Acts on the first reference after the start of `pattern`."""
    page = newest(say(env, "scroll 1")[0])
    found = re.search(pattern, page)
    assert found, f"{pattern} is not in:\n{page}"
    say(env, f"{verb} {REF.search(page, found.start())[1]} {text}")


def after(label):
    return rf"(?<=: {label}\n)"


PREFERENCES = ("click", 'button ".*Preferences')
SOLUTIONS = {
    "gmail/task_e1": [("click", r'"☆".*\n.*\n.*Sarah Chen\n.*Q1 Product Roadmap')],
    "gmail/task_e6": [
        ("click", 'button "Settings"'),
        ("click", r".*\n *text: Default\n"),
        ("click", ".*: Dark\n"),
    ],
    "linear-account-settings/task_e4": [
        ("click", 'button "Edit Username"'),
        ("type", "textbox", "amorgan"),
        ("click", 'button "Save"'),
    ],
    "linear-account-settings/task_e8": [
        ("click", ".*: Security & Access"),
        ("click", r'"Remove".*\n.*iPhone Face ID'),
        ("click", r'(?s)button "Remove[^"]*"(?!.*button "Remove)'),
    ],
    "figma-slides/task_e1": [("click", ".*Competitive Landscape", "right"), ("click", ".*Skip")],
    "paypal-my-wallet/task_e2": [PREFERENCES, ("click", after("Weekly Digest"))],
    "paypal-my-wallet/task_e6": [PREFERENCES, ("click", after("Auto-accept Payments"))],
}


@pytest.mark.parametrize("task", SOLUTIONS)
def test_the_verifier_flips_when_the_work_is_done(env, task):
    rewards = []
    for steps in (SOLUTIONS[task][:-1], SOLUTIONS[task]):
        begin(env, task)
        for step in steps:
            on(env, *step)
        rewards.append(say(env, "done")[1])
    assert rewards == [0, 1]
