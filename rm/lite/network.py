"""The arithmetic of `lite`, written once for numpy, which scores, and torch, which trains."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from memgym_envs.memory_spaces.literals import VALUE_SHAPES
from memgym_envs.rm.calibration import Array
from memgym_envs.rm.lite.features import FEATURES, LEXICON, LostItems
from memgym_envs.rm.lite.retention import FATE

LEAST_HAZARD = 1e-4
_DISTORTED = FATE.index("is_distorted")
# Shared among one message's values, any of which the networks may rate at 0 on a strange task.
_LEAST_NEED_OF_VALUES = 0.25
_IS_VALUE = [place for place, name in enumerate(FEATURES["literal"]) if name in VALUE_SHAPES]
_PEERS = FEATURES["literal"].index("holder_size")
_OUTPUTS = {"literal": 1, "statement": 1, "fate": 2}
MEANING = 8  # numbers for each word

Shapes = dict[str, tuple[int, ...]]


def shapes(widths: Mapping[str, int]) -> Shapes:
    found: Shapes = dict.fromkeys(("lexicon", "task_lexicon"), (LEXICON, MEANING))
    found |= {"need_in_lies": (), "credit": ()}
    for part, outputs in _OUTPUTS.items():
        width, inputs = widths[part], len(FEATURES[part]) + 2 * MEANING * (part == "statement")
        found |= {f"{part}_hidden": (inputs, width), f"{part}_hidden_bias": (width,)}
        found |= {f"{part}_output": (width, outputs), f"{part}_output_bias": (outputs,)}
    return found


def checked_arrays(stored: Mapping[str, Any], expected: Shapes) -> dict[str, Array]:
    arrays = {name: np.array(stored[name], dtype=np.float64) for name in expected}
    for name, shape in expected.items():
        if arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} is not {shape} finite numbers")
    return arrays


def _layers(weights: Mapping[str, Any], part: str, inputs: Any) -> Any:
    units = (inputs @ weights[f"{part}_hidden"] + weights[f"{part}_hidden_bias"]).clip(0)
    return units @ weights[f"{part}_output"] + weights[f"{part}_output_bias"]


def _softplus(lib: Any, values: Any) -> Any:
    return lib.logaddexp(values, lib.zeros_like(values))


def _meaning(lexicon: Any, words: Any) -> Any:
    return (lexicon[words] * (words > 0)[..., None]).sum(-2)


def hazards(lib: Any, weights: Mapping[str, Any], loss: LostItems) -> tuple[Any, Any, Any]:
    """For each item, its need and the share of it that was lost, so that no note can raise the
    product. For each traced item, the hazard that the note on it misleads."""
    said = _meaning(weights["lexicon"], loss.words)
    asked = _meaning(weights["task_lexicon"], loss.task_words)
    statements = lib.concatenate([loss.statements, said, said * asked], axis=1)
    parts = _layers(weights, "literal", loss.literals), _layers(weights, "statement", statements)
    needs = lib.concatenate(parts)[:, 0]
    lost, lies = lib.ones_like(needs), needs[:0]
    lost[loss.copied] = 0
    if len(loss.traced):
        kept, twisted = _layers(weights, "fate", loss.fates).T
        lost[loss.traced] = lib.exp(-_softplus(lib, kept))
        twisted = twisted + weights["need_in_lies"] * needs[loss.traced]
        lies = loss.fates[:, _DISTORTED] * _softplus(lib, twisted)
    shares = loss.literals[:, _IS_VALUE].sum(1) * lib.exp(-loss.literals[:, _PEERS])
    least = lib.concatenate([_LEAST_NEED_OF_VALUES * shares, lib.zeros_like(needs[len(shares) :])])
    return _softplus(lib, needs) + least, lost, lies


def discount(lib: Any, weights: Mapping[str, Any], missed: Any, needed: Any) -> Any:
    """Notes that hold much of what looked needed have probably left the rest out with reason."""
    share = (missed + LEAST_HAZARD) / (needed + LEAST_HAZARD)
    return share ** _softplus(lib, weights["credit"])
