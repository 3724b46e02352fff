"""Strategies that fold old steps into one summary."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.base import (
    HEADING_TOKENS,
    check_share,
    oldest,
    ranges,
    use_after_cut,
)
from memgym_envs.memory_spaces.strategies.extraction import (
    ACTION,
    TROUBLE,
    choose,
    fitted,
    statements_in,
)
from memgym_envs.memory_spaces.strategies.writer import WritingStrategy, as_record

_LEAST_TOKENS = 8
_REQUEST = (
    "Write one summary that replaces this record, in at most {words} words, one fact to a line. "
    "Keep what the agent will need to finish its task: what it has learnt, done and been told. "
    "Where a later statement corrects an earlier one, keep the later."
)
# For extraction: the words of a heading, and the statements that belong under such a one.
_HOMES = {
    "action|done|tried|progress|search|visited": ACTION,
    "error|fail|test|problem": TROUBLE,
    "file": re.compile(r"\w\.[a-z]{1,4}\b"),
}


def folded(
    view: View, blocks: Sequence[Block], write: Callable[[Sequence[Block]], str]
) -> list[Operation]:
    """The blocks go, and one pinned text takes the place of their first unbroken run.

    `write` is given that run, which the text must be smaller than.
    """
    first, *others = ranges("condense", view, blocks)
    text = write([block for block in blocks if block.last <= first["last"]])
    return [
        *({"op": "unpin", "step": block.first} for block in blocks if block.pinned),
        *others,
        first | {"summary": text},
        *([{"op": "pin", "step": first["first"]}] if text else []),
    ]


@dataclass
class Summary(WritingStrategy):
    """When the context is full, the summary so far and the oldest steps become a new summary.

    It is pinned, so that a flood cannot push it out.

    Args:
        share: The most of the room that the summary takes.
        model: Writes the text. Without one, key sentences are extracted.
    """

    share: float = 0.3
    _pinned = 0

    def __post_init__(self) -> None:
        check_share(self.share)

    def reset(self) -> None:
        super().reset()
        self._pinned = 0

    def manage(self, view: View) -> list[Operation]:
        if view.used <= view.limit:
            return []
        earlier = [block for block in view.steps if block.first == self._pinned and block.pinned]
        held = sum(block.tokens for block in earlier)
        room = view.limit - view.fixed + held
        size, used = min(self._size(room), view.most_text + held), use_after_cut(view, room)
        if used <= view.limit or not (old := self._old(view, used - held + size - view.limit)):
            return []
        blocks = sorted((*earlier, *old), key=lambda block: block.first)

        def write(replaced: Sequence[Block]) -> str:
            # Smaller than what it replaces, so that every round frees something.
            most = sum(block.tokens if block.pinned else block.tokens // 2 for block in replaced)
            tokens = min(size, most) - HEADING_TOKENS
            return self._write(view, blocks, tokens) if tokens >= _LEAST_TOKENS else ""

        self._pinned = blocks[0].first
        return folded(view, blocks, write)

    def _size(self, room: int) -> int:
        return int(room * self.share)

    def _old(self, view: View, excess: int) -> list[Block]:
        return oldest(view, excess)

    def _write(self, view: View, blocks: Sequence[Block], tokens: int) -> str:
        written = self.ask(view, as_record(blocks), _REQUEST.format(words=tokens // 2), tokens)
        return written or fitted(
            _extracted(view, statements_in(blocks), tokens), tokens, view.count
        )


def _extracted(view: View, candidates: Sequence[str], tokens: int) -> list[str]:
    actions = (block.action for block in (*view.steps, view.newest))
    return choose(candidates, "\n".join((view.task, *actions)), tokens, view.count)


@dataclass
class Adaptive(Summary):
    """When the context is full, all but the newest steps become one pinned summary.

    Args:
        share: The most of the room that the summary takes.
        steps: How many steps stay whole, if they fit.
        tokens: The most tokens of the summary.
        model: Writes the text. Without one, key sentences are extracted.
    """

    steps: int = 4
    tokens: int = 300

    def _size(self, room: int) -> int:
        return min(self.tokens, super()._size(room))

    def _old(self, view: View, excess: int) -> list[Block]:
        edge = view.time(view.newest.last) - self.steps
        middle = [b for b in view.steps if view.time(b.last) <= edge and not b.pinned]
        return max(middle, oldest(view, excess), key=len)


@dataclass
class Structured(Summary):
    """When the context is full, folds the oldest steps into one pinned summary under headings.

    Args:
        share: The most of the room that the summary takes.
        fields: The headings. By default the track's `summary_fields`.
        model: Writes the text. Without one, key sentences are extracted.
    """

    fields: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.fields, str):
            raise TypeError(f"fields is a list of headings, such as [{self.fields!r}].")

    def _write(self, view: View, blocks: Sequence[Block], tokens: int) -> str:
        headings = [f"{field}:" for field in self.fields or view.fields]
        request = _REQUEST.format(words=tokens // 2)
        request += " Put the facts under these headings:\n" + "\n".join(headings)
        if written := self.ask(view, as_record(blocks), request, tokens):
            return written
        candidates = [line for line in statements_in(blocks) if line not in headings]
        sections: dict[str, list[str]] = {heading: [] for heading in headings}
        for line in _extracted(view, candidates, tokens - view.count("\n".join(headings))):
            sections[_home(line, headings)].append(line)
        lines = (line for heading, under in sections.items() if under for line in (heading, *under))
        return fitted(lines, tokens, view.count)


def _home(line: str, headings: Sequence[str]) -> str:
    homes = [named for named, belongs in _HOMES.items() if belongs.search(line)]
    for named in (*homes, "fact|finding|evidence"):
        for heading in headings:
            if re.search(named, heading, re.IGNORECASE):
                return heading
    return headings[0]
