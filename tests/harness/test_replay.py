import csv
import json

import pytest
from servers import Scripted, call, echo_player
from worlds import EchoReader, make_echo

import memgym_envs
from memgym_envs import ObservationReplayRunner, compute_auto_fork_step, models, replay
from memgym_envs.harness.episodes import play
from memgym_envs.harness.replay.recorded_episodes import as_recorded_episode
from memgym_envs.memory_spaces import MessageMemory, estimate_tokens, make_strategy
from memgym_envs.models import Reply
from memgym_envs.utils.json_files import FormatError
from memgym_envs.wrappers import ChatActions, ManagedMemory, RecordTrajectory, read_trajectories


def said(role, content):
    return {"role": role, "content": content}


def booking(order="AB1234", chatter=6):
    """The order's id is given at step 1, and asked for again and used after the chatter."""
    messages = [said("system", "You are a clerk."), said("user", f"Hello from {order[::-1]}")]
    messages += [said("assistant", "What is your order id?"), said("user", f"It is {order}.")]
    for n in range(chatter):
        messages += [
            said("assistant", f"Noted {order[0] * n}."),
            said("user", "blah " * 80 + "x" * n + "."),
        ]
    cancel = said("assistant", "") | {"tool_calls": [call("cancel", {"id": order})]}
    result = said("tool", "cancelled") | {"tool_call_id": "c1"}
    return [*messages, cancel, result, said("assistant", "Sorry. Please, what is the order ID?")]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def requests_of(messages, manage):
    ends = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    return [
        {"messages": manage(messages[:n]), "response": {"choices": [{"message": messages[n]}]}}
        for n in ends
    ]


def record(folder, strategy="none", budget=100_000, seed=3):
    env = RecordTrajectory(ManagedMemory(make_echo(budget=budget), strategy), folder)
    with env:
        play(env, EchoReader(), *env.reset(seed=seed))
    return read_trajectories(env.path)[0]


def test_replay_measures_and_names_what_was_lost(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [{"messages": booking()}])
    results = replay(log, "full,none,summary", 450, tmp_path / "out")
    full, none, summary = results["rows"]
    assert [row["evidence_visible"] for row in results["rows"]] == [1, 0, 1]
    assert full["compression"] == 1 < none["compression"] == full["tokens"] / none["tokens"]
    assert (full["p_safe"], none["repeated_questions"], summary["writer"]) == (
        None,
        1,
        "extractive",
    )
    assert results["episodes"][1]["lost"] == [
        {"text": "AB1234", "seen_at": 1, "lost_at": 6, "used_at": 8}
    ]
    assert results == json.loads((tmp_path / "out/results.json").read_text())
    assert "'AB1234' of step 1, used at step 8" in (tmp_path / "out/results.md").read_text()


def test_the_writers_tokens_count_against_compression(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [{"messages": booking()}])
    [row] = replay(log, "summary", 450, writer=Scripted("It is AB1234."))["rows"]
    assert row["writer_tokens"] == 15 * row["events"] > 0
    assert row["compression"] == row["full_tokens"] / (row["tokens"] + row["writer_tokens"])


def test_a_broken_log_is_named_and_the_others_run(tmp_path):
    good = json.dumps({"messages": booking()})
    (tmp_path / "a.jsonl").write_text(
        f'{good}\n{good[:-9]}\n{{"messages": [7]}}\n{good}\n{good[:50]}'
    )
    (tmp_path / "b.json").write_text('{\n "messages": [\n  oops\n ]\n}')
    write_lines(tmp_path / "c.jsonl", [{"messages": [said("user", "word " * 900)]}])
    results = replay([tmp_path, tmp_path / "gone.json"], "none", 450, tmp_path / "out")
    assert results["rows"][0]["episodes"] == 2
    places = ["a.jsonl, line 2:", "a.jsonl, line 5:", "a.jsonl, line 3,", "b.json, line 3:"]
    for place, problem in zip(
        [*places, "gone.json", "too small"], results["problems"], strict=True
    ):
        assert place in problem
    assert replay(tmp_path, "none", 450)["rows"] == results["rows"]  # its results are no log
    with pytest.raises(FormatError, match="line 3"):
        replay(tmp_path / "b.json")


