"""File memory beside none, window and full on the three games; their speed; a model's episode."""

import random
import statistics
from pathlib import Path

import gymnasium as gym
from parts import games_speed
from parts.report import SCORES_ONLY, arguments, counter, finish

import memgym_envs
from memgym_envs import models
from memgym_envs.harness.episodes import play
from memgym_envs.tracks.crafter.words import ACTIONS
from memgym_envs.tracks.nethack.actions import KEYS
from memgym_envs.wrappers import RecordTrajectory, Scaffolded, ToolsInPrompt, read_trajectories

STRATEGIES = ["window(steps=16)", "files(plain)", "files"]  # AutoMem's window
MAZES = "MazeWalk-9x9,MazeWalk-15x15"
# The id, its arguments, and the number of paired seeds.
GAMES = {
    "crafter": ("MemGym/Crafter-v0", {}, 60),
    "minihack": ("MemGym/MiniHack-v0", {}, 240),
    "mazes": ("MemGym/MiniHack-v0", {"tasks": MAZES}, 120),
    "nethack": ("MemGym/NetHack-v0", {"max_steps": 2000}, 40),
}
PARTS = [*GAMES, "speed", "model"]
SMOL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"


def random_score(env, task_id):
    _, info = env.reset(seed=0, options={"task_id": task_id})
    choices, actions = random.Random(task_id), ACTIONS
    if allowed := getattr(env.unwrapped.track, "keys", None):
        actions = [name for name, key in KEYS.items() if key in allowed]
    while not info["end_reason"]:
        info = env.step({"task": choices.choice(actions)})[4]
    return info["progression"]


def comparison(game, episodes, out):
    env_id, options, default = GAMES[game]
    options = {"split": "test", **options}
    results = memgym_envs.compare(
        env_id,
        STRATEGIES,
        episodes or default,
        out / game,
        options,
        workers=1,
        **SCORES_ONLY,
        progress=counter(game),
    )
    rows = {
        row["strategy"]: {key: row[key] for key in ("score", "gain", "gain_ci", "figures")}
        for row in results["rows"]
    }
    tasks = [each["task_id"] for each in results["episodes"] if each["strategy"] == "none"]
    with gym.make(env_id, **options) as env:
        rows["random"] = {"score": statistics.fmean(random_score(env, task) for task in tasks)}
    return {"reasoner": results["rows"][0]["reasoner"], "seeds": len(tasks), **rows}


def model_episode(name, out):
    model = models.load(name, temperature=0, max_tokens=48, cache=out / ".cache")
    game = gym.make("MemGym/Crafter-v0", split="test", max_steps=6)
    with RecordTrajectory(Scaffolded(game, "plain"), out / "model") as env:
        agent = memgym_envs.LogPlanAgent(model, env)
        told = ToolsInPrompt(env, agent.instructions)
        played = play(told, agent, *told.reset(seed=0, options={"task_id": "world-0"}))
    steps = read_trajectories(out / "model")[-1].steps
    calls = [call for step in steps for call in step["action"]["calls"]]
    return {
        "reasoner": name,
        "progression": played["score"],
        "recorded_steps": len(steps),
        "actions": sum("task" in call for call in calls),
        "fallbacks": sum("No action was given" in call.get("error", "") for call in calls),
        "operations": sum("memory" in call for call in calls),
    }


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--episodes", type=int, help="paired seeds for each game")
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--out", type=Path, default=Path("runs/games"))
    given = parser.parse_args()

    figures, targets = games_speed.measure() if "speed" in given.only else ({}, {})
    for game in filter(given.only.__contains__, GAMES):
        rows = comparison(game, given.episodes, given.out)
        figures |= {f"{game}_{name}": row for name, row in rows.items()}
        low, high = rows["files"]["gain_ci"] or (0, 0)
        if game in ("crafter", "mazes"):
            targets[f"{game}: the default files gain over none"] = low > 0
        else:
            targets[f"{game}: the default files do no harm"] = high >= 0
    if "model" in given.only:
        figures["model"] = model_episode(given.model, given.out)
    finish(figures, targets, given.json)
