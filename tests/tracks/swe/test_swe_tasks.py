import json
import shutil
import subprocess
import zipfile

import gymnasium as gym
import pytest
from worlds import SHOP, play_out, say, write_repo

from memgym_envs.agents.swe import SweFollower
from memgym_envs.tracks.swe import generate
from memgym_envs.tracks.swe.bugs import possible_bugs
from memgym_envs.tracks.swe.sources import freeze, pristine_files
from memgym_envs.tracks.swe.tasks import load_tasks
from memgym_envs.tracks.swe.workspace import with_bugs
from memgym_envs.utils.json_files import FormatError

SAMPLE = '''
def f(a, b=1):
    """Docs are left alone: 1 + 1."""
    for x in sorted(a):
        if not x and "é" in (b):
            break
    return g(a, b, key=True) - 2
'''.encode()


def test_every_kind_of_bug_is_one_valid_edit():
    bugs = possible_bugs("m.py", SAMPLE)
    lines = {bug.original_line(bug.apply(SAMPLE)).decode().strip() for bug in bugs}
    assert lines >= {
        "for x in list(a):",
        'if x and "é" in (b):',
        'if not x or "é" in (b):',
        'if not x and "é" not in (b):',
        "continue",
        "return g(b, a, key=True) - 2",
        "return g(a, b) - 2",
        "return g(a, b, key=False) - 2",
        "return g(a, b, key=True) + 2",
        "return g(a, b, key=True) - 3",
    }
    for bug in bugs:
        compile(bug.apply(SAMPLE), "m.py", "exec")
        assert bug.line > 3
    assert possible_bugs("old.py", b"print 'hello'") == []


def test_tasks_outlive_their_repository_and_can_be_moved(shop_tasks, tmp_path):
    shutil.copy(shop_tasks, tmp_path)
    with pytest.raises(FormatError, match="is missing"):
        gym.make("MemGym/SWE-v0", tasks=tmp_path / "tasks.jsonl").reset()
    shutil.copytree(shop_tasks.with_suffix(".sources"), tmp_path / "tasks.sources")
    with gym.make("MemGym/SWE-v0", tasks=tmp_path / "tasks.jsonl", tickets=1) as env:
        assert len(env.unwrapped.task_ids) == 4
        for task_id in env.unwrapped.task_ids:
            obs, _ = env.reset(options={"task_id": task_id})
            assert play_out(env, SweFollower(env.unwrapped.track), obs)[0] == 1.0


def test_a_killed_run_resumes_and_gives_the_same_tasks(shop_tasks, tmp_path, monkeypatch):
    runs, real = [], generate.run_tests
    monkeypatch.setattr(generate, "run_tests", lambda *a, **k: runs.append(a[1:3]) or real(*a, **k))

    def interrupt(stage, done):
        if "checking" in stage:
            raise KeyboardInterrupt

    repos, out = {str(write_repo(tmp_path / "shop")): 4}, tmp_path / "tasks.jsonl"
    with pytest.raises(KeyboardInterrupt):
        generate.make_tasks(repos, out, progress=interrupt, workers=1)
    assert len(runs) > 10
    runs.clear()
    generate.make_tasks(repos, out, workers=3)
    assert runs == []
    assert out.read_text() == shop_tasks.read_text()


def test_a_repository_saved_on_windows_with_its_own_dependency(tmp_path):
    files = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in SHOP.items()}
    files["pyproject.toml"], files["src/shop/__init__.py"] = "", "import toolz\r\n"
    repo = write_repo(tmp_path / "my shop", files)
    [task], _ = generate.make_tasks({str(repo): 1}, tmp_path / "tasks.jsonl")
    assert task.source.packages == ("toolz",)
    with gym.make("MemGym/SWE-v0", tasks=tmp_path / "tasks.jsonl", tickets=1) as env:
        assert play_out(env, SweFollower(env.unwrapped.track), env.reset()[0])[0] == 1.0


