"""Counting the operations of a strategy that were refused, so that a faulty one shows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from memgym_envs.memory_spaces.operations import Result


class Refusals:
    def __init__(self) -> None:
        self._operations, self._refused, self._first = 0, 0, ""

    def add(self, results: Iterable[Result]) -> None:
        for result in results:
            self._operations += 1
            self._refused += not result["ok"]
            self._first = self._first or ("" if result["ok"] else result["text"])

    def figures(self) -> dict[str, Any]:
        return {"operations": self._operations, "refused": self._refused, "refusal": self._first}

    @staticmethod
    def total(episodes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        counts = {n: sum(each.get(n, 0) for each in episodes) for n in ("operations", "refused")}
        return counts | {"refusal": next(filter(None, (e.get("refusal") for e in episodes)), "")}
