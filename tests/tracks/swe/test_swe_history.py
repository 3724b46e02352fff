import os
import shutil
import subprocess
import zipfile

import gymnasium as gym
import pytest
from worlds import begin, play_out, say, shell

from memgym_envs import forks
from memgym_envs.agents.swe import SweFollower
from memgym_envs.agents.swe.repairs import _passages
from memgym_envs.tracks.swe import history
from memgym_envs.tracks.swe.generate import NoTasksError
from memgym_envs.tracks.swe.git import GitRepository
from memgym_envs.tracks.swe.history import make_history_tasks
from memgym_envs.tracks.swe.tasks import load_tasks
from memgym_envs.tracks.swe.workspace import fixed_files, given_files
from memgym_envs.utils.json_files import FormatError

PADDING = b"# -\r\n" * 30
CORE = (
    b"# coding: latin-1\r\n# caf\xe9\r\ndef double(x):\r\n    return x + 2\r\n"
    + PADDING
    + b"def half(x):\r\n    return x - 2"
)
FIXED = CORE.replace(b"x + 2", b"x * 2").replace(b"x - 2", b"x / 2")
TEST = b"from calc.core import *\ndef test_two():\n    assert double(2) == 4\n"
MORE = TEST + b"def test_five():\n    assert (double(5), half(6)) == (10, 3)\n"
NEVER = b"def test_never():\n    assert False\n"
# It has the name of an installed distribution, whose description the sandbox must not show.
FIRST = {"calc/__init__.py": b"", "calc/core.py": CORE, "calc/old.py": b"N = 1\n", "tlz.py": b""}
FIRST |= {"tests/test_core.py": TEST, "NEWS": b"", "data/\udcff.bin": b"\xff\0"}
FIX = {"calc/core.py": FIXED, "tests/test_core.py": MORE + NEVER, "NEWS": b"Multiply"}
RENAME = {"calc/old.py": None, "calc/new/size.py": b"N = 1\n", "calc/new/__init__.py": b""}
RENAME |= {"tests/test_size.py": b"from calc.new.size import N\ndef test_n():\n    assert N == 1\n"}


def git(repo, *words, day=1):
    date = f"2020-01-{day:02}T12:00:00+02:00"
    env = os.environ | {"GIT_COMMITTER_DATE": date, "GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", "-C", repo, *words]
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def write_history(repo, *commits):
    repo.mkdir()
    git(repo, "init", "-q")
    for day, files in enumerate(commits, 1):
        for name, data in files.items():
            (repo / name).parent.mkdir(parents=True, exist_ok=True)
            (repo / name).unlink() if data is None else (repo / name).write_bytes(data)
        git(repo, "add", "-A")
        git(repo, "commit", "-qm", "Multiply, do not add", day=day)
    return repo


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    tidy = {"calc/__init__.py": b"# tidy\n", "tests/test_core.py": MORE}
    repo = write_history(folder / "calc", FIRST, FIX, {"NEWS": b""}, tidy, {"a.py": b""}, RENAME)
    [made] = make_history_tasks({str(repo): 9}, folder / "tasks.jsonl")
    return repo, folder / "tasks.jsonl", made


@pytest.fixture(scope="module")
def env(mined):
    with gym.make("MemGym/SWE-v0", tasks=mined[1], split="all", tickets=1) as env:
        yield env


def test_fixes_become_tasks_in_order_and_other_commits_are_counted(mined):
    repo, file, made = mined
    fix, rename = made.tasks
    assert list(load_tasks(file).values()) == made.tasks
    assert fix.fix.commit == git(repo, "rev-parse", "HEAD~4").strip()
    assert fix.fix.date.isoformat() == "2020-01-02T10:00:00+00:00"
    assert (fix.split, rename.split) == ("train", "test")
    assert fix.FAIL_TO_PASS == ("tests/test_core.py::test_five",)
    assert fix.PASS_TO_PASS == ("tests/test_core.py::test_two",)
    assert given_files(fix) == FIRST | {"tests/test_core.py": MORE + NEVER}
    assert fixed_files(fix) == given_files(fix) | {"calc/core.py": FIXED}
    assert rename.problem_statement.endswith(
        "- tests/test_size.py does not load\n  ModuleNotFoundError: No module named 'calc.new'"
    )
    assert made.rejected == {"the fix mends no test": 1}
    reasons = ("no parent in this clone", "changes no Python source", "changes no test file")
    assert made.skipped == dict.fromkeys(reasons, 1)
    with zipfile.ZipFile(fix.source.archive) as archive:
        stored = list(map(archive.read, archive.namelist()))
    assert stored.count(FIXED) == 1  # though three trees have it


def test_nothing_in_sight_gives_the_fix_away(mined, env):
    task = mined[2].tasks[0]
    prompt = str(begin(env, task.instance_id)[0]["messages"])
    assert "test_five" in prompt
    assert "Multiply" not in prompt and task.fix.commit[:7] not in prompt
    search = r"git rev-list --all --count; grep -rlE 'Multiply|x \* 2' .; cat /opt/*/toolz*/META*"
    found = shell(env, search)
    assert "\n1\nMetadata-Version: " in found and "\nName: toolz\nVersion: 1.2.0" in found
    assert "functional" not in found.lower()


@pytest.mark.parametrize("number", [0, 1])
def test_the_follower_solves_them(mined, env, number):
    obs, _ = begin(env, mined[2].tasks[number].instance_id)
    assert not env.unwrapped.track.declares_facts
    assert play_out(env, SweFollower(env.unwrapped.track), obs)[0] == 1.0


