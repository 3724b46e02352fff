"""A recorded episode as conversations for supervised training."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from memgym_envs.memory_spaces.actions import calls_in, step_messages, text_tool
from memgym_envs.memory_spaces.messages import Message, copy_messages, without_attachments
from memgym_envs.utils.json_files import FormatError, check_version, read_records
from memgym_envs.utils.manifest import HIDDEN
from memgym_envs.utils.validation import complaint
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


def _memory_replies(episode: Trajectory, label: str) -> Iterator[Message | None]:
    """For each step under a fixed reasoner, the policy's reply, or None if it was not asked.

    It is asked before each of the reasoner's steps, and takes no step if it says nothing.
    """
    has_tool = any(tool["function"]["name"] == "memory" for tool in episode.header["tools"])
    has_replied = False
    for step in episode.steps:
        kinds = {kind for call in calls_in(step["action"]) for kind in call}
        if not has_tool or {"memory", "task"} <= kinds or (has_replied and "memory" in kinds):
            raise ValueError(
                f"The episode of {episode.task_id} was not played in the seat memory. Name only "
                "the folder `self` of what memgym bench --seat memory --record wrote."
            )
        if has_replied:
            yield None
        else:
            yield (
                {"role": "assistant", "content": ""} if "task" in kinds else _reply_of(step, label)
            )
        has_replied = not has_replied and "task" not in kinds


def sft_examples(
    episode: Trajectory, merge: bool = False, seat: str = "both"
) -> list[dict[str, Any]]:
    """Turn a recorded episode into examples for supervised training.

    Args:
        episode: The recording.
        merge: Whether a completion goes on through later answers and actions, until the context is
            rewritten. Otherwise each action is one example.
        seat: "both", or "memory" to leave out the fixed reasoner's actions. In "memory", a step at
            which the policy left memory alone is an empty reply.

    Returns:
        Dicts with the exact `prompt` and the `completion`, each a list of messages.
    """
    if seat not in ("both", "memory"):
        raise ValueError(f"The seat is both or memory, and not {seat!r}.")
    if merge and seat == "memory":
        raise ValueError(
            "Merged examples would hold the reasoner's actions too. Leave out --merge."
        )
    found: list[dict[str, Any]] = []
    so_far: list[Message] = []
    tools = episode.header["tools"]
    label = text_tool([tool for tool in tools if tool["function"]["name"] != "memory"])[0]
    common = {"format": FORMAT, "version": VERSION, "task_id": episode.task_id}
    common |= {"reward": episode.task_reward}
    common |= {"tools": [] if episode.header["settings"].get("tools_in_prompt") else tools}
    replies: Iterator[Message | None] = (_reply_of(step, label) for step in episode.steps)
    replies = _memory_replies(episode, label) if seat == "memory" else replies
    for before, action in zip(episode.shared_moments(), replies, strict=False):
        if action is None:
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


class _Turn(BaseModel):
    role: str
    content: str


class _Example(BaseModel):
    prompt: list[_Turn] = Field(min_length=1)
    completion: list[_Turn] = Field(min_length=1)


def read_examples(file: Path) -> list[dict[str, Any]]:
    """One for each reply, also where the file has them merged."""
    found = []
    for place, record in read_records(file):
        check_version(record, FORMAT, VERSION, place)
        if record.get("tools"):
            raise FormatError(
                f"{place}: this prompt does not describe its tools, as those of training do. "
                "Record the episodes with memgym bench --seat."
            )
        try:
            prompt, completion = _Example.model_validate(record).model_dump().values()
        except ValidationError as error:
            raise FormatError(f"{place}: {complaint(error)}.") from None
        found += [
            {"prompt": prompt + completion[:number], "completion": [message]}
            for number, message in enumerate(completion)
            if message["role"] == "assistant"
        ]
    if not found:
        raise FormatError(f"{file} holds no reply to train on.")
    return found
