"""`memgym tasks answers`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def answers(
    preds: Annotated[
        Path,
        typer.Argument(
            help="Read the answers from this file, which a LongChat run saves as "
            "RUN/preds/STRATEGY/preds.json."
        ),
    ],
    references: Annotated[
        bool,
        typer.Option(
            "--references",
            help="For QMSum, print its reference summaries instead, in the same order as the "
            "answers.",
        ),
    ] = False,
) -> None:
    """Print a LongChat run's answers for a dataset's own grader.

    The output has the format that the grader of LongMemEval, LoCoMo or QMSum reads.
    """
    from memgym_envs.tracks.longchat.exports import for_grader

    sys.stdout.buffer.write(for_grader(preds, references).encode(errors="replace"))
