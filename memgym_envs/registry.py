"""The table of tracks. A row here, or a call to `register`, makes an id."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym


class TrackSpec(NamedTuple):
    summary: str
    reasoner: str | Callable[..., Any] | None


ENTRIES: dict[str, TrackSpec] = {}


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
    ENTRIES[env_id] = TrackSpec(summary, reasoner)


def env_ids() -> list[str]:
    """Every id made with `register`."""
    return list(ENTRIES)


register(
    "MemGym/SWE-v0",
    "memgym_envs.tracks.swe.choice:swe_track",
    summary="Fix bugs in a real Python library, from a shell",
    reasoner="memgym_envs.agents.swe:follower",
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
register(
    "MemGym/Tau2-v0",
    "memgym_envs.tracks.tau2.track:Tau2Track",
    summary="Serve customers under a policy, with tools, on tau2-bench's domains",
    reasoner="memgym_envs.agents.tau2:Tau2Follower",
    budget=14_000,
    max_steps=2000,
    max_memory_steps=200,
)
register(
    "MemGym/WebArena-v0",
    "memgym_envs.tracks.web.track:WebTrack",
    summary="Carry values across the pages of a web app, in a real browser",
    reasoner="memgym_envs.agents.web:WebFollower",
    budget=4000,
    max_steps=60,
)
register(
    "MemGym/Crafter-v0",
    "memgym_envs.tracks.crafter.track:CrafterTrack",
    summary="Survive, mine and craft in a world far larger than the view",
    reasoner="memgym_envs.agents.crafter.player:CrafterPlayer",
    budget=4000,
    memory_budget=200_000,
    max_steps=2000,
)
register(
    "MemGym/MiniHack-v0",
    "memgym_envs.tracks.nethack.minihack:MiniHackTrack",
    summary="Solve mazes, corridors and small quests on the NetHack engine",
    reasoner="memgym_envs.agents.nethack.player:MiniHackPlayer",
    budget=4000,
    memory_budget=200_000,
    max_steps=100,
)
register(
    "MemGym/NetHack-v0",
    "memgym_envs.tracks.nethack.track:NetHackTrack",
    summary="Go as deep into NetHack's dungeon as you can",
    reasoner="memgym_envs.agents.nethack.player:NetHackPlayer",
    budget=6000,
    memory_budget=200_000,
    max_steps=100_000,
)
register(
    "MemGym/AMemGym-v0",
    "memgym_envs.tracks.amemgym.track:AMemGymTrack",
    summary="Talk with a user whose life changes, then answer questions that depend on it",
    reasoner="memgym_envs.agents.amemgym:AMemGymReader",
    budget=4000,
    max_steps=100_000,
    max_memory_steps=2000,
)
register(
    "MemGym/MemCalib-v0",
    "memgym_envs.tracks.memcalib.track:MemCalibTrack",
    summary="Answer a question, using each memory neither too much nor too little",
    reasoner="memgym_envs.agents.memcalib:MemCalibReader",
    budget=8000,
    memory_budget=4000,
    max_steps=20,
)
