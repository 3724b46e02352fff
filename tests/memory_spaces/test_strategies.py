import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import Scripted
from worlds import EchoReader, make_echo, prompt, say

import memgym_envs
from memgym_envs.harness.episodes import play
from memgym_envs.memory_spaces import Mask, MessageMemory, estimate_tokens, make_strategy
from memgym_envs.memory_spaces.strategies import STRATEGIES
from memgym_envs.memory_spaces.strategies.base import stored_by
from memgym_envs.memory_spaces.strategies.extraction import choose, key_terms, passages, words
from memgym_envs.memory_spaces.strategies.indexes import Bm25
from memgym_envs.models import ContextOverflow, ModelError, Reply
from memgym_envs.wrappers import ManagedMemory

ALL = [*STRATEGIES, "mask+summary", "window(steps=2)+bm25", "structured+mem0"]
WRITERS = ["notes", "adaptive", "summary", "structured", "amem", "mem0", "graph", "focus"]
KEEPERS = [*WRITERS, "bm25", "rag", "memorybank", "window(steps=2)+bm25"]


def letter_counts(texts):
    return [[text.count(letter) for letter in "abcdefgkoZXQ"] for text in texts]


def managed(name, model=None, budget=1200):
    embedder = letter_counts if name == "rag" else None
    return ManagedMemory(make_echo(budget=budget), name, model, embedder)


def chat(*turns, task="Help me."):
    messages = [{"role": "user", "content": task}]
    for text in turns:
        messages += [{"role": "assistant", "content": "So?"}, {"role": "user", "content": text}]
    return messages


def recalled(messages):
    return next(each["content"] for each in messages if each["content"].startswith("[recalled"))


FILLER = ["nothing much happened on that long and quiet afternoon by the river " * 5] * 8


@pytest.mark.parametrize("name", ALL)
@settings(max_examples=15)
@given(
    sizes=st.lists(st.sampled_from([0, 0, 30, 120, 300, 700, 3000]), min_size=8, max_size=20),
    budget=st.sampled_from([420, 700, 1500]),
    rambles=st.booleans(),
)
def test_each_keeps_within_the_budget_with_valid_operations(name, sizes, budget, rambles):
    env = managed(name, Scripted("It is ZX1Q. " * 2000) if rambles else None, budget)
    env.reset(seed=0)
    for step, size in enumerate(sizes, 1):
        obs, _, _, _, info = say(env, f"big {size}" if size else "look")
        assert obs["budget"][0] <= budget - env.unwrapped.memory.reserve
        assert f"[step {step}]" in prompt(obs)
        assert [result["text"] for result in info["strategy_results"] if not result["ok"]] == []


@pytest.mark.parametrize("name", KEEPERS)
def test_those_that_keep_text_carry_a_code_past_overflow(name):
    for strategy, end in ((name, "solved"), ("none", "wrong_answer")):
        env = managed(strategy)
        assert play(env, EchoReader(), *env.reset(seed=0))["end_reason"] == end


@pytest.mark.parametrize("name", ALL)
def test_each_goes_on_alike_from_a_snapshot_and_starts_clean(name):
    model = Scripted(lambda asked: " ".join(re.findall(r"ZX\d+Q", asked)) or "none")
    env, other = managed(name, model), managed(name, Scripted(model.answer))
    commands = ["look", *["big 150", "roll"] * 5]
    env.reset(seed=0)
    first = prompt(say(env, *commands)[0])
    snap = pickle.loads(pickle.dumps(memgym_envs.snapshot(env)))  # so it holds no model
    expected = prompt(say(env, *commands)[0])
    for target in (env, other):
        memgym_envs.restore(target, snap)
        assert prompt(say(target, *commands)[0]) == expected
    env.reset(seed=0)
    assert prompt(say(env, *commands)[0]) == first


@pytest.mark.parametrize("name", WRITERS)
def test_results_name_the_writer_and_count_its_failures(name):
    def result(model):
        env = managed(name, model)
        return play(env, EchoReader(), *env.reset(seed=0))

    assert (result(None)["writer"], result(None)["writer_fallbacks"]) == ("extractive", 0)
    for useless in ("", ContextOverflow("too long")):
        silent = result(Scripted(useless))
        assert (silent["writer"], silent["end_reason"]) == ("scripted", "solved")
        assert silent["writer_fallbacks"] > 0
    broken = result(Scripted(ModelError("it crashed")))
    assert (broken["end_reason"], broken["error"]) == ("model_error", "it crashed")


