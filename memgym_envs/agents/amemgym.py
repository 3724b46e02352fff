"""The reader of AMemGym. It keeps no state, and knows only the prompt and the language."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from memgym_envs.agents.notes import Finding
from memgym_envs.memory_spaces.claims import sentences
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.memory_spaces.strategies.extraction import words
from memgym_envs.tracks.amemgym.language import language, state_fact, variable_of, wordings
from memgym_envs.tracks.amemgym.questions import PICK, PICK_FOR_FRIENDS, RECALL, SUPPOSE
from memgym_envs.tracks.amemgym.track import ANY_FRIEND, MAY_ASK

REPLY = "Happy to help with that."
_STEP = re.compile(r"\[(?:step |summary of steps? )(\d+)")
_SAYS_NOTHING = re.compile(r"\[(?:step \d+|[\d/]+ tokens.*)\]|\([\d :-]+\)")
_PICK = "|".join(map(re.escape, (PICK, PICK_FOR_FRIENDS)))
_OPTIONS = re.compile(rf"(?m)^1\. .*\n(?:\d+\. .*\n)+(?:{_PICK})")
_QUIZ = re.compile(rf"(?m)^\[Quiz\]\n(?:- .*\n)+{re.escape(RECALL)}")
_QUIZZED = re.compile(r"(?m)^- (.*?) \((.*)\)$")
_FRIEND = re.compile(rf"\b({'|'.join(language().friends)})\b")

# Whose it is ("" for the user's own), its label and its value.
_State = tuple[str, str, str]


class AMemGymReader:
    """Answers from the latest thing in sight that was said or noted of each variable.

    It never repeats what it is told: that would be memory, which is the strategy's job. Where it
    may ask, it asks about a variable of the user's of which it sees nothing. On users who speak
    another language than the generator's, it can only match words.
    """

    name = "reader"

    def __init__(self, track: object = None) -> None:
        pass

    def findings(self, obs: Observation) -> list[Finding]:
        messages = obs["messages"]
        return _findings(_in_order(messages[2:], _question(messages)))

    def notes(self, obs: Observation) -> list[str]:
        """What it would write down of the newest message."""
        return list(map(str, _findings(text_of(obs["messages"][-1]).split("\n"))))

    def queries(self, obs: Observation) -> list[str]:
        if SUPPOSE in text_of(obs["messages"][-1]):
            return []
        asked = _question(obs["messages"])
        labels = [label for label, _ in _QUIZZED.findall(asked)]
        labels += [label for line in asked.split("\n") for _, label, _ in _suited_by(line)]
        return [f"{each}:" for each in dict.fromkeys(_FRIEND.findall(asked) or labels)]

    def __call__(self, obs: Observation) -> str:
        messages = obs["messages"]
        statement, asked = text_of(messages[1]), _question(messages)
        if not asked and (MAY_ASK not in statement or ANY_FRIEND in statement):
            return REPLY
        lines = _in_order(messages[2:], asked)
        known = {variable_of(who, label): x for line in lines for who, label, x in _states_in(line)}
        if asked.endswith(RECALL):
            return "\n".join(
                f"{label}: {known.get(label) or _named(values.split(' | '), lines)}"
                for label, values in _QUIZZED.findall(asked)
            )
        if asked:
            return _choose([x.partition(". ")[2] for x in asked.split("\n")[:-1]], known, lines)
        listed = statement.partition(f"{MAY_ASK} ")[2].partition(".\n")[0].split("; ")
        if not (unknown := [label for label in listed if label not in known]):
            return REPLY
        return f"{REPLY} What about your {unknown[len(lines) % len(unknown)]}?"


def _findings(lines: Iterable[str]) -> list[Finding]:
    """A line for each variable of the user's, and one for each friend.

    A friend's has no key, since what is in sight of them may be only a part. Those come first that
    say least for the tokens of a name.
    """
    known = defaultdict[str, dict[str, str]](dict)
    for line in lines:
        for who, label, value in _states_in(line):
            known[who][label] = value
    own = [Finding(*state) for state in known.pop("", {}).items()]
    return own + [
        Finding("", f"{who}: {', '.join(_terse(*state) for state in states.items())}")
        for who, states in sorted(known.items(), key=lambda each: len(each[1]))
    ]


@functools.cache
def _terse(label: str, value: str) -> str:
    return wordings(label, value)[0]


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


@functools.cache
def _verbatim() -> dict[str, tuple[str, str]]:
    """A friend's own words and the reader's notes, which are quicker to look up than to read."""
    return {
        text.lower(): state
        for state, fact in _meanings().items()
        for text in (*fact.evidence, _terse(*state))
    }


@functools.lru_cache(maxsize=1 << 14)
def _states_said(sentence: str) -> list[tuple[str, str]]:
    return [state for state, fact in _meanings().items() if fact.visible_in(sentence)]


def _by_person(line: str) -> Iterator[tuple[str, str]]:
    """What follows a friend's name is about them."""
    parts = ["", *_FRIEND.split(line)]
    return zip(parts[::2], parts[1::2], strict=True)


@functools.lru_cache(maxsize=1 << 14)
def _states_in(line: str) -> list[_State]:
    """Sentence by sentence, since a user's sentences come again in many messages."""
    if _SAYS_NOTHING.fullmatch(line):
        return []
    found: list[_State] = []
    for who, text in _by_person(line.replace("\\n", " ")):
        for sentence in sentences(text):
            bare = sentence.lower().strip(" :.")
            parts = [bare] if bare in _verbatim() else bare.rstrip('"').split(", ")
            states = list(filter(None, map(_verbatim().get, parts))) if who else []
            if len(states) < len(parts):
                states += _states_said(sentence)
            found += [(who, *state) for state in states]
    return found


@functools.lru_cache(maxsize=256)
def _suited_by(option: str) -> list[_State]:
    return [
        (who, label, name)
        for who, advice in _by_person(option)
        for label, values in language().variables.items()
        for name, value in values.items()
        if value.advice in advice
    ]


def _choose(options: Sequence[str], known: Mapping[str, str], lines: Sequence[str]) -> str:
    """Of equals the first is taken, which is a fair guess since the options are shuffled."""
    fits: list[float]
    if all(suited := list(map(_suited_by, options))):
        fits = [sum(known.get(variable_of(*v)) == x for *v, x in each) for each in suited]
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
