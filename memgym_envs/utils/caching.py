"""Remembering what was worked out from a text."""

import functools
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def cached_by_text(
    work: Callable[[str], Result], texts: int = 4096, longest: int = 32_000
) -> Callable[[str], Result]:
    """A text of more than `longest` characters is not kept, so that the cache's size is bounded."""
    cached = functools.lru_cache(texts)(work)
    return lambda text: cached(text) if len(text) <= longest else work(text)
