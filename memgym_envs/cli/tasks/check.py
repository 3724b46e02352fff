"""`memgym tasks check`."""

from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common
from memgym_envs.harness.task_checks import check_tasks
from memgym_envs.registry import DEFAULT_ENV
from memgym_envs.utils.outputs import DefaultPath


def check(
    tasks: Annotated[
        str | None, typer.Argument(help="A task file or a dataset. Default: the built-in tasks.")
    ] = None,
    env: Annotated[str, typer.Option(help="The track.")] = DEFAULT_ENV,
    task: Annotated[list[str] | None, typer.Option(help="Only this id. Repeatable.")] = None,
    split: Annotated[str, typer.Option(help="Only this split.")] = "all",
    out: Annotated[
        Path | None, common.out_option("The folder for check.json.", "runs/check")
    ] = None,
    settings: common.Settings = None,
    workers: common.Workers = common.DEFAULT_WORKERS,
    restart: common.Restart = False,
) -> None:
    """Confirm that each task's own fix passes and that no fix fails. A killed run resumes."""
    place = out or DefaultPath("runs/check")
    with common.progress_bar() as update:
        results = check_tasks(
            common.find_env(env),
            common.env_options(settings, tasks=tasks, split=split),
            place,
            task or (),
            workers=workers,
            restart=restart,
            progress=lambda done, total: update("tasks", done, total),
        )
    unsound = [result for result in results if not result["sound"]]
    lines = [f"{result['task_id']}: {result['problem']}" for result in unsound]
    lines.append(f"{len(results) - len(unsound)} of {len(results)} tasks are sound.")
    lines.append(f"Wrote {Path(place, 'check.json')}")
    common.console.print("\n".join(lines), soft_wrap=True)
    if unsound:
        raise typer.Exit(1)
