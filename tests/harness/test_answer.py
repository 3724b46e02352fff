import json
import math
import random

import pytest
from worlds import Echo

import memgym_envs
from memgym_envs.evolution import gate, ledger
from memgym_envs.harness.answer import answer
from memgym_envs.harness.bench.report import bench_report
from memgym_envs.harness.bench.scores import tables_of
from memgym_envs.harness.replay.figures import with_intervals
from memgym_envs.harness.tables import markdown, signed

SETTINGS = {"options": {}, "trials": 1, "episodes": 1, "model": None}
LOST, WON = [0] * 12, [1] * 12


def results_of(**scores):
    """A strategy's tokens are 100 for each letter of its name. None is a lost episode."""
    episodes = [
        {"env": "E", "budget": 9, "reasoner": "reader", "steps": 1, "p_safe": [], "seed": 0}
        | {"strategy": name, "task_id": str(task), "score": score, "tokens": 100 * len(name)}
        | {"end_reason": "sandbox_error" if score is None else "done"}
        for name, values in scores.items()
        for task, score in enumerate(values)
    ]
    return {"settings": SETTINGS, "usage": {}, "episodes": episodes, **tables_of([episodes], {})}


def said(**scores):
    return bench_report(results_of(**scores))[0].notes[0]


def test_the_answer_names_the_best_its_gain_its_cost_and_whether_that_is_sure():
    assert said(none=LOST, full=WON, window=LOST, notes=WON) == (
        "notes is the best memory: it scores 1.00, against 0.00 with no memory (none), and takes "
        "500 tokens an episode against 400. Its gain of +1.00 (95% interval +0.39 to +1.00) is "
        "established on 12 tasks, and so is its lead over every other strategy."
    )


@pytest.mark.parametrize(
    ("scores", "opening", "ending"),
    [
        ({"a": WON, "b": [0, *WON[1:]], "c": LOST}, "a comes first", "its lead over b is not."),
        ({"dear": WON, "a": WON}, "a and dear tie for first place. a, the cheaper,", "12 tasks."),
        (
            {"a": [1] * 3 + [0] * 9},
            "a scores 0.25, against 0.00",
            "12 tasks it could be chance.",
        ),
        ({"a": LOST, "b": LOST}, "Nothing helps here, though", "is not ruled out."),
        ({"none": WON, "a": WON}, "Memory shows no effect", "is not ruled out."),
        ({"none": WON, "a": LOST}, "Memory shows no effect", "loss, is established on 12 tasks."),
        ({"full": LOST, "a": LOST}, "These tasks are too hard", "not ruled out."),
        ({}, "An unlimited context (full) scores 1.00", "is established on 12 tasks."),
        ({"none": [0], "full": [1], "a": [1]}, "a scores 1.00", "one task gives no interval."),
        ({"none": [None] * 12, "a": WON}, "There is no answer", "too few episodes were scored."),
        ({"a": [None] * 12, "b": WON}, "b scores 1.00", "established on 12 tasks."),
        ({"a": [7] * 12}, "a scores 7.00", "if scores always stay within 0 to 7."),
    ],
)
def test_each_kind_of_result_is_said_plainly(scores, opening, ending):
    text = said(**{"none": LOST, "full": WON} | scores)
    assert text.startswith(opening) and text.endswith(ending), text


def test_no_verdict_disagrees_with_the_interval_as_it_is_printed():
    rng, verdicts = random.Random(0), set()
    for _ in range(25):
        size = rng.randrange(2, 30)
        shares = {name: rng.random() for name in ("none", "full", "a", "b")}
        results = results_of(
            **{n: [float(rng.random() < p) for _ in range(size)] for n, p in shares.items()}
        )
        opening, scores, *others = bench_report(results)
        for section in (scores, *(each for each in others if "gain_ci" in each.keys)):
            place = section.keys.index("gain_ci")
            for interval, verdict in (row[place : place + 2] for row in section.rows):
                if interval != "-":
                    low, high = map(float, interval.split(" to "))
                    assert (verdict == "yes") == (low > 0 or high < 0)
        best = next(row for row in scores.records if row["strategy"] in "ab")
        verdicts.add(best["established"])
        assert ("is established on" in opening.notes[0]) == best["established"]
        assert [r["score"] for r in scores.records] == sorted(
            (r["score"] for r in results["rows"]), reverse=True
        )
    assert verdicts == {True, False}
    assert [signed(each) for each in (0.003, -0.0004, -1e-17)] == ["+0.003", "-0.0004", "+0.00"]


