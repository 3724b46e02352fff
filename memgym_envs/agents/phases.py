"""An embedded reasoner in the LOG/PLAN agent's place: a teacher, or a frozen task model."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, cast

from memgym_envs.agents.log_plan import LogPlanAgent, PhaseReply, cue_in
from memgym_envs.agents.player import FilePlayer
from memgym_envs.agents.scribe import Scribe, folded
from memgym_envs.memory_spaces.actions import (
    Call,
    calls_in,
    checked_action,
    text_tool,
    written_calls,
)
from memgym_envs.memory_spaces.messages import Message
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.wrappers.base import Env


class ScriptedPhases(LogPlanAgent):
    """The program commits the actions. It keeps the files too, unless a `memory_model` does."""

    def __init__(self, program: FilePlayer | Scribe, env: Env, memory_model: Model | None) -> None:
        actor, keeper = (cast(Model, SimpleNamespace(name=program.name)) for _ in range(2))
        super().__init__(actor, env, memory_model)
        self._program, self._keeper, self.memory_model = program, keeper, memory_model or keeper
        self._obs: Observation = {}

    def __call__(self, obs: Observation) -> dict[str, Any]:
        self._obs = folded(obs)
        return super().__call__(obs)

    def _ask(self, model: Model, messages: Sequence[Message]) -> tuple[PhaseReply, list[Call]]:
        label, (phase, turn) = text_tool(self._core.tools)[0], cue_in(messages)
        if model is self.model:
            action = self._program.command(self._obs)
            calls = calls_in(
                checked_action({"task": action} if isinstance(action, str) else action)
            )
            return {"reply": written_calls(calls, label)}, calls
        if model is not self._keeper:
            return super()._ask(model, messages)
        if phase == "LOG":
            operations = self._program.writes(self._obs)
        else:
            operations = self._program.reads(self._obs) if turn == 1 else []
        if not (calls := [Call(memory=each) for each in operations]):
            return {"reply": "DONE"}, []
        return {"reply": written_calls(calls, label) + "\nDONE" * (phase == "LOG")}, calls
