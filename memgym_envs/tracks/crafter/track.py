"""Crafter as a track: a task is a world, and the score is the share of its achievements."""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.memory_spaces.scaffolds import shipped_scaffolds
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.crafter import words
from memgym_envs.utils.validation import known_split

if TYPE_CHECKING:
    from memgym_envs.tracks.crafter.engine import CrafterGame

ACHIEVEMENTS = 22
_WORLDS = {"test": range(1000), "train": range(1000, 11_000), "all": range(11_000)}


class _Latest(NamedTuple):
    """What the newest step did."""

    invalid: bool = False
    stuck: bool = False
    move: words.Offset = (0, 0)
    achievements: tuple[str, ...] = ()
    has_walked: bool = False
    steps: int = 0

    @property
    def earned(self) -> int:
        """Repeating Sleep or Do on the spot gains achievements, so they wait for real play."""
        is_playing = self.has_walked and set(self.achievements) - {"wake_up"}
        return len(self.achievements) if is_playing else 0


class CrafterTrack(Track):
    """`MemGym/Crafter-v0`: survive, mine and craft in a world far larger than the view.

    A task is one seeded world. Each answer names the nearest thing of each kind in view, what is
    ahead, the vitals and the inventory, but no position. A command is one of Crafter's 17 actions,
    such as `Move West`, `Do` or `Place Table`. Anything else is `Noop`.

    Rewards: 1/22 for each new achievement. Pay is held back until the player has walked, and has
    one other than waking up.

    Endings: `died`, `solved` with all 22 achievements, and `out_of_time` in "starter".

    Args:
        split: "train" (10,000 worlds), "test" (1,000) or "all".
        difficulty: "standard", or "starter": 20 steps, and a task that spells out the first ones.
    """

    instructions = words.INSTRUCTIONS
    example = ("Nearest: grass 1 west, sand 2 north\nAhead: grass", "Move North")
    difficulties = ("starter", "standard")
    summary_fields = ("Places", "Achievements", "Goal", "Dangers")
    one_command_a_step = True
    scaffolds = shipped_scaffolds("crafter")
    tools = (
        function_tool("action", "Take one action.", {"command": {"type": "string"}}, ["command"]),
    )

    def __init__(self, split: str, difficulty: str = "standard") -> None:
        super().__init__(known_split(split))
        self.set_difficulty(difficulty)

    @functools.cached_property
    def task_ids(self) -> list[str]:
        return [f"world-{number}" for number in _WORLDS[self.split]]

    def start(self, task_id: str, seed: int) -> str:
        from memgym_envs.tracks.crafter.engine import new_game

        self.game, self._latest = new_game(int(task_id.removeprefix("world-"))), _Latest()
        task = words.STARTER_TASK if self.difficulty == "starter" else words.TASK
        return f"{task}\n\n{words.describe(self.game.scene())}"

    def act(self, command: str) -> Outcome:
        is_starter, earlier = self.difficulty == "starter", self._latest
        action = words.action_in(command) if is_starter else words.action_named(command)
        x, y = self.game.position
        acted = self.game.play(words.ACTIONS.index(action or "Noop"))
        scene, achievements = self.game.scene(), tuple(self.game.achievements)
        move = self.game.position[0] - x, self.game.position[1] - y
        has_walked = earlier.has_walked or any(move)
        steps = earlier.steps + 1
        self._latest = _Latest(not action, not acted, move, achievements, has_walked, steps)
        text = words.describe(scene)
        ending = "solved" if len(achievements) == ACHIEVEMENTS else None
        if is_starter and steps >= words.STARTER_STEPS:
            ending = "out_of_time"
        return Outcome(
            text if action else f"{words.INVALID}\n{text}",
            (self._latest.earned - earlier.earned) / ACHIEVEMENTS,
            ending or (None if scene.vitals["health"] else "died"),
        )

    def info(self) -> dict[str, Any]:
        latest = self._latest
        return {
            "progression": len(latest.achievements) / ACHIEVEMENTS,
            "achievements": list(latest.achievements),
            "invalid_action": latest.invalid,
            "stuck": latest.stuck,
            "move": list(latest.move),
        }

    def figures(self) -> dict[str, Any]:
        count = len(self._latest.achievements)
        return {"achievements": count, "progression": count / ACHIEVEMENTS}

    def picture(self) -> Any:
        return self.game.picture()

    def snapshot(self) -> tuple["CrafterGame", _Latest]:
        return self.game.copy(), self._latest

    def restore(self, task_id: str, seed: int, state: tuple["CrafterGame", _Latest]) -> None:
        self.game, self._latest = state[0].copy(), state[1]
