"""The arithmetic of shaping: from an episode's bookings to rewards that stay within the cap."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from memgym_envs.wrappers.shaping.ledger import Booking, Carried, Misstated

PARTS = ("carried", "false", "room", "solved")
# Of the cap. Charges stay small, or a policy that has yet to learn would do best to quit.
CHARGES_SHARE = 0.1
# Each in pieces.
_LIE, _FULL_MEMORY = 0.1, 0.5
# Nobody can tell exactly what will be needed, so this share of memory is free, and more of it
# with each piece that was carried.
_FREE_ROOM, _FREE_FOR_A_PIECE = 1 / 8, 1 / 4
# A scorer gives every statement some chance, and many doubtful ones must not outweigh a likely one.
_SURE_NEED, _SHARPNESS = 0.4, 6
_ROUNDING = 1e-6


class Reason(TypedDict):
    """An entry of `info["memrm_reasons"]`."""

    part: str
    reward: float
    text: str
    written_at: NotRequired[int]  # the step that wrote the note that is paid for


def _bounded(amount: float, bound: float) -> float:
    """It never stops growing, so that the last piece of a long episode still counts."""
    return bound * amount / (bound + amount)


@dataclass
class Account:
    weight: float
    cap: float
    worths: dict[Hashable, float] = field(default_factory=dict)
    credits: dict[Hashable, float] = field(default_factory=dict)
    credit: float = 0.0  # their sum, in pieces
    debit: float = 0.0
    most_waste: float = 0.0
    task_return: float = 0.0
    least_task_reward: float = 1.0

    @property
    def _most_pay(self) -> float:
        return self.cap * (1 - CHARGES_SHARE)

    @property
    def _paid(self) -> float:
        return _bounded(self.weight * max(self.credit, 0), self._most_pay)

    @property
    def _charged(self) -> float:
        return _bounded(self.weight * self.debit, self.cap * CHARGES_SHARE)

    def _credit(self, key: Hashable, amount: float) -> float:
        before = self._paid
        self.credit += amount - self.credits.get(key, 0)
        self.credits[key] = amount
        return self._paid - before

    def _debit(self, amount: float) -> float:
        before = self._charged
        self.debit += amount
        return before - self._charged

    def _reason(self, booking: Booking) -> Reason:
        if isinstance(booking, Misstated):
            return Reason(part="false", reward=self._debit(_LIE), text=booking.text)
        if isinstance(booking, Carried):
            reward = self._credit(booking.key, self.worths.get(booking.key, 1) * booking.share)
            reason = Reason(part=booking.part, reward=reward, text=booking.text)
            if booking.written_at is not None:
                reason["written_at"] = booking.written_at
            return reason
        waste = booking.share - _FREE_ROOM - _FREE_FOR_A_PIECE * self.credit
        more, self.most_waste = max(waste - self.most_waste, 0), max(waste, self.most_waste)
        text = f"{booking.share:.0%} of memory holds nothing needed"
        return Reason(part="room", reward=self._debit(_FULL_MEMORY * more), text=text)

    def settle(self, bookings: Sequence[Booking], needs: Mapping[Hashable, float]) -> list[Reason]:
        """`needs` are the scorer's probabilities."""
        self.worths |= {k: min(need / _SURE_NEED, 1) ** _SHARPNESS for k, need in needs.items()}
        return [reason for reason in map(self._reason, bookings) if reason["reward"]]

    def close(self, task_reward: float, ends: bool) -> list[Reason]:
        """Where the task pays in small parts, an episode that missed one could overtake a solved
        one. So a solved episode is raised above the most that such an episode can reach."""
        self.task_return += task_reward
        if task_reward > 0:
            self.least_task_reward = min(self.least_task_reward, task_reward)
        lacking = self.cap - self.least_task_reward - self._paid
        if ends and self.task_return >= 1 - _ROUNDING and lacking > 0:
            return [
                Reason(part="solved", reward=lacking, text="kept ahead of every failed episode")
            ]
        return []
