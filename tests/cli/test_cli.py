import json

import pytest
from servers import echo_player
from worlds import write_repo

from memgym_envs import rm
from memgym_envs.cli.play import parse_operation


def test_list_and_doctor(memgym):
    assert "MemGym/SWE-v0" in memgym("list")
    assert "ok  MemGym/SWE-v0" in memgym("doctor")


def test_from_a_repository_to_a_comparison(memgym, tmp_path):
    write_repo(tmp_path / "shop")
    assert "Wrote 2 tasks" in memgym("tasks", "swe", "--repo", "shop", "--count", 2)
    table = memgym(
        *("bench", "--env", "swe", "--strategy", "Notes", "--episodes", 2, "--out", "run"),
        *("--split", "all", "--set", "tasks=swe-tasks.jsonl", "--set", "tickets=1"),
    )
    assert "reasoner=follower" in table
    assert "Memory shows no effect on these tasks" in table
    rows = json.loads((tmp_path / "run/results.json").read_text())["rows"]
    assert [row["strategy"] for row in rows] == ["none", "full", "notes"]
    expected = {"env": "MemGym/SWE-v0", "episodes": 2, "score": 1, "gain": 0}
    assert all(row.items() >= expected.items() for row in rows)


def test_bench_takes_an_outside_track_and_strategy(memgym, tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Pin:\n    def reset(self): pass\n    def manage(self, view):\n"
        "        return [{'op': 'pin', 'step': 1}] if view.newest.first == 2 else []\n"
    )
    table = memgym("bench", "--env", "worlds:echo", "--strategy", "mine:Pin", "--budget", 1600)
    assert ["mine:Pin", "1.00", "+1.00"] in [line.split()[:3] for line in table.splitlines()]


def test_replay_of_logs_one_of_them_broken(memgym, logs, tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"messages": [{"role": "user"}]}\n{oops\n')
    log = logs / "swe-agent-pydicom-1458.traj"
    screen = memgym(
        *("replay", log, "bad.jsonl", "--strategy", "none,window(steps=2)", "--budget", 4000),
        *("--find", "reproduce_bug.py", "--step", 2, "--out", "run"),
    )
    assert {each.stat().st_mode & 0o777 for each in tmp_path.glob("run/[!.]*")} == {0o600}
    for expected in ("bad.jsonl, line 2", "entered at step 1", "visible at step 2"):
        assert expected in screen
    rows = json.loads((tmp_path / "run/results.json").read_text())["rows"]
    assert (rows[1]["env"], rows[1]["strategy"], rows[1]["episodes"]) == (
        "SWE-agent",
        "window(steps=2)",
        1,
    )


def test_bench_with_a_model_keeps_its_key_out_of_the_files(memgym, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    server.answer = echo_player
    screen = memgym(
        *("bench", "--env", "worlds:echo", "--strategy", "summary", "--episodes", 2, "--record"),
        *("--model", "m", "--base-url", server.url.replace("//", "//me:sk-secret@")),
    )
    assert all(text in screen for text in ("reasoner=m", "for summary is m", "model tokens"))
    assert not any(
        "sk-secret" in file.read_text() for file in tmp_path.rglob("*.*") if file.is_file()
    )


def test_play(memgym):
    typed = "printf '[bold]x\\033[2J'\n:append notes.md it's in a.py\n:pin one\n:mask 1 1\nsubmit\n"
    screen = memgym("play", typed=typed)
    assert "[bold]x\ufffd[2J" in screen
    for expected in ("notes.md (1 lines)", "Cannot read that", "* mask by policy", "Ticket 2"):
        assert expected in screen


def test_typed_operations():
    assert parse_operation("condense 1 3 it's done") == {
        "op": "condense",
        "first": 1,
        "last": 3,
        "summary": "it's done",
    }
    assert parse_operation("str_replace a 'x y' \"z\"") == {
        "op": "str_replace",
        "path": "a",
        "old_str": "x y",
        "new_str": "z",
    }


def test_one_command_retrains_lite(memgym, logs, tmp_path):
    table = memgym("rm", "train", "--logs", logs, "--drops", 4, "--out", "m")
    assert all(text in table for text in ("tau-bench", "SWE-agent", "AUROC"))
    assert (tmp_path / "m/lite.json").exists()
    assert rm.load(tmp_path / "m").score([([], [])])[0] > 0.9


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("bench --env pong", "There are: MemGym/SWE-v0"),
        ("bench --strategy magic", "Use none, window"),
        ("bench --budget 300", "budget=300 is too small"),
        ("bench --split dev", "Use test, train or all"),
        ("bench --set tasks=missing.jsonl", "No such file"),
        ("bench --set colour=red", "colour"),
        ("bench --budget 2k", "takes numbers"),
        ("bench --env crafter --strategy self", "give --model"),
        ("replay nothing.json", "No such file"),
        ("replay . --step 3", "needs --find"),
        ("play --task nope", "no task 'nope'"),
        ("tasks swe --repo ./nowhere", "neither a folder nor"),
        ("rm train", "Name what to train on"),
    ],
)
def test_errors_name_the_cause(memgym, words, complaint):
    assert complaint in memgym(*words.split(), status=1)
