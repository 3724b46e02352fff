"""Solving Boxoban from the screen. A boulder or the hero hides the fountain beneath."""

import functools
import itertools
from collections.abc import Collection

from memgym_envs.agents.nethack.screen import CORRIDOR, SOLID, STRAIGHT, GameScreen

Places = frozenset[int]
Position = tuple[int, Places]  # the hero and the boulders
_MOST_STATES = 300_000
_MOST_GUESSES = 10
_BARRED = SOLID + CORRIDOR  # iron bars are drawn as corridors are


def is_shown(screen: GameScreen) -> bool:
    return screen.actions == "move." and {"iron bars", "a boulder"} <= screen.things.keys()


def push(screen: GameScreen, fountains: Collection[int]) -> int:
    """The first step of a shortest solution, or 0. Fountains that are not known are guessed."""
    boulders = frozenset(screen.things["a boulder"])
    floor = {screen.here}
    for place in (queue := [screen.here]):
        near = {place + step for step in STRAIGHT if screen.ground[place + step] not in _BARRED}
        queue += near - floor
        floor |= near
    hidden = sorted({*boulders, screen.here} - {*fountains})
    guesses = itertools.combinations(hidden, max(len(boulders) - len(fountains), 0))
    for guess in itertools.islice(guesses, _MOST_GUESSES):
        steps = _solutions(frozenset(floor), frozenset({*fountains, *guess}))
        if step := steps.get((screen.here, boulders)):
            return step
    return 0


@functools.lru_cache(maxsize=_MOST_GUESSES)
def _solutions(floor: Places, goals: Places) -> dict[Position, int]:
    """The best step from each state that can be solved, found by playing backwards."""
    steps = {(hero, goals): 0 for hero in sorted(floor - goals)}
    for hero, boulders in (queue := list(steps)):
        for step in STRAIGHT:
            if (before := hero - step) in floor and before not in boulders:
                earlier = [(before, boulders)]
                if hero + step in boulders:
                    earlier.append((before, boulders ^ {hero, hero + step}))
                for state in earlier:
                    if state not in steps and len(steps) < _MOST_STATES:
                        steps[state] = step
                        queue.append(state)
    return steps