@pytest.mark.parametrize("strategy", ["window(steps=3)", "mask", "summary", "bm25", "notes"])
def test_recorded_finds_the_events_of_an_agent_that_manages_itself(tmp_path, strategy):
    log = write_lines(tmp_path / "log.jsonl", requests_of(booking(), MessageMemory(strategy, 450)))
    recorded, again = replay(log, ["recorded", strategy], 450)["episodes"]
    steps = [{e["step"] for e in each["events"]} - {9} for each in (recorded, again)]
    assert steps[0] == steps[1] != set()
    assert recorded["lost"] == again["lost"]
    assert as_recorded_episode(log).steps == as_recorded_episode(booking()).steps


def test_find_says_when_a_text_entered_and_left(tmp_path):
    manage = MessageMemory("window(steps=3)")
    log = write_lines(tmp_path / "log.jsonl", requests_of(booking(), manage))
    results = replay(log, find=["ab1234", "unicorn"], step=4, out=tmp_path / "out")
    found, absent = results["episodes"][0]["found"]
    assert [(span["entered"], span["left"]) for span in found["spans"]] == [(1, 4), (8, None)]
    assert (found["visible_at_step"], absent["spans"]) == (False, [])
    assert replay(log, find="AB1234", step=3)["episodes"][0]["found"][0]["visible_at_step"]
    report = (tmp_path / "out/results.md").read_text()
    assert "entered at step 1 and left at step 4" in report
    assert "'unicorn' never entered" in report
    [repeat] = results["episodes"][0]["repeats"]
    assert (repeat["step"], repeat["earlier"], repeat["answer_in_sight"]) == (9, 1, False)


def restart(messages, kept=2):
    summary = said("user", "Summary: an order.")
    return messages if len(messages) < 8 else [*messages[:kept], summary, *messages[8:]]


def test_a_compaction_that_keeps_only_the_instructions_is_followed(tmp_path):
    lines = requests_of(booking(), lambda messages: restart(messages, kept=1))
    lines += requests_of(booking("CD5678", 1), list)
    first, second = replay(write_lines(tmp_path / "log.jsonl", lines), "recorded")["episodes"]
    assert (first["steps"], second["steps"], second["events"]) == (9, 4, [])
    assert ([event["step"] for event in first["events"]], len(first["lost"])) == ([3], 1)


def test_interleaved_conversations_retries_and_side_requests_are_told_apart(tmp_path):
    first = requests_of(booking(), MessageMemory("window(steps=2)"))
    second = requests_of(booking("CD5678", 5), restart)
    side = {"messages": [said("system", "Write a title."), said("user", "Hello")]}
    lines = [line for pair in zip(first, second, strict=False) for line in reversed(pair)]
    lines[4:4] = [side, lines[2]]
    lines += first[len(second) :]
    for line in lines:
        line.pop("response", None)
    episodes = replay(write_lines(tmp_path / "log.jsonl", lines), "recorded")["episodes"]
    assert sorted(each["steps"] for each in episodes) == [7, 8]


def with_clock(n, line):
    system = said("system", f"It is 10:{n:02}. You are a clerk.")
    return [line | {"messages": [system, *line["messages"][1:]]}]


TITLE = {"messages": [said("system", "Write a title."), said("user", "Hi")], "session_id": "s"}


@pytest.mark.parametrize(
    "vary",
    [
        with_clock,
        lambda n, line: [{"messages": line["messages"]}, line] if n % 3 else [line],
        lambda n, line: [line | {"session_id": "s"}, *[TITLE] * (n == 4)],
        lambda n, line: [{"role": "agent", "request": line}],
    ],
    ids=["a clock", "retries", "a side request", "an envelope"],
)
def test_a_loggers_habits_change_no_event(tmp_path, vary):
    def trace(lines):
        episodes = replay(write_lines(tmp_path / "log.jsonl", lines), find="AB1234")["episodes"]
        return [(e["steps"], len(e["events"]), e["lost"], e["found"]) for e in episodes]

    lines = requests_of(booking(), MessageMemory("window(steps=1)"))
    assert trace([each for n, line in enumerate(lines) for each in vary(n, line)]) == trace(lines)
    assert trace(lines)[0][:2] == (9, 7)


