import csv
import json
import os
import re
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from paths import python_path
from servers import echo_player
from typer.testing import CliRunner
from worlds import Echo, EchoReader

import memgym_envs
from memgym_envs import Outcome, registry, run_suite
from memgym_envs.cli import app
from memgym_envs.harness import runs
from memgym_envs.harness.bench import dry_run
from memgym_envs.harness.bench.headline import headline_rows


class Quiz(Echo):
    """Half of its score takes no memory."""

    breaks = False

    def act(self, command):
        text, reward, ending = super().act(command)
        if ending and self.breaks and not reward:
            return Outcome("The sandbox broke.", 0.0, "sandbox_error")
        return Outcome(text, (1 + reward) / 2 if ending else 0, ending)

    def guess_score(self):
        return 0.5


@pytest.fixture
def tiny(monkeypatch, tmp_path):
    """A suite in which `none` fails one track, and passes the other."""
    memgym_envs.register("Test/Quiz-v0", Quiz, reasoner=EchoReader, budget=1600, revision=4)
    memgym_envs.register("Test/Roomy-v0", Echo, reasoner=EchoReader, budget=9000)
    monkeypatch.setitem(registry.SUITES, "tiny", tasks := {"Test/Quiz-v0": 2, "Test/Roomy-v0": 3})
    for env_id in tasks:
        monkeypatch.setitem(registry._SHIPPED, env_id, registry._registration(env_id))
    monkeypatch.chdir(tmp_path)


def printed(line):
    result = CliRunner().invoke(app, f"bench {line}".split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_tracks_weigh_the_same_and_a_guess_counts_for_nothing(tiny, tmp_path):
    text = printed("--suite Tiny --strategies notes --workers 1 --out out")
    results = json.loads((tmp_path / "out/results.json").read_text())
    suite = results["suite"]
    assert [(row["strategy"], row["score"], row["gain"]) for row in suite["rows"]] == [
        ("none", 0.5, 0),
        ("full", 1, 0.5),
        ("notes", 1, 0.5),
    ]
    assert (results["rows"][0]["score"], suite["rows"][0]["tracks"]["Test/Quiz-v0"]) == (0.5, 0)
    assert [(each["revision"], each["episodes"]) for each in suite["tracks"]] == [(4, 2), (1, 3)]
    assert re.search(r"notes +1\.00 +\S+ to 1\.00 +\+0\.50 +\S+ to \S+ +no +1\.00 +1\.00", text)
    assert text.count("strategy ") == 1
    assert "notes scores 1.00, against 0.50" in results["answer"] in text
    *_, last = csv.DictReader((tmp_path / "out/results.csv").open(encoding="utf-8-sig"))
    assert (last["env"], last["strategy"], last["gain"]) == ("tiny suite", "notes", "0.5")
    title = f"The tiny suite, digest {suite['digest']}"
    assert all(title in (tmp_path / "out" / f).read_text() for f in ("results.md", "report.html"))


def test_a_killed_suite_resumes_and_its_digest_is_the_same_for_any_model(tiny, monkeypatch, server):
    def interrupt(done, total):
        if done == 7:
            raise KeyboardInterrupt

    played, real = [], runs.play_episode
    monkeypatch.setattr(
        runs, "play_episode", lambda job, **rest: played.append(job) or real(job, **rest)
    )
    with pytest.raises(KeyboardInterrupt):
        run_suite("tiny", [], "out", workers=1, progress=interrupt)
    resumed = run_suite("tiny", [], "out")
    assert len(played) == len(set(played)) == 10
    server.answer = lambda body: (200, echo_player(body)[1] | {"usage": None})
    assert run_suite("tiny", [], "model", model=f"m@{server.url}")["suite"] == resumed["suite"]


def test_a_lost_episode_leaves_its_strategy_with_no_headline(tiny, monkeypatch, tmp_path):
    monkeypatch.setattr(Quiz, "breaks", True)
    none, full = run_suite("tiny", [], "out")["suite"]["rows"]
    assert (none["score"], full["score"], full["gain"]) == (None, 1, None)
    assert "no suite score for none" in (tmp_path / "out/results.md").read_text()
    monkeypatch.setattr(Quiz, "breaks", False)
    assert run_suite("tiny", [], "out")["suite"]["rows"][1]["gain"] == 0.5


def test_a_dry_run_gives_one_estimate_and_writes_nothing(tiny, monkeypatch, tmp_path):
    monkeypatch.setattr(dry_run, "SAMPLE_TASKS", 1)
    estimate = run_suite("tiny", [], "out", dry_run=True, fork=False)
    assert estimate["usage"]["reasoner"]["calls"] == 2 * (2 + 3) * 15
    assert re.search(
        r"Total: about [\d,]+ tokens in 25 episodes", printed("--suite tiny --dry-run")
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "flag",
    [
        "--env dr",
        "--episodes 10",
        "--trials 2",
        "--budget 900",
        "--split test",
        "--seed 0",
        "--set a=1",
        "--off-policy none",
    ],
)
def test_flags_that_would_change_the_tasks_are_refused(flag):
    with pytest.raises(ValueError, match=f"fixed, so leave out {flag.split()[0]},"):
        printed(f"--suite quick {flag}")


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(ValueError, match="leave out options, seed"):
        run_suite("quick", [], tmp_path, seed=1, options={})
    with pytest.raises(ValueError, match=r"Unknown suite 'fast'. Use standard or quick"):
        run_suite("fast", [], tmp_path)


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_users_registration_does_not_change_a_suite(tmp_path, monkeypatch):
    taken = next(iter(registry.SUITES["quick"]))
    for table in (gym.registry, registry.ENTRIES):
        monkeypatch.setitem(table, taken, table[taken])  # so that it is put back
    memgym_envs.register(taken, Echo, reasoner=EchoReader)
    with pytest.raises(ValueError, match=f"{taken} was registered anew"):
        run_suite("quick", [], tmp_path)


WITHOUT_EXTRAS = """
import sys
sys.modules |= dict.fromkeys(["tau2", "playwright", "PIL", "torch", "openai", "transformers"])
from memgym_envs.harness.bench.suite import run_suite, suite_settings
suite_settings("quick", [], "out")
run_suite("standard", [], "out")
"""


@pytest.mark.heavy
def test_without_its_extras_a_suite_says_what_to_install(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_EXTRAS],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": python_path()},
        capture_output=True,
        text=True,
    )
    message = done.stderr.partition("RuntimeError: The standard suite")[2]
    assert re.findall(r'pip install "\.\[(\w+)\]"', message) == ["tau2", "web"], done.stderr
    assert "The quick suite does without them." in message
    assert list(tmp_path.iterdir()) == []


def test_the_headlines_intervals_cover_the_truth():
    rng, covered = np.random.default_rng(0), []
    sizes = dict(enumerate(registry.SUITES["standard"].values()))
    for _ in range(60):
        episodes = [
            {"env": env, "task_id": n, "seed": 0, "strategy": name, "again": False, "chance": 0}
            | {"end_reason": "done", "score": float(rng.random() < rate + env / 25)}
            for name, rate in (("none", 0.2), ("mine", 0.5))
            for env, size in sizes.items()
            for n in range(size)
        ]
        mine, truth = headline_rows(episodes)[1], 0.5 + np.mean(list(sizes)) / 25
        for (low, high), true in ((mine["score_ci"], truth), (mine["gain_ci"], 0.3)):
            covered.append(low <= true <= high and high - low < 0.4)
    assert np.mean(covered) >= 0.92
