"""Finding what changed between two versions of a long text, at the speed of comparing bytes."""

from collections.abc import Callable


def _longest(limit: int, agrees: Callable[[int, int], bool]) -> int:
    """By bisection, in which only the part in doubt is compared."""
    low, high = 0, limit
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if agrees(low, middle) else (low, middle - 1)
    return low


def shared_ends(old: str, new: str) -> tuple[int, int]:
    """How many characters the two have alike at their start, and then at their end."""
    limit = min(len(old), len(new))
    start = _longest(limit, lambda a, b: new.startswith(old[a:b], a))
    was, now = len(old), len(new)
    return start, _longest(
        limit - start, lambda a, b: new.endswith(old[was - b : was - a], 0, now - a)
    )


def changed_lines(old: str, new: str, margin: int = 0) -> tuple[str, str]:
    """Of each version, the whole lines that differ, with `margin` more on either side."""
    start, end = shared_ends(old, new)
    end = len(old) - end - 1
    for _ in range(margin + 1):
        start = old.rfind("\n", 0, max(start, 0))
        end = old.find("\n", end + 1) % (len(old) + 1)
    return old[start + 1 : end], new[start + 1 : len(new) - (len(old) - end)]
