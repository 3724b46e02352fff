"""The verifier, on a small task with each kind of leak, and exact grading."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memgym_envs.tracks.dr.generate import DrGenerator
from memgym_envs.tracks.synthetic.grading import is_right
from memgym_envs.tracks.synthetic.instances import HopQuestion, PageRun, QaTask, with_facts
from memgym_envs.tracks.synthetic.solving import solve
from memgym_envs.tracks.synthetic.verifier import faults

LANGUAGE = DrGenerator.language
ASKED = "Find the birthplace of the founder of Kessel Works."
FOUNDED = "As of 2010, Varn Holt founded Kessel Works."
BORN = "As of 2020, Varn Holt was born in Amren Vale."
NOISE = "As of 2001, Ida Norn was born in Osk Falls. As of 2002, Ulf Tarn was born in Osk Falls."


def task(first=(FOUNDED, NOISE), second=(BORN, NOISE), gold=(FOUNDED, BORN), **changes):
    instance = QaTask(
        id="leaky",
        track="dr",
        split="test",
        asks_first=True,
        window=1,
        turns=(
            PageRun(query="Kessel Works", pages=first),
            PageRun(query="Varn Holt", pages=second),
        ),
        questions=(HopQuestion(text=ASKED, answer="Amren Vale"),),
    )
    return with_facts(instance.model_copy(update=changes), [[(text, text) for text in gold]])


def before_the_fact(text):
    return task(second=(text, BORN, NOISE))


def test_a_sound_task_is_accepted():
    assert faults(task(), LANGUAGE, task().tokens()) == []


@pytest.mark.parametrize(
    ("leaky", "expected"),
    [
        (task(gold=(BORN,)), "unsolved_from_facts"),
        (
            before_the_fact("As of 2030, Varn Holt was born in Osk Falls."),
            "unsolved_from_all_pages",
        ),
        (task(brief="It may be amren vale."), "solved_from_question"),
        (
            task(first=(NOISE, FOUNDED), second=(NOISE, f"{BORN} {NOISE}")),
            "solved_from_last_window",
        ),
        (task(window=10), "solved_from_last_window"),
        (before_the_fact("Varn Holt is a native of Amren Vale."), "solved_without_a_fact"),
        (task(first=(FOUNDED, "Lo Pim was born in Amren Vale. " * 5)), "solved_by_most_frequent"),
        (task(second=(BORN, NOISE, "Lo Pim was born in Amren Vale.")), "solved_by_most_recent"),
    ],
)
def test_each_leak_is_found_and_named_alone(leaky, expected):
    assert faults(leaky, LANGUAGE) == [expected]


def test_a_stale_chain_that_ends_at_the_answer_is_a_leak():
    stale = "As of 1990, Lo Pim founded Kessel Works. Lo Pim was born in Amren Vale."
    assert "solved_from_distractors" in faults(before_the_fact(stale), LANGUAGE)


def test_the_length_must_be_met():
    assert faults(task(), LANGUAGE, int(task().tokens() * 1.06) + 1) == ["wrong_length"]


@pytest.mark.parametrize(
    "notes",
    [
        "- Kessel Works: founder Varn Holt\n- Varn Holt: birthplace Amren Vale",
        f"[step 412] {BORN} [step 1999] {FOUNDED}\nAs of 1980, Varn Holt was born in Osk Falls.",
        f"The Kessel Works: started by Varn Holt; {BORN} Varn Holt wasn't born in Osk Falls 2040",
    ],
)
def test_notes_in_other_words_and_orders_are_read(notes):
    assert solve(LANGUAGE, ASKED, notes) == "Amren Vale"


GRADES = {
    "Amren Vale": (
        ["amren vale", " **AMREN  VALE**.", "'Ámren-Vale'", "The birthplace is Amren Vale!"],
        [
            "Amren",
            "Amren Vale or Osk Falls",
            "Osk Falls, Amren Vale",
            "not Amren Vale",
            "Amren Valet",
        ],
    ),
    "1207": (
        [
            "1,207",
            "1207.0",
            "1207 people",
            "one thousand two hundred and seven",
            "600 + 607 = 1207",
            "1207 (600 + 607)",
            "600 bars + 607 bars = 1207 bars",
            "They add up to 1207.",
            "a thousand two hundred and seven",
        ],
        [
            "12070",
            "1207.5",
            "-1207",
            "1206, 1207",
            "1207 1208",
            "1207 or so",
            "1207 million",
            "1207 + 1",
        ],
    ),
    "342": (["Three hundred forty-two", "It's 342."], ["three hundred", "342,343", "34 2"]),
    "BUG-48213": (["bug 48213", "`BUG48213`", "Bug #48213"], ["BUG-48213 BUG-48214", "PR-48213"]),
    "max_flow()": (
        ["max_flow", "`max_flow()`", "the function max_flow"],
        ["max", "max_flow, min_flow", "max_flow_2"],
    ),
    "1e-08": (["1E-8", "0.00000001"], ["1e-7", "1", "8"]),
    "0.5": ([".5", "It is .50"], ["5"]),
    "-1": (["\N{MINUS SIGN}1"], ["1"]),
    "4096": (["0x1000", "0o10000", "4_096"], ["1000", ".4096", "\N{MINUS SIGN}4096"]),
    "total": (["total", "The answer is `total`."], ["total, sum, all, a, i"]),
}


@pytest.mark.parametrize("answer", GRADES)
def test_ordinary_spellings_pass_and_guesses_do_not(answer):
    question, (right, wrong) = HopQuestion(text=ASKED, answer=answer), GRADES[answer]
    assert [reply for reply in right if not is_right(reply, question)] == []
    assert [reply for reply in (*wrong, "", ASKED) if is_right(reply, question)] == []


@given(st.text("412 ,.-+=e_orhundé\n"), st.integers(0, 9999).filter(lambda number: number != 412))
def test_no_text_makes_a_second_number_pass(text, other):
    assert not is_right(f"412 {text} ; {other} ;", HopQuestion(text="How many?", answer="412"))


def test_a_glued_s_is_a_unit_only_where_seconds_are_asked_for():
    assert is_right("1980s", HopQuestion(text="Give the timeout in seconds.", answer="1980"))
    assert not is_right("1980s", HopQuestion(text="In which year?", answer="1980"))
