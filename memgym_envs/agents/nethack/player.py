"""Players that dive: they explore until they see the stairs, and fight what comes next to them."""

import re
from collections.abc import Iterator, Sequence

from memgym_envs.agents.nethack import boxoban
from memgym_envs.agents.nethack.routes import NEVER, PASSIVE, DungeonLevel, Recalled, Route, chance
from memgym_envs.agents.nethack.screen import (
    LAVA,
    STEPS,
    STRAIGHT,
    WAYS,
    GameScreen,
    distance,
    place_at,
    read,
)
from memgym_envs.agents.player import GameView, Known, Note, Player

_REPEATS = 15
_FARTHEST_SHELTER = 14
_FOOD = r"(?<!for sale, )\b(ration|wafer|apple|orange|pear|melon|banana|carrot|cookie|pancake|candy"
_FOOD += r"|cream pie|slime mold|garlic|wolfsbane|lichen corpse|lizard corpse)s?\b(?! [a-z])"
_HEALING = r"potions? of (extra |full )?healing"
_PICK = r"^(?!.* cursed ).*(pick-axe|mattock|broad pick)"
_STUCK = re.compile(
    r"in vain|cannot move it|It's (a wall|solid stone|a tree)|cannot pass|iron bars"
)
_TIGHT = re.compile(r"diagonally|too much to get through|too large to fit")
_HIT = re.compile(r"(?<!You) (hits|bites|stings|kicks|butts|misses|touches you)!|You are hit")


def _places(known: Known, topic: str, depth: int) -> dict[int, str]:
    """The notes of a topic on one level. A line that a model or a person wrote may fit no place."""
    found = ((key.split(","), text) for key, text in known[topic].items())
    return {
        place_at(*parts[1:]): text
        for parts, text in found
        if parts[0] == str(depth) and len(parts) == 3 and all(map(str.isdecimal, parts[1:]))
    }


def _noted_goals(known: Known, depth: int) -> list[int]:
    return [place for place, text in _places(known, "goal", depth).items() if text != "false"]


def _number(text: str | None, default: int = 0) -> int:
    return int(text) if text and text.isdecimal() else default


def _foes(screen: GameScreen, within: int) -> list[int]:
    return [
        place
        for place, name in screen.monsters.items()
        if distance(place, screen.here) <= within
        and not name.startswith(("tame", "peaceful"))
        and ("lichen" in name or not PASSIVE.search(name))
    ]


