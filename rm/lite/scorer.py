"""The `lite` scorer: tiny networks rate each lost item, and their risks add up.

The arithmetic is written once, for `lib`: numpy, which scores, or torch, which trains.
"""

import copy
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from memgym_envs.memory_spaces.literals import VALUE_SHAPES
from memgym_envs.rm.calibration import Array, CalibratedScorer, Calibration
from memgym_envs.rm.explanation import Explanation, LostLine, distortions, lost_lines
from memgym_envs.rm.lite.features import FEATURES, LEXICON, LostItems, find_lost_items
from memgym_envs.rm.lite.retention import OF_RETENTION
from memgym_envs.rm.rows import MessageList, Pair, checked_pair
from memgym_envs.utils.journal import write_atomically
from memgym_envs.utils.json_files import FormatError, check_version, read_records

SHIPPED = Path(__file__).with_name("lite.json")
FORMAT, VERSION = "memgym-rm-lite", 3
# The odds of harm grow faster than a total risk above 1. The calibration split chose this figure.
_STEEPENING = 1.5
MIN_RISK = 1e-4
_DISTORTED = OF_RETENTION.index("is_distorted")
_IS_VALUE = [place for place, name in enumerate(FEATURES["literal"]) if name in VALUE_SHAPES]
_PEERS = FEATURES["literal"].index("holder_size")
_OUTPUTS = {"literal": 1, "statement": 1, "fate": 2}
EMBEDDING_SIZE = 8

Shapes = dict[str, tuple[int, ...]]


def shapes(widths: Mapping[str, int]) -> Shapes:
    found: Shapes = dict.fromkeys(("lexicon", "task_lexicon"), (LEXICON, EMBEDDING_SIZE))
    found |= {"need_in_lies": (), "credit": (), "coverage": (2,), "doubt": (), "least_need": ()}
    for part, outputs in _OUTPUTS.items():
        width = widths[part]
        inputs = len(FEATURES[part]) + 2 * EMBEDDING_SIZE * (part == "statement")
        found |= {f"{part}_hidden": (inputs, width), f"{part}_hidden_bias": (width,)}
        found |= {f"{part}_output": (width, outputs), f"{part}_output_bias": (outputs,)}
    return found


def checked_arrays(stored: Mapping[str, Any], expected: Shapes) -> dict[str, Array]:
    arrays = {name: np.array(stored[name], dtype=np.float64) for name in expected}
    for name, shape in expected.items():
        if arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} is not {shape} finite numbers")
    return arrays


def layers(weights: Mapping[str, Any], part: str, inputs: Any) -> Any:
    units = (inputs @ weights[f"{part}_hidden"] + weights[f"{part}_hidden_bias"]).clip(0)
    return units @ weights[f"{part}_output"] + weights[f"{part}_output_bias"]


def softplus(lib: Any, values: Any) -> Any:
    return lib.logaddexp(values, lib.zeros_like(values))


def _embed(lexicon: Any, words: Any) -> Any:
    return (lexicon[words] * (words > 0)[..., None]).sum(-2)


def item_risks(lib: Any, weights: Mapping[str, Any], items: LostItems) -> tuple[Any, Any, Any]:
    """For each item, its need and the share of it that was lost, so that no note can raise the
    product. For each traced item, the risk that the note on it misleads."""
    said = _embed(weights["lexicon"], items.words)
    asked = _embed(weights["task_lexicon"], items.task_words)
    statements = lib.concatenate([items.statements, said, said * asked], axis=1)
    parts = layers(weights, "literal", items.literals), layers(weights, "statement", statements)
    needs = lib.concatenate(parts)[:, 0]
    lost, misleads = lib.ones_like(needs), needs[:0]
    lost[items.copied] = 0
    if len(items.traced):
        kept, distorted = layers(weights, "fate", items.retention).T
        lost[items.traced] = lib.exp(-softplus(lib, kept))
        distorted = distorted + weights["need_in_lies"] * needs[items.traced]
        misleads = items.retention[:, _DISTORTED] * softplus(lib, distorted)
    count, rates = len(items.literals), weights["coverage"].clip(0)
    covered = rates[0] * items.covered[:count] ** 4, rates[1] * items.covered[count:] ** 2
    lost = lost * lib.exp(-lib.concatenate(covered))
    # Shared among one message's values, any of which the networks may rate at 0 on a strange task.
    shares = items.literals[:, _IS_VALUE].sum(1) * lib.exp(-items.literals[:, _PEERS])
    least = lib.concatenate([weights["least_need"] * shares, lib.zeros_like(needs[len(shares) :])])
    return softplus(lib, needs) + least, lost, misleads


