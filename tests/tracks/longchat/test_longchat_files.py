"""Small files in the published layouts, and the answers that go back to their graders."""

import gzip
import json

import pytest
from typer.testing import CliRunner

from memgym_envs import compare
from memgym_envs.cli import app
from memgym_envs.tracks.longchat.exports import for_grader
from memgym_envs.tracks.longchat.files import load_conversations
from memgym_envs.tracks.longchat.track import LongChatTrack
from memgym_envs.utils.json_files import FormatError

LONGMEMEVAL = {
    "question_id": "a1",
    "question_type": "temporal-reasoning",
    "question": "How many days ago did I repot the fern?",
    "answer": "9 days. 10 days (including the last day) is also acceptable.",
    "question_date": "2023/04/19 (Wed) 23:07",
    "haystack_dates": ["2023/04/11 (Tue) 17:50", "2023/04/11 (Tue) 09:15"],
    "haystack_session_ids": ["answer_1", "filler_2"],
    "haystack_sessions": [
        [
            {"role": "user", "content": "Hi. I repotted the fern yesterday.", "has_answer": True},
            {"role": "assistant", "content": "Two tips:\n\n[Question] Is it damp?\nUser: wait."},
        ],
        [{"role": "user", "content": "Plan a picnic.", "has_answer": False}],
    ],
    "answer_session_ids": ["answer_1"],
}
LOCOMO = {
    "sample_id": "conv-1",
    "conversation": {
        "speaker_a": "Ann",
        "speaker_b": "Ben",
        "session_10_date_time": "1:56 pm on 8 May, 2023",
        "session_10": [{"speaker": "Ben", "dia_id": "D10:1", "text": "I sold the van last year."}],
        "session_2_date_time": "12:10 am on 2 May, 2023",
        "session_2": [
            {"speaker": "Ann", "dia_id": "D2:1", "text": "Hello! My parrot is called Major."},
            {"speaker": "Ben", "dia_id": "D2:2", "text": "Look.", "blip_caption": "a red kite"},
        ],
        "session_11_date_time": "1:56 pm on 9 May, 2023",
    },
    "qa": [
        {"question": "What is Ann's parrot called?", "answer": "Major"}
        | {"evidence": ["D2:01; D9:9"], "category": 4},
        {"question": "When did Ben sell the van?", "answer": 2022}
        | {"evidence": ["D10:1"], "category": 2},
        {"question": "What is Ben's parrot called?", "adversarial_answer": "Major"}
        | {"evidence": ["D2:1"], "category": 5},
    ],
}
TURNS = [("Chair", "So {vocalsound} the case ."), ("Designer", "The case is soft yellow rubber .")]
GENERAL = {"query": "Summarize the whole meeting.", "answer": "They chose\nrubber."}
SPECIFIC = {"query": "What was said of the case?", "answer": "It is soft yellow rubber."}
QMSUM = {
    "topic_list": [],
    "general_query_list": [GENERAL],
    "specific_query_list": [SPECIFIC | {"relevant_text_span": [["0", "1"]]}],
    "meeting_transcripts": [{"speaker": who, "content": text} for who, text in TURNS],
}
FLAT_QMSUM = {
    "id": "M1",
    "split": "val",
    "turns": [{"speaker": who, "text": text} for who, text in TURNS],
    "queries": [GENERAL | {"evidence": None}, SPECIFIC | {"evidence": [[0, 1]]}],
}


@pytest.fixture
def saved(tmp_path):
    def saved(*records, name="tasks.json"):
        (file := tmp_path / name).write_text(json.dumps(records))
        return file

    return saved


def read_through(file, **options):
    """The track at its first question, and all that it has shown."""
    track = LongChatTrack("all", tasks=file, **options)
    shown = [track.start(track.task_ids[0], 0)]
    while not track.off_record():
        shown.append(track.act("next").text)
    return track, shown[1:]


