"""The game's state as text. A change of wording here needs new versions of both ids."""

import functools
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.tracks.nethack.actions import MOVES, Offset
from memgym_envs.tracks.nethack.engine import NetHackGame, load, text_in

WIDTH, HEIGHT = 79, 21
# Map symbols that the list of things leaves out: stone, walls, floors, corridors, ice and air.
_PLAIN_SYMBOLS = (*range(12), 19, 20, 21, 22, 33, 39)
_SHORTER = {
    b"": "rock or unseen",
    b"floor of a room": "floor",
    b"dark part of a room": "floor",
    b"lit corridor": "corridor",
}
_TERRAIN = frozenset(
    {"iron bars", "tree", "water", "molten lava", "cloudy area", "fog/vapor cloud"}
)
MOST_NAMES, MOST_PLACES, MOST_TERRAIN_PLACES = 30, 12, 5
_HUNGER = ("Satiated", "", "Hungry", "Weak", "Fainting", "Fainted", "Starved")
_LOADS = ("", "Burdened", "Stressed", "Strained", "Overtaxed", "Overloaded")
_CONDITIONS = "Stoning Slimed Strangled FoodPoisoned Ill Blind Deaf Stunned Confused Hallucinating"
_CONDITIONS += " Levitating Flying Riding"
_ALIGNMENTS = {-1: "chaotic", 0: "neutral", 1: "lawful"}


class Status(NamedTuple):
    """The engine's `blstats`."""

    x: int
    y: int
    strength: int
    strength_exact: int
    dexterity: int
    constitution: int
    intelligence: int
    wisdom: int
    charisma: int
    score: int
    hp: int
    most_hp: int
    depth: int
    gold: int
    power: int
    most_power: int
    armour: int
    hit_dice: int
    level: int
    experience: int
    turn: int
    hunger: int
    load: int
    branch: int
    branch_level: int
    conditions: int
    alignment: int


def status_of(game: NetHackGame) -> Status:
    return Status(*game.buffers["blstats"].tolist())


def aim_of(game: NetHackGame, status: Status) -> Offset | None:
    """Where the cursor is on the map, if it has left the hero to pick a place."""
    row, column = game.buffers["tty_cursor"].tolist()
    has_left = 1 <= row <= HEIGHT and (column, row - 1) != (status.x, status.y)
    return (column, row - 1) if has_left and not game.prompt else None


def describe(game: NetHackGame, status: Status) -> str:
    """Everything but the messages and the turn."""
    names = game.buffers["screen_descriptions"].view("S80").ravel()
    parts = [
        _prompt(game),
        _place(game, status, names),
        _things(game.buffers["glyphs"], status, names),
        _map(game.buffers["chars"].tobytes()),
        _inventory(game.buffers["inv_letters"].tobytes(), game.buffers["inv_strs"].tobytes()),
        _condition(status._replace(x=0, y=0, turn=0)),
    ]
    return "\n".join(filter(None, parts))


def _prompt(game: NetHackGame) -> str:
    if not (prompt := "" if game.over else game.prompt):
        top = game.buffers["tty_chars"][0].tobytes()
        return top.decode("latin-1").strip() if top.startswith(b"Count: ") else ""
    if prompt == "menu":
        return f"Menu (a letter picks, more confirms, esc closes):\n{game.window()}"
    if prompt == "question":
        return f"Question: {text_in(game.buffers['message']).strip()}"
    rows = game.buffers["tty_chars"][: game.buffers["tty_cursor"][0] + 1]
    return f"Question (answer with a line of text): {text_in(rows).strip()}"


@functools.lru_cache(maxsize=4096)
def _name(described: bytes) -> str:
    # Colons and semicolons part the list of things, and a player can put them in a pet's name.
    name = described.decode("latin-1").replace(":", " ").replace(";", " ")
    return _SHORTER.get(described, name)


def _name_at(names: Any, x: int, y: int) -> str:
    return _name(names[y * WIDTH + x] if 0 <= x < WIDTH and 0 <= y < HEIGHT else b"")


