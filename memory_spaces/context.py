"""The context: whole steps, summaries and a recall, in order. Every change makes a new one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.memory_spaces.tokens import Count, message_tokens

Kind = Literal["task", "step", "summary", "recall"]


class Block(NamedTuple):
    """Messages that stay or go together, covering steps `first` to `last`. Read-only."""

    kind: Kind
    first: int
    last: int
    messages: tuple[Message, ...]
    sizes: tuple[int, ...]  # tokens, counted once for each message
    tokens: int
    pinned: bool = False
    masked: bool = False

    @property
    def action(self) -> str:
        return "\n".join(text_of(each) for each in self.messages if each["role"] == "assistant")

    @property
    def observation(self) -> str:
        return "\n".join(text_of(each) for each in self.messages if each["role"] != "assistant")

    def rewritten(self, messages: Iterable[Message], count: Count) -> "Block":
        """This block with other messages. Those that it already has are not counted again."""
        known = {id(message): size for message, size in zip(self.messages, self.sizes, strict=True)}
        new = tuple(messages)
        sizes = tuple(known.get(id(message)) or message_tokens(message, count) for message in new)
        return self._replace(messages=new, sizes=sizes, tokens=sum(sizes))


def make_block(kind: Kind, first: int, last: int, messages: list[Message], count: Count) -> Block:
    sizes = tuple([message_tokens(message, count) for message in messages])
    return Block(kind, first, last, tuple(messages), sizes, sum(sizes), pinned=kind == "task")


@dataclass(frozen=True, slots=True)
class Context:
    blocks: tuple[Block, ...] = ()
    tokens: int = 0

    @property
    def messages(self) -> list[Message]:
        return [message for block in self.blocks for message in block.messages]

    @property
    def pinned_tokens(self) -> int:
        return sum(block.tokens for block in self.blocks if block.pinned)

    def find_recall(self) -> int | None:
        return next((n for n, block in enumerate(self.blocks) if block.kind == "recall"), None)

    def inserted(self, place: int, block: Block) -> "Context":
        blocks = (*self.blocks[:place], block, *self.blocks[place:])
        return Context(blocks, self.tokens + block.tokens)

    def edited(self, changes: Mapping[int, Block | None]) -> "Context":
        """Replace blocks by their place. None removes one."""
        blocks: list[Block | None] = list(self.blocks)
        tokens = self.tokens
        for place, block in changes.items():
            tokens += (block.tokens if block else 0) - self.blocks[place].tokens
            blocks[place] = block
        return Context(tuple(filter(None, blocks)), tokens)

    def lost(self, changes: Mapping[int, Block | None]) -> dict[int, int]:
        """The size of each message, by its index, that these changes would remove or rewrite."""
        lost, index = {}, 0
        for place, block in enumerate(self.blocks[: max(changes) + 1]):
            if place in changes:
                new = changes[place]
                kept = {id(message) for message in new.messages} if new else set()
                for number, message in enumerate(block.messages):
                    if id(message) not in kept:
                        lost[index + number] = block.sizes[number]
            index += len(block.messages)
        return lost
