"""Reading an observation. A place is an index into the map, which has a margin all round."""

import functools
import re
import string
from typing import NamedTuple

from memgym_envs.tracks.nethack.actions import MOVES

ROW, ROWS, MARGIN = 83, 25, 2
STEPS = {name: dy * ROW + dx for name, (dx, dy) in MOVES.items()}
WAYS = {step: name for name, step in STEPS.items()}
STRAIGHT = tuple(WAYS)[:4]
# The kinds of ground. What a monster or an item stands on is not shown.
BLANK, WALL, FLOOR, CORRIDOR, DOOR, COVERED, BOULDER, TRAP, LAVA = " |.#+?`^}"
SOLID = BLANK + WALL

_GROUND = dict.fromkeys(range(256), COVERED) | str.maketrans(" |-.#`^}<>", " ||.#`^|..")
_NAMED = {"open door": DOOR, "closed door": DOOR, "molten lava": LAVA, "iron bars": WALL}
_NAMED |= {"tree": WALL, "web": TRAP, "raised drawbridge": WALL}
_MONSTER_SYMBOLS = string.ascii_letters + "@&';:~"
_PARTS = re.compile(
    r"(?ms)(?P<said>.*)^You (?:\(.*?\) )?are at x=(?P<x>\d+) y=(?P<y>\d+)\.$.*?"
    r"(?:^On the map, nearest first:\n(?P<things>.*?))?"
    r"^Map, from x=(?P<left>\d+) y=(?P<top>\d+)[^\n]*\n(?P<map>.*?)^Inventory:(?P<items>.*)"
    r"^St (?P<states>[^\n]*)\nHP (?P<hp>\d+)/(?P<most_hp>\d+).*depth (?P<depth>-?\d+), "
    r"turn (?P<turn>\d+)(?:\nYou can only (?P<actions>[^\n]*))?"
)
_OFFSET = re.compile(r"(\d+) (north|east|south|west)")


class GameScreen(NamedTuple):
    said: str  # the messages, and any question or menu
    here: int
    ground: str
    things: dict[str, tuple[int, ...]]
    monsters: dict[int, str]
    items: dict[str, str]  # by letter
    states: str
    actions: str  # empty where the task allows all
    hp: int
    most_hp: int
    depth: int
    turn: int

    def key(self, place: int) -> str:
        """A place as the notes name it: depth, x, y."""
        return f"{self.depth},{place % ROW - MARGIN},{place // ROW - MARGIN}"

    def allows(self, action: str) -> bool:
        return not self.actions or action in self.actions

    def item(self, pattern: str) -> str:
        """The letter of the newest item that matches, or ""."""
        found = (
            letter for letter, name in reversed(self.items.items()) if re.search(pattern, name)
        )
        return next(found, "")


def place_at(x: int | str, y: int | str) -> int:
    return (int(y) + MARGIN) * ROW + int(x) + MARGIN


def distance(one: int, other: int) -> int:
    return max(abs(one % ROW - other % ROW), abs(one // ROW - other // ROW))


@functools.cache
def _offset(way: str) -> int:
    return sum(int(count) * STEPS[name] for count, name in _OFFSET.findall(way))


@functools.lru_cache(maxsize=256)
def read(text: str) -> GameScreen | None:
    """None if the text is no whole observation, as when it was cut to fit the context."""
    if not (parts := _PARTS.match(text)):
        return None
    here, indent = place_at(parts["x"], parts["y"]), " " * (int(parts["left"]) + MARGIN)
    rows = "".join((indent + row).ljust(ROW) for row in parts["map"].splitlines())
    symbols = (" " * ROW * (int(parts["top"]) + MARGIN) + rows).ljust(ROW * ROWS)
    ground, things, monsters = list(symbols.translate(_GROUND)), {}, {}
    for line in (parts["things"] or "").splitlines():
        name, _, ways = line.partition(": ")
        things[name] = tuple(here + step for step in map(_offset, ways.split("; ")) if step)
        for place in things[name]:
            ground[place] = _NAMED.get(name, ground[place])
            is_living = symbols[place] in _MONSTER_SYMBOLS and "statue" not in name
            if is_living or name.startswith("interior of"):
                monsters[place] = name
    ground[here] = COVERED
    items = {line[0]: line[4:] for line in parts["items"].splitlines() if line[1:4] == " - "}
    numbers = (int(parts[name]) for name in ("hp", "most_hp", "depth", "turn"))
    words = parts["states"], parts["actions"] or ""
    return GameScreen(
        parts["said"], here, "".join(ground), things, monsters, items, *words, *numbers
    )
