"""`memgym doctor`."""

import importlib.util
import sys
from typing import Annotated

import gymnasium as gym
import typer

from memgym_envs import rm
from memgym_envs.cli import common, model_flags
from memgym_envs.harness.episodes import bare
from memgym_envs.memory_spaces.model import ModelUnavailable
from memgym_envs.registry import ENTRIES
from memgym_envs.sandbox import BACKENDS, SandboxError, engine, probe
from memgym_envs.sandbox.backends import remedy
from memgym_envs.utils.imports import install_command

_EXTRAS = {
    "llm": ("openai", "models at an endpoint, and Hugging Face tokenizers"),
    "local": ("sentence_transformers", "local models, and embeddings for rag"),
    "mem0": ("mem0", "the strategy mem0ai"),
    "langchain": ("langchain", "the strategy langchain"),
    "rm": ("peft", "memrm, and training and evaluating scorers"),
    "train": ("trl", "memgym train"),
    "ray": ("ray", "--ray"),
    "serve": ("openenv", "memgym serve"),
}


def _try_episode(env_id: str, own: dict[str, str]) -> Exception | None:
    """The track's own checks are added to `own`."""
    try:
        with gym.make(env_id) as env:
            own.update(bare(env).track.diagnostics())
            env.reset(seed=0)
            env.step({})
    except (ValueError, RuntimeError, OSError, ImportError) as error:
        return error
    return None


def _is_optional(error: Exception | None) -> bool:
    """An extra that is not installed, or a sandbox on a system that has none."""
    lacks_linux = isinstance(error, SandboxError) and sys.platform != "linux"
    return lacks_linux or isinstance(error, ModuleNotFoundError | None)


def doctor(
    clean: Annotated[
        bool,
        typer.Option(
            "--clean",
            help="Remove all of MemGym's containers and snapshot images, and run no checks.",
        ),
    ] = False,
    env: Annotated[
        str | None,
        typer.Option(
            help="Check this environment and no others. Give module:Id for one of your own."
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="Check only that this language model can play as the agent. Give NAME, NAME@URL "
            "or hf:ID."
        ),
    ] = None,
    base_url: model_flags.BaseUrl = None,
    text_actions: model_flags.TextActions = False,
    field: model_flags.Fields = None,
) -> None:
    """Check what works on this machine, and say how to fix the rest."""
    if clean:
        common.console.print("Removed {} containers and {} images.".format(*engine.clean()))
        return
    if model:
        client = model_flags.RequestFlags(base_url, fields=field).loader()(model)
        tools = client.takes_tools and not text_actions
        client.check(tools=tools)
        common.console.print(f"ok  {client.name}, with {'tool calls' if tools else 'text actions'}")
        return
    own: dict[str, str] = {}
    chosen = [common.find_env(env)] if env else ENTRIES
    problems = {env_id: _try_episode(env_id, own) for env_id in chosen}
    checks = [(env_id, str(error or "")) for env_id, error in problems.items()]
    for backend in BACKENDS:
        reason = probe(backend)
        checks.append((f"sandbox: {backend}", reason and f"{reason}. Fix: {remedy(backend)}"))
    checks += own.items()
    try:
        checks.append((f"MEMRM: {rm.load().name}", ""))
    except ModelUnavailable as error:
        checks.append(("MEMRM: memrm", str(error)))
    for extra, (module, purpose) in _EXTRAS.items():
        found = importlib.util.find_spec(module)
        checks.append((purpose, "" if found else f"Fix, in the checkout: {install_command(extra)}"))
    for name, problem in checks:
        line = f"no  {name}: {problem}" if problem else f"ok  {name}"
        common.console.print(common.printable(line), soft_wrap=True)
    if not all(map(_is_optional, problems.values())):
        raise typer.Exit(1)
    if not env and sys.platform != "linux":
        common.console.print("\nThe environments marked ok run. Those with a sandbox need Linux.")
    elif not env:
        common.console.print(
            "\nEvery installed environment runs. The rest is optional: one sandbox is enough."
        )
