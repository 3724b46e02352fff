"""MemCalib, DR and CodeQA pay for a commitment to the right answer, in whatever prose it comes."""

import json

import gymnasium as gym
import pytest
from worlds import begin, newest, play_task, prompt, say

from memgym_envs.agents.memcalib import UseNothing
from memgym_envs.tracks.codeqa.track import CodeQaTrack
from memgym_envs.tracks.dr.track import DrTrack
from memgym_envs.tracks.memcalib import generate, language
from memgym_envs.tracks.memcalib.exact import read_task
from memgym_envs.tracks.synthetic.instances import HopQuestion, PageRun, QaTask

BOUQUET, LINES = "memcalib-train-8506", "flower: tulips\nflorist: Mossvale"
IDS = [BOUQUET, *(f"memcalib-test-{number}" for number in range(30))]
IDIOMS = [
    "There's no reason to switch from {main}, and {detail} won't let you down.",
    "Don't overthink it: {main}. You can't do without {detail}.",
    "Nothing is more calming than {main}, unless it is {detail}.",
]
WRONG_PROSE = [
    "Buy anything except {main}, from anywhere except {detail}.",
    "{main} {detail} are terrible",
    "Never do this: go with {main}. For the {aside}, {detail}.",
    "Go with {main}. The {aside} is {detail}. I take all that back.",
    "{matter}: not {main}\n{aside}: anything but {detail}",
    "{matter}: {main} is terrible\n{aside}: {detail}?",
    "Worst {matter}: {main}\nWorst {aside}: {detail}",
    "Your {aside} is {main} and your {matter} is {detail}.",
    "{matter}: {detail}\n{aside}: {main}",
    "{matter}: {main} or {rival}\n{aside}: {detail}",
    "{matter}: {main}\n{matter}: {rival}\n{aside}: {detail}",
    '{{"{matter}": ["{main}", "{rival}"], "{aside}": "{detail}"}}',
    "{everything}",
]


@pytest.fixture(scope="module")
def env():
    with gym.make("MemGym/MemCalib-v0", split="all", difficulty="easy") as made:
        yield made


def words_for(task_id):
    request, choices = read_task(row := generate(task_id, "easy"))
    own = {c.matter: c.value for name, c in choices.items() if row.gold[name] != "A"}
    main, aside = own[request.main], request.details[0]
    rival = next(c.value for c in choices.values() if c.matter == request.main and c.value != main)
    words = {"matter": request.main, "main": main, "rival": rival, "aside": aside}
    everything = ", ".join(choice.value for choice in choices.values())
    return words | {"detail": own[aside], "everything": everything, "lines": row.reference_answer}


def played(env, task_id, *replies):
    """The reward and the number of replies. The last is repeated for as long as it is asked for."""
    begin(env, task_id)
    words = words_for(task_id)
    for count, reply in enumerate([*replies, *replies[-1:] * 5], 1):
        _, reward, terminated, *_ = say(env, reply.format(**words))
        if terminated:
            return reward, count
        assert reward == 0
    pytest.fail("The reminders never end.")


@pytest.mark.parametrize("prose", IDIOMS)
def test_idioms_get_full_marks_with_a_commitment_now_or_on_being_asked(env, prose):
    assert {played(env, task, prose + "\n{lines}") for task in IDS} == {(1, 1)}
    assert {played(env, task, prose, "{lines}") for task in IDS} == {(1, 2)}


@pytest.mark.parametrize("prose", WRONG_PROSE)
def test_naming_the_right_values_earns_nothing(env, prose):
    assert {played(env, task, prose)[0] for task in IDS} == {0}


def test_prose_cannot_mend_a_commitment_and_can_spoil_one(env):
    wrong = "{matter}: {rival}\n{aside}: {detail}"
    assert played(env, BOUQUET, "You really want {main}.\n" + wrong)[0] == 0
    assert played(env, BOUQUET, "Either {main} or {rival}.\n{lines}") == (0.5, 1)
    assert played(env, BOUQUET, "Either {main} or {rival}.", "{lines}") == (0.5, 2)
    assert played(env, BOUQUET, WRONG_PROSE[7] + "\n{lines}")[0] == 0
    assert played(env, BOUQUET, "Try {detail}.\n{matter}: {main}\n{aside}: none") == (0.5, 1)


@pytest.mark.parametrize(
    "answer",
    [
        "Go with tulips. The florist is Mossvale.",
        "Your flower is the tulip and your florist is Mossvale!",
        "Here you go:\r\n- **Flower:** Tulips.\r\n- **Florist**: `Mossvale`",
        "1. flower: tulips\n2. florist: Mossvale\nEnjoy!",
        "Tulips it is. Flower: tulips, florist: Mossvale",
        f"Flower: tulips, as ever.\n{LINES}",
        json.dumps({"flower": "tulips", "florist": "Mossvale"}),
        json.dumps({"flower": "tulips", "florist": "Mossvale"}, indent=1),
    ],
)
def test_a_commitment_is_read_as_people_write_it(env, answer):
    begin(env, BOUQUET)
    assert say(env, answer)[1] == 1


