"""Reading messages as statements, and finding which of them a compression removed or added."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from memgym_envs.memory_spaces.literals import COMMON_WORDS, MONTHS, literals, word_stems
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.strategies.extraction import statements
from memgym_envs.rm.rows import MessageList
from memgym_envs.utils.caching import cached_by_text

# Take no word from the test splits of DR and CodeQA, which deny in wording of their own.
DENIAL = re.compile(
    r"\b(?:not|no|never|neither|nor|cannot|incorrect|wrong(?:ly)?|mistaken|myth"
    r"|rumou?rs?|den(?:y|ie[sd])|reject(?:s|ed)?|refut\w+|disprov\w+"
    r"|ruled out|turned down|dismissed|retracted)\b|n't\b|(?<=is )false\b",
    re.IGNORECASE,
)
# Headings and counters that the environment adds, which say nothing about the task.
_MARK = re.compile(r"(?m)^\[(?:step|summary of|recalled at|memory file) [^\]\n]*\] ?")
_MONTH = "|".join(MONTHS)
_DATE = re.compile(rf"\b(?:({_MONTH}) (\d\d?)(?:st|nd|rd|th)?|(\d\d?) ({_MONTH})),? (\d{{4}})\b")
_TOKEN = re.compile(r"(?:[A-Z][a-z]+ )*[A-Z][a-z]+(?![\w@-]|\.\w)|[\w.@-]+")
NOTE_MARKS = ("[memory file ", "[summary of ", "[recalled at ")
RECENT_ACTIONS = 16


class Statement(NamedTuple):
    """What a sentence or a line names, what it says of that, and whether it denies it."""

    text: str
    terms: tuple[str, ...]  # literals and names, in order
    words: frozenset[str]  # stems of the rest, without the commonest
    denials: int


def _iso(date: re.Match[str]) -> str:
    month, day = date[1] or date[4], date[2] or date[3]
    return f"{date[5]}-{MONTHS.index(month) + 1:02}-{int(day):02}"


@functools.lru_cache(maxsize=1 << 16)
def _token(token: str, opens: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Its terms and its words. A capital that opens a statement does not make a name."""
    if found := literals(token):
        return tuple(found), ()
    parts = token.split()
    if token[0].isupper() and parts[-1].isalpha() and parts[-1].istitle():
        name = [part for part in parts[-2:] if part.lower() not in COMMON_WORDS]
        if len(name) == 2 or (name and not (opens and len(parts) == 1)):
            return (" ".join(name),), ()
    if token.strip(".").isdigit():
        return (token.strip("."),), ()
    return (), tuple(word_stems(token))


@functools.lru_cache(maxsize=1 << 15)
def read_statement(text: str) -> Statement:
    terms: list[str] = []
    words: list[str] = []
    plain, denials = DENIAL.subn(" ", _DATE.sub(_iso, text.replace("\\n", " ")))
    for number, token in enumerate(_TOKEN.findall(plain)):
        own_terms, own_words = _token(token, not number)
        terms += own_terms
        words += own_words
    return Statement(text, tuple(dict.fromkeys(terms)), frozenset(words), denials)


def lines_and_sentences(text: str) -> list[str]:
    return list(dict.fromkeys(each.strip() for each in statements(_MARK.sub("", text))))


def _read(text: str) -> tuple[Statement, ...]:
    read = map(read_statement, lines_and_sentences(text))
    return tuple(each for each in read if each.terms or each.words)


statements_of = cached_by_text(_read)


class Difference(NamedTuple):
    """What a compression changed: the messages that went, and the notes in their place."""

    messages: MessageList  # those before, without the notes that stayed
    texts: list[str]
    gone: list[int]  # places in `messages`
    rest: list[str]  # the texts that stayed, other than notes
    notes: list[str]  # files, summaries and recalls, and whatever is new

    @property
    def task(self) -> str:
        users = (
            t for m, t in zip(self.messages, self.texts, strict=True) if m.get("role") == "user"
        )
        return next(users, "")

    @property
    def actions(self) -> list[str]:
        """The recent ones, oldest first."""
        pairs = zip(self.messages, self.texts, strict=True)
        return [text for each, text in pairs if each.get("role") == "assistant"][-RECENT_ACTIONS:]

    def dropped(self) -> Iterator[Statement]:
        return (each for place in self.gone for each in statements_of(self.texts[place]))

    def noted(self) -> list[Statement]:
        return [each for text in self.notes for each in statements_of(text)]


def difference(before: MessageList, after: MessageList) -> Difference:
    old = [text_of(message) for message in before]
    known = dict(zip(map(id, before), old, strict=True))
    new = dict.fromkeys(known.get(id(message)) or text_of(message) for message in after)
    unchanged = set(old)
    notes = dict.fromkeys(t for t in new if t not in unchanged or t.startswith(NOTE_MARKS))
    places = [place for place, text in enumerate(old) if text not in notes]
    texts = [old[place] for place in places]
    return Difference(
        [before[place] for place in places],
        texts,
        [place for place, text in enumerate(texts) if text not in new],
        [text for text in new if text not in notes],
        list(notes),
    )
