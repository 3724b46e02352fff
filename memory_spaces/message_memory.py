"""Strategies on a plain list of messages, outside any environment."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from memgym_envs.memory_spaces.context import Block, make_block
from memgym_envs.memory_spaces.events import Change
from memgym_envs.memory_spaces.memory import LEAST_STEP_TOKENS, Memory
from memgym_envs.memory_spaces.messages import Message, as_text, native_calls
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.memory_spaces.strategies.paper_api import BaseMemoryManager, FilteredContext
from memgym_envs.memory_spaces.tokens import token_counter
from memgym_envs.memory_spaces.truncation import cut_step


def split_steps(messages: Sequence[Message]) -> list[list[Message]]:
    """The opening, up to the first reply to a user. Then each reply, with all that answers it."""
    roles = [message["role"] for message in messages]
    opened = roles.index("user") if "user" in roles else 0
    opened *= roles[:opened].count("assistant") <= 1  # a greeting may come before the task
    starts = [n for n in range(opened + 1, len(roles)) if roles[n] == "assistant"]
    return [list(messages[a:b]) for a, b in itertools.pairwise([0, *starts, len(roles)])]


class _Conversation(Memory):
    """Holds the user's latest request as it holds the task, while the agent works on it alone."""

    _was_asked = False  # whether the latest step has a user's message

    def add_step(self, messages: list[Message]) -> Block:
        if any(message["role"] == "user" for message in messages):
            self._release_request()
            self._was_asked = True
        elif self._was_asked:
            self._hold_request()
            self._was_asked = False
        return super().add_step(messages)

    def _hold_request(self) -> None:
        """It becomes a block of its own, so that the rest of its step can go."""
        place, room = self._newest_and_room()
        step = self.context.blocks[place]
        asked = [message for message in step.messages if message["role"] == "user"]
        if (room := min(room // 2, self.most_text)) < LEAST_STEP_TOKENS // 2:
            return
        request = make_block("task", 0, 0, asked, self.count)
        if request.tokens > room:
            request = cut_step(request, room, self.count)
        rest = step.rewritten((m for m in step.messages if m["role"] != "user"), self.count)
        self.context = self.context.edited({place: rest if rest.messages else None})
        self.context = self.context.inserted(place + bool(rest.messages), request)

    def _release_request(self) -> None:
        """It joins the step after it, to be summarised or dropped with that."""
        blocks = self.context.blocks
        held = [place for place, block in enumerate(blocks) if block.kind == "task"][1:]
        for place in held:
            after = next(n for n in range(place + 1, len(blocks)) if blocks[n].kind != "recall")
            messages = (*blocks[place].messages, *blocks[after].messages)
            joined = blocks[after].rewritten(messages, self.count)
            self.context = self.context.edited({place: None, after: joined})

    def _view(self, newest: Block) -> View:
        view = super()._view(newest)
        if not (requests := [block.observation for block in view.steps if block.kind == "task"]):
            return view
        steps = [block for block in view.steps if block.kind != "task"]
        return replace(view, task="\n".join([view.task, *requests]), steps=steps)


class MessageMemory(BaseMemoryManager):
    """Applies a strategy to a plain list of OpenAI chat messages, outside any environment.

    Call it with your agent's messages before each request, and send the messages that it returns.
    Pass either the whole history, or its last answer with the new messages added. The system prompt
    may change between calls, but any other change to earlier messages starts it afresh.

    The opening messages and the user's latest request are always kept. The messages that are kept
    are the same objects that you passed in. After a call, `changes` lists that call's events, each
    with the memory before and after it. It is a `BaseMemoryManager`, so it also has
    `manage_context` and `count_tokens`.

    Args:
        strategy: A name such as "mask+summary", a class or an instance.
        max_tokens: The most that the returned messages take.
        model: Writes for a strategy that is given by name or class.
        embedder: Embeds for such a strategy.
        tokenizer: A Hub id, a folder, a tokenizer or a counting function. By default an estimate.
        memory_budget: Tokens for the strategy's files.
    """

    def __init__(
        self,
        strategy: Any = "summary",
        max_tokens: int = 4000,
        *,
        model: Model | None = None,
        embedder: Any = None,
        tokenizer: Any = None,
        memory_budget: int = 2000,
    ) -> None:
        super().__init__(max_tokens, tokenizer)
        self.strategy = make_strategy(strategy, model=model, embedder=embedder)
        self._name = strategy if isinstance(strategy, str) else type(self.strategy).__name__
        self._memory_budget = memory_budget
        self.reset()

    def reset(self) -> None:
        """Forget the conversation so far."""
        count = token_counter(self.tokenizer_name)
        self._memory = _Conversation(
            self.max_tokens,
            self._memory_budget,
            0,
            count,
            shows_status=False,
            strategy=self.strategy,
        )
        self._given: list[Message] = []
        self._originals: dict[int, tuple[Message, Any]] = {}  # by the id of their plain form
        self._tokens = 0
        self.changes: list[Change] = []  # those of the latest call

    def __call__(self, messages: Sequence[Any]) -> list[Any]:
        given = list(map(_plain, messages))
        whole = len(given) - _pending(given)
        known = self._known(given[:whole])
        pairs = zip(given[known:whole], messages[known:whole], strict=True)
        self._originals |= {id(plain): (plain, original) for plain, original in pairs}
        self._given, self.changes = [], []  # if this call fails, the next starts afresh
        steps = _steps_in(given[known:whole], opens=not known)
        if not known:
            self._memory.start(steps.pop(0), 0)
            self._tokens = self._memory.used
        elif given[0] != (opening := self._memory.context.blocks[0]).messages[0]:
            self._originals[id(given[0])] = (given[0], messages[0])
            renewed = opening.rewritten([given[0], *opening.messages[1:]], self._memory.count)
            self._memory.context = self._memory.context.edited({0: renewed})
        for step in steps:
            self._memory.begin_step()
            self._tokens += self._memory.end_step(step).tokens
            if self._memory.failure:
                raise self._memory.failure
            self.changes += self._memory.changes
        self._given = given[:whole]
        shown = self._memory.context.messages
        return [*map(self._original, shown), *messages[whole:]]

    def _original(self, message: Message) -> Any:
        plain, original = self._originals.get(id(message), (None, None))
        return original if plain is message else dict(message)  # a copy of this has stale ids

    def _known(self, given: list[Message]) -> int:
        """How many of these messages were handled before."""
        if not given:
            raise ValueError("There are no messages. Pass at least the system prompt or the task.")
        has_task = any(message["role"] == "user" for message in self._given)
        # The longer first, or a recall that we added would come back as the user's request.
        forms = sorted((self._given, self._memory.context.messages), key=len, reverse=True)
        for earlier in forms if has_task else ():
            first = int(
                given[0]["role"] == earlier[0]["role"] == "system" and len(given) > len(earlier)
            )
            if given[first : len(earlier)] == earlier[first:]:
                return len(earlier)
        self.reset()
        return 0

    def manage_context(
        self,
        original_context: list[Any],
        current_observation: Any = None,
        metadata: dict[str, Any] | None = None,
    ) -> FilteredContext:
        newest = [] if current_observation is None else [current_observation]
        content = self([*original_context, *newest])
        tokens = self._memory.used
        report = {
            "tokens": tokens,
            "original_tokens": self._tokens,
            "was_compacted": bool(self.changes),
            "compression_ratio": self._tokens / tokens,
            "strategy": self._name,
        }
        return FilteredContext(content, report)


def _pending(messages: Sequence[Message]) -> int:
    """How many of the last messages are a step in which some call has no result yet."""
    results = sum(1 for _ in itertools.takewhile(lambda m: m["role"] == "tool", reversed(messages)))
    calls = messages[-results - 1].get("tool_calls", ()) if results < len(messages) else ()
    return results + 1 if len(calls) > results else 0


def _steps_in(messages: Sequence[Message], opens: bool) -> list[list[Message]]:
    """Messages that answer no reply, as in a stream of observations, are a step each."""
    if not opens:
        (_, *loose), *steps = split_steps([{"role": "user"}, *messages])
        return [*([message] for message in loose), *steps]
    opening, *steps = split_steps(messages)
    task = next((n + 1 for n, each in enumerate(opening) if each["role"] == "user"), len(opening))
    return [opening, *steps] if steps else [opening[:task], *([each] for each in opening[task:])]


def _plain(message: Any) -> Message:
    if isinstance(message, str):
        return {"role": "user", "content": message}
    raw = message.model_dump(exclude_none=True) if hasattr(message, "model_dump") else message
    if not isinstance(raw, Mapping) or "role" not in raw:
        raise TypeError(f"A message needs a role and content, not {str(message)[:80]}.")
    parts = raw["content"] if isinstance(raw.get("content"), list) else []
    if any(isinstance(p, Mapping) and p.get("type") in ("tool_use", "tool_result") for p in parts):
        raise ValueError("These tool calls are in Anthropic's format. Pass them in OpenAI's.")
    plain = {key: value for key, value in raw.items() if key != "tool_calls"}
    plain["content"] = as_text(raw.get("content"))
    return plain | {"tool_calls": calls} if (calls := native_calls(raw, attached=True)) else plain
