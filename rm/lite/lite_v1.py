"""Scoring with lite weights of version 1, which rate lost literals and lines and read no notes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.calibration import Array, CalibratedScorer, Calibration
from memgym_envs.rm.lite.network import checked_arrays
from memgym_envs.rm.lite.relevance import (
    ASSISTANT,
    CALL,
    OF_LITERAL,
    OF_MESSAGE,
    ONE_HOT,
    TOOL,
    USER,
    Relevance,
    analysed,
)
from memgym_envs.rm.rows import Messages, Pair

FEATURES = (*OF_LITERAL, *OF_MESSAGE)
_QUOTE_LENGTH = 12
_MOST_COMPARISONS = 20_000


class Loss(NamedTuple):
    """Each item is a literal or some lines of one message. `shares` is how much of it went."""

    features: list[tuple[float, ...]]
    shares: list[float]
    by_commands: bool  # an agent at a shell, not one in a dialogue


def _unquoted(lines: frozenset[str], notes: set[str]) -> frozenset[str]:
    """The lines that no note quotes, whole or in part. Large texts are not searched."""
    if not 0 < len(lines) * len(notes) <= _MOST_COMPARISONS:
        return lines
    return frozenset(
        line
        for line in lines
        if len(line) < _QUOTE_LENGTH
        or not any(line in note or (note in line and 4 * len(note) > len(line)) for note in notes)
    )


def find_loss(before: Messages, after: Messages) -> Loss:
    old, new = ([text_of(message) for message in side] for side in (before, after))
    kept = set(new)
    gone = [index for index, text in enumerate(old) if text not in kept]
    if not gone:
        return Loss([], [], by_commands=False)
    talk = Relevance(before, [analysed(text) for text in old])
    loss = Loss([], [], talk.by_commands)
    remaining = [analysed(text) for text in kept]
    lost = set[str]().union(*(talk.texts[index].names for index in gone))
    lost = lost.difference(*(text.names for text in remaining))
    kept_lines = set[str]().union(*(text.lines for text in remaining))

    # What was written to stand in for the loss: files, a summary, a recall.
    unchanged = set(old)
    notes = {
        line
        for text in new
        if text not in unchanged or text.startswith("[memory file ")
        for line in analysed(text).lines
        if len(line) >= _QUOTE_LENGTH
    }

    holders: dict[str, list[int]] = {}
    about = {index: talk.about_message(index) for index in gone}
    for index in gone:
        text, voice = talk.texts[index], talk.voices[index]
        for name in text.shapes:
            if name in lost:
                holders.setdefault(name, []).append(index)
        if text.lines <= kept_lines:
            continue
        # A line that names what the task or a call names is rated apart from the rest.
        cues = [name for name in text.names if name in talk.wanted and not name.isdigit()][:8]
        named = frozenset(line for cue in cues for line in text.lines if cue in line)
        voices = [voice == each for each in (USER, ASSISTANT, CALL, TOOL)]
        for is_named, lines in ((True, named), (False, text.lines - named)):
            if missing := _unquoted(lines - kept_lines, notes):
                own = (*voices, 0, is_named, math.log1p(len(lines)), 0, 0, 0, 0)
                loss.features.append((*ONE_HOT["text"], *own, *about[index]))
                loss.shares.append(len(missing) / len(lines))
    for name, indices in holders.items():
        loss.features.append((*talk.about_literal(name, indices), *about[indices[-1]]))
        loss.shares.append(1.0)
    return loss


class LiteV1(CalibratedScorer):
    device = "cpu"

    def __init__(self, record: dict[str, Any], name: str) -> None:
        if tuple(record["features"]) != FEATURES:
            raise ValueError("the features are not this version's")
        width = len(record["hidden_bias"])
        shapes = {"hidden": (len(FEATURES), width), "hidden_bias": (width,), "output": (width,)}
        self._weights = checked_arrays(record, shapes | {"output_bias": (), "calibration": (2, 2)})
        self.name, self.card, self.calibration = name, record.get("card", {}), Calibration()

    def _margin(self, loss: Loss) -> float:
        weights, risk = self._weights, 1e-6
        if loss.features:
            units = np.array(loss.features) @ weights["hidden"] + weights["hidden_bias"]
            needs = np.maximum(units, 0) @ weights["output"] + weights["output_bias"]
            risk += np.logaddexp(0, needs) @ np.array(loss.shares)
        slope, intercept = weights["calibration"][int(loss.by_commands)]
        return -float(slope * np.log(risk) + intercept)

    def margins(self, pairs: Sequence[Pair]) -> Array:
        return np.array([self._margin(find_loss(*pair)) for pair in pairs])
