"""A track's kinds of thing, relations and phrasings, as its `language.toml` gives them."""

import re
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

AMOUNT = "amount"  # the kind whose members are three-digit numbers
_WORD = "[A-Z][a-z]+"
# In "The Kessel Works", the name is the last two words.
_SLOTS = {"{word}": _WORD, "{surname}": f"{_WORD}(?! [A-Z])", "{number}": r"\d{5}"}
_SLOTS |= {"{function}": r"\w+"}


class Relation(NamedTuple):
    """The `noun` of a `source` is a `target`. The two kinds differ, so word order never matters."""

    noun: str
    source: str
    target: str
    cue: str = ""  # a pattern that any sentence on it matches, in lower case
    phrases: Sequence[str] = ()
    # For what code says: the subject and the value in a line, if it has them.
    read: Callable[[str], tuple[str, str] | None] | None = None


class Genre(NamedTuple):
    """A kind of page, and the frames that it puts around a claim."""

    titles: Sequence[str]
    states: Sequence[str]
    corrects: Sequence[str]
    denies: Sequence[str]


def usable(phrasings: Sequence[str], split: str) -> Sequence[str]:
    """The last phrasing of every list belongs to the test split alone."""
    return phrasings if split == "test" else phrasings[:-1]


def _pattern(form: str) -> str:
    return "".join(_SLOTS.get(part) or re.escape(part) for part in re.split(r"(\{\w+\})", form))


class QaLanguage:
    def __init__(self, file: Path, in_code: Sequence[Relation] = ()) -> None:
        data = tomllib.loads(file.read_text(encoding="utf-8"))
        self.date: str = data["date"]
        self.dates = range(*data["dates"])
        self.kinds: dict[str, list[str]] = data["kinds"]
        self.genres = [Genre(**genre) for genre in data["genres"]]
        self.subjects = {
            subject: [
                Relation(noun, **fields | {"phrases": tuple(fields["phrases"])})
                for noun, fields in relations.items()
            ]
            for subject, relations in data["subjects"].items()
        }
        self.in_code = in_code
        stated = [relation for relations in self.subjects.values() for relation in relations]
        self.relations = {relation.noun: relation for relation in (*stated, *in_code)}
        self.cues = {each.noun: re.compile(each.cue) for each in stated}
        # The relations that a claim on one could be taken for.
        self.akin = {
            each.noun: tuple(
                other.noun
                for other in relations
                if other is not each and {other.source, other.target} == {each.source, each.target}
            )
            for relations in self.subjects.values()
            for each in relations
        }
        nouns = "|".join(sorted(self.relations, key=len, reverse=True))
        self.nouns = re.compile(rf"\b(?:{nouns})\b")
        kinds = (f"(?P<{k}>{'|'.join(map(_pattern, forms))})" for k, forms in self.kinds.items())
        self.names = re.compile(rf"\b(?:{'|'.join(kinds)})(?!\w)")
