"""`memgym tasks swe`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from memgym_envs.cli import common
from memgym_envs.tracks.task_files import tally
from memgym_envs.utils.outputs import DefaultPath


def make(
    repo: Annotated[
        list[str],
        typer.Option(
            help="Make tasks from this folder with pytest tests, or from the installed package of "
            "this name. You can repeat this option."
        ),
    ],
    out: Annotated[
        Path | None, common.out_option("Write the tasks to this file.", "swe-tasks.jsonl")
    ] = None,
    count: Annotated[
        list[int] | None,
        typer.Option(
            min=1,
            help="Make at most this many tasks from each repository (20 by default). Give it "
            "once, or once for each --repo.",
        ),
    ] = None,
    from_history: Annotated[
        bool,
        typer.Option(
            "--from-history",
            help="Make the tasks from real bug fixes in the repository's git history.",
        ),
    ] = False,
    commits: Annotated[
        int | None,
        typer.Option(
            min=1, help="With --from-history, look at this many commits (500 by default)."
        ),
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=1, help="Allow each test file this many seconds to run.")
    ] = 30,
    sandbox: Annotated[
        str,
        typer.Option(
            help="Run the tests with this sandbox backend. auto uses the first one that works, "
            "and `memgym doctor` lists them."
        ),
    ] = "auto",
    seed: common.Seed = 0,
    workers: common.Workers = common.DEFAULT_WORKERS,
    restart: common.Restart = False,
) -> None:
    """Generate SWE tasks from a Python repository.

    Bugs are injected into the code, unless you give --from-history. Run the same command again to
    resume an interrupted run.
    """
    from memgym_envs.tracks.swe.generate import make_tasks
    from memgym_envs.tracks.swe.history import DEFAULT_COMMITS, make_history_tasks

    counts = count or [20]
    if len(counts) not in (1, len(repo)):
        raise ValueError("Give --count once, or once for each --repo.")
    if commits and not from_history:
        raise ValueError("--commits needs --from-history.")
    place = out or DefaultPath("swe-tasks.jsonl")
    wanted = dict(zip(repo, counts * len(repo), strict=False))
    options: dict[str, Any] = {
        "sandbox": sandbox,
        "seconds": seconds,
        "workers": workers,
        "restart": restart,
    }
    with common.progress_bar() as update:
        if from_history:
            yields = make_history_tasks(
                wanted, place, commits=commits or DEFAULT_COMMITS, progress=update, **options
            )
            tasks = [task for made in yields for task in made.tasks]
            details = []
            for name, kept, skipped, rejected in yields:
                candidates = len(kept) + rejected.total()
                details += [
                    f"{name}: {candidates + skipped.total()} commits, {candidates} candidates, "
                    f"{len(kept)} tasks",
                    f"  Not candidates: {tally(skipped) or 'none'}",
                    f"  Rejected: {tally(rejected) or 'none'}",
                ]
        else:
            tasks, rejected = make_tasks(
                wanted,
                place,
                seed=seed,
                progress=lambda stage, done: update(stage, done, sum(wanted.values())),
                **options,
            )
            details = [
                f"Kinds of bug: {tally(Counter(bug.kind for task in tasks for bug in task.bugs))}",
                f"Rejected: {tally(rejected) or 'none'}",
            ]
    out = Path(place)
    sizes = sorted(len(task.faulty_paths) for task in tasks)
    lines = [
        f"Wrote {len(tasks)} tasks to {out}.",
        f"Splits: {tally(Counter(task.split for task in tasks))}",
        f"Files to fix: {tally(Counter(map(str, sizes)))}",
        *details,
    ]
    if any(task.source.archive for task in tasks):
        lines.append(f"Keep {out.with_suffix('.sources')} beside it: that holds the code.")
    lines.append(f'Use them with gym.make("MemGym/SWE-v0", tasks="{out}", split="all").')
    common.console.print("\n".join(lines), soft_wrap=True)
