"""The `lite` scorer: a tiny network rates each lost item, and their risks add up."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memgym_envs.memory_spaces.durable import write_atomically
from memgym_envs.memory_spaces.records import FormatError, check_version, read_records
from memgym_envs.rm.features import FEATURES, Loss, Pair, find_loss

SHIPPED = Path(__file__).with_name("lite.json")
FORMAT, VERSION = "memgym-rm-lite", 1
_ARRAYS = ("hidden", "hidden_bias", "output", "output_bias", "calibration")

Array = NDArray[np.float64]


@dataclass
class Lite:
    hidden: Array
    hidden_bias: Array
    output: Array
    output_bias: Array
    # Slope and intercept, from the log of the risk to the log-odds of harm: dialogues, then shells
    calibration: Array
    card: dict[str, Any] = field(default_factory=dict)
    name: str = "lite"
    device: str = "cpu"

    def log_risk(self, loss: Loss) -> float:
        """The log of the summed hazards that the lost items are needed."""
        total = 1e-6
        if loss.items:
            units = np.maximum(np.array(loss.features) @ self.hidden + self.hidden_bias, 0)
            total += np.logaddexp(0, units @ self.output + self.output_bias) @ np.array(loss.shares)
        return float(np.log(total))

    def p_safe(self, log_risk: float, by_commands: bool) -> float:
        slope, intercept = self.calibration[int(by_commands)]
        return float(1 / (1 + np.exp(slope * log_risk + intercept)))

    def score(self, pairs: Iterable[Pair]) -> Array:
        """P(SAFE) for each (messages before, messages after) pair."""
        losses = (find_loss(*_checked(pair)) for pair in pairs)
        return np.array([self.p_safe(self.log_risk(loss), loss.by_commands) for loss in losses])

    def save(self, path: Path) -> None:
        head = {"format": FORMAT, "version": VERSION, "card": self.card, "features": FEATURES}
        arrays = {name: getattr(self, name).round(5).tolist() for name in _ARRAYS}
        write_atomically(path, json.dumps(head | arrays) + "\n")

    @classmethod
    def load(cls, path: Path, name: str) -> "Lite":
        place = str(path)
        record: Any = next((record for _, record in read_records(path)), None)
        check_version(record, FORMAT, VERSION, place)
        try:
            if tuple(record["features"]) != FEATURES:
                raise ValueError("the features are not this version's")
            arrays = [np.array(record[key], dtype=np.float64) for key in _ARRAYS]
            width = len(arrays[1])
            shapes = [(len(FEATURES), width), (width,), (width,), (), (2, 2)]
            for key, array, shape in zip(_ARRAYS, arrays, shapes, strict=True):
                if array.shape != shape or not np.isfinite(array).all():
                    raise ValueError(f"{key} is not {shape} finite numbers")
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(f"{place}: the weights are damaged ({error}).") from None
        weights = dict(zip(_ARRAYS, arrays, strict=True))
        return cls(**weights, card=record.get("card", {}), name=name, device="cpu")


def _checked(pair: Any) -> Pair:
    sides = pair if isinstance(pair, list | tuple) else ()
    if len(sides) != 2 or not all(
        isinstance(side, list | tuple) and all(isinstance(m, dict | Mapping) for m in side)
        for side in sides
    ):
        raise TypeError(
            "score() takes a list of (messages_before, messages_after) pairs, each side a list "
            "of message dicts. For one pair, write score([(before, after)])."
        )
    return sides[0], sides[1]
