"""A labelled compression, which is all that training reads."""

from typing import NamedTuple

from memgym_envs.rm.features import Messages


class Row(NamedTuple):
    before: Messages
    after: Messages
    needed: frozenset[str]  # the lost literals and lines that were needed later
    task: str  # rows of one task never straddle a split
    source: str

    @property
    def harmful(self) -> bool:
        return bool(self.needed)
