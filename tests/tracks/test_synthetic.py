"""Playing DR and CodeQA."""

import itertools
import re

import gymnasium as gym
import pytest

import memgym_envs
from memgym_envs.agents.reader import Reader
from memgym_envs.harness.bench.compare import compare
from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.codeqa.track import CodeQaTrack
from memgym_envs.tracks.dr.track import DrTrack
from memgym_envs.tracks.synthetic.track import MAX_PAUSES
from memgym_envs.wrappers import ManagedMemory

DR, CODEQA = "MemGym/DR-v0", "MemGym/CodeQA-v0"
both_ids = pytest.mark.parametrize("env_id", [DR, CODEQA])
both_tracks = pytest.mark.parametrize("kind", [DrTrack, CodeQaTrack])


def started(kind, number=0, **options):
    track = kind("test", **{"difficulty": "easy"} | options)
    track.start(track.task_ids[number], 0)
    return track


def right_command(step):
    return f"{step.command} {step.question.answer if step.question else step.query}"


def at_second_search():
    track = started(DrTrack)
    steps = track.instance.steps()
    second = next(n for n, step in enumerate(steps) if n and step.query)
    for step in steps[:second]:
        track.act(right_command(step))
    return track, steps[second].query


def read_through(env, seed=0, memory=lambda obs: []):
    reader, (obs, info), score = Reader(env.unwrapped.track), env.reset(seed=seed), 0
    while not info["end_reason"]:
        obs, reward, *_, info = env.step({"task": reader(obs), "memory": memory(obs)})
        score += reward
    return score, info["end_reason"]


@both_tracks
@pytest.mark.parametrize("length", [10_000, 100_000])
def test_the_whole_length_is_delivered(kind, length):
    track = started(kind, length=length, difficulty="hard")
    outcomes = [track.act(right_command(step)) for step in track.instance.steps()]
    assert sum(estimate_tokens(each.text) for each in outcomes) == pytest.approx(length, rel=0.05)
    assert sum(each.reward for each in outcomes) == 1
    assert [each.end_reason for each in outcomes] == [None] * (len(outcomes) - 1) + ["solved"]


@both_tracks
def test_facts_are_declared_from_their_delivery_to_their_use(kind):
    track, shown, declared = started(kind, hops=4, chains=2), [], {}
    track.act("think this wastes one action")
    for action, step in enumerate(track.instance.steps(), 2):
        for fact in track.facts():
            declared.setdefault(fact.id, []).append((action, fact.needed_at))
            assert fact.visible_in("\n".join(shown))
        shown.append(track.act(right_command(step)).text)
    assert not track.facts()
    for fact in (fact for question in track.instance.questions for fact in question.facts):
        assert fact.text in shown[fact.delivered_at - 1]
        assert len(declared[fact.id]) == fact.retention_span
        assert declared[fact.id][-1] == (fact.needed_at + 1, fact.needed_at + 1)


def test_pages_cannot_be_reopened_or_skipped():
    track = started(DrTrack)
    steps = track.instance.steps()
    track.act(right_command(steps[0]))
    assert track.act("Open: 1").text == steps[1].text
    for command in ("open 1", "open 3", right_command(steps[0]), right_command(steps[-1])):
        outcome = track.act(command)
        assert outcome.end_reason is None
        assert not any(step.page and step.page in outcome.text for step in steps)
    assert track.act("next").text == steps[2].text


def test_a_search_needs_the_name_from_the_hop_before():
    track, name = at_second_search()
    assert name not in track.instance.statement
    names = track.generator.language.names.finditer(track.instance.turns[0].pages[0])
    first = track.instance.turns[0].query
    rival = next(found[0] for found in names if found[0] not in (name, first))
    before = track.snapshot()
    assert "[Pause 1" in track.act(f"search {name} or {rival}".lower()).text
    assert "[Pause 2" in track.act(f"search {first}").text
    assert f"pages for {name}" in track.act(f"search {name.upper()}'s link to {first}?").text
    track.restore(track.instance.id, 0, before)
    assert track.act(f"search {rival}").end_reason == "wrong_answer"


