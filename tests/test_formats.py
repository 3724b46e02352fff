"""tests/formats has a sample of each stored format. Samples are added, and never changed."""

import json
import re
import tomllib

import gymnasium as gym
import pytest
from pages import data_of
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
    ("track", "file"),
    [
        ("SWE", "swe-task-v1"),
        ("SWE", "swe-task-v2"),
        ("DR", "qa-task-v1"),
        ("AMemGym", "amemgym-user-v1"),
    ],
)
def test_stored_tasks_can_still_be_solved(track, file):
    env_id, tasks = f"MemGym/{track}-v0", SAMPLES / f"{file}.jsonl"
    with gym.make(env_id, tasks=tasks, split="all", budget=100_000) as env:
        [task] = env.unwrapped.task_ids
        begin(env, task)
        assert play_task(env, embedded_reasoner(env_id, env), task)["score"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "margin"),
    [
        ("lite-v2.json", -2.027),
        ("rm-encoder-v1/needs.json", -2.027),
        pytest.param("rm-causal-v1", -0.215, marks=pytest.mark.heavy),
    ],
)
def test_stored_scorers_score_as_they_did(name, margin, monkeypatch):
    monkeypatch.chdir(SAMPLES / "rm-causal-v1")  # it names its base as a folder there
    scorer = rm.load(SAMPLES / name, "cpu")
    assert scorer.margins([(BEFORE, BEFORE[1:])])[0] == pytest.approx(margin, abs=2e-3)


@pytest.mark.heavy
def test_a_stored_memrm_reads_a_summary_as_it_did(monkeypatch):
    monkeypatch.chdir(SAMPLES / "rm-encoder-v1")
    after = [{"role": "user", "content": "Keep QX7431."}, BEFORE[1]]
    margins = rm.load(SAMPLES / "rm-encoder-v1", "cpu").margins([(BEFORE, after)])
    assert margins[0] == pytest.approx(0.556, abs=2e-3)


def in_viewer(name, folder):
    """The data on a sample's page: the run's, and then each episode's."""
    run, *episodes = data_of(write_report(SAMPLES / name, folder / "report.html"))
    assert run["notes"] == []  # which is where a damaged episode is reported
    assert len(run["episodes"]) == len(episodes)
    return run, *episodes


def columns(section, *headings):
    places = [section["headings"].index(heading) for heading in headings]
    return [tuple(row[place] for place in places) for row in section["rows"]]


def test_a_stored_benchmark_opens_in_the_viewer(tmp_path):
    [run] = in_viewer("bench-v1", tmp_path)
    assert run["rows"] == first_record(SAMPLES / "bench-v1/results.json")["rows"]
    answer, scores, details, *_ = run["sections"]
    # It was stored with "+0.16 to +1.00", which two wins cannot show.
    assert "not established" in answer["notes"][0] and "recomputed" in answer["notes"][-1]
    assert columns(scores, "strategy", "score", "95% interval", "established", "tokens") == [
        ("notes", "1.00", "-0.68 to +1.00", "no", "15,380"),
        ("full", "1.00", "-0.68 to +1.00", "no", "20,402"),
        ("none", "0.00", "-", "-", "16,390"),
    ]
    assert columns(details, "steps") == [("15.0",)] * 3


def test_a_stored_replay_opens_in_the_viewer(tmp_path):
    run, *episodes = in_viewer("replay-v1", tmp_path)
    _, figures, details, *_ = run["sections"]
    assert columns(figures, "strategy", "compression") == [
        ("window(steps=1)", "1.09x"),
        ("recorded", "1.02x"),
    ]
    assert columns(details, "events", "P(SAFE)") == [("3.0", "0.51"), ("1.0", "0.57")]
    assert [(each["task"], each["strategy"], each["score"]) for each in run["episodes"]] == [
        ("task-10", "recorded", 1.0),
        ("task-10", "window(steps=1)", None),
    ]
    stored = first_record(SAMPLES / "replay-v1/stories.json")["stories"]
    assert episodes == [each | {"group": 0} for each in stored]


def test_stored_stories_say_when_a_loss_was_needed(tmp_path):
    _, episode = in_viewer("replay-v2", tmp_path)
    [need] = episode["needs"]
    assert (need["text"], need["lost_at"], need["used_at"]) == ("ZX3869Q", 3, 4)


def test_a_stored_recording_opens_in_the_viewer(tmp_path):
    _, episode = in_viewer("trajectory-v1.jsonl", tmp_path)
    assert (episode["task"], episode["end_reason"], episode["score"]) == ("task-10", "solved", 1.0)
    steps = episode["steps"]
    assert [step["tokens"] for step in steps] == [542, 609, 693, 644, 698]
    assert "Your booking code is ZX3869Q" in episode["texts"][steps[1]["add"][-1]][1]
    assert "code: ZX3869Q\n" in steps[2]["files"]["notes.md"]
    events = [(n, e["kind"]) for n, step in enumerate(steps) for e in step.get("events", ())]
    assert events == [(3, "condense")]


def test_a_stored_evolution_opens_in_the_viewer(tmp_path):
    [run] = in_viewer("ledger-v1.json", tmp_path)
    answer, rounds, test = run["sections"]
    assert "nothing here is established" in answer["notes"][0]
    assert columns(rounds, "round", "verdict", "score", "tokens per step") == [
        ("0", "start", "0.000", "371"),
        ("1", "kept", "1.000", "623"),
    ]
    assert "Show all of notes.txt." in rounds["notes"][0]
    assert columns(test, "score") == [("0.000",), ("1.000, +1.000",)]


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
