"""The `memgym` command."""

import errno
import os
import sys
from typing import Any, TextIO

import typer

from memgym_envs.cli import (
    bench,
    check,
    doctor,
    evolve,
    play,
    replay,
    rm,
    serve,
    specialist,
    tasks,
    train,
    view,
)
from memgym_envs.cli.common import errors, printable
from memgym_envs.utils.credentials import redacted

app = typer.Typer(
    help="Measure and train the memory of LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(doctor.list_envs)
app.command()(doctor.doctor)
app.command()(play.play)
app.command()(bench.bench)
app.command()(replay.replay)
app.command()(view.view)
app.command()(evolve.evolve)
app.command()(serve.serve)
train.app.command()(specialist.specialist)
tasks.app.command()(check.check)
app.add_typer(tasks.app, name="tasks")
app.add_typer(rm.app, name="rm")
app.add_typer(train.app, name="train")


class _Redacting:
    """A stream. Usage errors, warnings and tracebacks all quote what was typed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(redacted(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main() -> None:
    sys.path.append(os.getcwd())  # for module:Class names, as `python -m` would allow
    sys.stderr = _Redacting(sys.stderr)
    try:
        app(prog_name="memgym")
    except (ValueError, TypeError, RuntimeError, OSError, ImportError) as error:
        if os.environ.get("MEMGYM_DEBUG"):
            raise
        message = str(error).partition(" was raised from the environment creator")[0]  # gym.make
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            message = "The disk is full. Free some space, and run the same command to resume."
        errors.print(f"Error: {printable(message)}", soft_wrap=True)
        sys.exit(1)