def test_trials_of_one_task_and_lone_requests_are_episodes_of_their_own(tmp_path):
    lines = [line | {"task_id": 7} for line in requests_of(booking(), list)]
    lines = [*lines, *lines, requests_of(booking("CD5678"), list)[0]]
    episodes = replay(write_lines(tmp_path / "log.jsonl", lines), "recorded")["episodes"]
    assert [(each["steps"], each["events"]) for each in episodes] == [(9, []), (9, []), (1, [])]


def test_an_agent_that_writes_its_history_into_one_message(tmp_path):
    notes = [f"Note {n}: the part is K{n}000." for n in range(6)]
    prompts = ("\n".join(["Sort the parts.", *notes[max(n - 3, 0) : n]]) for n in range(7))
    log = write_lines(tmp_path / "log.jsonl", [{"messages": [said("user", p)]} for p in prompts])
    [span] = replay(log, find="K1000")["episodes"][0]["found"][0]["spans"]
    assert (span["entered"], span["left"]) == (2, 5)


@pytest.mark.parametrize(
    "form",
    [
        "```bash\ncat {}\n```",
        "<mswea_bash_command>cat {}</mswea_bash_command>",
        "<function=read>\n<parameter=path>{}</parameter>\n</function>",
        "Thought: look\nAction: read[{}]",
    ],
)
def test_commands_in_text_count_as_calls(tmp_path, form):
    turn = [said("assistant", form.format("app.py")), said("user", "ok")]
    log = write_lines(tmp_path / "log.jsonl", [said("user", "Fix app.py"), *turn, *turn])
    [row] = replay(log, "none")["rows"]
    assert (row["evidence_used"], row["repeated_calls"]) == (2, 1)


def test_an_empty_reply_is_no_agreement():
    runner = ObservationReplayRunner(Scripted(""), "window(steps=2)", ask="first")
    assert runner.run(booking())["divergence_rate"] == 1


def test_real_episodes_as_chat_lines_are_not_taken_for_requests(logs, tmp_path):
    rows = json.loads((logs / "tau-bench-airline-gpt-4o.json").read_text())
    lines = [{"task_id": row["task_id"], "messages": row["traj"]} for row in rows]
    [row] = replay(write_lines(tmp_path / "log.jsonl", lines), find="economy")["rows"]
    assert (row["episodes"], row["events"]) == (120, 0)


def test_whole_episodes_one_to_a_line_are_not_taken_for_requests(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [{"messages": booking(o)} for o in ("AB12", "CD34")])
    for strategy in ("none", "recorded"):
        [row] = replay(log, strategy)["rows"]
        assert (row["env"], row["episodes"]) == ("chat", 2)


def test_the_policy_is_asked_only_where_the_context_changed():
    def clerk(asked):
        return Reply(said("assistant", "") | {"tool_calls": [call("cancel", '{"id":"AB1234"}')]})

    def run(**options):
        model = Scripted(clerk)
        result = ObservationReplayRunner(model, "window(steps=6)", **options).run(booking())
        assert len(model.asked) == result["policy_calls"]
        return result

    result = run()
    assert [(each["step"], each["diverged"]) for each in result["judged"]] == [
        (8, False),
        (9, True),
    ]
    assert (result["divergence_rate"], result["policy_call_savings"]) == (0.5, 1 - 2 / 9)
    assert run(ask="first")["policy_calls"] == 1
    assert run(control=True)["control_divergence_rate"] == 0.5


