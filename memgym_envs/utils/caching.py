"""Remembering what was worked out from a text."""

import functools
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
_clearers: list[Callable[[], None]] = []


def cached_by_text(
    work: Callable[[str], Result], texts: int = 4096, longest: int = 32_000
) -> Callable[[str], Result]:
    """A text of more than `longest` characters is not kept, so that the cache's size is bounded."""
    cached = functools.lru_cache(texts)(work)
    _clearers.append(cached.cache_clear)
    return lambda text: cached(text) if len(text) <= longest else work(text)


def clear_text_caches() -> None:
    """For timing the first sight of a text."""
    for clear in _clearers:
        clear()
