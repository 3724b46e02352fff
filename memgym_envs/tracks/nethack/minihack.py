"""MiniHack as a track. A task is one of its environments and a seed, as in `Corridor-R3/12`."""

import difflib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from memgym_envs.memory_spaces.scaffolds import shipped_scaffolds
from memgym_envs.track import Outcome
from memgym_envs.tracks.nethack import boxoban
from memgym_envs.tracks.nethack.actions import GAME_KEYS, KEYS, OFFSETS
from memgym_envs.tracks.nethack.engine import NetHackGame, load
from memgym_envs.tracks.nethack.track import SEEDS, NetHackTrack, numbered

_WITHOUT_LEVELS = (
    "MazeWalk-9x9",
    "MazeWalk-15x15",
    "Corridor-R3",
    "CorridorBattle-Dark",
    "Quest-Easy",
    "Quest-Medium",
)
PRESETS = {
    "default": _WITHOUT_LEVELS,
    "paper": ("Boxoban-Hard", "Boxoban-Medium", *_WITHOUT_LEVELS),
}
STARTER_ROOM, STARTER_STEPS = "Room-Random-5x5", 6  # with many more, a random walk would do
_DIRECTION = re.compile(r"\b(?:(?:north|south)(?:east|west)?|east|west)\b")
_MOST_REMINDED = 8
_MOST_DRAWS = 20
_STAIRS = "Explore the level and reach the stairs down (>)."
# By how a task's name starts.
_GOALS = {
    "Boxoban": "Push every boulder onto a fountain, by walking into it. Here # is iron bars.",
    "Sokoban": "Fill every pit with a boulder, then reach the stairs down (>).",
    "Memento": "Kill the grid bug at the fork that the first monster you saw points to.",
    "Eat": "Eat the apple.",
    "Pray": "Pray on the altar.",
    "Sink": "Drink from the sink.",
    "Wield": "Wield the dagger.",
    "Wear": "Wear the robe.",
    "PutOn": "Put on the amulet.",
    "Zap": "Zap the wand.",
    "Read": "Read the scroll.",
    "Levitate": "Start to levitate.",
    "Freeze-Lava": _STAIRS,
    "Freeze": "Cast a ray of cold.",
    "WoD-Easy": "Kill the minotaur.",
}


def _short(name: str) -> str:
    name = name.strip()
    name = name[9:] if name.lower().startswith("minihack-") else name
    return name[:-3] if name.lower().endswith("-v0") else name


def _installed() -> dict[str, str]:
    load("minihack")
    names = (_short(env_id) for env_id in list(gym.registry) if env_id.startswith("MiniHack-"))
    return {name.lower(): name for name in names}


def _task_names(tasks: str | Sequence[str]) -> tuple[str, ...]:
    names: list[str] = []
    for given in map(_short, tasks.split(",") if isinstance(tasks, str) else tasks):
        if given.lower() in PRESETS:
            names += PRESETS[given.lower()]
        elif given in PRESETS["paper"]:  # known without the slow import
            names.append(given)
        elif given.lower() in (installed := _installed()):
            names.append(installed[given.lower()])
        elif given:
            close = difflib.get_close_matches(given, installed.values(), cutoff=0.4)
            raise ValueError(
                f"MiniHack has no task {given!r}. Use a preset (default or paper), or the names "
                f"of installed tasks, such as {', '.join(close or _WITHOUT_LEVELS[:2])}."
            )
    if not names:
        raise ValueError("tasks is empty. Use default, paper, or names such as MazeWalk-9x9.")
    return tuple(dict.fromkeys(names))


