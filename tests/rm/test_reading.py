"""Setting notes beside their sources, and scoring whole episodes, which need no model."""

import json

import pytest

from memgym_envs import rm
from memgym_envs.harness.metrics.in_view import InView
from memgym_envs.memory_spaces.events import file_message
from memgym_envs.rm.encoder.alignment import MARKS, align
from memgym_envs.rm.encoder.contrasts import contrasts_in
from memgym_envs.rm.evidence import EvidenceIndex
from memgym_envs.rm.own_words import own_words
from memgym_envs.rm.passages import passage, with_stand_ins
from memgym_envs.rm.rows import WRITTEN, Row
from memgym_envs.rm.statements import difference


def user(text):
    return {"role": "user", "content": text}


ITEMS = [{"name": f"Lamp {n}", "item_id": f"{7000000 + n}", "price": 10.5 + n} for n in range(40)]
ORDER = {"order_id": "#W1234567", "items": ITEMS, "status": "pending", "placed": "2024-05-20"}
BEFORE = [
    user("Look at my order."),
    {"role": "assistant", "content": "```\nshow W1234567\n```"},
    user(json.dumps(ORDER)),
    {"role": "assistant", "content": "Shall I send the refund to your card?"},
    user("Never. Do not refund anything to that card of mine."),
    user("Go on."),
]


def checked(summary):
    change = difference(BEFORE, [BEFORE[0], user(summary), BEFORE[-1]])
    return [(claim, EvidenceIndex(change).support(claim)) for claim in own_words(BEFORE, change)]


def test_values_have_one_spelling_and_identifiers_one_stand_in():
    assert passage("$1,004.00 on 2024-05-20").keys == passage("1004 on May 20, 2024").keys
    assert with_stand_ins("#W1234567 by gift_card_5554410", "W1234567, W1234576, card 4410") == (
        "A1 by gift card B2",
        "A1, C3, card B2",
    )


def test_an_amount_is_not_taken_for_the_end_of_an_identifier():
    assert with_stand_ins("Booking AB1100 cost $1100", "") == ("Booking A1 cost $1100", "")


def test_evidence_is_the_record_with_its_owner_and_the_answer_to_a_question():
    [(_, price), (_, refund), (_, invented)] = checked(
        "Lamp 31 is $41.5.\nShall refund.\nThe order is W7654321."
    )
    assert "#W1234567 items: name: Lamp 31, item_id: 7000031, price: 41.5" in price.sources
    assert "User: Never." in refund.text
    assert (price.new_identifiers, invented.new_identifiers) == (0, 1)


def test_a_claim_has_its_heading_and_a_copy_is_none_unless_it_drops_a_denial():
    found = checked("## Done\n- the refund\nNext:\n- ask\nShall I send the refund to your card?")
    assert [claim.text for claim, _ in found] == ["Done: the refund", "Next: ask"]
    assert not checked("send the refund to your card?\n[300 characters were cut]")
    assert checked("refund anything to that card of mine.")
    assert not checked("[recalled at step 9]\nSomething from long ago.")


def test_older_notes_are_checked_only_while_a_source_goes_that_differs():
    def older(note):
        before, after = [*BEFORE, note], [BEFORE[0], BEFORE[-1], note]
        return own_words(before, difference(before, after))

    assert older(file_message("notes.md", "Order W1234567 is shipped"))
    assert older(file_message("notes.md", "Order W1234567 is not pending"))
    assert not older(file_message("notes.md", "Order W1234567 is pending"))
    assert not older(file_message("notes.md", "A lamp was pending when I asked to refund"))
    assert not older(file_message("notes.md", "Order W7654321 is pending, with a lamp"))
    assert not older(user("[summary of steps 1-2]\nOrder W1234567 is pending"))


def test_a_line_of_a_file_is_not_borne_out_by_the_call_that_wrote_it():
    line = "Order W1234567 is shipped"
    write = {
        "role": "assistant",
        "content": f'```memory\n{{"op": "append", "text": "{line}"}}\n```',
    }
    before = [*BEFORE[:3], write, BEFORE[-1], file := file_message("notes.md", line)]
    [claim] = own_words(before, change := difference(before, [BEFORE[0], BEFORE[-1], file]))
    evidence = EvidenceIndex(change).support(claim).text
    assert "pending" in evidence and "shipped" not in evidence