def test_a_sweep_opens_with_an_answer_for_each_budget_and_explains_each_term_once(memgym, tmp_path):
    flags = "--env worlds:echo --strategy notes --episodes 2 --budget 1200,9000 --workers 1"
    printed = memgym("bench", *flags.split(), "--scorer", "lite", "--sample", 0, "--out", "run")
    results = json.loads((tmp_path / "run/results.json").read_text())
    small, large, reasoner = results["answer"].splitlines()
    assert small.startswith("Echo at budget 1,200: notes scores 1.00")
    assert large.startswith("Echo at budget 9,000: Memory shows no effect")
    assert "not established" in small and "the reader" in reasoner
    shown = printed[printed.index("The answer") :]
    assert shown.splitlines()[1] == small and len(shown.splitlines()) < 24
    report = (tmp_path / "run/results.md").read_text()
    assert report.startswith(f"## The answer\n\n{small}")
    for term in ("none", "full", "gain", "95% interval", "P(SAFE)", "write failure", "in view"):
        assert report.count(f"- **{term}**: ") == 1, term


def test_a_track_whose_scores_have_no_limit_gets_no_interval(tmp_path):
    class Endless(Echo):
        score_range = (0, math.inf)

    memgym_envs.register("Test/Unlimited-v0", Endless, reasoner="worlds:EchoReader", budget=1200)
    results = memgym_envs.compare("Test/Unlimited-v0", [], 2, tmp_path, noise=False, scorer="lite")
    assert (results["rows"][1]["gain"], results["rows"][1]["gain_ci"]) == (1, None)
    assert "scores with no limits give no interval" in results["answer"]
    assert "Infinity" not in (tmp_path / "results.json").read_text()


def test_a_replays_intervals_count_tasks_and_not_values_or_trials():
    def rows(tasks, trials, values):
        episodes = [
            {"env": "E", "strategy": name, "task_id": str(n % tasks), "number": n}
            | {"evidence_used": values, "lost": [{}] * lost}
            for name, lost in (("none", values), ("mine", 0))
            for n in range(tasks * trials)
        ]
        listed = [{"env": "E", "strategy": name} for name in ("none", "mine")]
        return with_intervals({"rows": listed, "episodes": episodes})["rows"]

    assert rows(3, 1, 1) == rows(3, 20, 500)
    few, many = rows(3, 20, 500)[1], rows(12, 1, 1)[1]
    assert (few["gain"], few["established"], many["established"]) == (1, False, True)
    assert few["in_sight_ci"] == pytest.approx([0.025 ** (1 / 3), 1], abs=1e-6)
    assert "is established on 12 tasks" in answer([r | {"score": 0} for r in rows(12, 1, 1)])


@pytest.mark.parametrize(("tasks", "verdict"), [(4, "is not established"), (8, "is established")])
def test_a_revision_that_the_gate_keeps_is_established_only_by_the_test(tasks, verdict):
    old, new = (
        [
            {"task_id": str(n), "seed": 0, "score": score, "end_reason": "done", "failures": None}
            | {"figures": {"tokens_per_step": 500 + n}}
            for n in range(tasks)
        ]
        for score in (0, 1)
    )
    assert gate.judge(new, old, ())[0]
    first, best = (gate.summary(*each, ["tokens_per_step"]) for each in ((old, None), (new, old)))
    assert best["tokens_per_step"]["change_ci"] is None  # it has no upper limit
    rows = {"version-0": first | {"reasoner": "reader"}, "version-1": best}
    rounds = [{"round": 0, "verdict": "start", "parent": None, "selection": first}]
    stored = {"settings": {"env": "E"}, "figures": ["tokens_per_step"], "best": 1, "rounds": rounds}
    text = markdown(ledger.report(stored | {"test": {"rows": rows, "looks": 1}}))
    assert text.startswith("## The answer\n\nversion-1 scores 1.00") and verdict in text
