"""The arithmetic of shaping, which the single and the vector wrapper share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memgym_envs.memory_spaces.memory import Memory
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS, Info, Turn
from memgym_envs.rm.protocol import Scorer, checked_scores, trusted
from memgym_envs.rm.rows import Pair

_REMEMBERED_LINES = 2000


class Verdict(NamedTuple):
    p_safe: float
    trusted: bool = True


class Compression(NamedTuple):
    """The events between two task actions, taken as one so that splitting gains nothing."""

    p_safe: float = 1.0
    share: float = 0.0  # of the budget

    @property
    def harm(self) -> float:
        return (1 - self.p_safe) * min(1, self.share)


class Reading(NamedTuple):
    """What an episode has read of the world. Only new lines count, so repeating is not reading."""

    lines: frozenset[str] = frozenset()
    tokens: int = 0

    def after(self, turns: Sequence[Turn], memory: Memory) -> "Reading":
        observed = [text for turn in turns for text in turn.observed]
        if not observed or self.tokens >= memory.budget:
            return self
        lines = dict.fromkeys("\n".join(observed).split("\n"))
        new = [line for line in lines if line not in self.lines]
        is_full = len(self.lines) >= _REMEMBERED_LINES
        seen = self.lines if is_full else self.lines.union(new[:_REMEMBERED_LINES])
        return Reading(seen, self.tokens + memory.count("\n".join(new)))


class Happenings(NamedTuple):
    """What one step did, as far as shaping cares. Sizes are shares of the budget."""

    removed: list[float]  # by each event
    acted: bool
    read: float  # in the episode so far

    @classmethod
    def of(cls, turns: Sequence[Turn], reading: Reading, budget: int) -> "Happenings":
        removed = [c.event["tokens_removed"] / budget for turn in turns for c in turn.changes]
        return cls(removed, any(turn.observed for turn in turns), reading.tokens / budget)


class Account(NamedTuple):
    left: float  # of the episode's cap
    compression: Compression = Compression()
    task_return: float = 0.0
    shaped: float = 0.0  # at the latest step
    verdicts: Sequence[Verdict] = ()


@dataclass(frozen=True)
class Shaping:
    scorer: Scorer
    weight: float
    cap: float
    charge_quitting: bool
    abstain: bool

    def __post_init__(self) -> None:
        if not (0 <= self.weight < math.inf and 0 < self.cap < math.inf):
            raise ValueError("MemRMReward needs weight >= 0 and cap > 0.")
        if self.abstain and not hasattr(self.scorer, "trusts"):
            raise ValueError(f"To abstain, {self.scorer.name} needs trusts(pairs, p_safe).")

    @property
    def scorer_name(self) -> str:
        return f"{self.scorer.name} on {self.scorer.device}"

    def judge(self, pairs: Sequence[Pair]) -> list[Verdict]:
        scores = checked_scores(self.scorer, pairs)
        trust = trusted(self.scorer, pairs, scores) if self.abstain else [True] * len(pairs)
        return [Verdict(*each) for each in zip(scores, trust, strict=True)]

    def charged(
        self,
        account: Account,
        step: Happenings,
        verdicts: Sequence[Verdict],
        info: Info,
        ends: bool,
    ) -> Account:
        counted = [(v.p_safe, n) for v, n in zip(verdicts, step.removed, strict=True) if v.trusted]
        earlier, task_return = account.compression, account.task_return + info["task_reward"]
        now = Compression(
            earlier.p_safe * math.prod(p_safe for p_safe, _ in counted),
            earlier.share + sum(share for _, share in counted),
        )
        left = account.left * math.exp(-self.weight * (now.harm - earlier.harm) / self.cap)
        lost = task_return <= 0 and info["end_reason"] not in INFRASTRUCTURE_ENDINGS
        if ends and lost and self.charge_quitting and self.weight:
            left *= min(1, step.read)
        following = Compression() if step.acted else now
        return Account(left, following, task_return, left - account.left, verdicts)

    def annotated(self, events: Sequence[Info], verdicts: Sequence[Verdict]) -> list[Info]:
        return [
            event | (verdict._asdict() if self.abstain else {"p_safe": verdict.p_safe})
            for event, verdict in zip(events, verdicts, strict=True)
        ]
