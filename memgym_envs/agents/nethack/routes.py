"""Where to go next. A blank on the map is rock or unseen, and only memory tells which for sure."""

import heapq
import re
import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from memgym_envs.agents.nethack.screen import (
    BLANK,
    BOULDER,
    CORRIDOR,
    COVERED,
    DOOR,
    FLOOR,
    LAVA,
    ROW,
    SOLID,
    STRAIGHT,
    TRAP,
    WALL,
    WAYS,
    GameScreen,
)

NEVER = 10_000.0
# These never chase, and hurt whoever hits them.
PASSIVE = re.compile(r"floating eye|gas spore|mold|jelly|acid blob|shrieker|[ck]atrice|lichen")
_ROOM = re.compile(rf"(?s)[.?]{{2}}.{{{ROW - 2}}}[.?]{{2}}")
_COSTS = {FLOOR: 1.0, CORRIDOR: 1.0, COVERED: 1.0, DOOR: 1.5, BOULDER: 4.0, TRAP: 15.0}
SPELL = 30


def chance(*of: int) -> float:
    """From 0 to 1, and the same for the same numbers: a player keeps no generator."""
    return zlib.crc32(repr(of).encode()) * 2654435761 % 2**32 / 2**32


class Recalled(NamedTuple):
    """The notes on this level, by place."""

    searched: Mapping[int, int]  # 0 where the hero has only stood
    blocked: Mapping[int, str]
    is_whole: bool  # whether they reach back to the arrival here

    @property
    def patience(self) -> int:
        """How many searches settle a place. A short memory cannot count far."""
        return 15 if self.is_whole else 6


class Route(NamedTuple):
    step: int  # 0 on the target
    length: float
    total: float  # with the price of the target


