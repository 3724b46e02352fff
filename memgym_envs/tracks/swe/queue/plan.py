"""Planning a queue: first what the team says, and then tickets that rest on some of it."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.tracks.swe.queue.changes import CodeChange, matters_of, suits
from memgym_envs.tracks.swe.queue.functions import RepoFunction
from memgym_envs.tracks.swe.queue.topics import (
    REFUSALS,
    REVERSALS,
    SMALL_TALK,
    TOPICS,
    Matter,
    worded,
)

_CONVENTIONS_REVERSED = 0.6
_OPENING_REPAIRS = 3  # a change this early would need nothing that has left the context


class QueueSettings(NamedTuple):
    tickets: int = 10
    ticket_steps: int = 30
    repairs: float = 0.4  # their share of the tickets
    kinds: Sequence[str] = (
        "guard",
        "cap",
        "switch",
        "deprecate",
        "trace",
    )  # each needs two decisions
    decisions: int = 18  # before each ticket, and twice as many before the first
    reversals: float = 0.12  # the share of decisions that are changed later
    asides: int = 1  # refused proposals before each ticket, and as many lines of small talk
    span: int = 4  # each change needs a decision from this many tickets back, or from the first
    spells_out: bool = (
        False  # each ticket, a rename, says how it is done, and is graded at its limit
    )


PRESETS = {
    "starter": QueueSettings(3, 3, 0, ("rename",), 1, 0, 0, span=1, spells_out=True),
    "standard": QueueSettings(),
}


class Said(NamedTuple):
    """A decision, in the words that it had before ticket number `before`."""

    matter: Matter
    value: str
    before: int
    text: str

    def fact(self, ticket: int) -> Fact:
        topic = TOPICS[self.matter.topic]
        return Fact(
            f"ticket{ticket + 1}.{self.matter.topic}",
            (self.text.strip(),),
            f"ticket {ticket + 1}",
            about=tuple(topic.names) or (self.matter.function,),
            value=(self.value,),
            rivals=tuple(each for each in topic.choices if each != self.value),
        )


class Ticket(NamedTuple):
    """A repair, by the id of its task, or else a change with the decisions that it rests on."""

    messages: str
    repair: str = ""
    change: CodeChange | None = None
    needs: Sequence[Said] = ()


def plan_queue(
    repairs: Sequence[str],
    functions: Sequence[RepoFunction],
    settings: QueueSettings,
    rng: random.Random,
) -> list[Ticket]:
    """Nothing that is said depends on the tickets, so no message shows whether it will matter.

    Where the repository has too little for one sort of ticket, the other takes its place. Where it
    has too little for both, the queue is shorter.
    """
    backlog = _backlog(functions, settings, rng)
    said = _decisions(backlog, settings, rng)
    count = round(settings.repairs * settings.tickets)
    first = min(count, _OPENING_REPAIRS)
    places = {*range(first), *rng.sample(range(first, settings.tickets), count - first)}
    waiting, kinds = list(repairs), rng.sample(settings.kinds, len(settings.kinds))
    standing: dict[Matter, Said] = {}
    tickets = []
    for number in range(settings.tickets):
        new = [each for each in said if each.before == number]
        standing |= {each.matter: each for each in new}
        ticket = Ticket(_messages(new, list(standing.values()), settings, rng))
        ready = _ready(backlog, standing, max(number - settings.span, 0))
        if ready and not (number in places and waiting):
            kind, function = min(ready, key=lambda each: kinds.index(each[0]))
            kinds.append(kinds.pop(kinds.index(kind)))
            backlog.remove((kind, function))
            needs = [standing[each] for each in matters_of(kind, function.name)]
            change = CodeChange(kind, function, tuple(each.value for each in needs))
            tickets.append(ticket._replace(change=change, needs=needs))
        elif waiting:
            tickets.append(ticket._replace(repair=waiting.pop(0)))
        else:
            break
    return tickets


def _backlog(
    functions: Sequence[RepoFunction], settings: QueueSettings, rng: random.Random
) -> list[tuple[str, RepoFunction]]:
    """The changes that the team talks about. Only a few of them become tickets."""
    possible = [(kind, each) for each in functions for kind in settings.kinds if suits(kind, each)]
    rng.shuffle(possible)
    backlog, matters = [], set[Matter]()
    for kind, function in possible:
        if len(matters) >= settings.decisions * (settings.tickets + 1):
            break
        backlog.append((kind, function))
        matters.update(matters_of(kind, function.name))
    return backlog


def _decisions(
    backlog: Sequence[tuple[str, RepoFunction]], settings: QueueSettings, rng: random.Random
) -> list[Said]:
    matters = list(dict.fromkeys(m for kind, each in backlog for m in matters_of(kind, each.name)))
    rng.shuffle(matters)
    turns = itertools.cycle([0, *range(settings.tickets)])
    said, taken = [], set[str]()
    for matter in matters:
        topic = TOPICS[matter.topic]
        value = _new_value(matter, taken, rng)
        before = 0 if topic.choices else next(turns)
        said.append(Said(matter, value, before, worded(matter, value, rng.choice(topic.phrases))))
        chance = _CONVENTIONS_REVERSED if topic.choices else settings.reversals
        if rng.random() < chance and before + 1 < settings.tickets:
            value, later = (
                _new_value(matter, taken, rng),
                rng.randrange(before + 1, settings.tickets),
            )
            said.append(Said(matter, value, later, worded(matter, value, rng.choice(REVERSALS))))
    return said


def _new_value(matter: Matter, taken: set[str], rng: random.Random) -> str:
    """No two matters share a value, so that a note cannot hold one by chance."""
    taken.add(value := _other_value(matter, taken, rng))
    return value


def _other_value(matter: Matter, taken: set[str], rng: random.Random) -> str:
    draws = iter(lambda: TOPICS[matter.topic].draw(rng), None)
    return next(each for each in draws if each not in taken)


def _ready(
    backlog: Sequence[tuple[str, RepoFunction]], standing: Mapping[Matter, Said], by: int
) -> list[tuple[str, RepoFunction]]:
    """The changes whose decisions are all made, and one of the function's own by that ticket."""
    return [
        (kind, function)
        for kind, function in backlog
        if standing.keys() >= set(matters := matters_of(kind, function.name))
        if any(standing[each].before <= by for each in matters if each.function)
    ]


def _messages(
    new: Sequence[Said], standing: Sequence[Said], settings: QueueSettings, rng: random.Random
) -> str:
    if not new:
        return ""
    messages = [*_by_speaker(new), *rng.sample(SMALL_TALK, settings.asides)]
    for each in rng.sample(standing, min(settings.asides, len(standing))):
        value = _other_value(each.matter, {each.value}, rng)
        refusal = worded(each.matter, value, rng.choice(REFUSALS))
        messages.append(f"{TOPICS[each.matter.topic].speaker}: {refusal}")
    rng.shuffle(messages)
    return "\n".join(["Messages from the team:", *messages])


def _by_speaker(new: Sequence[Said]) -> Iterator[str]:
    tables = defaultdict(list)
    for each in new:
        topic = TOPICS[each.matter.topic]
        if each.text.startswith(" "):
            tables[f"{topic.speaker}: {topic.table}"].append(each.text)
        else:
            yield f"{topic.speaker}: {each.text}"
    yield from ("\n".join([title, *rows]) for title, rows in tables.items())
