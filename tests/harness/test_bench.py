import csv
import itertools
import json
import re

import gymnasium as gym
import pytest
from scipy import stats
from servers import Scripted, completion, echo_player, failure
from worlds import Echo, EchoReader, prompt

import memgym_envs
from memgym_envs import Fact, Outcome, compare, models
from memgym_envs.agents.notes import Finding
from memgym_envs.agents.reader import Reader
from memgym_envs.harness import runs
from memgym_envs.harness.bench.scores import comparisons, pass_k, summarise
from memgym_envs.harness.episodes import play
from memgym_envs.harness.metrics.failure_attribution import failure_of
from memgym_envs.memory_spaces.strategies import Passive, Pipeline, Summary, Window
from memgym_envs.models import ModelError
from memgym_envs.utils.stats import t_quantile
from memgym_envs.viewer.page import write_report
from memgym_envs.wrappers import ManagedMemory

ECHO = "Test/Echo-v0"


def episodes(**scores):
    return [
        {
            "env": "E",
            "reasoner": "r",
            "steps": 1,
            "tokens": 1,
            "p_safe": [],
            "seed": 0,
            "strategy": strategy,
            "task_id": str(task),
            "score": score or 0.0,
            "end_reason": "sandbox_error" if score is None else "solved",
        }
        for strategy, values in scores.items()
        for task, score in enumerate(values)
    ]


def test_gains_are_paired_and_scaled_between_none_and_full():
    base = [0.0, 0.5] * 10
    none, _, mine = summarise(
        episodes(none=base, full=[s + 0.5 for s in base], mine=[s + 0.125 for s in base])
    )
    assert (none["gain"], none["score"]) == (0, 0.25)
    assert (mine["gain"], mine["memory_score"], none["gain_ci"]) == (0.125, 0.25, [0, 0])
    unseen = 1 - 0.025 ** (1 / 20)  # this share of tasks could be anything, and all be missed
    assert mine["gain_ci"] == pytest.approx([0.125 - 1.125 * unseen, 0.125 + 0.875 * unseen], 1e-5)


def test_there_is_no_memory_score_where_memory_does_not_bind():
    _, full = summarise(episodes(none=[0, 1, 1, 1], full=[1, 1, 1, 1]))
    assert (full["gain"], full["memory_binds"], full["memory_score"]) == (0.25, False, None)


def test_lost_episodes_are_counted_apart():
    _, full = summarise(episodes(none=[0, 0, 1], full=[1, 1, None]))
    assert (full["score"], full["gain"], full["episodes"], full["lost_episodes"]) == (1, 1, 2, 1)


def test_a_killed_run_resumes_and_workers_do_not_change_the_result(tmp_path, monkeypatch):
    def bench(folder, **options):
        return compare(
            ["Test/Echo-v0"], ["notes"], 4, tmp_path / folder, {"budget": 1600}, **options
        )

    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    expected = bench("whole", workers=3)
    assert {row["strategy"]: row["score"] for row in expected["rows"]} == {
        "none": 0,
        "full": 1,
        "notes": 1,
    }
    played, real = [], runs.play_episode
    monkeypatch.setattr(
        runs, "play_episode", lambda job, **rest: played.append(job) or real(job, **rest)
    )
    with pytest.raises(KeyboardInterrupt):
        bench("killed", workers=1, progress=interrupt)
    assert bench("killed") == expected == json.loads((tmp_path / "killed/results.json").read_text())
    assert len(played) == len(set(played)) == 16


def test_without_a_scorer_the_scores_are_the_same_and_nothing_is_made_up(tmp_path):
    scored, plain = (
        compare(ECHO, ["summary"], 3, tmp_path / name, scorer=name, sample=1)
        for name in ("lite", "none")
    )
    assert scored["answer"] == plain["answer"] and scored["comparisons"] == plain["comparisons"]
    assert scored["rows"][0]["events"] > 0
    for row, own in zip(*(run["rows"] + run["noise"] for run in (plain, scored)), strict=True):
        assert (row["events"], row["p_safe"], row["in_view"]) == (own["events"], None, None)
    assert "P(SAFE)" not in (tmp_path / "none/results.md").read_text()
    assert write_report(tmp_path / "none").exists()