class DungeonLevel:
    def __init__(self, screen: GameScreen, recalled: Recalled, can_freeze: bool = False) -> None:
        self.screen, self.ground, self.recalled = screen, screen.ground, recalled
        self.is_maze = CORRIDOR not in self.ground and not _ROOM.search(self.ground)
        self._costs = {**_COSTS, LAVA: 6.0} if can_freeze else _COSTS

    def exits(self, place: int) -> list[int]:
        return [place + step for step in STRAIGHT if self.ground[place + step] not in SOLID]

    def _is_gap(self, place: int) -> bool:
        ground = self.ground
        return any(ground[place - step] == WALL == ground[place + step] for step in (1, ROW))

    def _is_door(self, place: int) -> bool:
        """What is covered counts as a door if it could be one."""
        if self.ground[place] != COVERED or self.is_maze:
            return self.ground[place] == DOOR
        return self._is_gap(place) and CORRIDOR in (self.ground[at] for at in self.exits(place))

    def _tolls(self) -> dict[int, float]:
        tolls = {place: 150.0 for place, why in self.recalled.blocked.items() if why != "diagonal"}
        for place, name in self.screen.monsters.items():
            if name.startswith("peaceful"):
                tolls[place] = 12.0
            elif PASSIVE.search(name):
                tolls[place] = 120.0 if "eye" in name else 3.0 if "lichen" in name else 20.0
            elif not name.startswith("tame"):
                tolls[place] = 2.0
        return tolls

    def route(self, price: Callable[[int], float]) -> Route | None:
        """To the place whose distance and price have the least sum."""
        ground, costs, tolls, here = self.ground, self._costs, self._tolls(), self.screen.here
        tight = {place for place, why in self.recalled.blocked.items() if why == "diagonal"}
        queue, reached, best, least = [(0.0, here, 0)], {here: 0.0}, None, NEVER
        while queue and queue[0][0] < least:
            length, place, first = heapq.heappop(queue)
            if length > reached[place]:
                continue
            if (total := length + price(place)) < least:
                best, least = Route(first, length, total), total
            for step in STRAIGHT if place in tight or self._is_door(place) else WAYS:
                if (kind := ground[to := place + step]) not in costs:
                    continue
                further = length + costs[kind] + tolls.get(to, 0.0)
                if further >= reached.get(to, NEVER):
                    continue
                if step not in STRAIGHT and (to in tight or kind == BOULDER or self._is_door(to)):
                    continue
                if kind == BOULDER and ground[to + step] in WALL + BOULDER:
                    continue
                reached[to] = further
                heapq.heappush(queue, (further, to, first or step))
        return best

    def is_narrow(self, place: int) -> bool:
        """Whether rock may lie next to it. A room's floor has walls all round."""
        ground = self.ground
        if self.is_maze or ground[place] in (CORRIDOR, DOOR) or self._is_gap(place):
            return True
        floors = (each for each in self.exits(place) if ground[each] == FLOOR)
        return ground[place] != FLOOR and all(map(self._is_gap, floors))

    def is_shelter(self, place: int) -> bool:
        """Whether it is a corridor that no room's floor touches."""
        is_clear = all(self.ground[place + step] != FLOOR for step in WAYS if step not in STRAIGHT)
        return is_clear and self.ground[place] != DOOR and self.is_narrow(place)

    def is_end(self, place: int) -> bool:
        return len(self.exits(place)) <= 1 and self.is_narrow(place)

    def looks_open(self, place: int) -> bool:
        """Whether the map suggests that something unseen lies beside it."""
        ground = self.ground
        if not any(ground[place + step] == BLANK for step in WAYS):
            return False
        if not self.is_narrow(place) or len(exits := self.exits(place)) <= 1:
            return True
        # The far corner of a block of corridor may have been seen only in passing.
        is_corner = len(exits) == 2 and sum(exits) != 2 * place
        return is_corner and ground[sum(exits) - place] in (CORRIDOR, COVERED) and not self.is_maze

    def curiosity(self, place: int, clock: int) -> float:
        """The price of a place as somewhere to look from."""
        ground, here = self.ground, self.screen.here
        if place in self.recalled.searched or place == here or ground[place] == LAVA:
            return NEVER
        if not self.looks_open(place):
            return NEVER
        exits = self.exits(place)
        price = 0.0 if len(exits) <= 1 or not self.is_narrow(place) else 25.0
        if self.recalled.is_whole or place - here in WAYS:
            return price
        # With no notes, the map must tell. Corridors are followed to their ends, so an end is new
        # if it is a branch seen in passing. Some are not, so each is passed over now and then.
        luck = chance(place, clock // SPELL)
        is_followed = ground[place] == CORRIDOR and all(len(self.exits(e)) < 3 for e in exits)
        if is_followed or price:
            return 60 + 60 * luck
        return 100.0 if luck < 0.25 and self.is_narrow(place) else 0.0

    def next_in_tour(self, last_step: int) -> int | None:
        """The next end of a maze, with the left hand on the wall. That needs no notes."""
        place, ground = self.screen.here, self.ground
        ways = [step for step in STRAIGHT if last_step == step or last_step - step in STRAIGHT]
        heading = next((step for step in ways if ground[place - step] not in SOLID), STRAIGHT[0])
        for _ in range(4 * ground.count(FLOOR) + 4):
            turns = (STRAIGHT[(STRAIGHT.index(heading) + turn) % 4] for turn in (-1, 0, 1, 2))
            if not (heading := next((s for s in turns if ground[place + s] not in SOLID), 0)):
                break
            place += heading
            if self.is_unseen_end(place):
                return place
        return None

    def is_unseen_end(self, place: int) -> bool:
        """In a maze, which is lit, an end shows all that it has from one step before it."""
        is_near = place == self.screen.here or place - self.screen.here in STRAIGHT
        return not is_near and place not in self.recalled.searched and self.is_end(place)

    def suspicion(self, place: int, clock: int) -> float:
        """The price of a place as somewhere to search for a hidden door or passage."""
        ground, recalled = self.ground, self.recalled
        if ground[place] in (BOULDER, TRAP, LAVA) or self.is_maze:
            return NEVER
        if self.is_end(place):
            price = 0.0
        elif self.is_narrow(place):
            price = 150.0 if any(ground[place + step] == WALL for step in STRAIGHT) else 250.0
        else:
            walls = [step for step in STRAIGHT if ground[place + step] == WALL]
            if not (room := max((self._room_beyond(place, step) for step in walls), default=0)):
                return NEVER
            price = 150.0 - room
        searches = recalled.searched.get(place, 0)
        if price:  # a search covers the places on both sides too
            searches += sum(recalled.searched.get(place + step, 0) for step in STRAIGHT)
        price += 6 * searches + 30 if searches >= recalled.patience else 0
        return price if recalled.is_whole else price + 80 * chance(place, clock // SPELL)

    def _room_beyond(self, place: int, step: int) -> int:
        """How much blank map lies behind a wall, up to 100."""
        x, y = place % ROW, place // ROW
        if self.ground[place + 2 * step] != BLANK:
            return 0
        if abs(step) == 1:
            xs, ys = sorted((x + 2 * step, x + 16 * step)), [y - 3, y + 3]
        else:
            xs, ys = [x - 7, x + 7], sorted((y + 2 * step // ROW, y + 8 * step // ROW))
        left, right = max(xs[0], 3), min(xs[1], ROW - 4) + 1
        rows = range(max(ys[0], 3), min(ys[1], 22) + 1)
        return min(
            sum(self.ground.count(BLANK, r * ROW + left, r * ROW + right) for r in rows), 100
        )
