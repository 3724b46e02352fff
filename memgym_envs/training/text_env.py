"""One environment as a language model meets it: messages out, and text in."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from memgym_envs import rm
from memgym_envs.forks import Snapshot, restore, snapshot
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.factory import embedded_reasoner, make_env
from memgym_envs.harness.runs import NO_MODELS
from memgym_envs.memory_spaces.messages import Message, text_of, without_attachments
from memgym_envs.memory_spaces.protocols import Info, InfrastructureError, Observation
from memgym_envs.memory_spaces.strategies.parser import parse_name
from memgym_envs.models.backend import reasoning_in
from memgym_envs.sandbox import Wrecked
from memgym_envs.wrappers import ChatActions, FixedReasoner, MemRMReward
from memgym_envs.wrappers.chat_actions import assistant_message
from memgym_envs.wrappers.shaping.episode import CAP, WEIGHT

SHAPING_ARGUMENTS = ("weight", "cap", "facts", "gate", "device", "abstain")


@dataclass(frozen=True)
class Setup:
    """Describes the environment in which a language model is trained. It can be sent to a worker.

    The arguments after `scorer` are those of `MemRMReward`.

    Args:
        env: A registered id.
        options: Arguments of `gym.make`.
        seat: The policy's job. In "both" it works on the task and manages memory. In "memory" it
            only manages memory, while the track's embedded reasoner acts. With a strategy's name it
            only works on the task, while that strategy manages memory.
        scorer: The MEMRM scorer that shapes the reward, or None for the task's reward alone.
    """

    env: str
    options: Mapping[str, Any] = field(default_factory=dict)
    seat: str = "both"
    scorer: Any = None
    weight: float = WEIGHT
    cap: float = CAP
    facts: bool = True
    gate: bool | float = False
    device: str = "auto"
    abstain: bool = False

    def __post_init__(self) -> None:
        if self.scorer is None and (unused := self.shaping().keys() - {"weight"}):
            raise ValueError(f"{min(unused)} is for shaping. Name a scorer too, such as auto.")

    def shaping(self) -> dict[str, Any]:
        """The arguments of `MemRMReward` that are not at their defaults."""
        given = {name: getattr(self, name) for name in SHAPING_ARGUMENTS}
        return {name: value for name, value in given.items() if value != getattr(Setup, name)}

    def unshaped(self) -> "Setup":
        return Setup(self.env, self.options, self.seat)

    def with_scorer_loaded(self) -> "Setup":
        """So that all the environments made from it share one."""
        is_named = isinstance(self.scorer, str | Path)
        return replace(self, scorer=rm.load(self.scorer, self.device)) if is_named else self

    def make(self) -> gym.Env[Any, Any]:
        if parse_name(self.seat).scaffold:
            raise ValueError(f"The seat is both, memory or a strategy, and not {self.seat}.")
        is_managed = self.seat not in ("both", "memory")
        env = make_env(self.env, self.options, self.seat if is_managed else "self", NO_MODELS)
        if self.seat == "memory":
            env = FixedReasoner(env, embedded_reasoner(self.env, env))
        # As text, the sampled reply stands in the history as it is, whatever the template.
        env = ChatActions(env, tools_in_prompt=True)
        return env if self.scorer is None else MemRMReward(env, self.scorer, **self.shaping())


class Start(NamedTuple):
    """Where an episode begins. Equal starts give the same task and the same world.

    Attributes:
        seed: The seed of `reset`.
        task_id: The task. Without one, the seed draws a task.
        difficulty: The preset. Without one, it is the setup's.
    """

    seed: int
    task_id: str | None = None
    difficulty: str | None = None


class TextStep(NamedTuple):
    messages: list[Message]
    info: Info
    reward: float = 0.0
    rewritten: bool = False  # the messages do not go on from the last ones and their reply
    truncated: bool = False

    @property
    def end_reason(self) -> str | None:
        reason: str | None = self.info["end_reason"]
        return reason


class TextEnv:
    def __init__(self, setup: Setup) -> None:
        self.env = setup.make()
        track = bare(self.env).track
        self._difficulty = track.difficulty if track.difficulties else None
        self._messages: list[Message] = []
        self._kept: Snapshot | None = None

    def _shown(
        self, obs: Observation, info: Info, reward: float = 0.0, truncated: bool = False
    ) -> TextStep:
        # A trainer's template could show earlier reasoning, which the budget does not count.
        earlier, self._messages = self._messages, list(map(without_attachments, obs["messages"]))
        rewritten = self._messages[: len(earlier)] != earlier
        return TextStep(self._messages, info, reward, rewritten, truncated)

    def begin(self, start: Start | Snapshot) -> TextStep:
        self._messages, self._kept = [], None
        try:
            if isinstance(start, Snapshot):
                return self._shown(*restore(self.env, start))
            options = {"task_id": start.task_id, "difficulty": start.difficulty or self._difficulty}
            return self._shown(*self.env.reset(seed=start.seed, options=options))
        except InfrastructureError as error:
            info = {"end_reason": error.unscored_ending, "error": str(error)}
            return TextStep([], info, truncated=True)

    def step(self, reply: Any) -> TextStep:
        obs, reward, _, truncated, info = self.env.step(reply)
        place, said = len(self._messages), assistant_message(reply)
        shown = self._shown(obs, info, float(reward), truncated)
        stands = list(map(text_of, shown.messages[place:][:1])) == [text_of(said)]
        return shown._replace(rewritten=shown.rewritten or not stands or bool(reasoning_in(said)))

    def keep(self) -> None:
        with contextlib.suppress(Wrecked):  # the policy's doing, so an earlier moment stands
            self._kept = snapshot(self.env)

    def kept(self) -> Snapshot | None:
        return self._kept

    def task_ids(self) -> list[str]:
        return bare(self.env).task_ids

    def call(self, method: str, *arguments: Any) -> Any:
        """As for an environment on another machine."""
        return getattr(self, method)(*arguments)

    def close(self) -> None:
        self.env.close()
