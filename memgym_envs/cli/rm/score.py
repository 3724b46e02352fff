"""`memgym rm score`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from memgym_envs import rm
from memgym_envs.cli import common
from memgym_envs.cli.rm import SCORER, Device
from memgym_envs.harness.logs.reader import LOG_SUFFIXES, read_log
from memgym_envs.memory_spaces.messages import Message, well_formed
from memgym_envs.rm.protocol import checked_scores, explained
from memgym_envs.utils.json_files import FormatError, read_text


def _messages(file: Path) -> list[Message]:
    if file.suffix.lower() not in LOG_SUFFIXES:
        return [{"role": "user", "content": "\n".join(read_text(file).splitlines()).strip()}]
    if len(episodes := read_log(file)) != 1:
        raise FormatError(f"{file} holds {len(episodes)} conversations. For those, use replay.")
    return episodes[0].messages


def score(
    before: Annotated[Path, typer.Argument(help="Chat messages as JSON, or else plain text.")],
    after: Annotated[Path, typer.Argument(help="What is left of it, with any summary.")],
    scorer: Annotated[str, typer.Option(help=SCORER)] = "auto",
    device: Device = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score one compression, and list what it lost and what it distorted."""
    pair, judge = (_messages(before), _messages(after)), rm.load(scorer, device)
    why = explained(judge, pair) or rm.Explanation(checked_scores(judge, [pair])[0], (), ())
    if as_json:
        print(json.dumps({"scorer": judge.name, **why.as_dict()}))
    else:
        common.console.print(well_formed(f"{judge.name}: {why}"), soft_wrap=True)
