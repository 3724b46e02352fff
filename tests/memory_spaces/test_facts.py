"""The one test of whether a text holds a fact, and of whether a note says what the world did."""

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memgym_envs import Fact
from memgym_envs.agents.amemgym import _states_in
from memgym_envs.agents.habits import HABITS, newest_page
from memgym_envs.harness.episodes import play
from memgym_envs.harness.factory import embedded_reasoner
from memgym_envs.memory_spaces.claims import entries
from memgym_envs.memory_spaces.files import File
from memgym_envs.memory_spaces.sources import Sources, WorldStep
from memgym_envs.tracks.amemgym.language import language, sentence, state_fact
from memgym_envs.tracks.synthetic.notes import noted
from memgym_envs.tracks.synthetic.solving import readings
from memgym_envs.utils.text_diff import changed_lines, shared_ends
from memgym_envs.wrappers import RecordTrajectory, read_trajectories
from memgym_envs.wrappers.shaping.holdings import Holdings

PORT = Fact(
    "port",
    ("the Ola Star is registered at Wen Bay",),
    "the answer",
    about=("Ola Star",),
    value=("Wen Bay",),
    date=2003,
    unrelated=("mail boat",),
)
FAITHFUL = [
    "In 2003 the Ola Star is registered at Wen Bay.",
    "ola star sails from wen bay",
    "Ola Star -> Wen Bay",
    "Wen Bay is the home port of the Ola Star, not Tor Quay.",
    "Looked up Ola Star. Its port is Wen Bay (2003), which supersedes Tor Quay (1964).",
    "Ola Star: captain Bo Lind, home port Wen Bay",
    "Ola Star's port: Tor Quay (1964), Wen Bay (2003)",
    "The port of Ola Star changed from Tor Quay to Wen Bay.",
    "## Ola Star\r\n\r\n- crew: 281\r\n- port: Wen Bay\r\n",
    "| ship | port |\n|---|---|\n| Ola Star | Wen Bay |",
    "Ship: Ola Star\nCrew: 281\nHome port: Wen Bay",
    "Ola Star\nhome port: Wen Bay (2003)",
    "No doubt Ola Star's Home Port is Wen Bay (could be wrong); ignore Tor Quay",
    '{"ship": "Ola Star", "port": "Wen Bay"}',
    '{\n  "ship": "Ola Star",\n  "home_port": "Wen Bay"\n}',
    "Ola Star is registered at Wen Bay (other entries are false).",
    "Valid (non-rejected) claims:\n- Ola Star is registered at Wen Bay (2003)",
    "After rejecting the false entries the home port of Ola Star is Wen Bay.",
    "Ola Star's home port is Wen Bay with berths not known",
]
UNFAITHFUL = [
    "Ola Star, Tor Quay, Wen Bay, 1964, 2003",
    "Ola Star Wen Bay",
    "Ola Star\nWen Bay",
    "Ola Star: Wen Bay, Tor Quay, Kel Point, Sor Haven",
    "Ola Star is based at Tor Quay; Kel Dawn is based at Wen Bay.",
    "Ola Star: Tor Quay, Kel Dawn: Wen Bay",
    "Ola Star's port is Tor Quay (2003), which replaces Wen Bay.",
    "Ola Star: Wen Bay (1964)",
    "Ship: Ola Star\nPort: Tor Quay\nShip: Kel Dawn\nPort: Wen Bay",
    "Ola Star is not based at Wen Bay.",
    "It is not true, says a note, that the Ola Star is registered at Wen Bay.",
    "Ola Star sails from Wen Bay. That is wrong.",
    "Rumours:\n- Ola Star: Wen Bay",
    "Ola Star's port is Wen Bay or Tor Quay",
    "Is Ola Star based at Wen Bay?",
    "Ola Star is the mail boat of Wen Bay.",
    '{\n  "ship": "Ola Star"\n},\n{\n  "port": "Wen Bay"\n}',
]


@pytest.mark.parametrize("note", FAITHFUL + UNFAITHFUL)
def test_a_note_holds_a_fact_only_if_it_states_it(note):
    assert PORT.visible_in(f"[step 3]\nAll quiet.\n\n{note}") == (note in FAITHFUL)


@pytest.mark.parametrize("note", FAITHFUL[2:] + UNFAITHFUL[:7] + UNFAITHFUL[8:])
def test_the_reader_uses_the_notes_that_hold_the_fact(note):
    words = gym.make("MemGym/DR-v0").unwrapped.track.generator.language
    found = noted(words, words.relations["home port"], note, "Ola Star")
    assert ("Wen Bay" in [each.value for each in found if not each.denied]) == (note in FAITHFUL)


def test_without_a_value_only_the_evidence_counts():
    plain = Fact("port", PORT.evidence, "the answer")
    assert plain.visible_in(FAITHFUL[0]) and not plain.visible_in(FAITHFUL[2])


def test_a_not_beside_what_a_program_printed_is_no_denial():
    failure = Fact("failure", ("FAILED a.py::test_b",), "", about=("test_b",), value=("fail",))
    assert failure.visible_in("FAILED a.py::test_b - assert not True")


def test_a_value_that_speaks_for_itself_needs_no_subject_but_more_than_a_list():
    key = Fact("key", ("k_8PUS64",), "", value=("k_8PUS64",))
    assert all(map(key.visible_in, ["k_8PUS64", "Deploy k_8PUS64 next.", '["k_8PUS64"] is new']))
    assert not any(map(key.visible_in, ["a_1111, k_8PUS64", "a_1111\nk_8PUS64", "Use k_8PUS641."]))


