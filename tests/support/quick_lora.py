"""Rows and settings with which a tiny model learns to score in seconds."""

from memgym_envs.rm.lm.causal import LoraSettings
from memgym_envs.rm.rows import Row


def easy_rows():
    """Losing the code is harmful, and losing the weather is not."""
    rows = []
    for number in range(90):
        said = [
            f"Task {number}",
            f"The secret code is K{number}X9",
            f"It rains on day {number}",
            "Go",
        ]
        before = [{"role": "user", "content": text} for text in said]
        for gone in (1, 2, 2):
            after = before[:gone] + before[gone + 1 :]
            rows.append(Row(before, after, frozenset(), f"task-{number}", "easy", gone == 1))
    return rows


def quick(base, **changes):
    settings = {"max_tokens": 96, "steps": 30, "batch": 8, "learning_rate": 0.01}
    return LoraSettings(base=base, **settings | changes)
