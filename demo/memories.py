"""The demo's first part: which memory helps?"""

import memgym_envs
from demo import ENV_ID, SCORER
from memgym_envs.harness.tables import Section

MEMORIES = {
    "none": "drops the oldest steps",
    "summary": "summarises old steps",
    "bm25": "searches old steps",
    "self": "keeps notes in a file",
    "full": "has no token limit",
}
OPTIONS = {"difficulty": "easy", "split": "test"}
HEADINGS = ("memory", "what it does", "solved", "gain", "95% interval", "tokens")


def compare(tasks, out, workers, progress):
    how = {"workers": workers, "processes": workers > 1, "progress": progress}
    strategies = [name for name in MEMORIES if name not in ("none", "full")]
    results = memgym_envs.compare(
        ENV_ID, strategies, tasks, out, OPTIONS, scorer=SCORER, noise=False, sample=2, **how
    )
    return sorted(results["rows"], key=lambda row: (-row["score"], row["cost"]))


def described(rows):
    cells = [
        [
            row["strategy"],
            MEMORIES[row["strategy"]],
            f"{row['score']:.0%}",
            *(("", "") if row["strategy"] == "none" else _gain(row)),
            f"{row['cost']:,.0f}",
        ]
        for row in rows
    ]
    notes = [
        f"Each memory played the same {rows[0]['episodes']} test tasks of {ENV_ID} at its easy "
        "preset. A task follows a chain of facts through about 10,000 tokens of pages, and the "
        f"prompt holds {rows[0]['budget']:,}. The gain is the share solved minus that of none, and "
        "tokens are those used in one task.",
        "A script read the pages and wrote the notes and summaries, so this shows what information "
        "each memory keeps, and not how a language model behaves.",
    ]
    return Section("1. Which memory helps?", HEADINGS, cells, notes)


def _gain(row):
    return f"{row['gain']:+.2f}", "{:+.2f} to {:+.2f}".format(*row["gain_ci"])


def answer(rows):
    by_name = {row["strategy"]: row for row in rows}
    best, *others = (row for row in rows if row["strategy"] not in ("none", "full"))
    tied = "".join(f" and {row['strategy']}" for row in others if row["score"] == best["score"])
    verdict = "is established" if best["gain_ci"][0] > 0 else "is not established"
    return (
        f"With {best['strategy']}{tied} the agent solves {best['score']:.0%} of the tasks, against "
        f"{by_name['none']['score']:.0%} with no memory. That gain {verdict} "
        f"(95% interval {_gain(best)[1]})."
    )