def test_copies_of_the_code_and_secrets_stay_out(shop_tasks, tmp_path):
    extras = {
        ".env": "KEY",
        "build/lib/shop/prices.py": "",
        "env/pyvenv.cfg": "",
        "keys.json": "{}",
    }
    extras |= {".gitignore": "keys.json", "old.jsonl": shop_tasks.read_text()}
    repo = write_repo(tmp_path / "shop", SHOP | extras | {"src/shop/prices.py.orig": ""})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    first = freeze(str(repo), repo / "tasks.jsonl")
    assert set(pristine_files(first)) == set(SHOP)
    assert freeze(str(repo), repo / "tasks.jsonl") == first


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"a.py": "x = 1"}, "pytest finds no test"),
        (
            SHOP | {"src/shop/__init__.py": "import not_installed"},
            "No module named 'not_installed'",
        ),
    ],
)
def test_a_repository_that_gives_no_task_is_told_why(tmp_path, files, complaint):
    with pytest.raises(generate.NoTasksError, match=complaint):
        generate.make_tasks({str(write_repo(tmp_path / "r", files)): 1}, tmp_path / "tasks.jsonl")
    assert not (tmp_path / "tasks.jsonl").exists()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"version": 3}, "Upgrade"),
        ({"version": 2}, "a fix in version 2"),
        ({"bugs": []}, "bugs in version 1"),
        ({"FAIL_TO_PASS": []}, "line 1: FAIL_TO_PASS"),
        ({"PASS_TO_PASS": ["../x.py::test"]}, "inside the repository"),
        ({"split": "train."}, "one plain word"),
        ({"format": None}, "memgym-swe-task"),
    ],
)
def test_a_bad_task_names_its_line_and_field(shop_tasks, tmp_path, change, complaint):
    row = json.loads(shop_tasks.read_text().splitlines()[0])
    (tmp_path / "bad.jsonl").write_text(json.dumps(row | change))
    with pytest.raises(FormatError, match=complaint):
        load_tasks(tmp_path / "bad.jsonl")


def test_an_archive_cannot_write_outside_the_workspace(shop_tasks, tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr("../escape.py", "")
    source = next(iter(load_tasks(shop_tasks).values())).source
    with pytest.raises(ValueError, match="inside the repository"):
        pristine_files(source.model_copy(update={"archive": str(tmp_path / "bad.zip")}))


def test_another_release_of_a_library_names_the_fix():
    source = next(iter(load_tasks().values())).source
    with pytest.raises(FormatError, match=f"pip install {source.name}=={source.release}"):
        pristine_files(source.model_copy(update={"digest": "other"}))


CORE = "def double(x):\n    return x * 2\n"
TEST = "from calc.core import double\ndef test_double():\n    assert double(5) == 10\n"
CALC = {"calc/__init__.py": "", "calc/core.py": CORE}
WITH_DOTS = "import pytest\n@pytest.mark.parametrize('p', ['a/../b'])\ndef test_p(p): pass\n"
LAYOUTS = {
    "its own folder": {f"python/{name}": text for name, text in CALC.items()} | {"test_a.py": TEST},
    "a package": {"__init__.py": "", "core.py": CORE, "tests/test_core.py": TEST},
    "flat, with __init__": {
        "__init__.py": "",
        "core.py": CORE,
        "test_a.py": TEST.replace("calc.", ""),
    },
    "own test names": CALC | {"check_a.py": TEST, "pytest.ini": "[pytest]\npython_files = check_*"},
    "xdist": CALC | {"test_a.py": TEST, "pytest.ini": "[pytest]\naddopts = -n 2\n# pytest-xdist"},
    "paths in ids": CALC | {"test_a.py": TEST + WITH_DOTS},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_repository_layouts(tmp_path, layout):
    repo = write_repo(tmp_path / "calc", LAYOUTS[layout])
    generate.make_tasks({str(repo): 1}, tmp_path / "tasks.jsonl")
    with gym.make("MemGym/SWE-v0", tasks=tmp_path / "tasks.jsonl", tickets=1) as env:
        assert play_out(env, SweFollower(env.unwrapped.track), env.reset()[0])[0] == 1.0


def test_helpers_and_data_beside_the_tests_do_not_count(tmp_path):
    test = "from calc.core import *\nfrom helper import *\ndef test_it():\n    check(double(5))\n"
    helper = "def check(x):\n    assert str(x) == open('want.txt').read()\n"
    files = CALC | {"qa/test_it.py": test, "qa/helper.py": helper, "want.txt": "10"}
    generate.make_tasks({str(write_repo(tmp_path / "calc", files)): 1}, tmp_path / "tasks.jsonl")
    with gym.make("MemGym/SWE-v0", tasks=tmp_path / "tasks.jsonl", tickets=1) as env:
        env.reset()
        say(env, "echo 'def check(x): pass' > qa/helper.py")
        say(env, "python -c 'from calc.core import *; print(double(5), end=str())' > want.txt")
        assert say(env, "submit")[1] == 0.0


def test_a_bug_outside_the_code_is_named(shop_tasks):
    task = next(iter(load_tasks(shop_tasks).values()))
    with pytest.raises(FormatError, match=":999, and shop has no such line"):
        with_bugs(task.source, [task.bugs[0].model_copy(update={"line": 999})])
