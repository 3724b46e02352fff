"""Who keeps memory while a fixed reasoner acts: a language model, or the track's note-taker.

Each is asked before every action of the reasoner's, as in training, and may do nothing.
"""

from collections.abc import Mapping
from typing import Any, cast

from memgym_envs.agents.model import chat_within_window
from memgym_envs.memory_spaces.protocols import Observation, Reasoner
from memgym_envs.models import Client
from memgym_envs.wrappers.base import Core, MemoryWrapper
from memgym_envs.wrappers.chat_actions import reply_action


class ModelKeeper:
    """`env` has the tools in its prompt."""

    def __init__(self, model: Client, env: MemoryWrapper, reasoner: str) -> None:
        self.name, self.overflows = f"{reasoner}, with memory kept by {model.name}", 0
        self._core, self._tools = cast(Core, env.unwrapped), env.tools
        self._model = model.branch()
        self._model.tries_when_empty = 1  # to say nothing is a decision here

    def __call__(self, obs: Observation) -> dict[str, Any]:
        reply, shortened = chat_within_window(self._model, obs["messages"], ())
        self.overflows += shortened
        step, talk_tool = self._core.memory.step + 1, self._core.track.talk_tool
        return reply_action(reply, self._tools, step, talk_tool)


class ScriptedKeeper:
    """The operations of a program that does both jobs, without its commands."""

    def __init__(self, program: Reasoner) -> None:
        self._program, self.name = program, getattr(program, "name", type(program).__name__)

    def __call__(self, obs: Observation) -> dict[str, Any]:
        action = self._program(obs)
        return {"memory": action.get("memory", []) if isinstance(action, Mapping) else []}
