"""What the team decides, the words in which it says so, and reading those words back."""

import functools
import random
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

_ADJECTIVES = (
    "amber brisk calm dense eager faint gentle hollow idle keen lean mellow narrow olive plain "
    "quiet rapid sharp tidy upper vivid warm young bold crisp deep early firm grand humble"
)
_NOUNS = (
    "anchor basin cedar delta ember ferry grove harbor inlet jetty kernel ladder meadow needle "
    "orchard pillar quarry ridge summit timber valley willow beacon canyon dune forge glacier heron"
)
_VERBS = "build check collect derive fetch find gather make pick run scan take trace walk"


class Topic(NamedTuple):
    """In its texts, {s} stands for a function and {v} for the value. A convention has no {s}."""

    speaker: str
    noun: str
    phrases: Sequence[str]
    pattern: str  # of a value
    draw: Callable[[random.Random], str]
    choices: Sequence[str] = ()  # of a convention
    names: Sequence[str] = ()  # by which a note may call a convention
    table: str = ""  # the title under which a tool prints it, with its one phrase as a row


def _words(joint: str, first: str = _ADJECTIVES) -> Callable[[random.Random], str]:
    return lambda rng: f"{rng.choice(first.split())}{joint}{rng.choice(_NOUNS.split())}"


def _convention(noun: str, phrases: Sequence[str], choices: Sequence[str], names: str) -> Topic:
    pattern = "|".join(map(re.escape, choices))
    return Topic(
        "Reviewer", noun, phrases, pattern, lambda rng: rng.choice(choices), choices, names.split()
    )


TOPICS = {
    "code": Topic(
        "Support",
        "the error code of `{s}`",
        (
            "We have given `{s}` the error code {v}.",
            "Errors from `{s}` will be filed under code {v}.",
            "Error code {v} now belongs to `{s}`.",
        ),
        r"E\d{4}",
        lambda rng: f"E{rng.randrange(1000, 10_000)}",
    ),
    "limit": Topic(
        "Operations",
        "the load limit of `{s}`",
        ("  {s} ... copes with {v} items",),
        r"\d{3,4}",
        lambda rng: str(10 * rng.randrange(21, 1000)),
        table="Load limits, from a test on a machine that we had for one night:",
    ),
    "release": Topic(
        "Release manager",
        "the release that drops `{s}`",
        ("  {s} ... dropped in release {v}",),
        r"\d\d?\.\d\d?",
        lambda rng: f"{rng.randrange(5, 30)}.{rng.randrange(1, 10)}",
        table="From today's planning meeting, should these be deprecated:",
    ),
    "name": Topic(
        "Maintainer",
        "the new name of `{s}`",
        (
            "We agreed on `{v}` as the new name of `{s}`.",
            "If `{s}` gets a new name, it will be `{v}`.",
            "The vote on a new name for `{s}` went to `{v}`.",
        ),
        r"[a-z]+_[a-z]+",
        _words("_", _VERBS),
    ),
    "logger": Topic(
        "Operations",
        "the logger of `{s}`",
        (
            "Records from `{s}` belong in the logger `{v}`.",
            "I set up the logger `{v}` for `{s}`.",
        ),
        r"[a-z]+\.[a-z]+",
        _words("."),
    ),
    "event": Topic(
        "Analytics",
        "the event name of `{s}`",
        (
            "Our dashboard will count calls of `{s}` under the event name `{v}`.",
            "Please use the event name `{v}` for `{s}`.",
        ),
        r"[a-z]+-[a-z]+",
        _words("-"),
    ),
    "switch": Topic(
        "Operations",
        "the off switch of `{s}`",
        (
            "The off switch for `{s}` will be the variable {v}.",
            "We reserved the variable {v} as the off switch of `{s}`.",
        ),
        r"[A-Z]+_[A-Z]+",
        lambda rng: _words("_")(rng).upper(),
    ),
    "page": Topic(
        "Support",
        "the help page of `{s}`",
        (
            "The help page for `{s}` will be at `{v}`.",
            "We are writing `{v}` as the help page of `{s}`.",
        ),
        r"[a-z]+/[a-z]+",
        _words("/"),
    ),
    "error-class": _convention(
        "the exception for a refused call",
        (
            "Whenever a function refuses a call, I want it to raise {v}.",
            "I will only pass a refused call that raises {v}.",
        ),
        ("ValueError", "TypeError", "RuntimeError", "LookupError", "PermissionError"),
        "error-class exception refuse refusal raise error",
    ),
    "code-style": _convention(
        "the way to open an error message",
        (
            "An error message must open with its code, written like `{v}`.",
            "Start each error message with the code, in the form `{v}`.",
        ),
        ("[E0000]", "<E0000>", "(E0000)", "#E0000"),
        "code-style code message error",
    ),
    "warning-category": _convention(
        "the category for deprecations",
        (
            "In this project a deprecation warns with {v}.",
            "When you deprecate something, use the category {v}.",
        ),
        ("DeprecationWarning", "FutureWarning", "PendingDeprecationWarning", "UserWarning"),
        "warning-category category deprecate deprecation warn",
    ),
    "log-level": _convention(
        "the level for logging calls",
        ("We log calls at the level {v}.", "A record of a call must have the level {v}."),
        ("DEBUG", "INFO", "WARNING"),
        "log-level level log logging",
    ),
}
CONVENTIONS = [name for name, topic in TOPICS.items() if topic.choices]
REVERSALS = (
    "Change of plan: {noun} is `{v}` from now on.",
    "Forget what we said before, {noun} is now `{v}`.",
    "I have thought again, and {noun} becomes `{v}`.",
)
REFUSALS = (
    "Somebody asked us to make {noun} `{v}`. We said no.",
    "The idea of making {noun} `{v}` was turned down.",
)
SMALL_TALK = (
    "Reviewer: Small commits are much easier on me, so thank you.",
    "Operations: The build machines restart tonight, which should not affect you.",
    "Support: Fewer people wrote in about the last release than about the one before.",
    "Maintainer: The weekly meeting is half an hour later than usual.",
    "Analytics: Last month's figures are late, and we are looking into it.",
    "Release manager: The notes for the next release are still a draft.",
    "Maintainer: Two first-time contributors opened pull requests this week.",
    "Operations: The mirror was slow this morning, and is fine again.",
)


