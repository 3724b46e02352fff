"""The `memgym` command, and the table of its subcommands."""

import errno
import os
import sys
from typing import Any, TextIO

import typer

from memgym_envs.cli import bench, doctor, evolve, list_envs, play, record, replay, serve, view
from memgym_envs.cli.common import errors, printable
from memgym_envs.cli.rm import evaluate, label, score
from memgym_envs.cli.rm import serve as rm_serve
from memgym_envs.cli.rm import train as rm_train
from memgym_envs.cli.tasks import amemgym, check, longchat, swe, synthetic
from memgym_envs.cli.train import export, grpo, memcalib, sft, specialist
from memgym_envs.utils.credentials import redacted

app = typer.Typer(
    help="Measure and train the memory of LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(list_envs.list_envs)
app.command()(doctor.doctor)
app.command()(play.play)
app.command()(bench.bench)
app.command()(record.record)
app.command()(replay.replay)
app.command()(view.view)
app.command()(evolve.evolve)
app.command()(serve.serve)

_tasks = typer.Typer(
    help="Generate or check tasks, and export answers for grading.", no_args_is_help=True
)
_tasks.command("dr")(synthetic.make)
_tasks.command("codeqa")(synthetic.make)
_tasks.command("amemgym")(amemgym.make)
_tasks.command("swe")(swe.make)
_tasks.command()(check.check)
_tasks.command()(longchat.answers)

_rm = typer.Typer(help="Use, train or test MEMRM, the memory reward model.", no_args_is_help=True)
_rm.command()(score.score)
_rm.command()(label.label)
_rm.command()(rm_train.train)
_rm.command("eval")(evaluate.evaluate)
_rm.command()(rm_serve.serve)

_train = typer.Typer(help="Train a language model to use its memory well.", no_args_is_help=True)
_train.command()(grpo.grpo)
_train.command()(memcalib.memcalib)
_train.command()(export.export)
_train.command()(sft.sft)
_train.command()(specialist.specialist)

app.add_typer(_tasks, name="tasks")
app.add_typer(_rm, name="rm")
app.add_typer(_train, name="train")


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
