"""An agent's memory under a budget: the one place where the context and the files change."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from memgym_envs.memory_spaces.context import Block, Context, make_block
from memgym_envs.memory_spaces.events import Cause, Change, Event, EventKind, State
from memgym_envs.memory_spaces.files import FileEdit, Files, total_tokens
from memgym_envs.memory_spaces.messages import Message, step_mark
from memgym_envs.memory_spaces.model import ModelError
from memgym_envs.memory_spaces.operations import (
    FILE_OPERATIONS,
    Operation,
    Refused,
    Result,
    arguments_of,
    typed,
)
from memgym_envs.memory_spaces.protocols import (
    FREED_SHARE,
    SUMMARY_FIELDS,
    GateHook,
    Strategy,
    View,
)
from memgym_envs.memory_spaces.status import STATUS_TOKENS, file_listing, status_line
from memgym_envs.memory_spaces.tokens import Count
from memgym_envs.memory_spaces.truncation import cut_answers, cut_step, visible_results

LEAST_STEP_TOKENS = 96  # that are worth keeping of a step
NEWEST_STEP_TOKENS = LEAST_STEP_TOKENS + STATUS_TOKENS  # always kept free of pinned text


class BudgetTooSmall(ValueError):
    """The instructions and the task leave no room for a step."""


class SavedMemory(NamedTuple):
    """Nothing here is changed after its step, so nothing needs copying."""

    state: State
    tool_tokens: int
    step: int
    changes: list[Change]
    strategy_results: list[Result]
    extra: Any = None  # a subclass's own


class Memory:
    """Call `start`, then for each step `begin_step`, `run` for each operation, and `end_step`."""

    def __init__(
        self,
        budget: int,
        memory_budget: int,
        reserve: int,
        count: Count,
        shows_status: bool = True,
        strategy: Strategy | None = None,
        fields: Sequence[str] = SUMMARY_FIELDS,
    ) -> None:
        self.budget, self.memory_budget, self.reserve = budget, memory_budget, reserve
        self.count = count
        self.fields = fields
        self.failure: ModelError | None = None  # of the strategy's model, in this step
        self._status_room = STATUS_TOKENS if shows_status else 0
        self.strategy = strategy
        self._gates: Sequence[GateHook] = ()
        self.context = Context()
        self.files: Files = {}
        self.tool_tokens = 0
        self.step = 0
        self.changes: list[Change] = []
        self.strategy_results: list[Result] = []
        self._status: tuple[Files | None, Any, str, int] = (None, None, "", 0)

    @property
    def state(self) -> State:
        return State(self.context, self.files)

    @property
    def used(self) -> int:
        return self.context.tokens + self.tool_tokens

    @property
    def _capacity(self) -> int:
        return self.budget - self.reserve - self.tool_tokens

    @property
    def most_text(self) -> int:
        """The tokens that one summary, recall or pin may take."""
        return self._capacity - self.context.pinned_tokens - NEWEST_STEP_TOKENS

    def start(
        self, messages: list[Message], tool_tokens: int, files: Mapping[str, str] | None = None
    ) -> None:
        task = make_block("task", 0, 0, messages, self.count)
        self.context, self.tool_tokens = Context((task,), task.tokens), tool_tokens
        self.files = self._first_files(files or {})
        self.step, self.changes, self.strategy_results = 0, [], []
        _, status_tokens = self._listing()
        if (lacking := task.tokens + status_tokens + NEWEST_STEP_TOKENS - self._capacity) > 0:
            raise BudgetTooSmall(
                f"budget={self.budget} is too small: the instructions and the task take "
                f"{task.tokens + status_tokens} tokens, the tools {tool_tokens}, the reserve "
                f"{self.reserve} and a step at least {NEWEST_STEP_TOKENS}. Raise the budget by "
                f"more than {lacking}, or lower the reserve."
            )
        self.show_status()
        if self.strategy is not None:
            self._call_strategy(self.strategy, None)

    def _first_files(self, texts: Mapping[str, str]) -> Files:
        edit = FileEdit({}, self.memory_budget, self.count)
        try:
            for path, text in texts.items():
                edit.create(path, text)
        except Refused as refusal:
            raise BudgetTooSmall(
                f"The task's files do not fit memory_budget={self.memory_budget}: {refusal}"
            ) from None
        return edit.files

    def save(self) -> SavedMemory:
        return SavedMemory(
            self.state, self.tool_tokens, self.step, self.changes, self.strategy_results
        )

    def load(self, saved: SavedMemory) -> None:
        state, self.tool_tokens, self.step, self.changes, self.strategy_results, _ = saved
        self.context, self.files = state

    def trial(self, state: State, step: int, budget: int) -> Self:
        """A memory like this one, to try operations on without changing it or asking a gate."""
        trial = copy.copy(self)
        (trial.context, trial.files), trial.step, trial.budget = state, step, budget
        trial._gates, trial.changes = (), []
        return trial

    def begin_step(self, gates: Sequence[GateHook] = ()) -> None:
        self.step += 1
        self.changes, self.failure, self._gates = [], None, gates

    def run(self, operation: Operation, cause: Cause) -> Result:
        """Run one typed operation."""
        name = operation.get("op", "")
        try:
            arguments = arguments_of(operation)
            if name in FILE_OPERATIONS:
                text = self._edit_files(cause, name, arguments)
            else:
                text = getattr(self, f"_{name}")(cause, **arguments)
        except Refused as refusal:
            return {"op": name[:40], "ok": False, "text": str(refusal)}
        return {"op": name, "ok": True, "text": text}

    def end_step(self, messages: list[Message]) -> Block:
        """All that follows the world's answer, in one call. Returns the uncut step."""
        newest = self.add_step(messages)
        self.run_strategy(newest)
        self.cut_newest()
        self.evict_oldest()
        self.show_status()
        return newest

    def add_step(self, messages: list[Message]) -> Block:
        newest = make_block("step", self.step, self.step, messages, self.count)
        last = self.context.blocks[-1]
        recalled_now = last.kind == "recall" and last.first == self.step
        self.context = self.context.inserted(len(self.context.blocks) - recalled_now, newest)
        return newest

    def run_strategy(self, newest: Block) -> None:
        if self.strategy is None:
            return
        try:
            operations = self._call_strategy(self.strategy, newest)
        except ModelError as error:
            operations, self.failure = [], error
        self.strategy_results = [self.run(each, "strategy") for each in operations]

    def take(self, prompt: Context, tool_tokens: int, event: Event | None = None) -> None:
        """A context that an agent keeps itself, with the event in which it lost something."""
        if event:
            self._commit(event, State(prompt, self.files))
        self.context, self.tool_tokens = prompt, tool_tokens

    def _call_strategy(self, strategy: Strategy, newest: Block | None) -> list[Operation]:
        """Without a step, it is reset."""
        if newest is None:
            strategy.reset()
            return []
        return _checked(strategy.manage(self._view(newest)))

    def as_shown(self, results: list[Result]) -> list[Result]:
        """This step's results, without the texts that were cut out of the prompt."""
        if not (results and self._may_have_cut()):
            return results
        return visible_results(results, "\n".join(b.observation for b in self.context.blocks[-2:]))

    def _may_have_cut(self) -> bool:
        return any(change.event["kind"] == "cut" for change in self.changes)

    def _view(self, newest: Block) -> View:
        blocks, recall = self.context.blocks, self.context.find_recall()
        state, pinned = self.state, self.context.pinned_tokens
        return View(
            task=blocks[0].messages[-1]["content"],
            steps=[block for block in blocks[1:] if block.kind != "recall" and block is not newest],
            newest=newest,
            recall=None if recall is None else blocks[recall],
            files=dict(self.files),
            used=self.used + self._status_room,
            limit=self.budget - self.reserve,
            fixed=self.tool_tokens + pinned + self._status_room,
            memory_budget=self.memory_budget,
            count=self.count,
            opening=blocks[0].messages,
            fields=self.fields,
            most_text=self.most_text,
            preview=lambda operations: self._preview(state, operations, newest),
        )

    def _preview(self, state: State, operations: Sequence[Operation], newest: Block) -> View:
        trial = self.trial(state, self.step, self.budget)
        for operation in operations:
            trial.run(typed(operation), "strategy")
        return trial._view(newest)

    def _commit(self, event: Event, after: State) -> None:
        change = Change(event, self.state, after)
        if event["cause"] != "overflow":
            for gate in self._gates:
                if reason := gate(change):
                    raise Refused(reason)
        self.context, self.files = after
        self.changes.append(change)

    def _rewrite(
        self,
        cause: Cause,
        kind: EventKind,
        changes: Mapping[int, Block | None],
        summary: str = "",
        added: Block | None = None,
    ) -> None:
        lost, after = self.context.lost(changes), self.context.edited(changes)
        if added is not None:
            after = after.inserted(len(after.blocks), added)
        event = Event(
            step=self.step,
            cause=cause,
            kind=kind,
            forgotten=list(lost),
            summary=summary,
            offset=min(lost),
            tokens_before=self.used,
            tokens_after=after.tokens + self.tool_tokens,
            tokens_removed=sum(lost.values()),
        )
        self._commit(event, State(after, self.files))

    def _edit_files(self, cause: Cause, name: str, arguments: Mapping[str, object]) -> str:
        edit = FileEdit(self.files, self.memory_budget, self.count)
        text: str = getattr(edit, name)(**arguments)
        if edit.destroyed:
            event = Event(
                step=self.step,
                cause=cause,
                kind="file",
                forgotten=[],
                summary="",
                offset=len(self.context.messages),
                tokens_before=total_tokens(self.files),
                tokens_after=total_tokens(edit.files),
                tokens_removed=edit.destroyed,
            )
            self._commit(event, State(self.context, edit.files))
        self.files = edit.files
        return text

    def _covering(self, first: int, last: int) -> dict[int, Block]:
        """The steps and summaries that touch a range, by their place."""
        if first < 1:
            raise Refused("Steps start at 1. The instructions and the task are always kept.")
        if first > last:
            raise Refused("first must not be greater than last.")
        if last >= self.step:
            raise Refused(f"Only steps before this one (step {self.step}) can be changed.")
        found = {
            place: block
            for place, block in enumerate(self.context.blocks)
            if block.first <= last and block.last >= first and block.kind != "recall"
        }
        if not found:
            raise Refused(f"Nothing of {_steps(first, last)} is in the context.")
        return found

    def _unpinned(self, first: int, last: int) -> dict[int, Block]:
        found = self._covering(first, last)
        for block in found.values():
            if block.pinned:
                raise Refused(f"Step {block.first} is pinned. Unpin it first.")
        return found

    def _check_room(self, tokens: int, what: str) -> None:
        if tokens > (room := self.most_text):
            raise Refused(
                f"{what} takes {tokens} tokens, which would leave no room for the newest step. "
                f"At most {room} are free of pinned text."
            )

    def _condense(self, cause: Cause, first: int, last: int, summary: str = "") -> str:
        found = self._unpinned(first, last)
        start, end = min(found), max(found)
        for block in (found[start], found[end]):
            if block.first < first or block.last > last:
                raise Refused(
                    f"One summary holds {_steps(block.first, block.last)}: take it whole."
                )
        changes: dict[int, Block | None] = dict.fromkeys(found)
        freed = sum(block.tokens for block in found.values())
        first, last = found[start].first, found[end].last
        if summary := summary if summary.strip() else "":
            message = {"role": "user", "content": f"[summary of {_steps(first, last)}]\n{summary}"}
            changes[start] = block = make_block("summary", first, last, [message], self.count)
            self._check_room(block.tokens, "The summary")
            if block.tokens >= freed:
                raise Refused(f"That frees nothing: {block.tokens} tokens would replace {freed}.")
            freed -= block.tokens
        self._rewrite(cause, "condense", changes, summary)
        return f"Condensed {_steps(first, last)}, freeing {freed} tokens."

    def _mask(self, cause: Cause, first: int, last: int) -> str:
        changes = {}
        for place, block in self._unpinned(first, last).items():
            if block.kind == "step" and not block.masked:
                gap = {"content": f"{step_mark(block.first)} masked"}
                kept = (m if m["role"] == "assistant" else m | gap for m in block.messages)
                masked = block.rewritten(kept, self.count)
                if masked.tokens < block.tokens:
                    changes[place] = masked._replace(masked=True)
        if not changes:
            raise Refused(f"That frees nothing: there is no output left in {_steps(first, last)}.")
        self._rewrite(cause, "mask", changes)
        return f"Masked {_steps(first, last)}."

    def _recall(self, cause: Cause, text: str) -> str:
        block = None
        if text.strip():
            message = {"role": "user", "content": f"[recalled at step {self.step}]\n{text}"}
            block = make_block("recall", self.step, self.step, [message], self.count)
            self._check_room(block.tokens, "The text")
        if (old := self.context.find_recall()) is not None:
            self._rewrite(cause, "recall", {old: None}, added=block)
        elif block is not None:
            self.context = self.context.inserted(len(self.context.blocks), block)
        return "Shown below." if block else "Nothing is recalled now."

    def _pin(self, _cause: Cause, step: int, pinned: bool = True) -> str:
        [(place, block)] = self._covering(step, step).items()
        if pinned and not block.pinned:
            self._check_room(block.tokens, f"Step {step}")
        self.context = self.context.edited({place: block._replace(pinned=pinned)})
        return f"{'Pinned' if pinned else 'Unpinned'} {_steps(block.first, block.last)}."

    def _unpin(self, cause: Cause, step: int) -> str:
        return self._pin(cause, step, pinned=False)

    def _excess(self) -> int:
        return self.context.tokens + self._listing()[1] - self._capacity

    def _newest_and_room(self) -> tuple[int, int]:
        """The newest step's place, and the tokens that all unpinned text may take."""
        blocks = self.context.blocks
        newest = len(blocks) - (2 if blocks[-1].kind == "recall" else 1)
        return newest, self._capacity - self._listing()[1] - self.context.pinned_tokens

    def cut_newest(self) -> None:
        """Cut a step that could not fit even alone."""
        if (excess := self._excess()) <= 0:
            return
        newest, room = self._newest_and_room()
        if (block := self.context.blocks[newest]).tokens > room:
            # Half the room at most, so that one flood does not also wipe out the history.
            share = max(block.tokens - excess, room // 2, LEAST_STEP_TOKENS)
            self._rewrite("overflow", "cut", {newest: cut_step(block, share, self.count)})

    def evict_oldest(self) -> None:
        """Over budget, the recall goes, and then the oldest unpinned steps, or part of one."""
        if (excess := self._excess()) <= 0:
            return
        blocks, (newest, room) = self.context.blocks, self._newest_and_room()
        evicted: dict[int, Block | None] = {}
        recall = self.context.find_recall()
        is_new = recall is not None and recall > newest
        if recall is not None and not (
            is_new and blocks[newest].tokens + blocks[-1].tokens <= room
        ):
            evicted[recall] = None
            excess -= blocks[recall].tokens
        slack = int(room * FREED_SHARE)
        wanted = excess + slack if excess > 0 else 0
        for place, block in enumerate(blocks[:newest]):
            if block.pinned or place in evicted:
                continue
            if block.tokens > wanted:  # never give up a large step just for slack
                if excess > 0:
                    left = block.tokens - excess - slack // 2
                    evicted[place] = cut_answers(block, left, self.count, LEAST_STEP_TOKENS)
                break
            evicted[place] = None
            excess, wanted = excess - block.tokens, wanted - block.tokens
        self._rewrite("overflow", "evict", evicted)

    @property
    def _shown_budget(self) -> int | None:
        """Only to a policy that manages the context. So under any strategy the budget leaves no
        trace in the prompt until something is forgotten."""
        return self.budget if self.strategy is None else None

    def _listing(self) -> tuple[str, int]:
        """The files' part of the status line, and the most tokens that the line can take."""
        form = len(str(self.used + STATUS_TOKENS)), self._shown_budget
        if self._status_room and (self._status[0] is not self.files or self._status[1] != form):
            listing = file_listing(self.files, self.memory_budget, self.count)
            line = status_line(10 ** form[0] - 1, self._shown_budget, listing)
            self._status = (self.files, form, listing, self.count(line))
        return self._status[2:]

    def show_status(self) -> None:
        if not self._status_room:
            return
        listing, tokens = self._listing()
        block = self.context.blocks[-1]
        *earlier, last = block.messages
        line = status_line(self.used + tokens, self._shown_budget, listing)
        last = last | {"content": last["content"] + line}
        sizes = (*block.sizes[:-1], block.sizes[-1] + tokens)
        messages, total = (*earlier, last), block.tokens + tokens
        block = Block(
            block.kind, block.first, block.last, messages, sizes, total, block.pinned, block.masked
        )
        self.context = Context((*self.context.blocks[:-1], block), self.context.tokens + tokens)


def _checked(operations: Any) -> list[Operation]:
    if operations is None or isinstance(operations, Mapping):
        raise TypeError(f"manage() must return a list of operations, or [], not {operations}.")
    return [typed(each) for each in operations]


def _steps(first: int, last: int) -> str:
    return f"step {first}" if first == last else f"steps {first}-{last}"
