"""From the encoder's margins and what exact matching found, to the risk of a compression."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memgym_envs.rm.calibration import Array, sigmoid
from memgym_envs.rm.encoder.model import TextPair
from memgym_envs.rm.encoder.questions import is_held, is_supported
from memgym_envs.rm.encoder.salience import noted_keys, salience
from memgym_envs.rm.evidence import EvidenceIndex, Support
from memgym_envs.rm.lite.features import LostItems, find_lost_items
from memgym_envs.rm.lite.scorer import Shapes, item_risks, missed_risks, softplus
from memgym_envs.rm.own_words import NoteClaim
from memgym_envs.rm.passages import passage
from memgym_envs.rm.rows import Pair
from memgym_envs.rm.statements import Difference, difference

MOST_CLAIMS = 64  # that are checked in one event. Any more are doubted as `lite` doubts them
MOST_SOUGHT = 4  # dropped statements that the encoder looks for in the notes
SHAPES: Shapes = {"claim": (6,), "omission": (3,), "overlap": (1,)}

Weights = Mapping[str, Array]  # those of a `lite`, of the salience, and of `SHAPES`


class Omissions(NamedTuple):
    """What a new summary in its own words leaves out, as far as matching can tell."""

    shares: Mapping[str, float]  # of what a faithful one would keep, for each key that it lacks
    sought: list[int]  # the places of the most salient items


class EventReading(NamedTuple):
    """All that is known of a compression before the encoder has been asked."""

    items: LostItems
    missed: Array  # each item's risk, by `lite`'s networks
    claims: Sequence[NoteClaim] = ()
    supports: Sequence[Support] = ()
    omissions: Omissions | None = None

    @property
    def questions(self) -> list[TextPair]:
        sought = [self.items.items[n] for n in self.omissions.sought] if self.omissions else []
        supported = map(is_supported, self.claims, self.supports)
        return [*supported, *(is_held(each, self.items.claims) for each in sought)]


def item_shares(items: LostItems, shares: Mapping[str, float]) -> dict[int, float]:
    """By its place, how much of these keys' shares each statement that was not copied has."""
    found = {}
    for place in sorted(set(range(len(items.literals), len(items.items))).difference(items.copied)):
        keys = sorted(passage(items.items[place]).keys)
        found[place] = (
            np.array([shares.get(key, 0) for key in keys]) / np.sqrt(len(keys) + 4)
        ).sum()
    return found


def _omissions(change: Difference, items: LostItems, weights: Weights) -> Omissions:
    shares, noted = salience(change, weights), noted_keys(change)
    worth = item_shares(items, shares)
    sought = sorted(worth, key=lambda place: -worth[place])[:MOST_SOUGHT]
    return Omissions({key: each for key, each in shares.items() if key not in noted}, sought)


def read_event(pair: Pair, weights: Weights) -> EventReading:
    items = find_lost_items(pair, change := difference(*pair))
    missed = missed_risks(np, weights, *item_risks(np, weights, items)[:2])
    if not items.claims:
        return EventReading(items, missed)
    claims, index = items.claims[:MOST_CLAIMS], EvidenceIndex(change)
    is_summary = any(each.is_new for each in claims)
    omissions = _omissions(change, items, weights) if is_summary else None
    return EventReading(items, missed, claims, list(map(index.support, claims)), omissions)


class Hazards(NamedTuple):
    """With a row for each reading."""

    falsehoods: Array  # of each claim
    omissions: Array  # of a summary's having left out something that matters
    discounts: Array  # on `lite`'s risks, much of which the hazard of omission has counted
    total: Array


class Answers:
    """Many readings with the encoder's margins, as padded arrays with a row for each."""

    def __init__(self, readings: Sequence[EventReading], margins: Sequence[Array]) -> None:
        rows, longest = len(readings), max((len(each.claims) for each in readings), default=0)
        self._claims = np.zeros((rows, longest, *SHAPES["claim"]))
        self._omissions = np.zeros((rows, *SHAPES["omission"]))
        self._missed = np.array([each.missed.sum() for each in readings])
        self._overflows = np.array([len(each.items.claims) > MOST_CLAIMS for each in readings])
        for row, (reading, own) in enumerate(zip(readings, margins, strict=True)):
            for place, (margin, found) in enumerate(zip(own, reading.supports, strict=False)):
                seen = 1, margin, margin * found.coverage, found.coverage
                self._claims[row, place] = *seen, found.new_identifiers > 0, found.new_numbers > 0
            if reading.omissions:
                unheld = sigmoid(-own[len(reading.claims) :]).sum() / MOST_SOUGHT
                self._omissions[row] = 1, sum(reading.omissions.shares.values()), unheld

    def hazards(self, weights: Weights) -> Hazards:
        is_claim, is_summary = self._claims[..., 0], self._omissions[:, 0]
        counts = is_claim.sum(1, keepdims=True).clip(
            1
        )  # a long note has some that are hard to check
        falsehoods = softplus(np, self._claims @ weights["claim"]) * is_claim / np.sqrt(counts)
        omissions = softplus(np, self._omissions @ weights["omission"]) * is_summary
        discounts = np.where(is_summary, sigmoid(weights["overlap"]), 1)
        doubt = weights["doubt"].clip(0) * self._overflows
        total = self._missed * discounts + omissions + falsehoods.sum(1) + doubt
        return Hazards(falsehoods, omissions, discounts, total)
