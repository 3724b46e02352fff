"""Digests and revisions, and what they keep apart."""

import json
import shutil

import gymnasium as gym
import pytest
import revisions
from paths import SAMPLES
from typer.testing import CliRunner
from worlds import Echo, EchoReader, say

import memgym_envs
from memgym_envs import ReplayDiverged, Track, compare, fork
from memgym_envs.cli import app
from memgym_envs.harness.labelling.recipes import choose_recipes
from memgym_envs.harness.labelling.run import label_tracks
from memgym_envs.harness.provenance import episode_digests
from memgym_envs.registry import ENTRIES, SUITES
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.journal import Journal
from memgym_envs.wrappers import RecordTrajectory, read_trajectories

DR, MINE = "MemGym/DR-v0", "Test/Mine-v0"
SHIPPED = [each for each in ENTRIES if each.startswith("MemGym/")]
pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


class Coded(Echo):
    """Its statement is the same whatever the code."""

    def __init__(self, split, code="ZX1Q"):
        super().__init__(split)
        self._code = code

    def start(self, task_id, seed):
        statement, self.code = super().start(task_id, seed), self._code
        return statement


def register(revision=1, **defaults):
    memgym_envs.register(MINE, Coded, revision=revision, reasoner=EchoReader, **defaults)


@pytest.mark.heavy
@pytest.mark.parametrize("env_id", SHIPPED)
def test_tasks_and_prompts_change_only_with_the_revision(env_id):
    if problem := revisions.problem(env_id, json.loads(revisions.STORED.read_text())):
        pytest.fail(problem, pytrace=False)


@pytest.mark.heavy
@pytest.mark.parametrize("env_id", SUITES["standard"])
def test_a_suites_track_says_what_its_whole_task_is(env_id):
    with gym.make(env_id) as env:
        assert type(env.unwrapped.track).task_contents is not Track.task_contents


@pytest.mark.parametrize("change", [{"code": "ZX2Q"}, {"budget": 3000}, {"max_steps": 7}])
def test_a_stored_digest_is_never_written_over(tmp_path, change):
    (file := tmp_path / "digests.json").write_text("{}")
    register()
    assert revisions.add_digests([MINE], file) == revisions.add_digests([MINE], file) == []
    first = file.read_text()
    register(**change)
    [problem] = revisions.add_digests([MINE], file)
    assert "set revision=2" in problem and file.read_text() == first
    register(3, **change)
    assert "the last stored one is 1" in revisions.add_digests([MINE], file)[0]
    register(2, **change)
    assert "Run `make digests`" in revisions.problem(MINE, json.loads(first))
    assert revisions.add_digests([MINE], file) == []
    assert len(set(json.loads(file.read_text())[MINE])) == 2


def test_a_digest_is_of_the_data_alone():
    assert data_digest([{"a", "b"}, b"\xff", "\ud83d", 0.1]) == "73369f7b70c7adcb"
    with pytest.raises(TypeError, match="Give plain data"):
        data_digest(object())


def test_a_later_page_is_in_the_digest(tmp_path):
    def digests(task):
        (file := tmp_path / f"{data_digest(task)}.jsonl").write_text(json.dumps(task))
        with gym.make(DR, tasks=file, split="all") as env:
            return env.reset(seed=0)[0]["messages"], episode_digests(env.unwrapped)

    task = json.loads((SAMPLES / "qa-task-v1.jsonl").read_text())
    prompt, first = digests(task)
    task["turns"][-1]["pages"][-1] += " It rained."
    same_prompt, second = digests(task)
    assert (prompt, first["prompt_digest"]) == (same_prompt, second["prompt_digest"])
    assert first["task_digest"] != second["task_digest"]


def test_results_name_their_tasks_and_prompts(tmp_path, monkeypatch):
    def rows(name, **options):
        results = compare(MINE, ["window"], 1, tmp_path / name, options | {"max_steps": 2})
        [found] = {(r["revision"], r["task_digest"], r["prompt_digest"]) for r in results["rows"]}
        return found

    register(3)
    revision, tasks, prompts = rows("first")
    assert (revision, tasks, prompts) == rows("smaller", budget=900) and revision == 3
    assert f"revision 3, with the digest {tasks}" in (tmp_path / "first/results.md").read_text()
    _, other_tasks, same_prompts = rows("code", code="ZX2Q")
    monkeypatch.setattr(Coded, "instructions", "Try hard.")
    _, same_tasks, other_prompts = rows("prompt")
    assert tasks == same_tasks != other_tasks and prompts == same_prompts != other_prompts


def test_a_killed_run_of_the_release_is_not_resumed_on_other_tasks(tmp_path):
    journal = shutil.copy(SAMPLES / "journal-v1-bench.jsonl", tmp_path / ".journal.jsonl")
    with pytest.raises(ValueError, match=r"tasks of MemGym/DR-v0 were at revision 1 .*--restart"):
        compare(DR, [], 2, tmp_path, {"split": "test"}, noise=False)
    assert journal.read_bytes() == (SAMPLES / "journal-v1-bench.jsonl").read_bytes()


def test_labels_of_the_release_are_not_added_to(tmp_path):
    shutil.copy(SAMPLES / "rm-rows-v1.jsonl", tmp_path / "rows.jsonl")
    words = ["rm", "label", "--env", "dr", "--rows", "1", "--out", str(tmp_path)]
    with pytest.raises(ValueError, match="were at revision 1"):
        CliRunner().invoke(app, words, catch_exceptions=False)


def test_labels_are_made_again_for_a_new_revision(tmp_path):
    def labels():
        recipes = choose_recipes([MINE], moments=1)
        return json.dumps(label_tracks(recipes, 1, Journal(tmp_path / "journal"), workers=1))

    register(budget=1200)
    assert "ZX1Q" in labels()
    register(2, budget=1200, code="ZX2Q")
    assert "ZX1Q" not in labels()


def test_a_recording_of_the_release_goes_live_only_on_its_own_tasks():
    [recording] = read_trajectories(SAMPLES / "trajectory-v1-dr.jsonl")
    with gym.make(DR, difficulty="easy") as env:
        page = fork(env, recording, 3)[0]["messages"][-1]["content"].rpartition("\n")[0]
    assert page in recording.at(3).messages[-1]["content"] and len(page) > 500
    with gym.make(DR) as env, pytest.raises(ReplayDiverged, match="changelog has the arguments"):
        fork(env, recording, 0)


@pytest.mark.parametrize(("has_digest", "cause"), [(True, "differs later"), (False, "At step 2")])
def test_a_task_that_only_starts_alike_is_not_taken_for_the_recorded(tmp_path, has_digest, cause):
    register()
    with RecordTrajectory(gym.make(MINE), tmp_path) as env:
        env.reset(seed=0)
        say(env, "roll", "look")
    [recording] = read_trajectories(tmp_path)
    if not has_digest:
        del recording.header["contents_digest"]
    register(2, code="ZX2Q")
    assert fork(gym.make(MINE, code="ZX1Q"), recording, 1)[1]["step"] == 1
    with pytest.raises(ReplayDiverged, match=cause):
        fork(gym.make(MINE), recording, 1)