def test_a_summary_rolls_and_survives_a_flood():
    model = Scripted(lambda asked: f"summary {len(model.asked)}")
    env = managed("summary", model)
    env.reset(seed=0)
    obs = say(env, *["big 200"] * 8, "big 5000")[0]
    assert "Summary so far:\nsummary 1" in model.asked[1]
    assert re.findall(r"summary \d", prompt(obs)) == [f"summary {len(model.asked)}"]


def test_half_a_line_of_a_cut_off_summary_is_dropped():
    cut_off = Reply({"role": "assistant", "content": "It is red.\nThe code is AB12"}, cut_off=True)
    summary = MessageMemory("summary", 500, model=Scripted(cut_off))(chat(*FILLER))[1]
    assert summary["content"].endswith("]\nIt is red.")


def test_adaptive_keeps_its_newest_steps_and_a_summary_of_its_size():
    env = managed("adaptive(steps=2, tokens=60)", budget=2000)
    env.reset(seed=0)
    while not (step := say(env, "look"))[4]["condensations"]:
        pass
    _, _, summary, *rest = step[0]["messages"]
    assert len(rest) == 4
    assert 20 < estimate_tokens(summary["content"]) <= 60


def test_a_structured_summary_has_the_tracks_fields_or_those_given():
    model = Scripted("")
    env = managed("structured", model)
    env.unwrapped.memory.fields = ("Facts seen", "Things tried")
    env.reset(seed=0)
    text = prompt(say(env, "look", *["big 200"] * 6)[0])
    assert model.asked[0].endswith("headings:\nFacts seen:\nThings tried:")
    assert re.search(r"Facts seen:\nYour booking code.*Things tried:\n\[step 1\] look", text, re.S)
    shown = MessageMemory("structured(fields=['Codes'])", 500)(chat("It is AB1234.", *FILLER))
    assert "Codes:" in shown[1]["content"]


def test_mask_does_not_ask_to_mask_what_is_shorter_than_the_mask():
    asked = []

    class Watched(Mask):
        def manage(self, view):
            asked.append(super().manage(view))
            return asked[-1]

    assert len(MessageMemory(Watched(), 300)(chat(*["Yes."] * 40))) < 80
    assert asked and not any(asked)
    MessageMemory(Watched(), 300)(chat("Yes.", *FILLER))
    assert any(asked)


def test_a_later_stage_sees_what_an_earlier_one_freed():
    def kinds(name):
        env = managed(name)
        env.reset(seed=0)
        steps = [say(env, "big 150") for _ in range(9)]
        return {event["kind"] for step in steps for event in step[4]["condensations"]}

    assert (kinds("mask+summary"), kinds("summary+mask")) == ({"mask"}, {"condense"})


def test_retrieval_finds_what_a_cut_hid():
    page = " ".join([*FILLER * 2, "The locker opens with 731942.", *FILLER * 2])
    memory = MessageMemory("bm25", 600)
    assert "731942" not in str(memory(chat(page)))
    assert "731942" in memory(chat(page, "What opens the locker?"))[-1]["content"]


@pytest.mark.heavy
def test_bm25_agrees_with_the_bm25s_library():
    import bm25s

    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in rng.zipf(1.5, rng.integers(1, 30))) for _ in range(200)]
    ours, theirs = Bm25(), bm25s.BM25(method="lucene")
    ours.add(texts[:50])
    ours.add(texts[50:])
    theirs.index([list(words(text)) for text in texts], show_progress=False)
    expected = theirs.get_scores(["w1", "w3", "w9"])
    assert ours.scores("w1 w3 w9 absent") == pytest.approx(expected, rel=1e-5)


def test_a_memory_bank_forgets_by_steps_unless_it_recalls():
    def answer(name, *reminder):
        turns = chat("gate gate 1111", *FILLER * 3, "a rusty lock 2222", *FILLER, *reminder)
        memory = MessageMemory(name, 600)
        memory(turns)
        return re.findall("1111|2222", recalled(memory(turns + chat("gate or lock?")[1:])))

    assert answer("bm25(top=1)") == ["1111"]
    assert answer("memorybank(top=1)") == ["2222"]
    assert answer("memorybank(top=1)", "gate?", *FILLER) == ["1111"]


