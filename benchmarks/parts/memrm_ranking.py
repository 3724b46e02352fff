"""Whether strategies rank by the share that was in view as they do by their scores."""

import numpy as np
from parts.report import counter
from scipy.stats import spearmanr

from memgym_envs.harness.episodes import play
from memgym_envs.harness.factory import make_env, reasoner_for
from memgym_envs.harness.runs import NO_MODELS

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
    "full",
)
# Settings at which memory binds, and in which an episode takes about a second.
TRACKS = {
    "MemGym/DR-v0": {"difficulty": "easy"},
    "MemGym/CodeQA-v0": {"difficulty": "easy"},
    "MemGym/AMemGym-v0": {"difficulty": "paper", "budget": 1500, "periods": 4},
    "MemGym/Tau2-v0": {"chain": 4, "audit": 0, "budget": 9000},
}


def episode(env_id, strategy, seed, split):
    options = TRACKS[env_id] | {"split": split, "memory_budget": 2000}
    with make_env(env_id, options, strategy, NO_MODELS) as env:
        reasoner = reasoner_for(env_id, strategy, env, NO_MODELS)
        figures = play(env, reasoner, *env.reset(seed=seed), in_view=True)
    return figures["score"], figures["in_view"]


def agreement(episodes, kept, split="test"):
    """`kept(key, work)` gives the stored result of that work, or else does it."""
    tracks, show = {}, counter("ranking")
    for number, env_id in enumerate(TRACKS):
        table = {}
        for place, name in enumerate(STRATEGIES, 1):
            jobs = [(env_id, name, seed, split) for seed in range(episodes)]
            played = [kept(job, lambda job=job: episode(*job)) for job in jobs]
            table[name] = np.nanmean(np.array(played, float), 0).round(3).tolist()
            show(number * len(STRATEGIES) + place, len(TRACKS) * len(STRATEGIES))
        spearman = float(spearmanr(*zip(*table.values(), strict=True)).statistic)
        tracks[env_id] = {"spearman": round(spearman, 2), "score_and_in_view": table}
    return tracks | {"mean_spearman": float(np.mean([t["spearman"] for t in tracks.values()]))}
