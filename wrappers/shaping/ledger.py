"""Following an episode, and booking what its memory carried, got wrong and wasted."""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from memgym_envs.memory_spaces.actions import calls_in, checked_action
from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.events import State
from memgym_envs.memory_spaces.files import total_tokens
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.protocols import Transition
from memgym_envs.memory_spaces.sources import Sources, WorldStep
from memgym_envs.rm.rows import Pair
from memgym_envs.wrappers.base import Core
from memgym_envs.wrappers.shaping.holdings import Holdings
from memgym_envs.wrappers.shaping.needs import DeclaredNeeds, EstimatedNeeds, Needs, Piece

_TOKENS_FOR_A_PIECE = 24  # that its note may take without counting as waste
# Of a piece's pay. It comes early, so that it reaches the decision, and the rest must be earned.
_ADVANCE = 1 / 3
# An advance is cut if it soon proves much too high. Later notes must not cost an honest writer it.
_REVISED_BELOW, _REVISED_FOR = 0.75, 2  # of itself, and task actions
_LEAST_SHARE = 0.02  # of a piece's worth. Less is not paid, and saves asking the scorer
_OUTLASTED = 1.5  # times the room: how long a piece is carried where nobody knows when it is due
_LONGEST_TEXT = 200


class Carried(NamedTuple):
    """A piece now stands at this share of its worth."""

    key: Hashable
    text: str
    share: float
    part: str = "carried"
    question: Pair | None = None  # the first time, where the scorer must say what it is worth
    written_at: int | None = None  # the step that wrote the note, where one is paid for


class Misstated(NamedTuple):
    text: str


class Wasted(NamedTuple):
    share: float  # of memory, that notes and pins now take for nothing needed


Booking = Carried | Misstated | Wasted