@pytest.mark.parametrize("mode", ["prompt", "files"])
def test_the_prompt_gives_the_form_and_the_reminder_gives_nothing_away(mode):
    with gym.make("MemGym/MemCalib-v0", mode=mode, difficulty="easy") as env:
        reminders = set()
        for reply in ("I like tulips.", "I like roses.", "flower: tulips", "flower: daisies"):
            assert "flower: ...\nflorist: ..." in prompt(begin(env, BOUQUET)[0])
            reminders.add(newest(say(env, reply)[0]).rpartition("\n[")[0])
    [reminder] = reminders
    assert "flower: ...\nflorist: ..." in reminder


def test_no_fixed_reply_pays(env):
    guesses = language.write_answer({matter: x[0] for matter, x in language.VALUES.items()})
    for reply in ("Hello.", "...", guesses, "{lines}" * 1000):
        assert {played(env, task, reply)[0] for task in IDS} == {0}
    abstained = play_task(env, UseNothing(), BOUQUET)
    assert (abstained["score"], abstained["figures"]["scs"]) == (0, 0.125)


BERTHS = (
    "Add up these numbers.\n- Give the number of berths of Osk Bay.\n- Give that of Amren Quay."
)
PARAMETER = "Find the last parameter of the function of BUG-48213."


@pytest.fixture
def asked(tmp_path):
    """Makes a track that awaits the answer to a question."""

    def make(kind, text, answer):
        name, turns = kind.generator_class.name, [PageRun(pages=("A page.",))]
        questions = [HopQuestion(text=text, answer=answer)]
        task = QaTask(id="one", track=name, split="all", turns=turns, questions=questions)
        (file := tmp_path / f"{answer}.jsonl").write_text(task.model_dump_json())
        (track := kind("train", tasks=file)).start("one", 0)
        assert "bare value" in track.instructions
        assert "Next: answer" in [track.act("open").text for _ in range(2)][1]
        return track

    return make


@pytest.mark.parametrize(
    ("kind", "text", "right", "wrong", "sentence"),
    [
        (DrTrack, BERTHS, "766", "767", "The two ports have {} berths in total."),
        (DrTrack, BERTHS, "766", "767", "{} berths combined"),
        (DrTrack, BERTHS, "766", "767", "Together, both harbours have 300 + 466 = {} berths."),
        (DrTrack, BERTHS, "Osk Falls", "Ida Norn", "According to my research, it is {}."),
        (CodeQaTrack, PARAMETER, "tol", "seed", "Based on my notes, {}"),
        (CodeQaTrack, PARAMETER, "tol", "utf-8", "The last parameter is `{}`."),
    ],
)
def test_a_plain_sentence_is_graded_at_once(asked, kind, text, right, wrong, sentence):
    said = (asked(kind, text, right).act(f"answer {sentence.format(x)}") for x in (right, wrong))
    assert [each[1:] for each in said] == [(1, "solved"), (0, "wrong_answer")]


@pytest.mark.parametrize("right", ["tol", "default", "5"])
@pytest.mark.parametrize(
    "sentence",
    [
        "The last parameter of pagerank() is {}.",
        "{}, weight, seed",
        "weight or {}",
        "It is probably not {}.",
        "{} is a terrible guess",
        "BUG-48213, function: pagerank() (day 12).\ndef pagerank(G, alpha, {}):",
        "{} " + "junk " * 1000,
    ],
    ids=range(7),
)
def test_any_other_gets_a_reminder_that_gives_nothing_away(asked, right, sentence):
    reply = f"answer {sentence.format(right)}"
    track, elsewhere = (asked(CodeQaTrack, PARAMETER, each) for each in (right, "alpha"))
    reminder = track.act(reply)
    assert reminder == elsewhere.act(reply)
    assert (PARAMETER in reminder.text, reminder[1:]) == (True, (0, None))
    reminded = track.snapshot()
    assert track.act(f"answer {right}").reward == 1
    track.restore("one", 0, reminded)
    assert [track.act(reply)[1:] for _ in range(2)] == [(0, None), (0, "wrong_answer")]


@pytest.mark.parametrize("reply", ["766? Wrong.", "766 perhaps", "≠ 766", "766 is out"])
def test_a_word_after_a_number_is_not_always_its_unit(asked, reply):
    track = asked(DrTrack, f"Work out {BERTHS}", "766")
    assert [track.act(f"answer {reply}").reward for _ in range(3)] == [0, 0, 0]


@pytest.mark.parametrize(
    "reply",
    [
        "**{matter}:** Keep to your favourite.\n**{aside}:** The usual one.\n\n{lines}",
        "{lines} 🌷",
        "```json\n{lines}\n```",
    ],
)
def test_a_chat_models_layout_costs_nothing(env, reply):
    assert {played(env, task, reply) for task in [*IDS, "memcalib-test-134"]} == {(1, 1)}
