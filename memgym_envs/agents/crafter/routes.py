"""Getting about: walking, chopping, digging and bridging."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Mapping

from memgym_envs.agents.crafter.chart import GROUND, MOVES, Chart, distance

PICKAXE_FOR = {
    "stone": "wood_pickaxe",
    "coal": "wood_pickaxe",
    "iron": "stone_pickaxe",
    "diamond": "iron_pickaxe",
}
_GOALS, _TILES = 5, 500  # a search weighs so many, at most


class Router:
    """Each method gives the next command, or None where it knows no way."""

    def __init__(self, chart: Chart) -> None:
        self._chart, has = chart, chart.scene.items
        self._costs: dict[str | None, float] = {None: 1.6, "tree": 3, **dict.fromkeys(GROUND, 1)}
        self._costs |= {kind: 2.6 for kind, tool in PICKAXE_FOR.items() if tool in has}
        if "stone" in has:  # a stone that is put in water and mined again leaves a path
            self._costs["water"] = 4
        self.avoided = set(chart.beings()) | {
            chart.at + way for way in MOVES if self._may_be_lava(way)
        }

    def _may_be_lava(self, way: complex) -> bool:
        chart = self._chart
        if way == chart.facing:
            return chart.scene.ahead == "lava"
        return "lava" in chart.clues[way].possible and chart.kind_at(chart.at + way) is None

    def is_passable(self, place: complex) -> bool:
        return self._chart.kind_at(place) in self._costs and place not in self.avoided

    def can_clear_ahead(self) -> bool:
        ahead = self._chart.scene.ahead
        return ahead in self._costs and ahead not in (*GROUND, "water")

    def step(self, way: complex) -> str:
        """Towards the next tile, clearing it first."""
        if way == self._chart.facing and self.can_clear_ahead():
            return "Do"
        is_wet = way == self._chart.facing and self._chart.scene.ahead == "water"
        return "Place Stone" if is_wet else MOVES[way]

    def use(self, targets: Iterable[complex]) -> str | None:
        """Face the nearest target, and Do."""
        way = self._way(dict.fromkeys(targets, 0.0), may_enter=False)
        if not way:
            return None
        direction, is_there = way
        if is_there:
            return "Do" if direction == self._chart.facing else MOVES[direction]
        return self.step(direction)

    def reach(self, goals: Mapping[complex, float] | Collection[complex]) -> str | None:
        """Go onto the goal whose way and price, if it has one, add up to the least."""
        prices = goals if isinstance(goals, Mapping) else dict.fromkeys(goals, 0.0)
        way = self._way(prices, may_enter=True)
        return self.step(way[0]) if way else None

    def _way(self, prices: Mapping[complex, float], may_enter: bool) -> tuple[complex, bool] | None:
        """By A*: the first direction, and whether the goal lies right there."""
        chart, start = self._chart, self._chart.at
        open_ = (
            (goal, price)
            for goal, price in prices.items()
            if goal != start and (not may_enter or self.is_passable(goal))
        )
        best = heapq.nsmallest(_GOALS, open_, key=lambda each: distance(each[0] - start) + each[1])
        if not (goals := dict(best)):
            return None
        order, spent = itertools.count(), {start: 0.0}
        queue = [(0.0, 0.0, 0, start, 0j)]
        closest = (float("inf"), 0j)
        ways = sorted(MOVES, key=lambda way: way != chart.facing)
        for _ in range(_TILES):
            if not queue:
                return None
            _, left, _, place, first = heapq.heappop(queue)
            if place in goals:
                return first, place == start + first
            if first and left < closest[0]:
                closest = left, first
            for way in ways:
                onto = place + way
                if not may_enter and onto in goals:
                    cost: float | None = 1
                else:
                    cost = None if onto in self.avoided else self._costs.get(chart.kind_at(onto))
                if cost is None:
                    continue
                total = spent[place] + cost - 0.3 * (not first and way == chart.facing)
                if total < spent.get(onto, float("inf")):
                    spent[onto] = total
                    left = min([distance(goal - onto) + price for goal, price in best])
                    # Overrating what is left keeps the search narrow in unknown land.
                    entry = total + 1.3 * left, left, next(order), onto, first or way
                    heapq.heappush(queue, entry)
        return closest[1], False
