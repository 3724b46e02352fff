"""Reading datasets' rows, and the rules that grade them. No engine is needed."""

import json

import gymnasium as gym
import pyarrow
import pyarrow.parquet
import pytest

from memgym_envs.sandbox import SandboxError
from memgym_envs.tracks.swe.docker.instances import SweInstance, load_instances
from memgym_envs.tracks.swe.docker.logs import failed_tests
from memgym_envs.tracks.swe.docker.patches import paths_in
from memgym_envs.tracks.swe.docker.protected import set_aside
from memgym_envs.tracks.swe.docker.specs import image_of, recipe_for, smith_test_files
from memgym_envs.utils.json_files import FormatError

ROW = {"instance_id": "a__b-1", "version": "1.10", "FAIL_TO_PASS": ["t[a'b]"], "PASS_TO_PASS": []}


def instance(**fields):
    return SweInstance(**{"instance_id": "Ab__c-1", "fail_to_pass": ["t"], **fields})


def write_parquet(path, rows):
    path.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


@pytest.mark.parametrize("spell", [list, json.dumps, repr])
@pytest.mark.parametrize("name", ["rows.json", "rows.jsonl", "rows.PARQUET"])
def test_every_file_and_spelling_gives_the_same_row(tmp_path, name, spell):
    row = ROW | {key: spell(ROW[key]) for key in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    if name.endswith("PARQUET"):
        write_parquet(tmp_path / name, [row])
    else:
        (tmp_path / name).write_text(json.dumps([row] if name == "rows.json" else row), "utf-8-sig")
    track = gym.make("MemGym/SWE-v0", tasks=tmp_path / name).unwrapped.track
    expected = SweInstance(instance_id="a__b-1", version="1.10", fail_to_pass=["t[a'b]"])
    assert [track.tasks[each] for each in track.task_ids] == [expected]


def test_a_copy_of_a_dataset_has_its_splits(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (copy := tmp_path / "copy").mkdir()
    for split in ("train", "test"):
        write_parquet(copy / f"data/{split}-00000-of-00001.parquet", [ROW | {"instance_id": split}])

    def ids(split):
        return gym.make("MemGym/SWE-v0", tasks=str(copy), split=split).unwrapped.task_ids

    assert (ids("test"), ids("all")) == (["test"], ["train", "test"])
    with pytest.raises(ValueError, match="Use train, test or all"):
        ids("dev")


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([ROW, ROW], "item 2: the id 'a__b-1' is used twice"),
        ([ROW, {"repo": "x"}], "item 2: a row needs an instance_id"),
        ([ROW | {"FAIL_TO_PASS": "test_a, test_b"}], "item 1: FAIL_TO_PASS: .*list of tests"),
        ([ROW | {"base_commit": "a; ls"}], "item 1: base_commit"),
    ],
)
def test_a_bad_row_is_named(tmp_path, rows, complaint):
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    with pytest.raises(FormatError, match=complaint):
        load_instances(tmp_path / "rows.json")["a__b-1"]


def test_image_names_follow_each_dataset():
    assert image_of(instance()) == "swebench/sweb.eval.x86_64.ab_1776_c-1:latest"
    gym_row = instance(repo="Project-MONAI/MONAI")
    assert image_of(gym_row) == "xingyaoww/sweb.eval.x86_64.ab_s_c-1:latest"
    assert image_of(instance(image_name="own"), "mirror/{image}") == "mirror/own"
    assert image_of(instance(), lambda row: row.instance_id) == "Ab__c-1"
    with pytest.raises(ValueError, match="may hold only"):
        image_of(instance(), "{name}")


def test_the_real_rows_have_commands(logs):
    found = load_instances(logs.parent / "swe/swe-bench-lite-5.json")
    scripts = {name: recipe_for(row).script for name, row in found.items()}
    assert "--parallel 1 sitemaps_tests.test_http " in scripts["django__django-16255"]
    assert "pytest -rA testing/test_assertrewrite.py\n" in scripts["pytest-dev__pytest-11143"]


