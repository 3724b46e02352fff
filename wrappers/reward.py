"""Shaping the reward with MEMRM's judgement of every event."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from memgym_envs import rm
from memgym_envs.memory_spaces.events import Change
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS, Info, Observation, Turn
from memgym_envs.memory_spaces.records import StrPath
from memgym_envs.wrappers.base import Env, MemoryWrapper, Start, Step

_REMEMBERED_LINES = 2000


class _Compression(NamedTuple):
    """The events between two task actions, taken as one so that splitting gains nothing."""

    p_safe: float = 1.0
    share: float = 0.0  # of the budget

    @property
    def harm(self) -> float:
        return (1 - self.p_safe) * min(1, self.share)


@dataclass
class _Account:
    left: float  # of the episode's cap
    compression: _Compression = field(default_factory=_Compression)
    seen_lines: frozenset[str] = frozenset()
    seen_tokens: int = 0
    task_return: float = 0.0
    shaped: float = 0.0  # at the latest step
    p_safe: list[float] = field(default_factory=list)


class MemRMReward(MemoryWrapper):
    """Charges each event `weight` * P(HARMFUL) * (tokens removed / budget).

    Charges shrink as an episode's total nears `cap`, which it never passes. Nothing is ever paid,
    so harmless operations earn nothing. Giving up would then be the safest course, so with
    `charge_quitting` an episode that ends with no task reward forfeits the rest of the cap, less
    the share of one budget that it has read of the world.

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
        admitted: list[tuple[Change, float]] = []
        gates = [partial(self._objection, admitted)] if self._threshold else []
        memory, account = self._core.memory, self._account
        memory.gates += gates
        try:
            obs, reward, terminated, truncated, info = self._watched_step(action, turns.append)
        finally:
            memory.gates = [gate for gate in memory.gates if gate not in gates]

        changes = [change for turn in turns for change in turn.changes]
        observed = [text for turn in turns for text in turn.observed]
        scores = {id(change): p_safe for change, p_safe in admitted}  # the gate has these already
        unscored = [change for change in changes if id(change) not in scores]
        scores.update(zip(map(id, unscored), self._score(unscored), strict=True))
        account.p_safe = [scores[id(change)] for change in changes]
        account.task_return += info["task_reward"]
        self._note_reading(observed)
        earlier = account.compression
        now = _Compression(
            earlier.p_safe * math.prod(account.p_safe),
            earlier.share + sum(each.event["tokens_removed"] for each in changes) / memory.budget,
        )
        account.compression = _Compression() if observed else now
        left = account.left * math.exp(-self._weight * (now.harm - earlier.harm) / self._cap)
        lost = account.task_return <= 0 and info["end_reason"] not in INFRASTRUCTURE_ENDINGS
        if (terminated or truncated) and lost and self._charge_quitting and self._weight:
            left *= min(1, account.seen_tokens / memory.budget)
        account.shaped, account.left = left - account.left, left
        return obs, float(reward) + account.shaped, terminated, truncated, self._annotated(info)

    def _note_reading(self, observed: list[str]) -> None:
        """Only new lines count, so that repeating a command is not reading."""
        account, memory = self._account, self._core.memory
        if observed and account.seen_tokens < memory.budget:
            lines = dict.fromkeys("\n".join(observed).split("\n"))
            new = [line for line in lines if line not in account.seen_lines]
            account.seen_tokens += memory.count("\n".join(new))
            if len(account.seen_lines) < _REMEMBERED_LINES:
                account.seen_lines = account.seen_lines.union(new[:_REMEMBERED_LINES])

    def _score(self, changes: list[Change]) -> list[float]:
        if not changes:
            return []
        scores = [float(p) for p in self.scorer.score([change.pair() for change in changes])]
        if len(scores) != len(changes) or not all(0 <= p <= 1 for p in scores):
            raise ValueError(f"The scorer must give one probability for each pair, not {scores}.")
        return scores

    def _objection(self, admitted: list[tuple[Change, float]], change: Change) -> str:
        [own] = self._score([change])
        p_safe = math.prod((p for _, p in admitted), start=self._account.compression.p_safe) * own
        if p_safe >= self._threshold:
            admitted.append((change, own))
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
