"""The page and results.json say the same about what was lost."""

import json
import shutil

import pytest
from pages import data_of, texts

from memgym_envs import compare, replay
from memgym_envs.harness.replay.compactions import line_around
from memgym_envs.viewer.page import write_report


def shown(out, results, *keys):
    """Each episode of the report, with its entry in the results."""
    run, *episodes = data_of(write_report(out))
    assert episodes and not run["notes"]
    for heading, episode in zip(run["episodes"], episodes, strict=True):
        [played] = [
            each
            for each in results["episodes"]
            if each["strategy"] == heading["name"] and all(each[k] == heading[k] for k in keys)
        ]
        yield episode["needs"], played


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        ("CodeQA", {"difficulty": "easy"}, {"missed", "back"}),
        ("AMemGym", {"difficulty": "starter", "budget": 1200}, {"missed"}),  # asks off the record
    ],
)
def test_a_bench_marks_the_facts_that_its_misses_lacked(env, options, expected, tmp_path):
    results = compare(f"MemGym/{env}-v0", ["bm25"], 1, tmp_path, options, sample=1, noise=False)
    fates = set()
    for needs, played in shown(tmp_path, results, "seed"):
        lacked = [(miss["step"], each) for miss in played["misses"] for each in miss["missing"]]
        marked = [(n["used_at"], n["id"]) for n in needs if n["fate"] in ("missed", "open")]
        assert sorted(marked) == sorted(lacked)
        assert all(n["lost_at"] < n["back_at"] < n["used_at"] for n in needs if "back_at" in n)
        fates |= {each["fate"] for each in needs}
    assert fates >= expected


def test_writing_to_memory_files_is_no_need(tmp_path):
    options = {"max_steps": 25, "budget": 2500}
    results = compare("MemGym/Crafter-v0", ["files"], 1, tmp_path, options, sample=1, noise=False)
    assert results["episodes"][-1]["p_safe"]
    assert [needs for needs, _ in shown(tmp_path, results, "seed")] == [[], [], []]
    [row] = replay(tmp_path / "episodes/MemGym-Crafter-v0/files", "recorded")["rows"]
    assert row["events"] and not row["evidence_used"]


def test_a_replay_marks_what_it_lists_and_keeps_all_of_those(logs, tmp_path, show):
    folder = shutil.copytree(logs, tmp_path / "logs")
    airline = next(folder.glob("tau*"))
    airline.write_text(json.dumps(json.loads(airline.read_text())[:12]))
    results = replay(folder, ["none", "summary"], 3000, out := tmp_path / "out", sample=1)
    keys = "text", "lost_at", "used_at"
    for needs, played in shown(out, results, "number"):
        marked = [[each[k] for k in keys] for each in needs if each["fate"] == "missed"]
        assert marked == [[each[k] for k in keys] for each in played["lost"]]

    page = show(out / "report.html")
    [listing] = page.evaluate("run.sections.filter((each) => each.leads.length)")
    assert len(listing["leads"]) == 12
    for lead, note in zip(listing["leads"], listing["notes"], strict=False):
        page.evaluate("(lead) => go(behindLead(lead))", lead)
        page.evaluate("document.querySelector('.needs + .fold')?.click()")
        assert any(repr(each) in note for each in texts(page, "[data-fate=missed] mark"))
    labels = page.eval_on_selector_all("optgroup", "(all) => all.map((each) => each.label)")
    assert len(set(labels)) == len(labels) > 1


def test_a_step_s_number_or_a_count_of_tokens_is_not_marked_as_a_value(run, show):
    text = "[recalled at step 13]\n[step 13] 13 seats, step 13\n[13/900 tokens]"
    places = show(write_report(run)).evaluate("text => placesOf(text, [{words: ['13']}])", text)
    assert [text[start : end + 2] for start, end in places] == ["13 s", "13\n["]


def test_a_value_inside_a_longer_one_is_lost_all_the_same(tmp_path, show):
    def turn(command, answer):
        reply = {"role": "assistant", "content": f"```\n{command}\n```"}
        return reply, {"role": "user", "content": answer}

    messages = [{"role": "user", "content": "Pay for booking LQ940Q."}]
    messages += turn("price", "LQ940Q costs 940 dollars.")
    for _ in range(6):
        messages += turn("wait", "Nothing happens. " * 30)
    (log := tmp_path / "log.json").write_text(json.dumps([*messages, *turn("pay 940", "Paid.")]))
    results = replay(log, "none", 450, tmp_path / "out", sample=1)
    assert [each["text"] for each in results["episodes"][0]["lost"]] == ["940"]
    page = show(write_report(tmp_path / "out"), "e")
    assert "LQ940Q costs <mark>940</mark> dollars" in page.inner_html("#view .gone")
    assert "Needed for: pay 940" in texts(page, ".needs")[0]


@pytest.mark.parametrize(
    ("before", "after", "quoted"),
    [(9, 9, "a" * 9 + " 940 " + "z" * 9), (200, 200, "…" + "a" * 79 + " 940 " + "z" * 76 + "…")],
)
def test_a_quoted_command_shows_where_it_was_cut(before, after, quoted):
    command = f"first line\n{'a' * before} 940 {'z' * after}\nlast line"
    assert line_around("940", command, "…") == quoted


def test_a_compaction_shows_all_that_its_account_lists(tmp_path):
    def said(role, content, **more):
        return {"type": role, "message": {"role": role, "content": content}} | more

    def ran(command, answer):
        call = {"type": "tool_use", "id": command, "name": "sh", "input": {"command": command}}
        result = {"type": "tool_result", "tool_use_id": command, "content": answer}
        return said("assistant", [call]), said("user", [result])

    boundary = {"type": "system", "subtype": "compact_boundary", "parentUuid": None}
    lines = [said("user", "Ship it."), *ran("crates", "LM-70412 is at open_dock."), boundary]
    lines += [said("user", "A crate waits.", isCompactSummary=True), *ran("docks", "open_dock")]
    lines += ran("ship LM-70412 open_dock", "Sent.")
    chained = [{"uuid": f"u{n}", "parentUuid": f"u{n - 1}"} | each for n, each in enumerate(lines)]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, chained)))
    results = replay(log, out=tmp_path / "out", sample=1)
    [(needs, played)] = shown(tmp_path / "out", results, "number")
    assert {n["text"]: n["fate"] for n in needs} == {"LM-70412": "missed", "open_dock": "back"}
    listed = {(n["text"], e["step"], n["used_at"]) for e in played["events"] for n in e["needed"]}
    assert listed == {(n["text"], n["lost_at"], n["used_at"]) for n in needs}
    assert data_of(write_report(log, tmp_path / "log.html"))[1]["needs"] == needs
