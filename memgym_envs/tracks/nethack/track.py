"""NetHack as a track, and all that MiniHack shares with it. A task is one seeded game."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.memory_spaces.scaffolds import shipped_scaffolds
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.nethack.actions import GAME_KEYS, KEYS, OFFSETS, Offset, keys_for
from memgym_envs.tracks.nethack.engine import NetHackGame, load
from memgym_envs.tracks.nethack.progression import milestone
from memgym_envs.tracks.nethack.words import Status, aim_of, describe, status_of
from memgym_envs.utils.validation import known_split

SEEDS = {"test": range(1000), "train": range(1000, 10_000), "all": range(10_000)}
MOST_IDLE_STEPS = 150
_ROLES = "arc bar cav hea kni mon pri ran rog sam tou val wiz"
_TRAITS = "hum|elf|dwa|gno|orc|law|neu|cha|mal|fem"
_CHARACTER = re.compile(rf"@|({_ROLES.replace(' ', '|')})(-({_TRAITS})){{0,3}}")
_RULES = (
    "Each command is one action. Moving into a monster attacks it, and into a door opens it. You "
    "cannot pass an open door diagonally. When the game asks, answer with one character, such as "
    "an item's letter or y, or with a direction. x grows to the east and y to the south. On the "
    "map you are @, and . is floor, # corridor, | and - wall, + door, < and > stairs, ` boulder, "
    "{ fountain, } water or lava, ^ trap, and a letter a monster."
)


@dataclass
class _Progress:
    seed: int = 0
    view: str = ""
    turn: int = 0
    idle_steps: int = 0
    depth: int = 1
    level: int = 1
    progression: float = 0.0
    invalid: bool = False
    stuck: bool = False
    place: Offset = (0, 0)
    move: Offset = (0, 0)
    aiming: bool = False  # directions move the cursor, not the hero


@functools.lru_cache(maxsize=8)
def numbered(prefixes: tuple[str, ...], split: str) -> tuple[str, ...]:
    return tuple(f"{prefix}{seed}" for seed in SEEDS[split] for prefix in prefixes)


def listed(keys: Collection[str]) -> str:
    names = [name for name, key in KEYS.items() if key in keys and not name.startswith("far ")]
    runs = " `far north` and so on run until something happens." if "K" in keys else ""
    return f"Actions: {', '.join(names)}.{runs}"


class NetHackTrack(Track):
    """`MemGym/NetHack-v0`: go as deep into the dungeon, and gain as many levels, as you can.

    A task is one seeded game. Each answer has the messages, the surroundings, the map, the
    inventory and the status. A command is an action that the task lists, such as `north`, or the
    answer to the game's question. Anything else is `esc`. Forks replay the commands.

    Rewards: each rise in BALROG's progression, a figure from 0 to 1 for the best depth or
    experience level reached.

    Endings: `died`, `escaped`, `solved` by ascending, and `no_progress` after 150 steps in a row in
    which no game time passes.

    Args:
        split: "train" (9,000 games), "test" (1,000) or "all".
        character: "@" for a random one, a role such as "val", or one such as "val-dwa-law-fem".
    """

    instructions = f"You are playing NetHack. {_RULES}"
    example = ("Next to you, north: wall; east: floor; south: wall; west: wall", "east")
    summary_fields = ("Levels", "Searched and blocked places", "Items", "Dangers", "Goal")
    one_command_a_step = True
    scaffolds = shipped_scaffolds("nethack")
    tools = (
        function_tool("action", "Take one action.", {"command": {"type": "string"}}, ["command"]),
    )
    quit_commands = ("up", "y")
    default_action = "esc"
    _reminder = ""  # ends each observation

    def __init__(self, split: str, character: str = "@") -> None:
        super().__init__(known_split(split))
        self.character = str(character).lower()
        if not _CHARACTER.fullmatch(self.character):
            raise ValueError(
                f"Unknown character {character!r}. Use @ for a random one, a role ({_ROLES}), or "
                "one with its race, alignment and gender, such as val-dwa-law-fem."
            )
        self._game: NetHackGame | None = None
        self.keys: Collection[str] = GAME_KEYS
        self._now = _Progress()

    @property
    def task_ids(self) -> Sequence[str]:
        return numbered(("game-",), self.split)

    @property
    def game(self) -> NetHackGame:
        if self._game is None:
            raise RuntimeError("No game is running. Call reset() first.")
        return self._game

    def start(self, task_id: str, seed: int) -> str:
        if self._game is None:
            self._game = NetHackGame(load("nle.env").NLE, character=self.character)
        goal = (
            "Go as deep into the dungeon and gain as many experience levels as you can. `down` "
            "takes the stairs that you stand on. `travel`, then `>`, then `.` walks to them. A "
            "number before `search` repeats it."
        )
        return self._begin(goal, int(task_id.removeprefix("game-")))

    def _begin(self, goal: str, seed: int) -> str:
        self.game.begin(seed)
        self._now = _Progress(seed)
        return f"{goal}\n{listed(self.keys)}\n\n{self._look(status_of(self.game))}"

    def act(self, command: str) -> Outcome:
        game, now = self.game, self._now
        view, turn, progression, prompt = now.view, now.turn, now.progression, game.prompt
        keys = keys_for(command, self.keys, prompt)
        now.invalid, keys = not keys, keys or KEYS[self.default_action]
        heading = (0, 0) if prompt or now.aiming else OFFSETS.get(keys, (0, 0))
        place = now.place
        game.press(keys)

        if game.ending:
            text = "\n".join([*game.messages, f"The game is over: {game.ending}."])
            now.stuck = False
        else:
            status = status_of(game)
            text = self._look(status)
            now.stuck = now.view == view and (now.turn == turn or not game.messages)
            now.idle_steps = now.idle_steps + 1 if now.turn == turn else 0
            now.aiming = bool(aim_of(game, status)) or (keys == "_" and not prompt)
        now.move = (0, 0) if now.place == place else heading
        now.progression = max(progression, self._progression())
        if now.invalid:
            text = f"That is not a valid action, so `{self.default_action}` was taken.\n{text}"
        return Outcome(text, now.progression - progression, self._ending())

    def _look(self, status: Status) -> str:
        now, messages = self._now, self.game.messages
        now.view, now.turn, now.place = describe(self.game, status), status.turn, status[:2]
        now.depth, now.level = max(now.depth, status.depth), max(now.level, status.level)
        said = "Message: " + "\n".join(messages) + "\n" if messages else ""
        return f"{said}{now.view}, turn {status.turn}{self._reminder}"

    def _progression(self) -> float:
        return milestone(self._now.depth, self._now.level)

    def _ending(self) -> str | None:
        if self.game.over:
            return {"ascended": "solved", "escaped": "escaped"}.get(self.game.ending, "died")
        return "no_progress" if self._now.idle_steps >= MOST_IDLE_STEPS else None

    def info(self) -> dict[str, Any]:
        now = self._now
        return {
            "progression": now.progression,
            "invalid_action": now.invalid,
            "stuck": now.stuck,
            "move": list(now.move),
            "game_seed": now.seed,
        }

    def figures(self) -> dict[str, Any]:
        return {"depth": self._now.depth, "level": self._now.level, "turns": self._now.turn}

    def picture(self) -> Any:
        return self.game.picture()

    def close(self) -> None:
        game, self._game = self._game, None
        if game is not None:
            game.close()
