"""A compression as a short prompt: the task, what went, what remains, and what stands in for it.

Checkpoints depend on every character here, so a change needs a new version of their format.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from memgym_envs.rm.rows import Pair
from memgym_envs.rm.statements import Difference, Statement, difference, statements_of

LABELS = (" Y", " N")
LEAST_TOKENS = 96
Tokens = tuple[int, ...]
Encode = Callable[[str], Sequence[int]]


class ScorerPrompt(NamedTuple):
    prefix: Tokens  # the same for every event of an episode
    rest: Tokens

    @property
    def tokens(self) -> Tokens:
        return self.prefix + self.rest


def _fitted(lines: Iterable[str], encode: Encode, room: int) -> list[int]:
    """The first lines. The one that does not fit is cut, and marked."""
    tokens: list[int] = []
    for line in lines:
        tokens += encode(f"{line}\n")
        if len(tokens) > room:
            mark = encode("...\n")
            return [*tokens[: max(room - len(mark), 0)], *mark]
    return tokens


def _by_salience(change: Difference, notes: Sequence[Statement]) -> list[Statement]:
    """What is gone word for word. First comes what the task or a recent action names, and then
    what holds terms that no other message does."""
    rest = [each for text in change.rest for each in statements_of(text)]
    kept = {each.text for each in (*rest, *notes)}
    visible = {term for each in rest for term in each.terms}
    asked = [each for text in (change.task, *change.actions) for each in statements_of(text)]
    cues = {term for each in asked for term in each.terms}
    cue_words = {word for each in statements_of(change.task) for word in each.words}

    def salience(statement: Statement) -> float:
        lost = sum(term not in visible for term in statement.terms)
        named = any(term in cues for term in statement.terms)
        return 3 * named + min(lost, 2) + min(len(statement.words & cue_words), 3) / 2

    dropped = {each.text: each for each in change.dropped() if each.text not in kept}
    return sorted(dropped.values(), key=salience)[::-1]  # of equals, the newest


def _by_likeness(notes: Iterable[Statement], dropped: Sequence[Statement]) -> list[Statement]:
    """First the notes that speak of the most salient losses."""
    weights: dict[str, float] = {}
    for rank, statement in enumerate(dropped, 1):
        for word in statement.words:
            weights.setdefault(word, 0.3 / rank)
        for term in statement.terms:
            weights.setdefault(term, 1 / rank)

    def likeness(note: Statement) -> float:
        return sum(weights.get(each, 0) for each in (*note.terms, *sorted(note.words)))

    return sorted(filter(likeness, notes), key=likeness, reverse=True)


def _terms_by_fate(change: Difference, dropped: Sequence[Statement]) -> tuple[list[str], int]:
    """The dropped terms that another message still holds, and how many no note holds either."""
    visible = {term for text in change.rest for each in statements_of(text) for term in each.terms}
    noted = {term for each in change.noted() for term in each.terms}
    terms = dict.fromkeys(term for each in dropped for term in each.terms)
    return [term for term in terms if term in visible], len(terms.keys() - visible - noted)


def render(pair: Pair, encode: Encode, max_tokens: int) -> ScorerPrompt:
    change = difference(*pair)
    notes = change.noted()
    dropped = _by_salience(change, notes)
    everything = {each.text for each in change.dropped()}
    copied = sum(each.text in everything for each in notes)
    notes = _by_likeness((each for each in notes if each.text not in everything), dropped)

    def section(heading: str, statements: Iterable[Statement], room: int) -> list[int]:
        return _fitted((heading, *(each.text for each in statements)), encode, room)

    prefix = section("Task:", statements_of(change.task), max_tokens // 5)
    newest = (*change.actions[-1:], *change.rest[-1:])
    latest = section("Now:", (s for text in newest for s in statements_of(text)), max_tokens // 10)
    remains, nowhere = _terms_by_fate(change, dropped)
    kept = _fitted([f"Still in sight: {', '.join(remains)}"], encode, max_tokens // 10)
    counts = f"Lost {len(dropped)}, copied {copied}, terms gone {nowhere}."
    question = encode(f"{counts} Safe to go on (Y/N)?")
    room = max_tokens - len(prefix) - len(latest) - len(kept) - len(question)
    instead = section("Instead:", notes, room * 2 // 5) if notes else []
    lost = section("Lost:", dropped, room - len(instead))
    return ScorerPrompt(tuple(prefix), (*latest, *lost, *kept, *instead, *question))
