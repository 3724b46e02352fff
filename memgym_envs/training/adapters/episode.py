"""One episode in a trainer's event loop."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any

import gymnasium as gym

from memgym_envs import rm
from memgym_envs.memory_spaces.messages import Message
from memgym_envs.registry import find_env
from memgym_envs.training.text_env import Setup, Start, TextEnv, TextStep

_scorer = cache(rm.load)


def ready(setup: Setup) -> Setup:
    """With its track found, and the scorer that this process shares."""
    scorer = setup.scorer and _scorer(setup.scorer, setup.device)
    env = setup.env if setup.env in gym.registry else find_env(setup.env)
    return replace(setup, env=env, scorer=scorer)


def task_ids(setup: Setup) -> list[str]:
    """It makes the environment, so a wrong argument fails here and not in every episode."""
    with contextlib.closing(TextEnv(setup)) as env:
        return env.task_ids()


async def play_async(
    setup: Setup,
    start: Start,
    answer: Callable[[list[Message]], Awaitable[Any]],
    hear: Callable[[TextStep], None],
) -> TextStep:
    """`hear` gets every step, the first included. The last is also returned."""
    loop = asyncio.get_running_loop()
    # A thread for each episode, since a world may wait for long and the default pool is small.
    with ThreadPoolExecutor(1) as thread:
        env = await loop.run_in_executor(thread, TextEnv, setup)
        try:
            hear(shown := await loop.run_in_executor(thread, env.begin, start))
            while not shown.end_reason:
                reply = await answer(shown.messages)
                hear(shown := await loop.run_in_executor(thread, env.step, reply))
        finally:
            await loop.run_in_executor(thread, env.close)
    return shown
