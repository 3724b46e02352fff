"""Whether strategies rank by their mean P(SAFE) as they do by their scores."""

import json
import random

import numpy as np
from parts.report import counter
from scipy.stats import spearmanr

from memgym_envs.harness.episodes import bare, play
from memgym_envs.harness.factory import make_env, reasoner_for
from memgym_envs.harness.runs import NO_MODELS
from memgym_envs.utils.journal import Journal
from memgym_envs.wrappers import Hooks

STRATEGIES = (
    "none",
    "window",
    "mask",
    "notes",
    "adaptive",
    "summary",
    "structured",
    "bm25",
    "mem0",
)
# Settings at which memory binds, and in which an episode takes under a second.
TRACKS = {
    "MemGym/DR-v0": {"difficulty": "easy"},
    "MemGym/CodeQA-v0": {"difficulty": "easy"},
    "MemGym/AMemGym-v0": {
        "difficulty": "paper",
        "budget": 1500,
        "memory_budget": 2000,
        "periods": 4,
    },
    "MemGym/Tau2-v0": {"chain": 4, "audit": 0, "budget": 9000},
}
EPISODES = 20
EVENTS = 6  # a sample of each episode's, which every scorer sees
EVENTS_FOR_A_SLOW_MODEL = 1


def episode(env_id, strategy, seed):
    with make_env(env_id, TRACKS[env_id] | {"split": "test"}, strategy, NO_MODELS) as env:
        changes = []
        with bare(env).hooked(Hooks(watch=lambda turn: changes.extend(turn.changes))):
            figures = play(
                env, reasoner_for(env_id, strategy, env, NO_MODELS), *env.reset(seed=seed)
            )
    chosen = random.Random(seed).sample(changes, min(EVENTS, len(changes)))
    return {"score": figures["score"], "pairs": [change.pair() for change in chosen]}


def played(folder):
    journal, show = Journal(folder / ".journal.jsonl"), counter("rollouts")
    jobs = [(env, name, seed) for env in TRACKS for name in STRATEGIES for seed in range(EPISODES)]
    found = {env: {name: [] for name in STRATEGIES} for env in TRACKS}
    for done, job in enumerate(jobs, 1):
        if (key := json.dumps([job, TRACKS[job[0]]])) not in journal.done:
            journal.add(key, episode(*job))
        found[job[0]][job[1]].append(journal.done[key])
        show(done, len(jobs))
    return found


def agreement(found, scorer):
    is_slow = scorer.name != "lite" and scorer.device == "cpu"
    events, tracks = EVENTS_FOR_A_SLOW_MODEL if is_slow else EVENTS, {}
    for env_id, strategies in found.items():
        table = {}
        for name, episodes in strategies.items():
            pairs = [pair for each in episodes for pair in each["pairs"][:events]]
            score = np.mean([each["score"] for each in episodes])
            table[name] = [round(float(x), 3) for x in (score, scorer.score(pairs).mean())]
        spearman = float(spearmanr(*zip(*table.values(), strict=True)).statistic)
        tracks[env_id] = {"spearman": round(spearman, 2), "score_and_p_safe": table}
    return tracks | {"mean_spearman": float(np.mean([t["spearman"] for t in tracks.values()]))}