def test_any_two_strategies_have_an_interval():
    scores = {"none": [0, 0, 0, 0], "full": [1, 1, 1, 1], "a": [0, 1, 0, 0], "b": [1, 1, 0, 1]}
    pairs = {(each["strategy"], each["baseline"]): each for each in comparisons(episodes(**scores))}
    assert len(pairs) == 6
    assert pairs["b", "a"]["gain"] == 0.5
    assert pairs["b", "a"]["gain_ci"][0] < 0 < pairs["b", "a"]["gain_ci"][1] <= 1


@pytest.mark.parametrize("degrees", [1, 2, 9, 500])
def test_students_t(degrees):
    assert t_quantile(0.975, degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-3)


def test_failures_are_told_apart_by_where_the_facts_are():
    facts = [Fact("a", ("red",), ""), Fact("b", ("blue",), "")]
    places = [("red blue", ""), ("red", "blue"), ("", "blue")]
    kinds = [failure_of(facts, shown, kept) for shown, kept in places]
    assert kinds == ["use_failure", "read_failure", "write_failure"]


def test_a_sweep_with_trials_and_instances(tmp_path):
    strategies = {"short": Window(2), "notes": "notes"}
    results = compare(ECHO, strategies, 2, tmp_path, budgets=[1200, 9000], trials=2)
    rows = {(row["budget"], row["strategy"]): row for row in results["rows"]}
    assert [rows[budget, "none"]["score"] for budget in (1200, 9000)] == [0, 1]
    assert [rows[9000, name]["write_failure"] for name in ("short", "notes")] == [1, 0]
    assert {row["episodes"] for row in rows.values()} == {4}
    assert sum(each["strategy"] == "full" for each in results["episodes"]) == 4
    assert len({each["task_id"] for each in results["episodes"]}) == 2
    assert results["versions"]["gymnasium"]
    table = list(csv.DictReader((tmp_path / "results.csv").open()))
    assert (len(table), table[-1]["strategy"], table[1]["gain_ci_high"]) == (
        10,
        "none again",
        "1.0",
    )
    assert "| notes | short | +1.00 |" in (tmp_path / "results.md").read_text()


def test_other_settings_are_refused_until_a_restart(tmp_path):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(
            ECHO,
            [Pipeline(Window(2))],
            2,
            tmp_path,
            {"budget": 1200},
            workers=1,
            progress=interrupt,
        )
    with pytest.raises(ValueError, match=r"options was .*1200.* and is .*1300.*--restart"):
        compare(ECHO, [Pipeline(Window(2))], 2, tmp_path, {"budget": 1300})
    with pytest.raises(ValueError, match="fingerprints was"):
        compare(ECHO, [Pipeline(Window(3))], 2, tmp_path, {"budget": 1200})
    assert (
        compare(ECHO, [], 2, tmp_path, {"budget": 1300}, restart=True)["rows"][0]["budget"] == 1300
    )


def test_a_journal_of_the_first_release_still_resumes():
    assert (
        runs.EpisodeJob("E", "none", "t", 3).key
        == "Job(env='E', strategy='none', task_id='t', seed=3)"
    )


def without_sharing(results):
    return [each | {"shared_steps": 0, "usage": {}} for each in results["episodes"]]


@pytest.mark.parametrize("env", [ECHO, "MemGym/SWE-v0"])
def test_forking_changes_no_result(env, tmp_path, shop_tasks):
    options = {"budget": 1200}
    if env != ECHO:
        options = {
            "budget": 2600,
            "tasks": shop_tasks,
            "split": "all",
            "max_steps": 12,
            "tickets": 2,
        }
    forked, whole = (
        compare(
            env,
            ["window(steps=2)", "summary"],
            2,
            tmp_path / str(fork),
            options,
            fork=fork,
            noise=False,
        )
        for fork in (True, False)
    )
    assert without_sharing(forked) == whole["episodes"]
    window = forked["rows"][2]
    assert window["shared_steps"] == 3 < window["steps"]


@pytest.mark.filterwarnings("ignore:m counts under half")
def test_a_model_plays_and_writes_and_a_second_run_is_free(tmp_path, server):
    server.answer = echo_player

    def bench(**options):
        model = f"m@{server.url}"
        return compare(
            ECHO, ["summary", "self"], 2, tmp_path, {"budget": 1500}, model=model, **options
        )

    results = bench(workers=4)
    none, full, summary, own = results["rows"]
    assert [row["score"] for row in results["rows"]] == [0, 1, 1, 0]
    assert (summary["reasoner"], summary["writer"], own["shared_steps"]) == ("m", "m", 0)
    assert summary["cost"] == summary["tokens"] + summary["writer_tokens"] > summary["tokens"]
    assert full["usage"]["reasoner"]["calls"] == 30
    assert none["usage"]["reasoner"]["calls"] == 30 - 2 * none["shared_steps"] < 20
    assert len(server.bodies) == sum(role["calls"] for role in results["usage"].values())
    server.bodies.clear()
    assert (bench(workers=1), server.bodies) == (results, [])


