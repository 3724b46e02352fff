"""The assistants of AMemGym (2026): a short buffer of messages, and a memory behind it."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.files import split_lines
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.base import (
    HEADING_TOKENS,
    Passive,
    check_share,
    make_room_to_recall,
    ranges,
    recall,
)
from memgym_envs.memory_spaces.strategies.extraction import fitted, plain, statements, words
from memgym_envs.memory_spaces.strategies.mem0 import Mem0
from memgym_envs.memory_spaces.strategies.retrieval import Retrieval, best
from memgym_envs.memory_spaces.strategies.writer import WritingStrategy, as_record

INSTRUCTIONS = (
    "Note what the user reveals about themself: likes and dislikes, personal details, plans, "
    "activities, health, work, and anything else that could shape later advice."
)
_AS_FACTS = "Answer with one fact to a line, each clear by itself, or with NONE."
_AS_ENTRIES = (
    "Answer with one line for each new or changed entry, as `label: value`, or with NONE. To "
    "change an entry, use its label again."
)
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm](?:y|e|ine|yself)|[Ww]e|[Oo]urs?|us)\b")
_SKIP = re.compile(r"(?im)^\W*skip:(.*)")
_ENTRY = re.compile(r'[\s*{"-]*([^:\n]{1,80}?)[\s*"]*:[\s*"]*(\S.*?)[\s",}]*')


def skipped_phrases(instructions: str) -> list[str]:
    """What extraction understands of instructions: lines such as `Skip: one phrase; another`."""
    phrases = (each for line in _SKIP.findall(instructions) for each in line.split(";"))
    return [phrase for each in phrases if (phrase := each.strip(' ."\r').lower())]


def about_the_user(block: Block, instructions: str = "") -> list[str]:
    """Sentences in the first person that are not questions. This knows only English."""
    skipped = skipped_phrases(instructions)
    return [
        each
        for each in statements(block.observation)
        if _FIRST_PERSON.search(each) and not each.endswith("?")
        if not any(phrase in each.lower() for phrase in skipped)
    ]


@dataclass
class Instructed:
    """`instructions` tell the model what to note, and are read at each write.

    `revisions` replace them, each once that many periods' questions have been asked.
    """

    instructions: str = field(default=INSTRUCTIONS, kw_only=True)
    revisions: Mapping[int, str] = field(default_factory=dict, kw_only=True)

    def _in_force(self, view: View) -> str:
        if not self.revisions:
            return self.instructions
        periods = sum(b - a > 1 for a, b in itertools.pairwise([-2, *view.unrecorded]))
        due = [period for period in self.revisions if period <= periods]
        return self.revisions[max(due)] if due else self.instructions


@dataclass
class Buffered(Passive):
    """Once `batch` + `buffer` messages wait, the oldest `batch` are written to memory.

    They leave the context a step later, so that a question finds the writing done. A step is two
    messages. What is shown of memory takes at most `share` of the room.
    """

    batch: int = field(default=2, kw_only=True)
    buffer: int = field(default=4, kw_only=True)
    share: float = 0.7

    def __post_init__(self) -> None:
        check_share(self.share)
        if self.batch < 2 or self.buffer < 0 or self.batch % 2 or self.buffer % 2:
            raise ValueError(
                "batch and buffer count messages, two to a step: use even numbers, and a batch of "
                f"at least 2, not {self.batch} and {self.buffer}."
            )

    def reset(self) -> None:
        super().reset()
        self._waiting: list[Block] = []  # as they came, whatever overflow has done since
        self._written = 0

    def manage(self, view: View) -> list[Operation]:
        old = [block for block in view.steps if block.last <= self._written and not block.pinned]
        operations = ranges("condense", view, old)
        if not view.off_record:
            self._waiting.append(view.newest)
            if 2 * len(self._waiting) >= self.batch + self.buffer:
                steps = self.batch // 2
                due, self._waiting = self._waiting[:steps], self._waiting[steps:]
                messages = tuple(message for block in due for message in block.messages)
                operations += self._write(view, due[0]._replace(messages=messages))
                self._written = due[-1].last
        view = view.after(operations) if operations else view
        most = min(int((view.limit - view.fixed) * self.share), view.most_text) - HEADING_TOKENS
        if not (text := self._shown(view, most)):
            return operations + recall(view, "")
        crowded, room = make_room_to_recall(view, view.count(text) + HEADING_TOKENS)
        text = text if view.count(text) <= room else self._shown(view, room)
        return operations + ranges("condense", view, crowded) + recall(view, text)

    def _write(self, view: View, block: Block) -> list[Operation]:
        raise NotImplementedError

    def _shown(self, view: View, tokens: int) -> str:
        raise NotImplementedError


@dataclass
class ChatRag(Buffered, Retrieval):
    """Stores a conversation's messages as they are, and recalls those nearest to the incoming one.

    Where too few share a word with it, the newest make up the number.

    Args:
        top: How many passages are recalled.
        embedder: Measures nearness. Without one it is BM25.
        limit_index: Holds the index to `memory_budget`, by dropping what was least recently used.
        batch: The messages, two to a step, that are written to memory at once.
        buffer: The newest messages, which wait in the context.
        share: The most of the room that what is shown of memory takes.
    """

    top: int = 30

    def __post_init__(self) -> None:
        Buffered.__post_init__(self)
        Retrieval.__post_init__(self)

    def _write(self, view: View, block: Block) -> list[Operation]:
        self._store(view, block)
        return []

    def _found(self, view: View) -> Iterator[int]:
        nearest = best(self._scores(plain(view.observation), view.newest.last), self.top)
        return itertools.islice(dict.fromkeys([*nearest, *reversed(self._live())]), self.top)

    def _shown(self, view: View, tokens: int) -> str:
        return self._recalled(view, tokens)


@dataclass
class Awe(ChatRag, Mem0, Instructed):
    """Stores facts about the user outside the context, and recalls those nearest to each message.

    The name stands for "agent-written, external".

    Args:
        top: How many facts are recalled.
        model: Extracts the facts and reconciles them. Without one, they are the user's sentences.
        embedder: Measures nearness. Without one it is BM25.
        limit_index: Holds the index to `memory_budget`, by dropping what was least recently used.
        batch: The messages, two to a step, that are written to memory at once.
        buffer: The newest messages, which wait in the context.
        share: The most of the room that what is shown of memory takes.
        instructions: What to note.
        revisions: Later instructions, by the number of periods after which each holds.
    """

    def _request(self, view: View) -> str:
        return f"{self._in_force(view)}\n{_AS_FACTS}"

    def _extracted(self, view: View, block: Block) -> list[str]:
        return about_the_user(block, self._in_force(view))


@dataclass
class Awi(Buffered, WritingStrategy, Instructed):
    """Keeps facts about the user in a file, and shows that whole file in every prompt.

    The name stands for "agent-written, in context". The file has `label: value` lines, the newest
    last. Entries go only for lack of room, the oldest first.

    Args:
        path: The file.
        model: Writes the entries. Without one, an entry is a sentence about the user.
        batch: The messages, two to a step, that are written to memory at once.
        buffer: The newest messages, which wait in the context.
        share: The most of the room that what is shown of memory takes.
        instructions: What to note.
        revisions: Later instructions, by the number of periods after which each holds.
    """

    path: str = field(default="user.md", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.reset()

    def _lines(self, view: View) -> list[str]:
        return split_lines(view.files[self.path].text) if self.path in view.files else []

    def _write(self, view: View, block: Block) -> list[Operation]:
        lines = self._lines(view)
        record = "\n".join(["Entries so far:", *(lines or ["none"]), "", as_record([block])])
        instructions = self._in_force(view)
        written = self.ask(view, record, f"{instructions}\n{_AS_ENTRIES}", 500)
        new = _entries(written)
        if not new and not re.fullmatch(r"(?i)\W*none\W*|\W*\{\s*\}\W*", written):
            self.writer_fallbacks += bool(written)
            new = about_the_user(block, instructions)
        if not new:
            return []
        latest_first: dict[tuple[str, ...], str] = {}
        for line in reversed(lines + new):
            label = line.partition(": ")[0] if self.model else line
            latest_first.setdefault(words(label) or (label,), line)
        room = view.memory_budget - view.count(self.path) - 1
        text = _newest(list(latest_first.values())[::-1], room, view)
        return [{"op": "create", "path": self.path, "file_text": text}]

    def _shown(self, view: View, tokens: int) -> str:
        return _newest(self._lines(view), tokens, view)


def _newest(lines: list[str], tokens: int, view: View) -> str:
    """As many of the last lines as fit."""
    while view.count(text := "\n".join(lines)) > tokens and lines:
        kept = fitted(reversed(lines), tokens, view.count)
        lines = lines[max(1, len(lines) - len(split_lines(kept))) :]
    return text


def _entries(written: str) -> list[str]:
    """From lines, or from the JSON object that many models prefer."""
    try:
        pairs = json.loads(written[written.find("{") : written.rfind("}") + 1]).items()
        lines = [" ".join(f"{label}: {value}".split()) for label, value in pairs]
    except (ValueError, RecursionError):
        lines = split_lines(written)
    return [f"{found[1]}: {found[2]}" for found in map(_ENTRY.fullmatch, lines) if found]
