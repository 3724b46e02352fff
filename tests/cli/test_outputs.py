"""A command changes only what MemGym wrote."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import pytest
import typer
from command_line import LOG, commands
from paths import SAMPLES
from servers import Scripted, failure
from typer.testing import CliRunner

from memgym_envs import compare, evolve, replay, rm
from memgym_envs.cli import app, common
from memgym_envs.harness.tables import as_csv
from memgym_envs.memory_spaces.model import ModelError
from memgym_envs.utils import outputs
from memgym_envs.utils.journal import Journal
from memgym_envs.utils.outputs import DefaultPath, claim
from memgym_envs.wrappers import LogCondensation, read_trajectories

ECHO = "Test/Echo-v0"
BENCH = f"bench --env {ECHO} --strategy none --episodes 1 --no-noise --workers 1 --set max_steps=2"
LOOK = "```action\nlook\n```"
# Each command that has an --out: what else it needs, and a file that it would write.
WRITERS = {
    "bench": (BENCH.removeprefix("bench"), "out/report.html"),
    "replay": ("log.json", "out/results.json"),
    "view": ("log.json", "out.html"),
    "evolve": (f"--env {ECHO}", "out/best.toml"),
    "tasks swe": ("--repo toolz", "out.jsonl"),
    "tasks dr": ("", "out.jsonl"),
    "tasks codeqa": ("", "out.jsonl"),
    "tasks amemgym": ("", "out.jsonl"),
    "tasks check": ("", "out/check.json"),
    "rm label": ("--logs log.json", "out/rows.jsonl"),
    "rm train": ("log.json", "out/README.md"),
    "rm eval": ("log.json", "out/reliability.png"),
    "train grpo": (f"--env {ECHO}", "out/checkpoint-500/trainer_state.json"),
    "train memcalib": ("", "out/config.json"),
    "train specialist": (f"--env {ECHO}", "out/versions/scaffold.toml"),
    "train export": ("log.json", "out.jsonl"),
    "train sft": ("sft.json", "out/config.json"),
}
# Paths that are only read, or folders that only gain files under new names.
OTHER_PATHS = {"files", "run", "rows", "recordings", "logs", "personas", "cache", "record"}
OTHER_PATHS |= {"before", "after", "corpus", "preds"}


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.json").write_text(json.dumps(LOG))
    example = {"format": "memgym-sft", "version": 1, "prompt": LOG[:1], "completion": LOG[1:2]}
    Path("sft.json").write_text(json.dumps(example))


def memgym(words):
    return CliRunner().invoke(app, words.split(), catch_exceptions=False).output


def bench(out="out", budget=1200, **more):
    options = {"budget": budget, "max_steps": 2}
    return compare(
        ECHO, [], 1, out, options, **{"noise": False, "fork": False, "workers": 1} | more
    )


def put(name, text="mine"):
    (file := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def shown(folder="."):
    files = (each for each in Path(folder).rglob("[!.]*") if ".memgym" not in each.parts)
    return {each: each.read_bytes() for each in files if each.is_file()}


def as_released(folder):
    shutil.rmtree(Path(folder, ".memgym"))


def test_every_path_that_a_command_takes_is_accounted_for():
    paths = {
        name: {
            k
            for k, hint in get_type_hints(each.callback).items()
            if "Path" in str(hint) or k == "out"
        }
        for name, each in commands(typer.main.get_command(app))
    }
    assert {name for name, taken in paths.items() if taken - OTHER_PATHS} == WRITERS.keys()
    assert set.union(*paths.values()) == OTHER_PATHS | {"out"}


@pytest.mark.parametrize("command", WRITERS)
def test_no_command_replaces_someones_file_or_runs_without_the_lock(command, monkeypatch):
    monkeypatch.setattr("memgym_envs.evolution.run.check_base", lambda *_: None)
    arguments, name = WRITERS[command]
    words = f"{command} {arguments} --out {name.partition('/')[0]}"
    put(name)
    before = shown()
    with pytest.raises(ValueError, match=f"did not write {name}"):
        memgym(words + " --restart" * (command != "view"))
    assert shown() == before and not list(Path().rglob(".*"))

    Path(name).unlink()
    held = claim("out", "replay", {}) if "/" in name else claim(name, "view", {})
    with held, pytest.raises((ValueError, RuntimeError), match="Another run is writing to out"):
        memgym(words)


def test_a_killed_run_leaves_no_lock():
    script = (
        "from memgym_envs.utils.outputs import claim\n"
        "with claim('out', 'bench', {}):\n print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(ValueError, match="Another run"):
            bench()
        other.kill()
    assert bench()["rows"]


def test_other_settings_get_a_folder_of_their_own_or_a_refusal():
    assert "Wrote runs/bench/results.json" in memgym(BENCH)
    first = shown("runs/bench")
    for again in ("", "", " --restart"):
        assert "memgym view runs/bench-2" in memgym(f"{BENCH} --seed 1{again}")
    with pytest.raises(ValueError, match=r"seed was 0 and is 1.*--restart"):
        memgym(f"{BENCH} --seed 1 --out runs/bench")
    with pytest.raises(ValueError, match="holds a run of memgym bench"):
        memgym("replay log.json --out runs/bench --restart")
    memgym("view runs/bench --no-open")
    assert shown("runs/bench") == first
    assert sorted(each.name for each in Path("runs").iterdir()) == ["bench", "bench-2"]


def test_a_default_steps_aside_from_a_live_run_but_not_from_its_twin():
    with claim(DefaultPath("out"), "replay", {"seed": 0}):
        with claim(DefaultPath("out"), "replay", {"seed": 1}) as other:
            assert other.path == Path("out-2")
        with (
            pytest.raises(RuntimeError, match="Another"),
            claim(DefaultPath("out"), "replay", {"seed": 0}),
        ):
            pass


def test_an_unfinished_run_is_not_another_commands_to_discard():
    with claim("out", "train", {}) as output:
        output.journal.add("1", {})
    for other in (
        lambda: bench(restart=True),
        lambda: memgym("rm label --logs log.json --out out"),
    ):
        with pytest.raises(ValueError, match="another command's run"):
            other()


def test_what_was_added_or_edited_stays():
    first, second = (Path("out/episodes", e["recording"]) for e in bench(record=True)["episodes"])
    kept = [put("out/notes.md"), put(first), put(second.with_name("episode-000007.jsonl"))]
    bench(budget=1300, restart=True)
    assert [each.read_text() for each in kept] == ["mine"] * 3 and not second.exists()
    for name in ("out/results.md", "out/.journal.jsonl"):
        put(name)
        with pytest.raises(ValueError, match=f"did not write {name}"):
            bench(restart=True)
        assert Path(name).read_text() == "mine"


def test_a_file_that_appears_during_the_run_stays_and_the_work_is_kept():
    with pytest.raises(ValueError, match=r"did not write out/results\.csv"):
        bench(progress=lambda *_: put("out/results.csv"))
    assert list(shown("out").values()).count(b"mine") == 1
    assert len(Journal(Path("out/.journal.jsonl")).done) == 3


def test_inputs_stay_even_if_memgym_wrote_them():
    sizes = {"rounds": 0, "review": 1, "selection": 2, "test": 2, "options": {"max_steps": 2}}
    evolve(ECHO, "out", **sizes)
    Path("link.toml").symlink_to("out/versions/version-0.toml")
    Path("hard.toml").hardlink_to("out/best.toml")
    before = shown()
    for scaffold in ("link.toml", "hard.toml", "out/../out/best.toml"):
        with pytest.raises(ValueError, match="is an input"):
            evolve(ECHO, "out", scaffold=scaffold, restart=True, **sizes)
    assert shown() == before
    kept = [put(f"out/{folder}/mine.txt") for folder in ("episodes", "versions", ".cache")]
    evolve(ECHO, "out", restart=True, seed=1, **sizes)
    assert all(each.exists() for each in kept)

    put("sim/results.json", json.dumps(LOG))
    with pytest.raises(ValueError, match="is an input"):
        replay("sim", out="sim", restart=True)


def test_a_run_with_nothing_scored_fails_and_replaces_nothing():
    good, down = Scripted("```action\nlook\n```"), Scripted(ModelError("HTTP 500"))
    bench(model=good, record=True)
    before = shown("out")
    for more in ({}, {"restart": True, "budget": 1300}):
        with pytest.raises(RuntimeError, match=r"All 2 episodes were lost.*HTTP 500"):
            bench(model=down, record=True, **more)
        assert shown("out").items() >= before.items()
    answers = iter([*[good.answer] * 2, *[down.answer] * 9])
    with pytest.raises(RuntimeError, match="has 1 results and out holds 2"):
        bench(model=Scripted(lambda _: next(answers)), record=True)
    bench(model=good, record=True)
    assert len(read_trajectories("out/episodes")) == 2


def test_the_report_counts_episodes_that_a_model_refused():
    bench(model=Scripted(lambda said: ModelError("no") if "booking code is" in said else LOOK))
    assert "2 episodes ended as model_refused" in Path("out/results.md").read_text()


def test_labels_that_an_outage_took_are_tried_again(server, monkeypatch):
    monkeypatch.setattr("openai._base_client.time.sleep", lambda _: None)
    monkeypatch.setattr("memgym_envs.harness.labelling.run.GIVE_UP_AFTER", 1)
    server.answer = lambda _: failure(500, "down")
    words = "rm label --env dr --kind outcome --rows 1 --workers 1 --temperature 0 --out out"
    with pytest.raises(RuntimeError, match="episodes were lost to an outage"):
        memgym(f"{words} --model m@{server.url}")
    assert not Journal(Path("out/.journal.jsonl")).done
    assert [file for file in shown("out") if ".cache" not in file.parts] == []


def test_a_repeat_that_finds_otherwise_keeps_the_earlier_run():
    first = bench(model=Scripted("```action\nlook\n```"), record=True)
    bench(model=Scripted("```action\nlook\n```"), record=True)
    assert not (kept := Path("out/.memgym/earlier-1")).exists()
    bench(model=Scripted("```action\nanswer 1\n```"), record=True)
    assert json.loads((kept / "results.json").read_text())["rows"] == first["rows"]
    assert len(read_trajectories(kept / "episodes")) == 2
    assert "from 2 of 2 episodes" in memgym("train export out")


def test_each_episode_is_exported_once_after_repeats_kills_and_outages():
    def kill(done, _total):
        if done:
            raise KeyboardInterrupt

    def answer(_asked):
        has_begun = any(Path("out/episodes").glob("*/full/*"))  # it plays after none
        return "```action\nlook\n```" if has_begun else ModelError("down")

    model = Scripted(answer)
    assert bench(model=model, record=True)["rows"][0]["lost_episodes"] == 1
    bench(model=model, record=True)
    with pytest.raises(KeyboardInterrupt):
        bench(model=model, record=True, progress=kill)
    assert "4 examples" in memgym("train export out")
    named = {each["recording"] for each in bench(model=model, record=True)["episodes"]}
    assert {str(each.relative_to("out/episodes")) for each in shown("out/episodes")} == named
    assert "4 examples from 2 of 2" in memgym("train export out out/episodes")


def test_a_folder_with_no_manifest_is_known_by_its_files():
    memgym(f"{BENCH} --out out")
    as_released("out")
    with pytest.raises(ValueError, match="seed was 0"):
        memgym(f"{BENCH} --out out --seed 1")
    theirs = put("out/results.md")
    with pytest.raises(ValueError, match="did not write"):
        memgym(f"{BENCH} --out out --restart")
    theirs.unlink()
    memgym("view out --no-open")
    memgym(f"{BENCH} --out out")
    assert len(read_trajectories("out/episodes")) == 2


@pytest.mark.parametrize(
    ("command", "sample", "name"),
    [
        ("bench", "bench-v1/results.json", "results.json"),
        ("replay", "replay-v1/results.json", "results.json"),
        ("evolve", "ledger-v1.json", "ledger.json"),
        ("train", "training-v1.json", "training.json"),
        ("tasks check", "task-check-v1.json", "check.json"),
        ("rm label", "rm-rows-v1.jsonl", "rows.jsonl"),
        ("rm train", "rm-causal-v1/memrm.json", "memrm.json"),
        ("rm train --base lite", "lite-v2.json", "lite.json"),
        ("rm eval", "rm-evaluation-v1.json", "evaluation.json"),
        ("tasks swe", "swe-task-v1.jsonl", "made.jsonl"),
        ("train export", "sft-v1.jsonl", "made.jsonl"),
    ],
)
def test_what_the_release_wrote_is_ours_but_is_never_deleted(command, sample, name):
    file = put(f"out/{name}", text := (SAMPLES / sample).read_text())
    with claim(
        file if outputs.LAYOUTS[command].is_file else "out", command, {}, restart=True
    ) as out:
        out.write({name: "new"})
    assert Path("out/.memgym/earlier-1", name).read_text() == text


def test_task_files_are_repeated_but_not_replaced():
    words = "tasks amemgym --count 1 --periods 1"
    assert "to amemgym-tasks.jsonl" in memgym(words)
    before = shown()
    as_released(".")
    memgym(f"{words} --out amemgym-tasks.jsonl")
    assert shown() == before
    assert "to amemgym-tasks-2.jsonl" in memgym(f"{words} --seed 1")
    with pytest.raises(ValueError, match=r"count was 1.*--restart"):
        memgym(f"{words} --count 2 --out amemgym-tasks.jsonl")
    shutil.copy("amemgym-tasks.jsonl", "by-hand.jsonl")
    with pytest.raises(ValueError, match="did not write by-hand"):
        memgym(f"{words} --out by-hand.jsonl --restart")


def test_a_log_of_condensations_is_not_added_to_another_file(env):
    with pytest.raises(ValueError, match="no log of condensations"):
        LogCondensation(env, "log.json")


def test_a_lone_surrogate_stops_nothing():
    half = "\ud83d"
    log = {"task_id": half, "messages": [m | {"content": m["content"] + half} for m in LOG]}
    put("log.json", json.dumps(log))
    assert "never entered" in memgym(f"replay log.json --strategy recorded --find x{half}")
    memgym("rm label --rows 0 --logs log.json")
    assert {row.task for row in rm.read_rows("runs/rows")} == {half}
    model = Scripted(f"{half}\n```action\nsay {half}\n```")
    for _ in range(2):
        compare(ECHO, {half: "window"}, 1, "out", {"max_steps": 2}, model=model, record=True)
    memgym("view out --no-open")
    memgym("train export out")
    with common.console.capture() as printed:
        common.print_table(half, [half], [[half]])
    assert printed.get().encode()


def test_names_stay_text_in_a_spreadsheet():
    marked = ["007", "1e5", "1-2", "TRUE", "Mar-1", "SEPT2", ".5", "$4", "NA", "=A1", " @x", "'a"]
    plain = ["none", "mask", "summary", "MemGym/DR-v0", "marker", "résumé", "bm25", ""]
    put("a.csv", as_csv({"name": name, "gain": -0.5} for name in marked + plain))
    assert Path("a.csv").read_bytes().startswith(b"\xef\xbb\xbfname,gain")
    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in rows] == [f"'{name}" for name in marked] + plain
    assert {row["gain"] for row in rows} == {"-0.5"}


def test_an_unfinished_run_under_a_default_name_is_found_again_and_no_other_is_discarded():
    def run(seed, ends=True, restart=False):
        with claim(
            DefaultPath("t.jsonl"), "train export", {"seed": seed}, restart=restart
        ) as output:
            output.journal.add("first", seed)
            if ends:
                output.write({output.path.name: str(seed)})
                output.finish()
                output.journal.path.unlink()
        return output.path.name

    assert [run(1), run(2, ends=False), run(3)] == ["t.jsonl", "t-2.jsonl", "t-3.jsonl"]
    assert [run(2, restart=True), run(4, restart=True)] == ["t-2.jsonl", "t-4.jsonl"]
    assert [each.read_text() for each in sorted(Path().glob("t*"))] == list("2341")


def test_a_default_name_leaves_the_releases_run_alone():
    file = put("t.jsonl", (SAMPLES / "sft-v1.jsonl").read_text())
    with claim(DefaultPath(file.name), "train export", {"merge": True}) as output:
        assert output.path.name == "t-2.jsonl"


def test_a_repeat_that_records_less_keeps_the_earlier_recordings():
    bench(sample=1)
    bench()
    assert len(read_trajectories("out/.memgym/earlier-1/episodes")) == 2


def test_another_users_hidden_folder_is_no_obstacle(monkeypatch):
    theirs = put(".memgym/manifest.jsonl", "")
    monkeypatch.setattr("os.access", lambda path, _: Path(path).name != ".memgym")
    memgym("view log.json --no-open")
    assert Path("log.html").exists() and list(theirs.parent.iterdir()) == [theirs]
