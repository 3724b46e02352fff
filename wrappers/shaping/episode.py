"""One episode's shaping. It asks the scorer through its caller, who may batch many episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from memgym_envs import rm
from memgym_envs.memory_spaces.events import Change, State
from memgym_envs.memory_spaces.protocols import Info, Transition
from memgym_envs.rm.protocol import checked_scores, trusted
from memgym_envs.rm.rows import Pair
from memgym_envs.wrappers.base import Core
from memgym_envs.wrappers.shaping.account import PARTS, Account, Reason
from memgym_envs.wrappers.shaping.ledger import Booking, Carried, Ledger

WEIGHT, CAP = 0.1, 0.25


class SafetyScore(NamedTuple):
    p_safe: float
    trusted: bool = True


@dataclass(frozen=True)
class Rules:
    weight: float
    cap: float
    facts: bool

    def __post_init__(self) -> None:
        if not (0 <= self.weight < math.inf and 0 < self.cap < math.inf):
            raise ValueError("MemRMReward needs weight >= 0 and cap > 0.")


class Judge:
    """A scorer, with what is made of a score outside its selection rule."""

    def __init__(self, scorer: Any, device: str, abstain: bool) -> None:
        self.scorer = scorer if isinstance(scorer, rm.Scorer) else rm.load(scorer, device)
        self._abstain = abstain
        if abstain and not hasattr(self.scorer, "trusts"):
            raise ValueError(f"To abstain, {self.scorer.name} needs trusts(pairs, p_safe).")

    def __call__(self, pairs: Sequence[Pair]) -> list[SafetyScore]:
        scores = checked_scores(self.scorer, pairs)
        trust = trusted(self.scorer, pairs, scores) if self._abstain else [True] * len(pairs)
        return [SafetyScore(*each) for each in zip(scores, trust, strict=True)]

    def annotated(self, events: Sequence[Info], verdicts: Sequence[SafetyScore]) -> list[Info]:
        return [
            event | (verdict._asdict() if self._abstain else {"p_safe": verdict.p_safe})
            for event, verdict in zip(events, verdicts, strict=True)
        ]

    def info(self, reasons: Sequence[Reason]) -> Info:
        parts = dict.fromkeys(PARTS, 0.0)
        for reason in reasons:
            parts[reason["part"]] += reason["reward"]
        return {
            "memrm_reward": sum(parts.values()),
            "memrm_parts": parts,
            "memrm_reasons": [reason.copy() for reason in reasons],
            "memrm_scorer": f"{self.scorer.name} on {self.scorer.device}",
        }


class EpisodeShaping:
    """`watch` each turn of a step, have the `questions` scored, and `settle`."""

    def __init__(self, rules: Rules, core: Core, start: State) -> None:
        self._ledger = Ledger(core, start, rules.facts) if rules.weight else None
        self._account = Account(rules.weight, rules.cap)
        self._bookings: list[Booking] = []
        self._task_reward, self._has_ended = 0.0, False
        self.changes: list[Change] = []

    def watch(self, turn: Transition, core: Core) -> None:
        self.changes += turn.changes
        self._task_reward += core.task_reward
        self._has_ended = core.end_reason is not None
        if self._ledger:
            self._bookings += self._ledger.book(turn, core)

    def _asking(self) -> list[Carried]:
        return [each for each in self._bookings if isinstance(each, Carried) and each.question]

    def questions(self) -> list[Pair]:
        """For each piece whose need is not declared: would it be safe to lose it?"""
        return [each.question for each in self._asking() if each.question]

    def settle(self, verdicts: Sequence[SafetyScore]) -> list[Reason]:
        answers = zip(self._asking(), verdicts, strict=True)
        needs = {each.key: (1 - p_safe) * is_trusted for each, (p_safe, is_trusted) in answers}
        reasons = self._account.settle(self._bookings, needs)
        if self._ledger:
            reasons += self._account.close(self._task_reward, self._has_ended)
        self._bookings, self.changes, self._task_reward = [], [], 0.0
        return reasons