class Ledger:
    """It starts from any state, whose notes it neither pays nor charges for."""

    def __init__(self, core: Core, start: State, uses_facts: bool) -> None:
        task, *blocks = start.context.blocks
        self._sources = sources = Sources(*map(text_of, reversed(task.messages)))
        self._needs: Needs = (
            DeclaredNeeds(sources)
            if uses_facts and core.track.declares_facts
            else EstimatedNeeds(sources, task.messages, core.track.runs_code)
        )
        self.estimates = not self._needs.is_sure
        memory = core.memory
        self._room = memory.budget - memory.reserve - memory.tool_tokens - task.tokens
        self._file_room = max(memory.memory_budget, 1)
        # Tokens of the task's steps so far. Plain overflow holds no step for longer than the room.
        self._clock = 0
        self._arrivals: dict[int, int] = {}
        self._shown = {0: sources.opening}  # the world's text that is in sight, by step
        self._overdue: set[int] = set()
        for block in blocks:
            if block.kind == "step":
                self._arrive(
                    block, WorldStep(block.first, "", block.observation), block.observation
                )
        self._state, self._holdings = start, Holdings()
        self._was_off_record = memory.on_record is start
        self._step = 0  # which is also that of the notes that it starts with
        self._written_at = dict.fromkeys(self._holdings.update(blocks, start.files)[0], 0)
        self._given_tokens = total_tokens(start.files)
        self._written = self._tokens_held(set())

    def book(self, turn: Transition, core: Core) -> list[Booking]:
        """Called while the turn is the environment's latest."""
        # What is done off the record will be undone, unlike what the step that led there did.
        was_off_record, self._was_off_record = self._was_off_record, bool(core.memory.off_record)
        if was_off_record and core.memory.off_record:
            return []
        had = [each for each in self._needs.open.values() if not each.is_lost(self._shown)]
        self._state, self._step = core.memory.on_record, turn.step
        blocks = self._state.context.blocks[1:]
        if not core.memory.off_record:
            self._take_in(turn, blocks)
        waiting = [each for each in self._needs.open.values() if each.is_carried]
        due = [p for p in waiting if p.needed_at and p.needed_at <= core.task_steps]
        self._needs.refresh(core.facts, self._shown, self._holdings)
        if core.task_reward or not core.end_reason:  # to quit also ends a need, but uses nothing
            due += [each for each in waiting if self._needs.was_used(each)]
        bookings = [each for piece in due for each in self._complete(piece, "held when needed")]

        # Overflow comes last, so first look at memory as the policy or the strategy left it.
        evicted = [c.before.context.blocks[1:] for c in turn.changes if c.event["kind"] == "evict"]
        bookings += self._hold(evicted[0] if evicted else blocks)
        if any(change.event["cause"] != "overflow" for change in turn.changes):
            bookings += self._take_back(had)
        if evicted:
            self._hold(blocks)
            self._shorten(evicted[0], blocks)
        overdue = set(filter(self._is_overdue, self._shown))
        for step in sorted(overdue - self._overdue):
            self._needs.keep(step, self._shown)
        self._overdue = overdue
        return bookings + self._weigh(core.task_steps)

    def _take_in(self, turn: Transition, blocks: Sequence[Block]) -> None:
        newest = next(each for each in reversed(blocks) if each.kind == "step")
        calls = calls_in(checked_action(turn.action))
        commands = "\n".join(call["task"] for call in calls if "task" in call)
        answer = "\n".join(turn.observed)
        is_cut = any(change.event["kind"] == "cut" for change in turn.changes)
        exchange = WorldStep(turn.step, commands, answer)
        self._arrive(newest, exchange, newest.observation if is_cut else answer)

    def _arrive(self, block: Block, exchange: WorldStep, shown: str) -> None:
        self._arrivals[exchange.step] = self._clock
        if exchange.answer:
            self._clock += block.tokens
            self._sources.add(exchange)
            self._shown[exchange.step] = shown
            self._needs.see(exchange, shown)

    def _is_overdue(self, step: int, times: float = 1) -> bool:
        return step > 0 and self._clock - self._arrivals[step] > times * self._room

    def _hold(self, blocks: Sequence[Block]) -> list[Booking]:
        in_sight = {each.first for each in blocks if each.kind == "step" and not each.masked}
        self._shown = {n: text for n, text in self._shown.items() if not n or n in in_sight}
        added, gone = self._holdings.update(blocks, self._state.files)
        self._needs.forget(gone)
        for entry in gone:
            self._written_at.pop(entry, None)
        for entry in added:
            self._written_at[entry] = self._step
            self._needs.read(entry, self._shown)
        return [Misstated(each.line[:_LONGEST_TEXT]) for each in added if each in self._needs.false]

    def _shorten(self, before: Sequence[Block], after: Sequence[Block]) -> None:
        """Overflow may have left a part of a large step."""
        sizes = {each.first: each.tokens for each in before if each.kind == "step"}
        for block in (each for each in after if each.kind == "step" and each.first in self._shown):
            if (gone := sizes[block.first] - block.tokens) > 0:
                self._arrivals[block.first] += gone  # what is left may stay that much longer
                self._shown[block.first] = block.observation
                self._needs.shorten(block.first, block.observation)

    def _take_back(self, had: Sequence[Piece]) -> list[Booking]:
        """The advance on what this step threw away while it was still needed."""
        lost = (each for each in had if each.key in self._needs.open and each.is_lost(self._shown))
        return [b for each in lost if not each.is_complete for b in _book(each, 0, "thrown away")]

    def _is_carried(self, piece: Piece) -> bool:
        if piece.origin is None or any(each.is_note for each in piece.disputes):
            return False
        if showing := piece.sources & self._shown.keys():
            return showing <= self._overdue
        return bool(self._needs.sound_holders(piece))

    def _weigh(self, now: int) -> list[Booking]:
        earlier, self._written = self._written, self._tokens_held(set())
        has_grown = any(new > was for new, was in zip(self._written, earlier, strict=True))
        waste, bookings = functools.cache(self._waste), list[Booking]()
        for piece in [each for each in self._needs.open.values() if not each.is_complete]:
            piece.is_carried = self._is_carried(piece)
            if not piece.is_carried:
                continue
            # The worst that it was while carried, so that no order of operations gains anything.
            tidiness = 1 - waste(not piece.holders, self._needs.is_sure)
            piece.share = min(piece.share, tidiness * self._needs.selectivity(piece))
            advance = _ADVANCE * piece.share
            is_recent = now - piece.paid_at <= _REVISED_FOR
            if not piece.paid:
                piece.paid_at = now
                bookings += self._pay(piece, advance, "saved")
            elif has_grown and is_recent and advance < _REVISED_BELOW * piece.paid:
                bookings += _book(piece, advance, "now among what is not needed", "room")
            assert piece.origin
            if piece.needed_at and piece.needed_at <= now + 1:
                bookings += self._complete(piece, "held when needed")
            elif not self._needs.is_sure and self._is_overdue(piece.origin.step, _OUTLASTED):
                bookings += self._complete(piece, "still held")
        return [*bookings, Wasted(waste(False, True))] if has_grown else bookings

    def _complete(self, piece: Piece, why: str) -> list[Booking]:
        piece.is_carried, piece.is_complete = False, True
        return self._pay(piece, max(piece.share, piece.paid), why)

    def _pay(self, piece: Piece, share: float, why: str) -> list[Booking]:
        """It names the oldest note that holds the piece, or failing that the oldest reply."""
        holders = self._needs.sound_holders(piece)
        notes = [each for each in holders if each.is_note] or holders
        step = min((self._written_at[each] for each in notes), default=None)
        return [each._replace(written_at=step) for each in _book(piece, share, why)]

    def _tokens_held(self, kept: set[int]) -> tuple[int, int]:
        """Of the files, and of the summaries, the recall, the pins and the `kept` steps."""
        blocks = self._state.context.blocks[1:]
        held = (b.tokens for b in blocks if b.kind != "step" or b.pinned or b.first in kept)
        return max(total_tokens(self._state.files) - self._given_tokens, 0), sum(held)

    def _waste(self, with_old_steps: bool, spares_pieces: bool) -> float:
        """The share of the files' room and of the context's that holds nothing needed. Old steps
        that stay are no operation's doing, so they count only against what they carry."""
        kept = self._overdue if with_old_steps else set()
        filed, shown = self._tokens_held(kept)
        kept = kept | {each.first for each in self._state.context.blocks[1:] if each.pinned}
        useful = _TOKENS_FOR_A_PIECE * sum(
            self._needs.selectivity(each)
            for each in (self._needs.followed() if spares_pieces else ())
            if not kept.isdisjoint(each.sources) or any(entry.is_note for entry in each.holders)
        )
        share = filed / self._file_room + shown / self._room
        return min(share * max(1 - useful / (filed + shown or 1), 0), 1)


def _book(piece: Piece, share: float, why: str, part: str = "carried") -> list[Carried]:
    if (share := share * (share >= _LEAST_SHARE)) == piece.paid:
        return []
    question, piece.question, piece.paid = piece.question, None, share
    name = next(iter(piece.fact.evidence), piece.fact.id).strip()[:_LONGEST_TEXT]
    return [Carried(piece.key, f"{why}: {name}", share, part, question)]
