"""From a strategy's name to an environment, and to whoever plays in it."""

from collections.abc import Mapping
from functools import partial
from typing import Any, cast

import gymnasium as gym

from memgym_envs.agents.log_plan import LogPlanAgent, log_plan_instructions
from memgym_envs.agents.memory_seat import ModelKeeper, ScriptedKeeper
from memgym_envs.agents.model import ModelReasoner, acts_in_text
from memgym_envs.agents.notes import Finder, NoteTaker, Restater
from memgym_envs.agents.phases import ScriptedPhases
from memgym_envs.agents.player import FilePlayer, Player
from memgym_envs.agents.scribe import Scribe
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.harness.outside.agents import OutsideAgent, PlayedByAgent
from memgym_envs.memory_spaces.protocols import Reasoner
from memgym_envs.memory_spaces.strategies.parser import FULL_BUDGET, parse_name
from memgym_envs.registry import ENTRIES
from memgym_envs.utils.imports import resolve
from memgym_envs.wrappers import FixedReasoner, ManagedMemory, Scaffolded, ToolsInPrompt


def name_for(given: Any, name: str) -> str:
    """What decides how memory is managed: a scaffold may be given under another name."""
    return given if isinstance(given, str) and parse_name(given).scaffold else name


def embedded_reasoner(env_id: str, env: gym.Env[Any, Any]) -> Reasoner:
    """Make the scripted reasoner that a track was registered with.

    Args:
        env_id: The track's id.
        env: The environment that the reasoner will play.

    Returns:
        A function from an observation to a command.

    Raises:
        ValueError: The track has no embedded reasoner.
    """
    if (maker := ENTRIES[env_id].reasoner) is None:
        raise ValueError(
            f"{env_id} has no embedded reasoner. Use --model, or pass one to memgym_envs.register."
        )
    return cast(Reasoner, resolve(maker)(bare(env).track))


def restating(reasoner: Reasoner, env: gym.Env[Any, Any], tokens: int) -> Reasoner:
    if not tokens:
        return reasoner
    if not isinstance(reasoner, Finder):
        raise ValueError(
            f"The embedded reasoner of {env.spec and env.spec.id} has no findings() to restate. "
            "Leave out --restate."
        )
    return Restater(reasoner, bare(env), tokens)


def _keeper(env_id: str, env: Any, models: ModelRoles) -> Reasoner:
    if models.reasoner is None:
        return ScriptedKeeper(reasoner_for(env_id, "self", env, ModelRoles()))
    reasoner = embedded_reasoner(env_id, env)
    return ModelKeeper(models.reasoner, env, getattr(reasoner, "name", type(reasoner).__name__))


def reasoner_for(
    env_id: str, strategy: str, env: gym.Env[Any, Any], models: ModelRoles
) -> Reasoner:
    """Under `self` and a scaffold it runs the memory operations too."""
    named, models = parse_name(strategy), models.under(strategy)
    if models.seat == "memory" and named.is_self:
        return _keeper(env_id, env, models)
    if models.reasoner and named.scaffold:
        apart = models.writer and models.writer.settings() != models.reasoner.settings()
        return LogPlanAgent(models.reasoner, env, models.writer if apart else None)
    if models.reasoner:
        return ModelReasoner(models.reasoner, env, models.text_actions)
    reasoner = embedded_reasoner(env_id, env)
    if named.scaffold:
        keeper = (
            FilePlayer(reasoner, env) if isinstance(reasoner, Player) else Scribe(reasoner, env)
        )
        return ScriptedPhases(keeper, env, models.writer) if named.phases else keeper
    if not named.is_self:
        return restating(reasoner, env, models.restate)
    if isinstance(reasoner, Finder):
        return NoteTaker(reasoner)
    if not (with_memory := getattr(reasoner, "with_memory", None)):
        raise ValueError("Under the strategy self a model manages its own memory: give --model.")
    return cast(Reasoner, with_memory())


def make_env(
    env_id: str, options: Mapping[str, Any], name: str, models: ModelRoles, strategy: Any = None
) -> gym.Env[Any, Any]:
    """With its memory managed as the name says. `strategy` may stand for that name.

    Its observation is the exact prompt of the reasoner that `reasoner_for` gives.
    """
    named = parse_name(name_for(strategy, name))
    budget = {"budget": FULL_BUDGET} if named.is_full else {}
    env: gym.Env[Any, Any] = gym.make(env_id, **{**options, **budget})
    if isinstance(strategy, OutsideAgent):
        return PlayedByAgent(env, strategy, models.reasoner)
    if named.scaffold:
        scaffolded = Scaffolded(env, named.scaffold, named.hooks)
        if not (models.under(name).reasoner or named.phases):
            return scaffolded
        describe = partial(log_plan_instructions, scaffolded.scaffold, bare(env).track)
        return ToolsInPrompt(scaffolded, describe)
    if not named.is_self:
        env = ManagedMemory(env, models.strategy(named.strategy if strategy is None else strategy))
    elif models.seat == "memory":
        env = FixedReasoner(env, embedded_reasoner(env_id, env))
    in_text = models.reasoner and acts_in_text(models.reasoner, models.text_actions)
    return ToolsInPrompt(env) if in_text or models.seat else env
