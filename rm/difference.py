"""What a compression changed: the messages that went, and the notes that stand in for them."""

from collections.abc import Iterator
from typing import NamedTuple

from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.rows import Messages
from memgym_envs.rm.statements import Statement, statements_of

_NOTE_MARKS = ("[memory file ", "[summary of ", "[recalled at ")
RECENT_ACTIONS = 16


class Difference(NamedTuple):
    messages: Messages  # those before, without the notes that stayed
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


def difference(before: Messages, after: Messages) -> Difference:
    old = [text_of(message) for message in before]
    known = dict(zip(map(id, before), old, strict=True))
    new = dict.fromkeys(known.get(id(message)) or text_of(message) for message in after)
    unchanged = set(old)
    notes = dict.fromkeys(t for t in new if t not in unchanged or t.startswith(_NOTE_MARKS))
    places = [place for place, text in enumerate(old) if text not in notes]
    texts = [old[place] for place in places]
    return Difference(
        [before[place] for place in places],
        texts,
        [place for place, text in enumerate(texts) if text not in new],
        [text for text in new if text not in notes],
        list(notes),
    )
