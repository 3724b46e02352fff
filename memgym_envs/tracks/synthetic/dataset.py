"""Writing a file of verified tasks, and a report of what was rejected."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.model import Model
from memgym_envs.tracks.synthetic.assisted import model_fault, paraphrase
from memgym_envs.tracks.synthetic.generator import Generator
from memgym_envs.tracks.synthetic.verifier import faults
from memgym_envs.tracks.task_files import TaskFileWriter
from memgym_envs.utils.json_files import MAX_FILE_BYTES, StrPath
from memgym_envs.utils.outputs import claim

TRIES_FOR_EACH = 5  # where a model may reject a task
_BYTES_PER_TOKEN = 5  # at most


class Models(NamedTuple):
    """The optional models: one to try each task, one to judge its answers, and one to reword."""

    checker: Model | None = None
    judge: Model | None = None
    writer: Model | None = None
    keep_easy: bool = False


NO_MODELS = Models()


def _attempt(generator: Generator, task_id: str, models: Models) -> dict[str, Any]:
    instance, rejected = generator.make(task_id)
    language, fault, reworded, sentences = generator.language, "", 0, 0
    if models.writer:
        instance, reworded, sentences = paraphrase(instance, language, models.writer)
        if found := faults(instance, language, generator.settings.length):
            fault = f"paraphrase_{found[0]}"
    if models.checker and not fault:
        fault = model_fault(instance, language, models.checker, models.judge, models.keep_easy)
    return {
        "task": None if fault else instance.model_dump(mode="json"),
        "rejected": rejected + Counter(filter(None, [fault])),
        "tokens": instance.tokens(),
        "reworded": reworded,
        "sentences": sentences,
    }


def make_tasks(
    generator: Generator,
    split: str,
    count: int,
    out: StrPath,
    *,
    seed: int = 0,
    models: Models = NO_MODELS,
    progress: Callable[[int], None] = lambda _: None,
    restart: bool = False,
) -> dict[str, Any]:
    """Try the tasks numbered from `seed` until `count` pass. Returns the report, also stored."""
    if split not in ("train", "test"):
        raise ValueError(f"A file is made for the train or the test split, not {split!r}.")
    if count > (most := MAX_FILE_BYTES // _BYTES_PER_TOKEN // generator.settings.length):
        raise ValueError(f"One file holds {most} tasks of this length. Make more with --seed.")
    settings = generator.settings.model_dump(mode="json") | {"split": split}
    settings |= {part: getattr(model, "name", model) for part, model in models._asdict().items()}
    identity = settings | {"first": generator.task_id(split, seed), "count": count}
    with claim(out, "tasks", identity, restart=restart) as output:
        writer = TaskFileWriter(output, settings, "task")
        ids = (generator.task_id(split, seed + n) for n in range(count * TRIES_FOR_EACH))
        writer.fill(count, ids, lambda task_id: _attempt(generator, task_id, models), progress)
        tried, kept = writer.tried, writer.kept
        report = {
            "format": "memgym-qa-report",
            "version": 1,
            "settings": settings,
            "written": len(kept),
            "next_seed": seed + len(tried),
            "rejected": writer.total("rejected"),
            "tokens": [each["tokens"] for each in kept],
            **{name: sum(each[name] for each in tried) for name in ("reworded", "sentences")},
        }
        writer.finish(report)
    return report
