"""Why a compression got its score: what it lost, and what its notes distort."""

import math
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.literals import literals
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.rows import MessageList
from memgym_envs.rm.statements import statements_of

LEAST_LOSS, LEAST_DISTORTION = 0.02, 0.2  # the risks below which nothing is listed
MOST_LISTED = 20


class LostLine(NamedTuple):
    """A removed line that may be needed later, and that no note holds.

    Attributes:
        text: The line, as its message has it.
        message: The place of that message in `before`.
        values: Its identifiers, dates, amounts and names that are now nowhere.
        risk: The chance that this loss alone does harm.
    """

    text: str
    message: int
    values: tuple[str, ...]
    risk: float


class Distortion(NamedTuple):
    """A statement in the notes that the conversation does not bear out.

    Attributes:
        text: The statement, as the note has it.
        sources: The lines of the conversation that it was checked against.
        risk: The chance that this statement alone does harm.
    """

    text: str
    sources: tuple[str, ...]
    risk: float


class Explanation(NamedTuple):
    """A score with its reasons, each list with the highest risk first. It prints as a short report.

    Attributes:
        p_safe: What `score` gives for the same pair.
        lost: Up to 20 lines that were lost.
        distorted: Up to 20 statements that are not borne out.
        unread: The notes' statements in their own words that this scorer could not check.
    """

    p_safe: float
    lost: tuple[LostLine, ...]
    distorted: tuple[Distortion, ...]
    unread: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"P(SAFE) {self.p_safe:.2f}"]
        for each in self.distorted:
            lines.append(f"Distorted ({each.risk:.2f}): {each.text}")
            lines += [f"    source: {source}" for source in each.sources]
        for line in self.lost:
            lines.append(f"Lost ({line.risk:.2f}), from message {line.message}: {line.text}")
            lines += [f"    now nowhere: {', '.join(line.values)}"] * bool(line.values)
        return "\n".join(lines + [f"Not checked: {each}" for each in self.unread])

    def as_dict(self) -> dict[str, Any]:
        """Return the explanation as JSON data."""
        lost = [each._asdict() | {"values": list(each.values)} for each in self.lost]
        wrong = [each._asdict() | {"sources": list(each.sources)} for each in self.distorted]
        return {"p_safe": self.p_safe, "lost": lost, "distorted": wrong, "unread": [*self.unread]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Explanation":
        """The reverse of `as_dict`."""
        return cls(
            float(data["p_safe"]),
            tuple(LostLine(**e | {"values": tuple(e["values"])}) for e in data["lost"]),
            tuple(Distortion(**e | {"sources": tuple(e["sources"])}) for e in data["distorted"]),
            tuple(data["unread"]),
        )


def _chance(hazard: float) -> float:
    return round(-math.expm1(-hazard), 3)


def lost_lines(
    before: MessageList,
    after: MessageList,
    of_statements: Mapping[str, float],
    of_literals: Mapping[str, float],
) -> tuple[LostLine, ...]:
    """From each item's hazard. A literal's goes to the last line that had it."""
    kept = {text_of(each) for each in after}
    held = set[str]().union(*map(literals, kept))
    waiting, found = dict(of_literals), dict[str, LostLine]()
    for place in reversed(range(len(before))):
        text = text_of(before[place])
        for line in reversed(statements_of(text) if text not in kept else ()):
            names = literals(line.text)
            hazard = of_statements.get(line.text, 0) + sum(waiting.pop(each, 0) for each in names)
            if (risk := _chance(hazard)) >= LEAST_LOSS:
                values = tuple(each for each in names if each not in held)
                found.setdefault(line.text, LostLine(line.text, place, values, risk))
    return tuple(sorted(found.values(), key=lambda each: -each.risk)[:MOST_LISTED])


def distortions(
    found: Iterable[tuple[str, Iterable[str], float]], suspect: Container[str] = ()
) -> tuple[Distortion, ...]:
    """From each statement's sources and hazard. A `suspect` one is listed at any risk."""
    listed = (Distortion(text, tuple(sources), _chance(hazard)) for text, sources, hazard in found)
    likely = (each for each in listed if each.risk >= LEAST_DISTORTION or each.text in suspect)
    return tuple(sorted(likely, key=lambda each: -each.risk)[:MOST_LISTED])
