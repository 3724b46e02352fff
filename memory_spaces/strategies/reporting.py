"""What results say of a strategy."""

from typing import Any

from memgym_envs.memory_spaces.strategies.base import parts_of
from memgym_envs.memory_spaces.strategies.copying import own_clients

# The fields that are the same in all of a strategy's episodes, and so stand in its row.
DESCRIPTIONS = ("writer", "embedder", "library", "idea_of", "uncounted")


def report_of(strategy: object) -> dict[str, Any]:
    """Its `DESCRIPTIONS` and its `writer_fallbacks`."""

    def names(*attributes: str) -> str | None:
        found = (getattr(part, each, None) for part in parts_of(strategy) for each in attributes)
        named = (getattr(each, "name", each) for each in found)
        return ", ".join(dict.fromkeys(each for each in named if isinstance(each, str))) or None

    return {
        "writer": names("writer", "model"),
        **{name: names(name) for name in ("embedder", "library", "idea_of")},
        "uncounted": own_clients(strategy),
        "writer_fallbacks": sum(getattr(p, "writer_fallbacks", 0) for p in parts_of(strategy)),
    }
