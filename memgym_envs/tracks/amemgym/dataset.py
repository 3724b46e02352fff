"""Writing a file of users, and a report of those that were rejected."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from memgym_envs.memory_spaces.model import Model
from memgym_envs.tracks.amemgym.generate import SeededAuthor, Shape, build, generated, task_id_of
from memgym_envs.tracks.amemgym.model_author import REWRITES, ModelAuthor, Rejected
from memgym_envs.tracks.task_files import Making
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


def _attempt(
    task_id: str, shape: Shape, model: Model | None, persona: Persona | None, rewrites: int
) -> dict[str, Any]:
    if model is None:
        return {"user": generated(task_id, shape).record(), "rewritten": {}}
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
    *,
    seed: int = 0,
    model: Model | None = None,
    personas: Sequence[Persona] = (),
    rewrites: int = REWRITES,
    progress: Callable[[int], None] = lambda _: None,
    restart: bool = False,
    inputs: Any = (),
) -> dict[str, Any]:
    """Try the users numbered from `seed` until `count` pass. Returns the report, also stored."""
    if split not in ("train", "test"):
        raise ValueError(f"Users are made for the train or the test split, not {split!r}.")
    settings = shape.model_dump() | {"split": split, "model": model and model.name}
    identity = settings | {"first": task_id_of(split, seed), "count": count}
    identity["personas"] = zlib.crc32(ascii(personas).encode())
    with claim(out, "tasks", identity, inputs, restart) as output:
        making = Making(output, [settings, rewrites, personas])
        attempts: list[dict[str, Any]] = []
        users: list[dict[str, Any]] = []
        while len(users) < count and len(attempts) < count * TRIES_FOR_EACH:
            number = seed + len(attempts)
            persona = personas[number % len(personas)] if personas else None
            given = task_id_of(split, number), shape, model, persona, rewrites
            attempts.append(making.attempt(number, _attempt, *given))
            users = [each["user"] for each in attempts if "user" in each]
            progress(len(users))
        report = {
            "format": "memgym-amemgym-report",
            "version": 1,
            "settings": settings,
            "written": len(users),
            "next_seed": seed + len(attempts),
            "rewritten": dict(sum((Counter(each["rewritten"]) for each in attempts), Counter())),
            "rejected": [each["rejected"] for each in attempts if "rejected" in each],
        }
        making.finish(users, report)
    return report