class MiniHackTrack(NetHackTrack):
    """`MemGym/MiniHack-v0`: solve mazes, corridors and small quests on the NetHack engine.

    A task is a MiniHack environment and a seed, as in `Corridor-R3/12`, and states its goal and
    actions. Each answer has the messages, the surroundings, the map, the inventory and the status.
    A command is one of those actions, such as `north`. Anything else is `esc`.

    Rewards: 1 when the goal is reached.

    Endings: `solved`, `died`, `out_of_time` in "starter", and `failed` if the game ends in any
    other way.

    Args:
        split: "train" (9,000 seeds), "test" (1,000) or "all".
        tasks: The preset "default" or "paper", or the names of installed environments. They
            override `difficulty`.
        levels: A folder of Boxoban levels, which "paper" needs.
        character: "@" for a random one, a role such as "val", or one such as "val-dwa-law-fem".
        autopickup: Pick things up by walking onto them.
        upstream: As in BALROG: an invalid action is `north`, and a level may start on its stairs.
        difficulty: "standard" is the preset "default". "starter" is a lit room of 5 by 5, with six
            steps to reach its stairs.
    """

    instructions = NetHackTrack.instructions.replace("NetHack", "MiniHack")
    scaffolds = shipped_scaffolds("minihack")
    difficulties = ("starter", "standard")

    def __init__(
        self,
        split: str,
        tasks: str | Sequence[str] | None = None,
        levels: str | os.PathLike[str] | None = None,
        character: str = "@",
        autopickup: bool = False,
        upstream: bool = False,
        difficulty: str = "standard",
    ) -> None:
        super().__init__(split, character)
        self._chosen, self.autopickup = () if tasks is None else _task_names(tasks), autopickup
        self.set_difficulty(difficulty)
        self._draws = 1 if upstream else _MOST_DRAWS
        self.default_action = "north" if upstream else "esc"  # walking north solves some levels
        folder = None if levels is None else Path(levels).expanduser()
        self._level_files = {
            name: boxoban.level_files(folder, name) for name in self.names if name in boxoban.SETS
        }
        self._name, self._steps = "", 0

    @property
    def _is_starter(self) -> bool:
        return self.difficulty == "starter" and not self._chosen

    @property
    def names(self) -> tuple[str, ...]:
        return (STARTER_ROOM,) if self._is_starter else self._chosen or PRESETS["default"]

    @property
    def task_ids(self) -> Sequence[str]:
        return numbered(tuple(f"{name}/" for name in self.names), self.split)

    def start(self, task_id: str, seed: int) -> str:
        name, _, number = task_id.rpartition("/")
        if self._game is None or name != self._name:
            self.close()
            self._game, self._name = self._new_game(name), name
        env, seed = self.game.env, int(number)
        if name in boxoban.SETS:
            env.level = boxoban.choose(self._level_files[name], seed, seed in SEEDS["test"])
        if hasattr(env, "minigrid_env"):  # these tasks lay out their rooms in MiniGrid
            env.minigrid_env.reset(seed=seed)
        self.keys = self.game.keys & GAME_KEYS
        others = [name for name, key in KEYS.items() if key in self.keys and key not in OFFSETS]
        is_short = len(others) <= _MOST_REMINDED
        self._reminder = f"\nYou can only {', '.join(['move', *others])}." if is_short else ""
        goal = next((goal for start, goal in _GOALS.items() if name.startswith(start)), _STAIRS)
        if self._is_starter:
            goal = f"Walk onto the staircase down (>) within {STARTER_STEPS} steps."
        self._steps = 0
        for draw in range(self._draws):  # a hero who starts on the stairs has won already
            statement = self._begin(goal, seed + draw * len(SEEDS["all"]))
            if not self.game.is_on_stairs_down:
                break
        return statement

    def act(self, command: str) -> Outcome:
        self._steps += 1
        named = self._is_starter and _DIRECTION.search(command.lower())  # as in "Go east."
        return super().act(named[0] if named else command)

    def _new_game(self, name: str) -> NetHackGame:
        load("minihack")
        spec = gym.registry.get(f"MiniHack-{name}-v0") or gym.spec(f"MiniHack-{name}")
        maker: Any = spec.entry_point
        maker = load_env_creator(maker) if isinstance(maker, str) else maker
        # Without `seeds`, reset would draw from a registered list in place of the task's seed.
        ours = {"character": self.character, "autopickup": self.autopickup, "seeds": None}
        if name.endswith("-Custom") and "des_file" not in spec.kwargs:
            raise ValueError(
                f"{name} needs a level. Register it with gym.register, under an id that starts "
                "with MiniHack- and with kwargs={'des_file': ...}, and name that id."
            )
        maker = boxoban.environment() if name in boxoban.SETS else maker
        return NetHackGame(maker, **{**spec.kwargs, **ours, "penalty_step": 0.0})

    def _progression(self) -> float:
        return float(self.game.over and self.game.reward >= 1)

    def _ending(self) -> str | None:
        if self._now.progression:
            return "solved"
        if self.game.over:
            return "died" if self.game.ending else "failed"
        return "out_of_time" if self._is_starter and self._steps >= STARTER_STEPS else None

    def figures(self) -> dict[str, Any]:
        solved = self._now.progression
        return {name: solved if name == self._name else None for name in self.names}
