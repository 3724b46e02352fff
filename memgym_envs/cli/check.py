"""`memgym tasks check`."""

from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common
from memgym_envs.harness.checking import check_tasks


def check(
    tasks: Annotated[
        str | None, typer.Argument(help="A task file or a dataset. Default: the built-in tasks.")
    ] = None,
    task: Annotated[list[str] | None, typer.Option(help="Only this id. Repeatable.")] = None,
    split: Annotated[str, typer.Option(help="Only this split.")] = "all",
    out: Annotated[Path, typer.Option(help="The folder for check.json.")] = Path("runs/check"),
    settings: common.Settings = None,
    workers: common.Workers = common.DEFAULT_WORKERS,
    restart: Annotated[bool, typer.Option(help="Discard an unfinished check in OUT.")] = False,
) -> None:
    """Confirm that each SWE task's own fix passes and that no fix fails. A killed run resumes."""
    with common.progress_bar() as update:
        results = check_tasks(
            common.env_options(settings, tasks=tasks, split=split),
            out,
            task or (),
            workers=workers,
            restart=restart,
            progress=lambda done, total: update("tasks", done, total),
        )
    unsound = [result for result in results if not result["sound"]]
    lines = [f"{result['task_id']}: {result['problem']}" for result in unsound]
    lines.append(f"{len(results) - len(unsound)} of {len(results)} tasks are sound.")
    lines.append(f"Wrote {out / 'check.json'}")
    common.console.print(common.printable("\n".join(lines)), soft_wrap=True)
    if unsound:
        raise typer.Exit(1)
