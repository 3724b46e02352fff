"""Importing a heavy package on first use."""

import importlib
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

# Peft imports it, and on some CPUs it then asks for a 4-bit kernel that MemGym never uses.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]"'


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, from the extra memgym-envs[{extra}]. "
            f"In a MemGym checkout, run: {install_command(extra)}"
        ) from error


def lazy_names(package: str, modules: Mapping[str, Sequence[str]]) -> Callable[[str], Any]:
    """A package's `__getattr__`, which loads one of MemGym's modules at the first use of its names.

    The top package has its own, so that importing it loads nothing but the registry.
    """

    def find(name: str) -> Any:
        for module, names in modules.items():
            if name in names:
                return getattr(importlib.import_module(f"memgym_envs.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


def import_own(module: str) -> Any:
    """A module that the user named, with an error that says which one is missing."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None:  # `require` has said what to install
            raise
        if not f"{module}.".startswith(f"{error.name}."):
            fix = f"{module} imports it, so install it in this Python environment"
        elif module.endswith(".py"):
            fix = "Run the command in the file's folder, and write its name without .py"
        else:
            fix = "Run the command in the folder that holds it, or add that folder to PYTHONPATH"
        raise ModuleNotFoundError(f"No module named {error.name!r}. {fix}.") from error


def why_not_loaded(name: str, error: Exception) -> str:
    """Transformers takes a mistyped folder for a Hub id, and may then blame the network."""
    if Path(name).exists():
        return str(error)
    return f"There is no folder of that name, and looking on the Hub failed too: {error}"


def resolve(target: Any) -> Any:
    """The object that a "package.module:name" string names. Anything else is returned as it is."""
    if not isinstance(target, str):
        return target
    module, _, name = target.partition(":")
    try:
        return getattr(import_own(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import {target!r} as package.module:name: {error}") from error
