"""Two ways in which an embedded reasoner carries what it has found: in its replies, or in a file.

Both keep no state, and learn what to carry from the observation alone.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from memgym_envs.env import MemoryEnv
from memgym_envs.memory_spaces.actions import text_tool, written_calls
from memgym_envs.memory_spaces.messages import Message
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import Observation

NOTES = "notes.md"
REPLY_TOKENS = 1000  # about all that a model may write at the default `--max-tokens`
_SEARCH = re.compile(r'(?m)^\{"op": "search", "query": (".*")\}$')


class Finding(NamedTuple):
    """One line that a reasoner wants to remember. It is written as `key: text`.

    Attributes:
        key: A later finding with the same key replaces this one, unless the key is "".
        text: What was found.
    """

    key: str
    text: str

    def __str__(self) -> str:
        return f"{self.key}: {self.text}" if self.key else self.text


@runtime_checkable
class Finder(Protocol):
    """A reasoner with a `name` that can say what it has found.

    It must read its findings back wherever they stand: in its own replies, in summaries, in recalls
    and in search results. The strategy `self` and `--restate` need one.
    """

    name: str

    def __call__(self, obs: Observation) -> str: ...

    def findings(self, obs: Observation) -> Sequence[Finding]:
        """Return everything in view that may still be needed, with the least valuable first."""

    def queries(self, obs: Observation) -> Sequence[str]:
        """Return the texts to search the notes for before the next command."""


class Restater:
    """A player that repeats its findings before each command, as chat models do unasked.

    It uses no memory operations. If the reasoner has a method `work_in_hand(obs)`, the lines that
    it returns are repeated too, and are the last to be left out. They are meant for what matters
    only in the next few steps.

    Args:
        reasoner: Chooses the commands, and says what it has found.
        env: The bare environment, as `env.unwrapped`.
        limit: The most tokens of findings in one reply.
    """

    def __init__(self, reasoner: Finder, env: MemoryEnv, limit: int = REPLY_TOKENS) -> None:
        self._reasoner, self._limit, self.name = reasoner, limit, f"restating {reasoner.name}"
        self._count, self._label = env.memory.count, text_tool(env.track.tools)[0]

    def __call__(self, obs: Observation) -> dict[str, str]:
        command, room = self._reasoner(obs), self._limit
        lines = [written_calls([{"task": command}], self._label)]
        in_hand = getattr(self._reasoner, "work_in_hand", lambda _: ())(obs)
        for line in map(str, reversed([*self._reasoner.findings(obs), *in_hand])):
            if (room := room - self._count(f"{line}\n")) < 0:
                break
            lines.append(line)
        return {"reply": "\n".join(reversed(lines)), "task": command}


class NoteTaker:
    """A player that writes new findings to `notes.md`, and searches that file before it acts.

    Args:
        reasoner: Chooses the commands, and says what it has found.
    """

    def __init__(self, reasoner: Finder) -> None:
        self._reasoner, self.name = reasoner, f"note-taking {reasoner.name}"

    def __call__(self, obs: Observation) -> dict[str, Any]:
        searched = last_searches(obs["messages"])
        writes = [] if searched else _writes(self._fresh(obs))
        has_notes = bool(writes or obs["memory"]["files"])
        # Earlier searches are run again, so that one step holds all that they found.
        queries = list(dict.fromkeys([*searched, *self._reasoner.queries(obs)]))
        if has_notes and len(queries) > len(searched):
            return {"memory": [*writes, *({"op": "search", "query": each} for each in queries)]}
        return {"memory": writes, "task": self._reasoner(obs)}

    def _fresh(self, obs: Observation) -> list[Finding]:
        found, messages = self._reasoner.findings(obs), obs["messages"]
        if len(messages) == 2:
            return []  # the task is always in view
        known = set(self._reasoner.findings(obs | {"messages": messages[:-1]}))
        return [each for each in found if each not in known]


def last_searches(messages: Sequence[Message]) -> list[str]:
    reply = next((m["content"] for m in reversed(messages) if m["role"] == "assistant"), "")
    return list(map(json.loads, _SEARCH.findall(reply)))


def _writes(findings: Iterable[Finding]) -> list[Operation]:
    writes: list[Operation] = []
    for key, text in findings:
        if key:
            writes.append({"op": "upsert", "path": NOTES, "key": key, "text": text})
        elif writes and writes[-1]["op"] == "append":
            writes[-1]["text"] += f"\n{text}"
        else:
            writes.append({"op": "append", "path": NOTES, "text": text})
    return writes
