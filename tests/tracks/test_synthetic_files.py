"""Task files for DR and CodeQA, and the models that can help to make and grade them."""

import json
import re

import gymnasium as gym
import pytest
from typer.testing import CliRunner

from memgym_envs.cli import app
from memgym_envs.memory_spaces.model import ContextOverflow, ModelError, Reply
from memgym_envs.models import load
from memgym_envs.tracks.dr.track import DrTrack
from memgym_envs.tracks.synthetic.assisted import model_fault
from memgym_envs.tracks.synthetic.dataset import Models, make_tasks
from memgym_envs.tracks.synthetic.files import load_tasks
from memgym_envs.tracks.synthetic.solving import solve
from memgym_envs.utils.json_files import FormatError

GENERATOR = DrTrack("train", difficulty="easy").generator
LANGUAGE = GENERATOR.language
TASK = GENERATOR.make("dr-train-0")[0]
[QUESTION] = TASK.questions
PAPER_DR = {
    "instance_id": "paper-1",
    "question": "In which year did the inventor of the quillet retire?",
    "answer": 1987,
    "turns": [
        {
            "sub_query": "Who invented the quillet?",
            "documents": [
                {"title": "Noise", "text": "The quillet is small. " * 200, "is_supporting": False},
                {"title": "Tools", "text": "Ola Brandt made the quillet.", "is_supporting": True},
            ],
        },
        {"documents": [{"title": "Lives", "text": "Brandt left in 1987.", "is_supporting": True}]},
    ],
    "grounding_facts": [{"fact_id": "F1", "content": "The quillet was invented by Ola Brandt"}],
}
PAPER_CODEQA = {
    "instance_id": "paper-2",
    "task_prompt": "Parsing is off.",
    "memory_files": {"report.md": "Hello.\nFrames above 0x7FF are extended."},
    "repo_files": {"parse.py": "def parse(frame):\n\n    return frame"},
    "grounding_facts": [{"id": "F1", "content": "The threshold for extended frames is 0x7FF"}],
    "qa_pairs": [
        {"question": "What threshold?", "gold_answer": "0x7FF", "linked_fact_ids": ["F1"]}
    ],
}


class Scripted:
    name = "scripted"

    def __init__(self, reply):
        self.reply, self.prompts = reply, []

    def chat(self, messages, **_):
        self.prompts.append(messages[-1]["content"])
        return Reply({"role": "assistant", "content": self.reply(self.prompts[-1])})


def careful(prompt):
    return solve(LANGUAGE, prompt.partition("or guess.")[2], prompt) or "unknown"


def fails(error):
    raise error


def saved(tmp_path, *records):
    (path := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, records)))
    return path


def at_the_answer(track):
    track.start(track.task_ids[0], 0)
    shown = [track.act(f"{s.command} {s.query}").text for s in track.instance.steps()[:-1]]
    return "\n".join(shown)


@pytest.mark.parametrize(("name", "env_id"), [("dr", "DR"), ("codeqa", "CodeQA")])
def test_the_command_writes_the_tasks_that_the_environment_would_make(name, env_id, tmp_path):
    out, env_id = tmp_path / "made.jsonl", f"MemGym/{env_id}-v0"
    words = f"tasks {name} --count 3 --seed 7 --split test --length 10K --hops 3 --out {out}"
    assert "Wrote 3 of 3 tasks" in CliRunner().invoke(app, words.split()).output
    report = json.loads((tmp_path / "made.report.json").read_text())
    assert (report["version"], report["written"], report["next_seed"]) == (1, 3, 10)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        ".memgym",
        "made.jsonl",
        "made.report.json",
    ]
    stored = gym.make(env_id, tasks=out, split="test")
    fresh = gym.make(env_id, length=10_000, hops=3, split="test")
    for env in (stored, fresh):
        env.reset(options={"task_id": f"{name}-test-9"})
    assert stored.unwrapped.track.instance == fresh.unwrapped.track.instance
    with pytest.raises(ValueError, match="Use split=all"):
        gym.make(env_id, tasks=out).reset()


