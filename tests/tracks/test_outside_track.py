"""A track that MemGym has never heard of gets what its own tracks get."""

import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from typer.testing import CliRunner
from worlds import Echo, EchoReader

from memgym_envs import Outcome, register, registry, rm
from memgym_envs.cli import app
from memgym_envs.evolution.run import run_loop
from memgym_envs.evolution.scaffolds import Scaffolds
from memgym_envs.harness.labelling.recipes import choose_recipes
from memgym_envs.memory_spaces.scaffold import find_scaffold, read_scaffold
from memgym_envs.training import Collector, Completion, Setup, Start
from memgym_envs.wrappers import Scaffolded, read_trajectories

ENV = "Toy/Booking-v0"
SMALL = "--rounds 1 --review 1 --selection 2 --test 2 --workers 1"


class Booking(Echo):
    takes_transcripts = True

    def __init__(self, split, transcripts=None):
        super().__init__(split)
        self.is_fed = bool(transcripts and read_trajectories(transcripts))

    def act(self, command):
        outcome = super().act(command)
        if not outcome.end_reason:
            return outcome
        self.submission = command
        return Outcome(outcome.text, outcome.reward / (1 + self.is_fed), "done")

    def export(self, task_id, submission, system):
        return f"{system} on {task_id}: {submission}"

    def grade_reference(self, task_id, fixed):
        return Outcome("Graded.", end_reason="solved" if fixed or task_id == "task-3" else "done")

    def paraphrase(self, text, rng):
        return f"Verily, {text}"

    def diagnostics(self):
        return {"the booking desk": "Fix: open it"}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield partial(register, ENV, Booking, reasoner=EchoReader, budget=2000)
    del gym.registry[ENV], registry.ENTRIES[ENV]


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def stored(file):
    return json.loads(Path(file).read_text())


def test_bench_exports_its_submissions_and_plays_it_off_policy(toy):
    toy()
    run("bench --env booking --strategy none --episodes 2 --workers 1 --off-policy full --out b")
    exported = stored("b/preds/none/preds.json")
    assert len(exported) == 2
    assert exported == {task: f"reader-none on {task}: answer unknown" for task in exported}
    full = stored("b/results.json")["off_policy"]["rows"][-1]
    assert (full["on_policy"], full["off_policy"]) == (1, 0.5)
    with pytest.raises(ValueError, match="fed transcripts, which Test/Echo-v0 cannot"):
        run("bench --env echo --off-policy full")


def test_its_tasks_are_checked(toy):
    toy()
    said = run("tasks check --env booking --out c", status=1)
    assert "task-3: With no fix: Graded.\n11 of 12 tasks are sound." in said
    with pytest.raises(ValueError, match="holds"):
        run("tasks check --out c")  # another track's check is another run
    with pytest.raises(ValueError, match="Give its track grade_reference"):
        run("tasks check --env echo")


def test_it_is_labelled_by_outcome_without_a_recipe(toy):
    toy()
    run("rm label --env booking --rows 4 --workers 1 --out rows")
    assert {(row.source, row.kind) for row in rm.read_rows("rows")} == {(ENV, "outcome")}
    assert ENV not in [recipe.env for recipe in choose_recipes()]


def test_it_is_labelled_by_its_own_recipe_in_its_own_words(toy):
    toy(labelling=[{"kind": "construction", "share": 50, "methods": ["paraphrase", "negate"]}])
    run("rm label --env booking --rows 4 --workers 1 --out rows")
    rows = rm.read_rows("rows")
    assert {(row.kind, row.method) for row in rows} == {
        ("construction", "paraphrase"),
        ("construction", "negate"),
    }
    assert all("Verily" in json.dumps(row.after) for row in rows if row.method == "paraphrase")
    assert choose_recipes()[0].env == ENV


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"share": 2}, "It needs kind"),
        ({"kind": "action", "steps": 2}, "may have share, options"),
        ({"kind": "luck"}, "Unknown kind"),
        ({"kind": "action", "methods": "drop"}, "or a list from drop"),
        ({"kind": "action", "share": 0}, "share above 0"),
    ],
)
def test_a_faulty_recipe_is_explained(toy, recipe, message):
    toy(labelling=[recipe])
    with pytest.raises(ValueError, match=message):
        choose_recipes([ENV])


def test_its_scaffold_is_evolved_unless_it_has_an_evolver(toy):
    def evolver(settings):
        start = read_scaffold(find_scaffold("plain"))
        return run_loop(settings, partial(Scaffolds, start=start), {"told": settings.feedback})

    toy(evolver=evolver)
    run(f"evolve --env booking {SMALL} --feedback all --out own")
    assert stored("own/ledger.json")["settings"]["told"] == "all"
    assert "best.toml" in run(f"evolve --env booking {SMALL} --scaffold plain --out plain")
    assert "told" not in stored("plain/ledger.json")["settings"]


def test_it_has_scaffolds_of_its_own(toy, tmp_path, monkeypatch):
    (file := tmp_path / "mine.toml").write_text(
        find_scaffold("plain").read_text().replace("notes.txt", "mine.txt")
    )
    monkeypatch.setattr(Booking, "scaffolds", {"tuned": file})
    toy()
    assert Scaffolded(gym.make(ENV), "tuned").scaffold == read_scaffold(file)
    assert Scaffolded(gym.make(ENV)).scaffold == read_scaffold(file)
    assert Scaffolded(gym.make(ENV), "plain").scaffold != read_scaffold(file)


def test_doctor_shows_its_lines(toy):
    toy()
    said = run("doctor --env booking")
    assert "no  the booking desk: Fix: open it" in said
    assert "SWE" not in said


def test_a_trainer_collects_its_episodes(toy, tokenizer):
    toy()
    reply = Completion(tokenizer.encode("```action\nanswer no\n```<|im_end|>"))
    with Collector(Setup(ENV), tokenizer) as collector:
        [rollout] = collector.collect([Start(seed=0)], lambda prompts: [reply] * len(prompts))
    assert (rollout.end_reason, rollout.reward, len(rollout.samples)) == ("done", 0, 1)


def test_it_is_served(toy):
    from starlette.testclient import TestClient

    from memgym_envs.training.adapters.openenv_server import make_app

    toy()
    with TestClient(make_app(Setup(ENV), 1, ""), "http://127.0.0.1") as client:
        assert "find the booking code" in client.post("/reset", json={"seed": 0}).text
