"""What strategies share: choosing the steps to give up, and finding their parts."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import FREED_SHARE, View

HEADING_TOKENS = 24  # the most that a summary or a recall takes beyond its text


class Passive:
    """The strategy `none`: it does nothing, so the oldest steps are lost to overflow."""

    def reset(self) -> None:
        pass

    def manage(self, view: View) -> list[Operation]:
        return []


def check_share(share: float) -> None:
    if not 0 < share < 1:
        raise ValueError(f"share is a part of the room, between 0 and 1, not {share}.")


def ranges(op: str, view: View, chosen: Sequence[Block]) -> list[Operation]:
    """One operation for each unbroken run of the chosen steps."""
    if not chosen:
        return []
    wanted = {block.first for block in chosen}
    groups = itertools.groupby(view.steps, key=lambda block: block.first in wanted)
    runs = (list(run) for is_chosen, run in groups if is_chosen)
    return [{"op": op, "first": run[0].first, "last": run[-1].last} for run in runs]


def oldest(
    view: View,
    excess: int,
    blocks: Sequence[Block] | None = None,
    frees: Callable[[Block], int] = lambda block: block.tokens,
) -> list[Block]:
    """Enough of the oldest blocks to free `excess` tokens, with the slack that overflow leaves."""
    wanted = excess + int((view.limit - view.fixed) * FREED_SHARE)
    chosen = []
    for block in (b for b in view.steps if not b.pinned) if blocks is None else blocks:
        if excess <= 0 and frees(block) > wanted:
            break
        chosen.append(block)
        excess, wanted = excess - frees(block), wanted - frees(block)
    return chosen


def use_after_cut(view: View, room: int) -> int:
    """Overflow cuts a step that is larger than the room, so the history need not all go for it."""
    return view.used - (view.newest.tokens - room // 2 if view.newest.tokens > room else 0)


def make_room_to_recall(view: View, tokens: int) -> tuple[list[Block], int]:
    """The steps to give up for a recall of this size, and the tokens that its text can take."""
    others = use_after_cut(view, view.limit - view.fixed)
    others -= view.recall.tokens if view.recall else 0
    excess = others + tokens - view.limit
    old = oldest(view, excess) if excess > 0 else []
    free = view.limit - others + sum(block.tokens for block in old)
    return old, min(tokens, free, view.most_text) - HEADING_TOKENS


def recall(view: View, text: str) -> list[Operation]:
    """Nothing if that text is on show already, which keeps the prompt's prefix whole."""
    return [] if text == view.recalled else [{"op": "recall", "text": text}]


def parts_of(strategy: Any) -> list[Any]:
    """The strategy itself, or a pipeline's stages, or the manager that it adapts."""
    inner = getattr(strategy, "parts", None)
    if isinstance(strategy, type) or not isinstance(inner, tuple):
        return [] if isinstance(strategy, type) else [strategy]
    return [part for each in inner for part in parts_of(each)]


def stored_by(strategy: object) -> str:
    """The text in its private index."""
    stores = (part.stored() for part in parts_of(strategy) if hasattr(part, "stored"))
    return "\n".join(filter(None, stores))
