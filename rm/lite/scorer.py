"""The `lite` scorer: tiny networks rate each lost item, and their risks add up."""

import copy
import functools
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from memgym_envs.rm.calibration import Array, CalibratedScorer, Calibration
from memgym_envs.rm.lite.features import FEATURES, LostItems, find_loss
from memgym_envs.rm.lite.network import LEAST_HAZARD, checked_arrays, discount, hazards, shapes
from memgym_envs.rm.rows import Pair
from memgym_envs.utils.journal import write_atomically
from memgym_envs.utils.json_files import FormatError, check_version, read_records

SHIPPED = Path(__file__).with_name("lite.json")
FORMAT, VERSION = "memgym-rm-lite", 2
# The odds of harm grow faster than a hazard above 1. The calibration split chose this figure.
_STEEPENING = 1.5


def _record_in(path: Path) -> Any:
    return next((record for _, record in read_records(path)), None)


@functools.cache
def _shipped_record() -> Any:
    """Every episode of a run loads it, and parsing it costs more than many a step."""
    return _record_in(SHIPPED)


@dataclass
class LiteScorer(CalibratedScorer):
    weights: dict[str, Array]
    calibration: Calibration = field(default_factory=Calibration)
    card: dict[str, Any] = field(default_factory=dict)
    name: str = "lite"
    device: str = "cpu"

    def _margin(self, loss: LostItems) -> float:
        needs, lost, lies = hazards(np, self.weights, loss)
        missed = needs @ lost
        missed *= discount(np, self.weights, missed, needs.sum())
        hazard = LEAST_HAZARD + missed + lies.sum()
        return -math.log(hazard) - _STEEPENING * math.log1p(hazard)

    def margins_of(self, losses: Iterable[LostItems]) -> Array:
        return np.array([self._margin(loss) for loss in losses])

    def margins(self, pairs: Sequence[Pair]) -> Array:
        return self.margins_of(map(find_loss, pairs))

    def save(self, path: Path) -> None:
        head = {"format": FORMAT, "version": VERSION, "card": self.card, "features": FEATURES}
        weights = {name: array.tolist() for name, array in self.weights.items()}
        record = head | {"calibration": asdict(self.calibration), "weights": weights}
        write_atomically(path, json.dumps(record) + "\n")

    @classmethod
    def load(cls, path: Path, name: str) -> "LiteScorer":
        place = str(path)
        record = _shipped_record() if path == SHIPPED else _record_in(path)
        check_version(record, FORMAT, VERSION, place)
        if record["version"] < VERSION:
            raise FormatError(
                f"{place}: {FORMAT} version {record['version']} cannot be read. Train it again "
                "with: memgym rm train ROWS --base lite"
            )
        try:
            if {part: tuple(names) for part, names in record["features"].items()} != FEATURES:
                raise ValueError("the features are not this version's")
            stored = record["weights"]
            expected = shapes({part: len(stored[f"{part}_hidden_bias"]) for part in FEATURES})
            calibration = Calibration.read(record["calibration"])
            card = copy.deepcopy(dict(record["card"]))
            return cls(checked_arrays(stored, expected), calibration, card, name)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise FormatError(f"{place}: the weights are damaged ({error}).") from None
