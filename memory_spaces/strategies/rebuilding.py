"""Rebuilding a strategy that cannot be copied, by playing its episode to it again."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.messages import Message
from memgym_envs.memory_spaces.model import Model, ModelError, Reply
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import ReplayDiverged, Strategy
from memgym_envs.memory_spaces.strategies.base import parts_of, stored_by
from memgym_envs.memory_spaces.strategies.copying import (
    Uncopyable,
    is_built_in,
    load_into,
    models_of,
    state_of,
)
from memgym_envs.utils.digests import data_digest

_Answers = list[tuple[str, Reply | ModelError]]  # each with its request's digest


class _Tape:
    """Takes down a model's answers, or gives back those that it is made with."""

    def __init__(self, answers: _Answers | None = None) -> None:
        self.answers, self.is_playing = list(answers or ()), answers is not None
        self.was_surprised = False

    def answer(self, request: str, ask: Callable[[], Reply]) -> Reply:
        answer: Reply | ModelError
        if not self.is_playing:
            try:
                answer = ask()
            except ModelError as error:
                answer = error
            self.answers.append((request, answer))
        elif self.answers and self.answers[0][0] == request:
            answer = self.answers.pop(0)[1]
        else:
            self.was_surprised = True  # a library may swallow the error
            answer = ModelError("This request was not made the first time.")
        if isinstance(answer, ModelError):
            raise answer
        return answer._replace(message=dict(answer.message))


_TAPE: ContextVar[_Tape | None] = ContextVar("tape", default=None)


class TapedModel:
    """A model whose answers are given again in a rebuild, which so costs no tokens."""

    def __init__(self, model: Model) -> None:
        self.untaped, self.name = model, model.name

    def chat(self, messages: Sequence[Message], *, role: str = "reasoner", **options: Any) -> Reply:
        def ask() -> Reply:
            return self.untaped.chat(messages, role=role, **options)

        tape = _TAPE.get()
        return tape.answer(data_digest(repr((role, messages, options))), ask) if tape else ask()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "untaped":
            raise AttributeError(name)
        return getattr(self.untaped, name)

    def __deepcopy__(self, memo: object) -> "TapedModel":
        return self


@contextlib.contextmanager
def _taping(strategy: Strategy, tape: _Tape) -> Iterator[None]:
    """Only for the call, since an instance and its attributes are the user's."""
    bare = [
        (vars(part), name, model)
        for part in parts_of(strategy)
        for name, model in models_of(part).items()
        if not isinstance(model, TapedModel)
    ]
    for attributes, name, model in bare:
        attributes[name] = TapedModel(model)
    token = _TAPE.set(tape)
    try:
        yield
    finally:
        _TAPE.reset(token)
        for attributes, name, model in bare:
            if isinstance(attributes.get(name), TapedModel):
                attributes[name] = model


class PastCall(NamedTuple):
    moment: Any  # what the memory needs to make the call again, or None for `reset`
    answers: _Answers
    operations: list[Operation] | None  # None where its model failed


class _Saved(NamedTuple):
    is_copy: bool
    state: Any
    stored: str


class CallLog:
    """The calls of a user's strategy in this episode. A built-in one can always be copied.

    `call` resets the strategy when given None, and otherwise has it manage that moment.
    """

    def __init__(self, calls: Sequence[PastCall] = ()) -> None:
        self.calls = list(calls)
        self._failure: ReplayDiverged | None = None

    @staticmethod
    def is_needed(strategy: Strategy) -> bool:
        return not all(map(is_built_in, parts_of(strategy)))

    def noted(
        self, strategy: Strategy, moment: Any, call: Callable[[Any], list[Operation]]
    ) -> list[Operation]:
        if self._failure:
            raise self._failure
        operations = None
        with _taping(strategy, tape := _Tape()):
            try:
                operations = call(moment)
            finally:
                self.calls.append(PastCall(moment, tape.answers, operations))
        return operations

    def save(self, strategy: Strategy) -> Any:
        if not self.calls:
            return state_of(strategy)
        try:
            return _Saved(True, state_of(strategy), stored_by(strategy))
        except Uncopyable:
            return _Saved(False, None, stored_by(strategy))

    def load(self, strategy: Strategy, state: Any, call: Callable[[Any], list[Operation]]) -> None:
        """The log must stand where it stood when the state was saved."""
        if not isinstance(state, _Saved):
            load_into(strategy, state)
            return
        if state.is_copy:
            load_into(strategy, state.state)
            if stored_by(strategy) == state.stored:  # if not, its store is outside it
                return
        for number, past in enumerate(self.calls):
            operations = None
            with _taping(strategy, tape := _Tape(past.answers)), contextlib.suppress(ModelError):
                operations = call(past.moment)
            if tape.was_surprised or tape.answers:
                self._fail(strategy, f"asked its model something else in call {number}")
            if operations != past.operations:
                self._fail(strategy, f"returned other operations in call {number}")
        if stored_by(strategy) != state.stored:
            self._fail(strategy, "ended with another stored() text")

    def _fail(self, strategy: Strategy, difference: str) -> None:
        names = " + ".join(type(part).__name__ for part in parts_of(strategy))
        self._failure = ReplayDiverged(
            f"{names} cannot be copied, so it was reset and shown the episode again, but it "
            f"{difference}. Have reset() forget everything and manage() depend on no clock or "
            "chance, or give it save_state() and load_state(state)."
        )
        raise self._failure
