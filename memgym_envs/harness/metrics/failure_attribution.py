"""Putting a missed score down to writing, reading or using, by looking at memory itself."""

from collections.abc import Sequence

from memgym_envs.env import MemoryEnv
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
    """A watcher. A fact that is still declared after the action that needed it marks a miss.

    So does one that a question off the record needed, if the answer earned nothing.
    """

    def __init__(self, env: MemoryEnv) -> None:
        self._env = env
        self._delivered = [text_of(message) for message in env.memory.context.messages]
        self._facts, self._state = env.facts(), env.memory.state
        self._declares = bool(self._facts)
        self._causes: list[str] = []
        self._actions = env.task_steps
        self._last: tuple[Sequence[Fact], State, int] | None = None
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
        first, self._actions = self._actions + 1, self._actions + len(turn.observed)
        open_facts = [f for f in self._facts if f.needed_at is None or f.needed_at >= first]
        due = [fact for fact in open_facts if fact.needed_at in range(first, self._actions + 1)]
        self._facts = self._env.facts()
        overdue = {f.id for f in self._facts if f.needed_at and f.needed_at <= self._actions}
        self._last = due or open_facts, self._state, len(self._delivered)
        earned_nothing = due and self._kept is not None and not self._env.task_reward
        if earned_nothing or any(fact.id in overdue for fact in due):
            self._causes.append(self._cause(*self._last))
            self._last = None
        self._declares |= bool(self._facts)
        self._delivered += turn.observed
        self._state, self._kept = turn.state, self._kept_on_record()

    def _cause(self, facts: Sequence[Fact], state: State, deliveries: int) -> str:
        seen = "\n".join(self._delivered[:deliveries])
        shown = "\n".join(map(text_of, state.context.messages))
        index = stored_by(self._env.memory.strategy) if self._kept is None else self._kept
        kept = [index, *(file.text for file in state.files.values())]
        return failure_of([fact for fact in facts if fact.visible_in(seen)], shown, "\n".join(kept))

    def shares(self, score: float, last_reward: float) -> dict[str, float] | None:
        """They add up to 1 - score. None on a track that declares no facts."""
        if not self._declares:
            return None
        causes = self._causes[:]
        if self._last and score < 1 and not (causes and (last_reward or self._asks_off_record)):
            causes.append(self._cause(*self._last))
        missed = max(1 - score, 0)
        return {name: missed * causes.count(name) / (len(causes) or 1) for name in FAILURES}
