"""Importing a heavy package on first use."""

import importlib
import logging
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


def resolve(target: Any) -> Any:
    """The object that a "package.module:name" string names. Anything else is returned as it is."""
    if not isinstance(target, str):
        return target
    module, _, name = target.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import {target!r} as package.module:name: {error}") from error
