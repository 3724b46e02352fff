"""Reading the tracks' relations from free text, with the test that every track's facts use."""

import functools
import re

from memgym_envs.memory_spaces.claims import Claim, claims_in, entries, messages_in
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.tracks.synthetic.language import AMOUNT, QaLanguage, Relation
from memgym_envs.tracks.synthetic.solving import Reading, read_question, read_sentence

_AMOUNT = re.compile(r"\d{3}")


@functools.lru_cache(maxsize=256)
def structured(language: QaLanguage, question: str, text: str, evidence: tuple[str, ...]) -> Fact:
    """A gold fact with its subject and its value, where its sentence is in this language."""
    fact, chains = Fact("", evidence, question), read_question(language, question)
    for relation in (each for chain in chains for each in chain.relations):
        if read := read_sentence(language, relation, text):
            about, value = (name.removesuffix("()") for name in (read.subject, read.value))
            others = language.akin.get(relation.noun, ())
            return fact._replace(about=(about,), value=(value,), date=read.date, unrelated=others)
    return fact


def _kind(language: QaLanguage, name: str) -> str | None:
    found = language.names.fullmatch(name)
    return found.lastgroup if found else AMOUNT if _AMOUNT.fullmatch(name) else None


def _is_on(language: QaLanguage, relation: Relation, claim: Claim) -> bool:
    """The two kinds mostly tell the relation, so a note needs no cue unless it has another's."""
    if language.cues[relation.noun].search(claim.words):
        return True
    return not any(language.cues[noun].search(claim.words) for noun in language.akin[relation.noun])


def _noted_signature(relation: Relation, entry: str, function: str) -> tuple[str, str] | None:
    """The value has no telling shape, so it must follow the relation's name."""
    lead = rf"(?>{relation.cue})(?: (?:of|for) \S+|(?! (?:of|for) ))"
    named = re.search(rf"{lead}(?: is\b|[^\w-])+([\w.-]*\w)", entry)
    if not named or "def " in entry:
        return None
    fact = Fact("", (), "", about=(function.removesuffix("()"),), value=(named[1],))
    return (function, named[1]) if fact.visible_in(entry) else None


@functools.lru_cache(maxsize=1 << 13)
def _read(language: QaLanguage, relation: Relation, entry: str, subject: str) -> list[Reading]:
    line = entry.rpartition("\n")[2].strip()
    if relation.read:
        found = relation.read(line) or _noted_signature(relation, entry, subject)
        return [Reading(*found, 0, False, line)] if found and found[0] == subject else []
    return [
        Reading(subject, claim.value, claim.date, claim.denied, line)
        for claim in claims_in(entry, language.names.pattern)
        if subject in claim.subjects and _kind(language, claim.value) == relation.target
        if _is_on(language, relation, claim)
    ]


def noted(language: QaLanguage, relation: Relation, text: str, subject: str) -> list[Reading]:
    """Everything that pages or notes say of a subject on a relation, in order."""
    name = subject.removesuffix("()")
    messages = (each for each in messages_in(text) if name in each)
    own = (entry for each in messages for entry in entries(each) if name in entry)
    return [each for entry in own for each in _read(language, relation, entry, subject)]
