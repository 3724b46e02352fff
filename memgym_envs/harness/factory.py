"""From a strategy's name to an environment, and to whoever plays in it."""

import re
from collections.abc import Mapping
from typing import Any, cast

import gymnasium as gym

from memgym_envs.agents.log_plan import LogPlanAgent
from memgym_envs.agents.model import ModelReasoner
from memgym_envs.agents.phases import ScriptedPhases
from memgym_envs.agents.player import FilePlayer, Player
from memgym_envs.agents.scribe import Scribe
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.memory_spaces.protocols import Reasoner
from memgym_envs.registry import ENTRIES
from memgym_envs.utils.imports import resolve
from memgym_envs.wrappers import ManagedMemory, Scaffolded

_SCAFFOLDED = re.compile(
    r"""(?is)(?:files|(?P<phases>logplan))(?:\s*\(\s*(?P<quote>['"]?)(?P<scaffold>.*?)(?P=quote)"""
    r"(?P<hooks>,\s*hooks\s*=\s*True)?\s*\))?"
)


def scaffold_of(strategy: str) -> str | None:
    """The scaffold that `files`, `files(tuned)` or `logplan(PATH, hooks=True)` names."""
    named = _SCAFFOLDED.fullmatch(strategy)
    return (named["scaffold"] or "plain") if named else None


def name_for(given: Any, name: str) -> str:
    """What decides how memory is managed: a scaffold may be given under another name."""
    return given if isinstance(given, str) and scaffold_of(given) else name


def embedded_reasoner(env_id: str, env: gym.Env[Any, Any]) -> Reasoner:
    if (maker := ENTRIES[env_id].reasoner) is None:
        raise ValueError(
            f"{env_id} has no embedded reasoner. Use --model, or pass one to memgym_envs.register."
        )
    return cast(Reasoner, resolve(maker)(bare(env).track))


def reasoner_for(
    env_id: str, strategy: str, env: gym.Env[Any, Any], models: ModelRoles
) -> Reasoner:
    """Under `self` and a scaffold it runs the memory operations too."""
    scaffolded = _SCAFFOLDED.fullmatch(strategy)
    if models.reasoner and scaffolded:
        apart = models.writer and models.writer.settings() != models.reasoner.settings()
        return LogPlanAgent(models.reasoner, env, models.writer if apart else None)
    if models.reasoner:
        return ModelReasoner(models.reasoner, env, models.text_actions)
    reasoner = embedded_reasoner(env_id, env)
    if scaffolded:
        keeper = (
            FilePlayer(reasoner, env) if isinstance(reasoner, Player) else Scribe(reasoner, env)
        )
        return ScriptedPhases(keeper, env, models.writer) if scaffolded["phases"] else keeper
    if strategy != "self":
        return reasoner
    if not hasattr(reasoner, "with_memory"):
        raise ValueError("Under the strategy self a model manages its own memory: give --model.")
    return cast(Reasoner, reasoner.with_memory())


def make_env(
    env_id: str, options: Mapping[str, Any], name: str, models: ModelRoles, strategy: Any = None
) -> gym.Env[Any, Any]:
    """With its memory managed as the name says. `strategy` may stand for that name."""
    env: gym.Env[Any, Any] = gym.make(env_id, **options)
    if named := _SCAFFOLDED.fullmatch(name_for(strategy, name)):
        return Scaffolded(env, named["scaffold"] or "plain", bool(named["hooks"]))
    if name == "self":
        return env
    plain = "none" if name == "full" else name
    return ManagedMemory(env, models.strategy(plain if strategy is None else strategy))