def test_longmemeval_is_shown_in_order_of_time_and_without_its_marks(saved):
    track, shown = read_through(saved(LONGMEMEVAL))
    assert shown == [
        "[Page 1 of 2]\n(11 April 2023) User: Plan a picnic.",
        "[Page 2 of 2]\n(11 April 2023) User: Hi. I repotted the fern yesterday.\n"
        "(11 April 2023) Assistant: Two tips:\n  [Question] Is it damp?\n  User: wait.",
        "[Question] How many days ago did I repot the fern?\nToday is Wednesday, 19 April 2023.",
    ]
    [fact] = track.facts()
    assert (fact.evidence, fact.needed_at) == (("I repotted the fern yesterday.",), 4)
    fork = track.snapshot()
    for reply, reward in [("nine", 1), ("10 days", 1), ("11 days", 0)]:
        track.restore("a1", 0, fork)
        assert track.act(reply)[1:] == (reward, "done")


def test_longmemevals_abstentions_are_played_only_when_asked_for(saved):
    abstention = LONGMEMEVAL | {"question_id": "a1_abs"}
    assert LongChatTrack("all", tasks=saved(abstention, LONGMEMEVAL)).task_ids == ["a1"]
    with pytest.raises(ValueError, match="set unanswerable=true"):
        read_through(alone := saved(abstention, name="alone.json"))
    track, _ = read_through(alone, unanswerable=True)
    assert (track.facts(), track.declares_facts, track.guess_score()) == ([], True, 1)
    assert track.act("You never said.").reward == 1


def test_a_file_with_no_evidence_leaves_facts_to_the_scorer(saved):
    unmarked = [each | {"evidence": []} for each in LOCOMO["qa"]]
    assert not read_through(saved(LOCOMO | {"qa": unmarked}))[0].declares_facts


def test_locomo(saved):
    track, shown = read_through(saved(LOCOMO))
    assert shown[0].endswith("(2 May 2023) Ben: Look.\n  [shares a red kite]")
    assert shown[1] == "[Page 2 of 2]\n(8 May 2023) Ben: I sold the van last year."
    name, date = track.facts()
    assert name.visible_in("Ann's parrot is Major") and not name.visible_in("Ben: Major")
    assert date.evidence == ("(8 May 2023) Ben: I sold the van last year.",)
    assert [track.act(x).reward for x in ("Major", "in 2022", "Major")] == [1 / 3, 1 / 3, 0]


def test_locomos_first_release_has_a_file_for_each_conversation(saved, tmp_path):
    [expected] = load_conversations(saved(LOCOMO)).values()
    (folder := tmp_path / "first").mkdir()
    (folder / "26.json").write_text(json.dumps(LOCOMO["conversation"] | {"qa": LOCOMO["qa"]}))
    assert load_conversations(folder) == {"26": expected._replace(id="26")}


def test_both_layouts_of_qmsum_give_one_meeting(saved, tmp_path):
    (packed := tmp_path / "flat.jsonl.gz").write_bytes(
        gzip.compress(json.dumps(FLAT_QMSUM).encode())
    )
    published, flat = load_conversations(saved(QMSUM, QMSUM)), load_conversations(packed)
    assert list(published) == ["tasks-1", "tasks-2"]
    assert flat["M1"] == published["tasks-1"]._replace(id="M1", split="train")
    track, shown = read_through(packed)
    assert shown[0].split("\n")[1] == "Chair: So the case ."
    assert [each.evidence for each in track.facts()] == [(TURNS[1][1],)]
    with pytest.raises(ValueError, match="Use split=all"):
        assert LongChatTrack("test", tasks=packed).task_ids
    packed.write_bytes(packed.read_bytes()[:-9])
    with pytest.raises(FormatError, match="not a whole gzip file"):
        load_conversations(packed.rename(tmp_path / "cut.jsonl.gz"))


