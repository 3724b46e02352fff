"""A confined shell for commands that a model wrote."""

from memgym_envs.sandbox.backends import BACKENDS, choose_backend, probe
from memgym_envs.sandbox.local import Sandbox, SandboxState
from memgym_envs.sandbox.shell import Output, SandboxError

__all__ = [
    "BACKENDS",
    "Output",
    "Sandbox",
    "SandboxError",
    "SandboxState",
    "choose_backend",
    "probe",
]
