"""Whether one memory is worse than another, by each kind of label. None means undecided."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.env import MemoryEnv
from memgym_envs.harness.replay.diagnosis import canonical
from memgym_envs.memory_spaces.actions import calls_in, checked_action
from memgym_envs.memory_spaces.events import State
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.messages import copy_messages, text_of, without_status
from memgym_envs.memory_spaces.protocols import (
    INFRASTRUCTURE_ENDINGS,
    Info,
    Observation,
    Reasoner,
    Strategy,
    Transition,
)
from memgym_envs.memory_spaces.strategies import Passive
from memgym_envs.memory_spaces.strategies.base import stored_by
from memgym_envs.memory_spaces.strategies.copying import load_into
from memgym_envs.memory_spaces.strategies.parser import FULL_BUDGET
from memgym_envs.wrappers.fixed_reasoner import decide

SIGNIFICANCE = 0.05
_MOST_DEALS = 2000
_TIE = 1e-9


class ForkPoint(NamedTuple):
    """A step of an episode, to go on from."""

    step: int
    state: State
    facts: Sequence[Fact]
    saved: dict[str, Any] | None  # of the environment, where the kind of label needs it
    index: Any  # a retriever's private state


def is_worse(with_it: Sequence[float], without: Sequence[float]) -> bool | None:
    """Harmful only where chance would rarely deal the scores so unevenly."""
    if fmean(with_it) >= fmean(without) - _TIE:
        return False
    if len(without) == 1:
        return True
    scores, count = [*with_it, *without], len(with_it)
    rng = random.Random(0)
    deals: list[Sequence[float]] = (
        list(itertools.combinations(scores, count))
        if math.comb(len(scores), count) <= _MOST_DEALS
        else [rng.sample(scores, count) for _ in range(_MOST_DEALS)]
    )
    as_low = fmean(sum(deal) <= sum(with_it) + _TIE for deal in deals)
    return True if as_low <= SIGNIFICANCE + _TIE else None


def visible(state: State) -> str:
    return "\n".join(map(text_of, state.as_messages()))


class Counterfactuals:
    """Goes on from a moment with a given memory, and with no limit on the context from there.

    So a branch differs from its twin by one compression alone. A retriever goes on recalling.
    """

    has_lost = False  # a branch, to infrastructure

    def __init__(
        self, core: MemoryEnv, reasoner_for: Callable[..., Reasoner], kind: str, trials: int
    ) -> None:
        self._core, self._reasoner_for, self._kind = core, reasoner_for, kind
        self._trials, self._branches = trials, itertools.count()
        self._baseline: tuple[State | None, list[Any]] = (None, [])
        self._strategy = core.memory.strategy
        self._has_index = bool(stored_by(self._strategy))

    def verdict(self, moment: ForkPoint, before: State, after: State) -> bool | None:
        if self._kind == "evidence":
            was, now = visible(before), visible(after)
            held = [fact for fact in moment.facts if fact.visible_in(was)]
            return any(not fact.visible_in(now) for fact in held)
        if self._baseline[0] is not before:
            self._baseline = before, self._results(moment, before)
        without = self._baseline[1]
        # Where the episode is lost either way, a compression cannot show its harm.
        if None in without or (self._kind == "outcome" and max(without) <= 0):
            return None
        if None in (with_it := self._results(moment, after)):
            return None
        if self._kind == "outcome":
            return is_worse(with_it, without)
        usual = max(without, key=without.count)
        return is_worse(*([float(each == usual) for each in side] for side in (with_it, without)))

    def _is_lost(self, ending: str | None) -> bool:
        self.has_lost |= (is_lost := ending in INFRASTRUCTURE_ENDINGS)
        return is_lost

    def _results(self, moment: ForkPoint, state: State) -> list[Any]:
        run = getattr(self, f"_{self._kind}")
        reasoners = (self._reasoner_for(next(self._branches)) for _ in range(self._trials))
        return [run(reasoner, moment, state) for reasoner in reasoners]

    def _restore(self, moment: ForkPoint, state: State) -> tuple[Observation, Info]:
        assert moment.saved is not None
        strategy: Strategy = Passive()
        if self._strategy is not None and self._has_index:
            load_into(strategy := self._strategy, moment.index)
        return self._core.load_counterfactual(moment.saved, state, FULL_BUDGET, strategy)

    def _outcome(self, reasoner: Reasoner, moment: ForkPoint, state: State) -> float | None:
        obs, info = self._restore(moment, state)
        score = 0.0
        while not info["end_reason"]:
            obs, _, _, _, info = self._core.step(as_action(decide(reasoner, obs)))
            score += info["task_reward"]
        return None if self._is_lost(info["end_reason"]) else score

    def _effect(self, reasoner: Reasoner, moment: ForkPoint, state: State) -> str | None:
        obs, _ = self._restore(moment, state)
        turns: list[Transition] = []
        with self._core.hooked(Hooks(watch=turns.append)):
            *_, info = self._core.step(as_action(decide(reasoner, obs)))
        answer = without_status("\n".join(turns[0].observed))
        # Commands that print the same may differ in what they earn, or in what they leave to do.
        effect = answer, info["task_reward"], info["end_reason"], self._core.facts()
        return None if self._is_lost(info["end_reason"]) else repr(effect)

    def _action(self, reasoner: Reasoner, _moment: ForkPoint, state: State) -> str | None:
        obs = {
            "messages": copy_messages(state.context.messages),
            "memory": {"files": [], "results": []},
            "budget": np.array([state.context.tokens, FULL_BUDGET], dtype=np.int64),
        }
        calls = calls_in(checked_action(as_action(decide(reasoner, obs))))
        if endings := [call["ending"] for call in calls if call.get("ending")]:
            self._is_lost(endings[0])
            return None
        return "\n".join(canonical(call.get("task", "")) for call in calls)


def as_action(chosen: Any) -> Any:
    return {"task": chosen} if isinstance(chosen, str) else chosen
