"""A confined shell for commands that a model wrote."""

from memgym_envs.sandbox.backends import BACKENDS, choose_backend, probe
from memgym_envs.sandbox.limits import SandboxLimits
from memgym_envs.sandbox.local import Sandbox, SandboxState
from memgym_envs.sandbox.shell import CommandOutput, SandboxError, Wrecked

__all__ = [
    "BACKENDS",
    "CommandOutput",
    "Sandbox",
    "SandboxError",
    "SandboxLimits",
    "SandboxState",
    "Wrecked",
    "choose_backend",
    "probe",
]
