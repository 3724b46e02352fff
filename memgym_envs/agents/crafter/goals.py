"""What to do next: fight, drink, eat, sleep, craft, gather or explore."""

import functools
from collections.abc import Iterable

from memgym_envs.agents.crafter.chart import (
    GROUND,
    HILL,
    MARK_EVERY,
    MOVES,
    ROCK,
    Chart,
    distance,
)
from memgym_envs.agents.crafter.routes import PICKAXE_FOR, Router
from memgym_envs.agents.crafter.shelter import SEALED, close_room, dig_room

# What each tool takes beside one wood, in the order of making.
_RECIPES = {
    "wood_pickaxe": (),
    "wood_sword": (),
    "stone_pickaxe": ("stone",),
    "stone_sword": ("stone",),
    "iron_pickaxe": ("coal", "iron"),
    "iron_sword": ("coal", "iron"),
}
_DAY, _DUSK, _DAWN = 300, 160, 285  # zombies throng from dusk to dawn
_AROUND = [complex(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]
_HILLS = {HILL, "path", "lava", *ROCK}
_HEADINGS = (1, 1j, -1, -1j)
_LEG, _PULL = 50, 0.6


class Goals:
    """Each goal gives a command, or None where it has nothing to do. The first command wins."""

    def __init__(self, chart: Chart) -> None:
        self._chart, self._router = chart, Router(chart)
        self._ahead, self._vitals = chart.scene.ahead, chart.scene.vitals
        self._hour = chart.step % _DAY
        self._tools = [tool for tool in _RECIPES if not self._has(tool)]

    def command(self) -> str:
        if self._chart.scene.asleep:
            return "Noop"
        goals = (self._defend, self._snack, self._make_here, self._rest, self._one_offs)
        for goal in (*goals, self._sustain, self._craft, self._gather, self._roam):
            if command := goal():
                return command
        return "Noop" if "lava" in self._chart.scene.nearest else [*MOVES.values()][self._hour % 4]

    def wanted(self) -> list[str]:
        """The kinds of thing that the player is after."""
        return [*self._needs(), *self._materials()]

    def _has(self, item: str) -> int:
        return self._chart.scene.items.get(item, 0)

    @functools.cached_property
    def _by_kind(self) -> dict[str, list[complex]]:
        chart = self._chart
        found: dict[str, list[complex]] = {}
        for place, kind in (*chart.tiles.items(), *chart.beings().items()):
            found.setdefault(kind, []).append(place)
        return found

    def _find(self, kind: str, within: float = 200) -> list[complex]:
        chart = self._chart
        places = self._by_kind.get(kind, [])
        if not places and kind in chart.places:
            places = [chart.places[kind]]
        return [place for place in places if distance(place - chart.at) <= within]

    def _in_view(self, kind: str, within: float = 7) -> list[complex]:
        chart = self._chart
        seen = chart.beings().items()
        return [at for at, each in seen if each == kind and distance(at - chart.at) <= within]

    def _defend(self) -> str | None:
        chart, router = self._chart, self._router
        if self._ahead in ("zombie", "skeleton"):
            return "Do"
        if foes := self._in_view("zombie", 1) + self._in_view("skeleton", 1):
            return router.use(foes)
        for arrow in self._in_view("arrow", 3):
            offset = arrow - chart.at
            way = offset / abs(offset)
            between = [chart.kind_at(chart.at + way * n) for n in range(1, int(abs(offset)))]
            if way in MOVES and not ROCK.intersection(between):
                if way == chart.facing and self._ahead in GROUND and self._has("stone"):
                    return "Place Stone"
                for side in (way * 1j, way * -1j):
                    if chart.kind_at(chart.at + side) in GROUND and router.is_passable(
                        chart.at + side
                    ):
                        return MOVES[side]
        return None

    def _snack(self) -> str | None:
        is_thirsty = self._ahead == "water" and self._vitals["drink"] < 9
        is_hungry = self._ahead == "cow" and self._vitals["food"] < 9
        return "Do" if is_thirsty or is_hungry else None

    def _rest(self) -> str | None:
        chart, vitals = self._chart, self._vitals
        is_starving = min(vitals["food"], vitals["drink"]) == 0
        is_night = _DUSK <= self._hour < _DAWN and not (is_starving and vitals["health"] <= 4)
        is_hurt = vitals["health"] <= 3 and min(vitals["food"], vitals["drink"]) >= 2
        if not (is_night or is_hurt or vitals["energy"] <= 1):
            return None
        command = close_room(chart, self._router)
        if command == SEALED:
            return "Sleep" if vitals["energy"] < 9 else "Noop"
        if self._has("wood_pickaxe") and not command:
            command = dig_room(chart, self._router) or self._router.use(self._find("stone"))
        is_calm = not (is_night or self._in_view("zombie") or self._in_view("skeleton"))
        return command or ("Sleep" if is_calm and vitals["energy"] <= 1 else None)

    def _one_offs(self) -> str | None:
        """Achievements that leave no trace in the inventory.

        A player whose notes do not reach back to the start tries each at a time that comes once.
        """
        chart, done = self._chart, self._chart.done
        if self._ahead == "grass" and "plant" not in done:
            if self._has("sapling"):
                return "Place Plant"
            if chart.step < 20 or (chart.since == 0 and self._has("stone_sword")):
                return "Do"
        if self._ahead in GROUND:
            is_first_stone = self._has("stone") and not self._has("stone_pickaxe")
            if is_first_stone and "stone" not in done:
                return "Place Stone"
            if self._has("stone") == 9 and "furnace" not in done and not self._has("iron_pickaxe"):
                return "Place Furnace"
        if "skeleton" not in done and self._has("stone_sword") and self._vitals["health"] >= 7:
            return self._router.use(self._in_view("skeleton"))
        return None

    def _needs(self) -> list[str]:
        """More is laid in before dusk, since the night is spent in one place."""
        least = 6 if _DUSK - 45 <= self._hour < _DUSK else 3
        levels = {"water": self._vitals["drink"], "cow": self._vitals["food"]}
        return sorted((kind for kind in levels if levels[kind] <= least), key=levels.__getitem__)

    def _sustain(self) -> str | None:
        router, vitals = self._router, self._vitals
        if vitals["food"] <= 6 and (command := router.use(self._in_view("cow"))):
            return command
        if vitals["drink"] <= 6 and (command := router.use(self._find("water", 4))):
            return command
        for kind in self._needs():
            if command := router.use(self._find(kind)):
                return command
            if vitals["drink" if kind == "water" else "food"] <= 3:
                return self._explore(hills=False)
        return None

    def _ready(self) -> list[str]:
        """The tools that there are materials for."""
        return [tool for tool in self._tools if all(map(self._has, ("wood", *_RECIPES[tool])))]

    def _is_beside(self, kind: str) -> bool:
        return any(self._chart.kind_at(self._chart.at + offset) == kind for offset in _AROUND)

    def _can_craft_at(self, place: complex) -> bool:
        """The engine finds no table from the world's western and northern rim."""
        return not any(self._chart.is_beyond_edge(place - way) for way in (1, 1j))

    def _make_here(self) -> str | None:
        if self._is_beside("table") and self._can_craft_at(self._chart.at):
            for tool in self._ready():
                if "iron" not in tool or self._is_beside("furnace"):
                    return f"Make {tool.replace('_', ' ').title()}"
        return None

    def _spots(self, places: Iterable[complex]) -> list[complex]:
        return [at + way for at in places for way in _AROUND if self._can_craft_at(at + way)]

    def _craft(self) -> str | None:
        if not (ready := self._ready()):
            return None
        wood, tool = self._has("wood"), ready[0]
        if tool == "wood_pickaxe" and wood < 8 and self._find("tree", 4):
            return None
        if tool == "stone_pickaxe" and self._has("stone") < 2:
            return None
        spots = self._spots(self._find("table", 6 if wood >= 2 + len(self._tools[:4]) else 15))
        if "iron" in tool:
            forges = set(self._spots(self._find("furnace", 15)))
            if command := self._router.reach([spot for spot in spots if spot in forges]):
                return command
            if self._has("stone") < 4:
                return self._router.use(self._find("stone"))
            if self._chart.at in spots:
                return self._build("Furnace", spots)
        if command := self._router.reach(spots):
            return command
        return self._build("Table", self._spots([self._chart.at])) if wood >= 3 else None

    def _build(self, thing: str, spots: list[complex]) -> str | None:
        if self._ahead in GROUND:
            return f"Place {thing}"
        return "Do" if self._router.can_clear_ahead() else self._router.reach(spots)

    def _materials(self) -> list[str]:
        """What is lacking and can be got with the tools at hand."""
        tools = self._tools
        irons = sum("iron" in tool for tool in tools)
        lacks = {
            "tree": tools and self._has("wood") < (3 if self._has("wood_pickaxe") else 4),
            "diamond": not self._has("diamond"),
            "iron": self._has("iron") < irons,
            "stone": self._has("stone") < 2,
            "coal": self._has("coal") < irons,
        }
        usable = (kind for kind in lacks if kind == "tree" or self._has(PICKAXE_FOR[kind]))
        return [kind for kind in usable if lacks[kind]]

    def _gather(self) -> str | None:
        router, materials = self._router, self._materials()
        spare = self._find("tree", 4) if self._tools and self._has("wood") < 8 else []
        near = [place for kind in materials for place in self._find(kind, 5)]
        if command := router.use(spare + near):
            return command
        if command := router.use(place for kind in materials for place in self._find(kind)):
            return command
        return self._explore(hills=materials != ["tree"] and bool(self._has("wood_pickaxe")))

    def _explore(self, hills: bool) -> str | None:
        """Towards the nearest area that has not been in view, beside hills or away from them."""
        chart, prices = self._chart, dict[complex, float]()
        # Without a map of the whole, holding a course by the clock beats a random walk.
        heading = _HEADINGS[chart.step // _LEG % 4] if chart.since else 0
        for place, kind in chart.tiles.items():
            if not (place.real % MARK_EVERY or place.imag % MARK_EVERY):
                price = 0 if (kind in _HILLS) == hills else 14
                for way in MOVES:
                    if (goal := place + way * MARK_EVERY) not in chart.tiles:
                        prices[goal] = min(price, prices.get(goal, price))
        if heading:
            prices = {at: p - _PULL * ((at - chart.at) / heading).real for at, p in prices.items()}
        return self._router.reach(prices)

    def _roam(self) -> str | None:
        grass = self._find("grass")
        return self._router.reach(
            [grass[self._chart.step // _LEG * 97 % len(grass)]] if grass else []
        )
