"""From each atom's gold and judged level to the paper's metrics and reward channels."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

Level = Literal["A", "B", "C"]  # ignore, bound a detail, control the answer
LEVELS: tuple[Level, ...] = ("A", "B", "C")

# For a gold and a judged level: the channel, and what one atom adds to it.
_CELLS = {
    ("A", "A"): ("A0+", 1),
    ("A", "B"): ("AB-", -1),
    ("A", "C"): ("AC-", -2),
    ("B", "A"): ("B0-", -1),
    ("B", "B"): ("B+", 1),
    ("B", "C"): ("B-", -1),
    ("C", "A"): ("C0-", -2),
    ("C", "B"): ("C-", -1),
    ("C", "C"): ("C+", 1),
}
CHANNELS = tuple(channel for channel, _ in _CELLS.values())


class Judgement(NamedTuple):
    """Both map each atom's id to a level."""

    gold: Mapping[str, Level]
    judged: Mapping[str, Level]
    is_void: bool = False

    @classmethod
    def void(cls, gold: Mapping[str, Level]) -> "Judgement":
        """Of what is no answer. It uses nothing, yet is not right where no memory applies."""
        return cls(gold, dict.fromkeys(gold, "A"), is_void=True)

    def reward(self) -> float:
        """SCS, which alone would pay for silence, once a memory of the top level has its due."""
        top = max(self.gold.values())
        is_used = any(self.judged[name] == level == top for name, level in self.gold.items())
        return self.metrics()["scs"] * is_used

    def metrics(self) -> dict[str, float]:
        errors = [LEVELS.index(self.judged[n]) - LEVELS.index(self.gold[n]) for n in self.gold]
        over, under = sum(e for e in errors if e > 0), -sum(e for e in errors if e < 0)
        return {
            "scs": 0.0 if self.is_void else 0.5 ** (over + under),
            "exact": float(over + under == 0 and not self.is_void),
            "over_use": 1 - 0.5**over,
            "under_use": 1 - 0.5**under,
            "any_over_use": float(over > 0),
            "any_under_use": float(under > 0),
        }

    def channel_of(self, atom_id: str) -> str:
        return _CELLS[self.gold[atom_id], self.judged[atom_id]][0]

    def atoms_in(self, channel: str) -> list[str]:
        if channel not in CHANNELS:
            raise ValueError(f"There is no channel {channel!r}. Use {', '.join(CHANNELS)}.")
        return [name for name in self.gold if self.channel_of(name) == channel]

    def channels(self) -> dict[str, float]:
        if self.is_void:  # the worst that an answer could get, so that no policy gains by it
            worst: dict[str, Level] = {n: "C" if x == "A" else "A" for n, x in self.gold.items()}
            return Judgement(self.gold, worst).channels()
        counts = Counter[str](self.gold.values())
        return {
            channel: value * len(self.atoms_in(channel)) / max(1, counts[gold])
            for (gold, _), (channel, value) in _CELLS.items()
        }
