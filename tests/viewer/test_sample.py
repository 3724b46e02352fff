"""Which of a comparison's recordings are kept."""

import random

import pytest
from pages import data_of
from worlds import Echo, EchoReader

import memgym_envs
from memgym_envs import compare
from memgym_envs.harness import runs
from memgym_envs.harness.sample import RecordingSample, explaining
from memgym_envs.viewer.page import write_report
from memgym_envs.wrappers import read_trajectories


def made_up(seed, strategy, score, cause="write_failure"):
    about = {"env": "e", "task_id": f"t{seed}", "seed": seed, "strategy": strategy}
    return about | {"score": score, "failures": {cause: 1 - score}, "recording": "file"}


def reasons(episodes, tasks):
    found = explaining(episodes, tasks, lambda each: each["recording"])
    return {(each["seed"], each["strategy"]): why for each, why in found}


def test_the_widest_gap_and_each_failure_are_chosen():
    scores = [(0, 0, 1), (0, 0.5, 1), (0, 1, 1), (0, 0, 1)]
    episodes = [
        made_up(seed, name, score, "read_failure" if name == "bm25" else "write_failure")
        for seed, row in enumerate(scores)
        for name, score in zip(("none", "bm25", "full"), row, strict=True)
    ]
    assert reasons(episodes, 1) == {
        (2, "none"): ["differ", "write_failure"],
        (2, "bm25"): ["differ", "gain"],
        (2, "full"): ["differ", "gain"],
        (1, "bm25"): ["read_failure"],
        (1, "full"): ["compare"],
    }


def test_a_middling_strategy_keeps_the_task_that_it_won():
    scores = [(0, 0, 1, 1, 1), (0, 0.25, 0, 0, 1), (0, 0, 0, 0, 1)]
    episodes = [
        made_up(seed, name, score)
        for seed, row in enumerate(scores)
        for name, score in zip(("none", "summary", "a", "b", "full"), row, strict=True)
    ]
    assert {key: why for key, why in reasons(episodes, 1).items() if key[0] == 1} == {
        (1, "none"): ["compare"],
        (1, "summary"): ["gain"],
        (1, "a"): ["write_failure"],
        (1, "b"): ["write_failure"],
        (1, "full"): ["compare"],
    }


@pytest.mark.parametrize("seed", range(10))
def test_dropping_as_they_finish_keeps_the_same_in_any_order(seed):
    rng, causes = random.Random(seed), ["write_failure", "read_failure", "use_failure"]
    episodes = [
        made_up(number, name, rng.choice([0, 0.5, 1, 1]), rng.choice(causes))
        for number in range(20)
        for name in ("none", "a", "b", "full")
    ]
    expected = reasons(episodes, 2)
    sample = RecordingSample(episodes, 2, lambda each: each.update(recording=""))
    for each in rng.sample(episodes, len(episodes)):
        sample.add(each)
    assert {(e["seed"], e["strategy"]) for e in episodes if e["recording"]} == expected.keys()
    assert reasons(episodes, 2) == expected


class Mostly(Echo):
    """Takes the right code on one task only."""

    def start(self, task_id, seed):
        self.is_open = task_id == "task-3"
        return super().start(task_id, seed)

    def act(self, command):
        return super().act(command if self.is_open or "answer" not in command else "answer no")


@pytest.mark.parametrize("fork", [False, True])
def test_a_killed_run_keeps_few_recordings_and_the_right_ones(fork, tmp_path, monkeypatch):
    memgym_envs.register("Test/Mostly-v0", Mostly, reasoner=EchoReader, budget=900)
    monkeypatch.setattr(runs, "_TASKS_FOR_A_WORKER", 1)
    on_disk = []

    def bench(stop=None):
        def progress(done, _):
            on_disk.append(len(list(tmp_path.glob("episodes/*/*/*.jsonl"))))
            if done == stop:
                raise KeyboardInterrupt

        given = {"sample": 1, "noise": False, "fork": fork, "progress": progress}
        return compare("Test/Mostly-v0", ["notes"], 12, tmp_path, **given)

    with pytest.raises(KeyboardInterrupt):
        bench(stop=16)
    kept = [each for each in bench()["episodes"] if each["recording"]]
    assert max(on_disk) <= 15 and len(read_trajectories(tmp_path)) == len(kept) == 4
    for each in kept:
        [recording] = read_trajectories(tmp_path / "episodes" / each["recording"])
        assert (recording.task_id, recording.task_reward) == (each["task_id"], each["score"])
    run = data_of(write_report(tmp_path))[0]
    assert {each["task"] for each in run["episodes"] if "differ" in each["why"]} == {"task-3"}
    assert run["kept"]["played"] == 36
