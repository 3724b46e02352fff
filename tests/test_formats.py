"""tests/formats has a sample of each stored format. Samples are added, and never changed."""

import json
import re
import tomllib

import gymnasium as gym
import pytest
from paths import ROOT, SAMPLES
from worlds import begin, play_task

from memgym_envs import rm
from memgym_envs.evolution.amemgym import instructions_in
from memgym_envs.evolution.specialist_recipe import parse_recipe
from memgym_envs.harness.factory import embedded_reasoner
from memgym_envs.memory_spaces.scaffold import read_scaffold
from memgym_envs.models.cache import Cache
from memgym_envs.utils.journal import Journal
from memgym_envs.utils.json_files import read_records
from memgym_envs.viewer.page import write_report

BEFORE = [{"role": "user", "content": text} for text in ("Cancel booking QX7431.", "Yes.")]


def first_record(file):
    return (
        tomllib.loads(file.read_text()) if file.suffix == ".toml" else next(read_records(file))[1]
    )


def test_every_format_is_documented_and_has_a_sample_of_each_version():
    rows = re.findall(r"(?m)^\| (`memgym-.*?) \| (\d+) \|", (ROOT / "docs/formats.md").read_text())
    documented = {
        (name, version)
        for names, newest in rows
        for name in re.findall(r"memgym-[\w-]+", names)
        for version in range(1, int(newest) + 1)
    } - {("memgym-rm-lite", 1)}  # no release wrote it
    files = (each for each in SAMPLES.rglob("*") if each.suffix in (".json", ".jsonl", ".toml"))
    records = [each for each in map(first_record, files) if "format" in each]
    assert {(each["format"], each["version"]) for each in records} == documented
    folders = ("memgym_envs", "memory_spaces", "rm", "wrappers")
    source = "".join(f.read_text() for each in folders for f in (ROOT / each).rglob("*.py"))
    written = set(re.findall(r'"(memgym-[\w-]+)"', source)) - {"memgym-envs"}
    assert written == {name for name, _ in documented}


@pytest.mark.parametrize(
    ("track", "file"), [("SWE", "swe-task"), ("DR", "qa-task"), ("AMemGym", "amemgym-user")]
)
def test_stored_tasks_can_still_be_solved(track, file):
    env_id, tasks = f"MemGym/{track}-v0", SAMPLES / f"{file}-v1.jsonl"
    with gym.make(env_id, tasks=tasks, split="all", budget=100_000) as env:
        [task] = env.unwrapped.task_ids
        begin(env, task)
        assert play_task(env, embedded_reasoner(env_id, env), task)["score"] == pytest.approx(1)


@pytest.mark.parametrize(("name", "margin"), [("lite-v2.json", -2.027), ("rm-causal-v1", -0.215)])
def test_stored_scorers_score_as_they_did(name, margin, monkeypatch):
    monkeypatch.chdir(SAMPLES / "rm-causal-v1")  # it names its base as a folder there
    scorer = rm.load(SAMPLES / name, "cpu")
    assert scorer.margins([(BEFORE, BEFORE[1:])])[0] == pytest.approx(margin, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "shown"),
    [("bench-v1", '"strategy":"notes"'), ("replay-v1", "booking code"), ("ledger-v1.json", "kept")],
)
def test_stored_runs_open_in_the_viewer(name, shown, tmp_path):
    assert shown in write_report(SAMPLES / name, tmp_path / "report.html").read_text()


def test_results_open_with_sorted_keys_and_without_later_fields(tmp_path):
    results = json.loads((SAMPLES / "bench-v1/results.json").read_text())
    del results["comparisons"], results["noise"]
    (tmp_path / "results.json").write_text(json.dumps(results, sort_keys=True))
    assert '["Test/Echo-v0","notes","2"' in write_report(tmp_path).read_text()


def test_the_other_readers_open_their_samples(tmp_path):
    assert read_scaffold(SAMPLES / "scaffold-v1.toml").memory.files[0].show == "all"
    assert parse_recipe((SAMPLES / "recipe-v1.toml").read_text()).leave_out == ("redundant",)
    assert "Skip" in instructions_in((SAMPLES / "write-policy-v1.json").read_text())[2]
    rows = rm.read_rows(SAMPLES / "rm-rows-v1.jsonl")
    assert len(rows) == len(json.loads((SAMPLES / "rm-rows-v1.jsonl").read_text())["rows"]) > 0
    (tmp_path / "ab").mkdir()
    for name, copy in (("reply-v1.json", "ab/ab.json"), ("journal-v1.jsonl", "journal")):
        (tmp_path / copy).write_bytes((SAMPLES / name).read_bytes())
    assert Cache(tmp_path).get("ab").text == "Hello."
    assert Journal(tmp_path / "journal").done["settings"]["env"] == "Test/Echo-v0"
