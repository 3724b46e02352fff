"""The variables, phrasings and topics of generated users, as `language.toml` gives them."""

import functools
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.tracks.synthetic.language import usable


class Value(NamedTuple):
    advice: str
    implied: Sequence[str]
    stated: Sequence[str]

    def phrasings(self, split: str) -> tuple[Sequence[str], Sequence[str]]:
        return usable(self.implied, split), usable(self.stated, split)


class QuestionTopic(NamedTuple):
    asks: Sequence[str]
    needs: Sequence[str]


class UserLanguage:
    def __init__(self) -> None:
        data = tomllib.loads(Path(__file__).with_name("language.toml").read_text(encoding="utf-8"))
        self.stated: list[str] = data["stated"]
        self.frames: list[str] = data["frames"]
        self.requests: list[str] = data["requests"]
        self.names: list[str] = data["names"]
        self.friends: list[str] = data["friends"]
        self.pastings: list[str] = data["pastings"]
        self.surnames: list[str] = data["surnames"]
        self.occupations: list[str] = data["occupations"]
        self.hobbies: list[str] = data["hobbies"]
        self.chatter: dict[str, list[str]] = data["chatter"]
        self.events: dict[str, list[str]] = data["events"]
        self.ambiguous: list[str] = data["ambiguous"]
        self.spellings: dict[str, list[str]] = data["spellings"]
        self.topics = [QuestionTopic(**topic) for topic in data["topics"]]
        self.areas = {label: area for area, labels in data["variables"].items() for label in labels}
        self.variables = {
            label: {
                value: Value(advice, implied, self.statements(label, value))
                for value, (advice, *implied) in data["variables"][area][label].items()
            }
            for label, area in self.areas.items()
        }

    def statements(self, label: str, value: str) -> list[str]:
        return [form.format(label=label, value=value) for form in self.stated]


language = functools.cache(UserLanguage)


def variable_of(friend: str, label: str) -> str:
    return f"{friend}'s {label}" if friend else label


def friend_and_label(variable: str) -> tuple[str, str]:
    """The friend is "" for a variable of the user's own."""
    friend, _, label = variable.partition("'s ")
    return (friend, label) if friend in language().friends else ("", variable)


def wordings(label: str, value: str) -> tuple[str, ...]:
    """How a note on a friend may give a value, the shortest way first."""
    known = language()
    if value not in known.ambiguous:
        return (value, *known.spellings.get(value, ()))
    return tuple(
        form.format(name, spelled)
        for name in sorted((label, *known.spellings.get(label, ())), key=len)
        for spelled in (value, *known.spellings.get(value, ()))
        for form in ("{0} {1}", "{0}: {1}", "{1} {0}")
    )


@functools.lru_cache(maxsize=4096)
def state_fact(label: str, value: str, values: tuple[str, ...]) -> Fact:
    """That a variable has this one of its values. A value that could be anything's needs the label
    beside it, as do all those of users who were not generated."""
    known, (friend, own_label) = language(), friend_and_label(label)
    if friend:
        return Fact(
            "",
            (f"{label}: {value}",),
            "",
            about=(friend,),
            value=wordings(own_label, value),
            rivals=tuple(w for each in values if each != value for w in wordings(own_label, each)),
            unrelated=tuple(each for each in known.friends if each != friend),
        )
    is_ours = value in known.variables.get(label, ())

    def spelled(name: str) -> tuple[str, ...]:
        return (name, *(known.spellings.get(name, ()) if is_ours else ()))

    needs_label = value in known.ambiguous or not is_ours
    return Fact(
        "",
        (f"{label}: {value}",),
        "",
        about=spelled(label) if needs_label else (),
        value=spelled(value),
        rivals=tuple(
            f"{label}{link}{each}" if link else each
            for each in values
            if each != value
            for link in ([""] if needs_label or each not in known.ambiguous else [": ", " is "])
        ),
    )


def sentence(frame: str, clause: str) -> tuple[str, str]:
    """The clause in its frame, and the clause as it is spelled there."""
    spelled = clause[0].upper() + clause[1:] if "{Clause}" in frame else clause
    return frame.format(Clause=spelled, clause=spelled), spelled
