"""What a scorer is, and how one is found."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from memgym_envs.memory_spaces.records import FormatError, StrPath
from memgym_envs.rm.features import Pair
from memgym_envs.rm.lite import SHIPPED, Lite


@runtime_checkable
class Scorer(Protocol):
    name: str
    device: str

    def score(self, pairs: Iterable[Pair]) -> NDArray[np.float64]:
        """P(SAFE) for each (messages before, messages after) pair."""


def load(name_or_path: StrPath = "lite", device: str = "auto") -> Scorer:
    """`lite`, or a file or folder that `memgym rm train` wrote."""
    if device not in ("auto", "cpu"):
        raise ValueError(f'A lite scorer runs on the CPU. Use device="auto", not {device!r}.')
    if name_or_path == "lite":
        return Lite.load(SHIPPED, "lite")
    path = Path(name_or_path)
    if not path.exists():
        raise FormatError(f'There is no scorer {str(name_or_path)!r}. Use "lite" or a path.')
    return Lite.load(path / SHIPPED.name if path.is_dir() else path, str(name_or_path))
