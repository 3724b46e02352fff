"""Writing a file of users, and a report of those that were rejected."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.model import Model
from memgym_envs.tracks.amemgym.generate import Shape, build, task_id_of
from memgym_envs.tracks.amemgym.model_author import REWRITES, ModelAuthor, Rejected
from memgym_envs.tracks.amemgym.seeded import SeededAuthor, generated
from memgym_envs.tracks.task_files import Attempt, TaskFileWriter
from memgym_envs.utils.json_files import FormatError, StrPath, lower_keys, read_records
from memgym_envs.utils.outputs import claim

TRIES_FOR_EACH = 2  # a user takes hundreds of requests, so a weak model is given up on soon

Persona = Mapping[str, Any]


def read_personas(file: Path) -> list[Persona]:
    personas: list[Persona] = []
    for place, record in read_records(file):
        if not record or not isinstance(record, dict):
            raise FormatError(f'{place}: a persona is an object, such as {{"age": 40}}.')
        personas.append(lower_keys(record))
    if not personas:
        raise FormatError(f"{file} holds no personas.")
    return personas


class Authoring(NamedTuple):
    """Who writes the users: a model, from personas if there are any, or the seeded generator."""

    model: Model | None = None
    personas: Sequence[Persona] = ()
    rewrites: int = REWRITES  # of each part that fails its checks


SEEDED = Authoring()


def _attempt(split: str, shape: Shape, authoring: Authoring, number: int) -> Attempt:
    (model, personas, rewrites), task_id = authoring, task_id_of(split, number)
    if model is None:
        return {"user": generated(task_id, shape).record(), "rewritten": {}}
    persona = personas[number % len(personas)] if personas else None
    author = ModelAuthor(model, persona or SeededAuthor(task_id, shape).profile(), shape, rewrites)
    try:
        return {"user": build(author, task_id, shape).record(), "rewritten": author.rewritten}
    except Rejected as rejection:
        part, fault = rejection.args
        rejected = {"id": task_id, "part": part, "fault": fault}
        return {"rejected": rejected, "rewritten": author.rewritten}


def make_users(
    split: str,
    count: int,
    out: StrPath,
    shape: Shape,
    authoring: Authoring = SEEDED,
    *,
    seed: int = 0,
    progress: Callable[[int], None] = lambda _: None,
    restart: bool = False,
    inputs: Any = (),
) -> dict[str, Any]:
    """Try the users numbered from `seed` until `count` pass. Returns the report, also stored."""
    if split not in ("train", "test"):
        raise ValueError(f"Users are made for the train or the test split, not {split!r}.")
    model, personas, rewrites = authoring
    if model and shape.friends:
        raise ValueError("A model writes users without friends. Use the difficulty paper.")
    settings = shape.model_dump() | {"split": split, "model": model and model.name}
    identity = settings | {"first": task_id_of(split, seed), "count": count}
    identity["personas"] = zlib.crc32(ascii(personas).encode())
    with claim(out, "tasks", identity, inputs, restart) as output:
        writer = TaskFileWriter(output, [settings, rewrites, personas], "user")
        numbers = range(seed, seed + count * TRIES_FOR_EACH)
        writer.fill(count, numbers, partial(_attempt, split, shape, authoring), progress)
        report = {
            "format": "memgym-amemgym-report",
            "version": 1,
            "settings": settings,
            "written": len(writer.kept),
            "next_seed": seed + len(writer.tried),
            "rewritten": writer.total("rewritten"),
            "rejected": [each["rejected"] for each in writer.tried if "rejected" in each],
        }
        writer.finish(report)
    return report
