"""Strategies on a plain list of messages, outside any environment."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.memory_spaces.events import Change
from memgym_envs.memory_spaces.memory import Memory
from memgym_envs.memory_spaces.messages import Message, as_text, native_calls
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.memory_spaces.strategies.paper_api import BaseMemoryManager, FilteredContext
from memgym_envs.memory_spaces.tokens import token_counter


def split_steps(messages: Sequence[Message]) -> list[list[Message]]:
    """The opening, up to the first reply to a user. Then each reply, with all that answers it."""
    roles = [message["role"] for message in messages]
    opened = roles.index("user") if "user" in roles else 0
    opened *= roles[:opened].count("assistant") <= 1  # a greeting may come before the task
    starts = [n for n in range(opened + 1, len(roles)) if roles[n] == "assistant"]
    return [list(messages[a:b]) for a, b in itertools.pairwise([0, *starts, len(roles)])]


class MessageMemory(BaseMemoryManager):
    """A strategy for an agent of your own: from OpenAI-style messages to those that fit a budget.

    Call it before each request, and send what it returns. Pass the whole history, or its last
    answer with the new messages added. The system prompt may change, and any other change starts
    it afresh. Messages that stay are the very objects that came in. `changes` has the latest
    call's events, each with the memory before and after it.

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
        count = token_counter(self.tokenizer_name)
        self._memory = Memory(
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
        kept = [self._originals[id(m)][1] if id(m) in self._originals else dict(m) for m in shown]
        return [*kept, *messages[whole:]]

    def _known(self, given: list[Message]) -> int:
        """How many of these messages were handled before."""
        if not given:
            raise ValueError("There are no messages. Pass at least the system prompt or the task.")
        has_task = any(message["role"] == "user" for message in self._given)
        for earlier in (self._given, self._memory.context.messages) if has_task else ():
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
