"""What the commands share: output, progress, and the naming of environments."""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Table

from memgym_envs.harness import ray_cluster
from memgym_envs.harness.tables import Section
from memgym_envs.registry import find_env as find_env


class _Plain(Console):
    """It prints text that users, models and shells wrote, so none of that is markup."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def print(self, *objects: Any, **options: Any) -> None:
        super().print(*(printable(o) if isinstance(o, str) else o for o in objects), **options)


console, _wide, errors = _Plain(), _Plain(width=400), _Plain(stderr=True)

DEFAULT_WORKERS = min(8, os.cpu_count() or 1)
Workers = Annotated[
    int, typer.Option(min=1, help="Run this many episodes or other jobs in parallel.")
]
ClusterWorkers = Annotated[
    int | None,
    typer.Option(
        min=1,
        help="Run this many episodes in parallel. The default is one for each CPU, up to 8 unless "
        "you give --ray.",
    ),
]
Ray = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Play episodes on the Ray cluster at this address. Give auto to find a running "
        "cluster, or local to start one.",
    ),
]
Restart = Annotated[bool, typer.Option(help="Discard the earlier run in --out and start again.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed the random choices with this number.")]
Budget = Annotated[
    int | None,
    typer.Option(
        help="Limit the agent's context to this many tokens. Each environment has its own default."
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Pass an argument to gym.make, such as difficulty=easy. You can repeat this option.",
    ),
]


def count_workers(workers: int | None, ray: str | None, cap: int | None) -> int:
    if ray and cap is not None:
        raise ValueError("Ray's workers cannot share --cap. Set a limit at the model's server.")
    return workers or (ray_cluster.connect(ray) if ray else DEFAULT_WORKERS)


def printable(text: str) -> str:
    """Without the control characters through which a text could drive the terminal."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text.replace("\r\n", "\n")
    )


def print_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(printable(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console.print(title, soft_wrap=True)
    # A pipe has no edge to fold at.
    (console if console.is_terminal else _wide).print(table)


def print_sections(sections: Sequence[Section]) -> None:
    for section in sections:
        if not section.brief:
            continue
        title = f"\n{section.title}"
        if section.rows:
            print_table(title, section.headings, section.rows)
        else:
            console.print(title, soft_wrap=True)
        for note in section.notes:
            console.print(note, soft_wrap=True)
    lines = sum(4 + len(each.rows) + len(each.notes) for each in sections if each.brief)
    if console.is_terminal and lines > console.height and sections[0].is_answer and sections[1:]:
        print_sections(sections[:1])  # again, since it has scrolled out of sight


def print_report(sections: Sequence[Section], out: Path) -> None:
    print_sections(sections)
    console.print(f"\nWrote {out / 'results.json'}, .csv and .md", soft_wrap=True)
    console.print("results.md has more tables, and explains each term.")


@contextlib.contextmanager
def progress_bar(transient: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """A bar in a terminal, and a line every ten seconds in a log."""
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=errors, transient=transient) as bar:
        task, printed = bar.add_task("", visible=False), time.monotonic()

        def update(stage: str, done: int, total: int) -> None:
            nonlocal printed
            bar.update(
                task, description=printable(stage), completed=done, total=total, visible=True
            )
            if not errors.is_terminal and time.monotonic() > printed + 10:
                errors.print(f"{stage} {done}/{total}")
                printed = time.monotonic()

        yield update


def out_option(text: str, default: str) -> Any:
    return typer.Option(
        help=f"{text} The default is {default}, with a number added if another run is already "
        "there."
    )


def env_options(settings: list[str] | None, **flags: Any) -> dict[str, Any]:
    options = {name: value for name, value in flags.items() if value is not None}
    for name, value in map(name_and_value, settings or ()):
        options[name.replace("-", "_")] = value
    return options


def name_and_value(setting: str) -> tuple[str, Any]:
    """The value is JSON, or else text."""
    name, equals, text = setting.partition("=")
    if not equals:
        raise ValueError(f"A setting is given as NAME=VALUE, not as {setting!r}.")
    try:
        return name.strip(), json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return name.strip(), text