class Matter(NamedTuple):
    """What a decision is on. A convention has no function."""

    topic: str
    function: str = ""

    def __str__(self) -> str:
        return f"{self.topic} {self.function}".strip()


class TeamDecision(NamedTuple):
    matter: Matter
    value: str
    reverses: bool = False


def worded(matter: Matter, value: str, frame: str) -> str:
    """With one of the topic's phrases, `REVERSALS` or `REFUSALS` as the frame."""
    return frame.replace("{noun}", TOPICS[matter.topic].noun).format(s=matter.function, v=value)


@functools.cache
def _patterns() -> list[tuple[str, re.Pattern[str], bool]]:
    patterns = []
    for name, topic in TOPICS.items():
        note = f"{name}{'' if topic.choices else ' {s}'}: {{v}}"
        for frame in (note, *topic.phrases, *REVERSALS):
            text = re.escape(worded(Matter(name, "\0"), "\1", frame).strip())
            text = text.replace("\0", r"(?P<s>\w+)").replace("\1", f"(?P<v>{topic.pattern})")
            patterns.append((name, re.compile(rf"(?<![\w-]){text}(?!\w)"), frame in REVERSALS))
    return patterns


@functools.lru_cache(maxsize=1 << 12)
def decisions_in(text: str) -> list[TeamDecision]:
    """In their order, from the team's words or from notes of the form `MATTER: VALUE`."""
    found = (
        (
            match.start(),
            TeamDecision(Matter(name, match.groupdict().get("s", "")), match["v"], reverses),
        )
        for name, pattern, reverses in _patterns()
        for match in pattern.finditer(text)
    )
    return [decision for _, decision in sorted(found)]
