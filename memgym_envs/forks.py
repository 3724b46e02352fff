"""Saving an environment with all its wrappers at any step, and going on from there."""

import copy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from memgym_envs.memory_spaces.protocols import Info, Observation

Env = gym.Env[Any, Any]

# What every wrapper has, and is not state.
_PLUMBING = frozenset({"env", "_metadata", "_cached_spec", "_saved_kwargs"})


@dataclass(frozen=True)
class Snapshot:
    """Opaque and reusable. It can be pickled for another process, but is not a stored format."""

    layers: tuple[tuple[str, Any], ...]  # from the bare environment outward


def _layers(env: Env) -> list[Any]:
    layers: list[Any] = [env]
    while isinstance(layers[0], gym.Wrapper):
        layers.insert(0, layers[0].env)
    if not hasattr(layers[0], "save_state"):
        raise TypeError(f"Forks need one MemGym environment, not {type(layers[0]).__name__}.")
    return layers


def _save(layer: Any) -> Any:
    if hasattr(type(layer), "save_state"):
        return layer.save_state()
    attributes = {
        name: value
        for name, value in vars(layer).items()
        if name not in _PLUMBING and not callable(value) and not isinstance(value, gym.Space)
    }
    try:
        return copy.deepcopy(attributes)
    except TypeError as error:
        raise TypeError(
            f"{type(layer).__name__} cannot be copied ({error}). Give it save_state() and "
            "load_state(state, obs, info), as docs/wrappers.md shows."
        ) from error


def snapshot(env: Env) -> Snapshot:
    """Save the world, the memory and every wrapper's state."""
    return Snapshot(tuple((type(layer).__name__, _save(layer)) for layer in _layers(env)))


def restore(env: Env, snap: Snapshot) -> tuple[Observation, Info]:
    """Put this environment, or another made alike, where the snapshot was taken."""
    bare, *wrappers = layers = _layers(env)
    ours, theirs = [type(layer).__name__ for layer in layers], [name for name, _ in snap.layers]
    if ours != theirs:
        raise ValueError(f"The snapshot is of {theirs}, and this environment is {ours}.")
    obs, info = bare.load_state(snap.layers[0][1])
    for wrapper, (_, state) in zip(wrappers, snap.layers[1:], strict=True):
        if hasattr(type(wrapper), "load_state"):
            obs, info = wrapper.load_state(state, obs, info)
            continue
        if isinstance(wrapper, gym.ObservationWrapper):
            obs = wrapper.observation(obs)
        vars(wrapper).update(copy.deepcopy(state))
    return obs, info