def test_divergence_shows_the_step_that_needed_what_was_lost(tmp_path, server):
    recording = record(tmp_path / "episodes")
    for strategy, diverged in (("none", [15]), ("summary", [])):
        judged = ObservationReplayRunner(EchoReader(), strategy, 1200, ask="changed").run(recording)
        assert [each["step"] for each in judged["judged"] if each["diverged"]] == diverged
    server.answer = echo_player
    model = models.load(f"m@{server.url}")
    for text_actions in (False, True):
        options = {"model": model, "ask": "changed", "text_actions": text_actions}
        none, summary = replay(tmp_path, "none,summary", 1200, **options)["rows"]
        assert none["divergence_rate"] == 1 / none["policy_calls"]
        assert (summary["divergence_rate"], summary["writer"]) == (0, "m")
        assert (none["evidence_used"], none["evidence_visible"]) == (1, 0)


@pytest.mark.parametrize("strategy", ["none", "window", "mask", "notes", "structured", "amem"])
def test_a_replay_of_our_own_recording_gives_the_live_prompts(tmp_path, strategy):
    live = record(tmp_path, strategy, 1200)
    for recording in (live, record(tmp_path)):
        frames = as_recorded_episode(recording).under(
            make_strategy(strategy), 1200, estimate_tokens
        )
        prompts = [frame.messages for frame in frames]
        assert prompts[:-1] == [moment.messages for moment in live.moments()][:-1]
    assert compute_auto_fork_step(live, strategy) is None


@pytest.mark.parametrize("strategy", ["none", "window(steps=3)", "mask", "summary", "bm25", "mem0"])
def test_a_live_fork_equals_a_run_from_the_start(tmp_path, strategy):
    parent, from_start = record(tmp_path), record(tmp_path, strategy, 1200)
    step = compute_auto_fork_step(parent, strategy, 1200)
    assert step == next(each["step"] for each in from_start.steps if each["info"]["condensations"])
    asked = []
    env = RecordTrajectory(ManagedMemory(make_echo(budget=1200), strategy), tmp_path)
    play(
        env, lambda obs: asked.append(1) or EchoReader()(obs), *memgym_envs.fork(env, parent, step)
    )
    assert read_trajectories(env.path) == [from_start]
    assert len(asked) == 15 - step


def test_a_fork_of_an_unseeded_chat_episode_and_of_a_changed_world(tmp_path):
    env = RecordTrajectory(ChatActions(make_echo()), tmp_path)
    env.reset()
    for command in ("roll", "look"):
        obs = env.step(
            said("assistant", "") | {"tool_calls": [call("action", {"command": command})]}
        )[0]
    [recording] = read_trajectories(env.path)
    assert (
        memgym_envs.fork(ChatActions(make_echo()), recording, 2)[0]["messages"] == obs["messages"]
    )
    recording.header["world_seed"] += 1
    with pytest.raises(memgym_envs.ReplayDiverged, match="step 1"):
        memgym_envs.fork(make_echo(), recording, 2)


def test_logged_text_stays_text_in_csv_and_markdown(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [{"task_id": "<b>|x", "messages": booking()}])
    replay(log, {"=1+1|<i>": "none"}, 450, tmp_path)
    [row] = csv.DictReader((tmp_path / "results.csv").open())
    assert row["strategy"] == "'=1+1|<i>"
    assert "| =1+1\\|\\<i\\> |" in (report := (tmp_path / "results.md").read_text())
    assert "<b>" not in report


def test_the_real_logs(logs):
    results = replay(logs, "full,none,summary", 3000)
    rows = {(row["env"], row["strategy"]): row for row in results["rows"]}
    assert (rows["SWE-agent", "none"]["episodes"], results["problems"]) == (2, [])
    full, none, summary = (rows["tau-bench", name] for name in ("full", "none", "summary"))
    assert (full["episodes"], full["evidence_visible"]) == (120, 1)
    assert replay(logs, "full,none,summary", 3000, workers=2) == results
    assert 0.5 < none["evidence_visible"] < summary["evidence_visible"] < 1


def test_an_index_over_the_memory_budget_is_named(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [{"messages": booking(chatter=40)}])
    [row] = replay(log, ["bm25"], 450, tmp_path / "out")["rows"]
    assert row["index_tokens"] > row["memory_budget"] == 2000
    assert "over the memory budget of 2,000" in (tmp_path / "out/results.md").read_text()
