"""Stable-Baselines3's PPO on the choices of `examples/learn_memory.py`."""

import torch
from stable_baselines3 import PPO

# The policy is a table, so the rate is far above the default. Nothing is discounted.
SETTINGS = {"n_steps": 512, "batch_size": 128, "n_epochs": 4, "learning_rate": 0.03, "gamma": 1.0}


def learn(env, episodes, seed, first_logits):
    """Yields after each update, as `learn_memory.learn` does."""
    model = PPO(
        "MlpPolicy", env, policy_kwargs={"net_arch": []}, seed=seed, device="cpu", **SETTINGS
    )
    model.policy.action_net.bias.data = torch.tensor(first_logits, dtype=torch.float32)
    model.policy.value_net.weight.data.zero_()  # or its noise would be the first advantages
    states, done = torch.arange(env.observation_space.n), 0
    while done < episodes:
        model.learn(SETTINGS["n_steps"], reset_num_timesteps=False)
        done = len(model.get_env().envs[0].get_episode_lengths())
        with torch.no_grad():
            policy = model.policy.get_distribution(states).distribution.probs.double().numpy()
        yield done, policy / policy.sum(-1, keepdims=True)
