"""`memgym tasks answers`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def answers(
    preds: Annotated[Path, typer.Argument(help="RUN/preds/STRATEGY/preds.json, of LongChat.")],
    references: Annotated[
        bool, typer.Option("--references", help="For QMSum: its own summaries, in that order.")
    ] = False,
) -> None:
    """Print a run's answers as the grader of LongMemEval, LoCoMo or QMSum reads them."""
    from memgym_envs.tracks.longchat.exports import for_grader

    sys.stdout.buffer.write(for_grader(preds, references).encode(errors="replace"))
