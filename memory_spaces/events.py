"""What every loss of memory leaves behind, whoever caused it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypedDict

from memgym_envs.memory_spaces.context import Context
from memgym_envs.memory_spaces.files import Files
from memgym_envs.memory_spaces.literals import literals
from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.utils.text_diff import changed_lines

WHOLE_FILES_CHARACTERS = 16_000
_NEWEST_CHARACTERS, _MOST_SOUGHT = 2000, 8
Cause = Literal["policy", "strategy", "overflow"]
EventKind = Literal["condense", "mask", "recall", "evict", "cut", "file"]


class Event(TypedDict):
    """One change that removed text from memory, as a dict in `info["condensations"]`.

    Attributes:
        step: The step in which it happened.
        cause: "policy", "strategy" or "overflow".
        kind: "condense" or "mask" for those operations, "recall" when a recall was replaced,
            "evict" when old steps overflowed, "cut" when the newest step was shortened, or "file"
            when text in a file was overwritten or deleted.
        forgotten: The indices of the messages that were removed or rewritten, as the messages stood
            just before this event.
        summary: The text that was put in their place, if any.
        offset: The index at which the summary, or the gap, stands afterwards.
        tokens_before: The tokens in the context beforehand, or in the files for a "file" event.
        tokens_after: The same count afterwards.
        tokens_removed: The tokens that went, before anything was put in their place.
    """

    step: int
    cause: Cause
    kind: EventKind
    forgotten: list[int]
    summary: str
    offset: int
    tokens_before: int
    tokens_after: int
    tokens_removed: int


class State(NamedTuple):
    """All that the agent can know."""

    context: Context
    files: Files

    def as_messages(self) -> list[Message]:
        files = (file_message(path, file.text) for path, file in self.files.items())
        return [*self.context.messages, *files]


class Change(NamedTuple):
    event: Event
    before: State
    after: State

    def pair(self) -> tuple[list[Message], list[Message]]:
        """What a reward model judges."""
        texts = (
            {path: file.text for path, file in s.files.items()} for s in (self.before, self.after)
        )
        return with_files(self.before.context.messages, self.after.context.messages, *texts)


def with_files(
    before: Sequence[Message],
    after: Sequence[Message],
    old: Mapping[str, str],
    new: Mapping[str, str],
) -> tuple[list[Message], list[Message]]:
    """Both sides of a change, each with its files as messages. Of large files there are only the
    lines that bear on it, so that judging it costs no more as they grow."""
    if sum(map(len, old.values())) > WHOLE_FILES_CHARACTERS:
        kept = set(map(id, after))
        old, new = _excerpts(old, new, [text_of(each) for each in before if id(each) not in kept])
    was, now = (itertools.starmap(file_message, files.items()) for files in (old, new))
    return [*before, *was], [*after, *now]


def _excerpts(
    old: Mapping[str, str], new: Mapping[str, str], gone: list[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The lines that changed, the newest ones, and the first to name each of some lost values."""
    paths = dict.fromkeys([*old, *new])
    changed = {
        p: changed_lines(old.get(p, ""), new.get(p, "")) for p in paths if old.get(p) != new.get(p)
    }
    lost = literals("\n".join([*gone, *(was for was, _ in changed.values())]))
    sought = [name for name in lost if len(name) > 4][:_MOST_SOUGHT]
    sides: tuple[dict[str, str], dict[str, str]] = {}, {}
    for path in paths:
        text, (was, now) = new.get(path, ""), changed.get(path, ("", ""))
        lines = text[-_NEWEST_CHARACTERS // len(paths) :].split("\n")[1:]
        for at in (text.find(name) for name in sought):
            if at >= 0:
                lines.append(_line_at(text, at))
        rewritten = set(now.split("\n"))
        shared = [line for line in dict.fromkeys(lines) if line not in rewritten]
        for side, files, own in zip(sides, (old, new), (was, now), strict=True):
            if path in files and (excerpt := "\n".join(filter(None, [own, *shared]))):
                side[path] = excerpt
    return sides


def _line_at(text: str, at: int) -> str:
    return text[text.rfind("\n", 0, at) + 1 : text.find("\n", at) % (len(text) + 1)]


def file_message(path: str, text: str) -> Message:
    return {"role": "system", "content": f"[memory file {path}]\n{text}"}
