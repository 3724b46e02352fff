"""The accessibility tree as the agent reads it: without empty wrappers, a screen at a time."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from memgym_envs.memory_spaces.strategies.extraction import passages
from memgym_envs.tracks.web.tab import PageState

LINE_CHARACTERS = 400
REF = re.compile(r"\[ref=(\w+)\]")
_WRAPPER = re.compile(r"(generic|rowgroup)( \[active\])?( \[ref=\w+\])?:")
_PLAIN_CELL = re.compile(r'(?:cell|columnheader)(?: "(.*)")? \[ref=\w+\](?:: (.*))?')
_PASSING = re.compile(r" \[(ref=\w+|active)\]")  # these change without the content changing
_NOTICES = 5


def _nodes(tree: str) -> Iterator[tuple[int, str]]:
    for line in filter(str.strip, tree.split("\n")):
        text = line.lstrip(" ").removeprefix("- ")
        if quoted := re.fullmatch(r"'((?:[^']|'')*)'(:.*)?", text):
            text = quoted[1].replace("''", "'") + (quoted[2] or "")
        yield len(line) - len(line.lstrip(" ")), text


def outline(tree: str) -> list[str]:
    """Playwright's YAML as lines, indented by one space a level. A table's row is one line."""
    lines: list[str] = []
    parents: list[int] = []
    row = None  # the indent of the row being read
    for indent, text in _nodes(tree):
        if row is not None and indent <= row:
            row = None
        if text.startswith("/url: ") and lines:
            lines[-1] += " -> " + text.removeprefix("/url: ").strip('"')
            continue
        parents = [each for each in parents if each < indent]
        if _WRAPPER.fullmatch(text):
            continue
        mark = "" if text.startswith(("link", "button")) else " [clickable]"
        text = re.sub(r"(?<=\]):$", "", text).replace(" [cursor=pointer]", mark)
        if row is None:
            lines.append(" " * len(parents) + text)
            parents.append(indent)
            row = indent if text.startswith("row ") else None
        elif cell := _PLAIN_CELL.fullmatch(text):
            lines[-1] += f" | {cell[1] or cell[2] or ''}".rstrip()
        else:
            lines[-1] += f" | {text}" if text.startswith(("cell", "columnheader")) else f" {text}"
    return [piece for line in lines for piece in passages(line, LINE_CHARACTERS)]


def _fitting(lines: Sequence[str], characters: int) -> int:
    """How many of the first lines fit. One always does."""
    totals = itertools.accumulate(len(line) + 1 for line in lines)
    return max(sum(total <= characters for total in totals), min(len(lines), 1))


class Viewport:
    """A window on the page's lines. It stays in place until the address changes."""

    def __init__(self, characters: int) -> None:
        self.path, self._characters = "", characters
        self._lines: list[str] = []
        self._top = self._end = 0

    @property
    def page(self) -> str:
        return "\n".join(self._lines)

    def scroll(self, where: str) -> str:
        """Move the window, and return the first reference in it for the browser to follow."""
        if where.isdigit():
            self._top = max(min(int(where), len(self._lines)) - 1, 0)
        elif where == "up":
            self._top -= _fitting(self._lines[: self._top][::-1], self._characters)
        elif self._end < len(self._lines):
            self._top = self._end
        first = REF.search("\n".join(self._lines[self._top :]))
        return first[1] if first else ""

    def show(self, sight: PageState, characters: int | None = None) -> str:
        lines, characters = outline(sight.tree), characters or self._characters
        is_same_page = sight.path == self.path
        if not is_same_page or self._top >= len(lines):
            self._top = 0
        end = self._top + _fitting(lines[self._top :], characters)
        # A dialog or a menu often opens at the far end of the tree.
        elsewhere = [n for n in self._new(lines) if is_same_page and not self._top <= n < end]
        news = [lines[n] for n in elsewhere]
        news = news[: _fitting(news, characters // 3)]
        end = self._top + _fitting(lines[self._top :], characters - len("\n".join(news)))
        self.path, self._lines, self._end = sight.path, lines, end

        heading = [*sight.notices[:_NOTICES], f"Page: {sight.path}"]
        parts = [*(each[:LINE_CHARACTERS] for each in heading), *lines[self._top : end]]
        if end - self._top < len(lines):
            parts.append(f"[Lines {self._top + 1}-{end} of {len(lines)}. Scroll for the rest.]")
        if news:
            parts += [f"[{len(elsewhere)} new elsewhere, from line {elsewhere[0] + 1}:]", *news]
        return "\n".join(parts)

    def _new(self, lines: Sequence[str]) -> Iterator[int]:
        earlier = Counter(_PASSING.sub("", line) for line in self._lines)
        for number, line in enumerate(lines):
            earlier[content := _PASSING.sub("", line)] -= 1
            if earlier[content] < 0:
                yield number
