"""The demo's first part: which memory helps?"""

from collections.abc import Callable, Mapping
from typing import Any

import memgym_envs
from demo import ENV_ID, SCORER
from memgym_envs.harness.answer import ranked
from memgym_envs.harness.tables import Section, signed, span
from memgym_envs.utils.json_files import StrPath

MEMORIES = {
    "none": "drops the oldest steps",
    "summary": "summarises old steps",
    "bm25": "searches old steps",
    "self": "keeps notes in a file",
    "full": "has no token limit",
}
OPTIONS = {"difficulty": "easy", "split": "test"}
HEADINGS = ("memory", "what it does", "score", "gain", "95% interval", "tokens")


def compare(
    tasks: int, out: StrPath, workers: int, progress: Callable[[int, int], None]
) -> dict[str, Any]:
    how = {"workers": workers, "processes": workers > 1, "progress": progress}
    strategies = [name for name in MEMORIES if name not in ("none", "full")]
    return memgym_envs.compare(
        ENV_ID, strategies, tasks, out, OPTIONS, scorer=SCORER, noise=False, sample=2, **how
    )


def described(results: Mapping[str, Any]) -> Section:
    rows = ranked(results["rows"])
    cells = [
        [
            row["strategy"],
            MEMORIES[row["strategy"]],
            f"{row['score']:.2f}",
            *(("", "") if row["strategy"] == "none" else _gain(row)),
            f"{row['cost']:,.0f}",
        ]
        for row in rows
    ]
    notes = [
        f"Each memory played the same {rows[0]['episodes']} test tasks of {ENV_ID} (deep research, "
        "easy). A task follows a chain of facts through about 10,000 tokens of pages, and the "
        f"prompt holds {rows[0]['budget']:,}. The score is the share of tasks solved, the gain is "
        "the score minus that of none, and tokens are those used in one task.",
        "The agent is DR's scripted reader, and a script wrote the notes and summaries. So this "
        "shows what information each memory keeps, and not how a language model behaves.",
    ]
    return Section("1. Which memory helps?", HEADINGS, cells, notes)


def _gain(row: Mapping[str, Any]) -> tuple[str, str]:
    return signed(row["gain"]), span(row["gain_ci"])
