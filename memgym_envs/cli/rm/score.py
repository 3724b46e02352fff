"""`memgym rm score`."""

import json
import unicodedata
from pathlib import Path
from typing import Annotated

import typer

from memgym_envs import rm
from memgym_envs.cli import common
from memgym_envs.cli.rm import SCORER, Device
from memgym_envs.harness.logs import archives
from memgym_envs.harness.logs.message_formats import chat_messages, said
from memgym_envs.harness.logs.reader import LOG_SUFFIXES, read_log
from memgym_envs.memory_spaces.messages import Message, text_of, well_formed
from memgym_envs.rm.protocol import checked_scores, explained
from memgym_envs.utils.json_files import FormatError, lower_keys, read_text


def _json_in(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _messages(file: Path) -> list[Message]:
    """A list of messages or a JSON string is known by its content, since a pipe has no suffix."""
    suffix = file.suffix.lower()
    data = _json_in(text := "" if suffix in archives.SUFFIXES else read_text(file))
    if isinstance(data, list) and all("role" in lower_keys(each) for each in data):
        return chat_messages(data, str(file))
    if isinstance(data, str) or suffix not in LOG_SUFFIXES:
        lines = (data if isinstance(data, str) else text).splitlines()
        return [said("user", "\n".join(lines).strip())]
    if len(episodes := read_log(file)) != 1:
        raise FormatError(f"{file} holds {len(episodes)} conversations. For those, use replay.")
    return episodes[0].messages


def _composed(messages: list[Message]) -> list[Message]:
    """The two files may spell an accent in different ways."""
    return [each | {"content": unicodedata.normalize("NFC", each["content"])} for each in messages]


def score(
    before: Annotated[
        Path,
        typer.Argument(
            help="Read the original context from this file, as JSON chat messages or plain text."
        ),
    ],
    after: Annotated[
        Path,
        typer.Argument(help="Read the shortened context, including any summary, from this file."),
    ],
    scorer: Annotated[str, typer.Option(help=SCORER)] = "auto",
    device: Device = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Score one shortened context against its original.

    This prints P(SAFE), the estimated chance that nothing needed was harmed, and lists what was
    lost or distorted.
    """
    pair = _composed(_messages(before)), _composed(_messages(after))
    if not any(map(text_of, pair[0])):
        raise FormatError(
            f"{before} is empty. The first file is the context before the compression."
        )
    judge = rm.load(scorer, device)
    why = explained(judge, pair) or rm.Explanation(checked_scores(judge, [pair])[0], (), ())
    if as_json:
        print(json.dumps({"scorer": judge.name, **why.as_dict()}))
    else:
        common.console.print(well_formed(f"{judge.name}: {why}"), soft_wrap=True)
