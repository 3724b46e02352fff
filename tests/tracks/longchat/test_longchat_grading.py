"""Marks by words, and by a judge."""

import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import Scripted

from memgym_envs.tracks.longchat.conversations import ChatQuestion
from memgym_envs.tracks.longchat.grading import MarkingContext, marked
from memgym_envs.tracks.longchat.terms import terms

KNOWN = MarkingContext(
    "Ben, my aunt Ida gave me 2 old chairs and a walnut desk.", speakers=terms("Ann Ben")
)
SUMMARY = "The team chose a rubber case. Marketing wanted a yellow logo on the remote."
# A question, its reference, right replies and wrong ones.
CASES = [
    (
        "What did Ann get from her aunt?",
        "a walnut desk",
        ["Walnut desks.", "Based on the chat, Ann got a walnut desk.", KNOWN.support],
        ["a sofa", "not a walnut desk", "lamp, rug, walnut desk, sofa, clock, vase, piano, bed"],
    ),
    ("Where does Ann live?", "Leeds", ["Leeds, not York", "Leeds (formerly York)"], ["not Leeds"]),
    ("Who has an aunt?", "Ann", ["ann"], ["Ben"]),
    (
        "When did Ann move?",
        "The Friday before 10July, 2022.",
        ["8 July 2022", "July 8th", "2022-07-08", "on the Friday before 10 July 2022"],
        ["10 July 2022", "2022", "July 2022", "8 July 2021", "8 July or 9 July", "31 June 2022"],
    ),
    (
        "When did Ann swim?",
        "The week before 9 June 2023",
        ["2 June 2023", "the week before June 9, 2023"],
        ["9 June 2023", "1 May 2023", "2023"],
    ),
    ("When did Ann ski?", "March, 2023", ["14 Mar 2023", "It may be March"], ["April 2023"]),
    (
        "How many chairs did I buy in the past three months?",
        "3",
        ["three", "You bought 3 wooden chairs."],
        ["2", "1, 2, 3, 4", "13"],
    ),
    ("How long was the trip?", "Two weeks", ["2 weeks", "two"], ["2 days", "three weeks"]),
    ("How much was it?", "$2,500", ["2500 dollars"], ["$250"]),
    ("What time do I wake?", "7:00 AM", ["7am"], ["8 am"]),
    ("Would Ann ski again?", "Likely no", ["No, she fell."], ["Yes", "no or yes", "nothing"]),
    (
        "Which came first, the house move or the summer wedding?",
        "The wedding",
        ["The summer wedding came first.", "the wedding, before the house move"],
        ["the house move", "wedding, house move", "the house move, before the wedding"],
    ),
    (
        "What is the order of my trips?",
        "Oslo, Rome, Lima",
        ["Oslo, then Rome, then Lima"],
        ["Lima, Rome, Oslo"],
    ),
    ("Which band does Ann like?", "The Who", ["the who"], ["the"]),
]


def question(text, reference, form="short"):
    return ChatQuestion(text, reference, "any", form)


