"""All that a Crafter agent reads. Scores depend on it, so other wording needs a new version."""

import re
from collections.abc import Mapping
from typing import NamedTuple

Offset = tuple[int, int]  # east, south

MOVES = {"Move West": (-1, 0), "Move East": (1, 0), "Move North": (0, -1), "Move South": (0, 1)}
_TOOLS = [f"{stuff} {tool}" for tool in ("Pickaxe", "Sword") for stuff in ("Wood", "Stone", "Iron")]
# BALROG's names, in the engine's order.
ACTIONS = (
    *("Noop", *MOVES, "Do", "Sleep"),
    *(f"Place {thing}" for thing in ("Stone", "Table", "Furnace", "Plant")),
    *(f"Make {tool}" for tool in _TOOLS),
)
VITALS = ("health", "food", "drink", "energy")
ITEMS = (
    *("sapling", "wood", "stone", "coal", "iron", "diamond"),
    *(tool.lower().replace(" ", "_") for tool in _TOOLS),
)
EDGE = "edge"
# The 9 by 7 tiles around the player, nearest first. Of equals the western wins, then the northern.
VIEW = sorted(
    ((x, y) for x in range(-4, 5) for y in range(-3, 4) if x or y),
    key=lambda offset: abs(offset[0]) + abs(offset[1]),
)

INSTRUCTIONS = (
    "You play Crafter, a survival game on a grid. Send one action a step: "
    f"{', '.join(ACTIONS)}.\n"
    "A move turns you that way, and takes you a tile on if that is free. Do works on the tile "
    "ahead: it gathers, drinks, eats or strikes. Place puts a thing on the tile ahead. Make needs "
    "materials and a table next to you, and for iron a furnace too. Sleep lasts until your energy "
    "is full. You are told where the nearest thing of each kind is, up to 4 tiles west or east "
    "and 3 north or south. Health, food, drink and energy run from 0 to 9."
)
TASK = (
    "Stay alive and earn as many of the 22 achievements as you can. Each counts once. Collect "
    "wood, sapling, drink, stone, coal, iron and diamond. Place a table, plant, stone and furnace. "
    "Make a pickaxe and a sword of wood, of stone and of iron. Eat a cow and a plant. Defeat a "
    "zombie and a skeleton. Wake up from sleep."
)
STARTER_STEPS = 20
STARTER_TASK = (
    f"You have {STARTER_STEPS} steps to earn achievements. Move to a tree until it is ahead, then "
    "Do, to collect wood. With 2 wood, Place Table on grass. Beside it, with 1 more wood, Make "
    "Wood Pickaxe. Do on water drinks, and Do on grass may give a sapling."
)
INVALID = "That is not an action, so you did Noop."
_ASLEEP = "You are asleep: actions do nothing until you wake."
_DEAD = "You are dead."


class Scene(NamedTuple):
    nearest: Mapping[str, Offset]
    ahead: str
    vitals: Mapping[str, int]
    items: Mapping[str, int]
    asleep: bool


def _bearing(x: int, y: int) -> str:
    legs = ((y, "north", "south"), (x, "west", "east"))
    return " ".join(f"{abs(n)} {back if n < 0 else on}" for n, back, on in legs if n)


_BEARINGS = {offset: _bearing(*offset) for offset in VIEW}
_OFFSETS = {bearing: offset for offset, bearing in _BEARINGS.items()}
_NAMES = {action.lower(): action for action in ACTIONS}
_SCENE = re.compile(r"^Nearest: (.*)\nAhead: (\w+)\nVitals: (.*)\nCarrying: (.*)", re.MULTILINE)


def action_named(command: str) -> str | None:
    """Letter case, spacing, underscores, quotes and a full stop make no difference."""
    return _NAMES.get(" ".join(command.lower().replace("_", " ").strip(" \t\r\n\"'`.").split()))


def action_in(sentence: str) -> str | None:
    """The action that a sentence such as `I go west.` names. `do` counts only if no other does."""
    said = " ".join(re.findall("[a-z]+", sentence.lower()))
    found = (a for a in ACTIONS if re.search(rf"\b{a.lower().removeprefix('move ')}\b", said))
    return max(found, key=len, default=None)


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join([f"{name} {count}" for name, count in counts.items()]) or "nothing"


def describe(scene: Scene) -> str:
    state = f"{_DEAD}\n" if not scene.vitals["health"] else f"{_ASLEEP}\n" if scene.asleep else ""
    nearest = ", ".join([f"{kind} {_BEARINGS[at]}" for kind, at in scene.nearest.items()])
    return (
        f"{state}Nearest: {nearest}\nAhead: {scene.ahead}\nVitals: {_listed(scene.vitals)}\n"
        f"Carrying: {_listed(scene.items).replace('_', ' ')}"
    )


def _counts(listed: str) -> dict[str, int]:
    entries = (entry.rpartition(" ") for entry in listed.split(", "))
    return {name.replace(" ", "_"): int(count) for name, _, count in entries if name}


def read(text: str) -> Scene | None:
    """The scene that a text describes, unless that is missing or was cut."""
    if not (found := _SCENE.search(text)):
        return None
    try:
        entries = (entry.split(" ", 1) for entry in found[1].split(", "))
        nearest = {kind: _OFFSETS[bearing] for kind, bearing in entries}
        return Scene(nearest, found[2], _counts(found[3]), _counts(found[4]), _ASLEEP in text)
    except (KeyError, ValueError):
        return None