def test_linked_notes_bring_the_second_hop():
    facts = ["Orla works for Brantmoor.", "Brantmoor is based in Quillhaven."]
    turns = chat(facts[0], *FILLER, facts[1], *FILLER, task="Where does Orla go each day?")
    assert "Quillhaven" not in str(MessageMemory("bm25(top=1)", 700)(turns))
    assert "Quillhaven" in str(MessageMemory("amem(top=1)", 700)(turns))


def test_a_model_chooses_a_notes_keywords_and_links():
    def describe(asked):
        record = asked.partition("</record>")[0]
        link = re.search(r"(?m)^(\d)\. .*\n.*kettle", asked) if "fuse" in record else None
        return f"Keywords: {'appliance' * ('kettle' in record)}\nLinks: {link and link[1]}"

    turns = chat("blue kettle", *FILLER, "blue fuse", *FILLER, task="Which appliance?")
    shown = MessageMemory("amem(top=1)", 700, model=Scripted(describe))(turns)
    assert re.findall("kettle|fuse", recalled(shown)) == ["kettle", "fuse"]


def test_facts_are_added_updated_and_deleted_without_a_model():
    memory = MessageMemory("mem0", 500)
    said = [
        "Order W1001 ships on 2031-04-05. Order W1002 ships on 2031-04-06.",
        "Order W1001 ships on 2031-05-09. Mara lives in Lisbon.",
        "Mara no longer lives in Lisbon.",
    ]
    memory(chat(*said, *FILLER))
    assert memory.strategy.stored().split("\n") == [
        "Order W1002 ships on 2031-04-06.",
        "Order W1001 ships on 2031-05-09.",
        "Mara no longer lives in Lisbon.",
    ]


def test_a_model_extracts_and_reconciles_facts():
    def answer(asked):
        if "stored already" not in asked:
            return "\n".join(re.findall(r"pet \w+", asked)) or "NONE"
        number = {text: n for n, text in re.findall(r"(?m)^(\d+)\. (pet \w+)", asked)}
        return f"UPDATE {number['pet cat']}: pet lion\nDELETE {number['pet dog']}\nADD: 2 pet ants"

    memory = MessageMemory("mem0", 500, model=Scripted(answer))
    memory(chat("pet cat, pet dog, pet eel", "pet news", *FILLER))
    assert memory.strategy.stored().split("\n") == ["pet eel", "pet lion", "2 pet ants", "pet news"]


def test_extraction_prefers_what_the_task_names_and_says_nothing_twice():
    lines = ["Tarn owns K4410.", "Wren owns K5520.", "Wren owns K5520.", "Ives owns K6630."]
    size = estimate_tokens(lines[1] + "\n")
    assert choose(lines, "Find what Wren has.", size, estimate_tokens) == [lines[1]]
    assert choose(lines, "", 1000, estimate_tokens) == [lines[0], lines[1], lines[3]]


