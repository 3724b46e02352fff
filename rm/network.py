"""The arithmetic of `lite`, written once for numpy, which scores, and torch, which trains."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from memgym_envs.rm.calibration import Array
from memgym_envs.rm.fates import FATE
from memgym_envs.rm.features import FEATURES, LEXICON

LEAST_HAZARD = 1e-4
_MUTUAL = FATE.index("is_mutual")
_OUTPUTS = {"literal": 1, "statement": 1, "fate": 2}

Shapes = dict[str, tuple[int, ...]]


def shapes(widths: Mapping[str, int]) -> Shapes:
    found: Shapes = {"lexicon": (LEXICON,), "need_in_lies": ()}
    for part, outputs in _OUTPUTS.items():
        width = widths[part]
        found |= {f"{part}_hidden": (len(FEATURES[part]), width), f"{part}_hidden_bias": (width,)}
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


def hazards(
    lib: Any,
    weights: Mapping[str, Any],
    literals: Any,
    statements: Any,
    words: Any,
    traced: Any,
    fates: Any,
) -> tuple[Any, Any]:
    """For each item, that it is missed. For each traced one, that a note on it misleads.

    The first is the item's need times the share of it that was lost, so no note can raise it.
    """

    def softplus(values: Any) -> Any:
        return lib.logaddexp(values, lib.zeros_like(values))

    wording = (weights["lexicon"][words] * (words > 0)).sum(1)
    of_statements = _layers(weights, "statement", statements)[:, 0] + wording
    needs = lib.concatenate([_layers(weights, "literal", literals)[:, 0], of_statements])
    lost = lib.ones_like(needs)
    if not len(traced):
        return softplus(needs), lost[:0]
    kept, twisted = _layers(weights, "fate", fates).T
    lost[traced] = lib.exp(-softplus(kept))
    lies = fates[:, _MUTUAL] * softplus(twisted + weights["need_in_lies"] * needs[traced])
    return softplus(needs) * lost, lies