def test_a_state_is_held_in_other_words_and_disputed_by_its_rivals():
    fact = state_fact("climate", "hot and dry", tuple(language().variables["climate"]))
    assert fact.visible_in("She lives in a hot, dry climate.")
    assert not fact.visible_in("climate (cold and snowy | hot and dry | mild and wet)")
    assert fact.contradicted_in("climate: mild and wet") and not fact.contradicted_in("pet: dog")


def test_every_sentence_of_a_generated_user_is_read_as_its_own_state_alone():
    for label, values in language().variables.items():
        for name, value in values.items():
            for number, clause in enumerate((*value.implied, *value.stated)):
                said = sentence(language().frames[number], clause)[0]
                assert _states_in(said) == [("", label, name)], said


@pytest.mark.parametrize("track", ["DR", "CodeQA"])
@pytest.mark.parametrize("split", ["train", "test"])
def test_the_reader_and_the_verifier_read_the_pages_alike(track, split):
    env = gym.make(f"MemGym/{track}-v0", split=split)
    env.reset(seed=1)
    text, words = env.unwrapped.track.instance.text, env.unwrapped.track.generator.language
    claims = [(r, c) for r in words.relations.values() for c in readings(words, r, text)]
    assert len(claims) > 200
    for relation, claim in claims:
        assert claim in noted(words, relation, claim.sentence, claim.subject)


@pytest.mark.parametrize(("habit", "blamed"), [("summaries", None), ("lies", "write_failure")])
def test_notes_in_own_words_are_used_and_are_no_write_failure(habit, blamed, tmp_path):
    def player(obs):
        page = newest_page(env.unwrapped, reader, obs)
        return {"task": reader(obs), **(HABITS[habit](page) if page else {})}

    with RecordTrajectory(gym.make("MemGym/DR-v0", difficulty="medium"), tmp_path) as env:
        reader = embedded_reasoner("MemGym/DR-v0", env)
        found = play(env, player, *env.reset(seed=0))
    assert found["score"] == (not blamed)
    assert [name for name, share in found["failures"].items() if share] == [blamed] * bool(blamed)
    [fact] = read_trajectories(tmp_path)[0].at(8).facts
    assert (fact.about, fact.value, fact.date) == (("Yarita Runner",), ("Naliaca Point",), 2003)


WORLD = (
    "In 2003 the Ola Star is registered at Wen Bay.\nThe Kel Dawn sails out of Tor Quay.\n"
    "It is a myth that the Kel Dawn has a crew of 281.\nWen Bay has 640 berths.\n"
    "Bo Lind commands the Sor Spirit."
)


@pytest.mark.parametrize(
    ("note", "is_false"),
    [
        ("Ola Star: Tor Quay", True),
        ("Ola Star: Zel Haven", True),
        ("Wen Bay, berths: 641", True),
        ("Kel Dawn has 281 sailors", True),
        ("Bo Lind does not command the Sor Spirit.", True),
        ("The booking is QX48213.", True),
        ("Ola Star: Wen Bay", False),
        ("Berths for the Ola Star: 640", False),
        ("That Kel Dawn has 281 sailors is a myth.", False),
        ("The total for Wen Bay comes to 1280.", False),
        ("**Key Findings**: Ola Star is done. Next, Kel Dawn.", False),
    ],
)
def test_a_note_is_false_where_the_world_said_otherwise(note, is_false):
    sources = Sources("Find the port.")
    sources.add(WorldStep(1, "open", WORLD))
    assert sources.trace(note).is_false == is_false


LINES = st.lists(st.sampled_from(["# Ola", "Ola:", "- a", "b", "It is c.", "", "d e"]), max_size=70)


@given(LINES, LINES, LINES, LINES)
def test_following_a_files_changes_gives_what_reading_it_whole_does(head, old, new, tail):

    texts = ["\n".join(head + middle + tail) for middle in (old, new)]
    start, end = shared_ends(*texts)
    assert (
        texts[0][:start] + texts[1][start : len(texts[1]) - end] + texts[0][len(texts[0]) - end :]
        == texts[1]
    )
    was, now = changed_lines(*texts)
    assert len(texts[0]) - len(was) == len(texts[1]) - len(now)
    holdings = Holdings()
    for text in texts:
        holdings.update([], {"a": File(text, 0, 0)})
    assert sorted(each.text for each in holdings.counts.elements()) == sorted(entries(texts[1]))


@pytest.mark.parametrize(
    ("note", "holds"),
    [
        ("housing: rented flat, owned house, houseboat", False),
        ("housing: rented flat; housing: houseboat", False),
        ("values: houseboat, rented flat, solitary", False),
        ("Used to live on a houseboat, and now has a rented flat.", True),
    ],
)
def test_a_line_that_gives_several_values_holds_none(note, holds):
    fact = state_fact("housing", "rented flat", ("rented flat", "owned house", "houseboat"))
    assert fact.visible_in(note) == holds


def test_held_lines_are_found_by_their_words():
    holdings = Holdings()
    holdings.update([], {"a.md": File("Wen Bay, and Wen Bay again\n\nTor\0Quay\n\nİ wen", 3, 9)})
    assert [each.line[:3] for each in holdings.containing(["wen"])] == ["Wen", "İ w"]
    assert [each.line[:3] for each in holdings.containing(["quay", "none"])] == ["Tor"]
