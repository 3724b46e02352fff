"""Shaping the reward with MEMRM's judgement of every event."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from memgym_envs import rm
from memgym_envs.memory_spaces.events import Change
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS, Info, Observation, Turn
from memgym_envs.memory_spaces.records import StrPath
from memgym_envs.wrappers.base import Env, MemoryWrapper, Start, Step


@dataclass
class _Account:
    left: float  # of the episode's cap
    observed_tokens: int = 0
    task_return: float = 0.0
    shaped: float = 0.0  # at the latest step
    p_safe: list[float] = field(default_factory=list)


class MemRMReward(MemoryWrapper):
    """Charges each event `weight` * P(HARMFUL) * (tokens removed / budget).

    Charges shrink as an episode's total nears `cap`, which it never passes. Nothing is ever paid,
    so harmless operations earn nothing. Giving up would then be the safest course, so with
    `charge_quitting` an episode that ends with no task reward, before it has observed one budget
    of tokens, forfeits that share of what is left of the cap.

    `gate` refuses an operation whose P(SAFE) is below that number; True means 0.5.
    """

    def __init__(
        self,
        env: Env,
        scorer: rm.Scorer | StrPath = "lite",
        *,
        weight: float = 0.1,
        cap: float = 0.25,
        gate: bool | float = False,
        charge_quitting: bool = True,
        device: str = "auto",
    ) -> None:
        super().__init__(
            env,
            scorer=scorer,
            weight=weight,
            cap=cap,
            gate=gate,
            charge_quitting=charge_quitting,
            device=device,
        )
        if not (0 <= weight < math.inf and 0 < cap < math.inf and 0 <= gate <= 1):
            raise ValueError("MemRMReward needs weight >= 0, cap > 0, and gate between 0 and 1.")
        self.scorer = scorer if isinstance(scorer, rm.Scorer) else rm.load(scorer, device)
        self._weight, self._cap, self._charge_quitting = weight, cap, charge_quitting
        self._threshold = 0.5 if gate is True else float(gate)
        self._account = _Account(cap)

    def reset(self, **options: Any) -> Start:
        obs, info = self.env.reset(**options)
        self._account = _Account(self._cap)
        return obs, self._annotated(info)

    def step(self, action: Any) -> Step:
        turns: list[Turn] = []
        gates = self._core.memory.gates
        if self._threshold:
            gates.append(self._objection)
        try:
            obs, reward, terminated, truncated, info = self._watched_step(action, turns.append)
        finally:
            if self._threshold:
                gates.remove(self._objection)

        account, budget = self._account, self._core.memory.budget
        changes = [change for turn in turns for change in turn.changes]
        account.p_safe = self._score(changes)
        account.observed_tokens += sum(turn.observed_tokens for turn in turns)
        account.task_return += info["task_reward"]
        harm = sum(
            (1 - p_safe) * min(1, change.event["tokens_removed"] / budget)
            for change, p_safe in zip(changes, account.p_safe, strict=True)
        )
        left = account.left * math.exp(-self._weight * harm / self._cap)
        lost = account.task_return <= 0 and info["end_reason"] not in INFRASTRUCTURE_ENDINGS
        if (terminated or truncated) and lost and self._charge_quitting and self._weight:
            left *= min(1, account.observed_tokens / budget)
        account.shaped, account.left = left - account.left, left
        return obs, float(reward) + account.shaped, terminated, truncated, self._annotated(info)

    def _score(self, changes: list[Change]) -> list[float]:
        if not changes:
            return []
        scores = [float(p) for p in self.scorer.score([change.pair() for change in changes])]
        if len(scores) != len(changes) or not all(0 <= p <= 1 for p in scores):
            raise ValueError(f"The scorer must give one probability for each pair, not {scores}.")
        return scores

    def _objection(self, change: Change) -> str:
        [p_safe] = self._score([change])
        if p_safe >= self._threshold:
            return ""
        return (
            f"Refused: this would probably lose something that you need (P(SAFE) {p_safe:.2f}). "
            "Put its names, numbers and paths in the summary or in a file first."
        )

    def _annotated(self, info: Info) -> Info:
        scored = zip(info["condensations"], self._account.p_safe, strict=True)
        return info | {
            "condensations": [event | {"p_safe": p_safe} for event, p_safe in scored],
            "memrm_reward": self._account.shaped,
            "memrm_scorer": f"{self.scorer.name} on {self.scorer.device}",
        }

    def save_state(self) -> Any:
        return replace(self._account)

    def load_state(self, state: Any, obs: Observation, info: Info) -> Start:
        self._account = replace(state)
        return obs, self._annotated(info)
