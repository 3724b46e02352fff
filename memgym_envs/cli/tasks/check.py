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
        str | None,
        typer.Argument(help="Check this task file or dataset. The default is the built-in tasks."),
    ] = None,
    env: Annotated[str, typer.Option(help="Check the tasks in this environment.")] = DEFAULT_ENV,
    task: Annotated[
        list[str] | None,
        typer.Option(help="Check only the task with this id. You can repeat this option."),
    ] = None,
    split: Annotated[
        str, typer.Option(help="Check the tasks of this split: train, test or all.")
    ] = "all",
    out: Annotated[
        Path | None, common.out_option("Write check.json to this folder.", "runs/check")
    ] = None,
    settings: common.Settings = None,
    workers: common.Workers = common.DEFAULT_WORKERS,
    restart: common.Restart = False,
) -> None:
    """Check that tasks are graded correctly.

    Each task must pass with its reference fix, and fail without a fix. Run the same command again
    to resume an interrupted run.
    """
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