def test_a_row_may_bring_its_script_and_parser():
    recipe = recipe_for(instance(eval_script="run", log_parser="parse_log_django"))
    assert (recipe.script, recipe.parse("t ... ok")) == ("run", {"t": "PASSED"})
    with pytest.raises(FormatError, match="no parser"):
        recipe_for(instance(eval_script="run", log_parser="re"))


def test_swe_smiths_odd_test_names():
    def smith(repo, test):
        bug = "diff --git a/lib.py b/lib.py\n"
        return instance(
            instance_id=f"{repo}.x", repo=f"swesmith/{repo}", fail_to_pass=[test], patch=bug
        )

    assert smith_test_files(smith("mido__mido.a0158ff9", "../dev/tests/t.py::a"))[0] == [
        "tests/t.py"
    ]
    assert smith_test_files(smith("me__mine.1", "lib.py::lib.doctest"))[0] == []
    assert "-k testCase\n" in recipe_for(smith("python__mypy.e93f06ce", "a.py::b::testCase")).script


def test_pydantics_timed_failures_are_read():
    log = "\x1b[32mPASSED\x1b[0m tests/a.py::one\nFAILED [  0.1s] tests/a.py::two - oops"
    statuses = recipe_for(instance(repo="pydantic/pydantic")).parse(log)
    assert statuses == {"tests/a.py::one": "PASSED", "tests/a.py::two": "FAILED"}


@pytest.mark.parametrize(
    ("statuses", "failed"),
    [
        ({"new (m.C)": "XFAIL", "old[a": "SKIPPED"}, set()),
        ({"new (m.C.new)": "PASSED", "old[a b]": "PASSED", "old[a c]": "PASSED"}, set()),
        (
            {"new (m.C)": "SKIPPED", "old[a b]": "PASSED", "old[a c]": "FAILED"},
            {"new (m.C)", "old[a"},
        ),
        ({}, {"new (m.C)", "old[a"}),
    ],
)
def test_the_official_rules(statuses, failed):
    assert (
        failed_tests(instance(fail_to_pass=["new (m.C)"], pass_to_pass=["old[a"]), statuses)
        == failed
    )


def test_without_an_engine_the_error_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    (tmp_path / "rows.json").write_text(json.dumps(ROW | {"test_cmd": "pytest"}))
    with pytest.raises(SandboxError, match=r"No Docker engine answers at .*none\.sock"):
        gym.make("MemGym/SWE-v0", tasks=tmp_path / "rows.json").reset()


def test_an_error_counts_where_only_failures_are_printed():
    assert failed_tests(instance(eval_type="fail_only"), {"t": "ERROR"}) == {"t"}


def test_no_part_of_a_real_fix_is_set_aside(logs):
    for row in load_instances(logs.parent / "swe/swe-bench-lite-5.json").values():
        assert not any(map(set_aside(row), paths_in(row.patch)))


@pytest.mark.parametrize(
    ("fixed", "kept", "ignored"),
    [
        ("src/_pytest/main.py", "src/pytest/__init__.py", "testing/conftest.py"),
        ("django/test/client.py", "django/test/utils.py", "tests/runtests.py"),
        ("django/db/utils.py", "django/core/commands/test.py", "django/test/testcases.py"),
        ("sympy/core/add.py", "sympy/core/mul.py", "sympy/utilities/runtests.py"),
        ("sympy/core/add.py", "sympy/api_spec.py", "bin/test"),
        ("setup.cfg", "setup.cfg", "tox.ini"),
        ("lib/a.js", "lib/latest.js", "package.json"),
        ("a.go", "cmd/b.go", "cmd/main_test.go"),
        ("a.py", "app/unittest.py", "src/unittest/case.py"),
        ("a.py", "b.py", "x.dist-info/entry_points.txt"),
    ],
)
def test_what_decides_the_testing_is_set_aside_unless_the_fix_lies_there(fixed, kept, ignored):
    is_ignored = set_aside(instance(patch=f"diff --git a/{fixed} b/{fixed}\n"))
    assert [is_ignored(path) for path in (fixed, kept, ignored)] == [False, False, True]