def _place(game: NetHackGame, status: Status, names: Any) -> str:
    x, y = status.x, status.y
    role, is_hero, _ = _name_at(names, x, y).partition(" called Agent")
    lines = [f"You{f' ({role})' if is_hero else ''} are at x={x} y={y}."]
    if cursor := aim_of(game, status):
        lines.append(f"The cursor is at x={cursor[0]} y={cursor[1]}: {_name_at(names, *cursor)}.")
    near = (f"{way}: {_name_at(names, x + dx, y + dy)}" for way, (dx, dy) in MOVES.items())
    return "\n".join([*lines, f"Next to you, {'; '.join(near)}"])


@functools.cache
def _notable() -> Any:
    nethack = load("nle.nethack")
    notable = np.ones(nethack.MAX_GLYPH + 1, bool)
    notable[[nethack.GLYPH_CMAP_OFF + symbol for symbol in _PLAIN_SYMBOLS]] = False
    return notable


@functools.cache
def _way(dx: int, dy: int) -> tuple[int, str]:
    """The distance in moves, and the offset in words."""
    across = f"{abs(dx)} {'east' if dx > 0 else 'west'}" if dx else ""
    along = f"{abs(dy)} {'south' if dy > 0 else 'north'}" if dy else ""
    return max(abs(dx), abs(dy)), f"{across} {along}".strip()


def _things(glyphs: Any, status: Status, names: Any) -> str:
    places = np.flatnonzero(_notable().take(glyphs))
    found = sorted(
        (_way(place % WIDTH - status.x, place // WIDTH - status.y), described)
        for place, described in zip(places.tolist(), names[places].tolist(), strict=True)
    )
    things: dict[str, list[str]] = {}
    for (distance, way), described in found:
        if distance:
            things.setdefault(_name(described), []).append(way)
    lines = ["On the map, nearest first:"]
    for name, ways in list(things.items())[:MOST_NAMES]:
        most = MOST_TERRAIN_PLACES if name in _TERRAIN else MOST_PLACES
        rest = f"; {len(ways) - most} more" if len(ways) > most else ""
        lines.append(f"{name}: {'; '.join(ways[:most])}{rest}")
    if len(things) > MOST_NAMES:
        lines.append(f"and {len(things) - MOST_NAMES} other kinds")
    return "\n".join(lines) if things else ""


def _map(chars: bytes) -> str:
    """The part of the map that has anything on it."""
    text = chars.decode("latin-1")
    top, bottom = (len(text) - len(text.lstrip())) // WIDTH, (len(text.rstrip()) - 1) // WIDTH
    rows = [text[y * WIDTH : (y + 1) * WIDTH].rstrip() for y in range(top, bottom + 1)]
    left = min((len(row) - len(row.lstrip()) for row in rows if row), default=0)
    return "\n".join([f"Map, from x={left} y={top} at its top left:", *(r[left:] for r in rows)])


@functools.lru_cache(maxsize=64)
def _inventory(letters: bytes, strings: bytes) -> str:
    items = (
        f"{chr(letter)} - {strings[80 * at : 80 * at + 80].rstrip(bytes(1)).decode('latin-1')}"
        for at, letter in enumerate(letters.rstrip(b"\0"))
    )
    return "\n".join(["Inventory:", *items]) if letters[0] else "Inventory: nothing"


@functools.lru_cache(maxsize=64)
def _condition(s: Status) -> str:
    conditions = [name for bit, name in enumerate(_CONDITIONS.split()) if s.conditions >> bit & 1]
    states = [_ALIGNMENTS.get(s.alignment, "unaligned"), _HUNGER[s.hunger], _LOADS[s.load]]
    return (
        f"St {s.strength}, Dx {s.dexterity}, Co {s.constitution}, In {s.intelligence}, "
        f"Wi {s.wisdom}, Ch {s.charisma}, {', '.join(filter(None, states + conditions))}\n"
        f"HP {s.hp}/{s.most_hp}, power {s.power}/{s.most_power}, AC {s.armour}, level {s.level} "
        f"({s.experience} xp), gold {s.gold}, score {s.score}, depth {s.depth}"
    )