def test_the_second_run_of_a_strategy_has_samples_of_its_own(tmp_path, server):
    def gambler(body):
        status, data = echo_player(body)
        wrong = body["seed"] % 2 and "answer" in str(data)
        return status, json.dumps(data).replace("answer ZX", "answer XX") if wrong else data

    server.answer = gambler
    with pytest.warns(UserWarning):
        results = compare(
            ECHO, [], 8, tmp_path, {"budget": 9000}, model=f"m@{server.url}", fork=False
        )
    first, second = (
        [e["score"] for e in results["episodes"] if (e["strategy"], e["again"]) == ("none", again)]
        for again in (False, True)
    )
    assert first != second
    assert results["rows"][0]["use_failure"] == 1 - results["rows"][0]["score"] > 0


def test_a_cap_stops_the_run_and_lost_episodes_are_played_again(tmp_path, server):
    def bench(cap=None):
        model = models.load(f"m@{server.url}", retries=0, cap=cap, max_tokens=10)
        options = {"max_steps": 2}
        return compare(
            ECHO, [], 2, tmp_path, options, model=model, workers=1, noise=False, fork=False
        )

    server.answer = echo_player
    with pytest.raises(models.ModelUnavailable, match="cap"):
        bench(cap=100)
    server.queued = [failure(500, "crashed")]
    assert sum(row["lost_episodes"] for row in bench()["rows"]) == 1
    assert "crashed" in (tmp_path / "results.md").read_text()
    server.bodies.clear()
    assert sum(row["lost_episodes"] for row in bench()["rows"]) == 0
    assert len(server.bodies) == 2


def test_a_users_own_model_object_is_counted(tmp_path):
    results = compare(ECHO, [], 1, tmp_path, model=Scripted("```action\nanswer no\n```"))
    assert results["usage"]["reasoner"]["calls"] == 1


class Asker(Passive):
    def __init__(self, model):
        self.model = model

    def manage(self, view):
        self.model.chat([{"role": "user", "content": "Anything to keep?"}])
        return [{"op": "condense", "start": 1}]


def test_what_any_strategy_asks_or_gets_refused_is_reported(tmp_path):
    strategies = [Asker, Summary(model=Scripted("so far"))]
    rows = compare(ECHO, strategies, 1, tmp_path, {"budget": 1200}, writer=Scripted("no"))["rows"]
    asker, summary = rows[2:]
    assert (asker["writer"], asker["writer_tokens"], asker["refused"]) == ("scripted", 15 * 15, 15)
    assert summary["writer_tokens"] == 15 * summary["events"] > 0
    assert "refused. The first: first is missing" in (tmp_path / "results.md").read_text()


def test_each_missed_question_is_attributed_as_memory_stood_when_it_was_asked():
    def result(strategy, wrong, **options):
        env = ManagedMemory(gym.make("MemGym/CodeQA-v0", difficulty="easy", **options), strategy)
        reader, answers = Reader(env.unwrapped.track), itertools.count()

        def careless(obs):
            command = reader(obs)
            return (
                "answer no" if command.startswith("answer") and next(answers) in wrong else command
            )

        played = play(env, careless, *env.reset(seed=0))
        return played["score"], *played["failures"].values()

    assert result("none", {0, 3}, budget=10**6) == (0.5, 0, 0, 0.5)
    assert result("none", {1}, budget=10**6) == (0.75, 0, 0, 0.25)
    assert result("none", ()) == (0, 1, 0, 0)
    assert result("bm25(share=0.01)", ()) == (0, 0, 1, 0)


def test_pass_k_is_the_chance_that_k_runs_all_pass():
    runs = {"a": [1, 1, 1, 1], "b": [1, 1, 0.5, 0]}
    episodes = [{"task_id": task, "score": score} for task in runs for score in runs[task]]
    assert pass_k(episodes) == pytest.approx([3 / 4, (1 + 1 / 6) / 2, 1 / 2, 1 / 2])