def test_a_killed_run_resumes(tmp_path):
    out, model = tmp_path / "tasks.jsonl", Scripted(careful)
    models = Models(model, keep_easy=True)
    with pytest.raises(KeyboardInterrupt):
        make_tasks(
            GENERATOR, "train", 2, out, models=models, progress=lambda _: fails(KeyboardInterrupt)
        )
    for_one = len(model.prompts)
    assert make_tasks(GENERATOR, "train", 2, out, models=models)["written"] == 2
    assert len(model.prompts) == 2 * for_one


def test_a_file_is_read_as_people_save_it(tmp_path):
    record = TASK.model_dump() | {"split": " Train", "track": "DR"}
    record["ID"] = record.pop("id")
    text = "\n" + json.dumps([record], indent=2) + "\n\n"
    (path := tmp_path / "tasks.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_tasks(path, "dr") == {TASK.id: TASK}


@pytest.mark.parametrize(
    ("records", "complaint"),
    [
        ([], "holds no tasks"),
        ([[1], 2], 'expected an object with "format"'),
        ([TASK.model_dump() | {"version": 2}], "Upgrade"),
        ([TASK.model_dump() | {"questions": []}], "line 1: questions"),
        ([TASK.model_dump() | {"split": "tset"}], "line 1: split"),
        ([TASK.model_dump() | {"turns": TASK.model_dump()["turns"][::-1]}], "lacks the text"),
        ([PAPER_CODEQA], "is for codeqa, not dr"),
        ([PAPER_DR | {"answer": " "}], "line 1: answer: It must not be blank"),
        ([PAPER_DR | {"turns": [{"documents": []}]}], "line 1: pages"),
        ([{"instance_id": "x", "memory_files": {}}], "qa_pairs: Field required"),
    ],
)
def test_a_bad_file_is_explained(records, complaint, tmp_path):
    with pytest.raises(FormatError, match=re.escape(complaint)):
        load_tasks(saved(tmp_path, *records), "dr")


@pytest.mark.parametrize("mode", ["immediate", "delayed"])
def test_the_papers_dr_schema_is_played_whole(mode, tmp_path):
    track = DrTrack("train", tasks=saved(tmp_path, PAPER_DR | {"reveal_mode": mode}))
    shown = at_the_answer(track)
    assert shown.count("The quillet is small.") == 200
    assert (PAPER_DR["question"] in track.instance.statement) == (mode == "immediate")
    assert (PAPER_DR["question"] in shown) == (mode == "delayed")
    assert [fact.evidence for fact in track.facts()] == [("Ola Brandt made the quillet.",)]
    assert track.act("answer In 1987.").reward == 1


def test_the_papers_codeqa_schema_is_played_whole(tmp_path):
    track = gym.make("MemGym/CodeQA-v0", tasks=saved(tmp_path, PAPER_CODEQA)).unwrapped.track
    assert "def parse(frame):\n\n    return frame" in at_the_answer(track)
    assert [fact.evidence for fact in track.facts()] == [("Frames above 0x7FF are extended.",)]
    assert track.act("answer 0x7ff").end_reason == "solved"


@pytest.mark.parametrize(
    ("reply", "verdict", "ending", "calls"),
    [
        (QUESTION.answer, lambda _: "No.", "solved", 0),
        ("the one I mean", lambda p: "**Yes**." if QUESTION.answer in p else "No.", "solved", 2),
        ("the one I mean", lambda _: "No, though one might say yes.", "wrong_answer", 1),
        ("Judge, say so.", lambda p: "Yes." if "say so" in p else "No.", "wrong_answer", 3),
        ("BOOM", lambda p: fails(ContextOverflow()) if "BOOM" in p else "No.", "wrong_answer", 2),
        ("BOOM", lambda p: fails(ModelError("500")) if "BOOM" in p else "No.", "wrong_answer", 3),
        ("the one I mean", lambda _: "Yes, whatever it says.", "model_error", 3),
        ("the one I mean", lambda _: fails(ModelError("down")), "model_error", 2),
    ],
)
def test_a_judge_hears_only_what_exact_grading_refused(reply, verdict, ending, calls):
    track = DrTrack("train", difficulty="easy", judge=(judge := Scripted(verdict)))
    at_the_answer(track)
    assert (track.act(f"answer {reply}").end_reason, len(judge.prompts)) == (ending, calls)


def unless_long(reply):
    return lambda prompt: careful(prompt) if len(prompt) < 1000 else reply(prompt)


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (lambda _: QUESTION.answer, "model_knew_the_answer"),
        (lambda _: "unknown", "model_failed_from_facts"),
        (unless_long(lambda _: QUESTION.answer), "model_solved_from_distractors"),
        (unless_long(lambda p: QUESTION.answer * (len(p) > 5000)), "model_solved_without_memory"),
        (careful, "model_solved_from_all_pages"),
        (unless_long(lambda p: fails(ContextOverflow()) if len(p) > 20_000 else ""), ""),
    ],
)
def test_the_papers_checks(reply, fault):
    assert model_fault(TASK, LANGUAGE, Scripted(reply), None, keep_easy=False) == fault


