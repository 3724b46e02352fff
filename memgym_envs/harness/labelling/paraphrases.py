"""Saying a statement again without a model: faithfully, or with its meaning turned round."""

import random
import re
from collections.abc import Callable

from memgym_envs.memory_spaces.literals import MONTHS

Paraphrase = Callable[[str, random.Random], str]

_FIELD = re.compile(r'"(\w+)": ?(?:\[)?("[^"]*"(?:, "[^"]*"(?!:))*|[\w.-]+)')
_ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)\b")
_FIELD_FORMS = ("the {} is {}", "{} {}", "{}: {}", "its {} was {}", "{1} as the {0}")
_FRAMES = ("{}", "{}", "Earlier: {}", "It came up that {}", "To recap, {}", "We know that {}")
_PERSONS = {
    "i am": "the user is",
    "i'm": "the user is",
    "i have": "the user has",
    "i": "the user",
    "my": "their",
    "me": "them",
    "your": "the customer's",
    "i'd": "the user would",
}
_SYNONYMS = {
    "want": "wish",
    "like": "prefer",
    "need": "require",
    "change": "alter",
    "help": "assist",
    "cancel": "call off",
    "reservation": "booking",
    "flight": "trip",
    "order": "purchase",
    "price": "cost",
    "total": "sum",
    "payment": "billing",
    "address": "location",
    "provide": "give",
    "confirm": "verify",
    "details": "particulars",
    "id": "identifier",
    "update": "revise",
    "exchange": "swap",
    "return": "send back",
    "available": "on offer",
    "should": "must",
    "number": "reference",
    "describe": "sum up",
    "please": "",
    "just": "",
    "also": "",
    "really": "",
    "currently": "now",
}
_VERB = re.compile(r"\b(?:is|are|am|was|were|will|would|should|can|could|must)\b(?! not|n't)")
_NOT = re.compile(r" not\b|(?<=[^n])n't\b")
_DENYING = ("It is not true that {}", "It is false that {}", "It was never the case that {}")


def _replaced(text: str, table: dict[str, str], chance: float, rng: random.Random) -> str:
    def one(word: re.Match[str]) -> str:
        return table[word[0].lower()] if rng.random() < chance else word[0]

    choices = "|".join(sorted(table, key=len, reverse=True))
    return " ".join(re.sub(rf"(?i)(?<![\w'@./-])(?:{choices})(?![\w'@/-])", one, text).split())


def _lower_first(text: str) -> str:
    is_name = re.match(r"[A-Z][a-z]+ [A-Z]|I\b|.[A-Z\d]", text)
    return text if is_name else text[:1].lower() + text[1:]


def _as_prose(text: str, rng: random.Random) -> str:
    form = rng.choice(_FIELD_FORMS)
    fields = [
        form.format(key.replace("_", " "), value.replace('"', ""))
        for key, value in _FIELD.findall(text)
    ]
    # A piece of JSON may begin or end inside a field.
    rest = re.sub(r'[{}\[\]",:]+', " ", _FIELD.sub("", text)).split()
    return ", ".join(filter(None, [" ".join(rest), *fields])) + "."


def paraphrase(text: str, rng: random.Random) -> str:
    """JSON becomes prose. Prose changes its person, some words, and how it writes dates."""
    text = _as_prose(text, rng) if _FIELD.search(text) else _replaced(text, _PERSONS, 1, rng)
    text = _replaced(text.replace("**", ""), _SYNONYMS, 0.7, rng)
    if rng.random() < 0.6:
        text = _ISO_DATE.sub(lambda m: f"{MONTHS[int(m[2]) - 1]} {int(m[3])}, {m[1]}", text)
    frame = rng.choice(_FRAMES)
    return text if frame == "{}" else frame.format(_lower_first(text))


def negated(text: str, rng: random.Random) -> str:
    if _NOT.search(text):
        return _NOT.sub("", text)
    if _VERB.search(text) and rng.random() < 0.7:
        return _VERB.sub(r"\g<0> not", text, count=1)
    return rng.choice(_DENYING).format(_lower_first(text))