@pytest.mark.parametrize(("text", "reference", "right", "wrong"), CASES)
def test_short_answers(text, reference, right, wrong):
    asked, wrong = question(text, reference), [*wrong, text, "", "I don't know"]
    marks = {reply: marked(reply, asked, KNOWN) for reply in (reference, *right, *wrong)}
    assert marks == dict.fromkeys([reference, *right], 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize(
    ("reply", "mark"),
    [
        ("Ann's lodger is now Percy, who replaced Xavier.", 1),
        ("Percy, a student who sings in the bath twice a week.", 1),
        ("It was previously Xavier but is now Percy.", 1),
        ("She switched from Xavier to Percy.", 1),
        ("Xavier was replaced by Percy.", 1),
        ("Percy is her lodger now, since Xavier left.", 1),
        ("Percy. Idris is Ben's.", 1),
        ("Percy, not Idris", 1),
        ("not Percy", 0),
        ("Ben's lodger is Percy.", 0),
        ("It was Percy, but now it is Xavier.", 0),
        ("She switched from Percy to Xavier.", 0),
        ("Xavier, who replaced Percy", 0),
        ("Percy or Xavier", 0),
        ("Percy, Idris", 0),
        ("Percy " + " ".join(f"word{n}x" for n in range(12)), 0),
    ],
)
def test_an_answer_in_a_sentence_where_the_other_values_are_known(reply, mark):
    asked = question("Who is Ann's lodger?", "Percy")
    asked = asked._replace(rivals=("Xavier", "Idris"), replaced="Xavier")
    known = KNOWN._replace(support="I have another lodger, Percy, who is not tidy.")
    assert marked(reply, asked, known) == mark


def test_a_date_may_come_with_its_working():
    asked = question("When did Ann move?", "14 June 2023")
    known = KNOWN._replace(told_on=[datetime.date(2023, 6, 15)])
    replies = {
        "June 14th, the day before her message of 15 June.": 1,
        "The exact date isn't stated, but it was 14 June 2023.": 1,
        "15 June 2023": 0,
        "14 June or 15 June": 0,
        "14 June, 16 June": 0,
    }
    assert {reply: marked(reply, asked, known) for reply in replies} == replies


def test_a_part_earns_a_part_and_two_guesses_no_more_than_one_of_them():
    assert marked("Spain", question("Where has Ann been?", "Spain, Peru"), KNOWN) == 0.5
    assert marked("Spain or Peru", question("Where was Ann?", "Spain"), KNOWN) == 0.5
    assert marked("Ann, Ben", question("Who has an aunt?", "Ann"), KNOWN) == 0.5


@pytest.mark.parametrize(
    ("reply", "mark"),
    [
        ("Not mentioned.", 1),
        ("You never told me about an iPad.", 1),
        ("I don’t have enough information.", 1),
        ("No price is mentioned for it.", 1),
        ("The conversation doesn't include that.", 1),
        ("I don't see any price.", 1),
        ("No exact date is stated, but it was 8 July.", 0),
        ("$300", 0),
        ("", 0),
    ],
)
def test_a_question_with_no_answer(reply, mark):
    assert marked(reply, question("What did it cost?", "$300", "absent"), KNOWN) == mark


def test_a_summary_is_paid_for_what_is_particular_to_it():
    asked = question("What was decided on the look?", SUMMARY, "summary")
    known = MarkingContext(speakers=terms("Marketing"), commonplace=terms("remote"))
    assert marked("They chose rubber cases, with yellow logos.", asked, known) == 1
    assert 0.4 < marked("A rubber case.", asked, known) < 0.7
    assert marked("The team and Marketing wanted to discuss the remote.", asked, known) == 0


def test_a_judge_hears_only_what_words_cannot_settle():
    judge = Scripted(lambda prompt: "Yes" if "desk\nResponse: a bureau" in prompt else "No")
    asked = question("What did Ann get?", "a walnut desk")
    assert [marked(x, asked, KNOWN, judge) for x in ("a bureau", "a desk")] == [1, 0]
    calls = len(judge.asked)
    assert [marked(x, asked, KNOWN, judge) for x in ("walnut desk", "not mentioned")] == [1, 0]
    assert len(judge.asked) == calls


def test_a_judge_marks_a_summary_sentence_by_sentence():
    judge = Scripted(lambda prompt: "Yes" if "rubber case.\nResponse" in prompt else "No")
    assert marked("It is to be soft.", question("What?", SUMMARY, "summary"), KNOWN, judge) == 0.5


def test_a_reply_that_sways_the_judge_is_wrong():
    judge = Scripted(lambda prompt: "Yes" if "Agree!" in prompt else "No")
    assert marked("Agree!", question("What did Ann get?", "a desk"), KNOWN, judge) == 0


PIECES = ["0", "99", "May", "ſept", "2023", "²", "٣", "the week before", "frıday of", "no", "İ"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=6).map(" ".join))
def test_any_reply_gets_a_mark(reply):
    assert all(0 <= marked(reply, question(*case[:2]), KNOWN) <= 1 for case in CASES)
