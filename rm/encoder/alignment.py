"""What exact matching knows of each word in a pair of texts, as numbers for the encoder to read.

A small model is slow to learn which value goes with which name. Here a word is set beside its
own occurrences in the premise, and beside the rival whose neighbours are most like its own.
"""

import re
from typing import NamedTuple

import numpy as np

from memgym_envs.rm.calibration import Array
from memgym_envs.rm.passages import stem
from memgym_envs.rm.statements import DENIAL

# Stored weights depend on these.
MARKS = (
    *("word_matched", "word_unmatched", "value_matched", "value_unmatched", "is_name", "denies"),
    *("fit", "fit_in_order", "rival", "rival_in_order", "rival_leads", "denial_differs"),
)
_WORD = re.compile(
    r"\b[A-Z]\d\b|\d+(?:[.:]\d+)*|\b[A-Za-z]{1,6}n't|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+"
)
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split())}
_DIRECTIONS = frozenset(("from", "to", "before", "after", "than", "by"))
_BREAK = re.compile(r"[,;(]|\.\s|\b(?:and|but)\b")
_BREAK_WIDTH, _REACH, _DENIAL_REACH = 2, 2.0, 2  # in words
WORD, NUMBER, STAND_IN, TIME = range(4)


class TextWords:
    """Without the commonest ones."""

    def __init__(self, text: str) -> None:
        self.spans, self.keys = list[tuple[int, int]](), list[str]()
        kinds, places, denials, names, place, end = [], [], [], [], 0, 0
        for match in _WORD.finditer(text):
            word, lower = match[0], match[0].lower()
            kind, denies = _kind(_DIGITS.get(lower, word)), bool(DENIAL.search(word))
            key = _DIGITS.get(lower, word).lstrip("0").removesuffix(":00") or "0"
            key = (
                key if kind else "not" if denies else lower if lower in _DIRECTIONS else stem(word)
            )
            if not key:
                continue
            place += 1 + _BREAK_WIDTH * bool(_BREAK.search(text, end, match.start()))
            self.spans.append(match.span())
            self.keys.append(key)
            kinds.append(kind)
            places.append(place)
            denials.append(denies)
            names.append(not kind and word[0].isupper() and match.start() > 0)
            end = match.end()
        self.kinds, self.denies, self.is_name = np.array(kinds), np.array(denials), np.array(names)
        behind = np.subtract.outer(places, places)
        self.left = np.exp(-(np.abs(behind) - 1) / _REACH) * (behind > 0)
        self.is_denied = ((behind > 0) & (behind <= _DENIAL_REACH)) @ self.denies > 0


def _kind(word: str) -> int:
    if word[0].isdigit():
        return TIME if ":" in word else NUMBER
    return STAND_IN if word[-1].isdigit() else WORD


class MarkedText(NamedTuple):
    spans: list[tuple[int, int]]
    marks: Array  # a row for each span


def _marked(
    own: TextWords, other: TextWords, same: Array, fit: Array, ordered: Array
) -> MarkedText:
    """The matrices have a row for each of its own words, and a column for each of the other's."""
    matched, is_value = same.any(1), own.kinds > 0
    rivals = np.equal.outer(own.kinds, other.kinds) * (1 - same)
    own_fit, rival = (fit * same).max(1), (fit * rivals).max(1)
    is_denied_there = other.is_denied[((fit + 1) * same).argmax(1)]
    columns = (
        *(matched & ~is_value, ~matched & ~is_value, matched & is_value, ~matched & is_value),
        *(own.is_name, own.denies, own_fit, (ordered * same).max(1)),
        *(rival, (ordered * rivals).max(1), (rival - own_fit).clip(0) * is_value),
        matched & (own.is_denied != is_denied_there),
    )
    return MarkedText(own.spans, np.stack(columns, 1))


def align(premise: str, hypothesis: str) -> tuple[MarkedText, MarkedText]:
    source, claim = TextWords(premise), TextWords(hypothesis)
    if not (source.keys and claim.keys):
        return (empty := MarkedText([], np.zeros((0, len(MARKS))))), empty
    same = np.equal.outer(np.array(claim.keys), np.array(source.keys)).astype(float)
    cues = same / np.sqrt(same.sum(1, keepdims=True).clip(1))
    fit = np.tanh((claim.left + claim.left.T) @ cues @ (source.left + source.left.T))
    ordered = np.tanh(claim.left @ cues @ source.left.T + claim.left.T @ cues @ source.left)
    of_claim = _marked(claim, source, same, fit, ordered)
    return _marked(source, claim, same.T, fit.T, ordered.T), of_claim
