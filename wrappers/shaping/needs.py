"""What will be needed: the track's declared facts, or else the statements that MEMRM rates."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from memgym_envs.memory_spaces.actions import written_calls
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.messages import Message
from memgym_envs.memory_spaces.sources import Sources, WorldStep
from memgym_envs.memory_spaces.strategies.extraction import statements
from memgym_envs.rm.rows import Pair
from memgym_envs.wrappers.shaping.holdings import HeldLine, Holdings

MOST_RATED = 32  # of one step's statements
_STEPS_SEARCHED = 256  # for the source of a fact that is declared late
_STEPS_SHOWN, _CHARACTERS_SHOWN = 3, 4000  # to the scorer, before the statement's own step
# In characters: a step that no note need be much shorter than, and a needed fact's own note.
_SHORT_STEP, _ONE_NOTE = 250, 100

Shown = Mapping[int, str]  # the world's text that is in sight, by step


@dataclass(eq=False)
class Piece:
    """One thing that the world has said, or will, and that memory can be paid for."""

    key: Hashable
    fact: Fact
    origin: WorldStep | None = None  # where the world last gave it
    first_given: float = math.inf  # the step
    sources: set[int] = field(default_factory=set)  # the steps that show it
    holders: set[HeldLine] = field(default_factory=set)
    disputes: set[HeldLine] = field(default_factory=set)  # entries that say otherwise
    question: Pair | None = None  # for the scorer, until it has been asked
    needed_at: int | None = None
    share: float = 1.0  # of its worth, that it can still earn
    paid: float = 0.0  # likewise
    paid_at: int = 0  # in task actions
    is_carried: bool = False
    is_complete: bool = False

    def give(self, exchange: WorldStep) -> None:
        self.origin, self.first_given = exchange, min(self.first_given, exchange.step)

    def is_lost(self, shown: Shown) -> bool:
        return not self.holders and self.sources.isdisjoint(shown)


class Needs(ABC):
    """Keeps up where each piece is held, and which notes are false."""

    is_sure: bool  # of what is needed, and when

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.pieces: dict[Hashable, Piece] = {}
        self.open: dict[Hashable, Piece] = {}  # those that may still be needed
        self.false: set[HeldLine] = set()
        self._steps: dict[HeldLine, set[int]] = {}  # that each line of memory repeats
        self._written: Counter[tuple[int, bool]] = Counter()  # by step, in notes and in replies

    def see(self, exchange: WorldStep, shown: str) -> None:
        """Take in the world's newest answer, of which the agent was shown this much."""
        for piece in self.open.values():
            if piece.fact.visible_in(exchange.answer):
                if self._gives(exchange, piece):
                    piece.give(exchange)
                if shown is exchange.answer or piece.fact.visible_in(shown):
                    piece.sources.add(exchange.step)

    def shorten(self, step: int, shown: str) -> None:
        """Take in that only this much of an earlier answer is still in sight."""
        for piece in self.open.values():
            if step in piece.sources and not piece.fact.visible_in(shown):
                piece.sources.remove(step)

    def was_used(self, piece: Piece) -> bool:
        return self.is_sure and piece.key not in self.open

    def sound_holders(self, piece: Piece) -> set[HeldLine]:
        return piece.holders - self.false

    def _gives(self, exchange: WorldStep, piece: Piece) -> bool:
        """Whether the world says it there, and does not merely repeat the policy."""
        if not (wording := piece.fact.wording_in(exchange.answer).partition("\n")[0]):
            return False
        lines = (each for each in exchange.answer.split("\n") if wording in each)
        return not all(self.sources.is_echo(each, exchange) for each in lines)

    def _open(self, piece: Piece, shown: Shown) -> None:
        self.open[piece.key] = piece
        piece.sources = {step for step, text in shown.items() if piece.fact.visible_in(text)}

    def _count(self, entry: HeldLine, steps: set[int], sign: int) -> None:
        for step in steps:
            self._written[step, entry.is_note] += sign * (len(entry.line) // len(steps))

    def read(self, entry: HeldLine, shown: Shown) -> None:
        """Take in a line that is new to memory."""
        trace = self.sources.trace(entry.text)
        if steps := {self.sources.origin(each).step for each in trace.restated}:
            self._steps[entry] = steps
            self._count(entry, steps, 1)
        is_denial = self._match(entry, sorted(trace.restated), shown)
        if entry.is_note and (trace.is_false or is_denial):
            self.false.add(entry)

    def forget(self, gone: Sequence[HeldLine]) -> None:
        for entry in gone:
            self._count(entry, self._steps.pop(entry, set()), -1)
        self.false.difference_update(gone)
        for piece in self.followed() if gone else ():
            piece.holders.difference_update(gone)
            piece.disputes.difference_update(gone)

    def _brevity(self, origin: WorldStep, allowed: int) -> float:
        """A copy of a step fills memory as fast as the step did, and so carries nothing further."""
        written = max(self._written[origin.step, is_note] for is_note in (True, False)) - allowed
        return min(max(1 - written / max(self.sources.size(origin), _SHORT_STEP), 0), 1) ** 2

    @abstractmethod
    def _match(self, entry: HeldLine, restated: Sequence[str], shown: Shown) -> bool:
        """Notes which pieces the line holds. Returns whether it disputes one."""

    @abstractmethod
    def followed(self) -> Iterable[Piece]:
        """The pieces whose notes are not waste."""

    @abstractmethod
    def refresh(self, facts: Callable[[], Sequence[Fact]], shown: Shown, held: Holdings) -> None:
        """Settle which pieces are open, after the world has answered."""

    @abstractmethod
    def keep(self, step: int, shown: Shown) -> None:
        """Take in that a whole step has outlasted the point where overflow would have taken it."""

    @abstractmethod
    def selectivity(self, piece: Piece) -> float:
        """The share of its worth that it keeps, given what else of its step was held with it."""


class DeclaredNeeds(Needs):
    is_sure = True

    def __init__(self, sources: Sources) -> None:
        super().__init__(sources)
        self._facts: Sequence[Fact] = ()
        self._written_at: dict[HeldLine, int] = {}  # the world's latest step then

    def followed(self) -> Iterable[Piece]:
        return self.pieces.values()

    def refresh(self, facts: Callable[[], Sequence[Fact]], shown: Shown, held: Holdings) -> None:
        if (now := facts()) == self._facts:
            return
        self._facts, was_open, self.open = now, self.open, {}
        dues: set[Hashable] = set()
        for fact in now:
            key = (fact.about, fact.value) if fact.value else fact.evidence
            # Memory is read line by line, so a passage is known by its longest.
            lines = (max(each.split("\n"), key=len) for each in fact.evidence)
            fact = fact if fact.value else fact._replace(evidence=tuple(lines))
            piece = self.pieces.setdefault(key, Piece(key, fact))
            is_new = key not in was_open or piece.fact.evidence != fact.evidence
            if is_new and key not in self.open:
                piece.fact = fact
                self._find(piece, shown, held)
            if key not in dues or (fact.needed_at or 0) < (piece.needed_at or 0):
                piece.needed_at = fact.needed_at
            self.open[key] = piece
            dues.add(key)

    def _find(self, piece: Piece, shown: Shown, held: Holdings) -> None:
        self._open(piece, shown)
        for earlier in reversed(self.sources.exchanges[-_STEPS_SEARCHED:]):
            if piece.fact.visible_in(earlier.answer) and self._gives(earlier, piece):
                piece.give(earlier)
                break
        for entry in held.containing(piece.fact.keywords):
            self._weigh(piece, entry)

    def _weigh(self, piece: Piece, entry: HeldLine) -> bool:
        """Returns whether the entry disputes the piece."""
        if piece.fact.stated_in(entry.text):
            piece.holders.add(entry)
        elif (entry.is_note or piece.fact.rivals) and piece.fact.contradicted_in(entry.text):
            is_excused = self._is_stale(entry, piece) or entry.line in self.sources
            piece.disputes.update([] if is_excused else [entry])
        return entry in piece.disputes

    def sound_holders(self, piece: Piece) -> set[HeldLine]:
        """A value of a few can be guessed. What was written before the world gave it is a guess,
        and so is any reply while another reply says otherwise."""
        return {
            each
            for each in super().sound_holders(piece)
            if (each.is_note or not piece.disputes)
            and not (piece.fact.rivals and self._written_at.get(each, 0) < piece.first_given)
        }

    def _is_stale(self, entry: HeldLine, piece: Piece) -> bool:
        """Whether it gives a value that the world had given, and was written before the new one.
        A note may also keep the old values, as a history."""
        written = self._written_at.get(entry, 0)
        if piece.origin and written > piece.origin.step and not entry.is_note:
            return False
        earlier = (each.fact for each in self.pieces.values() if each.first_given <= written)
        return any(each.rivals and each.stated_in(entry.text) for each in earlier)

    def forget(self, gone: Sequence[HeldLine]) -> None:
        super().forget(gone)
        for entry in gone:
            self._written_at.pop(entry, None)

    def _match(self, entry: HeldLine, restated: Sequence[str], shown: Shown) -> bool:
        self._written_at[entry] = max(
            (each.step for each in self.sources.exchanges[-1:]), default=0
        )
        disputed = [each for each in self.open.values() if self._weigh(each, entry)]
        return any(each.origin for each in disputed)

    def keep(self, step: int, shown: Shown) -> None:
        """Its facts are known already."""

    def selectivity(self, piece: Piece) -> float:
        if not (piece.origin and piece.holders):
            return 1.0
        alike = sum(each.origin is piece.origin for each in self.pieces.values())
        return self._brevity(piece.origin, _ONE_NOTE * alike)


class EstimatedNeeds(Needs):
    """A statement becomes a piece when memory holds it, and the scorer is asked once what it is
    worth. That question shows no note, so nothing done to memory can change the answer."""

    is_sure = False

    def __init__(self, sources: Sources, opening: Sequence[Message], runs_code: bool) -> None:
        super().__init__(sources)
        self._opening, self._runs_code = opening, runs_code
        self._rated: Counter[int] = Counter()  # by step

    def followed(self) -> Iterable[Piece]:
        return self.open.values()

    def refresh(self, facts: Callable[[], Sequence[Fact]], shown: Shown, held: Holdings) -> None:
        self.open = {key: each for key, each in self.open.items() if not each.is_lost(shown)}

    def _piece(self, statement: str, shown: Shown) -> Piece | None:
        if (piece := self.pieces.get(statement)) is None:
            origin = self.sources.origin(statement)
            if self._rated[origin.step] >= MOST_RATED or self.sources.is_echo(statement, origin):
                return None
            if not any(map(str.isalpha, statement)):  # such as a sum that the policy asked for
                return None
            if self._runs_code and not self.sources.bears_on_task(origin):
                return None
            self._rated[origin.step] += 1
            piece = self.pieces[statement] = Piece(statement, Fact("", (statement,), ""), origin)
            piece.question = self._question(statement, origin)
        if statement not in self.open:
            self._open(piece, shown)
        return piece

    def _question(self, statement: str, origin: WorldStep) -> Pair:
        earlier = self.sources.before(origin, _STEPS_SEARCHED)
        # The latest command with an argument says what the steps since have been about.
        leading = [each for each in earlier[:-_STEPS_SHOWN] if " " in each.command][-1:]
        rest = origin._replace(answer=origin.answer.replace(statement, ""))
        after = [*self._opening, *_messages([*leading, *earlier[-_STEPS_SHOWN:], rest])]
        return [*after[:-1], {"role": "user", "content": statement}, after[-1]], after

    def _match(self, entry: HeldLine, restated: Sequence[str], shown: Shown) -> bool:
        for statement in restated if entry.kind != "call" else ():  # that only uses a value
            if piece := self._piece(statement, shown):
                piece.holders.add(entry)
        return False

    def keep(self, step: int, shown: Shown) -> None:
        for statement in map(str.strip, statements(shown[step])):
            if statement in self.sources:
                self._piece(statement, shown)

    def selectivity(self, piece: Piece) -> float:
        """A step that is kept whole earns the mean of its statements."""
        assert piece.origin
        if piece.holders:
            return self._brevity(piece.origin, 0)
        return 1 / max(self._rated[piece.origin.step], 1)


def _messages(exchanges: Iterable[WorldStep]) -> Iterator[Message]:
    for _, command, answer in exchanges:
        call = written_calls([{"task": command[:_CHARACTERS_SHOWN]}], "action")
        yield {"role": "assistant", "content": call}
        yield {"role": "user", "content": answer[:_CHARACTERS_SHOWN]}
