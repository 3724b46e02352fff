"""Crafter's own engine, made repeatable and spared from drawing. Importing this needs the extra."""

import copy
import functools
from typing import Any

import numpy as np

from memgym_envs.tracks.crafter.words import EDGE, ITEMS, VIEW, VITALS, Offset, Scene
from memgym_envs.utils.imports import require

crafter = require("crafter", "games")

_PICTURE_SIZE = (288, 288)
_NIGHT_NOISE = (63, 49)
_ACTIVE_WITHIN = 18  # creatures farther from the player stand still


class CrafterGame(crafter.Env):  # type: ignore[name-defined, misc]
    """Goes through the same states as `crafter.Env`, whose steps each draw one small frame."""

    def _obs(self) -> None:
        """No frame is drawn, but the random numbers that it would have taken are."""
        if self._world.daylight < 0.5:
            self._world.random.random_sample(_NIGHT_NOISE)

    def _advance(self, action: int) -> None:
        """`step` without its frame, map and reward, and with distances in plain integers."""
        self._step += 1
        self._update_time()
        player, *others = self._world.objects
        player.action = self.action_names[action]
        player.update()
        x, y = player.pos.tolist()
        for other in others:
            east, south = other.pos.tolist()
            if abs(east - x) + abs(south - y) < _ACTIVE_WITHIN:
                other.update()
        if self._step % 10 == 0:
            for chunk, members in self._world.chunks.items():
                # Who vanishes is picked by index, and a set's order depends on memory addresses.
                self._balance_chunk(chunk, sorted(members, key=lambda each: each.pos.tolist()))
        self._obs()

    @property
    def position(self) -> Offset:
        x, y = self._player.pos.tolist()
        return x, y

    @property
    def achievements(self) -> list[str]:
        return [name for name, count in self._player.achievements.items() if count]

    def copy(self) -> "CrafterGame":
        return copy.deepcopy(self, {id(self._textures): self._textures})

    def picture(self) -> Any:
        """The night's noise must not use the world's generator, or it would change the future."""
        world = self._world
        kept, world.random = world.random, np.random.RandomState(self._step)
        try:
            return np.ascontiguousarray(self.render(_PICTURE_SIZE))
        finally:
            world.random = kept

    def scene(self) -> Scene:
        world, player = self._world, self._player
        (x, y), (width, height) = player.pos.tolist(), world.area
        material, occupant = world._mat_map.item, world._obj_map.item
        nearest: dict[str, Offset] = {}
        ahead = EDGE
        for offset in VIEW:
            place = x + offset[0], y + offset[1]
            if not (0 <= place[0] < width and 0 <= place[1] < height):
                kind = EDGE
            elif number := occupant(place):
                kind = type(world._objects[number]).__name__.lower()
            else:
                kind = world._mat_names[material(place)]
            nearest.setdefault(kind, offset)
            if offset == player.facing:
                ahead = kind
        has = player.inventory
        vitals, items = {n: has[n] for n in VITALS}, {n: has[n] for n in ITEMS if has[n]}
        return Scene(nearest, ahead, vitals, items, player.sleeping)

    def play(self, action: int) -> bool:
        """Take a step. Returns whether the player's action did anything, as sleeping on does."""
        player = self._player
        has, target = player.inventory, player.pos + player.facing
        creature = self._world[target][1]

        def state() -> tuple[Any, ...]:
            health, items = creature and creature.health, [has[name] for name in ITEMS]
            return player.pos.tolist(), player.facing, items, self._world[target][0], health

        before, food, drink, slept = state(), has["food"], has["drink"], player.sleeping
        self._advance(action)
        fed = has["food"] > food or has["drink"] > drink
        return bool(slept or player.sleeping or fed or state() != before)


_blank = functools.cache(CrafterGame)  # which loads the textures


@functools.lru_cache(maxsize=32)  # a comparison starts each world once for each strategy
def _generated(world: int) -> CrafterGame:
    game = _blank().copy()
    game._seed = world
    game.reset()
    return game


def new_game(world: int) -> CrafterGame:
    """The first episode of `crafter.Env(seed=world)`."""
    return _generated(world).copy()