def discount(lib: Any, weights: Mapping[str, Any], missed: Any, needed: Any) -> Any:
    """Notes that hold much of what looked needed have probably left the rest out with reason."""
    share = (missed + MIN_RISK) / (needed + MIN_RISK)
    return share ** softplus(lib, weights["credit"])


def missed_risks(lib: Any, weights: Mapping[str, Any], needs: Any, lost: Any) -> Any:
    """Each item's part in the risk of what the notes missed."""
    return needs * lost * discount(lib, weights, (needs * lost).sum(), needs.sum())


def margin_of(lib: Any, risk: Any) -> Any:
    return -lib.log(MIN_RISK + risk) - _STEEPENING * lib.log1p(MIN_RISK + risk)


def explained_losses(pair: Pair, items: LostItems, risks: Array) -> tuple[LostLine, ...]:
    named, count = list(zip(items.items, risks.tolist(), strict=True)), len(items.literals)
    return lost_lines(*pair, dict(named[count:]), dict(named[:count]))


def _upgraded(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """The weights, with zeros for all that version 2 lacked, so that it scores as it did."""
    features = {part: tuple(names) for part, names in record["features"].items()}
    weights = dict(record["weights"])
    if record["version"] == 2:
        rows = dict(zip(features["literal"], weights["literal_hidden"], strict=True))
        unused = [0] * len(weights["literal_hidden_bias"])
        weights |= {"literal_hidden": [rows.pop(name, unused) for name in FEATURES["literal"]]}
        weights |= {"coverage": [0, 0], "doubt": 0, "least_need": 0.25}
        features["literal"] = (*FEATURES["literal"], *rows)
    if features != FEATURES:
        raise ValueError("the features are not this version's")
    return weights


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

    def _risks(self, items: LostItems) -> tuple[float, Array, Array]:
        """In all, of each item's loss, and of each traced item's misleading."""
        needs, lost, misleads = item_risks(np, self.weights, items)
        missed = missed_risks(np, self.weights, needs, lost)
        doubt = self.weights["doubt"].clip(0) * bool(items.claims)
        if not any(each.is_new for each in items.claims):
            doubt = min(doubt, (needs - missed).sum() / 2)  # so that saving a fact always helps
        return float(missed.sum() + misleads.sum() + doubt), missed, misleads

    def explain(self, before: MessageList, after: MessageList) -> Explanation:
        """What was lost and what was distorted, as far as patterns can tell."""
        items = find_lost_items(pair := checked_pair((before, after)))
        risk, missed, misleads = self._risks(items)
        sources = ([items.items[place]] for place in items.traced)
        return Explanation(
            float(self.calibration.p_safe(margin_of(np, risk))),
            explained_losses(pair, items, missed),
            distortions(zip(items.versions, sources, misleads, strict=True)),
            tuple(each.source for each in items.claims),
        )

    def margins_of(self, examples: Iterable[LostItems]) -> Array:
        return np.array([margin_of(np, self._risks(items)[0]) for items in examples])

    def margins(self, pairs: Sequence[Pair]) -> Array:
        return self.margins_of(map(find_lost_items, pairs))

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
        if record["version"] < 2:
            raise FormatError(
                f"{place}: {FORMAT} version {record['version']} cannot be read. Train it again "
                "with: memgym rm train ROWS --base lite"
            )
        try:
            stored = _upgraded(record)
            expected = shapes({part: len(stored[f"{part}_hidden_bias"]) for part in FEATURES})
            calibration = Calibration.read(record["calibration"])
            card = copy.deepcopy(dict(record["card"]))
            return cls(checked_arrays(stored, expected), calibration, card, name)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise FormatError(f"{place}: the weights are damaged ({error}).") from None
