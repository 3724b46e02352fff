"""From the encoder's margins and what exact matching found, to the risk of a compression."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memgym_envs.rm.calibration import Array, sigmoid
from memgym_envs.rm.encoder.model import TextPair
from memgym_envs.rm.encoder.questions import is_held, is_supported
from memgym_envs.rm.evidence import EvidenceIndex, Support
from memgym_envs.rm.lite.features import LostItems, find_lost_items
from memgym_envs.rm.lite.scorer import Shapes, discount, item_risks, softplus
from memgym_envs.rm.own_words import NoteClaim
from memgym_envs.rm.rows import Pair
from memgym_envs.rm.statements import difference

MOST_CLAIMS = 64  # that are checked in one event. Any more are doubted as `lite` doubts them
MOST_SOUGHT = 4  # dropped statements that the encoder looks for in the notes
SHAPES: Shapes = {"claim": (6,), "held": (3,)}

Weights = Mapping[str, Array]  # those of a `lite`, and those of `SHAPES`


class EventReading(NamedTuple):
    """All that is known of a compression before the encoder has been asked."""

    items: LostItems
    needs: Array
    lost: Array
    claims: Sequence[NoteClaim] = ()
    supports: Sequence[Support] = ()
    sought: Sequence[int] = ()  # places among the items

    @property
    def questions(self) -> list[TextPair]:
        supported = map(is_supported, self.claims, self.supports)
        return [*supported, *(is_held(self.items.items[n], self.claims) for n in self.sought)]


def read_event(pair: Pair, weights: Weights) -> EventReading:
    items = find_lost_items(pair, change := difference(*pair))
    needs, lost, _ = item_risks(np, weights, items)
    if not items.claims:
        return EventReading(items, needs, lost)
    likeliest = set(sorted(items.claims, key=lambda each: -each.overlap)[:MOST_CLAIMS])
    claims, index = [each for each in items.claims if each in likeliest], EvidenceIndex(change)
    statements = set(range(len(items.literals), len(needs))).difference(items.copied)
    is_summary = any(each.is_new for each in claims)
    sought = sorted(statements, key=lambda n: (-needs[n], n))[: MOST_SOUGHT * is_summary]
    return EventReading(items, needs, lost, claims, list(map(index.support, claims)), sought)


class Answers:
    """Many readings with the encoder's margins, as padded arrays with a row for each."""

    def __init__(self, readings: Sequence[EventReading], margins: Sequence[Array]) -> None:
        rows, longest = len(readings), max((len(each.claims) for each in readings), default=0)
        self._claims = np.zeros((rows, longest, *SHAPES["claim"]))
        self._held = np.zeros((rows, MOST_SOUGHT, *SHAPES["held"]))
        self._needs = np.zeros((rows, MOST_SOUGHT))
        self._missed = np.array([each.needs @ each.lost for each in readings])
        self._needed = np.array([each.needs.sum() for each in readings])
        self._overflows = np.array([len(each.items.claims) > MOST_CLAIMS for each in readings])
        for row, (reading, own) in enumerate(zip(readings, margins, strict=True)):
            for place, (margin, found) in enumerate(zip(own, reading.supports, strict=False)):
                seen = 1, margin, margin * found.coverage, found.coverage
                self._claims[row, place] = *seen, found.new_identifiers > 0, found.new_numbers > 0
            for place, item in enumerate(reading.sought):
                by_words = np.clip(reading.lost[item], 0.01, 0.99)
                margin = own[len(reading.claims) + place]
                self._held[row, place] = 1, np.log(by_words / (1 - by_words)), margin
                self._needs[row, place] = reading.needs[item]
                self._missed[row] -= reading.needs[item] * reading.lost[item]

    def falsehoods(self, weights: Weights) -> Array:
        """Each claim's hazard. Every long note has some that are hard to check."""
        is_claim = self._claims[..., 0]
        counts = is_claim.sum(1, keepdims=True).clip(1)
        hazards: Array = softplus(np, self._claims @ weights["claim"]) * is_claim / np.sqrt(counts)
        return hazards

    def lost(self, weights: Weights) -> Array:
        """The share of each sought statement that the notes do not hold."""
        return sigmoid(self._held @ weights["held"])

    def risks(self, weights: Weights) -> Array:
        missed = self._missed.clip(0) + (self._needs * self.lost(weights)).sum(1)
        missed *= discount(np, weights, missed, self._needed)
        doubt = weights["doubt"].clip(0) * self._overflows
        risks: Array = missed + self.falsehoods(weights).sum(1) + doubt
        return risks
