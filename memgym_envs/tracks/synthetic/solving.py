"""Answering a question from a task's own sentences, as the verifier must do many times a task.

A sentence is read by its names, its cue words and its date, in any order, and never by matching
the phrasings that wrote it.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from memgym_envs.tracks.synthetic.language import AMOUNT, QaLanguage, Relation

_SENTENCE_END = re.compile(r"(?<=[.?!;|])\s+")
_MARKS = re.compile(r"\[[^]]*\]|\bsteps? \d+(?:-\d+)?")
_DATE = re.compile(r"\b[Dd]ay (\d{1,3})\b|\b(\d{4})\b")
_AMOUNT = re.compile(r"\b\d{3}\b")
_DENIAL = re.compile(
    r"\b(?:not?\b|never|false|wrong|untrue|myth|hoax|rumou?r|den(?:y|ie)|reject|refut|disprov"
    r"|mistaken|unfounded|baseless|ruled out|turned down|dismiss|retract|withdr[ae]w)|n't\b"
)


class HopChain(NamedTuple):
    start: str
    relations: tuple[Relation, ...]


class Reading(NamedTuple):
    subject: str
    value: str
    date: int  # 0 where the sentence has none
    denied: bool
    sentence: str


def read_question(language: QaLanguage, question: str) -> list[HopChain]:
    """One chain for each line that has a name. Several chains ask for a sum."""
    chains = []
    for line in question.splitlines():
        if name := language.names.search(line):
            before = language.nouns.findall(line, 0, name.start())
            nouns = [*reversed(before), *language.nouns.findall(line, name.end())]
            if nouns:
                chains.append(HopChain(name[0], tuple(language.relations[noun] for noun in nouns)))
    return chains


@functools.lru_cache(maxsize=1 << 13)  # the verifier reads the same pages in many ways
def read_sentence(language: QaLanguage, relation: Relation, sentence: str) -> Reading | None:
    """What the sentence says on this relation, if anything."""
    if relation.read:
        found = relation.read(sentence)
        return found and Reading(*found, 0, False, sentence.strip())
    cue = language.cues[relation.noun]
    if not cue.search(sentence.lower()):
        return None
    bare = _MARKS.sub(" ", sentence)
    names = {name[0]: name.lastgroup for name in language.names.finditer(bare)}
    words = language.names.sub(" ", bare)
    names |= dict.fromkeys(_AMOUNT.findall(_DATE.sub(" ", words)), AMOUNT)
    subjects, values = (
        [name for name, found in names.items() if found == kind]
        for kind in (relation.source, relation.target)
    )
    if len(subjects) != 1 or len(values) != 1 or not cue.search(words.lower()):
        return None
    date = max((int(day or year) for day, year in _DATE.findall(words)), default=0)
    return Reading(
        subjects[0], values[0], date, bool(_DENIAL.search(words.lower())), sentence.strip()
    )


def _lines_with(needle: str, text: str) -> Iterator[str]:
    end = 0
    while (at := text.find(needle, end)) >= 0:
        end = text.find("\n", at) % (len(text) + 1)
        yield text[text.rfind("\n", 0, at) + 1 : end]


def readings(
    language: QaLanguage, relation: Relation, text: str, subject: str = ""
) -> list[Reading]:
    """Everything that the text says on a relation, in order, or only on one subject."""
    lines = _lines_with(subject.removesuffix("()"), text) if subject else text.split("\n")
    if relation.read:
        lines = (line for line in lines if "def " in line)
    else:
        cued = (line for line in lines if language.cues[relation.noun].search(line.lower()))
        lines = (sentence for line in cued for sentence in _SENTENCE_END.split(line))
    found = (read_sentence(language, relation, line) for line in lines)
    return [each for each in found if each and subject in ("", each.subject)]


def follow(
    language: QaLanguage,
    chain: HopChain,
    text: str,
    read: Callable[[QaLanguage, Relation, str, str], list[Reading]] = readings,
) -> list[Reading]:
    """The chain's links, as far as the text leads. Each is the latest claim that is not denied."""
    links: list[Reading] = []
    for relation in chain.relations:
        claims = read(language, relation, text, links[-1].value if links else chain.start)
        if not (standing := [each for each in claims if not each.denied]):
            break
        links.append(max(reversed(standing), key=lambda each: each.date))
    return links


def combine(values: Sequence[str]) -> str:
    """The answer from the end of each chain, or nothing where one is missing."""
    if len(values) == 1:
        return values[0]
    return str(sum(map(int, values))) if values and all(map(str.isdigit, values)) else ""


def solve(language: QaLanguage, question: str, text: str) -> str:
    ends = []
    for chain in read_question(language, question):
        links = follow(language, chain, text)
        ends.append(links[-1].value if len(links) == len(chain.relations) else "")
    return combine(ends)


def shortcuts(language: QaLanguage, relation: Relation, text: str) -> tuple[str, str]:
    """A relation's most frequent value and its most recent, whoever they are about."""
    values = [each.value for each in readings(language, relation, text)] or [""]
    return Counter(values).most_common(1)[0][0], values[-1]