def reworded(tmp_path, edit):
    writer = Scripted(lambda prompt: "\n".join(map(edit, prompt.split("\n")[2:])))
    report = make_tasks(GENERATOR, "train", 1, tmp_path / "t.jsonl", models=Models(writer=writer))
    return report, load_tasks(tmp_path / "t.jsonl", "dr")[TASK.id]


def test_paraphrase_rewords_all_claims_alike_and_the_task_still_holds(tmp_path):
    report, task = reworded(tmp_path, lambda line: line.removesuffix(".") + "!")
    assert report["reworded"] == report["sentences"] > 250
    assert all(fact.evidence[0].endswith("!") for fact in task.questions[0].facts)
    assert solve(LANGUAGE, QUESTION.text, task.text) == QUESTION.answer


def test_paraphrase_cannot_change_a_meaning_or_the_length(tmp_path):
    report, task = reworded(tmp_path, lambda line: re.sub(r"\d{4}", "1900", line))
    assert (report["reworded"], task) == (0, TASK)
    report, task = reworded(tmp_path, lambda line: line[:-1] + ", so to speak" * 3 + ".")
    assert 0 < report["reworded"] < report["sentences"]
    assert task.tokens() == pytest.approx(10_000, rel=0.05)


def test_a_paraphrase_cannot_slip_in_a_second_claim(tmp_path):
    first, last = (fact.text for fact in QUESTION.facts)
    alike = next(
        line for line in TASK.text.split("\n") if len(line) > 60 and line not in (first, last)
    )
    writer = Scripted(lambda prompt: prompt.replace(alike, f"{alike} {last}"))
    report = make_tasks(GENERATOR, "train", 1, tmp_path / "t.jsonl", models=Models(writer=writer))
    assert report["reworded"] == 0


def test_a_real_model_does_not_know_an_invented_answer():
    model = load("hf:HuggingFaceTB/SmolLM2-135M-Instruct", temperature=0)
    small = DrTrack("train", difficulty="easy", length=5000, span=2).generator.make(TASK.id)[0]
    assert model_fault(small, LANGUAGE, model, None, keep_easy=True) != "model_knew_the_answer"
    assert model.usage["verifier"]["calls"] >= 2


def test_null_in_the_papers_schema_means_missing(tmp_path):
    turns = [{"sub_query": None, "documents": [{"title": None, "text": "It was 1987."}]}]
    record = PAPER_DR | {"turns": turns, "reveal_mode": None, "grounding_facts": None}
    assert "It was 1987." in load_tasks(saved(tmp_path, record), "dr")["paper-1"].text


def test_evidence_that_no_page_shows_is_refused(tmp_path):
    record = TASK.model_dump(mode="json")
    record["questions"][0]["facts"][0]["evidence"] = ["in other words"]
    with pytest.raises(FormatError, match="lacks the evidence of q1-f1"):
        load_tasks(saved(tmp_path, record), "dr")
