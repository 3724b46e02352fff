"""Where AMemGym's users come from: the generator, a model, or a file."""

import json
import re

import gymnasium as gym
import pytest
from servers import Scripted
from worlds import as_people_save, play_task

from memgym_envs.agents.amemgym import AMemGymReader
from memgym_envs.models import ModelError
from memgym_envs.tracks.amemgym.dataset import Authoring, make_users
from memgym_envs.tracks.amemgym.generate import Shape
from memgym_envs.tracks.amemgym.language import language
from memgym_envs.tracks.amemgym.seeded import generated
from memgym_envs.tracks.amemgym.users import load_users
from memgym_envs.utils.json_files import FormatError

ENV = "MemGym/AMemGym-v0"
SCHEMA = {"home_type": ["flat", "house", "boat"], "work_shift": ["days", "nights", "mixed"]}


def period(home, query, **exposed):
    session = {"event": None, "exposed_states": exposed, "query": query, "messages": []}
    return {
        "period_start": None,
        "state": {"home_type": home, "work_shift": "nights"},
        "sessions": [session | {"session_time": "2020-09-30 20:00:00"}],
    }


# In the layout of the released data.json.
RELEASED = {
    "id": "u1",
    "user_profile": {"name": "Sam"},
    "state_schema": SCHEMA,
    "periods": [
        period("flat", "I work nights and rent a flat.", home_type="flat", work_shift="nights"),
        period("boat", "I have moved onto a boat.", home_type="boat"),
    ],
    "qas": [
        {
            "query": "How can I sleep better?",
            "required_info": ["home_type", "work_shift"],
            "answer_choices": [
                {"state": [home, "nights"], "answer": f"Darken the {home}.", "type": "experience"}
                for home in SCHEMA["home_type"]
            ],
        }
    ],
}


def users(split, count=20):
    return [generated(f"amemgym-{split}-{number}", Shape()) for number in range(count)]


def clauses(people):
    sessions = (each for user in people for period in user.periods for each in period.sessions)
    return [text.lower() for session in sessions for text in session.evidence.values()]


def test_generated_users_vary_and_some_phrasings_are_held_out():
    train, test = clauses(users("train")), clauses(users("test"))
    assert len({name for user in users("train") for name in user.state_schema}) >= 36
    assert len(set(train)) > 300
    values = [each for values in language().variables.values() for each in values.values()]
    held_out = {value.implied[-1].lower() for value in values}
    assert held_out & set(test)
    assert not held_out & set(train)
    implied = {clause.lower() for value in values for clause in value.implied}
    assert 0.6 < sum(clause in implied for clause in train) / len(train) < 0.8


def test_each_change_comes_with_an_event_and_each_state_with_one_answer():
    for user in users("train", 5):
        for period in user.periods[1:]:
            told = {k: v for each in period.sessions for k, v in each.exposed_states.items()}
            assert told == {name: update["new"] for name, update in period.updates.items()}
            assert 3 <= len(told) <= 5
            assert all(session.event for session in period.sessions)
        for question in user.qas:
            assert len({c.answer for c in question.answer_choices}) == len(question.answer_choices)


def test_the_released_layout_plays_however_it_was_saved(tmp_path):
    shouted = {name.upper(): value for name, value in RELEASED.items()}
    for file in as_people_save([shouted], tmp_path):
        with gym.make(ENV, tasks=file) as env:
            assert play_task(env, AMemGymReader(), "u1")["score"] == 1


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('["boat", "nights"]', '["boat", "days"]', "no option for period 1.*nights"),
        ('["house", "nights"]', '["flat", "nights"]', "two options"),
        ('"boat", "work_shift"', '"tent", "work_shift"', "not one of"),
        ('["home_type", "work', '["home", "work', "state_schema lacks"),
        ('"id"', '"format": "memgym-amemgym-user", "version": 2, "id"', "Upgrade"),
    ],
)
def test_a_bad_user_names_its_fault(tmp_path, old, new, complaint):
    (file := tmp_path / "data.json").write_text(json.dumps([RELEASED]).replace(old, new))
    with pytest.raises(FormatError, match=complaint):
        load_users(file)


def test_written_users_are_the_generators(tmp_path):
    make_users("test", 2, tmp_path / "users.jsonl", Shape())
    assert list(load_users(tmp_path / "users.jsonl").values()) == users("test", 2)


def author(asked):
    """Writes and checks each part. Its first draft of an opener gives nothing away."""
    values = "|".join(value for each in SCHEMA.values() for value in each)
    if "Which case was it written for" in asked:
        case = re.search(r"advice was: For (.*)\.", asked)[1]
        return re.search(rf"(\d+)\. {case}\n", asked)[1]
    if "[Quiz]" in asked:
        said = re.findall(values, asked.partition("[Quiz]")[0])
        return "\n".join(f"{name}: {x}" for name in SCHEMA for x in said if x in SCHEMA[name])
    if "could not work out" in asked:
        return json.dumps({"text": f"About my {' and '.join(author.meant)}: any tips?"})
    if "Write a message" in asked:
        author.meant = re.findall(values, re.search(r"naming them:\n(.*)", asked)[1])
        return '{"text": "Hello."}'
    if case := re.search(r"for the case that (.*?)\. ", asked):
        return json.dumps({"text": f"For {case[1]}."})
    changes = dict(
        list({"home_type": "boat", "work_shift": "days"}.items())[: 1 + ("Give 2" in asked)]
    )
    merged = [{"name": name, "values": x, "replaces": [name]} for name, x in SCHEMA.items()]
    parts = {"name": "Sam", "summary": "A nurse.", "variables": merged}
    parts |= {"questions": [{"query": "How can I sleep?", "variables": SCHEMA}]}
    parts |= {"state": {"home_type": "flat", "work_shift": "nights"}}
    return json.dumps(parts | {"events": [{"text": "They moved.", "changes": changes}]})


TINY = Shape(periods=1, questions=1, changes=1)


def test_a_model_writes_users_rewrites_what_fails_a_check_and_resumes(tmp_path):
    out, whole = tmp_path / "users.json", Scripted(author)
    make_users("train", 2, tmp_path / "whole.json", TINY, Authoring(whole))
    failing = Scripted(lambda a: ModelError("Down.") if len(failing.asked) > 30 else author(a))
    with pytest.raises(ModelError):
        make_users("train", 2, out, TINY, Authoring(failing))
    report = make_users("train", 2, out, TINY, Authoring(resumed := Scripted(author)))
    assert len(resumed.asked) < len(whole.asked)
    assert out.read_text() == (tmp_path / "whole.json").read_text()
    assert (list(report["rewritten"]), report["rejected"]) == (["opener"], [])
    assert "boat" in load_users(out)["amemgym-train-0"].periods[1].sessions[0].query


def test_a_user_who_fails_a_check_is_reported_and_not_written(tmp_path):
    careless = Scripted(lambda asked: "9" if "Which case" in asked else author(asked))
    report = make_users("train", 1, tmp_path / "users.json", TINY, Authoring(careless, rewrites=1))
    assert [each["part"] for each in report["rejected"]] == ["answer", "answer"]
    assert not (tmp_path / "users.json").exists()
