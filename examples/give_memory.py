"""Gives Gymnasium's FrozenLake a token budget and memory, by making it a track.

The same works for any environment whose observations and actions can be put into words: `start`
resets it, and `act` steps it and says what happened. Run `python examples/give_memory.py`.
"""

import gymnasium as gym

import memgym_envs
from memgym_envs import Outcome, Track

MOVES = ["left", "down", "right", "up"]


class Lake(Track):
    instructions = f"Cross the lake from S to G, and avoid each H. Say {', '.join(MOVES)}."
    task_ids = ["4x4", "8x8"]

    def start(self, task_id, seed):
        self.world = gym.make("FrozenLake-v1", map_name=task_id, is_slippery=False)
        self.world.reset(seed=seed)
        return "\n".join(row.tobytes().decode() for row in self.world.unwrapped.desc)

    def act(self, command):
        if command not in MOVES:
            return Outcome(self.instructions)
        place, reward, terminated, truncated, _ = self.world.step(MOVES.index(command))
        ending = "step_limit" if truncated else None
        if terminated:
            ending = "solved" if reward else "fell"
        return Outcome(f"You are on square {place}.", reward, ending)


memgym_envs.register("Mine/Lake-v0", Lake, budget=1500)

if __name__ == "__main__":
    with gym.make("Mine/Lake-v0") as env:
        obs, info = env.reset(seed=0, options={"task_id": "4x4"})
        for move in ["down", "down", "right", "down", "right", "right"]:
            note = {"op": "append", "path": "route.md", "text": move}
            obs, reward, terminated, truncated, info = env.step({"memory": [note], "task": move})
    print(info["end_reason"], obs["memory"]["files"])
