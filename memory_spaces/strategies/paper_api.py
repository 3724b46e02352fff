"""The MemGym paper's memory interface, and any manager written to it as a strategy."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.messages import Message, as_text, copy_messages, text_of
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.strategies.base import (
    HEADING_TOKENS,
    make_room_to_recall,
    ranges,
    recall,
)
from memgym_envs.memory_spaces.strategies.copying import load_into, state_of
from memgym_envs.memory_spaces.tokens import message_tokens, token_counter
from memgym_envs.memory_spaces.truncation import cut_text


@dataclass
class FilteredContext:
    """What a `BaseMemoryManager` lets the agent see.

    Attributes:
        content: The messages to show.
        metadata: Any notes of your own about them.
    """

    content: Any
    metadata: dict[str, Any] = field(default_factory=dict)


class BaseMemoryManager(ABC):
    """The base class for a memory manager in the MemGym paper's interface.

    A subclass defines `manage_context`, and can then be used wherever a strategy can.

    Args:
        max_tokens: The most tokens that the returned context should take. When you pass the class
            as a strategy, it is set from the environment's budget.
        tokenizer_name: What `count_tokens` counts with, as the `tokenizer` of `MemoryEnv`.
        config: Any settings of your own.

    Attributes:
        rewrites_history: By default the manager gets the whole history at each step. Set this to
            get its own last answer with the new messages added, as summarising middleware expects.
            Otherwise such middleware would summarise the same messages at every step.
    """

    rewrites_history = False

    def __init__(
        self,
        max_tokens: int = 4000,
        tokenizer_name: Any = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.max_tokens, self.config = max_tokens, dict(config or {})
        # OpenAI's names, which the paper's code passes, have no tokenizer on the Hub.
        is_openai = str(tokenizer_name).startswith(("gpt-3", "gpt-4", "gpt-5"))
        self.tokenizer_name = None if is_openai else tokenizer_name

    @abstractmethod
    def manage_context(
        self,
        original_context: list[Any],
        current_observation: Any,
        metadata: dict[str, Any] | None = None,
    ) -> FilteredContext:
        """Return what the agent may see of its history.

        Args:
            original_context: The messages so far, without the newest.
            current_observation: The newest message.
            metadata: In an environment, a dict with the number of the `step`.
        """

    def reset(self) -> None:  # noqa: B027
        """Forget the last episode. It is called before each episode."""

    def count_tokens(self, content: Any) -> int:
        """Count the tokens in a text, a message, or a list of either."""
        if isinstance(content, list | tuple):
            return sum(map(self.count_tokens, content))
        count = token_counter(self.tokenizer_name)
        if isinstance(content, Mapping) and "role" in content:
            return message_tokens(dict(content), count)
        return count(as_text(content))


class ManagerStrategy:
    """Turns a manager's answer into operations.

    A step that it leaves out is condensed, and one whose action alone it keeps is masked. Any
    other text of its answer, such as a summary, is recalled.
    """

    def __init__(self, manager: Any, takes_budget: bool = False) -> None:
        self.manager, self._takes_budget = manager, takes_budget
        self.parts = (manager,)
        self._history: dict[int, Block] = {}
        self._answer: list[Message] | None = None  # of a manager that rewrites the history

    def reset(self) -> None:
        self.manager.reset()
        self._history, self._answer = {}, None

    def manage(self, view: View) -> list[Operation]:
        self._history[view.newest.first] = view.newest
        if self._takes_budget:
            opening = sum(message_tokens(message, view.count) for message in view.opening)
            self.manager.max_tokens = view.limit - view.fixed + opening
        if self._answer is None:
            history = [*view.opening, *(m for b in self._history.values() for m in b.messages)]
        else:
            history = [*self._answer, *view.newest.messages]
        *earlier, newest = copy_messages(history)
        content = self.manager.manage_context(earlier, newest, {"step": view.newest.last}).content
        items = content if isinstance(content, list | tuple) else [content]
        texts = list(map(_text, items))
        if getattr(self.manager, "rewrites_history", False):
            self._answer = copy_messages(map(_message, items))

        unmatched = Counter(texts)
        unmatched.subtract(map(_text, (*view.opening, *view.newest.messages)))
        dropped, masked = [], []
        for block in reversed(view.steps):
            action, *results = map(_text, self._history[block.first].messages)
            whole = not block.masked and all(unmatched[text] > 0 for text in results)
            if unmatched[action] > 0 or (whole and results):
                unmatched.subtract((action, *results) if whole else (action,))
                masked += [] if whole or block.masked else [block]
            else:
                dropped.append(block)
        operations = ranges("condense", view, dropped) + ranges("mask", view, masked)

        text = "\n".join(text for text in dict.fromkeys(texts) if unmatched[text] > 0)
        if text:
            view = view.after(operations)
            old, tokens = make_room_to_recall(view, view.count(text) + HEADING_TOKENS)
            operations += ranges("condense", view, old)
            text = cut_text(text, tokens, view.count)
            text = text if view.count(text) <= tokens else ""  # no room even for the cut's mark
        return operations + recall(view, text)

    def save_state(self) -> Any:
        return state_of(self.manager), dict(self._history), self._answer

    def load_state(self, state: Any) -> None:
        load_into(self.manager, state[0])
        self._history, self._answer = dict(state[1]), state[2]


def _message(item: Message | str) -> Message:
    if isinstance(item, Mapping) and "role" in item:
        return item
    return {"role": "user", "content": as_text(item)}


def _text(item: Message | str) -> str:
    return text_of(item) if isinstance(item, Mapping) and "role" in item else as_text(item)
