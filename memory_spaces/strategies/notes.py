"""A notes file that is kept on show."""

import re
from dataclasses import dataclass

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.files import split_lines
from memgym_envs.memory_spaces.literals import literals
from memgym_envs.memory_spaces.messages import STATUS, step_mark
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.base import HEADING_TOKENS, oldest, ranges
from memgym_envs.memory_spaces.strategies.extraction import TROUBLE, spaced
from memgym_envs.memory_spaces.strategies.writer import WritingStrategy, as_record

_OWN_LINES = re.compile(rf"```\w*$|\[step \d+\]|{STATUS}")
_REQUEST = (
    "Rewrite the notes so that they also hold what the agent will need from these steps, in at "
    "most {words} words, one fact to a line. Answer with the notes alone."
)


@dataclass
class Notes(WritingStrategy):
    """When the context is full, moves the oldest steps' key lines to a file, and recalls that.

    A step's key lines are its action, and the output that shares most literals with the task and
    with later actions.

    Args:
        lines: How many lines of a step's output are kept.
        share: The most of the room that the notes take. The oldest go first.
        path: The file.
        model: Rewrites the notes, in place of that choice of lines.
    """

    lines: int = 4
    share: float = 0.25
    path: str = "notes.md"

    def manage(self, view: View) -> list[Operation]:
        notes = view.files[self.path].text if self.path in view.files else ""
        if view.used <= view.limit:
            fits = notes and view.used + view.count(notes) + HEADING_TOKENS <= view.limit
            return [{"op": "recall", "text": notes}] if fits and not view.recall else []

        allowance = int((view.limit - view.fixed) * self.share)
        excess = view.used - (view.recall.tokens if view.recall else 0) + allowance - view.limit
        if not (old := oldest(view, excess)):
            return []
        room = min(allowance - HEADING_TOKENS, view.memory_budget - view.count(self.path))
        record = f"Notes so far:\n{notes or 'none'}\n\n{as_record(old)}"
        text = self.ask(view, record, _REQUEST.format(words=room // 2), room) if room > 0 else ""
        text = text or self._extracted(view, notes, old, room)
        return [
            {"op": "create", "path": self.path, "file_text": text},
            *ranges("condense", view, old),
            {"op": "recall", "text": text},
        ]

    def _extracted(self, view: View, notes: str, old: list[Block], room: int) -> str:
        actions = (block.action for block in (*view.steps, view.newest))
        cues = set(literals(spaced("\n".join((view.task, *actions)))))
        entries = split_lines(notes) + [line for b in old for line in self._key_lines(b, cues)]
        kept: list[str] = []
        for entry in reversed(entries):
            if (room := room - view.count(entry + "\n") - 1) < 0:
                break
            kept.append(entry + "\n")
        return "".join(reversed(kept))

    def _key_lines(self, block: Block, cues: set[str]) -> list[str]:
        def worth(line: str) -> float:
            found = literals(spaced(line)).keys()
            return len(found & cues) + bool(TROUBLE.search(line)) + min(len(found), 5) / 10

        action, output = (
            [line[:240] for line in dict.fromkeys(split_lines(text)) if not _OWN_LINES.match(line)]
            for text in (block.action, block.observation)
        )
        best = sorted(output, key=worth, reverse=True)[: self.lines]
        key_lines = [line for line in output if line in best and worth(line) > 0]
        return [f"{step_mark(block.first)} {' '.join(action)[:240]}", *key_lines]
