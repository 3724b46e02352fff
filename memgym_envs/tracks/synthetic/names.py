"""Invented names. None occurs in both splits."""

import functools
import itertools
import random
import zlib
from collections.abc import Sequence
from typing import TypeVar

from memgym_envs.tracks.synthetic.language import AMOUNT, QaLanguage

_Item = TypeVar("_Item")
_STARTS = (
    "Bal Bren Cal Cor Dal Dor Dru Eld Fal Fen Gar Gil Hal Hev Ish Jor Kel Kor Lan Lor Mal Mer Nal "
    "Nor Orl Pel Pra Quen Ral Ros Sel Sor Tal Tor Ulm Val Ven Wen Yar Zel"
)
_MIDDLES = "a e i o u an en in on or ar er el al il is as os et ith ia em um"
_ENDS = (
    "by ca dan dor fen gar ham ka lin lo mar mir na nor ra ric ros sa sen ta ton va vik wen wick za"
)


def pick(items: Sequence[_Item], rng: random.Random) -> _Item:
    """`rng.choice`, in a third of the time."""
    return items[int(rng.random() * len(items))]


def _split_of(name: str) -> str:
    return "test" if zlib.crc32(name.encode(errors="replace")) % 4 == 0 else "train"


@functools.cache
def _words(split: str) -> list[str]:
    parts = itertools.product(_STARTS.split(), _MIDDLES.split(), _ENDS.split())
    return [word for word in map("".join, parts) if _split_of(word) == split]


@functools.cache
def _numbers(split: str) -> list[str]:
    """The last three digits decide the split, so a look-alike stays in it."""
    ends = [end for number in range(1000) if _split_of(end := f"{number:03}") == split]
    return [f"{start}{end}" for start in range(10, 100) for end in ends]


class Names:
    """Gives each name once. Functions are real, so those come from a list and repeat."""

    def __init__(
        self, language: QaLanguage, split: str, rng: random.Random, functions: Sequence[str]
    ) -> None:
        self._kinds, self._rng, self._functions = language.kinds, rng, functions
        self._words, self._numbers = _words(split), _numbers(split)
        self._used: set[str] = set()

    def fresh(self, kind: str) -> str:
        rng = self._rng
        if kind == AMOUNT:
            return str(rng.randrange(101, 1000))
        if kind == "function":
            return pick(self._functions, rng)
        while True:
            form = pick(self._kinds[kind], rng)
            if "{number}" in form:
                name = form.format(number=pick(self._numbers, rng))
            else:
                name = form.format(word=pick(self._words, rng), surname=pick(self._words, rng))
            if self._take(name):
                return name

    def like(self, name: str, kind: str) -> str:
        """A name that shares a word with this one, or all but its first digits."""
        for _ in range(8):
            other = self.fresh(kind)
            self._used.remove(other)
            if name[-1].isdigit():
                other = other[:-3] + name[-3:]
            else:
                ours, theirs = name.split(), other.split()
                other = " ".join(self._rng.choice([[ours[0], theirs[1]], [theirs[0], ours[1]]]))
            if self._take(other):
                return other
        return self.fresh(kind)

    def _take(self, name: str) -> bool:
        is_new = name not in self._used
        self._used.add(name)
        return is_new
