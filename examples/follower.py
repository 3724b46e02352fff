"""One SWE task: the follower acts, `notes` manages its memory, and MEMRM judges that."""

import gymnasium as gym

from memgym_envs.agents.swe import SweFollower
from memgym_envs.wrappers import ManagedMemory, MemRMReward, RecordTrajectory

env = ManagedMemory(gym.make("MemGym/SWE-v0", tickets=1, budget=2000), "notes")
follower = SweFollower(env.unwrapped.track)

with RecordTrajectory(MemRMReward(env), "runs/follower") as env:
    obs, info = env.reset(seed=0)
    total = 0.0
    while not info["end_reason"]:
        command = follower(obs)
        obs, reward, terminated, truncated, info = env.step(command)
        total += reward
        print(f"{info['step']:>2} {command}")
        for event in info["condensations"]:
            print("     {kind}: {tokens_removed} tokens, P(SAFE) {p_safe:.2f}".format(**event))
    print(f"{info['end_reason']}, return {total:.3f}, recorded in {env.path}")
