"""What became of a dropped statement in the notes: copied, reworded, listed or distorted."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from memgym_envs.rm.statements import Statement

FATE = (
    *("is_literal", "has_no_terms", "listed", "spoken_of", "together", "neighbours_kept"),
    *("words_kept", "words_added", "terms_added", "invented", "denial_differs", "is_mutual"),
)
Fate = tuple[float, ...]
_MOST_HOLDERS = 50  # a word or a term in more notes than this points to none of them


def _neighbours(statement: Statement) -> set[frozenset[str]]:
    return set(map(frozenset, itertools.pairwise(statement.terms)))


def _share(part: int, whole: int, otherwise: float = 0.0) -> float:
    return part / whole if whole else otherwise


class Notes:
    """A copy says only what its original did. Every other note may be a version of a statement."""

    def __init__(self, notes: Sequence[Statement], dropped: Iterable[Statement]) -> None:
        originals = {each.text: each for each in dropped}
        self.copies = {note.text for note in notes if note.text in originals}
        self.copied_terms = {term for text in self.copies for term in originals[text].terms}
        self._own = [note for note in notes if note.text not in originals]
        self.listed = {term for note in self._own for term in note.terms}
        self._sentences = [note for note in self._own if not note.is_bare]
        self._spoken_of = {term for note in self._sentences for term in note.terms}
        self._neighbours = set[frozenset[str]]().union(*map(_neighbours, self._sentences))
        self._known = {term for each in originals.values() for term in each.terms}
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, note in enumerate(self._sentences):
            for part in (*note.terms, *note.words):
                self._holders[part].append(number)

        self._versions: dict[str, tuple[float, int]] = {}
        self._closest = [0.0] * len(self._sentences)
        for text, original in originals.items() if self._sentences else ():
            if text not in self.copies and (found := self._version_of(original)):
                self._versions[text] = found
                self._closest[found[1]] = max(self._closest[found[1]], found[0])

    def _version_of(self, original: Statement) -> tuple[float, int] | None:
        """The note most like it, with that likeness. It shares a term, or a third of the words."""
        terms, words = (
            Counter(
                number
                for part in parts
                if len(holders := self._holders.get(part, ())) <= _MOST_HOLDERS
                for number in holders
            )
            for parts in (original.terms, original.words)
        )
        least = max(2, len(original.words) / 3)
        size = 2 * len(original.terms) + len(original.words)

        def likeness(number: int) -> float:
            note = self._sentences[number]
            own = 2 * len(note.terms) + len(note.words)
            return 2 * (2 * terms[number] + words[number]) / (size + own)

        candidates = {*terms, *(number for number, count in words.items() if count >= least)}
        return max(((likeness(number), number) for number in candidates), default=None)

    def fate(self, original: Statement, literal: str = "") -> Fate | None:
        """Of the statement, or of one literal in it. None where the notes have no trace of it."""
        terms = {literal} if literal else set(original.terms)
        version = self._versions.get(original.text)
        if not (listed := terms & self.listed) and (literal or not version):
            return None
        pairs = {pair for pair in _neighbours(original) if pair & terms}
        spread = (
            bool(literal),
            not terms,
            _share(len(listed), len(terms)),
            _share(len(terms & self._spoken_of), len(terms)),
        )
        if not version:
            return (*spread, *[0.0] * (len(FATE) - len(spread)))
        note = self._sentences[version[1]]
        added = set(note.terms).difference(original.terms)
        return (
            *spread,
            _share(len(terms.intersection(note.terms)), len(terms), 1),
            _share(len(pairs & self._neighbours), len(pairs), 1),
            _share(len(original.words & note.words), len(original.words), 1),
            _share(len(note.words - original.words), len(note.words)),
            _share(len(added), len(note.terms)),
            bool(added - self._known) and not terms.issubset(note.terms),
            bool(note.denials) != bool(original.denials) or note.denials > original.denials,
            version[0] >= self._closest[version[1]] and not literal,
        )
