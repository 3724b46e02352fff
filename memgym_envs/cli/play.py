"""`memgym play`: a person at the keyboard is the policy."""

import contextlib
import io
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import typer

from memgym_envs.cli import common
from memgym_envs.memory_spaces.messages import Message, transcript
from memgym_envs.memory_spaces.operations import ARGUMENTS, OPERATIONS, Operation, signature
from memgym_envs.registry import DEFAULT_ENV
from memgym_envs.wrappers import MemRMReward, RecordTrajectory

_HELP = (
    "Type a command for the task, or a memory operation after a colon:\n"
    "  :append notes.md the bug is in core.py\n"
    "  :condense 1 3 read the tests\n"
    ":context shows the whole prompt, :help lists the operations, :quit leaves."
)


def parse_operation(line: str) -> Operation:
    """Arguments go in the order of the signature, and the last one takes the rest of the line."""
    rest = io.StringIO(line)
    words = shlex.shlex(rest, posix=True)
    words.whitespace_split, words.commenters = True, ""
    name = words.get_token() or ""
    operation: Operation = {"op": name}
    required, optional = OPERATIONS.get(name, ((), ()))
    for argument in (arguments := required + optional):
        if argument == arguments[-1]:
            text = rest.read().strip()
            if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
                text = text[1:-1]
        else:
            text = words.get_token() or ""
        if not text:
            break
        if ARGUMENTS[argument] == "string":
            operation[argument] = text.replace("\\n", "\n")
        elif ARGUMENTS[argument] == "integer":
            operation[argument] = int(text)
        else:
            operation[argument] = [int(number) for number in text.split()]
    return operation


def _show(text: str) -> None:
    common.console.print(common.printable(text), soft_wrap=True)


def _read_action(messages: list[Message]) -> dict[str, Any] | None:
    while True:
        try:
            line = input("\n> ").strip()
        except EOFError:
            return None
        if line == ":quit":
            return None
        if line == ":context":
            _show(transcript(messages))
        elif line == ":help":
            _show("\n".join([_HELP, *map(signature, OPERATIONS)]))
        elif line.startswith(":"):
            try:
                return {"memory": [parse_operation(line[1:])]}
            except ValueError as error:
                _show(f"Cannot read that: {error}. See :help.")
        elif line:
            return {"task": line}


def play(
    env_name: Annotated[
        str, typer.Option("--env", help="Play this environment. `memgym list` shows the choices.")
    ] = DEFAULT_ENV,
    task: Annotated[
        str | None,
        typer.Option(help="Play the task with this id. By default, --seed chooses the task."),
    ] = None,
    budget: common.Budget = None,
    settings: common.Settings = None,
    seed: common.Seed = 0,
    record: Annotated[Path | None, typer.Option(help="Save the episode in this folder.")] = None,
) -> None:
    """Play an episode yourself, by typing the agent's actions."""
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (importing it gives input() editing and history)
    options = common.env_options(settings, budget=budget, split="all" if task else None)
    env: gym.Env[Any, Any] = MemRMReward(gym.make(common.find_env(env_name), **options))
    with RecordTrajectory(env, record) if record else env as env:
        obs, info = env.reset(seed=seed, options={"task_id": task})
        _show(f"{transcript(obs['messages'])}\n\n{_HELP}")
        earned = shaped = 0.0
        while not info["end_reason"] and (action := _read_action(obs["messages"])):
            obs, _, _, _, info = env.step(action)
            earned, shaped = earned + info["task_reward"], shaped + info["memrm_reward"]
            replied = max(
                n for n, each in enumerate(obs["messages"]) if each["role"] == "assistant"
            )
            _show("\n".join(message["content"] for message in obs["messages"][replied + 1 :]))
            for event in info["condensations"]:
                _show(
                    "* {kind} by {cause}: {tokens_before} -> {tokens_after} tokens, "
                    "P(SAFE) {p_safe:.2f}".format(**event)
                )
    _show(f"\n{info['end_reason'] or 'Left'}: task reward {earned:g}, shaping {shaped:.3f}")
