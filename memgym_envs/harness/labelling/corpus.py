"""The public episodes and meetings that MEMRM learns from, and the domains that it never sees."""

import functools
import gzip
import json
import random
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.harness.labelling.evidence import rows_from_log
from memgym_envs.harness.logs.reader import LoggedEpisode
from memgym_envs.memory_spaces.messages import Message, used_in_calls
from memgym_envs.rm.rows import Row
from memgym_envs.utils.json_files import FormatError, read_records

DROPS = 10  # for each episode
HELD_OUT = {"airline": "test", "repair": "test", "sql": "test", "travel": "calibration"}
_EPISODES, _MEETINGS = "corpus/episodes", "corpus/summaries/qmsum.jsonl.gz"
_AIRLINE = "logs/tau-bench-airline-gpt-4o.json"
_ADVICE = "docs/reference/memrm-training.md has the corpus's layout."


class CorpusEpisode(NamedTuple):
    domain: str
    task: str
    messages: list[Message]

    @property
    def split(self) -> str:
        tenth = zlib.crc32(f"memrm {self.task}".encode()) % 10
        by_task = "test" if tenth < 2 else "calibration" if tenth == 2 else "train"
        return HELD_OUT.get(self.domain, by_task)

    def row(self, row: Row) -> Row:
        """With a task name that is split by itself, and not with its repository."""
        return row._replace(task=self.task.replace("__", "/"), source=self.domain, split=self.split)


def read_gzip_lines(file: Path) -> list[Any]:
    try:
        with gzip.open(file, "rt", encoding="utf-8-sig") as lines:
            return [json.loads(line) for line in lines if line.strip()]
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise FormatError(f"Cannot read {file}: {error}. {_ADVICE}") from None


def _files(folder: Path) -> Iterator[tuple[str, list[CorpusEpisode]]]:
    if not (files := sorted(folder.glob(f"{_EPISODES}/*.jsonl.gz"))):
        raise FormatError(f"{folder / _EPISODES} holds no .jsonl.gz file. {_ADVICE}")
    for file in files:
        name, episodes = file.name.removesuffix(".jsonl.gz"), []
        for each in read_gzip_lines(file):
            domain = each["task_id"].rpartition("/")[0] or name
            episodes.append(CorpusEpisode(domain, each["task_id"], each["messages"]))
        yield name, episodes
    calls = (each for _, each in read_records(folder / _AIRLINE))
    yield "airline", [CorpusEpisode("airline", str(c["task_id"]), c["traj"]) for c in calls]
    meetings = read_gzip_lines(folder / _MEETINGS)
    yield "qmsum", [CorpusEpisode("meetings", each["id"], _spoken(each)) for each in meetings]


def _spoken(meeting: Any) -> list[Message]:
    return [{"role": "user", "content": f"{t['speaker']}: {t['text']}"} for t in meeting["turns"]]


@functools.lru_cache(maxsize=1)
def read_corpus(folder: Path) -> dict[str, list[CorpusEpisode]]:
    """The episodes of each file, in its order."""
    try:
        return dict(_files(folder))
    except (KeyError, TypeError, AttributeError) as error:
        raise FormatError(f"A record in {folder} is not as expected ({error}). {_ADVICE}") from None


def _with_commands(messages: list[Message]) -> list[Message]:
    """Where no reply has a call or a fence, each whole reply was run as a command."""
    if any(used_in_calls(each) for each in messages if each["role"] == "assistant"):
        return messages
    return [
        each | {"content": f"```\n{each['content']}\n```"} if each["role"] == "assistant" else each
        for each in messages
    ]


def corpus_drops(folder: Path, seed: int = 0) -> Iterator[list[Row]]:
    """For each episode, random drops that are labelled by what later actions used."""
    rng, episodes = random.Random(seed), [e for own in read_corpus(folder).values() for e in own]
    unseen = {each.task for each in episodes if HELD_OUT.get(each.domain) == "test"}
    for each in episodes:
        logged = LoggedEpisode(each.task, each.domain, _with_commands(each.messages))
        is_shared = each.task in unseen and each.domain not in HELD_OUT
        rows = rows_from_log(logged, 0 if is_shared else DROPS, rng)
        yield [each.row(row._replace(reasoner="logged")) for row in rows]
