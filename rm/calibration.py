"""From a model's margin to a probability, a decision, and whether to trust either."""

import base64
import math
import zlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memgym_envs.rm.protocol import ScorerError
from memgym_envs.rm.rows import Pair, Row, checked_pair
from memgym_envs.rm.statements import difference
from memgym_envs.utils.imports import require

Array = NDArray[np.float64]
Flags = NDArray[np.bool_]

MAX_RISK = 0.1  # the share of wrong decisions among the trusted, on the calibration split
FAMILIARITY_PERCENTILE = 2  # an event that is less familiar is not trusted
_VOCABULARY_BITS = 1 << 16
_LEAST_SLOPE = 1e-3


def _slots(pair: Pair) -> set[int]:
    words = {word for statement in difference(*pair).dropped() for word in statement.words}
    return {zlib.crc32(word.encode(errors="replace")) % _VOCABULARY_BITS for word in words}


def _vocabulary(rows: Iterable[Row]) -> str:
    """The words dropped in two tasks or more, as a set of hashes."""
    by_task: dict[str, set[int]] = defaultdict(set)
    for row in rows:
        by_task[row.group] |= _slots(row.pair)
    tasks = Counter(slot for slots in by_task.values() for slot in slots)
    bits = np.zeros(_VOCABULARY_BITS, dtype=bool)
    bits[[slot for slot, count in tasks.items() if count > 1]] = True
    return base64.b64encode(np.packbits(bits).tobytes()).decode()


def sigmoid(values: Array) -> Array:
    return np.exp(-np.logaddexp(0, -values))


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    bias: float = 0.0  # class weights shift every margin, which a temperature cannot undo
    threshold: float = 0.5  # the least P(SAFE) that is called SAFE
    least_confidence: float = 0.0
    least_familiarity: float = 0.0
    vocabulary: str = ""

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Calibration":
        numbers = {name: float(value) for name, value in stored.items() if name != "vocabulary"}
        read = cls(**numbers, vocabulary=stored["vocabulary"])
        is_sound = read.temperature > 0 and all(map(math.isfinite, numbers.values()))
        if not is_sound or len(read._known) != _VOCABULARY_BITS:
            raise ValueError("the calibration is out of range")
        return read

    @cached_property
    def _known(self) -> NDArray[np.uint8]:
        return np.unpackbits(np.frombuffer(base64.b64decode(self.vocabulary), dtype=np.uint8))

    def p_safe(self, margins: Array) -> Array:
        return sigmoid(margins / self.temperature + self.bias)

    def confidence(self, p_safe: Array) -> Array:
        """The chance that the decision is right."""
        return np.where(p_safe >= self.threshold, p_safe, 1 - p_safe)

    def familiarity(self, pairs: Iterable[Pair]) -> Array:
        """The share of each event's dropped words that training saw."""
        slots = (list(_slots(pair)) for pair in pairs)
        return np.array([self._known[each].mean() if each else 1.0 for each in slots])

    def trusts(self, pairs: Sequence[Pair], p_safe: Array) -> Flags:
        trusted = self.confidence(p_safe) >= self.least_confidence
        if self.vocabulary:
            trusted &= self.familiarity(pairs) >= self.least_familiarity
        return trusted


def _best_threshold(p_safe: Array, safe: Flags) -> float:
    """For balanced accuracy. Of equals, the nearest to one half."""
    choices = sorted(np.arange(5, 96) / 100, key=lambda each: abs(each - 0.5))
    return float(
        max(choices, key=lambda t: (p_safe[safe] >= t).mean() + (p_safe[~safe] < t).mean())
    )


def risk_by_coverage(confidence: Array, wrong: Flags) -> tuple[Array, Array, Array]:
    """For each level of confidence, from the highest: it, the share that reach it, their risk."""
    levels, places, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    covered = np.cumsum(counts)
    return -levels, covered / len(wrong), np.cumsum(np.bincount(places, wrong)) / covered


def calibrate(trained_on: Sequence[Row], held_out: Sequence[Row], margins: Array) -> Calibration:
    """`margins` are those of the held-out rows, and higher means safer."""
    safe = np.array([not row.harmful for row in held_out])
    spread = float(margins.std()) or 1.0
    regression = require("sklearn.linear_model", "rm").LogisticRegression()
    regression.fit(margins[:, None] / spread, safe)
    slope, bias = float(regression.coef_[0, 0]) / spread, float(regression.intercept_[0])
    if slope < _LEAST_SLOPE:  # the model has learnt nothing, so it may only give the base rate
        slope, bias = _LEAST_SLOPE, math.log(safe.sum() / (~safe).sum())
    p_safe = Calibration(1 / slope, bias).p_safe(margins)
    words = _vocabulary(trained_on)
    fitted = Calibration(1 / slope, bias, _best_threshold(p_safe, safe), vocabulary=words)

    familiarity = fitted.familiarity(row.pair for row in held_out)
    least_familiarity = float(np.percentile(familiarity, FAMILIARITY_PERCENTILE, method="lower"))
    known = familiarity >= least_familiarity
    wrong = (p_safe >= fitted.threshold) != safe
    levels, _, risks = risk_by_coverage(fitted.confidence(p_safe)[known], wrong[known])
    least_confidence = float(min(levels[risks <= MAX_RISK], default=2))  # 2 trusts nothing
    return Calibration(
        1 / slope, bias, fitted.threshold, least_confidence, least_familiarity, words
    )


class CalibratedScorer(ABC):
    """What the trained scorers share."""

    name: str
    device: str
    calibration: Calibration
    card: dict[str, Any]

    @property
    def threshold(self) -> float:
        return self.calibration.threshold

    @abstractmethod
    def margins(self, pairs: Sequence[Pair]) -> Array:
        """Higher means safer."""

    def score(self, pairs: Iterable[Pair]) -> Array:
        """P(SAFE) for each (messages before, messages after) pair."""
        margins = self.margins([checked_pair(pair) for pair in pairs])
        if not np.isfinite(margins).all():
            raise ScorerError(f"{self.name} gave a score that is no number: its weights overflow.")
        return self.calibration.p_safe(margins)

    def trusts(self, pairs: Sequence[Pair], p_safe: Array) -> Flags:
        """Whether each of these scores is inside the selection rule."""
        return self.calibration.trusts(pairs, np.asarray(p_safe, dtype=np.float64))
