import pytest
from worlds import make_echo, prompt, run

from memgym_envs.memory_spaces import estimate_tokens
from memgym_envs.memory_spaces.files import FileEdit


def text_of(env, path="a.md"):
    return env.unwrapped.memory.files[path].text


@pytest.fixture
def env(env):
    run(env, "create", path="a.md", file_text="one\ntwo\nthree\n")
    return env


@pytest.mark.parametrize(
    ("op", "arguments", "expected"),
    [
        ("view", {}, "1\tone\n2\ttwo\n3\tthree"),
        ("view", {"view_range": [2, -1]}, "2\ttwo\n3\tthree"),
        ("view", {"view_range": [1, 1]}, "1\tone"),
        ("tail", {"lines": 2}, "2\ttwo\n3\tthree"),
        ("tail", {"lines": 9}, "1\tone\n2\ttwo\n3\tthree"),
        ("count", {"query": "T"}, "2"),
        ("search", {"query": "TW"}, "a.md:2: two"),
        ("search", {"query": "t.o"}, "No line matches."),
    ],
)
def test_reading(env, op, arguments, expected):
    assert run(env, op, path="/memories/a.md", **arguments) == {
        "op": op,
        "ok": True,
        "text": expected,
    }


@pytest.mark.parametrize(
    ("op", "arguments", "expected", "is_event"),
    [
        ("append", {"text": "four"}, "one\ntwo\nthree\nfour\n", False),
        ("insert", {"insert_line": 0, "insert_text": "zero\n"}, "zero\none\ntwo\nthree\n", False),
        ("insert", {"insert_line": 2, "insert_text": "x"}, "one\ntwo\nx\nthree\n", False),
        ("str_replace", {"old_str": "two", "new_str": "2"}, "one\n2\nthree\n", True),
        ("str_replace", {"old_str": "two", "new_str": "two!"}, "one\ntwo!\nthree\n", False),
        ("str_replace", {"old_str": "w", "new_str": "www"}, "one\ntwwwo\nthree\n", True),
        ("str_replace", {"old_str": "two", "new_str": "twofold"}, "one\ntwofold\nthree\n", True),
        ("create", {"file_text": "new"}, "new", True),
        ("create", {"file_text": "three\ntwo\none\n"}, "three\ntwo\none\n", False),
        ("upsert", {"key": "door", "text": "shut"}, "one\ntwo\nthree\ndoor: shut\n", False),
    ],
)
def test_writing_is_an_event_only_when_it_destroys_text(env, op, arguments, expected, is_event):
    *_, info = env.step({"memory": [{"op": op, "path": "a.md", **arguments}]})
    assert text_of(env) == expected
    assert [event["kind"] for event in info["condensations"]] == ["file"] * is_event


def test_upsert_replaces_only_its_own_key(env):
    for key, text in (("1,2", "wall"), ("1,22", "lava"), ("1,2", "door\nopen")):
        run(env, "upsert", path="map", key=key, text=text)
    assert text_of(env, "map") == "1,2: door open\n1,22: lava\n"


def test_folders_are_renamed_listed_and_deleted(env):
    run(env, "append", path="log/x", text="1")
    run(env, "append", path="logs", text="2")
    assert run(env, "rename", old_path="log", new_path="old/log")["ok"]
    assert run(env, "view", path="/memories")["text"].split("\n") == [
        "a.md (3 lines)",
        "logs (1 lines)",
        "old/log/x (1 lines)",
    ]
    obs, *_, info = env.step({"memory": [{"op": "delete", "path": "old"}]})
    assert [file["path"] for file in obs["memory"]["files"]] == ["a.md", "logs"]
    assert "a.md (3 lines), logs (1 lines)" in obs["messages"][-1]["content"]
    assert info["condensations"][0]["tokens_after"] < info["condensations"][0]["tokens_before"]


@pytest.mark.parametrize(
    ("op", "arguments", "reason"),
    [
        ("view", {"path": "b.md"}, "There is no b.md"),
        ("view", {"path": "a.md", "view_range": [5, 9]}, "within 1 to 3"),
        ("view", {"path": "a.md", "view_range": [1]}, "view_range"),
        ("view", {"path": "/etc/passwd"}, "outside"),
        ("create", {"path": "../x", "file_text": ""}, "outside"),
        ("create", {"path": "a.md/x", "file_text": ""}, "inside a file"),
        ("create", {"path": "", "file_text": ""}, "folder"),
        ("create", {"path": "x\ny", "file_text": ""}, "one line"),
        ("create", {"path": "a.md", "file_text": "word " * 5000}, "the limit is 2000"),
        ("create", {"path": "a.md"}, "file_text is missing"),
        ("append", {"path": "a.md", "text": "x", "colour": "red"}, "not an argument"),
        ("str_replace", {"path": "a.md", "old_str": "t"}, "2 times"),
        ("str_replace", {"path": "a.md", "old_str": ""}, "not in"),
        ("insert", {"path": "a.md", "insert_line": 4, "insert_text": "x"}, "0 to 3"),
        ("tail", {"path": "a.md", "lines": 0}, "at least 1"),
        ("rename", {"old_path": "a.md", "new_path": "a.md"}, "different"),
        ("delete", {"path": "/memories"}, "root"),
        ("explode", {}, "Unknown operation"),
    ],
)
def test_a_bad_operation_gives_a_reason_and_changes_nothing(env, op, arguments, reason):
    files = dict(env.unwrapped.memory.files)
    result = run(env, op, **arguments)
    assert not result["ok"]
    assert reason in result["text"]
    assert env.unwrapped.memory.files == files


def test_rename_never_overwrites(env):
    run(env, "append", path="b.md", text="b")
    assert "already exists" in run(env, "rename", old_path="b.md", new_path="a.md")["text"]


def test_files_never_touch_the_host(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(env, "create", path="notes.md", file_text="x")["ok"]
    assert not run(env, "create", path=str(tmp_path / "notes.md"), file_text="x")["ok"]
    assert not list(tmp_path.iterdir())


def test_many_files_keep_the_listing_short_and_reset_clears_them():
    env = make_echo(budget=20_000, memory_budget=20_000)
    env.reset(seed=0)
    writes = [{"op": "append", "path": f"note{n}.md", "text": "x"} for n in range(257)]
    obs, *_ = env.step({"memory": writes, "reply": "Saving."})
    assert [result["ok"] for result in obs["memory"]["results"]] == [True] * 256 + [False]
    assert prompt(obs).endswith(" more]")
    assert env.reset()[0]["memory"]["files"] == []


def test_a_large_file_is_counted_by_its_changes_and_never_drifts_far():
    edit = FileEdit({}, 200_000, estimate_tokens)
    edit.create("map.md", "".join(f"cell {n}: grass\n" for n in range(9000)))
    for number in range(300):
        edit.upsert("map.md", f"cell {number * 29}", "a b " * (number % 5))
        edit.str_replace("map.md", f"cell {8999 - number}: grass\n", "x\ny" * (number % 2))
        edit.append("map.md", f"cell {9000 + number}: sand")
    text, lines, tokens, _ = edit.files["map.md"]
    assert lines == text.count("\n") and abs(tokens - estimate_tokens(text)) < 40
