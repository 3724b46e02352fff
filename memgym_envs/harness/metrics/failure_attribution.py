"""Putting a missed score down to writing, reading or using, by looking at memory itself."""

from collections.abc import Sequence
from typing import Any

from memgym_envs.env import MemoryEnv
from memgym_envs.harness.metrics.demands import Demands
from memgym_envs.memory_spaces.events import State
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.protocols import Transition
from memgym_envs.memory_spaces.strategies.base import stored_by

FAILURES = ("write_failure", "read_failure", "use_failure")


def failure_of(facts: Sequence[Fact], shown: str, kept: str) -> str:
    """Whether what was needed was lost, was kept but not shown, or was shown and not used."""
    missing = [fact for fact in facts if not fact.visible_in(shown)]
    if not missing:
        return "use_failure"
    return "read_failure" if all(fact.visible_in(kept) for fact in missing) else "write_failure"


class Attribution:
    """A watcher, which puts each miss down to a cause."""

    def __init__(self, env: MemoryEnv) -> None:
        self._env = env
        self._delivered = [text_of(message) for message in env.memory.context.messages]
        facts, self._state = env.facts(), env.memory.state
        self._demands, self._declares = Demands(facts, env.task_steps), bool(facts)
        self._misses: list[dict[str, Any]] = []
        self._latest = env.memory.step, self._state, 0  # a step, and what stood before its action
        self._asks_off_record = False
        self._kept = self._kept_on_record()

    def _kept_on_record(self) -> str | None:
        """During a question off the record: all that it could draw on, or pushed out of sight."""
        memory = self._env.memory
        if not memory.off_record:
            return None
        self._asks_off_record = True
        messages = memory.on_record.as_messages() if memory.off_record != "blank" else []
        return "\n".join([stored_by(memory.strategy), *map(text_of, messages)])

    def __call__(self, turn: Transition) -> None:
        facts, failed = self._env.facts(), self._kept is not None and not self._env.task_reward
        demand = self._demands.step(len(turn.observed), facts, failed)
        self._latest = turn.step, self._state, len(self._delivered)
        if demand.is_miss:
            self._misses.append(self._miss(demand.facts, *self._latest))
        self._declares |= bool(facts)
        self._delivered += turn.observed
        self._state, self._kept = turn.state, self._kept_on_record()

    def _miss(self, facts: Sequence[Fact], step: int, state: State, count: int) -> dict[str, Any]:
        seen = "\n".join(self._delivered[:count])
        shown = "\n".join(map(text_of, state.context.messages))
        index = stored_by(self._env.memory.strategy) if self._kept is None else self._kept
        kept = "\n".join([index, *(file.text for file in state.files.values())])
        missing = [fact for fact in facts if fact.visible_in(seen) and not fact.visible_in(shown)]
        cause = failure_of(missing, shown, kept)
        return {"step": step, "cause": cause, "missing": [fact.id for fact in missing]}

    def figures(self, score: float, last_reward: float) -> dict[str, Any]:
        """The `misses`, and the shares of `failures`, which add up to 1 - score. On a track that
        declares no facts there are none."""
        if not self._declares:
            return {"failures": None}
        misses = self._misses[:]
        ending = self._demands.ending(score, bool(last_reward) or self._asks_off_record)
        if ending and ending.is_miss:
            misses.append(self._miss(ending.facts, *self._latest))
        causes, missed = [each["cause"] for each in misses], max(1 - score, 0)
        shares = {name: missed * causes.count(name) / (len(causes) or 1) for name in FAILURES}
        return {"failures": shares, "misses": misses}
