import re

import pytest
from servers import Scripted, completion, echo_player
from typer.testing import CliRunner
from worlds import Echo

import memgym_envs
from memgym_envs import compare, models
from memgym_envs.cli import app
from memgym_envs.harness.bench import dry_run
from memgym_envs.memory_spaces.strategies import Pipeline, Summary, Window, indexes

ECHO = "Test/Echo-v0"


@pytest.fixture(autouse=True)
def nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(dry_run, "SAMPLE_TASKS", 2)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    yield
    assert list(folder.iterdir()) == []


def printed(line):
    result = CliRunner().invoke(app, f"bench --dry-run {line}".split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def estimate(env_id=ECHO, strategies=("summary",), episodes=3, options=None, **more):
    return compare(env_id, strategies, episodes, "out", options, dry_run=True, **more)


def rows(results):
    return {row["strategy"]: row for row in results["rows"] if not row["again"]}


def test_no_request_reaches_a_reasoner_a_writer_or_a_judge(server):
    text = printed(
        f"--env dr --episodes 1 --strategy summary --budget 1000 --set difficulty=easy --out out "
        f"--model a@{server.url} --writer b@{server.url} --set judge=c@{server.url} --cap 10"
    )
    assert server.bodies == []
    assert re.search(r"writer +[1-9]", text)
    assert "own models are not counted: judge." in text
    assert "over --cap 10" in text


def test_it_needs_no_key_no_local_model_and_no_cluster(monkeypatch):
    monkeypatch.setattr(indexes, "_loaded", pytest.fail)
    monkeypatch.setattr(models.client, "LocalModel", pytest.fail)
    monkeypatch.setattr(models.client, "Endpoint", pytest.fail)
    monkeypatch.setattr("memgym_envs.harness.ray_cluster.connect", pytest.fail)
    text = printed(
        f"--env {ECHO} --episodes 1 --strategy rag,mem0(embedder='x'),self,files --model gpt "
        "--writer hf:absent --embedder absent --scorer absent --ray local"
    )
    assert re.search(r"Total: about [\d,]+ tokens in 7 episodes\n", text)


def test_a_strategys_own_model_is_counted_and_not_asked():
    own = Scripted("never")
    mine = {"mine": Pipeline(Summary(model=own), Window(steps=100))}
    results = estimate(strategies=mine, writer="extractive")
    assert own.asked == []
    assert rows(results)["mine"]["usage"]["writer"]["calls"] > 0


@pytest.mark.parametrize("flags", [{}, {"fork": False, "text_actions": True}])
def test_it_is_close_to_what_a_model_that_plays_alike_spends(server, tmp_path, flags):
    def answer(body):
        status, data = echo_player(body)
        if "<record>" in body["messages"][-1]["content"]:
            status, data = completion(body["messages"][-1]["content"].partition("Result:")[2][:200])
        return status, data | {"usage": None}  # so the client counts what was sent

    server.answer = answer
    plan = {"model": f"m@{server.url}", "trials": 2, "budgets": [1200, 1600], **flags}
    guess = estimate(episodes=1, **plan)
    assert server.bodies == []
    real = compare(ECHO, ["summary"], 1, tmp_path / "real", **plan)
    assert guess["episodes"] == len(real["episodes"]) == 14
    for role, tolerance in (("reasoner", 0.1), ("writer", 0.3)):
        for name in ("calls", "prompt_tokens"):
            spent = real["usage"][role][name]
            assert guess["usage"][role][name] == pytest.approx(spent, rel=tolerance)


def test_the_sample_is_scaled_to_the_plan():
    results = estimate(episodes=50, trials=3, fork=False, model="m")
    assert [(row["sampled"], row["episodes"]) for row in results["rows"]] == [(2, 150)] * 4
    assert results["usage"]["reasoner"]["calls"] == 4 * 150 * 15
    forked = rows(estimate(episodes=50, trials=3, model="m"))
    assert forked["full"]["usage"] == rows(results)["full"]["usage"]
    assert 0 < forked["none"]["usage"]["reasoner"]["calls"] < 150 * 15


def test_only_the_parts_that_models_play_are_counted():
    assert list(estimate(writer="w")["usage"]) == ["writer"]
    assert list(estimate(model="m", writer="extractive")["usage"]) == ["reasoner"]
    assert estimate()["usage"] == estimate(model="m")["usage"]
    assert "No --model is named" in printed(f"--env {ECHO} --episodes 1")


def test_a_track_with_no_reasoner_gets_the_bound():
    text = printed("--env Test/Chatter-v0 --episodes 4 --strategy none --model m --max-tokens 100")
    assert "no embedded reasoner" in text
    assert "Total: no estimate" in text
    assert f"at most {2 * 4 * (5 + 5) * (500 + 100):,} tokens" in text


class Judged(Echo):
    def __init__(self, split, judge=None):
        super().__init__(split)
        self.roles = {"judge": judge}

    def start(self, task_id, seed):
        if not self.model("judge"):
            raise ValueError("Give judge=MODEL.")
        return super().start(task_id, seed)


def test_tasks_that_need_the_tracks_model_get_the_bound():
    memgym_envs.register("Test/Judged-v0", Judged, reasoner="worlds:EchoReader")
    row = rows(estimate("Test/Judged-v0", options={"judge": Scripted("yes")}))["none"]
    assert (row["usage"], row["most_calls"], row["uncounted"]) == ({}, 3 * 200, ["judge"])
    with pytest.raises(ValueError, match="Give judge"):
        estimate("Test/Judged-v0")


def test_a_long_sample_is_cut_short_and_says_so(monkeypatch):
    monkeypatch.setattr(dry_run, "SAMPLE_STEPS", 5)
    monkeypatch.setattr(dry_run, "SAMPLE_SECONDS", -1)
    text = printed("--env Test/Endless-v0 --strategy none")
    assert "scaled from 1 of 10 episodes" in text
    assert "Episodes were stopped" in text


def test_what_the_real_run_refuses_is_refused():
    with pytest.raises(ValueError, match="Unknown strategy"):
        estimate(strategies=["sumary"])
    with pytest.raises(ValueError, match="--off-policy needs a track"):
        printed(f"--env {ECHO} --off-policy none")
