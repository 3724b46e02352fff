"""One client for reasoners, writers, simulated users and judges. See docs/reference/models.md."""

from typing import TYPE_CHECKING

from memgym_envs.memory_spaces.model import (
    ContextOverflow,
    Model,
    ModelError,
    ModelUnavailable,
    Reply,
    RequestRefused,
    with_control,
)
from memgym_envs.models.client import Client, load
from memgym_envs.models.spending import Spending
from memgym_envs.utils.imports import lazy_names

__all__ = [
    "Client",
    "ContextOverflow",
    "Model",
    "ModelError",
    "ModelUnavailable",
    "Reply",
    "RequestRefused",
    "Spending",
    "load",
    "with_control",
]

# It needs the extra `langchain`, so it is loaded at first use and left out of `import *`.
if TYPE_CHECKING:
    from memgym_envs.memory_spaces.strategies.libraries.langchain_model import (
        LangChainModel as LangChainModel,
    )
else:
    _LAZY = {"memory_spaces.strategies.libraries.langchain_model": ("LangChainModel",)}
    __getattr__ = lazy_names(__name__, _LAZY)
