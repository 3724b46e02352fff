"""The table of tracks. A row here, or a call to `register`, makes an id."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym


class Entry(NamedTuple):
    summary: str
    reasoner: str | Callable[..., Any] | None


ENTRIES: dict[str, Entry] = {}


def register(
    env_id: str,
    track: str | Callable[..., Any],
    *,
    summary: str = "",
    reasoner: str | Callable[..., Any] | None = None,
    **defaults: Any,
) -> None:
    """Make a track available to `gym.make`, the commands and the conformance suite.

    `track` and `reasoner` are classes or "module:name" strings. The reasoner is built from the
    track. `defaults` are arguments of `MemoryEnv` or of the track.
    """
    gym.register(env_id, "memgym_envs.env:MemoryEnv", kwargs={"track": track, **defaults})
    ENTRIES[env_id] = Entry(summary, reasoner)


def env_ids() -> list[str]:
    """Every id made with `register`."""
    return list(ENTRIES)


register(
    "MemGym/SWE-v0",
    "memgym_envs.tracks.swe.choice:swe_track",
    summary="Fix bugs in a real Python library, from a shell",
    reasoner="memgym_envs.agents.patch:follower",
    budget=4000,
    max_steps=50,
)
register(
    "MemGym/DR-v0",
    "memgym_envs.tracks.dr.track:DrTrack",
    summary="Follow a chain of facts through searches, reading each page once",
    reasoner="memgym_envs.agents.reader:Reader",
    budget=4000,
    max_steps=10_000,
)
register(
    "MemGym/CodeQA-v0",
    "memgym_envs.tracks.codeqa.track:CodeQaTrack",
    summary="Read a repository and a debugging effort on it, then answer questions",
    reasoner="memgym_envs.agents.reader:Reader",
    budget=4000,
    max_steps=10_000,
)
