"""What notes say in their own words, which only a model can check."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.lite.relevance import without_memory_calls
from memgym_envs.rm.passages import IDENTIFIER, passage, passages_of
from memgym_envs.rm.rows import MessageList
from memgym_envs.rm.statements import DENIAL, Difference, Statement, statements_of

_RESTS_ON = 0.6  # the share of an older claim's keys that a dropped passage must have
_LABEL_LINES = 5
_MOST_OLDER = 4  # claims, since a file's lines pass through event after event
_SHORTEST_QUOTE = 20
_HEADING = re.compile(r"#+ .{1,40}|[^:]{1,40}:\W*|\*\*[^*]{1,40}\*\*|[A-Z][A-Z /&]{2,30}")
_BULLET = re.compile(r"\s|[-*•]|\d+[.)] ")
_JOINS = re.compile(r"[:=>→]")
_MARK = re.compile(r"\[[^\]]*\]")


class NoteClaim(NamedTuple):
    source: str  # as the note has it
    text: str  # for a model to read, under its heading
    keys: frozenset[str]
    is_new: bool = True


def _says_something(statement: Statement) -> bool:
    """A bare list of values does not."""
    return bool(statement.words or statement.denials or _JOINS.search(statement.text))


def _claims_in(note: str) -> Iterator[NoteClaim]:
    heading, spans_paragraphs = "", False
    for line in note.split("\n"):
        if _HEADING.fullmatch(line.strip()) and not _BULLET.match(line.replace("**", "")):
            heading = line.strip("#*: ") + ": "
            spans_paragraphs = not line.rstrip("* ").endswith(":")
            if not any(map(str.isdigit, line)):
                continue
        elif not (spans_paragraphs or _BULLET.match(line)):
            heading = ""
        for each in statements_of(line):
            read = passage(each.text)
            if read.keys and (heading or _says_something(each)) and not _MARK.fullmatch(each.text):
                yield NoteClaim(each.text, heading + read.text, read.keys)


@functools.lru_cache(maxsize=64)
def claims_in(note: str) -> tuple[NoteClaim, ...]:
    return tuple(_claims_in(note))


def _is_quoted(statement: str, text: str) -> bool:
    """A part of a sentence is a copy too, unless it was cut from behind a denial."""
    is_telling = len(statement) >= _SHORTEST_QUOTE or " " not in statement
    at = text.find(statement) if is_telling else -1
    return at >= 0 and not DENIAL.search(text[max(at - 30, 0) : at].rpartition("\n")[2])


def _resting_on(
    change: Difference, lines: Sequence[NoteClaim]
) -> Iterator[tuple[float, NoteClaim]]:
    """The older lines that are about one dropped passage and differ from it, with their likeness.

    A key that many lines have is the name of a field, which the source need not have.
    """
    counts = Counter(key for each in lines for key in each.keys)
    labels = {key for key, count in counts.items() if count >= _LABEL_LINES and key.isalpha()}
    roles = [each.get("role") for each in change.messages]
    said = [passages_of(change.texts[n]) for n in change.gone if roles[n] != "assistant"]
    gone = set[str]().union(*(each.holders for each in said))
    # The call that wrote a line is no source for it.
    texts = (change.texts[n] for n in change.gone if not _writes(change.messages[n]))
    copies = {each.text for text in texts for each in statements_of(text)}
    for line in (each for each in lines if each.source not in copies):
        own = line.keys - labels
        least = max(2, _RESTS_ON * len(own))
        if len(own & gone) < least or any(map(IDENTIFIER.fullmatch, own - gone)):
            continue
        holders = (each.passages[n] for each in said for k in own for n in each.holders.get(k, ()))
        source = max(holders, key=lambda each: (len(own & each.keys), each.text))
        shared, agrees = len(own & source.keys), _denies(source.text) == _denies(line.text)
        if shared >= least and not (shared == len(own) and agrees):
            yield shared / len(own), line._replace(is_new=False)


def _writes(message: Mapping[str, Any]) -> bool:
    return without_memory_calls(message) is not message


def _denies(text: str) -> bool:
    return bool(DENIAL.search(text))


def own_words(before: MessageList, change: Difference) -> list[NoteClaim]:
    """The claims that this compression adds, and older ones that now stand for what went.

    A recall is left out, since it may bring back what `before` no longer shows. So is an older
    summary: its sources are gone.
    """
    if not (notes := [text for text in change.notes if not text.startswith("[recalled at ")]):
        return []
    older, found = {text_of(each) for each in before}.intersection(notes), {}
    files = (text for text in notes if text in older and not text.startswith("[summary of "))
    if lines := [each for text in files for each in claims_in(text)]:
        closest = sorted(_resting_on(change, lines), key=lambda each: -each[0])
        found = {each.source: each for _, each in closest[:_MOST_OLDER]}
    if claims := [each for text in notes if text not in older for each in claims_in(text)]:
        copies = {each.text for text in change.texts for each in statements_of(text)}
        whole = "\n".join(change.texts)
        own = (each for each in claims if each.source not in copies)
        found |= {each.source: each for each in own if not _is_quoted(each.source, whole)}
    return list(found.values())
