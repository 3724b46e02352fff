import json

import pytest

from memgym_envs.harness import runs
from memgym_envs.harness.bench import compare
from memgym_envs.harness.scores import summarise


def episodes(**scores):
    return [
        {
            "env": "E",
            "reasoner": "r",
            "steps": 1,
            "tokens": 1,
            "p_safe": [],
            "seed": 0,
            "strategy": strategy,
            "task_id": str(task),
            "score": score or 0.0,
            "end_reason": "sandbox_error" if score is None else "solved",
        }
        for strategy, values in scores.items()
        for task, score in enumerate(values)
    ]


def test_gains_are_paired_and_scaled_between_none_and_full():
    base = [0.0, 0.5] * 10
    none, _, mine = summarise(
        episodes(none=base, full=[s + 0.5 for s in base], mine=[s + 0.125 for s in base])
    )
    assert (none["gain"], none["score"]) == (0, 0.25)
    assert (mine["gain"], mine["gain_ci"], mine["memory_score"]) == (0.125, [0.125, 0.125], 0.25)


def test_there_is_no_memory_score_where_memory_does_not_bind():
    _, full = summarise(episodes(none=[0, 1, 1, 1], full=[1, 1, 1, 1]))
    assert (full["gain"], full["memory_binds"], full["memory_score"]) == (0.25, False, None)


def test_lost_episodes_are_counted_apart():
    _, full = summarise(episodes(none=[0, 0, 1], full=[1, 1, None]))
    assert (full["score"], full["gain"], full["episodes"], full["lost_episodes"]) == (1, 1, 2, 1)


def test_a_killed_run_resumes_and_workers_do_not_change_the_result(tmp_path, monkeypatch):
    def bench(folder, **options):
        return compare(
            ["Test/Echo-v0"], ["notes"], 4, tmp_path / folder, {"budget": 1600}, **options
        )

    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    expected = bench("whole", workers=3)
    assert {row["strategy"]: row["score"] for row in expected["rows"]} == {
        "none": 0,
        "full": 1,
        "notes": 1,
    }
    played, real = [], runs.play_episode
    monkeypatch.setattr(
        runs, "play_episode", lambda job, *rest: played.append(job) or real(job, *rest)
    )
    with pytest.raises(KeyboardInterrupt):
        bench("killed", workers=1, progress=interrupt)
    assert bench("killed") == expected == json.loads((tmp_path / "killed/results.json").read_text())
    assert len(played) == len(set(played)) == 12
