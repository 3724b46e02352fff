"""A cap on the tokens that models may use."""

import contextlib
import threading
from collections.abc import Iterator

from memgym_envs.memory_spaces.model import ModelUnavailable


class Spending:
    """A budget of tokens for all the clients that are given it as their `cap`.

    A request is sent only if its estimated prompt and its longest reply fit in what is left.
    Otherwise it raises `ModelUnavailable`. Cached replies are free. Threads share the count, but a
    copy in another process starts from zero.

    Args:
        cap: The most tokens, of prompts and replies together. With None, it only counts.

    Attributes:
        tokens: Those sent and received so far.
    """

    def __init__(self, cap: int | None = None) -> None:
        self.cap = cap
        self.tokens = 0
        self._held = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def holding(self, tokens: int) -> Iterator[None]:
        """Set aside the most that a request can cost, so that parallel ones stay under the cap."""
        with self._changed:
            while self.cap is not None and self.tokens + self._held + tokens > self.cap:
                if not self._held:
                    raise ModelUnavailable(
                        f"The spending cap of {self.cap:,} tokens is reached: {self.tokens:,} are "
                        f"spent, and the next request may take {tokens:,}. To go on from here, "
                        "run again, or raise the cap."
                    )
                self._changed.wait()
            self._held += tokens
        try:
            yield
        finally:
            with self._changed:
                self._held -= tokens
                self._changed.notify_all()

    def add(self, tokens: int) -> None:
        with self._changed:
            self.tokens += tokens

    def __reduce__(self) -> tuple[type, tuple[int | None]]:
        return Spending, (self.cap,)  # another process counts for itself