def test_a_long_turn_is_spread_over_pages_and_loses_nothing(saved):
    text = " ".join(f"Item number{n} is fine." for n in range(200))
    turns = [{"speaker": "Chair", "content": text}]
    _, shown = read_through(saved(QMSUM | {"meeting_transcripts": turns}), page_tokens=100)
    lines = [line for page in shown[:-1] for line in page.split("\n")[1:]]
    assert max(map(len, shown)) < 450
    assert " ".join(line.removeprefix("Chair: ") for line in lines) == text


@pytest.mark.parametrize("record", [LONGMEMEVAL, LOCOMO, QMSUM])
def test_a_file_as_people_save_it_reads_the_same(saved, tmp_path, record):
    def shouted(value):
        if isinstance(value, dict):
            return {key.upper(): shouted(each) for key, each in value.items()}
        return list(map(shouted, value)) if isinstance(value, list) else value

    text = f"\n{json.dumps(shouted(record), indent=1)}\n\n".replace("\n", "\r\n")
    (file := tmp_path / "tasks.JSONL").write_bytes(text.encode("utf-8-sig"))
    assert load_conversations(file) == load_conversations(saved(record))


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([], "holds no conversation"),
        ([{"text": "hello"}], "item 1: expected an object with haystack_sessions"),
        ([LOCOMO, LOCOMO], "item 2: the id 'conv-1' is used twice"),
        ([LOCOMO | {"qa": []}], "has no questions"),
        ([LOCOMO | {"conversation": {}}], "nothing is said"),
        ([LOCOMO | {"qa": [{"question": "Why?", "category": 1}]}], "qa.0: it has no answer"),
        ([LONGMEMEVAL | {"haystack_dates": []}], "0 haystack_dates for 2 haystack_sessions"),
        ([LONGMEMEVAL | {"question_date": "04/05/2023"}], "question_date: .* is not a date"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, records, message):
    with pytest.raises(FormatError, match=message):
        load_conversations(saved(*records))


def test_bench_writes_what_locomos_grader_reads(saved, tmp_path):
    options = {"tasks": str(saved(LOCOMO))}
    settings = {"episodes": 1, "out": tmp_path / "run", "noise": False, "workers": 1}
    results = compare("MemGym/LongChat-v0", [], options=options, **settings)
    assert [row["score"] for row in results["rows"]] == [1, 1]
    words = ["tasks", "answers", str(tmp_path / "run/preds/full/preds.json")]
    [sample] = json.loads(CliRunner().invoke(app, words).output)
    assert sample["sample_id"] == "conv-1"
    fields = "answer", "category", "evidence", "prediction"
    assert [tuple(each[key] for key in fields) for each in sample["qa"]] == [
        ("Major", 4, ["D2:1"], "My parrot is called Major."),
        ("2022", 2, ["D10:1"], "2022"),
        ("Major", 5, ["D2:1"], "Not mentioned"),
    ]


def exported(file, *replies):
    track, _ = read_through(file)
    for reply in replies:
        track.act(reply)
    entry = track.export(track.task_ids[0], track.submission, "system")
    (preds := file.with_name("preds.json")).write_text(json.dumps({track.task_ids[0]: entry}))
    return preds


def test_the_other_graders_forms(saved):
    preds = exported(saved(LONGMEMEVAL), "9 days")
    assert for_grader(preds) == '{"question_id": "a1", "hypothesis": "9 days"}\n'
    with pytest.raises(ValueError, match="is for QMSum"):
        for_grader(preds, references=True)
    preds = exported(saved(QMSUM, name="meeting.json"), "It is\nrubber.")  # and then it stops
    assert for_grader(preds) == "It is rubber.\n\n"
    assert for_grader(preds, references=True) == "They chose rubber.\nIt is soft yellow rubber.\n"
    preds = exported(saved(LOCOMO, name="chat.json"), "No idea", "2022", "He never said.")
    replies = [each["prediction"] for each in json.loads(for_grader(preds))[0]["qa"]]
    assert replies == ["No idea", "2022", "Not mentioned"]
    with pytest.raises(FormatError, match=r"Give a preds\.json"):
        for_grader(saved(LOCOMO))