class Hosted(Echo):
    """Its host, a model, greets the agent and answers its first command."""

    def __init__(self, split, host):
        super().__init__(split)
        self.roles = {"user": host}

    def start(self, task_id, seed):
        self.greeting = self.model("user").chat([{"role": "user", "content": "hello"}]).text
        return super().start(task_id, seed)

    def act(self, command):
        return Outcome(
            self.model("user").chat([{"role": "user", "content": command}]).text, 1, "ok"
        )

    def figures(self):
        return {"greeting": self.greeting, "by_period": [1, None, 0], "unknown": None}


@pytest.fixture
def hosted():
    memgym_envs.register("Test/Hosted-v0", Hosted, reasoner="worlds:EchoReader")
    return "Test/Hosted-v0"


def test_every_strategy_meets_the_same_samples_of_a_tracks_model(hosted, server, tmp_path):
    server.answer = lambda body: completion(f"sample {body['seed']}")
    options = {"host": f"host@{server.url}"}
    results = compare(hosted, ["window"], 1, tmp_path, options, trials=2, noise=False, workers=1)
    none, full, window = (row["figures"] for row in results["rows"])
    assert len(none["greeting"]) == 2
    assert none["greeting"] == full["greeting"] == window["greeting"]
    assert (none["by_period"], none["unknown"]) == ([1, None, 0], None)
    assert (len(server.bodies), results["usage"]["user"]["calls"]) == (4, 12)
    report = (tmp_path / "results.md").read_text()
    assert "| pass^2 | 1.00 | 1.00 | 1.00 |" in report
    assert "Greeting: sample" in report


@pytest.mark.parametrize("fails_at", ["hello", "look"])
def test_a_tracks_failed_model_loses_the_episode(hosted, fails_at, tmp_path):
    host = Scripted(lambda asked: ModelError("Down.") if asked == fails_at else "Hi.")
    with pytest.raises(RuntimeError, match=r"All 2 episodes were lost.*Down\."):
        compare(hosted, [], 1, tmp_path, {"host": host}, noise=False)


class CodeFinder(EchoReader):
    def findings(self, obs):
        return [Finding("code", code) for code in set(re.findall(r"ZX\d+Q", prompt(obs)))]

    def queries(self, obs):
        return ["code"] if "[step 14]" in prompt(obs) else []


def test_the_embedded_reasoner_restates_or_takes_notes_and_is_named(tmp_path):
    memgym_envs.register("Test/Found-v0", Echo, reasoner=CodeFinder, budget=1600)

    def played(restate):
        out = tmp_path / str(restate)
        rows = compare("Test/Found-v0", ["self"], 1, out, restate=restate, noise=False)["rows"]
        return [(row["reasoner"], row["score"]) for row in rows if row["strategy"] != "full"]

    assert played(False) == [("reader", 0), ("note-taking reader", 1)]
    assert played(True) == [("restating reader", 1), ("note-taking reader", 1)]
    assert played(2)[0] == ("restating reader", 0)  # the code does not fit in two tokens
    report = (tmp_path / "True/results.md").read_text()
    assert "reasoner=restating reader" in report
    assert "The note-taking reader played the row self." in report
    with pytest.raises(ValueError, match="restate was 0 and is 1000"):
        compare("Test/Found-v0", ["self"], 1, tmp_path / "False", restate=True, noise=False)
    with pytest.raises(ValueError, match=r"Test/Echo-v0 has no findings"):
        compare(ECHO, [], 1, tmp_path / "no", restate=True)
    with pytest.raises(ValueError, match="Leave out it or --model"):
        compare(ECHO, [], 1, tmp_path / "no", restate=True, model="m")


@pytest.mark.parametrize(("limit", "is_over"), [(100, True), (9000, False)])
def test_an_index_stands_beside_the_memory_budget(tmp_path, limit, is_over):
    options = {"budget": 1200, "memory_budget": limit}
    row = compare(ECHO, ["bm25"], 1, tmp_path, options, noise=False)["rows"][2]
    assert (row["memory_budget"], row["index_tokens"] > limit) == (limit, is_over)
    report = (tmp_path / "results.md").read_text()
    assert f"| {row['index_tokens']:,.0f} | {limit:,} |" in report
    assert ("The index of bm25 holds" in report) == is_over