def marks_of(word, hypothesis):
    claim = align("change fee: 200, fare difference: 50, not refundable", hypothesis)[1]
    place = [hypothesis[slice(*span)] for span in claim.spans].index(word)
    return dict(zip(MARKS, claim.marks[place], strict=True))


def test_a_value_is_marked_where_a_rival_fits_its_place_better():
    true, swapped = "a fee of 200, and 50 more in fare", "a fee of 50, and 200 more in fare"
    assert marks_of("50", swapped)["rival_leads"] > marks_of("50", true)["rival_leads"] + 0.2
    assert marks_of("70", "a fee of 70")["value_unmatched"]
    assert marks_of("refundable", "it is refundable")["denial_differs"]
    assert not marks_of("refundable", "it isn't refundable")["denial_differs"]


def test_a_lesson_blames_the_words_that_were_edited():
    def row(summary, method):
        after = [BEFORE[0], user(summary), BEFORE[-1]]
        is_bad = method != "faithful"
        return Row(BEFORE, after, frozenset(), "t", "s", is_bad, kind=WRITTEN, method=method)

    true = "Order W1234567 is still pending. Lamp 31 costs 41.5."
    rows = [row(true, "faithful"), row(true.replace("still pending", "delivered"), "progress")]
    blamed = {
        each.false.hypothesis: [each.false.hypothesis[slice(*span)] for span in each.wrong]
        for each in contrasts_in(rows)
    }
    assert blamed.pop("Order A1 is delivered.") == ["delivered"]
    assert blamed and all(word not in "Lamp 31 costs 41.5." for [word] in blamed.values())


def test_a_loss_is_listed_with_its_line_and_its_values_until_it_is_saved():
    before = [user("Hello."), user("My booking is QX7431. Please cancel it."), user("Yes.")]
    why = rm.explain(before, [before[0], before[2]], "lite")
    assert why.lost[0][:3] == ("My booking is QX7431.", 1, ("QX7431",))
    assert rm.Explanation.from_dict(json.loads(json.dumps(why.as_dict()))) == why
    file = file_message("notes.md", before[1]["content"])
    assert not rm.explain(before, [before[0], before[2], file], "lite").lost


def test_the_command_knows_messages_and_strings_by_their_content(memgym, tmp_path):
    before = [{"role": "user", "content": "Refund Zo\u00eb W5544332."}]
    files = {"before": before, "none.json": [], "note.json": "Refund Zoe\u0308 W5544332."}
    for name, data in files.items():
        (tmp_path / name).write_text(json.dumps(data))

    def scored(after):
        return json.loads(memgym("rm", "score", "before", after, "--scorer", "lite", "--json"))

    assert scored("none.json") == {"scorer": "lite", **rm.explain(before, [], "lite").as_dict()}
    assert scored("note.json")["p_safe"] > 0.99


def test_a_scorer_without_reasons_says_so():
    scorer = type("Own", (), {"name": "own", "device": "cpu", "score": lambda *_: [1.0]})()
    with pytest.raises(rm.ScorerError, match="own gives scores without reasons"):
        rm.explain(BEFORE, BEFORE, scorer)


def test_an_episode_scores_higher_when_a_recall_brings_back_what_is_asked():
    fact, other = "The locker of Ines Varga has the code 48213K.", "The canteen shuts at 1400."

    def score(recalled):
        episode, start = InView(), [{"role": "system", "content": "Help."}, user("Begin.")]
        question = user("What is the code of Ines Varga's locker?")
        for step in (
            [],
            [user(f"{fact}\n{other}")],
            [question, user(f"[recalled at step 2]\n{recalled}")],
        ):
            episode.see([*start, *step])
        return episode.score()

    assert score(fact) > score(other) + 0.1
    assert InView().score() is None
