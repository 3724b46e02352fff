"""Compare memories, then train a small policy with and without MEMRM's shaping."""

import argparse
import sys
from functools import partial
from pathlib import Path

from demo import learning, memories
from demo.page import page
from memgym_envs.cli.common import DEFAULT_WORKERS, console, print_table, progress_bar
from memgym_envs.harness.answer import answer
from memgym_envs.harness.tables import Section
from memgym_envs.utils.outputs import DefaultPath, claim
from memgym_envs.viewer.page import write_report


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m demo", description=__doc__)
    parser.add_argument("--tasks", type=int, default=20, help="test tasks, in each part")
    parser.add_argument("--runs", type=int, default=7, choices=range(1, 11), help="of each reward")
    parser.add_argument("--episodes", type=int, default=160, help="of training, in each run")
    parser.add_argument("--workers", type=int, default=DEFAULT_WORKERS)
    parser.add_argument("--out", type=Path, help="default: runs/demo, numbered if that is taken")
    given = parser.parse_args()
    if given.tasks < 2:
        parser.error("an interval needs at least 2 --tasks")
    if given.episodes <= 0 or given.episodes % learning.TEST_EVERY:
        parser.error(f"--episodes must be a positive multiple of {learning.TEST_EVERY}")
    return given


def show(section: Section) -> Section:
    print_table(f"\n{section.title}\n", section.headings, section.rows)
    for note in section.notes:
        console.print(f"\n{note}")
    return section


def main(given: argparse.Namespace) -> None:
    out = given.out or DefaultPath("runs/demo")
    console.print("This demo compares memories and then trains a policy, in a minute or two.")
    with progress_bar(transient=True) as update:
        results = memories.compare(given.tasks, out, given.workers, partial(update, "episodes"))
        write_report(Path(out))
    sections = [show(memories.described(results))]

    with progress_bar(transient=True) as update:
        progress = partial(update, "training runs")
        curves = learning.train(given.runs, given.episodes, given.tasks, given.workers, progress)
    sections.append(show(learning.described(curves)))

    answers = answer(results["rows"], results["comparisons"]), learning.answer(curves)
    file = Path(out, "demo.html")
    with claim(file, "view", {}) as output:
        output.write({file.name: page(sections, answers, curves)})
    console.print("\nIn short", *(f"\n\n{n}. {each}" for n, each in enumerate(answers, 1)), sep="")
    console.print(f"\nOpen {file} to see the learning curves.", soft_wrap=True)


if __name__ == "__main__":
    try:
        main(arguments())
    except ValueError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
