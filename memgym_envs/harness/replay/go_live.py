"""Going on live from the step where a strategy first departs from a recording."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from memgym_envs.harness.episodes import bare
from memgym_envs.harness.replay.recorded_episodes import DEFAULT_BUDGET, as_recorded_episode
from memgym_envs.memory_spaces.actions import world_text
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.messages import Message, text_of, without_status
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.protocols import Info, Observation, Transition
from memgym_envs.memory_spaces.spaces import AnyText
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.memory_spaces.tokens import token_counter
from memgym_envs.track import ReplayDiverged


def _texts(messages: Sequence[Message]) -> list[str]:
    return [without_status(text_of(message)) for message in messages]


def compute_auto_fork_step(
    recording: Any,
    strategy: Any,
    budget: int | None = None,
    *,
    model: Model | None = None,
    tokenizer: Any = None,
) -> int | None:
    """The first step after which the strategy's prompt is not the recorded one, or None.

    The budget and the tokenizer default to the recording's. Token counters are not compared.
    """
    episode = as_recorded_episode(recording)
    if tokenizer is None and episode.settings.get("tokenizer") != "estimate":
        tokenizer = episode.settings.get("tokenizer")
    budget = budget or episode.settings.get("budget", DEFAULT_BUDGET)
    frames = episode.under(make_strategy(strategy, model=model), budget, token_counter(tokenizer))
    for frame, (recorded, _) in zip(frames, episode.prompts(), strict=True):
        if episode.action_after(frame.step) and _texts(frame.messages) != _texts(recorded):
            return frame.step
    return None


def fork(env: gym.Env[Any, Any], recording: Any, step: int) -> tuple[Observation, Info]:
    """Reset, and take the recording's first `step` actions again, so that no policy is asked.

    The environment's own strategy and budget apply. Raises `ReplayDiverged` where the world
    answers otherwise than it did.
    """
    episode = as_recorded_episode(recording)
    if not episode.recording or (header := episode.recording.header)["step"] != 0:
        raise ValueError("A live fork needs an episode that RecordTrajectory saw from its reset.")
    if step is None or not 0 <= step < len(episode.steps):
        raise ValueError(f"The recording has steps 0 to {len(episode.steps) - 1}, not {step}.")
    options: Info = {name: header[name] for name in ("task_id", "world_seed") if name in header}
    obs, info = env.reset(seed=header["seed"], options=options)
    _check(0, obs["messages"][1:], episode.steps[0][1:])
    turns: list[Transition] = []
    with bare(env).hooked(Hooks(watch=turns.append)):
        for number, record in enumerate(episode.recording.steps[:step], 1):
            is_chat = isinstance(env.action_space, AnyText)
            obs, _, _, _, info = env.step(episode.sent_at(number) if is_chat else record["action"])
            _check(number, turns.pop().whole[1:], episode.steps[number][1:])
    return obs, info


def _said(messages: Sequence[Message]) -> list[str]:
    """Without the results of memory operations, which depend on the budget."""
    return [world_text(text_of(message)).rstrip("\n") for message in messages]


def _check(step: int, now: Sequence[Message], recorded: Sequence[Message]) -> None:
    if _said(now) != _said(recorded):
        raise ReplayDiverged(
            f"At step {step} the world did not answer as it did in the recording. Make the "
            "environment with the same track and arguments."
        )
