"""`memgym train export`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.training import sft_examples
from memgym_envs.training.sft_data import distinct_episodes, recordings_in
from memgym_envs.utils.outputs import DefaultPath, claim


def export(
    recordings: Annotated[
        list[Path], typer.Argument(help="Read recorded episodes from these files or folders.")
    ],
    out: Annotated[
        Path | None,
        common.out_option("Write the examples to this JSON Lines file.", "runs/sft.jsonl"),
    ] = None,
    min_reward: Annotated[
        float | None,
        typer.Option(
            help="Keep only episodes with at least this task reward. Shaping does not count."
        ),
    ] = None,
    merge: Annotated[
        bool,
        typer.Option(
            help="Join consecutive actions into one example for as long as the prompt only grows "
            "at its end."
        ),
    ] = False,
    seat: Annotated[
        str,
        typer.Option(
            help="Give both to export all actions, or memory to export only the memory turns that "
            "`memgym bench --seat memory` recorded."
        ),
    ] = "both",
    restart: common.Restart = False,
) -> None:
    """Turn recorded episodes into supervised training examples."""
    files = [file for path in recordings for file in recordings_in(path)]
    chosen = {
        "recordings": [each.resolve() for each in recordings],
        "min_reward": min_reward,
        "merge": merge,
        "seat": (seat := seat.lower()),
    }
    with claim(
        out or DefaultPath("runs/sft.jsonl"), "train export", chosen, files, restart
    ) as output:
        episodes = distinct_episodes(files)
        ended = [
            each
            for each in episodes
            if each.end_reason and each.end_reason not in INFRASTRUCTURE_ENDINGS
        ]
        good = [each for each in ended if min_reward is None or each.task_reward >= min_reward]
        rows = (row for each in good for row in sft_examples(each, merge, seat))
        if not (lines := [json.dumps(row) + "\n" for row in rows]):
            raise ValueError(
                f"There is nothing to export: of {len(episodes)} episodes, {len(ended)} were "
                f"played to their end, and {len(good)} of those have the reward that was asked for."
            )
        output.write({output.path.name: "".join(lines)})
        output.finish()
    common.console.print(
        f"Wrote {len(lines):,} examples from {len(good)} of {len(episodes)} episodes "
        f"to {output.path}.",
        soft_wrap=True,
    )