class MiniHackPlayer(Player):
    """It notes only what the screen forgets: dead ends, searches, obstacles and covered goals."""

    name = "minihack-player"
    _searches_at_once = 1
    _wary_within, _least_pack = 14, 1  # in the dark, one monster may be the first of many
    _topics: Sequence[str] = ("level", "searched", "blocked", "goal")

    def notice(self, sight: GameView, known: Known) -> Iterator[Note]:
        if not (screen := read(sight.text)):
            return
        here = screen.key(screen.here)
        has_fallen = re.search(r"You (fall|descend)|hole|trap door", screen.said)
        has_descended = sight.command == "down" and "go down here" not in screen.said
        if not sight.step or has_fallen or has_descended:
            yield Note("level", str(screen.depth), "arrived")
        level = DungeonLevel(screen, Recalled({}, {}, False))
        if sight.command == "search" and not _foes(screen, 3):
            searches = _number(known["searched"].get(here)) + self._searches_at_once
            yield Note("searched", here, str(searches))
        else:
            near = level.exits(screen.here) if level.is_maze else []
            for place in filter(level.looks_open, [screen.here, *near]):
                if screen.key(place) not in known["searched"]:
                    yield Note("searched", screen.key(place), "0")
        if (step := STEPS.get(sight.command)) and "Question" not in screen.said:
            if _TIGHT.search(screen.said):
                place = screen.here if "out of" in screen.said else screen.here + step
                yield Note("blocked", screen.key(place), "diagonal")
            elif _STUCK.search(screen.said):
                yield Note("blocked", screen.key(screen.here + step), "solid")
        if sight.command == "down" and "go down here" in screen.said and here in known["goal"]:
            yield Note("goal", here, "false")  # a mimic posed as stairs
        for place in self._goals(screen):
            if screen.key(place) not in known["goal"]:
                yield Note("goal", screen.key(place), "seen")

    def _goals(self, screen: GameScreen) -> Sequence[int]:
        return screen.things.get("fountain", ()) if boxoban.is_shown(screen) else _stairs(screen)

    def queries(self, sight: GameView, known: Known) -> list[str]:
        screen = read(sight.text)
        return (
            [f"{topic} {screen.depth}{':' if topic == 'level' else ','}" for topic in self._topics]
            if screen
            else []
        )

    def choose(self, sight: GameView, known: Known) -> str:
        if not (screen := read(sight.text)):
            return _any_way(sight)
        if boxoban.is_shown(screen):
            fountains = {*_noted_goals(known, screen.depth), *self._goals(screen)}
            return WAYS[boxoban.push(screen, fountains) or STRAIGHT[int(4 * chance(sight.step))]]
        if "Question" in screen.said or "Menu (" in screen.said:
            return self._answer(sight, screen, known)
        return self._command(sight, screen, known)

    def _answer(self, sight: GameView, screen: GameScreen, known: Known) -> str:
        asked = screen.said.rpartition("Question")[2]
        if "Pick up what?" in asked:
            wanted = re.search(rf"(?m)^(\w) - .*(wand|horn|{_FOOD})", asked)
            return wanted[1] if wanted else "more"
        if "to zap?" in asked:
            return _freezer(screen) or "esc"
        if "what direction" in asked:
            doors = [place - screen.here for place in screen.things.get("closed door", ())]
            if sight.command == "kick" and (near := [s for s in WAYS if s in doors]):
                return WAYS[near[0]]
            return WAYS.get(self._heading(sight, screen, known)[0], "esc")
        return "n" if "[yn" in asked else "esc"

    def _command(self, sight: GameView, screen: GameScreen, known: Known) -> str:
        if not sight.step and "pickup," in screen.said and "reach the stairs" in screen.said:
            return "pickup"  # the quests start on top of their tools
        step, _ = self._heading(sight, screen, known)
        return self._take(step, screen)

    def _take(self, step: int, screen: GameScreen) -> str:
        to = screen.here + step
        if not step or screen.monsters.get(to, "").startswith("peaceful"):
            return "search"
        if screen.ground[to] == LAVA and to not in screen.monsters:
            return "zap"
        is_shut = re.search(r"door is locked|WHAMM|bump into a door|door is closed", screen.said)
        return "kick" if is_shut and to in screen.things.get("closed door", ()) else WAYS[step]

    def _heading(self, sight: GameView, screen: GameScreen, known: Known) -> tuple[int, float]:
        """The step to take, or 0 to search here; and how far the stairs are, if it leads there."""
        searched = _places(known, "searched", screen.depth)
        recalled = Recalled(
            {place: _number(text) for place, text in searched.items()},
            _places(known, "blocked", screen.depth),
            str(screen.depth) in known["level"],
        )
        level = DungeonLevel(screen, recalled, can_freeze=bool(_freezer(screen)))
        goals = {*_stairs(screen), *_noted_goals(known, screen.depth)} - {screen.here}
        route = level.route(lambda place: 0 if place in goals else NEVER) if goals else None
        if not route or route.length > 2:
            if (step := self._against_pack(level, sight)) is not None:
                return step, NEVER
            if foes := _foes(screen, 1):
                return foes[0] - screen.here, NEVER
        if route and route.length < 120:
            return route.step, route.length
        if level.is_maze and (route := _through_maze(level, sight)):
            return route.step, NEVER
        searches = recalled.searched.get(screen.here, 0)
        may_search = screen.allows("search") and (recalled.is_whole or chance(sight.step) > 0.05)
        if may_search and level.is_end(screen.here) and searches < recalled.patience:
            return 0, NEVER
        route = level.route(lambda place: level.curiosity(place, sight.step))
        if may_search and (not route or route.total > 100):
            route = level.route(lambda place: level.suspicion(place, sight.step)) or route
        return route.step if route else STEPS[_any_way(sight)], NEVER

    def _against_pack(self, level: DungeonLevel, sight: GameView) -> int | None:
        """Draws a pack into a corridor, where it comes one at a time. 0 waits, and None goes on."""
        screen = level.screen
        near, pack = _foes(screen, 1), _foes(screen, self._wary_within)
        if level.is_shelter(screen.here):
            is_coming = len(pack) > 1 and not near
            return 0 if is_coming and screen.allows("search") and chance(sight.step) > 0.1 else None
        if len(pack) < (self._least_pack if near else 2):
            return None
        route = level.route(lambda place: 0 if level.is_shelter(place) else NEVER)
        if not route or route.length > _FARTHEST_SHELTER:
            return None
        return None if screen.here + route.step in screen.monsters else route.step


