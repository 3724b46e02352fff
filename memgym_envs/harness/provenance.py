"""What a run stores about itself."""

import contextlib
import hashlib
import inspect
import platform
import sys
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from memgym_envs import __version__
from memgym_envs.env import MemoryEnv
from memgym_envs.memory_spaces.messages import without_status
from memgym_envs.memory_spaces.strategies.parser import parse, parse_name, split_names
from memgym_envs.models import Client
from memgym_envs.registry import ENTRIES
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.stored_settings import described

_LIBRARIES = ("gymnasium", "numpy", "openai", "torch", "transformers", "sentence_transformers")


def named_strategies(strategies: Iterable[Any] | Mapping[str, Any] | str) -> dict[str, Any]:
    """Each strategy under the name that results give it."""
    if isinstance(strategies, Mapping):
        return dict(strategies)
    named: dict[str, Any] = {}
    for strategy in split_names(strategies, ",") if isinstance(strategies, str) else strategies:
        if isinstance(strategy, str):
            is_plain = not any(mark in strategy for mark in ":(")
            strategy = strategy.strip().lower() if is_plain else strategy.strip()
            name = redacted(strategy)
        else:
            name = getattr(strategy, "__name__", type(strategy).__name__)
        if named.setdefault(name, strategy) != strategy:
            raise ValueError(f"Two strategies are called {name}. Pass a dict that names each.")
    return named


def versions() -> dict[str, str]:
    used = (name for name in _LIBRARIES if name in sys.modules)
    found = {name: metadata.version(name) for name in used}
    return {"memgym": __version__, "python": platform.python_version(), **found}


def revisions(env_ids: Iterable[str]) -> dict[str, int]:
    """For a run's settings, so that it is not resumed on other tasks."""
    return {each: ENTRIES[each].revision if each in ENTRIES else 1 for each in env_ids}


def episode_digests(env: MemoryEnv) -> dict[str, str]:
    """Just after a reset. The task's is the same under any strategy, budget and model."""
    system, statement = (without_status(m["content"]) for m in env.memory.context.messages[:2])
    task = [env.world_seed, statement, env.track.task_contents(), env.track.files(), env.max_steps]
    return {"task_digest": data_digest(task), "prompt_digest": data_digest([system, env.tools])}


def fingerprints(strategies: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, str]:
    """Digests of what a name alone does not fix: a user's own code, and files in the options."""
    found = {}
    for name, strategy in strategies.items():
        if not isinstance(strategy, str):
            found[name] = _outline(strategy).encode(errors="replace")
        elif (scaffold := parse_name(strategy).scaffold) and Path(scaffold).is_file():
            found[name] = Path(scaffold).read_bytes()
        elif ":" in strategy:
            stages = (parse(stage)[0] for stage in split_names(strategy, "+"))
            found[name] = "".join(map(_source, stages)).encode()
    for name, value in options.items():
        with contextlib.suppress(OSError, ValueError):  # most texts are no path
            if isinstance(value, str | Path) and Path(value).is_file():
                found[name] = Path(value).read_bytes()
    return {name: hashlib.sha256(data).hexdigest()[:16] for name, data in found.items()}


def scaffolds_in(strategies: Iterable[Any]) -> list[str | None]:
    return [parse_name(each).scaffold for each in strategies if isinstance(each, str)]


def _outline(value: Any, depth: int = 5) -> str:
    """An instance's code and public settings, with those of what it holds."""
    if isinstance(value, Client):
        return str(value.settings())
    if isinstance(value, str | int | float | None) or not depth:
        return str(described(value))
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return str([(key, _outline(item, depth - 1)) for key, item in items])
    if hasattr(value, "chat") or hasattr(value, "__name__"):
        return f"{_source(value)}{getattr(value, 'name', '')}"
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return _source(value) + _outline(public, depth - 1)


def _source(maker: Any) -> str:
    try:
        return inspect.getsource(maker if hasattr(maker, "__name__") else type(maker))
    except (OSError, TypeError):  # typed into an interpreter
        return ""
