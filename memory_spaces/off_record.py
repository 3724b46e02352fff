"""Questions off the record: a track asks what memory holds, and the asking leaves no trace."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from memgym_envs.memory_spaces.actions import Exchange
from memgym_envs.memory_spaces.context import Block, Context
from memgym_envs.memory_spaces.events import Event, State
from memgym_envs.memory_spaces.memory import Memory, SavedMemory
from memgym_envs.memory_spaces.messages import Message
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import GateHook, Strategy, View
from memgym_envs.memory_spaces.strategies.rebuilding import CallLog

# How such a question is put: to memory as it stands, or to an empty one.
OffRecord = Literal["remembering", "blank"]


class OffRecordMemory(Memory):
    """A memory that goes back to a checkpoint after each question off the record.

    A step *crosses* if its command leads to such a question or answers one. Until one does, this
    is a plain `Memory`.
    """

    off_record: OffRecord | None = None  # how the open question is put
    crossed = False  # in this step
    _checkpoint: tuple[State, Any, int] | None = None  # with the strategy's state and its calls
    _held: tuple[Exchange, int] | None = None  # the step and the call that led off the record
    _unrecorded: tuple[int, ...] = ()
    _log = CallLog()  # each episode has its own

    @property
    def on_record(self) -> State:
        """What will be left when the questions are over."""
        return self._checkpoint[0] if self._checkpoint else self.state

    def crosses(self, question: OffRecord | None) -> bool:
        """`question` is what the track says after a command."""
        return bool(self.off_record or question)

    def cross(self, question: OffRecord | None) -> None:
        """Before the step is added: undo all that was done off the record, and go on."""
        if self._checkpoint is None:
            private = None if self.strategy is None else self.state_of(self.strategy)
            self._checkpoint = self.state, private, len(self._log.calls)
        else:
            (self.context, self.files), private, calls = self._checkpoint
            if self.strategy is not None and self.off_record != "blank":
                del self._log.calls[calls:]
                self.load_into(self.strategy, private)
        self.off_record, self.crossed, self.strategy_results = question, True, []
        if question is None:
            self._checkpoint = None
        elif question == "blank":
            task = self.context.blocks[0]
            self.context, self.files = Context((task,), task.tokens), {}

    def cross_with(self, exchange: Exchange, place: int, question: OffRecord | None) -> Exchange:
        """Cross by the call at `place`, and return what the context shows for the step.

        Each question, and at last what follows them, stands as the answer to the command that
        came before them all. So the record reads as if they had never been asked.
        """
        said, results = exchange.answers[place], [] if self._held else exchange.results
        held, place = self._held or (exchange, place)
        self.cross(question)
        self._held = (held, place) if question else None
        if question == "blank":
            return Exchange("(no history)", [{"task": ""}], [said], results)
        answers = [*held.answers[:place], said, *held.answers[place + 1 :]]
        return held._replace(answers=answers, results=results)

    def start(
        self, messages: list[Message], tool_tokens: int, files: Mapping[str, str] | None = None
    ) -> None:
        self.off_record, self._checkpoint, self._held, self._unrecorded = None, None, None, ()
        self._log = CallLog()
        super().start(messages, tool_tokens, files)

    def save(self) -> SavedMemory:
        extra = self.off_record, self._checkpoint, self._held, self._unrecorded
        return super().save()._replace(extra=(*extra, tuple(self._log.calls)))

    def load(self, saved: SavedMemory) -> None:
        super().load(saved)
        self.off_record, self._checkpoint, self._held, self._unrecorded, calls = saved.extra
        self._log = CallLog(calls)

    def state_of(self, strategy: Strategy) -> Any:
        """A copy of its strategy's state, or a mark that it must be rebuilt."""
        return self._log.save(strategy)

    def load_into(self, strategy: Strategy, state: Any) -> None:
        """Once this memory is back where that state was saved."""
        self._log.load(strategy, state, partial(self._call_at, strategy))

    def _call_strategy(self, strategy: Strategy, newest: Block | None) -> list[Operation]:
        if not (self._log.calls if newest else CallLog.is_needed(strategy)):
            return super()._call_strategy(strategy, newest)
        now = self.state, self.step, self.budget, self.off_record, self._unrecorded, newest
        return self._log.noted(strategy, newest and now, partial(self._call_at, strategy))

    def _call_at(self, strategy: Strategy, moment: Any) -> list[Operation]:
        then, newest = self, None
        if moment:
            then = self.trial(*moment[:3])
            then.off_record, then._unrecorded, newest = moment[3:]
        return Memory._call_strategy(then, strategy, newest)

    def begin_step(self, gates: Sequence[GateHook] = ()) -> None:
        super().begin_step(gates)
        self.crossed = False

    def run_strategy(self, newest: Block) -> None:
        if self.off_record != "blank":
            super().run_strategy(newest)
        if self.off_record:
            self._unrecorded += (self.step,)

    def _may_have_cut(self) -> bool:
        return bool(self.off_record) or super()._may_have_cut()

    def _view(self, newest: Block) -> View:
        view = super()._view(newest)
        if not (self.off_record or self._unrecorded):
            return view
        return replace(view, off_record=bool(self.off_record), unrecorded=self._unrecorded)

    def _commit(self, event: Event, after: State) -> None:
        if self.off_record:  # nothing is lost for good, so there is nothing to judge or to report
            self.context, self.files = after
        else:
            super()._commit(event, after)
