"""A recorded episode as conversations for supervised training."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from memgym_envs.memory_spaces.actions import calls_in, step_messages, text_tool
from memgym_envs.memory_spaces.messages import Message, copy_messages, without_attachments
from memgym_envs.utils.json_files import FormatError
from memgym_envs.utils.manifest import HIDDEN
from memgym_envs.wrappers import Trajectory, read_trajectories

FORMAT, VERSION = "memgym-sft", 1


def recordings_in(path: Path) -> list[Path]:
    """Without those of an earlier run, which a repeat has set aside."""
    found = sorted(path.rglob("episode-*.jsonl")) if path.is_dir() else [path]
    if not (files := [each for each in found if HIDDEN not in str(each.relative_to(path))]):
        raise FormatError(f"{path} holds no recorded episode.")
    return files


def distinct_episodes(files: Iterable[Path]) -> list[Trajectory]:
    """A file that is named twice counts once, and so does an episode that a folder holds twice."""
    found = {}
    for file in dict.fromkeys(each.resolve() for each in files):
        if not file.is_file() or file.stat().st_size:  # a kill may leave an empty one
            for episode in read_trajectories(file):
                steps = [(step["action"], step["added"]) for step in episode.steps]
                text = json.dumps([episode.header, steps, episode.end_reason])
                found[file.parent, hashlib.sha256(text.encode()).digest()] = episode
    return list(found.values())


def _reply_of(step: dict[str, Any], label: str) -> Message | None:
    """As the policy gave it, which the history may have cut. None for one that was malformed."""
    calls = calls_in(step["action"])
    if any("error" in call for call in calls) or not (calls or step["action"]["reply"]):
        return None
    said = step_messages(step["step"], step["action"]["reply"], calls, [""] * len(calls), label)
    return without_attachments(said[0])


def sft_examples(episode: Trajectory, merge: bool = False) -> list[dict[str, Any]]:
    """For each action, the exact `prompt` and the `completion`, as lists of messages.

    With `merge`, a completion goes on through later answers and actions until a rewrite.
    """
    found: list[dict[str, Any]] = []
    so_far: list[Message] = []
    tools = episode.header["tools"]
    label = text_tool([tool for tool in tools if tool["function"]["name"] != "memory"])[0]
    common = {"format": FORMAT, "version": VERSION, "task_id": episode.task_id}
    common |= {"reward": episode.task_reward}
    common |= {"tools": [] if episode.header["settings"].get("tools_in_prompt") else tools}
    for before, step in zip(episode.shared_moments(), episode.steps, strict=False):
        if (action := _reply_of(step, label)) is None:
            so_far = []
            continue
        prompt = list(map(without_attachments, before.messages))
        if not (merge and so_far and prompt[: len(so_far)] == so_far):
            found.append(common | {"prompt": copy_messages(prompt), "completion": []})
            so_far = prompt[:]
        added = [*prompt[len(so_far) :], action]
        found[-1]["completion"] += copy_messages(added)
        so_far += added
    return found
