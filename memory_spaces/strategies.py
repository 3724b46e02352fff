"""Strategies that need no model. Each manages memory through the policy's own operations."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.extras import resolve
from memgym_envs.memory_spaces.files import split_lines
from memgym_envs.memory_spaces.literals import literals
from memgym_envs.memory_spaces.memory import FREED_SHARE
from memgym_envs.memory_spaces.messages import step_mark
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import Strategy, View

_TROUBLE = re.compile(r"error|fail|exception", re.IGNORECASE)
_OWN_LINES = re.compile(r"```\w*$|\[step \d+\]|\[\d+/\d+ tokens")
_RECALL_HEADING_TOKENS = 24


def _ranges(op: str, view: View, chosen: Sequence[Block]) -> list[Operation]:
    """One operation for each unbroken run of the chosen steps."""
    wanted = {block.first for block in chosen}
    groups = itertools.groupby(view.steps, key=lambda block: block.first in wanted)
    runs = (list(run) for is_chosen, run in groups if is_chosen)
    return [{"op": op, "first": run[0].first, "last": run[-1].last} for run in runs]


def _oldest(
    view: View, excess: int, blocks: Sequence[Block], frees: Callable[[Block], int]
) -> list[Block]:
    """Enough of the oldest blocks to free `excess` tokens, with the slack that overflow leaves."""
    wanted = excess + int((view.limit - view.fixed) * FREED_SHARE)
    chosen = []
    for block in blocks:
        if excess <= 0 and frees(block) > wanted:
            break
        chosen.append(block)
        excess, wanted = excess - frees(block), wanted - frees(block)
    return chosen


class Passive:
    """Does nothing, which leaves it all to overflow."""

    def reset(self) -> None:
        pass

    def manage(self, view: View) -> list[Operation]:
        return []


@dataclass
class Window(Passive):
    """Keeps the newest `steps` steps."""

    steps: int = 10

    def __post_init__(self) -> None:
        if self.steps < 1:
            raise ValueError(f"A window needs at least 1 step, not {self.steps}.")

    def manage(self, view: View) -> list[Operation]:
        edge = view.newest.last - self.steps
        old = [block for block in view.steps if block.last <= edge and not block.pinned]
        return _ranges("condense", view, old)


class Mask(Passive):
    """When the context is full, drops the oldest observations and keeps their actions."""

    def manage(self, view: View) -> list[Operation]:
        if view.used <= view.limit:
            return []
        steps = [b for b in view.steps if b.kind == "step" and not b.pinned and not b.masked]
        old = _oldest(view, view.used - view.limit, steps, lambda block: sum(block.sizes[1:]) - 12)
        return _ranges("mask", view, old)


@dataclass
class Notes(Passive):
    """When the context is full, moves the oldest steps' key lines to a file, and recalls that.

    A step's key lines are its action and the `lines` of output that share most literals with the
    task and with later actions. The notes take at most `share` of the room; the oldest go first.
    """

    lines: int = 4
    share: float = 0.25
    path: str = "notes.md"

    def manage(self, view: View) -> list[Operation]:
        notes = view.files[self.path].text if self.path in view.files else ""
        if view.used <= view.limit:
            fits = notes and view.used + view.count(notes) + _RECALL_HEADING_TOKENS <= view.limit
            return [{"op": "recall", "text": notes}] if fits and not view.recall else []

        allowance = int((view.limit - view.fixed) * self.share)
        excess = view.used - (view.recall.tokens if view.recall else 0) + allowance - view.limit
        steps = [block for block in view.steps if not block.pinned]
        if not (old := _oldest(view, excess, steps, lambda block: block.tokens)):
            return []
        actions = (block.action for block in (*view.steps, view.newest))
        cues = literals("\n".join((view.task, *actions))).keys()
        entries = split_lines(notes) + [line for b in old for line in self._key_lines(b, set(cues))]

        room = min(allowance - _RECALL_HEADING_TOKENS, view.memory_budget - view.count(self.path))
        kept: list[str] = []
        for entry in reversed(entries):
            if (room := room - view.count(entry + "\n") - 1) < 0:
                break
            kept.append(entry + "\n")
        text = "".join(reversed(kept))
        return [
            {"op": "create", "path": self.path, "file_text": text},
            *_ranges("condense", view, old),
            {"op": "recall", "text": text},
        ]

    def _key_lines(self, block: Block, cues: set[str]) -> list[str]:
        def worth(line: str) -> float:
            found = literals(line).keys()
            return len(found & cues) + bool(_TROUBLE.search(line)) + min(len(found), 5) / 10

        action, output = (
            [line[:240] for line in dict.fromkeys(split_lines(text)) if not _OWN_LINES.match(line)]
            for text in (block.action, block.observation)
        )
        best = sorted(output, key=worth, reverse=True)[: self.lines]
        key_lines = [line for line in output if line in best and worth(line) > 0]
        return [f"{step_mark(block.first)} {' '.join(action)[:240]}", *key_lines]


STRATEGIES: dict[str, Callable[[], Strategy]] = {
    "none": Passive,
    "window": Window,
    "mask": Mask,
    "notes": Notes,
}


def make_strategy(strategy: Strategy | str) -> Strategy:
    """A strategy from its name, a "module:Class" string, a class, or an instance."""
    if isinstance(strategy, str) and ":" not in strategy:
        if strategy.lower() not in STRATEGIES:
            known = ", ".join(STRATEGIES)
            raise ValueError(f"Unknown strategy {strategy!r}. Use {known} or module:Class.")
        return STRATEGIES[strategy.lower()]()
    found = resolve(strategy)
    made: Strategy = found() if isinstance(found, type | functools.partial) else found
    if not (hasattr(made, "reset") and hasattr(made, "manage")):
        raise TypeError(f"A strategy needs reset() and manage(view), which {made!r} lacks.")
    return made
