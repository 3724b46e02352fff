"""Focus blocks: the agent opens a stretch of work, and closes it into a note that is kept."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.base import HEADING_TOKENS, oldest, recall, use_after_cut
from memgym_envs.memory_spaces.strategies.summaries import Summary, folded
from memgym_envs.memory_spaces.truncation import cut_text

HOW_TO = (
    "To begin a stretch of work, add a line to your reply: [focus] its goal\n"
    "To end it, add: [done] all that you will need from it\n"
    "That note is kept, and the stretch's steps are dropped."
)
_MARK = re.compile(r"(?ims)^[ *]*\[(focus|done)\][*:]* *(.*?)(?=^[ *]*\[(?:focus|done)\]|\Z)")
_NOTES = 4  # that fit the share, when they are written for the agent
_LEAST_TOKENS = 8


@dataclass
class Focus(Summary):
    """Lets the agent replace the steps of a finished sub-task by a note that stays in the context.

    The agent's `[done] note` replaces the steps since its `[focus] goal`, and is pinned.

    If the context fills first, the oldest steps are closed into a note for it. A note is left as it
    was written until the notes outgrow their share, and then the oldest are merged.

    Args:
        share: The most of the room that the notes take.
        model: Writes the notes that the agent does not. Without one, key sentences are extracted.
    """

    share: float = 0.4

    def reset(self) -> None:
        super().reset()
        self._notes: set[int] = set()  # the first step of each
        self._opened, self._goal = 0, ""

    def manage(self, view: View) -> list[Operation]:
        operations: list[Operation] = []

        def run(more: list[Operation]) -> View:
            operations.extend(more)
            return view.after(operations) if operations else view

        now = view
        for mark, text in _marks(view.newest):
            if self._goal:
                stretch = [b for b in now.steps if b.first >= self._opened and not b.pinned]
                now = run(self._closed(now, stretch, text if mark == "done" else ""))
            self._opened = view.newest.first
            self._goal = (text.partition("\n")[0][:80] or "Focus") if mark == "focus" else ""
        if not now.recall and now.count(HOW_TO) + HEADING_TOKENS <= now.most_text // 3:
            now = run(recall(now, HOW_TO))
        if (excess := use_after_cut(now, now.limit - now.fixed) - now.limit) > 0:
            run(self._closed(now, oldest(now, excess + self._allowance(now) // _NOTES), ""))
        return operations

    def _kept(self, view: View) -> list[Block]:
        return [block for block in view.steps if block.pinned and block.first in self._notes]

    def _allowance(self, view: View) -> int:
        return self._size(view.limit - view.fixed + sum(b.tokens for b in self._kept(view)))

    def _closed(self, view: View, steps: Sequence[Block], note: str) -> list[Operation]:
        """The steps become a note, after the older notes have made room for it."""
        note = note and f"{self._goal}: {note}"
        if sum(b.tokens for b in steps) <= (view.count(note) + HEADING_TOKENS if note else 0):
            return []  # that would free nothing
        kept, allowance = self._kept(view), self._allowance(view)
        allowance = min(allowance, view.most_text + sum(block.tokens for block in kept))
        if note:
            size = min(view.count(note) + HEADING_TOKENS, allowance * 3 // 4)
        else:
            size = min(max(allowance // _NOTES, 3 * HEADING_TOKENS), allowance // 2)
        old: list[Block] = []
        if sum(block.tokens for block in kept) + size > allowance:
            while kept and sum(block.tokens for block in kept) > (allowance - size) // 3:
                old.append(kept.pop(0))
        left = allowance - size - sum(block.tokens for block in kept)
        merging = self._folded(view, old, left * 3 // 4, "") if old else []
        return merging + self._folded(view, steps, size, note)

    def _folded(self, view: View, blocks: Sequence[Block], size: int, note: str) -> list[Operation]:
        def write(replaced: Sequence[Block]) -> str:
            tokens = min(size, sum(block.tokens for block in replaced)) - HEADING_TOKENS
            if tokens < (1 if note and view.count(note) <= tokens else 2 * _LEAST_TOKENS):
                return ""
            return cut_text(note, tokens, view.count) if note else self._write(view, blocks, tokens)

        operations = folded(view, blocks, write)
        self._notes.add(blocks[0].first)
        return operations


def _marks(step: Block) -> list[tuple[str, str]]:
    """Only in the agent's own words: not in its commands, nor in what the world answers."""
    replies = (each["content"] for each in step.messages if each["role"] == "assistant")
    prose = (part for reply in replies for part in reply.split("```")[::2])
    return [(mark.lower(), text.strip()) for part in prose for mark, text in _MARK.findall(part)]
