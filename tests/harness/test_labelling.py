import json
import random
import re

import numpy as np
import pytest
from servers import completion, echo_player
from worlds import EchoReader

import memgym_envs
from memgym_envs import rm
from memgym_envs.harness.labelling import run
from memgym_envs.harness.labelling.counterfactuals import is_worse
from memgym_envs.harness.labelling.live_episodes import label_episode
from memgym_envs.harness.labelling.perturbations import LITERAL, Summariser
from memgym_envs.harness.labelling.recipes import LabellingRecipe, choose_recipes
from memgym_envs.memory_spaces.literals import literals
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.evaluation.metrics import evaluate
from memgym_envs.rm.rows import FOOLING, packed, split_of, unpacked
from memgym_envs.utils.journal import Journal
from memgym_envs.utils.json_files import FormatError

_coin = random.Random(0)


class Careless(EchoReader):
    """Gives a wrong answer two times in five, whatever it sees."""

    def __call__(self, obs):
        command = super().__call__(obs)
        return "answer no" if command.startswith("answer") and _coin.random() < 0.4 else command


def echo_rows(kind, env="Test/Echo-v0", episodes=6, **options):
    recipe = LabellingRecipe(env, kind, strategies=("full", "none"))
    return [label_episode(recipe, number, **options) for number in range(episodes)]


def lost_the_code(row):
    [code] = set(re.findall(r"ZX\d+Q", json.dumps(row.before))) or ["[step"]
    return code not in json.dumps(row.after)


@pytest.mark.parametrize("kind", ["outcome", "evidence"])
def test_a_row_is_harmful_exactly_when_the_answer_went(kind):
    rows = [row for each in echo_rows(kind) for row in each.rows]
    assert {(row.method, row.harmful) for row in rows} >= {("none", True), ("extract", False)}
    assert all(row.harmful == lost_the_code(row) for row in rows)
    assert {(row.kind, row.reasoner) for row in rows} == {(kind, "reader")}


def test_an_episode_that_is_lost_either_way_gives_no_label():
    labelled = label_episode(LabellingRecipe("Test/Echo-v0", "outcome", strategies=("none",)), 0)
    assert labelled.undecided
    assert all("ZX" in json.dumps(row.before) for row in labelled.rows)


def test_only_the_next_action_counts_for_the_cheaper_kinds():
    for kind in ("action", "effect"):
        recipe = LabellingRecipe("Test/Echo-v0", kind, strategies=("full",), moments=14)
        rows = [row for number in range(12) for row in label_episode(recipe, number).rows]
        harmful = [row for row in rows if row.harmful]
        assert harmful
        assert all(lost_the_code(r) and "[step 14]" in text_of(r.before[-1]) for r in harmful)


def test_noise_is_not_taken_for_harm():
    memgym_envs.register("Test/Careless-v0", "worlds:Echo", reasoner=Careless, budget=2000)

    def false_alarms(trials):
        """Among the events that kept the code."""
        recipe = LabellingRecipe(
            "Test/Careless-v0", "outcome", 1, {"budget": 1200}, (), ("summary",)
        )
        labelled = [label_episode(recipe, number, trials=trials) for number in range(20)]
        return np.mean([r.harmful for each in labelled for r in each.rows if not lost_the_code(r)])

    assert false_alarms(trials=1) > 0.2
    assert false_alarms(trials=10) < 0.1


def test_the_test_of_significance():
    assert is_worse([0], [1]) is True
    assert is_worse([0, 0, 0], [1, 1, 1]) is True
    assert is_worse([0, 0, 1], [1, 1, 1]) is None
    assert is_worse([1, 0, 1], [1, 1, 0]) is False
    assert is_worse([0] * 18 + [1] * 2, [1] * 12 + [0] * 8) is True


TURNS = (
    "Booking AB1234 costs 120 and leaves on 2031-04-05.\n"
    "Booking CD5678 costs 450 and leaves on 2031-09-09.\nThe receipt is in docs/receipt.txt."
)


@pytest.mark.parametrize("method", [*LITERAL[1:], *FOOLING])
def test_each_perturbation_does_what_it_is_named_for(method):
    needed = {"receipt.txt" if method == "delete_paths" else "120"}
    for seed in range(10):
        text = Summariser(TURNS, needed, random.Random(seed), coverage=3).write(method)
        line = next((line for line in text.split("\n") if "120" in line), "")
        holds = {
            "extract": text == TURNS,
            "paraphrase": "AB1234" in line and "not" not in line,
            "omit": not line and "CD5678" in text,
            "redact": not line and "AB1234" in text,
            "falsify": not line and re.search(r"AB1234 costs 1\d\d", text),
            "delete_paths": "docs/" not in text,
            "identifiers": literals(text).keys() >= literals(TURNS).keys() and "costs" not in text,
            "negate": re.search(r"\b(not|false|never)\b", line),
            "stale": "AB1234 costs 120" not in text and "120" in text,
            "swap": "CD5678" in line and "AB1234 costs 450" in text,
        }
        assert holds[method], text


def test_the_readers_own_forks_confirm_what_fools_a_count(labelled):
    rows = [r for r in rm.read_rows(labelled) if r.method in FOOLING and r.needed]
    assert {row.kind for row in rows} == {"outcome"}
    for faithful in (True, False):
        harm = np.mean([row.harmful for row in rows if (row.method == "paraphrase") == faithful])
        assert harm < 0.1 if faithful else harm > 0.8
    assert evaluate(rows, np.full(len(rows), 0.5))["baselines"]["lost_literals"] < 0.65


