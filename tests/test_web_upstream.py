"""On the checkout of WebArena-Infinity that MEMGYM_TEST_WEBARENA names."""

import os

import gymnasium as gym
import pytest
from worlds import begin, newest, say

pytestmark = pytest.mark.upstream


@pytest.fixture(scope="module")
def env():
    if not (root := os.environ.get("MEMGYM_TEST_WEBARENA")):
        pytest.skip("MEMGYM_TEST_WEBARENA does not name a checkout of WebArena-Infinity")
    with gym.make("MemGym/WebArena-v0", root=root, screen_characters=10**5, budget=10**6) as env:
        yield env


def test_all_13_apps_load_repeat_and_start_unsolved(env):
    firsts = {task.partition("/")[0]: task for task in reversed(env.unwrapped.task_ids)}
    assert len(firsts) == 13
    for task in firsts.values():
        pages = [begin(env, task) and newest(say(env, "scroll 1")[0]) for _ in range(2)]
        assert pages[0] == pages[1]
        assert pages[0].count("[ref=") > 20
        assert say(env, "done")[4]["end_reason"] == "wrong_answer", task
