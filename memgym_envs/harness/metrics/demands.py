"""Which declared facts each action needed, and whether it missed. Results and reports share it."""

from collections.abc import Sequence
from typing import NamedTuple

from memgym_envs.memory_spaces.facts import Fact


class Demand(NamedTuple):
    facts: Sequence[Fact]
    is_miss: bool


class Demands:
    """A fact that is still declared after the action that needed it marks a miss.

    So does one that a question off the record needed, if the answer earned nothing.
    """

    def __init__(self, declared: Sequence[Fact], actions: int = 0) -> None:
        self._declared, self._actions = declared, actions
        self._unsettled: Sequence[Fact] | None = None  # of the latest step, unless it missed
        self._has_missed = False

    @property
    def waiting(self) -> list[Fact]:
        """Those that a later action will need."""
        return [f for f in self._declared if f.needed_at is None or f.needed_at > self._actions]

    def step(self, actions: int, declared: Sequence[Fact], failed_off_record: bool) -> Demand:
        """`declared` is what the track says after the step, which ran this many task actions."""
        waiting = self.waiting
        self._declared, self._actions = declared, self._actions + actions
        due = [fact for fact in waiting if fact.needed_at and fact.needed_at <= self._actions]
        overdue = {f.id for f in declared if f.needed_at and f.needed_at <= self._actions}
        if due and (failed_off_record or any(fact.id in overdue for fact in due)):
            self._unsettled, self._has_missed = None, True
            return Demand(due, True)
        self._unsettled, staying = due or waiting, {fact.id for fact in declared}
        could_be_used = (fact for fact in waiting if (fact.needed_at or 0) <= self._actions)
        return Demand([fact for fact in could_be_used if fact.id not in staying], False)

    def ending(self, score: float, has_settled: bool) -> Demand | None:
        """That of the last step, if it was no miss already. It is blamed for a score below 1,
        unless an earlier miss explains that and the step `has_settled` its own part."""
        if self._unsettled is None:
            return None
        return Demand(self._unsettled, score < 1 and not (self._has_missed and has_settled))
