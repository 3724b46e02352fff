"""The table of tracks. A row here, or a call to `register`, makes an id."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym


class TrackSpec(NamedTuple):
    summary: str
    reasoner: str | Callable[..., Any] | None
    labelling: Sequence[Mapping[str, Any]] = ()
    evolver: str | Callable[..., Any] | None = None
    revision: int = 1


ENTRIES: dict[str, TrackSpec] = {}
DEFAULT_ENV = "MemGym/SWE-v0"


def register(
    env_id: str,
    track: str | Callable[..., Any],
    *,
    revision: int = 1,
    summary: str = "",
    reasoner: str | Callable[..., Any] | None = None,
    labelling: Sequence[Mapping[str, Any]] = (),
    evolver: str | Callable[..., Any] | None = None,
    **defaults: Any,
) -> None:
    """Make a track available to `gym.make`, the commands and the conformance suite.

    A class or a function may be given as a "module:name" string, which is imported at first use.

    Args:
        env_id: A Gymnasium id, such as "Mine/Corridor-v0".
        track: A `Track` subclass, or a function of `split` and options that returns a track.
        revision: Raise it when the tasks, prompts or defaults change. Results name it, and a run
            is not resumed under another one.
        summary: Its line in `memgym list`.
        reasoner: Plays where no model is given. It is built from the track, and maps an
            observation to a command.
        labelling: The recipes of `memgym rm label`, each a dict with a `kind` of label, and any of
            `share`, `options`, `methods`, `strategies` and `moments`. A track without any gets
            outcome labels, and only when `--env` names it.
        evolver: What `evolve` runs in place of revising a scaffold, when none is given. It is for
            MemGym's own tracks: the `EvolveSettings` that it takes and the ledger that it returns
            are internal.
        **defaults: Arguments of `MemoryEnv` or of the track, such as `budget`.
    """
    if type(revision) is not int or revision < 1:
        raise ValueError(f"revision must be a whole number from 1 up, not {revision!r}.")
    gym.register(env_id, "memgym_envs.env:MemoryEnv", kwargs={"track": track, **defaults})
    ENTRIES[env_id] = TrackSpec(summary, reasoner, labelling, evolver, revision)


def find_env(name: str) -> str:
    """The id for `MemGym/SWE-v0`, `swe`, or `module:Id` where that module registers it."""
    module, _, name = name.strip().rpartition(":")
    if module:
        from memgym_envs.utils.imports import import_own  # importing the package stays light

        import_own(module)
    for env_id in ENTRIES:
        short = env_id.rpartition("/")[2]
        if name.lower() in (env_id.lower(), short.lower(), short.rpartition("-v")[0].lower()):
            return env_id
    raise ValueError(
        f"Unknown environment {name!r}. There are: {', '.join(ENTRIES)}. For one of your own, "
        "name the module that registers it, as module:Id."
    )


def env_ids() -> list[str]:
    """Return the id of every track, including those that you added with `register`."""
    return list(ENTRIES)


def _registration(env_id: str) -> tuple[Any, ...]:
    return ENTRIES[env_id], dict(gym.spec(env_id).kwargs)


def is_as_shipped(env_id: str) -> bool:
    return _registration(env_id) == _SHIPPED[env_id]


def _played_with(options: Mapping[str, Any], *recipes: dict[str, Any]) -> list[dict[str, Any]]:
    return [each | {"options": options} for each in recipes]


# Shares of labels add up to about 100. A slow world gets few forks and many cheap labels. In a
# game one changed move changes the score by chance, so it is labelled by the next action.
_FEW_FORKS = {"methods": (), "moments": 2}
_MEDIUM = {"difficulty": "medium", "memory_budget": 2000}
_BY_NEXT_ACTION = {"kind": "action", "share": 4, "methods": ("drop", "extract")}

register(
    "MemGym/SWE-v0",
    "memgym_envs.tracks.swe.choice:swe_track",
    revision=2,
    summary="Work through tickets on a real Python library, and remember what the team said",
    reasoner="memgym_envs.agents.swe:SweFollower",
    labelling=_played_with(
        {"tickets": 1, "budget": 1500, "max_steps": 15},
        {"kind": "evidence", "share": 7, "moments": 14},
        {"kind": "action", "share": 2, "moments": 14},
        {"kind": "effect", "share": 0.2, **_FEW_FORKS},
        {"kind": "outcome", "share": 0.1, **_FEW_FORKS},
    ),
    budget=4000,
    memory_budget=4000,
)
register(
    "MemGym/DR-v0",
    "memgym_envs.tracks.dr.track:DrTrack",
    revision=2,
    summary="Follow a chain of facts through searches, then answer on what was read",
    reasoner="memgym_envs.agents.reader:Reader",
    labelling=_played_with(_MEDIUM, {"kind": "outcome", "share": 22, "methods": "all"}),
    budget=4000,
    memory_budget=8000,
    max_steps=10_000,
)
register(
    "MemGym/CodeQA-v0",
    "memgym_envs.tracks.codeqa.track:CodeQaTrack",
    revision=2,
    summary="Read a repository and a debugging effort on it, then answer questions",
    reasoner="memgym_envs.agents.reader:Reader",
    labelling=_played_with(_MEDIUM, {"kind": "outcome", "share": 14, "methods": "all"}),
    budget=4000,
    memory_budget=8000,
    max_steps=10_000,
)
register(
    "MemGym/Tau2-v0",
    "memgym_envs.tracks.tau2.track:Tau2Track",
    revision=2,
    summary="Serve customers under a policy, with tools, on tau2-bench's domains",
    reasoner="memgym_envs.agents.tau2:Tau2Follower",
    labelling=_played_with(
        {"chain": 3, "audit": 0, "budget": 9000},
        {"kind": "outcome", "share": 11},
        {"kind": "construction", "share": 6},
    ),
    budget=14_000,
    memory_budget=4000,
    max_steps=2000,
    max_memory_steps=200,
)
register(
    "MemGym/WebArena-v0",
    "memgym_envs.tracks.web.track:WebTrack",
    revision=2,
    summary="Carry values across the pages of a web app, in a real browser",
    reasoner="memgym_envs.agents.web:WebFollower",
    labelling=_played_with(
        {"budget": 2500, "difficulty": "classic"},
        {"kind": "evidence", "share": 7, "moments": 14},
        {"kind": "construction", "share": 2, "moments": 14},
        {"kind": "outcome", "share": 0.1, **_FEW_FORKS},
    ),
    budget=4000,
    memory_budget=4000,
    max_steps=60,
)
register(
    "MemGym/Crafter-v0",
    "memgym_envs.tracks.crafter.track:CrafterTrack",
    revision=2,
    summary="Survive, mine and craft in a world far larger than the view",
    reasoner="memgym_envs.agents.crafter.player:CrafterPlayer",
    labelling=_played_with({"max_steps": 200}, _BY_NEXT_ACTION),
    budget=4000,
    memory_budget=200_000,
    max_steps=2000,
)
register(
    "MemGym/MiniHack-v0",
    "memgym_envs.tracks.nethack.minihack:MiniHackTrack",
    revision=2,
    summary="Solve mazes, corridors and small quests on the NetHack engine",
    reasoner="memgym_envs.agents.nethack.player:MiniHackPlayer",
    labelling=[_BY_NEXT_ACTION],
    budget=4000,
    memory_budget=200_000,
    max_steps=100,
)
register(
    "MemGym/NetHack-v0",
    "memgym_envs.tracks.nethack.track:NetHackTrack",
    revision=2,
    summary="Go as deep into NetHack's dungeon as you can",
    reasoner="memgym_envs.agents.nethack.player:NetHackPlayer",
    labelling=_played_with({"max_steps": 200}, _BY_NEXT_ACTION),
    budget=6000,
    memory_budget=200_000,
    max_steps=100_000,
)
register(
    "MemGym/AMemGym-v0",
    "memgym_envs.tracks.amemgym.track:AMemGymTrack",
    revision=2,
    summary="Keep up with the changing lives of a user's friends, then say what suits them",
    reasoner="memgym_envs.agents.amemgym:AMemGymReader",
    labelling=_played_with(
        {"difficulty": "paper", "periods": 3, "budget": 1500, "memory_budget": 2000},
        {"kind": "outcome", "share": 13},
        {"kind": "construction", "share": 3},
    ),
    evolver="memgym_envs.evolution.amemgym:evolve_write_policy",
    budget=4000,
    memory_budget=6000,
    max_steps=100_000,
    max_memory_steps=2000,
)
register(
    "MemGym/LongChat-v0",
    "memgym_envs.tracks.longchat.track:LongChatTrack",
    summary="Read a long conversation, such as LongMemEval's or LoCoMo's, then answer on it",
    reasoner="memgym_envs.agents.longchat:LongChatReader",
    budget=4000,
    memory_budget=6000,
    max_steps=100_000,
    max_memory_steps=10_000,
)
register(  # one step and no events, so there is nothing to label
    "MemGym/MemCalib-v0",
    "memgym_envs.tracks.memcalib.track:MemCalibTrack",
    revision=2,
    summary="Answer a question, using each memory neither too much nor too little",
    reasoner="memgym_envs.agents.memcalib:MemCalibReader",
    budget=8000,
    memory_budget=4000,
    max_steps=20,
)

_SHIPPED = {env_id: _registration(env_id) for env_id in ENTRIES}

# How many test tasks each suite takes of a track. Their scores run up to 1, and memory decides
# them. That leaves out the games, and MemCalib, in whose one step no strategy acts.
SUITES: Mapping[str, Mapping[str, int]] = {
    "standard": {
        "MemGym/SWE-v0": 10,
        "MemGym/DR-v0": 20,
        "MemGym/CodeQA-v0": 20,
        "MemGym/Tau2-v0": 10,
        "MemGym/WebArena-v0": 20,
        "MemGym/AMemGym-v0": 10,
    },
    "quick": {"MemGym/DR-v0": 3, "MemGym/CodeQA-v0": 3, "MemGym/AMemGym-v0": 3},
}
