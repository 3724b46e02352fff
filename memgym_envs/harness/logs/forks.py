"""Finding the sessions that repeat another's history, as forked and resumed ones do.

Replies are compared, since a copy may give its lines new ids and times.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memgym_envs.harness.logs import claude_code, codex
from memgym_envs.harness.logs.history import (
    AgentHistory,
    CopiedStart,
    LoggedCompaction,
    LoggedEpisode,
)
from memgym_envs.utils.digests import data_digest

# Their calls have random ids. Elsewhere two trials of one task may well begin alike.
_FORMATS = (claude_code.NAME, codex.NAME)


class _Entry(NamedTuple):
    """A reply or a compaction."""

    digest: str
    is_compaction: bool
    is_telling: bool  # no two sessions have it by chance, as they may a greeting


def _compaction(compaction: LoggedCompaction) -> _Entry:
    old = set(map(id, compaction.before))
    summary = next((each for each in compaction.after if id(each) not in old), None)
    return _Entry(data_digest([summary, compaction.tokens]), True, True)


def _entries(history: AgentHistory) -> Iterator[_Entry]:
    for number, step in enumerate(history.steps):
        if number:
            yield _Entry(data_digest(step[0]), False, "tool_calls" in step[0])
        yield from map(_compaction, history.compactions.get(number, ()))


class _Session:
    def __init__(self, task: str, history: AgentHistory) -> None:
        self.task, self.history, self.entries = task, history, list(_entries(history))
        # A session that was resumed after a compaction may copy only from there on.
        self.resumed_at = self.entries[0].digest if 0 in history.compactions else ""
        self.compactions = [each.digest for each in self.entries[1:] if each.is_compaction]


def _parents_first(sessions: Iterable[_Session]) -> Iterator[_Session]:
    """Otherwise the longest first, which shows most of what came of a compaction."""
    waiting = sorted(sessions, key=lambda each: -len(each.entries))
    held = Counter(digest for each in waiting for digest in each.compactions)
    while waiting:
        session = waiting.pop(next((n for n, e in enumerate(waiting) if not held[e.resumed_at]), 0))
        held.subtract(session.compactions)
        yield session


def mark_copies(episodes: Iterable[LoggedEpisode]) -> None:
    """Of the histories that share a start, all but one get it as `copied`."""
    logged = (_Session(e.task, e.history) for e in episodes if e.history and e.format in _FORMATS)
    owners: dict[str, _Session] = {}  # by the digest of a history up to some entry
    before_compaction: dict[str, str] = {}
    for session in _parents_first(logged):
        opening = next((m for m in session.history.steps[0] if m["role"] != "system"), None)
        so_far = before_compaction.get(session.resumed_at) or data_digest(opening)
        shared: list[_Entry] = []
        for entry in session.entries:
            if entry.is_compaction:
                before_compaction.setdefault(entry.digest, so_far)
            so_far = data_digest([so_far, entry.digest])
            if (owner := owners.setdefault(so_far, session)) is not session:
                shared.append(entry)
                task = owner.history.copied.task or owner.task
        if any(each.is_telling for each in shared):
            compactions = sum(each.is_compaction for each in shared)
            session.history.copied = CopiedStart(task, len(shared) - compactions, compactions)
