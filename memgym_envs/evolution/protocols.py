"""What the loop asks of a thing that it revises, and of whoever revises it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypedDict

from memgym_envs.harness.runs import Episode


class Proposal(NamedTuple):
    text: str  # a whole new version
    diagnosis: str
    change: str


class LedgerEntry(TypedDict):
    """A round in the ledger. docs/formats.md has the fields."""

    round: int
    parent: int | None
    verdict: str
    reason: str
    diagnosis: str
    change: str
    text: str
    diff: str
    selection: dict[str, Any] | None


class Version(NamedTuple):
    name: str  # within a run, it always stands for the same text
    text: str


class Brief(NamedTuple):
    """What a model is given to review."""

    guide: str  # what it revises, and in which form
    current: str
    figures: Mapping[str, Any]
    material: Iterable[Iterable[str]]  # for each episode, its passages in order


class Tested(NamedTuple):
    episodes: list[Episode]
    more: Mapping[str, Any] = {}


class Subject(Protocol):
    suffix: str  # of a version's file
    start: str
    figures: Sequence[str]  # those to report beside the score

    def checked(self, proposed: str, current: Version, number: int) -> str:
        """The version that a proposal of this round stands for. A fault raises `ValueError`."""

    def play(self, version: Version, stage: str) -> list[Episode]: ...

    def brief(self, current: Version, number: int) -> Brief: ...

    def suggestions(self, current: Version, number: int) -> Iterator[Proposal]:
        """What a program would try, the most promising first."""

    def final_test(self, first: Version, best: Version) -> dict[str, Tested]:
        """By name, the first version first. The two are the same if nothing was kept."""


# From the subject, the best version so far and the ledger. None if it has nothing more to try.
Reviewer = Callable[[Subject, Version, Sequence[LedgerEntry]], Proposal | None]
