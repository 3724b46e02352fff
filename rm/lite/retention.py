"""What became of a dropped statement in the notes: copied, reworded, listed or distorted."""

import functools
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from memgym_envs.memory_spaces.literals import literals
from memgym_envs.rm.statements import Statement, read_statement

OF_RETENTION = (
    *("is_literal", "has_no_terms", "listed", "spoken_of", "together", "size", "words_kept"),
    *("words_added", "terms_missing", "terms_added", "replaced", "invented", "misplaced"),
    *("denial_differs", "likeness", "is_distorted"),
)
RetentionFeatures = tuple[float, ...]
_MOST_HOLDERS = 50  # a word or a term in more notes than this points to none of them
_KEY = re.compile(r"""["']?\b([a-z]\w*)["']?(?::|=(?!=))""")
_DIGITS, _LETTERS = re.compile(r"\d+"), re.compile(r"[^\W\d_]+")


@functools.lru_cache(maxsize=1 << 14)
def _claim(statement: Statement) -> Statement:
    """The keys of data and arguments count as words, which is what a summary makes of them."""
    text = _KEY.sub(lambda key: f" {_DIGITS.sub('', key[1]).replace('_', ' ')} ", statement.text)
    return read_statement(text)._replace(text=statement.text)


@functools.lru_cache(maxsize=1 << 14)
def _form(term: str) -> str:
    """Terms of one form could be taken for each other."""
    return "id" if term.isalnum() and len(term) > 4 else _DIGITS.sub("0", _LETTERS.sub("a", term))


def _misplaced(original: Statement, note: Statement) -> int:
    """How many terms that both have stand beside a new neighbour and in a new order among their
    like. Rewording changes one or the other, and a swap changes both."""
    common = set(original.terms).intersection(note.terms)
    old, new = ([term for term in each.terms if term in common] for each in (original, note))
    if old == new or (len(common) < 4 and original.words != note.words):  # as in a passive
        return 0
    beside = set(map(frozenset, itertools.pairwise(old)))
    moved = {t for pair in itertools.pairwise(new) if frozenset(pair) not in beside for t in pair}
    by_form = zip(sorted(old, key=_form), sorted(new, key=_form), strict=True)
    return sum(was != now and now in moved for was, now in by_form)


def _share(part: int, whole: int, otherwise: float = 0.0) -> float:
    return part / whole if whole else otherwise


class Retention:
    """A copy says only what its original did. Every other note may be a version of a statement."""

    def __init__(self, notes: Sequence[Statement], dropped: Iterable[Statement]) -> None:
        originals = {each.text: each for each in dropped}
        self.copies = {note.text for note in notes if note.text in originals}
        self.copied_terms = {term for text in self.copies for term in originals[text].terms}
        self.copied_terms.update(*map(literals, self.copies))  # the parts of a date are no terms
        own = [note for note in notes if note.text not in originals]
        self.listed = {term for note in own for term in note.terms}
        self._sentences = [claim for claim in map(_claim, own) if not _is_list(claim)]
        self._spoken_of = {term for note in self._sentences for term in note.terms}
        self._known = {term for each in originals.values() for term in each.terms}
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, note in enumerate(self._sentences):
            for part in (*note.terms, *note.words):
                self._holders[part].append(number)

        self._versions: dict[str, tuple[float, int]] = {}
        self._closest = [0.0] * len(self._sentences)
        for text, original in originals.items() if self._sentences else ():
            if text not in self.copies and (found := self._closest_to(_claim(original))):
                self._versions[text] = found
                self._closest[found[1]] = max(self._closest[found[1]], found[0])

    def _closest_to(self, original: Statement) -> tuple[float, int] | None:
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

    def version_of(self, statement: str) -> str:
        """The note that is most like a dropped statement, if any is."""
        return (
            self._sentences[self._versions[statement][1]].text
            if statement in self._versions
            else ""
        )

    def features(self, statement: Statement, literal: str = "") -> RetentionFeatures | None:
        """Of the statement, or of one literal in it. None where the notes have no trace of it."""
        original, version = _claim(statement), self._versions.get(statement.text)
        terms = {literal} if literal else set(original.terms)
        if not (listed := terms & self.listed) and (literal or not version):
            return None
        spread = (
            bool(literal),
            not terms,
            _share(len(listed), len(terms)),
            _share(len(terms & self._spoken_of), len(terms)),
        )
        if not version:
            return (*spread, *[0.0] * (len(OF_RETENTION) - len(spread)))
        note = self._sentences[version[1]]
        added = set(note.terms).difference(original.terms)
        missing = set(original.terms).difference(note.terms)
        distortions = (
            not set(map(_form, added)).isdisjoint(map(_form, missing)),
            bool(missing and added - self._known),
            math.log1p(_misplaced(original, note)),
            bool(note.denials) != bool(original.denials) or note.denials > original.denials,
        )
        is_its_source = version[0] >= self._closest[version[1]] and not literal
        return (
            *spread,
            _share(len(terms - missing), len(terms), 1),
            math.log1p(len(original.terms)),
            _share(len(original.words & note.words), len(original.words), 1),
            _share(len(note.words - original.words), len(note.words)),
            math.log1p(len(missing)),
            math.log1p(len(added)),
            *distortions,
            version[0],
            is_its_source and any(distortions),
        )


def _is_list(note: Statement) -> bool:
    """Terms, with next to nothing said of them."""
    return len(note.terms) > 4 * len(note.words)
