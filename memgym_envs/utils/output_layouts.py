"""The files that each command writes, and how a run that has no manifest is known by them."""

import glob
import re
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.utils.json_files import read_records

RECORDINGS = "episodes/*"
CHECKPOINTS = "checkpoint-*[0-9]"
_SNIFFED_BYTES = 4096


class Layout(NamedTuple):
    """In the names of a command whose --out is a file, {name} and {stem} are that file's."""

    mark: str  # the file that shows a run of this command
    header: str  # a pattern for how that file starts
    others: tuple[str, ...] = ()  # globs
    is_file: bool = False
    is_resumed_whole: bool = False  # its journal holds for one set of settings
    goes_on: bool = False  # a repeat builds on the earlier run, or shows it anew
    has_report: bool = False
    is_private: bool = False  # its files may quote someone's own logs
    may_grow: str = ""  # a setting that can be raised within one run


def _format(name: str) -> str:
    return rf'[\[\s]*\{{\s*"format":\s*"memgym-{name}'


def _under(folder: str, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names)


_TABLES = ("results.csv", "results.md")
_ADAPTER = ("adapter_config.json", "adapter_model.safetensors", "README.md")
_SCORER = (*_ADAPTER, "heads.safetensors", "needs.json")
_MODEL = (
    *_ADAPTER,
    *("config.json", "generation_config.json", "model.safetensors*", "model-*-of-*.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "chat_template.jinja"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"),
    "training_args.bin",
)
_STATE = ("optimizer.pt", "scheduler.pt", "rng_state*.pth", "trainer_state.json")
_TRAINED = (*_MODEL, *_under(CHECKPOINTS, _MODEL + _STATE))
_VERSIONS = (
    *("version-*[0-9].toml", "scaffold.toml"),
    *_under("version-*[0-9]", ("examples.jsonl", "training.json", *_TRAINED)),
)
_IS_REPLAY = '.*"command": "replay"'

LAYOUTS = {
    "bench": Layout(
        "results.json",
        f'{_format("results")}"(?!{_IS_REPLAY})',
        (*_TABLES, "preds/*/preds.json", "off-policy/transcripts.jsonl"),
        is_resumed_whole=True,
        has_report=True,
    ),
    "replay": Layout(
        "results.json",
        _format("results") + _IS_REPLAY,
        (*_TABLES, "stories.json"),
        has_report=True,
        is_private=True,
    ),
    "tasks check": Layout("check.json", _format("task-check"), is_resumed_whole=True),
    "evolve": Layout(
        "ledger.json",
        _format("ledger"),
        ("ledger.md", "best.toml", "best.json", *_under("versions", _VERSIONS)),
        is_resumed_whole=True,
        goes_on=True,
    ),
    "train": Layout(
        "training.json", _format("training"), _TRAINED, is_resumed_whole=True, goes_on=True
    ),
    "rm label": Layout("rows.jsonl", _format("rm-rows"), may_grow="rows"),
    "rm train": Layout("memrm.json", _format("rm-(causal|encoder)"), _SCORER),
    "rm train --base lite": Layout("lite.json", _format("rm-lite")),
    "rm eval": Layout(
        "evaluation.json", _format("rm-evaluation"), ("reliability.png", "risk-coverage.png")
    ),
    "tasks": Layout(
        "{stem}.report.json", _format("(qa|amemgym)-report"), ("{name}",), is_file=True
    ),
    "tasks swe": Layout("{name}", '{"format":"memgym-swe-task","version"', is_file=True),
    "train export": Layout("{name}", _format("sft"), is_file=True),
    "view": Layout(
        "{name}",
        "<!doctype html>.*'sha256-.*<title>MemGym</title>",
        is_file=True,
        is_private=True,
        goes_on=True,
    ),
}
# How the files beside a mark start, where someone is likely to have another of that name.
_HEADERS = {
    "README.md": r"---\n.*(tags: \[memgym|generated_from_trainer|library_name: peft)",
    "*.md": "## ",
    "*.csv": r"[^\n]*,strategy,",
    "*.toml": 'format = "memgym-|# The base model',
    "best.json": _format("write-policy"),
    "stories.json": _format("stories"),
}


def starts_with(file: Path, header: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return bool(re.match(header.encode(), opened.read(_SNIFFED_BYTES), re.DOTALL))


def mark_of(layout: Layout, out: Path) -> Path:
    return (
        out.parent / layout.mark.format(name=out.name, stem=out.stem)
        if layout.is_file
        else out / layout.mark
    )


def in_the_way(layout: Layout, out: Path) -> list[Path]:
    """What exists under the names that the command may write."""
    folder = out.parent if layout.is_file else out
    names = {"name": glob.escape(out.name), "stem": glob.escape(out.stem)}
    patterns = (each.format(**names) for each in (layout.mark, *layout.others))
    return [folder / name for each in patterns for name in glob.glob(each, root_dir=folder)]


def recognise(
    layout: Layout, out: Path, journal: Mapping[str, Any]
) -> tuple[dict[str, Any] | None, list[Path]]:
    """Of a run from release 0.1.0: its settings if it has results, and its files."""
    mark = mark_of(layout, out)
    is_marked = starts_with(mark, layout.header)
    record = {}
    if is_marked and mark.suffix == ".json":
        record = next(read_records(mark))[1]

    steps = {*journal, *(str(each["step"]) for each in record.get("steps", ()))}

    def is_its(file: Path) -> bool:
        if file in (mark, out):
            return is_marked and (file == mark or starts_with(file, _format("(qa|amemgym)-")))
        first = file.relative_to(out).parts[0]
        if fnmatch(first, CHECKPOINTS):
            return first.partition("-")[2] in steps
        is_early = "settings" in journal and layout.goes_on and first in ("versions", "README.md")
        header = next((header for name, header in _HEADERS.items() if fnmatch(file.name, name)), "")
        return (is_marked or is_early) and starts_with(file, header)

    episodes = (*record.get("episodes", ()), *journal.values())
    names = (each.get("recording") for each in episodes if isinstance(each, dict))
    recordings = (
        out / "episodes" / name for name in names if name and ".." not in Path(name).parts
    )
    files = [*filter(is_its, in_the_way(layout, out))]
    files += (each for each in recordings if each.is_relative_to(out) and each.is_file())
    return record.get("settings", {}) if is_marked else None, files
