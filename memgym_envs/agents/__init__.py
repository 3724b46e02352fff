"""Embedded reasoners: programs that see only the observation and keep no state."""

from typing import TYPE_CHECKING

from memgym_envs.utils.imports import lazy_names

if TYPE_CHECKING:
    from memgym_envs.agents.habits import HABITS, newest_page
    from memgym_envs.agents.notes import Finder, Finding
    from memgym_envs.agents.reader import Reader

__all__ = ["HABITS", "Finder", "Finding", "Reader", "newest_page"]

# Loaded at first use, so that one track's agent does not load another track.
_LAZY = {
    "agents.habits": ("HABITS", "newest_page"),
    "agents.notes": ("Finder", "Finding"),
    "agents.reader": ("Reader",),
}
__getattr__ = lazy_names(__name__, _LAZY)
