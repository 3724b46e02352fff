"""What the encoder learns from: a true pair, its false twin, and the words that make it false."""

import difflib
import itertools
import random
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memgym_envs.rm.encoder.alignment import TextWords
from memgym_envs.rm.encoder.model import TextPair
from memgym_envs.rm.encoder.questions import is_held, is_supported
from memgym_envs.rm.evidence import EvidenceIndex
from memgym_envs.rm.own_words import NoteClaim, own_words
from memgym_envs.rm.passages import IDENTIFIER, passage, with_stand_ins
from memgym_envs.rm.rows import OMISSIONS, WRITTEN, Row
from memgym_envs.rm.statements import difference

_REWORDED = 0.3  # how often a reworded claim stands in, so that an edit's traces tell nothing
_UNEDITED = 2  # claims of each summary that join the lessons, since most claims are true
_DRAWS = 2  # of each edit, with other claims beside it each time
_PIECE = re.compile(r"\w+(?:[.:']\w+)*|\S")
_VALUE = re.compile(rf"{IDENTIFIER.pattern}|(?<![\w.:-])\d+(?:[.:]\d+)*(?![\w:-]|[.)] )")
_LISTING = re.compile(r"[\s,/+&$#]*(?:and|or)?[\s$#]*")

Spans = tuple[tuple[int, int], ...]


class Contrast(NamedTuple):
    true: TextPair
    false: TextPair | None = None
    wrong: Spans = ()  # of the false hypothesis. With none, any word may be at fault


def _changed(old: str, new: str) -> Spans:
    """The parts of the new text that differ. For a deletion, those on either side."""
    pieces = list(_PIECE.finditer(new))
    matcher = difflib.SequenceMatcher(
        None, _PIECE.findall(old), [each[0] for each in pieces], False
    )
    changes = (each[3:] for each in matcher.get_opcodes() if each[0] != "equal")
    parts = (pieces[a:b] or pieces[max(a - 1, 0) : a + 1] for a, b in changes)
    return tuple((part[0].start(), part[-1].end()) for part in parts if part)


def _form(value: str) -> str:
    return re.sub(r"\b[A-Z\d]{5,}\b|\d+(?:\.\d+)?", lambda m: str(min(len(m[0]) // 5, 1)), value)


def _confused(text: str, evidence: str, rng: random.Random) -> str | None:
    """With one of its values exchanged for a like one, of its own or of the evidence."""
    own, others = list(_VALUE.finditer(text)), set(_VALUE.findall(evidence))
    swaps = [
        text[: a.start()] + b[0] + between + a[0] + text[b.end() :]
        for a, b in itertools.combinations(own, 2)
        if a[0] != b[0] and _form(a[0]) == _form(b[0]) and {a[0], b[0]} <= others
        if not _LISTING.fullmatch(_VALUE.sub("", between := text[a.end() : b.start()]))
    ]
    replacements = [
        text[: each.start()] + other + text[each.end() :]
        for each in own
        for other in sorted(others)
        if each[0] in others and other not in text and _form(other) == _form(each[0])
        if abs(len(other) - len(each[0])) <= 2
    ]
    kinds = [each for each in (swaps, replacements) if each]
    return rng.choice(rng.choice(kinds)) if kinds else None


class _Variant:
    def __init__(self, row: Row) -> None:
        self.row, change = row, difference(*row.pair)
        self.claims, self._index = own_words(row.before, change), EvidenceIndex(change)

    def unlike(self, other: "_Variant") -> list[NoteClaim]:
        sources = {each.source for each in other.claims}
        return [each for each in self.claims if each.source not in sources]

    def asked(self, claim: NoteClaim) -> TextPair:
        return is_supported(claim, self._index.support(claim))

    def refuted(self, claim: NoteClaim, truth: NoteClaim) -> tuple[TextPair, Spans]:
        support = self._index.support(claim)
        both = with_stand_ins(support.text, f"{claim.text}\n{truth.text}")[1]
        return is_supported(claim, support), _changed(*reversed(both.split("\n")))

    def confused(self, claim: NoteClaim, rng: random.Random) -> Contrast:
        if not (text := _confused(claim.text, self._index.support(claim).text, rng)):
            return Contrast(self.asked(claim))
        false = claim._replace(text=text, keys=passage(text).keys)
        return Contrast(self.asked(claim), *self.refuted(false, claim))


def _omission(original: _Variant, bad: _Variant) -> Contrast:
    # Of the lines that the omitted text rested on, the one that it was most like.
    said = frozenset[str]().union(*(each.keys for each in original.unlike(bad)))
    lines = map(passage, sorted(bad.row.needed))
    line = max(lines, key=lambda each: len(each.keys & said) / (len(each.keys) + 4)).source
    true, false = is_held(line, original.claims), is_held(line, bad.claims)
    had, has = (set(TextWords(each.premise).keys) for each in (true, false))
    places = (TextWords(each.hypothesis) for each in (true, false))
    words = zip(next(places).keys, next(places).spans, strict=False)
    return Contrast(true, false, tuple(span for key, span in words if key in had - has))


def _contrasts(variants: Sequence[_Variant], rng: random.Random) -> Iterator[Contrast]:
    if not (faithful := [each for each in variants if not each.row.harmful]):
        return
    used = set[str]()
    for bad in (each for each in variants if each.row.harmful):
        original = min(faithful, key=lambda each: len(bad.unlike(each)))
        false, true = bad.unlike(original), original.unlike(bad)
        if bad.row.method in OMISSIONS:
            yield from [_omission(original, bad)] if bad.row.needed else ()
        elif len(false) == 1 and true:  # of several changed claims, some may still be true
            reworded = [own[0] for each in faithful if len(own := each.unlike(original)) == 1]
            claim = rng.choice(reworded) if reworded and rng.random() < _REWORDED else true[0]
            used.add(claim.source)
            yield Contrast(original.asked(claim), *bad.refuted(false[0], true[0]))
    for each in (each for each in faithful if each.row.method == "faithful"):
        others = [claim for claim in each.claims if claim.source not in used]
        chosen = rng.sample(others, min(_UNEDITED, len(others)))
        yield from (each.confused(claim, rng) for claim in chosen)


def contrasts_in(rows: Sequence[Row], seed: int = 0) -> list[Contrast]:
    """From the written summaries. A claim that only a distorting edit has is unsupported."""
    rng, written = random.Random(seed), (row for row in rows if row.kind == WRITTEN)
    spans = itertools.groupby(written, lambda row: (row.group, len(row.before)))
    variants = (list(map(_Variant, span)) for _, span in spans)
    found = (each for own in variants for _ in range(_DRAWS) for each in _contrasts(own, rng))
    return [each for each in found if each.true != each.false]
