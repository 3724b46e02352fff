"""A cap on the tokens that models may use."""

import contextlib
import threading
from collections.abc import Iterator

from memgym_envs.memory_spaces.model import ModelUnavailable


class Spending:
    """Tokens really sent and received, by all the clients that share this. Cached ones are free."""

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
