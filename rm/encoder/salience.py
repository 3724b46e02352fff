"""Which of a span's words and values a faithful summary would keep."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memgym_envs.rm.calibration import Array, sigmoid
from memgym_envs.rm.evidence import SPEAKERS, speakers
from memgym_envs.rm.lite.scorer import Shapes, layers
from memgym_envs.rm.passages import IDENTIFIER, is_worded, passage, passages_of
from memgym_envs.rm.rows import Pair
from memgym_envs.rm.statements import Difference, difference
from memgym_envs.utils.imports import require

_FEATURES, _WIDTH = 27, 24
SHAPES: Shapes = {
    "salience_hidden": (_FEATURES, _WIDTH),
    "salience_hidden_bias": (_WIDTH,),
    "salience_output": (_WIDTH, 1),
    "salience_output_bias": (1,),
}
_FOCUS = 1.5  # a power of each chance, which the calibration split chose
_EPOCHS = 8


class _Mention(NamedTuple):
    position: float  # of its message in the span, up to 1
    speaker: str
    passages: int  # of that message that have the key
    message_size: int
    passage_size: int
    depth: float  # how far down the message it first stands


def _key_features(change: Difference) -> tuple[list[str], Array]:
    """Of each key that went. None tells what the word is, so that they hold in any domain."""
    messages, said_by = list(map(passages_of, change.texts)), list(speakers(change.messages))
    mentions, gone = dict[str, list[_Mention]](), set(change.gone)
    for number, place in enumerate(change.gone, 1):
        own = messages[place]
        for key, (first, *others) in own.holders.items():
            sizes = 1 + len(others), len(own.holders), len(own.passages[first].keys)
            mention = _Mention(
                number / len(gone), said_by[place], *sizes, first / len(own.passages)
            )
            mentions.setdefault(key, []).append(mention)
    in_sight = {speaker: set[str]() for speaker in SPEAKERS}
    for place in set(range(len(messages))) - gone:
        in_sight[said_by[place]].update(messages[place].holders)
    latest = messages[-1].holders if messages else {}
    cues = [passages_of(change.task).holders, latest, *in_sight.values()]

    def features(key: str) -> tuple[float, ...]:
        positions, by, counts, *sizes, depths = zip(*mentions[key], strict=True)
        times = [by.count(speaker) for speaker in SPEAKERS[:3]]
        return (
            *(
                key.isalpha(),
                key[0].isdigit(),
                bool(IDENTIFIER.fullmatch(key)),
                min(len(key) / 6, 1),
            ),
            *(*map(math.log1p, times), *map(bool, times), math.log(sum(counts))),
            *(positions[0], positions[-1], positions[0] * len(gone) < 1.5),
            *((1 - positions[-1]) * len(gone) < 1.5, *(by[0] == each for each in SPEAKERS[:2])),
            *(*(math.log(min(each)) / 3 for each in sizes), min(depths)),
            *(key in each for each in cues),
            math.log(len(mentions)) / 3,
        )

    keys = sorted(mentions)
    return keys, np.array(list(map(features, keys)), float).reshape(-1, _FEATURES)


def salience(change: Difference, weights: Mapping[str, Array]) -> dict[str, float]:
    """Each key's share of what a faithful summary would keep."""
    keys, features = _key_features(change)
    chances = sigmoid(layers(weights, "salience", features)[:, 0]) ** _FOCUS
    return dict(zip(keys, (chances / (chances.sum() or 1)).tolist(), strict=True))


def noted_keys(change: Difference) -> frozenset[str]:
    return frozenset[str]().union(
        *filter(is_worded, (passage(e.text).keys for e in change.noted()))
    )


def fit_salience(faithful: Sequence[Pair], seed: int) -> dict[str, Array]:
    features, kept = [], []
    for change in (difference(*pair) for pair in faithful):
        keys, own = _key_features(change)
        noted = noted_keys(change)
        features.append(own)
        kept += [key in noted for key in keys]
    options = {"batch_size": min(512, len(kept)), "learning_rate_init": 0.004, "random_state": seed}
    network = require("sklearn.neural_network", "rm").MLPClassifier(_WIDTH, **options)
    for _ in range(_EPOCHS):
        network.partial_fit(np.concatenate(features), kept, classes=[False, True])
    fitted = (
        each for pair in zip(network.coefs_, network.intercepts_, strict=True) for each in pair
    )
    return {name: each.round(3) for name, each in zip(SHAPES, fitted, strict=True)}
