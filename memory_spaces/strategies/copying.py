"""Copying a strategy's state, so that two branches share nothing but their models."""

import contextlib
import copy
import functools
import gc
import inspect
import re
from collections.abc import Iterator
from logging import Logger
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from types import BuiltinMethodType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

from memgym_envs.memory_spaces.protocols import Strategy
from memgym_envs.memory_spaces.strategies.base import parts_of

# The makers' packages for reaching a model. Their clients hold keys, and no memory.
_PROVIDERS = ("anthropic", "cohere", "google.genai", "groq", "ollama", "openai")
_LEAVES = (str, bytes, int, float, type(None), type, ModuleType)
_INERT = (tuple, frozenset, re.Pattern, Logger)
_LEAD_EVERYWHERE = (Logger, Thread, FrameType, GeneratorType)


class Uncopyable(TypeError):
    """A copy of the strategy would fail, or would share something with it."""


def is_built_in(part: object) -> bool:
    is_ours = type(part).__module__.startswith("memgym_envs.")
    return is_ours and not hasattr(part, "manage_context")  # that may hold a user's strategy


def _is_model(value: object, attribute: str = "") -> bool:
    """A `chat` method is not enough: memory libraries and agents have one too."""
    chat = getattr(value, "chat", None) if attribute or hasattr(type(value), "chat") else None
    if not callable(chat) or not isinstance(getattr(value, "name", None), str):
        return False
    return attribute == "model" or "role" in inspect.signature(chat).parameters


@functools.lru_cache(maxsize=1024)
def _package_of_client(kind: type) -> str:
    modules = [f"{each.__module__}." for each in kind.__mro__ if each.__name__.endswith("Client")]
    return next((name for name in _PROVIDERS for m in modules if m.startswith(f"{name}.")), "")


def _provider(value: object) -> str:
    """The package, if this is its client."""
    kind: type = type(value)
    return _package_of_client(kind)


def models_of(part: object) -> dict[str, Any]:
    attributes = getattr(part, "__dict__", {})
    return {name: value for name, value in attributes.items() if _is_model(value, name)}


def _services(part: object) -> dict[str, Any]:
    """The attributes that answer it and remember nothing. They are large, or hold keys."""
    clients = {n: v for n, v in getattr(part, "__dict__", {}).items() if _provider(v)}
    return models_of(part) | clients


def _within(root: object) -> Iterator[Any]:
    """All that it holds, short of the insides of models and clients."""
    seen, queue = {id(root)}, [root]
    while queue:
        yield (value := queue.pop())
        if isinstance(value, FunctionType):
            held = gc.get_referents(*value.__closure__ or ())
        elif isinstance(value, _LEAD_EVERYWHERE) or _is_model(value) or _provider(value):
            held = []
        else:
            held = gc.get_referents(value)
        for each in held:
            if not isinstance(each, _LEAVES) and id(each) not in seen:
                seen.add(id(each))
                queue.append(each)


def _escapes_copies(value: object) -> bool:
    """A copy of one of these still leads to the same variables, or the same files."""
    if isinstance(value, BuiltinMethodType):
        return not isinstance(value.__self__, _LEAVES)
    if isinstance(value, FunctionType):
        return value.__closure__ is not None
    return isinstance(value, Path | TemporaryDirectory)


def _can_remember(value: object) -> bool:
    is_method = hasattr(type(value), "__get__")
    is_inert = isinstance(value, (*_LEAVES, *_INERT)) or _is_model(value) or _provider(value)
    return not (is_method or is_inert)


def _held_by_class(part: object) -> list[str]:
    """State that is not among its attributes: slots, and its class's objects, unless constants."""
    return [
        name
        for kind in type(part).__mro__
        for name, value in vars(kind).items()
        if not name.endswith(("__", "_abc_impl")) and name not in getattr(part, "__dict__", {})
        if inspect.ismemberdescriptor(value) or (_can_remember(value) and not name.isupper())
    ]


def _copied(part: object, state: Any, is_trusted: bool = False) -> Any:
    name, kept = type(part).__name__, {id(each): each for each in _services(part).values()}
    for value in () if is_built_in(part) else _within(state):
        if _is_model(value) or _provider(value):
            kept[id(value)] = value
        elif not is_trusted and (value is part or _escapes_copies(value)):
            raise Uncopyable(f"{name} cannot be copied: {value!r} would be shared.")
    try:
        return copy.deepcopy(state, kept)
    except Exception as error:  # libraries refuse in many ways
        raise Uncopyable(f"{name} cannot be copied ({error}).") from error


def attributes_of(part: object) -> dict[str, Any]:
    if not is_built_in(part) and (names := _held_by_class(part)):
        raise Uncopyable(f"{type(part).__name__} cannot be copied: its class holds {names[0]}.")
    services = _services(part)
    own = {name: value for name, value in vars(part).items() if name not in services}
    copied: dict[str, Any] = _copied(part, own)
    return copied


def load_attributes(part: object, attributes: dict[str, Any]) -> None:
    loaded = _copied(part, attributes) | _services(part)
    vars(part).clear()
    vars(part).update(loaded)


def _apart(part: object, state: Any) -> Any:
    """A user's `save_state` may hand over its live list, and `load_state` may adopt ours."""
    with contextlib.suppress(Uncopyable):  # then it is a handle, which its maker answers for
        return state if is_built_in(part) else _copied(part, state, is_trusted=True)
    return state


def state_of(strategy: Strategy) -> Any:
    """A copy of all but its models. Raises `Uncopyable`."""
    if hasattr(strategy, "save_state"):
        return _apart(strategy, strategy.save_state())
    return attributes_of(strategy)


def load_into(strategy: Strategy, state: Any) -> None:
    if hasattr(strategy, "load_state"):
        strategy.load_state(_apart(strategy, state))
    else:
        load_attributes(strategy, state)


def another(strategy: Any) -> Any:
    """A second instance with the same models, for another environment."""
    held = (each for part in parts_of(strategy) for each in _services(part).values())
    try:
        return copy.deepcopy(strategy, {id(each): each for each in held})
    except TypeError as error:
        raise Uncopyable(
            f"Each environment needs its own {type(strategy).__name__}, and this one cannot be "
            f"copied ({error}). Give its class, or a function that makes it."
        ) from error


def own_clients(strategy: object) -> str | None:
    """The packages through which it reaches models by itself, where no one counts the tokens."""
    parts = [part for part in parts_of(strategy) if not is_built_in(part)]
    return ", ".join(sorted(set(filter(None, map(_provider, _within(parts)))))) or None