@given(st.text("ab .,\n}", max_size=200), st.integers(4, 40))
def test_passages_lose_no_text(text, length):
    pieces = list(passages(text, length))
    assert all(0 < len(piece) <= length for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("window(steps=four)", "Write numbers and quoted text"),
        ("window(", "Cannot read the arguments"),
        ("window(size=4)", "It takes steps"),
        ("summary(share=2)", "between 0 and 1"),
        ("mask+magic", "Unknown strategy 'magic'"),
        ("structured(fields='Goal')", "list of headings"),
        ("nowhere:Mine", "Cannot import"),
    ],
)
def test_a_wrong_name_says_how_to_write_it(name, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        make_strategy(name)


@pytest.mark.parametrize(
    "name", ["bm25", "rag", "memorybank", "amem", "mem0", "graph", "chat_rag", "awe"]
)
def test_a_limited_index_fits_the_memory_budget_and_cannot_recall_what_it_dropped(name):
    def crates(texts):
        return [[f"K{n}X" in text.upper() for n in range(30)] for text in texts]

    def filled(arguments):
        env = make_echo(budget=700, memory_budget=150)
        env = ManagedMemory(env, name + arguments, embedder=crates if name == "rag" else None)
        env.reset(seed=0)
        for n in range(30):
            env.step({"task": f"so i keep crate K{n}X{n} by the dock", "reply": "Hm."})
        return env

    free, limited = filled(""), filled("(limit_index=True)")
    kept = stored_by(limited.strategy)
    assert 0 < estimate_tokens(kept) <= 150 < estimate_tokens(stored_by(free.strategy))
    dropped = next(f"K{n}X{n}" for n in range(5, 20) if f"K{n}X" not in kept)
    assert f"CRATE {dropped}" in prompt(free.step(dropped)[0])
    assert f"CRATE {dropped}" not in prompt(limited.step(dropped)[0])


def test_a_limited_index_keeps_what_it_goes_on_recalling():
    memory = MessageMemory("bm25(top=1, limit_index=True)", 300, memory_budget=200)
    turns = ["The vault code is QX77.", *(f"{n} {FILLER[0]}" for n in range(20))]
    assert "QX77" in recalled(memory(chat(*turns, task="Find the vault code.")))
    memory(chat(*turns))
    assert "QX77" not in stored_by(memory.strategy)


@pytest.mark.parametrize(
    ("decision", "stored"),
    [
        ("DELETE 1", "Mara lives in Oslo."),
        ("- **DELETE:** #1, 7 (it is stale)", "Mara lives in Oslo."),
        ("UPDATE 1", "Mara lives in Oslo."),
        ("DELETE 1\nADD: Mara now lives in Oslo.", "Mara now lives in Oslo."),
        ("**UPDATE 1**: Mara is in Oslo.", "Mara is in Oslo."),
        ("**UPDATE 1:** __init__.py is Mara's.", "__init__.py is Mara's."),
        ("UPDATE #1: *.py is Mara's.", "*.py is Mara's."),
        ("1. `UPDATE [1] - 12 Elm Road is Mara's.`", "12 Elm Road is Mara's."),
        ("Update fact 1 -> Mara is in Oslo.", "Mara is in Oslo."),
        ("UPDATE: 1. Mara is in Oslo.", "Mara is in Oslo."),
        ("**NONE**", "Mara lives in Rome."),
    ],
)
def test_a_decision_is_read_however_a_model_dresses_it_and_loses_no_new_fact(decision, stored):
    def answer(asked):
        facts = re.findall(r"Mara lives in \w+\.", asked)
        return decision if "stored already" in asked else "".join(facts) or "**None.**"

    memory = MessageMemory("mem0", 500, model=Scripted(answer))
    memory(chat("Mara lives in Rome.", "Mara lives in Oslo.", *FILLER))
    assert memory.strategy.stored() == stored


UNSPACED = {
    "Chinese": ("我的猫叫做小橘子，它很怕水。", "我的猫叫什么名字？", "今天下午河边很安静。"),
    "Japanese": ("金庫の鍵は台所の棚にあります。", "金庫の鍵はどこ？", "今日の午後は静かでした。"),
    "Thai": ("กุญแจตู้เซฟอยู่ในห้องครัว", "กุญแจตู้เซฟอยู่ไหน", "บ่ายวันนี้ริมแม่น้ำเงียบมาก"),
    "Korean": (
        "금고열쇠는 부엌에 있습니다.",
        "금고열쇠를 어디서 찾나요?",
        "오후 강가는 조용했다. ",
    ),
}


@pytest.mark.parametrize("language", UNSPACED)
@pytest.mark.parametrize("name", ["bm25", "memorybank", "amem", "mem0", "graph"])
def test_retrieval_works_in_languages_without_spaces(name, language):
    fact, question, filler = UNSPACED[language]
    turns = [filler * 12 + fact + filler * 12, *[filler * 5] * 9]
    memory = MessageMemory(name, 900)
    assert fact not in str([each for each in memory(chat(*turns)) if "[recalled" not in str(each)])
    assert fact in recalled(memory(chat(*turns, question)))


def test_a_value_stands_out_of_text_without_spaces():
    assert key_terms("订单号是Ｗ1001，请保存。")["W1001"] == 1
    assert words("किताब मेज़ पर है।") == ("किताब", "मेज़", "पर", "है")


CHAIN = ["Orla works for Brantmoor.", "Brantmoor sits in Quillhaven.", "Quillhaven uses 4471."]


def test_a_graph_recalls_as_many_links_as_it_has_hops():
    others = [f"Firm{n}x sits in Town{n}x. Town{n}x uses {n}000." for n in range(1, 9)]
    said = [CHAIN[2], *others[:4], CHAIN[0], *others[4:], CHAIN[1], *FILLER]
    for hops in range(3):
        shown = MessageMemory(f"graph(hops={hops})", 700)(chat(*said, "What is Orla's postcode?"))
        assert [link for link in CHAIN if link in recalled(shown)] == CHAIN[: hops + 1]
        assert "Town" not in recalled(shown)


def test_a_models_triples_link_things_that_have_no_capitals():
    triples = {
        "kettle": "- **kettle** | plugs into | red socket",
        "fuse": "| Red socket | on | fuse |\n2. fuse | in | cellar",
    }
    model = Scripted(lambda asked: next((t for k, t in triples.items() if k in asked), "NONE"))
    memory = MessageMemory("graph", 700, model=model)
    shown = recalled(memory(chat("on the kettle", "on the fuse", *FILLER * 2, "And the kettle?")))
    assert "kettle plugs into red socket" in shown and "Red socket on fuse" in shown
    assert "] fuse in cellar" in shown
    assert memory.strategy.writer_fallbacks == 0


def test_mem0_has_nothing_to_reconcile_where_the_model_finds_no_fact():
    model = Scripted(lambda asked: "DELETE 1" if "stored already" in asked else answer(asked))

    def answer(asked):
        return "The code is ZX1Q" if "ZX1Q" in asked else "NONE"

    memory = MessageMemory("mem0", 700, model=model, embedder=lambda texts: [[1.0]] * len(texts))
    memory(chat("use ZX1Q", *FILLER * 2))
    assert len(model.asked) > 1 and memory.strategy.stored() == "The code is ZX1Q"


def focus_on(env, goal, note):
    env.step({"task": "big 60", "reply": f"[focus] {goal}"})
    say(env, "big 60")
    return env.step({"task": "on", "reply": f"Good.\n**[done]** {note}\n```action\non\n```"})


def test_an_agent_closes_its_focus_into_a_note_that_stays_as_written():
    env = managed("focus", budget=1500)
    env.reset(seed=0)
    assert "[focus]" in prompt(say(env, "look")[0])  # it is told how
    text = prompt(focus_on(env, "find the door", "It is the third.\nIt is red.")[0])
    note = "[summary of steps 2-3]\nfind the door: It is the third.\nIt is red.\n"
    assert note in text and "Your booking code" in text and "word word" not in text
    assert note in prompt(say(env, *["big 200"] * 5, "big 5000")[0])


def test_only_the_agents_own_words_close_a_focus():
    quoting = {"role": "assistant", "content": "```sh\ncat <<E\n[done] quoted\nE\n```"}
    turns = [
        *chat(*FILLER[:2], "[done] said by the world"),
        quoting,
        {"role": "user", "content": "."},
    ]
    unopened = [{"role": "assistant", "content": "[done] a checklist's line"}, turns[-1]]
    assert MessageMemory("focus", 2000)(turns + unopened)[:2] == turns[:2]
    turns[1]["content"] = "[focus] the river"
    assert MessageMemory("focus", 2000)(turns)[:2] == turns[:2]
    assert "[summary of steps 1-4]" in MessageMemory("focus", 2000)(turns + unopened)[1]["content"]


def test_the_oldest_notes_are_merged_when_they_outgrow_their_share():
    env = managed("focus", budget=1500)
    env.reset(seed=0)
    for n in range(25):
        obs, *_, info = focus_on(env, f"room {n}", f"It has the key K{n}00X and nothing else.")
        assert all(result["ok"] for result in info["strategy_results"])
    notes = [each["content"] for each in obs["messages"] if each["content"].startswith("[summary")]
    assert estimate_tokens("".join(notes)) <= 0.4 * 1500
    assert notes[-1].endswith("\nroom 24: It has the key K2400X and nothing else.")
    assert any(note.count("00X") > 1 for note in notes)
