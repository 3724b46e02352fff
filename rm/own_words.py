"""What notes say in their own words, which only a model can check."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.passages import IDENTIFIER, passage, passages_of
from memgym_envs.rm.rows import MessageList
from memgym_envs.rm.statements import DENIAL, Difference, Statement, statements_of

_RESTS_ON = 0.6  # the share of an older claim's keys that the dropped text must have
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
    overlap: float = 0.0  # the share of them that the dropped text has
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


def own_words(before: MessageList, change: Difference) -> list[NoteClaim]:
    """The claims that this compression adds, and older ones that now stand for what went.

    A recall is left out, since it may bring back what `before` no longer shows. So are an older
    summary, and a file's line on an identifier that the dropped text lacks: their sources are gone.
    """
    if not (notes := [text for text in change.notes if not text.startswith("[recalled at ")]):
        return []
    older = {text_of(each) for each in before}.intersection(notes)
    due = (text for text in notes if not (text in older and text.startswith("[summary of ")))
    if not (claims := [(each, text in older) for text in due for each in claims_in(text)]):
        return []
    copies = {each.text for text in change.texts for each in statements_of(text)}
    if not (claims := [each for each in claims if each[0].source not in copies]):
        return []
    gone = set[str]().union(*(passages_of(change.texts[place]).holders for place in change.gone))
    found, whole = {}, "\n".join(change.texts)
    for claim, is_older in claims:
        shared = len(claim.keys & gone)
        is_on_it = not any(map(IDENTIFIER.fullmatch, claim.keys - gone))
        is_due = not is_older or (is_on_it and shared >= max(2, _RESTS_ON * len(claim.keys)))
        if is_due and not _is_quoted(claim.source, whole):
            found[claim.source] = claim._replace(
                overlap=shared / len(claim.keys), is_new=not is_older
            )
    closest = sorted((each for each in found.values() if not each.is_new), key=lambda c: -c.overlap)
    return [each for each in found.values() if each.is_new or each in closest[:_MOST_OLDER]]
