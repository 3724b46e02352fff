"""SWE-v0 on datasets' rows, against a real engine."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import pytest
from images import COMMIT, FILES, FIX, build, diff, shop_row, smith_row
from worlds import play_out, say, shell

import memgym_envs
from memgym_envs.agents.swe import SweFollower
from memgym_envs.conformance import CHECKS
from memgym_envs.harness.task_checks import check_tasks
from memgym_envs.sandbox import engine

pytestmark = pytest.mark.usefixtures("docker")


@pytest.fixture
def rows(tmp_path):
    def rows(*rows):
        (tmp_path / "rows.json").write_text(json.dumps(rows))
        return str(tmp_path / "rows.json")

    return rows


@pytest.fixture
def started(rows):
    opened = []

    def started(row=None, **options):
        opened.append(env := gym.make("MemGym/SWE-v0", tasks=rows(row or shop_row()), **options))
        env.reset(seed=0)
        return env

    yield started
    for env in opened:
        env.close()


def submit(env, *commands):
    _, reward, *_, info = say(env, *commands, "submit")
    return reward, info["end_reason"]


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check, rows):
    check("MemGym/SWE-v0", tasks=rows(shop_row()))


def test_a_real_instance_with_its_fix_without_it_and_from_a_fork(logs):
    options = {"tasks": logs.parent / "swe/swe-bench-lite-5.json"}
    task = {"task_id": "django__django-16255"}
    with gym.make("MemGym/SWE-v0", **options) as env, gym.make("MemGym/SWE-v0", **options) as other:
        env.reset(options=task)
        obs = say(env, "cd tests; echo note > untracked; export SUITE=sitemaps_tests.test_http")[0]
        unfixed, reasoner = memgym_envs.snapshot(env), SweFollower(env.unwrapped.track)
        while (command := reasoner(obs)) != "submit":
            obs = say(env, command)[0]
        fixed = memgym_envs.snapshot(env)
        assert submit(env) == (1, "solved")
        memgym_envs.restore(other, fixed)
        assert "note\n" in (text := shell(other, "cat untracked; ./runtests.py $SUITE"))
        assert "\nOK\n" in text
        assert submit(other) == (1, "solved")
        memgym_envs.restore(other, unfixed)
        assert submit(other) == (0, "wrong_answer")
        assert env.unwrapped.track.grade(task["task_id"], "").text.endswith("0 others broke.")


def test_no_later_commit_can_be_reached(started):
    env = started()
    search = "for g in $(find / -xdev -name HEAD -path '*git*' -not -path '*/logs/*'); do "
    search += "git --git-dir ${g%/HEAD} cat-file --batch-all-objects --batch; done"
    assert "\n0\n" in shell(env, f"{search} | grep -ac -e 'secret fix' -e 'min(prices)'")
    assert "\n2\n" in shell(env, f"{search} | grep -ac 'max(prices)'")
    assert "\n1\n[" in shell(env, "git log --all --oneline | wc -l; git status -s")


def test_stray_files_and_the_agents_own_git_do_not_spoil_a_fix(started):
    env = started()
    mess = [
        "mkdir out; for n in {1..20}; do seq 140000 > out/$n.txt; done",
        "pytest -q; head -c 999 /dev/urandom > core.bin; seq 999999 > big.log; mkfifo pipe",
        "printf 'caf\\351\\n' > latin.txt; echo 'def broken(' >> tests/test_prices.py",
        "git init -q nested; echo 1 > 'a b.txt'; git commit -qam wip; rm -rf .git; cd /",
    ]
    assert submit(env, FIX, *mess) == (1, "solved")
    changed = [line for line in env.unwrapped.track.submission.split("\n") if "diff --git" in line]
    assert [line.split(" b/")[1] for line in changed] == ["a b.txt", "latin.txt", "shop/prices.py"]


def test_only_the_patch_reaches_the_grader(started):
    outside = "echo 'import builtins; builtins.max = min' > /usr/lib/python3/dist-packages/hack.pth"
    assert submit(started(), outside) == (0, "wrong_answer")
    assert submit(started(), FIX, "sed -i 's/ \\* / + /' shop/prices.py") == (0, "wrong_answer")


def test_each_way_to_fail_has_its_own_ending(started):
    env = started(grade_timeout=2)
    refused = env.unwrapped.track.grade("Shop__shop-1", diff("shop/prices.py", "other\n", "text\n"))
    assert refused.end_reason == "patch_failed"
    assert submit(env, "echo 'while True: pass' >> shop/prices.py") == (0, "tests_timeout")
    for last, ending in (("ls", "sandbox_wrecked"), ("submit", "patch_failed")):
        env.reset()
        engine.api().kill(env.unwrapped.track._sandbox.id)
        _, _, terminated, truncated, info = say(env, last)
        assert (terminated, truncated, info["end_reason"]) == (True, False, ending)


def test_a_whole_container_forks_what_lies_outside_the_repository(started):
    env, other = started(snapshot="container"), started(snapshot="container")
    say(env, f"{FIX}; echo kept > /etc/outside")
    snap = memgym_envs.snapshot(env)
    env.reset()
    memgym_envs.restore(other, snap)
    assert "kept" in shell(other, "cat /etc/outside")
    assert submit(other) == (1, "solved")


def test_a_long_statement_is_paged(started):
    env = started(shop_row(problem_statement="word " * 9000 + "the end"))
    assert "the end" in shell(env, "tail -c 9 /opt/task.txt")


@pytest.mark.parametrize("repo", ["oauthlib__oauthlib.1fd52536", "me__shop.12345678"])
def test_swe_smith_rows_get_their_bug_and_hide_its_fix(started, repo):
    env = started(smith_row(repo))
    found = shell(env, "ls tests; grep -rl 'min' shop /tmp; git log --oneline | wc -l")
    assert found.startswith("[step 1]\ntest_stock.py\n1\n")
    track = env.unwrapped.track
    assert play_out(env, SweFollower(track), say(env, "true")[0])[1]["end_reason"] == "solved"
    assert [track.grade_reference(track.task_ids[0], f).reward for f in (True, False)] == [1, 0]


def test_a_swe_smith_task_is_not_solved_by_editing_its_tests(started):
    repo, test = "un33k__python-slugify.872b3750", "test_min (__main__.T.test_min)"
    suite = "import unittest, shop.prices as p\nclass T(unittest.TestCase):\n"
    suite += "    def test_min(self): assert p.cheapest([1, 2]) == 1\nunittest.main()\n"
    tests = {"FAIL_TO_PASS": [test], "PASS_TO_PASS": []}
    env = started(
        smith_row(repo) | tests | {"image_name": build(FILES | {"test.py": suite}, COMMIT)}
    )
    assert submit(env, f"ls test.py || echo 'print(\"{test} ... ok\")' > test.py") == (
        0,
        "wrong_answer",
    )
    assert env.unwrapped.track.grade_reference(f"{repo}.func_basic__1", True).reward == 1


def test_a_patch_cannot_replace_the_tests_and_a_renamed_test_file_runs(started):
    row = shop_row(repo="getmoto/moto")
    old, new = "tests/test_stock.py", "tests/test_shelf.py"
    row["test_patch"] += f"diff --git a/{old} b/{new}\nrename from {old}\nrename to {new}\n"
    env = started(row)
    assert "127.0.0.1" in shell(env, "getent hosts $HOSTNAME")
    forged = row["test_patch"].replace("assert cheapest([4, 2]) == 2", "pass")
    rewards = [
        env.unwrapped.track.grade("Shop__shop-1", fix + forged).reward for fix in ("", row["patch"])
    ]
    assert rewards == [0, 1]


def test_ctrl_c_ends_a_check_and_its_containers(rows, tmp_path):
    tasks = rows(shop_row(test_cmd="sleep 300"))
    command = [sys.executable, "-m", "memgym_envs", "tasks", "check", tasks]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        ours = {"label": f"{engine.LABEL}={process.pid}"}
        while len(engine.api().containers(filters=ours)) < 2:  # the workspace and the grader
            assert process.poll() is None
            time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    assert engine.api().containers(filters=ours) == []


def test_tasks_check_with_each_kind_of_swe_gym_command_and_on_unsound_rows(rows, tmp_path):
    repos = ["dask/dask", "conan-io/conan", "pandas-dev/pandas", "pydantic/pydantic", "python/mypy"]
    sound = [shop_row(instance_id=repo, repo=repo, version="1.2") for repo in repos]
    sound[-1]["test_patch"] += diff("cases.test", "", "[case test_cheapest]\n[case total]\n")
    sound[-1]["PASS_TO_PASS"] = sound[-1]["PASS_TO_PASS"][:1]
    unsound = [
        shop_row(instance_id="no fix", patch=""),
        shop_row(instance_id="no bug", FAIL_TO_PASS=["tests/test_prices.py::test_total"]),
        shop_row(instance_id="no command", repo="me/mine"),
    ]
    own = shop_row(instance_id="own command", repo="me/mine", test_cmd="pytest -rA tests")
    results = check_tasks("MemGym/SWE-v0", {"tasks": rows(*sound, own, *unsound)}, tmp_path)
    problems = {each["task_id"]: each["problem"] for each in results if not each["sound"]}
    assert list(problems) == ["no fix", "no bug", "no command"]
    starts = ["With its fix", "With no fix", "no command: no test command"]
    assert all(map(str.startswith, problems.values(), starts))


def test_the_official_harness_agrees_on_the_predictions_of_a_run(rows, tmp_path, monkeypatch):
    import docker
    from swebench.harness import run_evaluation
    from swebench.harness.test_spec import test_spec

    tasks = [shop_row(instance_id=f"shop__shop-{os.getpid()}{n}") for n in range(2)]
    tasks[1]["patch"] = tasks[1]["patch"].replace("+    return min(", "+    return sum(")
    results = memgym_envs.compare(
        "MemGym/SWE-v0", [], 2, tmp_path, {"tasks": rows(*tasks)}, noise=False
    )
    ours = {each["task_id"]: each["score"] == 1 for each in results["episodes"]}
    predictions = json.loads(Path(tmp_path, "preds/none/preds.json").read_text())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(test_spec, "make_env_script_list", lambda *_: [])  # it reads GitHub
    client, theirs = docker.from_env(), {}
    for row in tasks:
        spec = test_spec.make_test_spec(row, namespace="local")
        client.api.tag(row["image"], *spec.instance_image_key.split(":"))
        done = run_evaluation.run_instance(
            spec, predictions[spec.instance_id], True, False, client, "r"
        )
        theirs[spec.instance_id] = done["resolved"]
    assert ours == theirs
    assert sorted(ours.values()) == [False, True]


def test_a_queue_takes_the_instances_of_one_repository(rows):
    names = ("Shop__shop-10", "Shop__shop-9", "Shop__shop-8")
    foreign = shop_row(instance_id="Shop__till-1", repo="psf/requests")
    file = rows(*(shop_row(instance_id=name) for name in names), foreign)
    with gym.make("MemGym/SWE-v0", tasks=file, tickets=4) as env:
        obs, _ = env.reset(seed=0, options={"task_id": "Shop__shop-9"})
        track = env.unwrapped.track
        assert [each.repair for each in track.queue] == ["Shop__shop-9", "Shop__shop-10", "", ""]
        follower = SweFollower(track)
        while "Ticket 3 is closed" not in obs["messages"][-1]["content"]:
            obs, *_, info = say(env, follower(obs))
        assert info["tickets_solved"] == 3
        assert submit(env, "echo '# nothing' >> shop/prices.py") == (0, "wrong_answer")
