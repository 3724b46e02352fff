"""The short pairs that the encoder is asked about a compression, and those that it learns from."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memgym_envs.rm.encoder.model import HELD, SUPPORTED, TextPair
from memgym_envs.rm.evidence import EvidenceIndex, Support
from memgym_envs.rm.own_words import NoteClaim, own_words
from memgym_envs.rm.passages import passage, with_stand_ins
from memgym_envs.rm.rows import OMISSIONS, WRITTEN, Row
from memgym_envs.rm.statements import difference

_NOTE_CHARACTERS = 280


def is_supported(claim: NoteClaim, support: Support) -> TextPair:
    return TextPair(SUPPORTED, *with_stand_ins(support.text, claim.text))


def is_held(statement: str, claims: Sequence[NoteClaim]) -> TextPair:
    """By the claims that are most like it, in their own order."""
    read, chosen, room = passage(statement), set[NoteClaim](), _NOTE_CHARACTERS
    lacking = set(read.keys)
    while room > 0 and (others := [each for each in claims if each not in chosen]):
        best = max(others, key=lambda c: (len(c.keys & lacking), len(c.keys & read.keys)))
        if chosen and len(best.text) > room:
            break
        chosen.add(best)
        room, lacking = room - len(best.text), lacking - best.keys
    notes = " ".join(each.text.rstrip(".;,") + "." for each in claims if each in chosen)
    return TextPair(HELD, *with_stand_ins(notes, read.text))


class Contrast(NamedTuple):
    """Two pairs that differ in little but their answers."""

    true: TextPair
    false: TextPair
    also_true: TextPair | None = None  # a claim that nobody edited, as most are


class _Variant:
    def __init__(self, row: Row) -> None:
        self.row, change = row, difference(*row.pair)
        self.claims, self._index = own_words(row.before, change), EvidenceIndex(change)

    def unlike(self, other: "_Variant") -> list[NoteClaim]:
        sources = {each.source for each in other.claims}
        return [each for each in self.claims if each.source not in sources]

    def asked(self, claim: NoteClaim) -> TextPair:
        return is_supported(claim, self._index.support(claim))


def _contrasts(
    faithful: Sequence[_Variant], bad: _Variant, rng: random.Random
) -> Iterator[Contrast]:
    original = min(faithful, key=lambda each: len(bad.unlike(each)))
    if bad.row.method in OMISSIONS:
        if needed := sorted(bad.row.needed):
            # Of the lines that the omitted text rested on, the one that it was most like.
            said = frozenset[str]().union(*(each.keys for each in original.unlike(bad)))
            line = max(
                needed, key=lambda t: len((keys := passage(t).keys) & said) / (len(keys) + 4)
            )
            yield Contrast(is_held(line, original.claims), is_held(line, bad.claims))
        return
    false, true = bad.unlike(original), original.unlike(bad)
    if len(false) == 1 and true:  # of several changed claims, some may still be true
        # At times a reworded claim stands in, so that an edit's traces tell nothing.
        reworded = [(each, c) for each in faithful for c in each.unlike(original)]
        reworded = [(each, c) for each, c in reworded if len(each.unlike(original)) == 1]
        variant, claim = (
            rng.choice(reworded) if reworded and rng.random() < 0.3 else (original, true[0])
        )
        others = [each for each in original.claims if each not in true]
        other = original.asked(rng.choice(others)) if others and rng.random() < 0.5 else None
        yield Contrast(variant.asked(claim), bad.asked(false[0]), other)


def contrasts_in(rows: Sequence[Row], seed: int = 0) -> list[Contrast]:
    """From the written summaries. A claim that only a distorting edit has is unsupported."""
    rng, found = random.Random(seed), []
    written = (row for row in rows if row.kind == WRITTEN)
    for _, span in itertools.groupby(written, lambda row: (row.group, len(row.before))):
        variants = list(map(_Variant, span))
        if faithful := [each for each in variants if not each.row.harmful]:
            bad = (each for each in variants if each.row.harmful)
            found += [c for each in bad for c in _contrasts(faithful, each, rng)]
    return [each for each in found if each.true != each.false]
