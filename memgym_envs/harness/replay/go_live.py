"""Going on live from the step where a strategy first departs from a recording."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from memgym_envs.episode import RESET_OPTIONS
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.provenance import revisions
from memgym_envs.harness.replay.recorded_episodes import DEFAULT_BUDGET, as_recorded_episode
from memgym_envs.memory_spaces.actions import calls_in, world_text
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.messages import Message, text_of, without_status
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.protocols import Info, Observation, Transition
from memgym_envs.memory_spaces.spaces import AnyText
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.memory_spaces.tokens import token_counter
from memgym_envs.track import ReplayDiverged, Track
from memgym_envs.utils.digests import data_digest
from memgym_envs.wrappers.recording.trajectory import Trajectory

_ADVICE = (
    "Make the environment with the same track and arguments. If an earlier MemGym made the "
    "recording, the changelog has the arguments that give its tasks, or else record it again."
)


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
    """Find the step at which a strategy would first change a recorded episode's prompt.

    The token counters in the prompts are not compared.

    Args:
        recording: A `Trajectory`, a list of messages, a file, or an item of `read_episodes`.
        strategy: A strategy's name, class or instance.
        budget: The most tokens in the context. The default is the recording's.
        model: The model that writes the strategy's summaries and notes.
        tokenizer: What counts tokens. The default is the recording's.

    Returns:
        The step's number, for `fork`, or None if the prompts never differ.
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
    """Bring a live environment to a step of a recorded episode, so that a policy can go on.

    It resets the environment and takes the recorded actions again, without asking any policy.

    Args:
        env: An environment of the same track. Its own strategy and budget apply.
        recording: An episode that `RecordTrajectory` recorded from its reset.
        step: How many of the recorded actions to take.

    Returns:
        The observation and the info after that step.

    Raises:
        ValueError: The recording has no such step, or the environment has no such task.
        ReplayDiverged: The task, or an answer of the world, differs from the recorded one.
    """
    episode = as_recorded_episode(recording)
    if not episode.recording or (header := episode.recording.header)["step"] != 0:
        raise ValueError("A live fork needs an episode that RecordTrajectory saw from its reset.")
    if step is None or not 0 <= step < len(episode.steps):
        raise ValueError(f"The recording has steps 0 to {len(episode.steps) - 1}, not {step}.")
    options: Info = {name: header[name] for name in RESET_OPTIONS if name in header}
    track = bare(env).track
    if not header.get("difficulty") and header["task_id"] not in track.task_ids:
        raise ValueError(
            f"There is no task {header['task_id']!r} in the {track.split} split. {_ADVICE}"
        )
    if "contents_digest" not in header and revisions([episode.source])[episode.source] > 1:
        _check_whole(track, episode.recording, episode.steps)
    obs, info = env.reset(seed=header["seed"], options=options)
    digest = data_digest(track.task_contents())
    _check(0, obs["messages"][1:], episode.steps[0][1:])
    turns: list[Transition] = []
    with bare(env).hooked(Hooks(watch=turns.append)):
        for number, record in enumerate(episode.recording.steps[:step], 1):
            is_chat = isinstance(env.action_space, AnyText)
            obs, _, _, _, info = env.step(episode.sent_at(number) if is_chat else record["action"])
            turn = turns.pop()
            if turn.observed or any("task" in call for call in calls_in(record["action"])):
                _check(number, turn.whole[1:], episode.steps[number][1:])
    if header.get("contents_digest", digest) != digest:
        raise ReplayDiverged(f"The task starts as recorded, but differs later on. {_ADVICE}")
    return obs, info


def _said(messages: Sequence[Message]) -> list[str]:
    """Without the results of memory operations, which depend on the budget."""
    return [world_text(text_of(message)).rstrip("\n") for message in messages]


def _check(step: int, now: Sequence[Message], recorded: Sequence[Message]) -> None:
    if _said(now) != _said(recorded):
        raise _diverged(step)


def _check_whole(track: Track, recording: Trajectory, steps: Sequence[Sequence[Message]]) -> None:
    """With no digest, only the later steps can show that a task which starts alike is another."""
    if track.runs_code:  # its output need not repeat, and its statement tells the task
        return
    if track.start(recording.task_id, recording.header["world_seed"]) not in _texts(steps[0])[1]:
        raise _diverged(0)
    for number, record in enumerate(recording.steps, 1):
        shown = "\n".join(_texts(steps[number][1:]))
        commands = [call["task"] for call in calls_in(record["action"]) if "task" in call]
        for command in commands[: max(len(commands) - shown.count("Not run: "), 0)]:
            if track.act(command).text not in shown:
                raise _diverged(number)


def _diverged(step: int) -> ReplayDiverged:
    return ReplayDiverged(
        f"At step {step} the world did not answer as it did in the recording. {_ADVICE}"
    )
