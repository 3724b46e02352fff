"""What a web task is, wherever it comes from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.facts import Fact

AppRecords = dict[str, dict[str, str]]  # an embedded app's state: for each page, its fields


class VerifierResult(NamedTuple):
    end_reason: str  # solved, wrong_answer, verifier_error or already_solved
    message: str


class Goal(NamedTuple):
    """One change of a reference solution: on a page, set a field and click a button."""

    path: str
    button: str  # "" where the next goal is on the same form
    field: str
    value: str
    fact: Fact | None = None  # what must be in sight to enter the value. None: the click sets it
    source: str = ""  # the page on which that can be read again


class WebTask(NamedTuple):
    instruction: str
    files: Mapping[str, bytes]  # all that the server may give out
    verify: Callable[[str], VerifierResult]  # takes the server's address
    solution: Sequence[Goal] = ()
    linked_from: Mapping[str, str] = {}  # for each page, one that has a link to it
    addresses: Sequence[str] = ()  # if any, all that `goto` may name


class GeneratedTask(NamedTuple):
    """An embedded task, as its app's generator makes it."""

    instruction: str
    data: dict[str, Any]  # what the app shows and never changes
    records: AppRecords
    solution: Sequence[Goal]
    linked_from: Mapping[str, str]
    addresses: Sequence[str] = ()
