"""A few numbers about the newest step, read from the observation alone."""

import itertools

import numpy as np
from numpy.typing import NDArray

from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.memory_spaces.strategies.extraction import (
    TROUBLE,
    key_terms,
    plain,
    statements,
    words,
)

FEATURES = (
    "context_used",
    "step_size",
    "names_from_task",
    "names_from_commands",
    "words_from_task",
    "words_beside_names",
    "new_command",
    "new_names_in_command",
    "trouble",
)
_FULL_MATCH = 3  # shared words in one statement
_FULL_SIZE = 2000  # characters


def step_features(obs: Observation) -> NDArray[np.float32]:
    """In the order of `FEATURES`, each from 0 to 1. A match is that of the best statement."""
    task, *history = map(text_of, obs["messages"][1:])
    said = [n for n, each in enumerate(obs["messages"][2:]) if each["role"] == "assistant"]
    *earlier, command = [plain(history[n]) for n in said] or [""]
    answer = "\n".join(history[said[-1] + 1 :]) if said else ""
    task_names, task_words = key_terms(plain(task)).keys(), set(words(plain(task)))
    earlier_names = set(itertools.chain(*map(key_terms, earlier)))
    command_names = earlier_names | key_terms(command).keys()
    name_words = {word for name in command_names | task_names for word in words(name)}

    matches = [(0, 0, 0, 0)]
    for statement in statements(answer):
        names, shared = key_terms(statement).keys(), task_words.intersection(words(statement))
        in_task, in_commands = len(names & task_names), len(names & command_names)
        others = len(shared - name_words)
        matches.append((in_task, in_commands, others, others * (max(in_task, in_commands) > 1)))
    used, limit = obs["budget"]
    values = [
        used / limit,
        len(answer) / _FULL_SIZE,
        *np.max(matches, axis=0) / _FULL_MATCH,
        bool(said) and command not in earlier,
        len(command_names - earlier_names) / _FULL_MATCH,
        bool(TROUBLE.search(answer)),
    ]
    return np.array(values, dtype=np.float32).clip(0, 1)
