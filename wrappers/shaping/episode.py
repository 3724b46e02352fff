"""One episode's shaping. It asks the scorer through its caller, who may batch many episodes."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from memgym_envs import rm
from memgym_envs.memory_spaces.events import Change, State
from memgym_envs.memory_spaces.protocols import Info, Transition
from memgym_envs.rm.protocol import checked_scores, explained, trusted
from memgym_envs.rm.rows import Pair
from memgym_envs.wrappers.base import Core
from memgym_envs.wrappers.shaping.account import PARTS, Account, Reason
from memgym_envs.wrappers.shaping.ledger import Booking, Carried, Ledger, Misstated

WEIGHT, CAP = 0.1, 0.25
_LIKELY_FALSE = 0.4  # the risk from which a distortion is charged


class SafetyScore(NamedTuple):
    p_safe: float
    trusted: bool = True
    explanation: rm.Explanation | None = None


def has_summary(change: Change) -> bool:
    return change.event["kind"] == "condense" and bool(change.event["summary"])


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

    def __call__(self, pairs: Sequence[Pair], explain: Collection[int] = ()) -> list[SafetyScore]:
        """`explain` has the places of the pairs whose reasons are wanted. All are scored first,
        since that is one batch, and an explanation then finds the model's answers remembered."""
        scores = checked_scores(self.scorer, pairs)
        trust = trusted(self.scorer, pairs, scores) if self._abstain else [True] * len(pairs)
        why = [explained(self.scorer, p) if n in explain else None for n, p in enumerate(pairs)]
        return [SafetyScore(*each) for each in zip(scores, trust, why, strict=True)]

    def annotated(self, events: Sequence[Info], verdicts: Sequence[SafetyScore]) -> list[Info]:
        return [
            event
            | {"p_safe": p_safe}
            | ({"trusted": is_trusted} if self._abstain else {})
            | ({"explanation": why.as_dict()} if why else {})
            for event, (p_safe, is_trusted, why) in zip(events, verdicts, strict=True)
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

    def _distortions(self, judged: Sequence[SafetyScore]) -> Iterator[Misstated]:
        """In the policy's summaries, where no declared facts say what is true."""
        booked = [each.text for each in self._bookings if isinstance(each, Misstated)]
        for change, (_, _, why) in zip(self.changes, judged, strict=False):
            if (
                why
                and self._ledger
                and self._ledger.estimates
                and change.event["cause"] == "policy"
            ):
                for text, _, risk in why.distorted:
                    if risk >= _LIKELY_FALSE and not any(t in text or text in t for t in booked):
                        yield Misstated(text)

    def settle(
        self, judged: Sequence[SafetyScore], verdicts: Sequence[SafetyScore]
    ) -> list[Reason]:
        """From the scores of the `changes`, and those of the `questions`."""
        answers = zip(self._asking(), verdicts, strict=True)
        needs = {each.key: (1 - answer.p_safe) * answer.trusted for each, answer in answers}
        reasons = self._account.settle([*self._bookings, *self._distortions(judged)], needs)
        if self._ledger:
            reasons += self._account.close(self._task_reward, self._has_ended)
        self._bookings, self.changes, self._task_reward = [], [], 0.0
        return reasons
