"""The lines that memory holds in the agent's own words, kept up at the cost of each change."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from memgym_envs.memory_spaces.claims import HEADING_REACH, entries
from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.files import Files
from memgym_envs.memory_spaces.messages import used_in_calls, without_status
from memgym_envs.utils.text_diff import changed_lines


class HeldLine(NamedTuple):
    text: str
    kind: Literal["note", "reply", "call"]  # a note is in a file, a summary or a recall

    @property
    def is_note(self) -> bool:
        return self.kind == "note"

    @property
    def line(self) -> str:
        return self.text.rpartition("\n")[2].strip()


def _of_block(block: Block) -> list[HeldLine]:
    if block.kind != "step":
        text = without_status(block.observation).partition("\n")[2]
        return [HeldLine(each, "note") for each in entries(text)]
    message = block.messages[0]
    said = message["content"].split("```")[:: 1 if message.get("tool_calls") else 2]
    replies = [HeldLine(each, "reply") for each in entries("\n".join(said))]
    return replies + [HeldLine(each, "call") for each in entries(used_in_calls(message))]


def _key(block: Block) -> tuple[str, int, int, str]:
    """A block is made anew when it is pinned or masked, or gains the token counter."""
    text = "" if block.kind == "step" else without_status(block.messages[0]["content"])
    return block.kind, block.first, block.last, text


class Holdings:
    def __init__(self) -> None:
        self.counts: Counter[HeldLine] = Counter()
        self._blocks: dict[tuple[str, int, int, str], list[HeldLine]] = {}
        self._files: Files = {}
        self._searched: tuple[list[HeldLine], str] | None = None

    def containing(self, texts: Iterable[str]) -> list[HeldLine]:
        """The entries with one of these texts in lower case. It takes a pass over one string."""
        if self._searched is None:
            held = list(self.counts)
            self._searched = held, "\0".join([e.text.replace("\0", " ") for e in held]).lower()
        (held, joined), places = self._searched, set[int]()
        for text in texts if held else ():
            place = start = 0
            while (found := joined.find(text, start)) >= 0:
                places.add(place := place + joined.count("\0", start, found))
                start, place = joined.find("\0", found) + 1 or len(joined) + 1, place + 1
        return [held[place] for place in sorted(places)]

    def _file_changes(self, files: Files) -> Iterator[tuple[str, int]]:
        for path in dict.fromkeys([*self._files, *files]) if files is not self._files else ():
            old, new = (each[path].text if path in each else "" for each in (self._files, files))
            if old is not new:
                # A line's entry depends on those near it, so these are read again in both.
                was, now = changed_lines(old, new, HEADING_REACH + 1)
                yield from ((each, -1) for each in entries(was))
                yield from ((each, 1) for each in entries(now))

    def update(
        self, blocks: Iterable[Block], files: Files
    ) -> tuple[list[HeldLine], list[HeldLine]]:
        """Returns the entries that are new to memory, and those that have left it."""
        change: Counter[HeldLine] = Counter()
        earlier, self._blocks = self._blocks, {}
        for block in blocks:
            if (own := earlier.pop(key := _key(block), None)) is None:
                change.update(own := _of_block(block))
            self._blocks[key] = own
        for own in earlier.values():
            change.subtract(own)
        for text, sign in self._file_changes(files):
            change[HeldLine(text, "note")] += sign
        self._files, self._searched = files, None

        added = [each for each, count in change.items() if count > 0 and each not in self.counts]
        self.counts.update(change)
        gone = [each for each in change if self.counts[each] <= 0]
        for each in gone:
            del self.counts[each]
        return added, [each for each in gone if change[each]]
