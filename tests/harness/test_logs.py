import json
import random

import pytest

from memgym_envs.harness.labelling.evidence import rows_from_log
from memgym_envs.harness.logs.reader import LoggedEpisode, read_log
from memgym_envs.memory_spaces.literals import literals
from memgym_envs.memory_spaces.messages import used_in_calls
from memgym_envs.utils.journal import Journal
from memgym_envs.utils.json_files import FormatError

ROWS = [{"task_id": n, "traj": [{"role": "user", "content": f"é\u2028{n}"}]} for n in range(2)]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(ROWS, indent=2).encode(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        ("\n" + LINES.replace("\n", "\r\n\r\n") + "\r\n").encode(),
        LINES.replace("role", "Role").replace("user", "USER").replace("traj", "Traj").encode(),
    ],
    ids=["array", "bom", "utf-16", "crlf and blanks", "letter case"],
)
def test_files_as_people_save_them(tmp_path, data):
    (tmp_path / "log.json").write_bytes(data)
    expected = [LoggedEpisode(str(row["task_id"]), "tau-bench", row["traj"]) for row in ROWS]
    assert read_log(tmp_path / "log.json") == expected


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "is empty"),
        (LINES.encode() + b"\n\n{'a': 1}", "line 4: not valid JSON"),
        (b'{"a": 1}\n"\xe9"', "line 2: not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'[{"steps": []}]', "item 1: found no list of messages"),
        (b'{"messages": [{"role": "user"}, 3]}', "line 1, message 2: a message needs a role"),
        (b'[{"role": "assistant", "tool_calls": [1]}]', "tool calls"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_broken_log_names_the_place(tmp_path, data, complaint):
    (tmp_path / "log.json").write_bytes(data)
    with pytest.raises(FormatError, match=rf"log\.json.*{complaint}"):
        read_log(tmp_path / "log.json")


def test_the_real_logs(logs):
    episodes = read_log(logs / "tau-bench-airline-gpt-4o.json")
    assert (len(episodes), len({episode.task for episode in episodes})) == (120, 30)
    [with_calls] = read_log(logs / "swe-agent-marshmallow-1867.traj")
    assert with_calls.messages[3]["tool_call_id"] == with_calls.messages[2]["tool_calls"][0]["id"]
    [in_text] = read_log(logs / "swe-agent-pydicom-1458.traj")
    assert used_in_calls(in_text.messages[2]).strip() == "create reproduce_bug.py"


def test_literals_have_one_spelling():
    text = r'Pay $250.00 by 2024-05-27T10:00, to ann@x.org.\nOrder #W0001 in src/app.py: "a_b".'
    assert literals(text) == {
        "250": "number",
        "2024-05-27": "date",
        "00": "number",
        "ann@x.org": "email",
        "W0001": "id",
        "app.py": "file",
        "a_b": "name",
    }


@pytest.mark.parametrize(("reminder", "is_harmful"), [("go on", True), ("it is AB1234", False)])
def test_a_drop_is_harmful_unless_somebody_repeats_what_it_held(reminder, is_harmful):
    call = {"function": {"name": "cancel", "arguments": '{"id": "AB1234"}'}}
    texts = ["Cancel AB1234, not CD5678.", "Sure?", "Yes.", "Really?", reminder]
    messages = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
    rows = list(rows_from_log(LoggedEpisode("t", "chat", messages), 50, random.Random(0)))
    assert {messages[0] in row.after for row in rows} == {True, False}
    for row in rows:
        assert row.needed == ({"AB1234"} if is_harmful and messages[0] not in row.after else set())


def test_a_journal_goes_on_after_a_torn_line(tmp_path):
    Journal(tmp_path / "j").add("a", 1)
    with (tmp_path / "j").open("a") as file:
        file.write('{"format": "memg')
    Journal(tmp_path / "j").add("b", 2)
    assert Journal(tmp_path / "j").done == {"a": 1, "b": 2}


CALL = {"id": "c1", "type": "function", "function": {"name": "get", "arguments": '{"id": 7}'}}
CHAT = [
    {"role": "system", "content": "Rules."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Looking.", "tool_calls": [CALL]},
    {"role": "tool", "content": "found", "tool_call_id": "c1"},
]
BLOCKS = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "hm"},
            {"type": "text", "text": "Looking."},
            {"type": "tool_use", "id": "c1", "name": "get", "input": {"id": 7}},
        ],
    },
    {
        "role": "user",
        "content": [
            {
                "type": "tool_result",
                "tool_use_id": "c1",
                "content": [{"type": "text", "text": "found"}],
            }
        ],
    },
]
ITEMS = [
    {"type": "reasoning", "summary": []},
    {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Looking."}],
    },
    {"type": "function_call", "call_id": "c1", "name": "get", "arguments": '{"id": 7}'},
]
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "found"}
TAU2_CALLS = [{"id": "c1", "name": "get", "arguments": {"id": 7}, "requestor": "assistant"}]
TAU2 = [
    {"role": "user", "content": None, "tool_calls": [{"name": "reboot", "requestor": "user"}]},
    {"role": "tool", "id": "u1", "content": "done", "requestor": "user"},
    {"role": "user", "content": "Hi", "tool_calls": None},
    {"role": "assistant", "content": "Looking.", "tool_calls": TAU2_CALLS},
    {"role": "tool", "id": "c1", "content": "found", "requestor": "assistant"},
]
MINI = {"trajectory_format": "mini-swe-agent-1.1"}


@pytest.mark.parametrize(
    ("kind", "record"),
    [
        ("chat", CHAT),
        ("chat", {"system": [{"type": "text", "text": "Rules."}], "messages": BLOCKS}),
        ("chat", [{"type": "summary"}, *({"message": each} for each in [CHAT[0], *BLOCKS])]),
        ("chat", {"instructions": "Rules.", "input": [CHAT[1], *ITEMS, OUTPUT]}),
        ("mini-swe-agent", MINI | {"messages": [*CHAT, {"role": "exit", "content": "diff"}]}),
        (
            "mini-swe-agent",
            MINI | {"messages": [*CHAT[:2], {"object": "response", "output": ITEMS}, OUTPUT]},
        ),
        (
            "tau2",
            {
                "info": {"environment_info": {"policy": "Rules."}},
                "simulations": [{"task_id": "1", "messages": TAU2}],
            },
        ),
    ],
)
def test_every_format_gives_the_same_messages(tmp_path, kind, record):
    (tmp_path / "log.json").write_text(json.dumps(record))
    [episode] = read_log(tmp_path / "log.json")
    assert (episode.format, episode.messages) == (kind, CHAT)
