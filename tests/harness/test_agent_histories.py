"""Each agent's own format, written as its makers' source writes it."""

import importlib
import json
import re
import zipfile

import pytest

from memgym_envs import read_episodes, replay
from memgym_envs.harness.labelling.evidence import label
from memgym_envs.harness.logs.reader import read_log
from memgym_envs.harness.replay.report import replay_report
from memgym_envs.memory_spaces.messages import calls_of, text_of
from memgym_envs.utils.json_files import FormatError

TASK, FOUND, SUMMARY = "Ship the loom.", "Crate LM-70412 is at dock four.", "So far: a crate waits."
LOOK, SHIP = {"command": "crates"}, {"command": "ship LM-70412"}


def save(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def chained(*lines):
    """Claude Code's lines, each the child of the one before unless it names a parent."""
    return [
        {"uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None} | line
        for n, line in enumerate(lines)
    ]


def user(content, **more):
    return {"type": "user", "message": {"role": "user", "content": content}} | more


def assistant(name, block, **more):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    message = {"role": "assistant", "id": name, "content": [block]}
    return {"type": "assistant", "message": message} | more


def use(name, given):
    return assistant(f"m-{name}", {"type": "tool_use", "id": name, "name": "sh", "input": given})


def answer(name, text):
    return user([{"type": "tool_result", "tool_use_id": name, "content": text}])


def boundary(**about):
    line = {"type": "system", "subtype": "compact_boundary", "parentUuid": None}
    return line | {"compactMetadata": {"trigger": "auto", "preTokens": 900} | about}


START = (user(TASK), use("a", LOOK), answer("a", FOUND))
END = (use("b", SHIP), answer("b", "Sent."), assistant("m", "Done."))
SUMMED = user(SUMMARY, isCompactSummary=True)


def item(kind, **payload):
    return {"type": "response_item", "payload": {"type": kind, **payload}}


def spoken(role, text):
    return item("message", role=role, content=[{"type": "input_text", "text": text}])


def event(kind, **payload):
    return {"type": "event_msg", "payload": {"type": kind, **payload}}


def rollout(*compaction):
    return [
        {"type": "session_meta", "payload": {"base_instructions": {"text": "Rules."}}},
        event("task_started", model_context_window=900),
        spoken("user", TASK),
        item("reasoning", summary=[], encrypted_content="x"),
        item("function_call", call_id="a", name="sh", arguments=json.dumps(LOOK)),
        item("function_call_output", call_id="a", output=FOUND),
        *compaction,
        event("context_compacted"),
        item("custom_tool_call", call_id="b", name="sh", input=json.dumps(SHIP)),
        item("custom_tool_call_output", call_id="b", output=[{"type": "input_text", "text": "S"}]),
        event("agent_message", message="Done."),
        spoken("assistant", "Done."),
    ]


def compacted(*history, message=""):
    listed = {"replacement_history": [each["payload"] for each in history]} if history else {}
    return {"type": "compacted", "payload": {"message": message, **listed}}


def actions():
    dropped = {"forgotten_events_start_id": 2, "forgotten_events_end_id": 3}
    events = [
        {"source": "user", "action": "message", "args": {"content": TASK}},
        {"observation": "agent_state_changed", "content": ""},
        {"action": "run", "args": LOOK},
        {"observation": "run", "cause": 2, "content": FOUND},
        {"action": "condensation", "args": dropped | {"summary": SUMMARY, "summary_offset": 1}},
        {"action": "run", "args": SHIP},
        {"observation": "run", "cause": 5, "content": "Sent."},
        {"action": "finish", "args": {"final_thought": "Done."}},
    ]
    return [{"id": n, "source": "agent"} | each for n, each in enumerate(events)]


def kinds():
    def said(role, text):
        message = {"role": role, "content": [{"type": "text", "text": text}]}
        return {"kind": "MessageEvent", "llm_message": message}

    def exchange(name, given, text):
        call = {"id": name, "name": "sh", "arguments": json.dumps(given)}
        seen = {"content": [{"type": "text", "text": text}]}
        yield {"kind": "ActionEvent", "thought": [], "tool_call": call, "llm_response_id": name}
        yield {"kind": "ObservationEvent", "tool_call_id": name, "observation": seen}

    dropped = {"forgotten_event_ids": ["1", "2"], "summary": SUMMARY, "summary_offset": 1}
    events = [said("user", TASK), *exchange("a", LOOK, FOUND), {"kind": "Condensation"} | dropped]
    events += [*exchange("b", SHIP, "Sent."), said("assistant", "Done.")]
    return [{"id": str(n), "source": "agent"} | each for n, each in enumerate(events)]


def atif_step(name, given, text):
    call = {"tool_call_id": name, "function_name": "sh", "arguments": given}
    seen = {"results": [{"source_call_id": name, "content": text}]}
    return {"source": "agent", "message": "", "tool_calls": [call], "observation": seen}


def atif(*steps, **more):
    return [{"schema_version": "ATIF-v1.7", "agent": {"name": "a"}, "steps": steps, **more}]


def managed(how):
    extra = {"context_management": {"type": "compaction", "boundary": how}}
    seen = {"results": [{"content": SUMMARY}]}
    return {"source": "system", "message": "Compacted.", "extra": extra, "observation": seen}


ATIF_START = ({"source": "user", "message": TASK}, atif_step("a", LOOK, FOUND))
ATIF_END = (atif_step("b", SHIP, "Sent."), {"source": "agent", "message": "Done."})


def inspect_sample():
    def say(role, text):
        return {"role": role, "content": text}

    def call(name, given):
        return say("assistant", "") | {
            "tool_calls": [{"id": name, "function": "sh", "arguments": given}]
        }

    def result(name, text):
        return say("tool", text) | {"tool_call_id": name}

    def model(refs, message):
        output = {"choices": [{"message": message}]}
        return {"event": "model", "input": [], "input_refs": refs, "output": output}

    pool = [say("user", TASK), call("a", LOOK), result("a", "attachment://k")]
    pool += [say("user", "Sum up."), say("user", SUMMARY) | {"metadata": {"summary": True}}]
    pool += [call("b", SHIP), result("b", "Sent.")]
    events = [model([[0, 1]], pool[1]), model([[0, 4]], say("assistant", SUMMARY))]
    events += [{"event": "compaction", "type": "summary", "tokens_before": 900}]
    events += [model([[0, 1], [4, 5]], pool[5]), model([[0, 1], [4, 7]], say("assistant", "Done."))]
    events += [model([[3, 4]], say("assistant", "GRADE: C"))]
    messages = [*pool[:3], *pool[4:], say("assistant", "Done, as the agent reworded it.")]
    sample = {"id": 1, "epoch": 1, "input": TASK, "messages": messages, "events": events}
    return sample | {"attachments": {"k": FOUND}, "events_data": {"messages": pool}}


def with_parts():
    """Four calls of the model in OpenTelemetry's messages. The third follows a summary."""

    def say(role, text):
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    def exchange(name, given, text):
        call = {"type": "tool_call", "id": name, "name": "sh", "arguments": given}
        result = {"type": "tool_call_response", "id": name, "response": text}
        return [{"role": "assistant", "parts": [call]}, {"role": "tool", "parts": [result]}]

    task, summary = say("user", TASK), say("user", SUMMARY)
    look, wait = exchange("a", LOOK, FOUND), exchange("w", {}, "Waited.")
    ship = exchange("b", SHIP, "Sent.")
    prompts = [[task], [task, *look], [task, summary, *wait], [task, summary, *wait, *ship]]
    return zip(prompts, [look[0], wait[0], ship[0], say("assistant", "Done.")], strict=True)


def otlp():
    def span(number, prompt, reply):
        given = {"input.messages": prompt, "output.messages": [reply]}
        values = {f"gen_ai.{name}": json.dumps(each) for name, each in given.items()}
        values["gen_ai.operation.name"] = "chat"
        listed = [{"key": key, "value": {"stringValue": each}} for key, each in values.items()]
        return {"spanId": f"s{number}", "startTimeUnixNano": str(8 + number), "attributes": listed}

    spans = [span(number, *each) for number, each in enumerate(with_parts())]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": spans[::-1]}]}]}]


def lang(kind, name, text="", **more):
    return {"type": kind, "id": name, "content": text, **more}


def lang_exchange(name, given, text):
    call = {"id": name, "name": "sh", "args": given}
    return [lang("ai", name, tool_calls=[call]), lang("tool", f"t{name}", text, tool_call_id=name)]


LANG_START = [lang("human", "h", TASK), *lang_exchange("a", LOOK, FOUND)]
LANG_END = [
    lang("human", "s", SUMMARY, additional_kwargs={"lc_source": "summarization"}),
    *lang_exchange("b", SHIP, "Sent."),
    lang("ai", "d", "Done."),
]


def checkpoints():
    task = LANG_START[:1]
    states = [task, LANG_START, task + LANG_END[:1], task + LANG_END]
    config = {"configurable": {"thread_id": "t"}}
    return [
        {"values": {"messages": each}, "config": config, "metadata": {"step": n}}
        for n, each in enumerate(states)
    ][::-1]


HISTORIES = {
    "Claude Code": chained(*START, boundary(), SUMMED, *END),
    "Claude Code, no boundary": chained(*START, SUMMED | {"parentUuid": None}, *END),
    "Claude Code, its SDK": [{"messages": [*START, boundary(), SUMMED, *END]}],
    "Codex": rollout(compacted(spoken("user", TASK), spoken("user", SUMMARY))),
    "Codex, no list": rollout(spoken("assistant", SUMMARY), compacted(message=SUMMARY)),
    "OpenHands": actions(),
    "OpenHands, results": [{"instance_id": "x", "history": actions()}],
    "OpenHands, its SDK": kinds(),
    "ATIF": atif(*ATIF_START, managed("replace"), *ATIF_END),
    "Inspect": [{"version": 2, "eval": {}, "samples": [inspect_sample()]}],
    "Inspect, no events": [inspect_sample() | {"events": []}],
    "LangChain": checkpoints(),
    "LangChain, no thread": [each["values"] for each in checkpoints()],
    "LangChain, removals": [*LANG_START, lang("remove", "__remove_all__"), *LANG_END],
}


def outcome(path):
    [episode] = replay(path, "recorded", scorer="lite")["episodes"]
    needed = [(e["step"], n["text"], n["used_at"]) for e in episode["events"] for n in e["needed"]]
    return episode["env"], episode["steps"], episode["calls"], len(episode["events"]), needed


def expected(name):
    return name.partition(",")[0], 3, 2, 1, [(1, "LM-70412", 2)]


def prompts(path):
    [episode] = read_episodes(path)
    return [list(map(text_of, prompt)) for prompt, _ in episode.prompts()]


@pytest.mark.parametrize("name", HISTORIES)
def test_every_agent_tells_the_same_story(tmp_path, name):
    log = save(tmp_path / "log.jsonl", HISTORIES[name])
    assert outcome(log) == expected(name)
    assert prompts(log)[1][-1] == SUMMARY
    assert SUMMARY not in map(text_of, read_log(log)[0].messages)


def test_a_trace_is_read_in_the_order_of_time(tmp_path):
    log = save(tmp_path / "trace.json", otlp())
    assert outcome(log) == ("OpenTelemetry", 4, 3, 1, [(2, "LM-70412", 3)])


def test_the_older_ways_to_trace_a_message(tmp_path):
    call = {"id": "a", "function": {"name": "sh", "arguments": "{}"}}
    flat = {"prompt.0.role": "user", "prompt.0.content": TASK, "completion.0.role": "assistant"}
    flat |= {"completion.0.tool_calls.0.name": "sh", "completion.0.tool_calls.0.arguments": "{}"}
    events = [
        {"name": "gen_ai.user.message", "attributes": {"content": json.dumps([{"text": TASK}])}},
        {"name": "gen_ai.choice", "attributes": {"message": json.dumps({"tool_calls": [call]})}},
    ]
    spans = [
        {"span_id": "a", "attributes": {f"gen_ai.{name}": each for name, each in flat.items()}},
        {"context": {"span_id": "b"}, "attributes": {}, "events": events},
    ]
    episodes = read_log(save(tmp_path / "trace.jsonl", spans))
    assert [list(map(text_of, each.messages)) for each in episodes] == [[TASK, "sh {}"]] * 2


def test_files_of_one_event_or_one_request_are_one_episode(tmp_path):
    for number, each in enumerate(kinds()):
        save(tmp_path / "events" / f"{number + 7}.json", [each])
    save(tmp_path / "events" / "base_state.json", [{}])
    assert outcome(tmp_path / "events") == expected("OpenHands")
    for number, (prompt, reply) in enumerate(with_parts(), 8):
        save(tmp_path / "calls" / f"{number}.json", [{"messages": prompt, "response": reply}])
    assert outcome(tmp_path / "calls") == ("requests", 4, 3, 1, [(2, "LM-70412", 3)])
    rows = label([tmp_path])
    assert [row.source for row in rows] == ["requests"] * 40 + ["OpenHands"] * 40
    assert {"LM-70412"} in [row.needed for row in rows]


def test_a_continued_trajectory_is_one_episode(tmp_path):
    handoff = {"source": "system", "message": "Performed context summarization and handoff."}
    copied = {"source": "user", "message": SUMMARY, "is_copied_context": True}
    save(tmp_path / "t.json", atif(*ATIF_START, handoff, continued_trajectory_ref="t.cont-1.json"))
    save(tmp_path / "t.cont-1.json", atif(copied, *ATIF_END))
    assert outcome(tmp_path) == expected("ATIF")


@pytest.mark.heavy
def test_compressed_logs(tmp_path):
    zstandard = importlib.import_module("zstandard")
    if not hasattr(zipfile, "ZIP_ZSTANDARD"):
        importlib.import_module("zipfile_zstd")
    with zipfile.ZipFile(tmp_path / "run.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("samples/1_epoch_1.json", json.dumps(inspect_sample()))
    assert outcome(tmp_path / "run.eval") == expected("Inspect")
    plain = save(tmp_path / "rollout.jsonl", HISTORIES["Codex"])
    (packed := tmp_path / "rollout.jsonl.zst").write_bytes(zstandard.compress(plain.read_bytes()))
    assert outcome(packed) == expected("Codex")


def test_the_lines_of_one_reply_are_one_step(tmp_path):
    def piece(name):
        return assistant("m", use(name, LOOK)["message"]["content"][0])

    lines = [user(TASK), assistant("m", {"type": "thinking", "thinking": "hm"}), piece("a")]
    lines += [answer("a", "A"), piece("b"), answer("b", "B"), *[assistant("e", "Overloaded")] * 2]
    lines[-1] = lines[-1] | {"isApiErrorMessage": True}
    [episode] = read_log(save(tmp_path / "log.jsonl", chained(*lines)))
    assert [len(step) for step in episode.history.steps] == [1, 3, 1]
    assert (len(calls_of(episode.messages[1])), episode.messages[-1]["content"]) == (
        2,
        "Overloaded",
    )


@pytest.mark.parametrize(
    "kept",
    [
        {"preservedMessages": {"anchorUuid": "u4", "uuids": ["u1", "u2"]}},
        {"preservedSegment": {"anchorUuid": "u4", "headUuid": "u1", "tailUuid": "u2"}},
    ],
)
def test_what_a_compaction_kept_is_not_lost(tmp_path, kept):
    log = save(tmp_path / "log.jsonl", chained(*START, boundary(**kept), SUMMED, *END))
    assert prompts(log)[1] == [SUMMARY, 'sh {"command": "crates"}', FOUND]
    assert outcome(log)[3:] == (1, [])


def test_clearing_old_results_is_a_compaction(tmp_path):
    micro = {"type": "system", "subtype": "microcompact_boundary"}
    micro["microcompactMetadata"] = {"compactedToolIds": ["a"]}
    log = save(tmp_path / "log.jsonl", chained(*START, micro, *END))
    assert (outcome(log), prompts(log)[1][0]) == (expected("Claude Code"), TASK)


def test_a_turn_that_was_taken_back_leaves_with_no_event(tmp_path):
    turns = [user(TASK), assistant("1", "Yes."), user("Wrong."), assistant("2", "Oh.")]
    claude = chained(*turns, user("Right.", parentUuid="u1"), assistant("3", "Good."))
    codex = [spoken(e["type"], text_of(e["message"])) for e in claude]
    codex.insert(4, event("thread_rolled_back", num_turns=1))
    for lines in (claude, codex):
        log = save(tmp_path / "log.jsonl", lines)
        assert (prompts(log)[-1], outcome(log)[1:4]) == (
            [TASK, "Yes.", "Right.", "Good."],
            (3, 0, 0),
        )


def test_a_subagent_is_an_episode_of_its_own(tmp_path):
    aside = [user("Count crates.", parentUuid=None), assistant("s", "Nine.")]
    lines = chained(*START[:2], *(each | {"isSidechain": True} for each in aside), START[2])
    main, other = read_log(save(tmp_path / "log.jsonl", lines))
    assert (len(main.messages), list(map(text_of, other.messages))) == (
        3,
        ["Count crates.", "Nine."],
    )


def test_a_log_may_start_from_a_summary_or_a_reply(tmp_path):
    save(tmp_path / "a.jsonl", chained(boundary(), SUMMED, user("Go on."), *END))
    save(tmp_path / "b.jsonl", chained(*END))
    assert list(map(text_of, read_episodes(tmp_path)[0].steps[0])) == [SUMMARY, "Go on."]
    episodes = replay(tmp_path, "recorded,summary", 4000, scorer="lite")["episodes"]
    assert [each["steps"] for each in episodes] == [2] * 4
    assert [(each["p_safe"], each["messages"]) for each in episodes[0]["events"]] == [(None, 0)]


def test_an_encrypted_summary_is_not_judged(tmp_path):
    log = save(tmp_path / "a.jsonl", rollout(compacted(item("compaction", encrypted_content="x"))))
    results = replay(log, out=tmp_path / "out", scorer="lite", sample=1)
    [row], [[compaction]] = results["rows"], (each["events"] for each in results["episodes"])
    assert (row["p_safe"], row["evidence_visible"], len(compaction["needed"])) == (None, None, 1)
    assert "does not show its summary" in (tmp_path / "out/results.md").read_text()


def test_a_history_lists_what_was_needed_distorted_and_read_again(tmp_path):
    source = ["import socket", "DOCK_PORT = 58231", "def open_dock(): return socket.socket()"]
    source.append("def close_dock(dock): dock.close()")
    shown = "\n".join(f"{n:6}→{line}" for n, line in enumerate(source, 101))
    lines = [user(TASK), use("r", {"read": "dock.py"}), answer("r", shown)]
    lines += [use("a", LOOK), answer("a", FOUND), boundary()]
    lines += [user("Crate LM-70421 is at dock four. I read dock.py.", isCompactSummary=True)]
    lines += [use("c", {"command": "cat dock.py"}), answer("c", "\n".join(source))]
    lines += [use("d", {"command": "ship LM-70421 --port 58231 --retries 103"}), answer("d", "No.")]
    lines += [use("e", {"command": "cat dock.py"}), answer("e", "\n".join(source))]
    save(tmp_path / "logs" / "log.jsonl", chained(*lines))
    results = replay(tmp_path / "logs", out=tmp_path / "out", scorer="lite")
    [episode] = results["episodes"]
    [found] = episode["events"]
    assert found["needed"] == [{"text": "58231", "line": source[1], "used_at": 4, "back_at": 3}]
    assert [each["step"] for each in found["read_again"]] == [3]
    [wrong] = found["misquoted"]
    assert (wrong["text"], wrong["source"], wrong["used_at"]) == ("LM-70421", FOUND, 4)
    assert found["explanation"]["p_safe"] == found["p_safe"]
    report = (tmp_path / "out/results.md").read_text()
    for text in ("after step 2", "'58231'", "cat dock.py", "A call used 'LM-70421' at step 4"):
        assert text in report
    assert "dropped 1 value that it needed later. It acted on 1 distorted" in results["answer"]


def test_the_logs_own_context_size_is_the_default_budget(tmp_path):
    filler = [line for n in "xyz" for line in (use(n, {}), answer(n, f"word {n} " * 2000))]
    lines = chained(*START, *filler, boundary(preTokens=20_000), SUMMED, *END)
    log = save(tmp_path / "log.jsonl", lines)
    own, given = (replay(log, "recorded,none", b, scorer="lite") for b in (None, 5000))
    assert [row["budget"] for row in own["rows"] + given["rows"]] == [20_000] * 3 + [5000]
    assert [each["episodes"][1]["events"][0]["step"] for each in (own, given)] == [5, 3]


def remade(lines):
    """A copy's lines may have ids of their own."""
    return json.loads(re.sub(r'"u(\d+)"', r'"copy\1"', json.dumps(lines)))


MAIN = chained(*START, boundary(), SUMMED, *END)
OWN = (use("c", {"command": "weigh LM-70412"}), answer("c", "Heavy."))
CODEX_OWN = [item("function_call", call_id="c", name="sh", arguments='{"weigh": "LM-70412"}')]
FORKS = {  # the two sessions, and then the episodes, steps and lost values in all
    "a fork": (MAIN, remade(chained(*START, boundary(), SUMMED, *OWN)), (2, 4, 2)),
    "a fork before it": (MAIN, chained(*START, *OWN), (2, 4, 1)),
    "all of it, resumed": (MAIN, chained(*START, boundary(), SUMMED, *END, *OWN), (1, 4, 1)),
    "resumed from it": (MAIN, chained(boundary(), SUMMED, *END, *OWN, END[-1]), (2, 5, 1)),
    "Codex, with no token counts": (
        HISTORIES["Codex"],
        HISTORIES["Codex"][:7] + CODEX_OWN,
        (2, 4, 2),
    ),
}


@pytest.mark.parametrize("name", FORKS)
def test_what_a_fork_repeats_is_counted_once(tmp_path, name):
    main, fork, (episodes, steps, lost) = FORKS[name]
    save(tmp_path / "fork.jsonl", fork)
    save(tmp_path / "later" / "main.jsonl", main)
    results = replay(tmp_path, scorer="lite")
    [row] = results["rows"]
    assert (row["episodes"], row["steps"] * episodes, row["events"] * episodes) == (
        episodes,
        steps,
        1,
    )
    assert sum(len(each["lost"]) for each in results["episodes"]) == lost
    [listed] = [each for each in replay_report(results) if each.title == "Compactions"]
    assert len(listed.rows) == 1
    assert len({row.task for row in label([tmp_path])}) == 1


def test_a_shared_compaction_is_told_again_only_where_it_cost_the_fork(tmp_path):
    save(tmp_path / "logs/idle.jsonl", chained(*START, boundary(), SUMMED, END[-1]))
    save(tmp_path / "logs/main.jsonl", MAIN)
    save(tmp_path / "logs/scales.jsonl", FORKS["a fork"][1])
    replay(tmp_path / "logs", out=tmp_path / "out", scorer="lite")
    report = (tmp_path / "out/results.md").read_text()
    assert re.findall(r"(\w+), compaction after", report) == ["main", "scales"]
    assert "not listed: 2." in report and "it is counted there" in report
    assert "The scorer is lite." in report


def test_sessions_that_are_only_alike_are_both_counted(tmp_path):
    greeting = user("Hi"), assistant("g", "Hello.")
    for name in "xy":
        look = use(name, LOOK), answer(name, FOUND)
        save(tmp_path / f"{name}.jsonl", chained(*greeting, *look, boundary(), SUMMED, *END))
    [row] = replay(tmp_path, scorer="lite")["rows"]
    assert (row["episodes"], row["steps"], row["events"]) == (2, 4, 1)


def test_a_lists_number_is_no_distortion_and_a_stock_answer_is_not_read_again(tmp_path):
    edited = "The file /home/loom/warehouse/docks/four/crates.py has been updated successfully."
    lines = [user(TASK), use("a", LOOK), answer("a", "Crate 151 is at dock four.")]
    lines += [use("b", {"edit": "one"}), answer("b", edited), boundary()]
    lines += [user("15. Crate is at dock four.", isCompactSummary=True)]
    lines += [use("c", {"edit": "head -n 15"}), answer("c", edited)]
    [episode] = replay(save(tmp_path / "log.jsonl", chained(*lines)), scorer="lite")["episodes"]
    assert [(each["misquoted"], each["read_again"]) for each in episode["events"]] == [([], [])]


def test_claude_codes_records_beside_the_conversation(tmp_path):
    copy = {"type": "api-request-blob", "message": START[0]["message"]}
    note = {"type": "attachment", "attachment": {"type": "date", "zone": "UTC"}}
    save(
        tmp_path / "a.jsonl", [*chained(*START, note | {"rendered": [{"content": "Noon."}]}), copy]
    )
    save(tmp_path / "b.jsonl", [{"type": "ai-title", "aiTitle": "Looms", "sessionId": "b"}])
    save(tmp_path / "tool-results/c.json", [{"type": "text", "text": FOUND}])
    save(tmp_path / "wf_1/journal.jsonl", [{"type": "started", "agentId": "d"}])
    assert prompts(tmp_path)[-1][2:] == [FOUND, "Noon."]


@pytest.mark.parametrize("summariser", ["Help.", "You write summaries.", None])
def test_a_summarisers_request_is_no_step_and_its_summary_is_checked(tmp_path, summariser):
    def request(messages, answer, system="Help."):
        billing = f"x-anthropic-billing-header: cc_version=2.1; cch={len(lines)};"
        asked = {"system": [billing, system], "messages": [each["message"] for each in messages]}
        lines.append({"request": asked, "response": answer["message"]})

    lines, wrong = [], FOUND.replace("412", "421")
    waited, summary = [*START, use("w", {}), answer("w", "Waited.")], user(f"Summary:\n{wrong}")
    shipped = [summary, use("b", {"command": "ship LM-70421"}), answer("b", "No.")]
    request(START[:1], START[1])
    request(START, waited[3])
    if summariser:
        written = assistant("s", f"<summary>\n{wrong}\n</summary>")
        request([*waited, user("Write a summary.")], written, summariser)
    request(shipped[:1], shipped[1])
    request(shipped, END[-1])
    [episode] = replay(save(tmp_path / "a.jsonl", lines), "recorded", scorer="lite")["episodes"]
    [found] = episode["events"]
    assert (episode["steps"], found["step"], found["messages"]) == (4, 2, 5 if summariser else 4)
    assert [each["text"] for each in found["misquoted"]] == ["LM-70421"]


def generations(*pairs):
    shared = {"traceId": "t", "type": "GENERATION", "parentObservationId": "g0"}
    made = [shared | {"input": given, "output": output} for given, output in pairs]
    made[0]["parentObservationId"] = None
    return [{"observations": [e | {"id": f"g{n}", "startTime": n} for n, e in enumerate(made)]}]


ASKED = {"role": "user", "content": TASK}
CALLED = {"role": "assistant", "tool_calls": [{"id": "a", "name": "sh", "args": LOOK}]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": FOUND}
THOUGHT = {"type": "Microsoft.Extensions.AI.TextReasoningContent", "content": {"text": ""}}
LANGFUSE = {
    "a tool's name as its role": [
        ([ASKED], CALLED),
        ([ASKED, CALLED, {"role": "sh", "content": FOUND}], "Done."),
    ],
    "a wrapper, and bare calls": [
        ({"prompt": TASK}, "Done."),
        ([ASKED], [{"toolCallId": "a", "toolName": "sh", "input": LOOK}]),
        ([ASKED, CALLED, RESULT], "Done."),
    ],
    "a text, and then only what is new": [
        ({"args": [TASK]}, CALLED),
        ([RESULT], {"parts": [THOUGHT, {"type": "text", "content": "Done."}]}),
    ],
}


@pytest.mark.parametrize("name", LANGFUSE)
def test_langfuse_keeps_each_frameworks_own_shapes(tmp_path, name):
    log = save(tmp_path / "trace.json", generations(*LANGFUSE[name]))
    assert prompts(log)[-1] == [TASK, 'sh {"command": "crates"}', FOUND, "Done."]
    assert outcome(log)[1:4] == (2, 1, 0)


EDITED = {"context_management": {"applied_edits": [{"type": "clear_tool_uses_20250919"}]}}
ODD = {"type": "hologram", "beam": "LM-70412"}


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (chained(*START, assistant("m", ODD), assistant("n", ODD)), "line 4.*'hologram'"),
        (chained(*START, {"type": "hologram"}), "line 4.*'hologram'"),
        (chained(*START, {"type": "system", "subtype": "snip_boundary"}), "snip_boundary"),
        (chained(*START, {"type": "assistant", "message": CALLED | EDITED}), "server edited"),
        (generations(("system: Help.\nuser: Hi", "None")), "made them one text"),
        (rollout(item("hologram", beam="x")), "line 7.*'hologram'"),
        (rollout({"type": "hologram", "payload": {"content": "x"}}), "'hologram'"),
        ([*kinds(), {"kind": "Hologram", "source": "agent"}], "'Hologram'"),
        (atif(*ATIF_START, managed("truncate")), "step 3.*'truncate'"),
        ([{"span_id": "a", "attributes": {}}], "CAPTURE_MESSAGE_CONTENT"),
        ([{"type": "thread.started"}], "codex exec"),
        ([{"messages": [{"role": "user", "content": [each]}]} for each in ("a", ODD)], "hologram"),
        ([{"messages": [{"role": "user", "body": "Hi"}]}] * 50, "'body'"),
        ([{"role": "assistant", "content": "", "api_calls": [{"to": "sh"}]}], "'apicalls'"),
        ([{"input": [{"role": "user", "content": "Hi"}], "previous_response_id": "r"}], "'r'"),
        ([{"other": n} for n in range(50)], "no other format"),
    ],
)
def test_what_is_not_understood_refuses_the_file_in_one_message(tmp_path, records, cause):
    problems = []
    assert read_episodes(save(tmp_path / "log.jsonl", records), problems.append) == []
    assert len(problems) == 1
    with pytest.raises(FormatError, match=rf"log\.jsonl.*{cause}"):
        read_log(tmp_path / "log.jsonl")


CALL = {"name": "sh", "arguments": LOOK}
DIALECTS = {
    "typed values": [
        {"role": "user", "content": [{"type": "text", "value": TASK}]},
        {"role": "assistant", "content": [{"type": "tool_call", "value": json.dumps(CALL)}]},
        {"role": "tool", "content": [{"type": "text", "value": FOUND}]},
    ],
    "Gemini": [
        {"role": "user", "parts": [{"text": TASK}]},
        {"role": "model", "parts": [{"text": "hm", "thought": True}, {"functionCall": CALL}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "sh", "response": FOUND}}]},
    ],
    "Bedrock": [
        {"role": "user", "content": [{"text": TASK}]},
        {"role": "assistant", "content": [{"toolUse": {"name": "sh", "input": LOOK}}]},
        {"role": "user", "content": [{"toolResult": {"content": [{"text": FOUND}]}}]},
    ],
    "ShareGPT": [
        {"from": "human", "value": TASK},
        {"from": "function_call", "value": json.dumps(CALL)},
        {"from": "observation", "value": FOUND},
    ],
    "text and camel case": [
        {"role": "user", "text": TASK},
        {"role": "assistant", "toolCalls": [{"toolName": "sh", "args": LOOK}]},
        {"role": "tool", "content": [{"type": "tool-result", "result": FOUND}]},
    ],
    "LangChain's serialisers": [
        {"type": "human", "data": {"content": TASK}},
        {
            "lc": 1,
            "id": ["langchain", "AIMessage"],
            "kwargs": {"content": "", "additional_kwargs": {"tool_calls": [{"function": CALL}]}},
        },
        {"type": "tool", "data": {"content": FOUND}},
    ],
}


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_keeps_its_text_and_its_calls(tmp_path, name):
    [episode] = read_log(save(tmp_path / "log.json", [{"messages": DIALECTS[name]}]))
    assert [(each["role"], text_of(each)) for each in episode.messages] == [
        ("user", TASK),
        ("assistant", 'sh {"command": "crates"}'),
        ("tool", FOUND),
    ]


def test_requests_that_leave_their_prompt_on_the_server_drop_nothing(tmp_path):
    def request(name, given, output, **more):
        response = {"id": name, "output": [output["payload"]]}
        return {"input": [given["payload"]], "response": response, **more}

    call = item("local_shell_call", call_id="a", action=LOOK)
    result = item("local_shell_call_output", call_id="a", output=FOUND)
    lines = [request("1", spoken("user", TASK), call)]
    lines += [request("2", result, spoken("assistant", "Done."), previous_response_id="1")]
    assert outcome(save(tmp_path / "log.jsonl", lines)) == ("requests", 2, 1, 0, [])
