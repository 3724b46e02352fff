"""Where the player is and what lies around it: worked out from sights, and kept as notes.

A place is a complex number, east and south of where the notes begin. The topics are `self`, `map`
(8 by 8 tiles a line), `edge`, `place` (where a kind was last seen) and `done`.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from memgym_envs.agents.player import GameView, Known, Note
from memgym_envs.tracks.crafter import words

MOVES = {complex(*offset): action for action, offset in words.MOVES.items()}
GROUND = frozenset({"grass", "path", "sand"})
ROCK = frozenset({"stone", "coal", "iron", "diamond"})
BEINGS = frozenset({"cow", "zombie", "skeleton", "arrow", "plant"})
# The text names few tiles. These marks, on every fourth, say that the area has been in view.
HILL, LOWLAND, MARK_EVERY = "hill", "lowland", 4

_DIRECTIONS = {action: direction for direction, action in MOVES.items()}
_LANDMARKS = ("water", "tree", "cow", "plant", "table", "furnace", *sorted(ROCK))
_TERRAIN = "grass path sand stone coal iron diamond water lava tree table furnace"
_KINDS = dict(zip("gpascidwltbfho", (*_TERRAIN.split(), HILL, LOWLAND), strict=True))
_LETTERS: dict[str | None, str] = {kind: letter for letter, kind in _KINDS.items()}
_SIDE = 8
_BLOCK = [complex(x, y) for y in range(_SIDE) for x in range(_SIDE)]
_VIEW = [complex(*offset) for offset in words.VIEW]


def distance(offset: complex) -> float:
    return abs(offset.real) + abs(offset.imag)


def _written(place: complex) -> str:
    return f"{int(place.real)},{int(place.imag)}"


def _place(written: str) -> complex:
    x, y = written.split(",")
    return complex(int(x), int(y))


def _block_of(place: complex) -> complex:
    return complex(place.real // _SIDE, place.imag // _SIDE)


@functools.lru_cache(maxsize=1024)
def _tiles(block: str, letters: str) -> dict[complex, str]:
    corner = _place(block) * _SIDE
    pairs = zip(_BLOCK, letters, strict=False)
    return {corner + offset: _KINDS[letter] for offset, letter in pairs if letter in _KINDS}


class Clue(NamedTuple):
    """What a scene tells of one tile."""

    possible: frozenset[str]
    likely: str | None  # where all that is possible behaves alike
    is_named: bool


@functools.cache
def _clue(kinds: tuple[str, ...], is_named: bool = False) -> Clue:
    possible = frozenset(kinds)
    if possible & (BEINGS | GROUND):  # a being hides the tile, and one ground may pass for another
        possible |= GROUND | ({"water", "lava"} if "arrow" in kinds else set())
    terrain = [kind for kind in kinds if kind in _LETTERS]
    if is_named and terrain:
        return Clue(possible, terrain[0], True)
    if possible <= BEINGS | GROUND:
        return Clue(possible, (*terrain, "grass")[0], False)
    return Clue(possible, terrain[0] if possible <= ROCK else None, False)


@functools.lru_cache(maxsize=256)
def _look(text: str) -> tuple[words.Scene, dict[complex, str], dict[complex, Clue]] | None:
    """A tile that is not named can only be of a kind that was named nearer by."""
    if not (scene := words.read(text)):
        return None
    named = {complex(*offset): kind for kind, offset in scene.nearest.items()}
    clues, nearer, rest = {}, tuple[str, ...](), _clue((words.EDGE,))
    for offset in _VIEW:
        if kind := named.get(offset):
            nearer += (kind,)
            clues[offset], rest = _clue((kind,), True), _clue(nearer)
        else:
            clues[offset] = rest
    return scene, named, clues


class Chart:
    """Raises `ValueError` where the sight or a note was cut short."""

    def __init__(self, sight: GameView, known: Known) -> None:
        if not (looked := _look(sight.text)):
            raise ValueError("The sight describes no scene.")
        self.scene, self._named, self.clues = looked
        self.step, self._command, self.done = sight.step, sight.command, known["done"]
        self.tiles: dict[complex, str] = {}
        for block, letters in known["map"].items():
            self.tiles.update(_tiles(block, letters))
        self.places = {kind: _place(at) for kind, at in known["place"].items() if at != "gone"}
        self._edges = {_place(side): int(reach) for side, reach in known["edge"].items()}
        first = f"at 0,0 facing {'0,0' if sight.step else '0,1'} since {sight.step}"
        _, at, _, facing, _, since, *beside = known["self"].get("now", first).split()
        self.at, self.facing = _place(at), _place(facing)  # it faces 0,0 while it cannot tell
        self.since = int(since)
        self._beside = dict(zip(map(_place, beside[1::2]), beside[::2], strict=True))
        self.faced = self._beside.get(self.facing)  # the being, if any

    def is_beyond_edge(self, place: complex) -> bool:
        return any((place / side).real >= reach for side, reach in self._edges.items())

    def kind_at(self, place: complex) -> str | None:
        kind = self.tiles.get(place)
        if kind in (None, HILL, LOWLAND):
            return words.EDGE if self._edges and self.is_beyond_edge(place) else None
        return kind

    def beings(self) -> dict[complex, str]:
        seen = self._named | ({self.facing: self.scene.ahead} if self.facing else {})
        return {self.at + offset: kind for offset, kind in seen.items() if kind in BEINGS}

    def unknown_blocks(self, known: Known, *places: complex) -> list[str]:
        blocks = dict.fromkeys(_written(_block_of(place)) for place in places)
        return [block for block in blocks if block not in known["map"]]

    def update(self) -> Iterator[Note]:
        """Take in the sight. The chart must have been made from what was known before it."""
        if direction := _DIRECTIONS.get(self._command):
            self.at += direction * (self.step > self.since and self._has_moved(direction))
            self.facing = direction
        yield from self._draw()
        yield from self._landmarks()
        state = f"at {_written(self.at)} facing {_written(self.facing)} since {self.since}"
        for place, kind in self.beings().items():
            state += f" {kind} {_written(place - self.at)}" * (place - self.at in MOVES)
        yield Note("self", "now", state)

    def _has_moved(self, direction: complex) -> bool:
        """The text never says. After a bump, every obstacle is named where it was before."""
        if direction in self._beside:
            return False
        if self.scene.ahead in GROUND | BEINGS:
            return True
        if (target := self.kind_at(self.at + direction)) in GROUND:
            return True
        if self.scene.ahead == words.EDGE:
            return target != words.EDGE
        for offset, clue in self.clues.items():
            kind = self.kind_at(self.at + offset)
            if clue.is_named and clue.likely not in GROUND and kind != clue.likely:
                return True
            if kind and kind not in clue.possible:
                return True
        return False

    def _draw(self) -> Iterator[Note]:
        clues = {0j: _clue(("path",)), **self.clues}
        if self.facing:
            clues[self.facing] = _clue((self.scene.ahead,), True)
        changed = {}
        for offset, clue in clues.items():
            place = self.at + offset
            kind = old = self.tiles.get(place)
            if clue.is_named or kind not in clue.possible:
                kind = clue.likely or (old if old in (HILL, LOWLAND) else None)
            if not (kind or place.real % MARK_EVERY or place.imag % MARK_EVERY):
                kind = HILL if self._is_in_hills() else LOWLAND
            if kind != old:
                changed[_block_of(place)] = True
                if kind:
                    self.tiles[place] = kind
                else:
                    del self.tiles[place]
        for block in changed:
            kinds = [self.tiles.get(block * _SIDE + offset) for offset in _BLOCK]
            letters = "".join([_LETTERS.get(kind, ".") for kind in kinds])
            yield Note("map", _written(block), letters.rstrip(".") or ".")

    def _is_in_hills(self) -> bool:
        return any(kind in ROCK and distance(at) <= 3 for at, kind in self._named.items())

    def _landmarks(self) -> Iterator[Note]:
        nearest = {kind: offset for offset, kind in self._named.items()}
        if offset := nearest.get(words.EDGE):
            side = offset / abs(offset)
            reach = int(((self.at + offset) / side).real)
            if self._edges.get(side) != reach:
                yield Note("edge", _written(side), str(reach))
        for kind in _LANDMARKS:
            old, offset = self.places.get(kind), nearest.get(kind)
            clue = None if old is None else self.clues.get(old - self.at)
            is_gone = old == self.at or (clue and kind not in clue.possible)
            if offset and (old is None or is_gone or distance(self.at + offset - old) > 6):
                yield Note("place", kind, _written(self.at + offset))
            elif is_gone:
                yield Note("place", kind, "gone")
