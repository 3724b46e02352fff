"""What a scorer is, and asking any scorer in a way that cannot fail unnoticed."""

from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from memgym_envs.rm.explanation import Explanation
from memgym_envs.rm.rows import Pair


class ScorerError(RuntimeError):
    """A scorer failed to give a score. MemGym raises this rather than pay a reward of zero."""


@runtime_checkable
class Scorer(Protocol):
    """Judges compressions of an agent's context. `rm.load` makes one, or you can write your own.

    Only `name`, `device` and `score` are required. A scorer that cannot give a score raises
    `ScorerError`. A scorer may also have these members:

    - `explain(before, after)` returns an `Explanation`.
    - `threshold` is the least P(SAFE) that the scorer calls safe.
    - `trusts(pairs, p_safe)` says whether each score can be relied on. Without this method, every
      score is trusted.

    Attributes:
        name: What reports call it.
        device: Where it runs.
    """

    name: str
    device: str

    def score(self, pairs: Iterable[Pair]) -> NDArray[np.float64]:
        """Return P(SAFE), the probability that nothing needed later was lost, for each pair.

        Args:
            pairs: For each compression, the list of chat messages before it and the list after it.
        """


def checked_scores(scorer: Scorer, pairs: Sequence[Pair]) -> list[float]:
    scores = [float(p_safe) for p_safe in scorer.score(pairs)] if pairs else []
    if len(scores) != len(pairs) or not all(0 <= p_safe <= 1 for p_safe in scores):
        raise ValueError(f"The scorer must give one probability for each pair, not {scores[:9]}.")
    return scores


def trusted(scorer: Scorer, pairs: Sequence[Pair], scores: Sequence[float]) -> list[bool]:
    """Without a selection rule, every score is."""
    if not (pairs and hasattr(scorer, "trusts")):
        return [True] * len(pairs)
    return [bool(each) for each in scorer.trusts(pairs, np.array(scores))]


def explained(scorer: Scorer, pair: Pair) -> Explanation | None:
    """None from a scorer that gives no reasons."""
    return scorer.explain(*pair) if hasattr(scorer, "explain") else None
