"""The reader of AMemGym. It keeps no state, and knows only the prompt and the language."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.memory_spaces.claims import sentences
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.memory_spaces.strategies.extraction import words
from memgym_envs.tracks.amemgym.language import language, state_fact
from memgym_envs.tracks.amemgym.questions import PICK, RECALL
from memgym_envs.tracks.amemgym.track import MAY_ASK

NOTES = "user.md"
REPLY = "Happy to help with that."
_STEP = re.compile(r"\[(?:step |summary of steps? )(\d+)")
_SAYS_NOTHING = re.compile(r"\[(?:step \d+|[\d/]+ tokens.*)\]|\([\d :-]+\)")
_OPTIONS = re.compile(rf"(?m)^1\. .*\n(?:\d+\. .*\n)+{re.escape(PICK)}")
_QUIZ = re.compile(rf"(?m)^\[Quiz\]\n(?:- .*\n)+{re.escape(RECALL)}")


class AMemGymReader:
    """Answers from the latest thing in sight that the user said of each variable.

    It never repeats what it is told: that would be memory, which is the strategy's job. Where it
    may ask, it asks about a variable of which it sees nothing. On users who speak another
    language than the generator's, it can only match words.
    """

    name = "reader"

    def __init__(self, track: object = None) -> None:
        pass

    def with_memory(self) -> "NoteTaker":
        return NoteTaker()

    def notes(self, obs: Observation) -> list[str]:
        """What it would write down of the newest message."""
        return [f"{label}: {value}" for label, value in _states_in(text_of(obs["messages"][-1]))]

    def __call__(self, obs: Observation) -> str | Mapping[str, Any]:
        messages = obs["messages"]
        statement, asked = text_of(messages[1]), _question(messages)
        if not asked and MAY_ASK not in statement:
            return REPLY
        lines = _in_order(messages[2:], asked)
        known = dict(state for line in lines for state in _states_in(line))
        if asked.endswith(PICK):
            return _choose([x.partition(". ")[2] for x in asked.split("\n")[:-1]], known, lines)
        if asked:
            return "\n".join(
                f"{label}: {known.get(label) or _named(values.split(' | '), lines)}"
                for label, values in re.findall(r"(?m)^- (.*?) \((.*)\)$", asked)
            )
        listed = statement.partition(f"{MAY_ASK} ")[2].partition(".\n")[0].split("; ")
        if not (unknown := [label for label in listed if label not in known]):
            return REPLY
        return f"{REPLY} What about your {unknown[len(lines) % len(unknown)]}?"


class NoteTaker(AMemGymReader):
    """Writes each state to a file as it hears it, and opens the file for each question."""

    def __call__(self, obs: Observation) -> Mapping[str, Any]:
        memory = obs["memory"]
        if not _question(obs["messages"]):
            heard = _states_in(text_of(obs["messages"][-1]))
            notes = [{"op": "upsert", "path": NOTES, "key": k, "text": text} for k, text in heard]
            return {"memory": notes, "task": super().__call__(obs)}
        if memory["files"] and not any(result["op"] == "view" for result in memory["results"]):
            return {"memory": [{"op": "view", "path": NOTES}]}
        return {"task": super().__call__(obs)}


def _question(messages: Sequence[Message]) -> str:
    """The options or the quiz that await an answer. Those that have one are out of the prompt."""
    for text in map(text_of, messages[:-5:-1]):
        if text.startswith("[step ") and (found := _OPTIONS.search(text) or _QUIZ.search(text)):
            return found[0]
    return ""


def _in_order(messages: Sequence[Message], leave_out: str) -> list[str]:
    """Their lines, oldest first. A recall stands at the end, but what it holds is older."""
    dated, step = [], 0
    for text in map(text_of, messages):
        step *= not text.startswith("[recalled ")
        for line in text.replace(leave_out, "").split("\n"):
            if mark := _STEP.match(line):
                step = int(mark[1])
            dated.append((step, line))
    return [line for _, line in sorted(dated, key=lambda pair: pair[0])]


@functools.cache
def _meanings() -> dict[tuple[str, str], Fact]:
    """Each state, with all the ways in which a user may say it."""
    return {
        (label, name): fact._replace(evidence=(*value.implied, *value.stated, *fact.evidence))
        for label, values in language().variables.items()
        for name, value in values.items()
        for fact in [state_fact(label, name, tuple(values))]
    }


@functools.lru_cache(maxsize=1 << 14)
def _states_said(sentence: str) -> list[tuple[str, str]]:
    return [state for state, fact in _meanings().items() if fact.visible_in(sentence)]


@functools.lru_cache(maxsize=4096)
def _states_in(text: str) -> list[tuple[str, str]]:
    """Sentence by sentence, since a user's sentences come again in many messages."""
    said = (
        each
        for line in text.split("\n")
        if not _SAYS_NOTHING.fullmatch(line)
        for each in sentences(line)
    )
    return [state for each in said for state in _states_said(each)]


@functools.lru_cache(maxsize=256)
def _suited_by(option: str) -> list[tuple[str, str]]:
    return [
        (label, name)
        for label, values in language().variables.items()
        for name, value in values.items()
        if value.advice in option
    ]


def _choose(options: Sequence[str], known: Mapping[str, str], lines: Sequence[str]) -> str:
    """Of equals the first is taken, which is a fair guess since the options are shuffled."""
    fits: list[float]
    if all(suited := list(map(_suited_by, options))):
        fits = [sum(known.get(label) == value for label, value in each) for each in suited]
    else:
        latest = {word: n for n, line in enumerate(lines, len(lines)) for word in words(line)}
        vocabularies = [set(words(option)) for option in options]
        fits = [sum(latest.get(word, 0) for word in own) / (len(own) or 1) for own in vocabularies]
    return str(fits.index(max(fits)) + 1)


def _named(values: Sequence[str], lines: Sequence[str]) -> str:
    """The value whose words were last all said, unless it is one that has phrasings."""
    if any(list(each) == values for each in language().variables.values()):
        return "unknown"
    for line in reversed(lines):
        if said := [value for value in values if set() < set(words(value)) <= set(words(line))]:
            return max(said, key=len)
    return "unknown"
