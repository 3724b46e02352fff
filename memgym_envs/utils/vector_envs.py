"""Reaching the environments of Gymnasium's own sync and async vectors."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv


class Place(NamedTuple):
    number: int
    env: Any  # with all its wrappers


def place_in_vector(bare: Any) -> Place | None:
    """Where this environment stands in the vector that is now calling it, if one is.

    Gymnasium tells an environment neither, so they are read from its caller: a sync vector, or
    a worker with Gymnasium's documented arguments.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        names = frame.f_locals
        if isinstance(vector := names.get("self"), SyncVectorEnv):
            places = [Place(*each) for each in enumerate(vector.envs)]
        elif {"index", "env_fn", "env"} <= names.keys():
            places = [Place(names["index"], names["env"])]
        else:
            continue
        if found := [place for place in places if place.env.unwrapped is bare]:
            return found[0]
    return None


def own_option(bare: Any, name: str, option: Any) -> Any:
    """A vector gives all its environments the same options, so a list has one for each."""
    if not isinstance(option, list | tuple | np.ndarray):
        return option
    if (place := place_in_vector(bare)) is None or place.number >= len(option):
        raise ValueError(f"A list as {name} is for a vector, with one for each environment.")
    own = option[place.number]
    return own.item() if isinstance(own, np.generic) else own


def _guarded(visitor: Callable[..., Any], takes_argument: bool, bare: Any) -> Any:
    """An exception would end an async vector's worker."""
    argument, bare.visit_argument = bare.visit_argument, None
    try:
        return visitor(bare, argument) if takes_argument else visitor(bare)
    except Exception as error:
        return error


def visit_each(
    vector: VectorEnv[Any, Any, Any],
    visitor: Callable[..., Any],
    arguments: Sequence[Any] | None = None,
) -> list[Any]:
    """Calls `visitor` on each bare environment, in its own process, and with its own argument."""
    base: Any = vector.unwrapped
    if arguments is not None:
        base.set_attr("visit_argument", list(arguments))
    results = list(base.call("visit", partial(_guarded, visitor, arguments is not None)))
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
