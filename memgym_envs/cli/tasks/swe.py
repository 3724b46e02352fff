"""`memgym tasks swe`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common
from memgym_envs.utils.outputs import DefaultPath


def make(
    repo: Annotated[
        list[str],
        typer.Option(help="A folder with pytest tests, or an installed distribution. Repeatable."),
    ],
    out: Annotated[Path | None, common.out_option("The task file.", "swe-tasks.jsonl")] = None,
    count: Annotated[
        list[int] | None, typer.Option(min=1, help="At most this many (20). Once, or once a repo.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, help="The limit for one test file.")] = 30,
    sandbox: Annotated[str, typer.Option(help="As the argument of SWE-v0.")] = "auto",
    seed: common.Seed = 0,
    workers: common.Workers = common.DEFAULT_WORKERS,
    restart: common.Restart = False,
) -> None:
    """Inject bugs into a repository, and keep those that break its tests. A killed run resumes."""
    from memgym_envs.tracks.swe.generate import make_tasks

    counts = count or [20]
    if len(counts) not in (1, len(repo)):
        raise ValueError("Give --count once, or once for each --repo.")
    place = out or DefaultPath("swe-tasks.jsonl")
    wanted = dict(zip(repo, counts * len(repo), strict=False))
    with common.progress_bar() as update:
        tasks, rejected = make_tasks(
            wanted,
            place,
            seed=seed,
            sandbox=sandbox,
            seconds=seconds,
            workers=workers,
            progress=lambda stage, done: update(stage, done, sum(wanted.values())),
            restart=restart,
        )
    out = Path(place)
    tallies = {
        "Splits": Counter(task.split for task in tasks),
        "Files to fix": Counter(sorted(str(len(task.bugs)) for task in tasks)),
        "Kinds of bug": Counter(bug.kind for task in tasks for bug in task.bugs),
        "Rejected": rejected,
    }
    lines = [f"Wrote {len(tasks)} tasks to {out}."]
    for name, tally in tallies.items():
        lines.append(f"{name}: {', '.join(f'{key} ({n})' for key, n in tally.items()) or 'none'}")
    if any(task.source.archive for task in tasks):
        lines.append(f"Keep {out.with_suffix('.sources')} beside it: that holds the code.")
    lines.append(f'Use them with gym.make("MemGym/SWE-v0", tasks="{out}", split="all").')
    common.console.print("\n".join(lines), soft_wrap=True)