@both_tracks
def test_an_agent_that_makes_no_progress_is_stopped(kind):
    track = started(kind)
    endings = [track.act("ls").end_reason for _ in range(MAX_PAUSES + 1)]
    assert endings == [None] * MAX_PAUSES + ["stalled"]


def test_codeqa_pays_for_each_question_and_keeps_the_facts_of_a_missed_one():
    track = started(CodeQaTrack, questions=3)
    *reading, _, second, third = track.instance.steps()
    for step in reading:
        assert track.instance.questions[1].text not in track.act(right_command(step)).text
    assert track.act("answer no idea").reward == 0
    assert track.act(right_command(second)).reward == pytest.approx(1 / 3)
    assert {fact.id[:2] for fact in track.facts()} == {"q1", "q3"}
    assert track.act(right_command(third)).end_reason == "wrong_answer"


@both_ids
@pytest.mark.parametrize(
    "shape", [{"difficulty": "medium"}, {"hops": 8, "chains": 4, "difficulty": "hard"}]
)
def test_the_reader_needs_memory_and_nothing_else(env_id, shape):
    options = {"split": "test", "length": "10K", **shape}
    with gym.make(env_id, budget=100_000, **options) as full, gym.make(env_id, **options) as none:
        assert [read_through(full, seed) for seed in range(3)] == [(1, "solved")] * 3
        assert sum(read_through(none, seed)[0] for seed in range(3)) <= 0.3


@both_ids
def test_the_reader_works_from_recalled_sentences_alone(env_id):
    with gym.make(env_id, difficulty="easy") as env:
        steps = itertools.count(1)

        def recall_the_facts(obs):
            facts = (fact for each in env.unwrapped.track.instance.questions for fact in each.facts)
            return [
                {"op": "condense", "first": 1, "last": next(steps) - 1},
                {"op": "recall", "text": "\n".join(f"[step 123] {fact.text}" for fact in facts)},
            ]

        assert read_through(env, memory=recall_the_facts) == (1, "solved")


def test_the_reader_never_stalls_for_want_of_the_prompt():
    with ManagedMemory(gym.make(CODEQA, difficulty="easy"), "window(steps=1)") as env:
        assert read_through(env)[1] == "wrong_answer"


def test_bench_attributes_failures(tmp_path):
    results = compare([DR], ["bm25(top=1)"], 4, tmp_path, {"difficulty": "hard", "length": "10K"})
    rows = {row["strategy"]: row for row in results["rows"]}
    assert (rows["full"]["score"], rows["none"]["write_failure"]) == (1, 1)
    assert rows["bm25(top=1)"]["read_failure"] == 1 - rows["bm25(top=1)"]["score"] > 0


def test_a_fork_needs_no_replay():
    with gym.make(DR, difficulty="easy") as env, gym.make(DR, difficulty="easy") as other:
        env.reset(seed=0)
        env.step({"task": right_command(env.unwrapped.track.instance.steps()[0])})
        memgym_envs.restore(other, memgym_envs.snapshot(env))
        ours, theirs = (each.step({"task": "open"})[0]["messages"] for each in (env, other))
        assert ours == theirs


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"hops": 9}, "hops=9: Input should be less than or equal to 8"),
        ({"length": "2M"}, "length='2M'"),
        ({"length": "long"}, "length='long'"),
        ({"distractors": 1}, "distractors=1"),
        ({"difficulty": "brutal"}, "Use starter, easy, medium, standard, hard"),
        ({"split": "dev"}, "Use train, test or all"),
        ({"span": 20, "max_span": 5}, "max_span=5 is under span=20"),
        ({"span": 500}, "Use a length of at least"),
        ({"lenght": 1}, "unexpected argument 'lenght'"),
        ({"tasks": "tasks.jsonl", "hops": 3}, "hops shapes generated tasks"),
        ({"task_count": 0}, "task_count must be"),
    ],
)
@both_ids
def test_a_bad_argument_is_named(env_id, options, complaint):
    with pytest.raises((ValueError, TypeError), match=re.escape(complaint)):
        gym.make(env_id, **options).reset(seed=0)
