"""A safe bed: two tiles in a row with rock on their sides, and a stone at each end."""

from memgym_envs.agents.crafter.chart import GROUND, MOVES, ROCK, Chart, distance
from memgym_envs.agents.crafter.routes import Router

SEALED = "sealed"
_SITES = 40


def _sides(place: complex, way: complex) -> list[complex]:
    """Of the room that starts at a place and runs one tile on."""
    return [tile + way * turn for tile in (place, place + way) for turn in (1j, -1j)]


def _may_be_walled(chart: Chart, place: complex, way: complex) -> bool:
    return not any(chart.kind_at(side) in GROUND for side in _sides(place, way))


def close_room(chart: Chart, router: Router) -> str | None:
    """The next command in the room that the player stands in, or `SEALED`, or None."""
    at = chart.at

    def walls(way: complex) -> list[complex]:
        return [*_sides(at, way), at - way, at + 2 * way]

    def promise(way: complex) -> tuple[int, bool]:
        solid = sum(chart.kind_at(wall) not in (None, *GROUND) for wall in walls(way))
        return solid, way == -chart.facing

    ways = [
        way
        for way in MOVES
        if chart.kind_at(at + way) in GROUND
        and at + way not in router.avoided
        and _may_be_walled(chart, at, way)
    ]
    if not ways:
        return None
    way = max(ways, key=promise)
    gaps = [wall for wall in walls(way) if chart.kind_at(wall) in (None, *GROUND)]
    if not gaps:
        return SEALED
    if "stone" not in chart.scene.items and any(chart.kind_at(gap) for gap in gaps):
        return None
    if at + chart.facing in gaps and chart.scene.ahead in GROUND:
        return "Place Stone"
    for gap in gaps:
        if gap - at in MOVES and chart.kind_at(gap) is None:  # turning to it shows what it is
            return None if gap in router.avoided else MOVES[gap - at]
    return MOVES[way]


def dig_room(chart: Chart, router: Router) -> str | None:
    def is_site(place: complex, way: complex) -> bool:
        is_open = router.is_passable(place + way) and chart.kind_at(place + way) in (None, *ROCK)
        return is_open and _may_be_walled(chart, place, way)

    ways = sorted(MOVES, key=lambda way: way != chart.facing)
    for way in ways:
        if is_site(chart.at, way):
            return router.step(way)
    rocks = [at for at, kind in chart.tiles.items() if kind == "stone"]
    rocks.sort(key=lambda at: distance(at - chart.at))
    doors = {rock - way: way for rock in rocks[:_SITES] for way in ways if is_site(rock, way)}
    return router.step(doors[chart.at]) if chart.at in doors else router.reach(list(doors))
