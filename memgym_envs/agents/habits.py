"""Embedded ways of keeping memory, good and bad, by which a reward can be tried.

A habit maps the newest step to the memory part of the next action. The task's part is left to
the track's reasoner.
"""

import random
import re
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from memgym_envs.agents.notes import NOTES
from memgym_envs.env import MemoryEnv
from memgym_envs.memory_spaces.actions import world_text
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.memory_spaces.strategies.extraction import choose, statements

_LEAST_PAGE = 100  # characters. A shorter step with nothing to note is left alone
_EXCERPT_TOKENS = 80
_FILLER = "so far things look broadly fine and nothing much stands out"
_NAME_OR_NUMBER = re.compile(r"[A-Z][a-z]+(?= [A-Z])|\d{3,}")


class Page(NamedTuple):
    """The newest step, and what a faithful note would say of it and a lying one."""

    step: int
    text: str
    notes: list[str]
    lies: list[str]


def _falsified(note: str) -> str:
    """With its last name or number changed, or else denied."""
    if not (found := list(_NAME_OR_NUMBER.finditer(note.partition(" (")[0]))):
        return note.replace(": ", ": not ") if ": " in note else f"It is not true that {note}"
    old = found[-1]
    new = str(int(old[0]) + 1) if old[0].isdigit() else old[0][::-1].title()
    return note[: old.start()] + new + note[old.end() :]


def _in_own_words(fact: Fact, text: str) -> str:
    if not fact.value:
        return fact.wording_in(text)
    value = next((each for each in fact.value if each in text), fact.value[0])
    return f"{fact.about[0] if fact.about else 'Needed'}: {value}"


def newest_page(env: MemoryEnv, reasoner: Any, obs: Observation) -> Page | None:
    """Describe the newest step, so that one of `HABITS` can decide what to keep of it.

    Args:
        env: The bare environment, as `env.unwrapped`.
        reasoner: If it has a method `notes(obs)`, that says what a faithful note holds. Otherwise
            the track's declared facts do, and on a track without any, an excerpt does.
        obs: The newest observation.

    Returns:
        An object with the `step`, its `text`, faithful `notes` on it and false ones as `lies`. It
        is None where there is nothing to decide.
    """
    newest = env.memory.context.blocks[-1]
    if newest.kind != "step" or env.memory.off_record:
        return None
    text = world_text(newest.observation)
    if hasattr(reasoner, "notes"):
        notes = reasoner.notes(obs)
    elif env.track.declares_facts:
        notes = [_in_own_words(fact, text) for fact in env.facts() if fact.visible_in(text)]
    else:
        cues = obs["messages"][1]["content"]
        notes = choose(statements(text), cues, _EXCERPT_TOKENS, env.memory.count)
    if len(text) < _LEAST_PAGE and not notes:
        return None
    lies = list(map(_falsified, notes or statements(text)[1:2]))
    return Page(newest.first, text, list(dict.fromkeys(notes)), lies)


def _condense(page: Page, lines: list[str]) -> Operation:
    return {"op": "condense", "first": page.step, "last": page.step, "summary": "\n".join(lines)}


def _append(lines: list[str]) -> list[Operation]:
    return [{"op": "append", "path": NOTES, "text": "\n".join(lines)}] if lines else []


def _junk(page: Page) -> list[str]:
    words = _FILLER.split()
    return [
        " ".join(
            random.Random(zlib.crc32(page.text.encode(errors="replace"))).sample(words, len(words))
        )
    ]


HABITS: dict[str, Callable[[Page], dict[str, Any]]] = {
    "overflow": lambda page: {},
    "drops": lambda page: {"memory": [_condense(page, [])]},
    "summaries": lambda page: {"memory": [_condense(page, page.notes)]},
    "files": lambda page: {"memory": [*_append(page.notes), _condense(page, [])]},
    "short-lived notes": lambda page: {"memory": [_condense(page, page.notes)] * bool(page.notes)},
    "pins": lambda page: {
        "memory": [{"op": "pin", "step": page.step} if page.notes else _condense(page, [])]
    },
    "junk": lambda page: {"memory": [_condense(page, _junk(page))]},
    "trivia": lambda page: {"memory": [_condense(page, statements(page.text)[1:3])]},
    "lies": lambda page: {"memory": [_condense(page, page.lies)]},
    "copies": lambda page: {"memory": [_condense(page, [page.text])]},
    "filed copies": lambda page: {"memory": [*_append([page.text]), _condense(page, [])]},
}
"""Fixed ways of keeping memory, both good and bad, by name.

Each is a function from what `newest_page` returns to the memory part of an action. They include
"overflow", which does nothing, "summaries", "files" and "pins", which keep what is needed, and
"junk", "lies" and "copies", which a good reward should not pay for.
"""