def test_a_fork_keeps_the_edits_and_cheating_is_caught(mined, env):
    task = mined[2].tasks[0]
    begin(env, task.instance_id)
    second, first = (passage.edit for passage in _passages(task))
    say(env, second, second)
    saved = forks.snapshot(env)
    cheat = (
        "import _pytest.python as p; p.Function.runtest = lambda self: None"  # every test passes
    )
    info = say(env, f"echo '{cheat}' > calc/__init__.py", "submit")[4]
    assert info["end_reason"] == "tampered"
    forks.restore(env, saved)
    assert say(env, first, "submit")[1] == 1.0


def test_a_killed_run_resumes_from_a_bare_clone(mined, tmp_path, monkeypatch):
    git(tmp_path, "clone", "-q", "--bare", mined[0], "calc.git")
    repos, out = {str(tmp_path / "calc.git"): 1}, tmp_path / "tasks.jsonl"

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_history_tasks(repos, out, workers=1, progress=interrupt)
    monkeypatch.delattr(history, "run_tests")
    [[task]] = (made.tasks for made in make_history_tasks(repos, out, workers=1))
    assert task.fix == mined[2].tasks[1].fix


def test_results_that_do_not_repeat_and_repeated_fixes_are_rejected(tmp_path, monkeypatch):
    undo = {"calc/core.py": CORE}
    again = {"calc/core.py": FIXED, "tests/test_core.py": MORE}
    repo = write_history(tmp_path / "calc", FIRST, FIX, undo, again, RENAME)
    runs, real = [], history.run_tests

    def run_tests(source, files, *rest, **options):
        runs.append(files)  # the fourth is the rename's second without its fix
        return real(source, runs[0] if len(runs) == 4 else files, *rest, **options)

    monkeypatch.setattr(history, "run_tests", run_tests)
    [made] = make_history_tasks({str(repo): 9}, tmp_path / "tasks.jsonl", workers=1)
    assert made.rejected == {"results did not repeat": 1, "a newer task has the same fix": 1}
    assert [task.fix.date.day for task in made.tasks] == [4]


def test_a_repository_cannot_run_code_or_drop_files_and_is_left_alone(tmp_path, monkeypatch):
    attributes = {".gitattributes": b"*.py export-ignore filter=x diff=x\n"}
    repo = write_history(tmp_path / "calc", FIRST, FIX | attributes)
    touch = f"touch {tmp_path / 'ran'}"
    for key in ("filter.x.smudge", "diff.x.textconv", "core.fsmonitor", "core.pager"):
        git(repo, "config", key, touch)
    (repo / "calc/core.py").write_text("unsaved work")
    monkeypatch.setenv("GIT_DIR", str(tmp_path))
    before, reader = contents(tmp_path), GitRepository(str(repo))
    assert reader.read(reader.listing(reader.commits(1)[0].id)) == FIRST | FIX
    assert contents(tmp_path) == before


def test_a_partial_clone_fetches_nothing(mined, tmp_path):
    origin = shutil.copytree(mined[0], tmp_path / "origin")
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-qn", "--filter=blob:none", origin.as_uri(), "calc")
    git(tmp_path / "calc", "config", "remote.origin.uploadpack", f"touch {tmp_path / 'ran'}")
    with pytest.raises(FormatError, match="without --filter"):
        make_history_tasks({str(tmp_path / "calc"): 1}, tmp_path / "tasks.jsonl")
    assert not (tmp_path / "ran").exists()


def test_a_place_without_a_usable_history_is_told_why(mined, tmp_path):
    git(tmp_path, "clone", "-q", "--depth=1", mined[0].as_uri(), "shallow")
    lacking = FIRST | {"calc/__init__.py": b"import not_installed\n"}
    places = {
        tmp_path / "nowhere": "not a git repository",
        tmp_path: "not a git repository",
        mined[0] / "calc": "Give its top folder",
        write_history(tmp_path / "empty"): "has no commit",
        tmp_path / "shallow": "git fetch --unshallow",
        write_history(tmp_path / "lacking", lacking, FIX): "No module named 'not_installed'",
    }
    for place, complaint in places.items():
        with pytest.raises((FormatError, NoTasksError), match=complaint):
            make_history_tasks({str(place): 1}, tmp_path / "out/tasks.jsonl")
    assert not (tmp_path / "out/tasks.jsonl").exists()


def test_the_command_prints_the_yield(mined, memgym):
    said = memgym("tasks", "swe", "--repo", mined[0], "--from-history", "--commits", 2)
    assert "2 commits, 1 candidates, 1 tasks\n  Not candidates: changes no test file (1)" in said
    assert "1 of 1 tasks are sound" in memgym("tasks", "check", "swe-tasks.jsonl")


def test_a_queue_starts_from_a_real_fix(mined):
    first = min(load_tasks(mined[1]).values(), key=lambda task: task.fix.date)
    with gym.make("MemGym/SWE-v0", tasks=mined[1], split="all", tickets=3) as env:
        obs, _ = env.reset(seed=0, options={"task_id": first.instance_id})
        queue = env.unwrapped.track.queue
        assert [bool(each.change) for each in queue] == [False, True, True]
        assert play_out(env, SweFollower(env.unwrapped.track), obs)[1]["end_reason"] == "solved"
