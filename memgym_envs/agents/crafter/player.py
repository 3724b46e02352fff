"""A Crafter player that knows the rules, and of the world only what it reads."""

from collections.abc import Iterable, Iterator, Sequence

from memgym_envs.agents.crafter.chart import Chart
from memgym_envs.agents.crafter.goals import Goals
from memgym_envs.agents.player import GameView, Known, Note, Player


class CrafterPlayer(Player):
    name = "crafter player"

    def notice(self, sight: GameView, known: Known) -> Iterable[Note]:
        try:
            chart = Chart(sight, known)
        except ValueError:
            return []
        feats = [feat for feat in _feats(sight.command, chart) if feat not in chart.done]
        return [*chart.update(), *(Note("done", feat, f"step {sight.step}") for feat in feats)]

    def choose(self, sight: GameView, known: Known) -> str:
        try:
            chart = Chart(sight, known)
        except ValueError:
            return "Noop"
        return Goals(chart).command()

    def queries(self, sight: GameView, known: Known) -> Sequence[str]:
        try:
            chart = Chart(sight, known)
        except ValueError:
            return []
        lacking = [kind for kind in Goals(chart).wanted() if kind not in known["place"]]
        blocks = chart.unknown_blocks(known, chart.at, chart.at + 5 * chart.facing)
        return [
            *["done "] * (not known["done"] or sight.step % 4 == 0),
            *(f"place {kind}:" for kind in lacking),
            *(f"map {block}:" for block in blocks[:1]),
        ]


def _feats(command: str, before: Chart) -> Iterator[str]:
    """The achievements that the inventory does not show. The chart is not yet updated."""
    scene = before.scene
    if command == f"Place {scene.ahead.title()}":
        yield scene.ahead
    if command == "Do" and before.faced == "skeleton" and "stone_sword" in scene.items:
        yield "skeleton"
