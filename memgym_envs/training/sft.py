"""A recorded episode as conversations for supervised training."""

from typing import Any

from memgym_envs.memory_spaces.messages import Message, copy_messages
from memgym_envs.wrappers import Trajectory

FORMAT, VERSION = "memgym-sft", 1


def sft_examples(episode: Trajectory) -> list[dict[str, Any]]:
    """Each is a `prompt` and a `completion` of messages, between which nothing was rewritten.

    Every assistant message of a completion stands after exactly the messages that produced it.
    """
    found: list[dict[str, Any]] = []
    so_far: list[Message] = []
    common = {"format": FORMAT, "version": VERSION, "task_id": episode.task_id}
    common |= {"reward": episode.total_reward}
    if not episode.header["settings"].get("tools_in_prompt"):
        common["tools"] = episode.header["tools"]
    for before, step in zip(episode.shared_moments(), episode.steps, strict=False):
        if (action := _reply_of(step)) is None:
            continue
        if not found or before.messages[: len(so_far)] != so_far:
            found.append(common | {"prompt": copy_messages(before.messages), "completion": []})
            so_far = before.messages[:]
        added = [*before.messages[len(so_far) :], action]
        found[-1]["completion"] += copy_messages(added)
        so_far += added
    return found
