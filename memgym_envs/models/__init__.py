"""One client for reasoners, writers, simulated users and judges. See docs/reference/models.md."""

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
