"""Saving an environment or a vector with all its wrappers at any step, and going on from there."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from memgym_envs.memory_spaces.protocols import Info, Observation
from memgym_envs.utils.vector_envs import place_in_vector, visit_each
from memgym_envs.wrappers.base import hooks_in

Env = gym.Env[Any, Any]
Vector = VectorEnv[Any, Any, Any]
Layers = tuple[tuple[str, Any], ...]  # each one's name and state, from the inside out

# What every wrapper has, and is not state.
_PLUMBING = frozenset({"env", "_metadata", "_cached_spec", "_saved_kwargs", "_core"})


@dataclass(frozen=True)
class Snapshot:
    """The saved state of an environment at one step, as `snapshot` returns it.

    It holds the world, the memory, the random state and every wrapper's state. Its contents are
    private. You can pickle it for another process that runs the same release of MemGym, but a later
    release may not be able to read it.
    """

    layers: Layers


@dataclass(frozen=True)
class VectorSnapshot:
    """The saved state of a vector. `snap[n]` is the `Snapshot` of its environment `n`."""

    envs: tuple[Snapshot, ...]
    layers: Layers  # the vector's own wrappers

    def __getitem__(self, number: int) -> Snapshot:
        return self.envs[number]

    def __len__(self) -> int:
        return len(self.envs)


def _layers(env: Any) -> list[Any]:
    layers: list[Any] = [env]
    while isinstance(layers[0], gym.Wrapper | VectorWrapper):
        layers.insert(0, layers[0].env)
    if not hasattr(layers[0], "call" if isinstance(env, VectorEnv) else "save_state"):
        raise TypeError(f"Forks need a MemGym environment, not {type(layers[0]).__name__}.")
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
            "load_state(state, obs, info), as docs/reference/wrappers.md shows."
        ) from error


def _saved(layers: Sequence[Any]) -> Layers:
    return tuple((type(layer).__name__, _save(layer)) for layer in layers)


def _check_alike(layers: Sequence[Any], saved: Layers) -> None:
    ours, theirs = [type(layer).__name__ for layer in layers], [name for name, _ in saved]
    if ours != theirs:
        raise ValueError(f"The snapshot is of {theirs}, and this environment is {ours}.")


@overload
def snapshot(env: Env) -> Snapshot: ...
@overload
def snapshot(env: Vector) -> VectorSnapshot: ...
def snapshot(env: Env | Vector) -> Snapshot | VectorSnapshot:
    """Save an episode at its current step, so that `restore` can go on from there.

    Args:
        env: An environment, or one of Gymnasium's sync or async vectors. Pass the outermost
            wrapper, so that every wrapper's state is saved.

    Returns:
        A `Snapshot`, or for a vector a `VectorSnapshot`.

    Raises:
        TypeError: A wrapper's attributes cannot be copied, and it has no `save_state` method.
    """
    layers = _layers(env)
    if isinstance(env, VectorEnv):
        return VectorSnapshot(tuple(visit_each(env, _snapshot_within)), _saved(layers[1:]))
    with layers[0].hooked(*hooks_in(env)):
        return Snapshot(_saved(layers))


def restore(
    env: Env | Vector, snap: Snapshot | VectorSnapshot | Sequence[Snapshot]
) -> tuple[Observation, Info]:
    """Put an environment into the state that a snapshot holds.

    A snapshot can be restored any number of times.

    Args:
        env: The environment that was saved, or another with the same arguments and wrappers. It
            need not have been reset.
        snap: What `snapshot` returned. A vector also takes one `Snapshot` for all its environments,
            or a list with one for each. In those two cases the vector's own wrappers start as they
            do after a reset.

    Returns:
        The observation and the info of the saved step.

    Raises:
        ValueError: The environment's settings or wrappers differ from the snapshot's.
        ReplayDiverged: A track or a strategy that is restored by replaying its steps behaved
            differently this time.
    """
    if isinstance(env, VectorEnv):
        return _restore_vector(env, snap)
    if not isinstance(snap, Snapshot):
        raise TypeError("One environment takes one snapshot. Of a vector's, choose one: snap[0].")
    bare, *wrappers = layers = _layers(env)
    _check_alike(layers, snap.layers)
    with bare.hooked(*hooks_in(env)):
        obs, info = bare.load_state(snap.layers[0][1])
    for wrapper, (_, state) in zip(wrappers, snap.layers[1:], strict=True):
        if hasattr(type(wrapper), "load_state"):
            obs, info = wrapper.load_state(state, obs, info)
            continue
        if isinstance(wrapper, gym.ObservationWrapper):
            obs = wrapper.observation(obs)
        vars(wrapper).update(copy.deepcopy(state))
    with bare.hooked(*hooks_in(env)):
        bare.adopt()  # a wrapper's strategy may now be another object
    return obs, info


def _whole(bare: Any) -> Env:
    if (place := place_in_vector(bare)) is None:
        raise TypeError("Only Gymnasium's sync and async vectors can be forked.")
    whole: Env = place.env
    return whole


def _snapshot_within(bare: Any) -> Snapshot:
    return snapshot(_whole(bare))


def _hold(bare: Any, start: tuple[Observation, Info], ends: bool) -> None:
    """Until it is released, the environment answers `reset` and `step` with where it stands."""
    vars(_whole(bare))["reset"] = lambda **_: start
    vars(_whole(bare))["step"] = lambda _: (start[0], 0.0, ends, False, start[1])


def _restore_and_hold(bare: Any, snap: Snapshot) -> bool:
    """Returns whether an episode was over before, or is now."""
    was_over = bare.end_reason is not None
    _hold(bare, restore(_whole(bare), snap), False)
    return was_over or bare.end_reason is not None


def _show_ending(bare: Any) -> None:
    _hold(bare, _whole(bare).reset(), bare.end_reason is not None)


def _release(bare: Any) -> None:
    for name in ("reset", "step"):
        vars(_whole(bare)).pop(name, None)


def _restore_vector(
    vector: Vector, snap: Snapshot | VectorSnapshot | Sequence[Snapshot]
) -> tuple[Observation, Info]:
    """A vector has no way to be told of new observations, or of which episodes are over, but
    its own `reset` and `step`. So it is run through them while its environments stand still."""
    base, *wrappers = _layers(vector)
    saved = snap.layers if isinstance(snap, VectorSnapshot) else ()
    if isinstance(snap, VectorSnapshot):
        _check_alike(wrappers, saved)
        snap = snap.envs
    snaps = [snap] * vector.num_envs if isinstance(snap, Snapshot) else snap
    if len(snaps) != vector.num_envs:
        raise ValueError(f"There are {len(snaps)} snapshots for {vector.num_envs} environments.")
    try:
        any_over = any(visit_each(vector, _restore_and_hold, snaps))
        obs, infos = vector.reset()
        if any_over and base.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP:
            ignored = copy.deepcopy(base.action_space).sample()
            base.step(ignored)  # a worker may still mean to reset, even after `reset`
            visit_each(vector, _show_ending)
            base.step(ignored)
    finally:
        visit_each(vector, _release)
    for wrapper, (_, state) in zip(wrappers, saved, strict=False):
        if hasattr(type(wrapper), "load_state"):
            obs, infos = wrapper.load_state(state, obs, infos)
        else:
            vars(wrapper).update(copy.deepcopy(state))
    return obs, infos
