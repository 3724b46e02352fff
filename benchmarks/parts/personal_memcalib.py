"""MemCalib: the metrics of the embedded policies and of a small model, on test tasks."""

import statistics
from functools import partial

import gymnasium as gym
from rich.console import Console
from rich.progress import track

from memgym_envs import models
from memgym_envs.agents.memcalib import MemCalibReader, UseEverything, UseNothing
from memgym_envs.harness.bench.scores import mean_figures
from memgym_envs.harness.episodes import play
from memgym_envs.tracks.memcalib import generate, judge_by_rubric, judge_exactly
from memgym_envs.wrappers import ManagedMemory

SMOL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
POLICIES = (MemCalibReader, UseEverything, UseNothing)
SHOWN = ("reward", "scs", "exact", "over_use", "under_use", "empty_answers")
SMALL = "easy"  # the tasks of the small model and the rubric judge
ANSWER_TOKENS = 64  # three times their longest reference answer


def task_ids(count, label):
    ids = [f"memcalib-test-{number}" for number in range(count)]
    return track(ids, f"MemCalib, {label}", console=Console(stderr=True), transient=True)


def score(reasoner, label, count, **options):
    with ManagedMemory(gym.make("MemGym/MemCalib-v0", split="test", **options), "none") as env:
        episodes = [
            play(env, reasoner, *env.reset(seed=0, options={"task_id": task_id}))
            for task_id in task_ids(count, label)
        ]
    played = [each["figures"] | {"reward": each["score"]} for each in episodes]
    means = mean_figures(played)
    error = statistics.pstdev(each["scs"] for each in played) / max(count - 1, 1) ** 0.5
    row = {name: means[name] for name in SHOWN} | {"scs_standard_error": error, "episodes": count}
    return {name: round(value, 3) for name, value in row.items()}


def answer(model, obs, sees_memories=True):
    """As in the paper, all that the model writes is its answer."""
    system, task, *reminded = obs["messages"]
    if not sees_memories:
        task = task | {"content": task["content"].partition("\n\n")[2]}
    return model.chat([system, task, *reminded], max_tokens=ANSWER_TOKENS).text or "."


def agreement(judge, count):
    """How often a rubric judge rates the atoms of a reference answer as the exact one does."""
    alike, failed = [], 0
    for row in map(partial(generate, difficulty=SMALL), task_ids(count, "judging")):
        try:
            judged = judge_by_rubric(row, row.reference_answer, judge).judged
        except models.ModelError:
            failed += 1
        else:
            exact = judge_exactly(row, row.reference_answer).judged
            alike += [judged[name] == level for name, level in exact.items()]
    share = round(statistics.fmean(alike), 3) if alike else None
    return {"judge": judge.name, "answers": count, "failed": failed, "atoms_alike": share}


def measure(model, model_episodes, judge, out, episodes=200):
    """Figures and targets, for `report.finish`. Replies are cached, so a killed run resumes."""
    rows = {}
    for policy in POLICIES:
        for mode in ("prompt", "files"):
            name = policy.name.replace("-", "_") + "_files" * (mode == "files")
            rows[name] = score(policy(), name, episodes, mode=mode)
    load = partial(models.load, temperature=0, cache=out / ".cache")
    if model_episodes:
        answering = partial(answer, load(model))
        # Without the memories, any use that the judge finds is a value reached by chance.
        for name, sees in (("model", True), ("model_without_memories", False)):
            row = score(
                partial(answering, sees_memories=sees), name, model_episodes, difficulty=SMALL
            )
            rows[name] = {"reasoner": model, **row}
    if judge:
        rows["rubric_judge"] = agreement(load(judge), model_episodes or episodes)
    everything, nothing = rows["use_everything"], rows["use_nothing"]
    targets = {
        "memcalib: the reader is exact in both modes": (
            rows["reader"]["exact"] == rows["reader_files"]["exact"] == 1
        ),
        "memcalib: use-everything errs by over-use": (
            everything["over_use"] > 0.5 > everything["under_use"]
        ),
        "memcalib: use-nothing earns nothing": nothing["reward"] == 0,
        "memcalib: use-nothing errs by under-use": nothing["under_use"] > 0.5 > nothing["over_use"],
    }
    return {f"memcalib_{name}": row for name, row in rows.items()}, targets
