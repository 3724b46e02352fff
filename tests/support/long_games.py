"""Prints the date, and for each game a digest of 2,000 steps. An argument makes it render too."""

import datetime
import hashlib
import json
import sys

import gymnasium as gym

from memgym_envs.harness.factory import embedded_reasoner


def digest(env_id, renders):
    seen = hashlib.sha256()
    with gym.make(env_id) as env:
        player = embedded_reasoner(env_id, env)
        obs, info = env.reset(seed=3)
        for step in range(2000):
            obs, *_, info = env.reset() if info["end_reason"] else env.step({"task": player(obs)})
            seen.update(json.dumps([obs["messages"][-1], info]).encode())
            if renders and step % 20 == 0:
                env.render()
    return seen.hexdigest()


if __name__ == "__main__":
    print(datetime.date.today())
    for game in ("Crafter", "MiniHack", "NetHack"):
        print(digest(f"MemGym/{game}-v0", len(sys.argv) > 1))
