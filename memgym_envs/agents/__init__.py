"""Embedded reasoners: programs that see only the observation and keep no state."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from memgym_envs.agents.habits import HABITS, newest_page
    from memgym_envs.agents.notes import Finder, Finding
    from memgym_envs.agents.reader import Reader

__all__ = ["HABITS", "Finder", "Finding", "Reader", "newest_page"]

# Loaded at first use, so that one track's agent does not load another track.
_MODULES = {
    "HABITS": "habits",
    "newest_page": "habits",
    "Finder": "notes",
    "Finding": "notes",
    "Reader": "reader",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