class NetHackPlayer(MiniHackPlayer):
    """It also eats, rests, prays, writes Elbereth, and digs down if it has a pick."""

    name = "nethack-player"
    _searches_at_once = _REPEATS
    _wary_within, _least_pack = 2, 2

    def notice(self, sight: GameView, known: Known) -> Iterator[Note]:
        yield from super().notice(sight, known)
        if not (screen := read(sight.text)):
            return
        here = screen.key(screen.here)
        if "You begin praying" in screen.said:
            yield Note("self", "prayed", str(screen.turn))
        if sight.command == "look" and 'You read: "Elbereth"' in screen.said:
            yield Note("self", "ward", here)
        elif known["self"].get("ward") == here and _HIT.search(screen.said):
            yield Note("self", "ward", "gone")

    def queries(self, sight: GameView, known: Known) -> list[str]:
        return [*super().queries(sight, known), "self "]

    def _answer(self, sight: GameView, screen: GameScreen, known: Known) -> str:
        asked = screen.said.rpartition("Question")[2]
        answers = {
            "want to pray": "y",
            "want to eat?": screen.item(_FOOD),
            "want to drink?": screen.item(_HEALING),
            "use or apply?": screen.item(_PICK),
            "want to dig?": "down",
            "write with?": "minus",
            "want to write in": "Elbereth",
        }
        answer = next((answer for words, answer in answers.items() if words in asked), "")
        return answer or super()._answer(sight, screen, known)

    def _command(self, sight: GameView, screen: GameScreen, known: Known) -> str:
        begun = {"travel": ">", ">": ".", str(_REPEATS): "search", "Elbereth": "look"}
        if command := begun.get(sight.command) or self._care(screen, known):
            return command
        is_noted = screen.here in _noted_goals(known, screen.depth)
        is_on_stairs = is_noted or "staircase down" in screen.said
        if sight.command != "down" and (
            is_on_stairs or (sight.command == "." and not _stairs(screen))
        ):
            return "down"
        cannot_dig = re.search(r"too hard|[Cc]an't|cannot|not enough room|scrape", screen.said)
        if screen.item(_PICK) and not _foes(screen, 1) and not cannot_dig and sight.step:
            return "apply"
        if re.search(rf"You see here .*{_FOOD}", screen.said) and "for sale" not in screen.said:
            return "pickup"
        step, to_stairs = self._heading(sight, screen, known)
        is_calm = not screen.said and all(distance(at, screen.here) > 1 for at in screen.monsters)
        if 5 < to_stairs < NEVER and _stairs(screen) and sight.command != "." and is_calm:
            return "travel"
        return self._take(step, screen) if step else str(_REPEATS)

    def _care(self, screen: GameScreen, known: Known) -> str:
        """What the hero's state calls for, if anything."""
        is_dying = screen.hp < screen.most_hp and (
            screen.hp <= 5 or 7 * screen.hp <= screen.most_hp
        )
        is_starving = re.search("Weak|Faint", screen.states)
        is_hungry = is_starving or "Hungry" in screen.states
        if is_hungry and screen.item(_FOOD) and not _foes(screen, 1):
            return "eat"
        if 3 * screen.hp <= screen.most_hp and screen.item(_HEALING):
            return "quaff"
        in_trouble = (
            is_dying or is_starving or re.search("Ston|Slim|Strang|Food|Ill", screen.states)
        )
        if in_trouble and screen.turn > _number(known["self"].get("prayed"), -400) + 500:
            return "pray"
        is_warded = known["self"].get("ward") == screen.key(screen.here)
        if is_warded and screen.hp < 0.85 * screen.most_hp and not is_starving:
            return str(_REPEATS)
        can_write = not re.search("Blind|Stun|Conf|Hallu|Levit", screen.states)
        if _foes(screen, 2) and screen.hp <= 0.4 * screen.most_hp and can_write:
            return "" if re.search("[Cc]an't|cannot", screen.said) else "engrave"
        is_alone = not _foes(screen, 4) and not _HIT.search(screen.said)
        if screen.hp < 0.7 * screen.most_hp and is_alone and not is_hungry:
            return str(_REPEATS)
        return ""


def _through_maze(level: DungeonLevel, sight: GameView) -> Route | None:
    end = level.next_in_tour(STEPS.get(sight.command, 0))
    return level.route(lambda place: 0 if place == end else NEVER)


def _stairs(screen: GameScreen) -> Sequence[int]:
    return (*screen.things.get("staircase down", ()), *screen.things.get("ladder down", ()))


def _freezer(screen: GameScreen) -> str:
    return screen.item("wand of cold") or screen.item("wand$")


def _any_way(sight: GameView) -> str:
    return list(STEPS)[int(8 * chance(sight.step))]