def test_size_does_not_tell_the_label_of_a_perturbation(labelled):
    rows = [row for row in rm.read_rows(labelled) if row.method in (*LITERAL, *FOOLING)]
    report = evaluate(rows, np.full(len(rows), 0.5))
    assert report["harmful"] == 0.5
    assert abs(report["baselines"]["share_dropped"] - 0.5) < 0.05


@pytest.mark.parametrize("recipe", choose_recipes(), ids=lambda each: f"{each.env}-{each.kind}")
def test_every_recipe_gives_rows(recipe):
    short = recipe._replace(moments=min(recipe.moments, 3) if recipe.methods else 1)
    rows = next(filter(None, (label_episode(short, number).rows for number in range(8))))
    assert {(row.source, row.kind) for row in rows} == {(recipe.env, recipe.kind)}
    assert all(row.before != row.after for row in rows)


def test_the_test_split_plays_the_tracks_test_tasks(labelled):
    rows = rm.read_rows(labelled)
    assert {row.split for row in rows} == {"train", "calibration", "test"}
    assert all(("-test-" in row.task) == (row.split == "test") for row in rows)
    assert len({split_of(f"django__django-{number}") for number in range(50)}) == 1


def test_a_killed_run_resumes_to_the_same_rows_on_any_workers(tmp_path):
    recipes = choose_recipes(["MemGym/AMemGym-v0"], ["evidence"])

    def labelled(name, **options):
        return run.label_tracks(recipes, 150, Journal(tmp_path / name), **options)

    def kill(_stage, done, _total):
        if done > 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        labelled("resumed", workers=1, progress=kill)
    kept = (tmp_path / "resumed").read_text()
    assert labelled("resumed", workers=1) == labelled("whole", workers=2)
    resumed = (tmp_path / "resumed").read_text()
    assert kept and resumed.startswith(kept)
    assert resumed.count("\n") == (tmp_path / "whole").read_text().count("\n")


def test_a_model_labels_with_several_trials(memgym, server, tmp_path):
    server.answer = echo_player
    arguments = ["rm", "label", "--env", "worlds:Test/Echo-v0", "--rows", 1, "--strategy", "none"]
    arguments += ["--model", f"player@{server.url}", "--trials", 3]
    assert "player" in memgym(*arguments)
    rows = rm.read_rows(tmp_path / "runs/rows")
    assert all(row.harmful == lost_the_code(row) and row.reasoner == "player" for row in rows)
    assert "3 trials" in memgym(*arguments[:-1], 1, status=1)
    server.answer = lambda body: completion("```action\nanswer no\n```")
    assert "no rows" in memgym(*arguments, "--out", "hopeless", status=1)


def test_logs_give_drops_and_summaries_of_them(logs):
    records = run.label_logs([logs / "tau-bench-airline-gpt-4o.json"], 6, test_tasks=r"2\d")
    rows = [row for record in records for row in unpacked(record, "")]
    assert all((int(row.task) >= 20) == (row.split == "test") for row in rows)
    assert {row.method for row in rows} >= {"drop", *FOOLING}
    assert not any(row.harmful for row in rows if row.method == "paraphrase")


def test_rows_survive_storing_and_may_be_written_by_hand(labelled, tmp_path):
    rows = rm.read_rows(labelled)[:30]
    assert list(unpacked(json.loads(json.dumps(packed(rows))), "")) == rows
    said = {"role": "user", "content": "hi"}
    own = {"Before": [said], "After": [], "Harmful": "TRUE", "Task": 7}
    (tmp_path / "own.json").write_text(json.dumps([own]), encoding="utf-8-sig")
    [row] = rm.read_rows(tmp_path / "own.json")
    assert (row.harmful, row.task, row.before) == (True, "7", [said])
    for change, complaint in [
        ({"Harmful": "maybe"}, "true or false"),
        ({"Before": [3]}, "no message"),
        ({"Task": None}, "splits go by task"),
        ({"split": "test" if row.split != "test" else "train"}, "in both"),
        ({"format": "memgym-rm-rows", "version": 2}, "Upgrade"),
    ]:
        (tmp_path / "bad.json").write_text(json.dumps([own, own | change]))
        with pytest.raises(FormatError, match=complaint):
            rm.read_rows(tmp_path / "bad.json")


def test_a_track_with_no_test_split_still_gives_rows_that_open(memgym, tmp_path):
    five = "full,none,window,mask,notes"
    memgym("rm", "label", "--env", "worlds:echo,worlds:echo", "--rows", 150, "--strategy", five)
    assert {row.split for row in rm.read_rows(tmp_path / "runs/rows")} >= {"train", "test"}


def test_recordings_keep_their_split_and_are_no_real_logs(tmp_path):
    options = {"split": "test", "difficulty": "easy"}
    memgym_envs.compare("MemGym/DR-v0", [], 2, tmp_path, options, record=True, noise=False)
    rows = [row for record in run.label_logs([tmp_path / "episodes"], 4) for row in record["rows"]]
    assert {(row["split"], row["reasoner"]) for row in rows} == {("test", "recorded")}
