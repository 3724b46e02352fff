"""`memgym view`."""

import os
import shlex
import sys
import webbrowser
from pathlib import Path
from typing import Annotated, Any

import typer

from memgym_envs.cli import common
from memgym_envs.viewer.page import write_report


def _written(run: Path, out: Path | None = None, **options: Any) -> Path:
    with common.progress_bar(transient=True) as update:
        return write_report(run, out, progress=update, **options)


def name_report(run: Path) -> None:
    """The last line of a command that leaves results."""
    command = shlex.join(["memgym", "view", str(run)])
    common.console.print(
        f"To see what was forgotten, open {_written(run)}: {command}", soft_wrap=True
    )


def view(
    run: Annotated[
        Path, typer.Argument(help="Show this run's folder, or these recordings or agent logs.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help="Write the report to this file. For a folder, the default is report.html inside "
            "it."
        ),
    ] = None,
    tasks: Annotated[
        int, typer.Option(min=0, help="Show at most this many tasks of each environment.")
    ] = 6,
    task: Annotated[
        str | None, typer.Option(help="Show only the episodes of the task with this id.")
    ] = None,
    show: Annotated[
        bool, typer.Option("--open/--no-open", help="Open the report in your browser.")
    ] = True,
) -> None:
    """Show a run, and what its agents forgot, as one HTML file."""
    file = _written(run, out, tasks=tasks, task=task)
    common.console.print(f"Wrote {file}", soft_wrap=True)
    # Without a display, Python would start a text browser, which cannot show it.
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if show and (has_display or sys.platform != "linux"):
        webbrowser.open(file.resolve().as_uri())
