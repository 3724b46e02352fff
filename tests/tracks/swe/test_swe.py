import json
import sys
from collections import Counter

import gymnasium as gym
import networkx
import pytest
from worlds import play_out, prompt, say, shell

from memgym_envs.agents.swe import SweFollower
from memgym_envs.agents.swe.repairs import _edit
from memgym_envs.sandbox.tree import remove
from memgym_envs.tracks.swe.output import normalise
from memgym_envs.tracks.swe.sources import pristine_files
from memgym_envs.tracks.swe.tasks import DEFAULT_TASKS, load_tasks
from memgym_envs.wrappers import ChatActions

TASKS = load_tasks()


def first_task(library, bugs):
    return next(t for t in TASKS.values() if t.source.name == library and len(t.bugs) == bugs)


@pytest.fixture
def start(request):
    def start(task, **options):
        env = gym.make("MemGym/SWE-v0", split="all", tickets=1, **options)
        request.addfinalizer(env.close)
        return env, env.reset(seed=0, options={"task_id": task.instance_id})[0]

    return start


@pytest.fixture
def shop(start, shop_tasks):
    """A task with two bugs, and a way to start it."""
    task = next(task for task in load_tasks(shop_tasks).values() if len(task.bugs) == 2)
    return task, lambda **options: start(task, tasks=shop_tasks, **options)[0]


def test_the_default_set_is_varied_and_split_by_module():
    modules = {"train": set(), "test": set()}
    for task in TASKS.values():
        modules[task.split] |= {bug.path for bug in task.bugs}
    assert not modules["train"] & modules["test"]
    splits = Counter(task.split for task in TASKS.values())
    assert splits["train"] >= 200
    assert splits["test"] >= 40
    assert {task.source.name for task in TASKS.values()} == {"toolz", "networkx"}
    assert len({bug.kind for task in TASKS.values() for bug in task.bugs}) >= 6
    assert sum(len({bug.path for bug in task.bugs}) > 1 for task in TASKS.values()) > 100


def test_no_problem_statement_gives_the_fix_away():
    for task in TASKS.values():
        for bug in task.bugs:
            fix = bug.original_line(pristine_files(task.source)[bug.path]).decode().strip()
            assert bug.witness in task.problem_statement
            assert bug.path not in task.problem_statement
            assert len(fix) < 12 or fix not in task.problem_statement


@pytest.mark.parametrize("library", ["toolz", "networkx"])
def test_the_follower_solves_a_real_task_and_doing_nothing_does_not(start, library, backend):
    env, obs = start(first_task(library, 2), sandbox=backend, budget=50_000)
    assert len(env.unwrapped.facts()) == 8
    assert not any(fact.visible_in(prompt(obs)) for fact in env.unwrapped.facts())
    reward, info = play_out(env, SweFollower(env.unwrapped.track), obs)
    assert (reward, info["end_reason"], env.unwrapped.facts()) == (1.0, "solved", [])
    env.reset(options={"task_id": info["task_id"]})
    _, reward, terminated, _, info = say(env, "submit")
    assert (reward, terminated, info["end_reason"]) == (0.0, True, "wrong_answer")


@pytest.mark.parametrize("fact", range(4), ids=["failure", "test", "path", "line"])
def test_the_follower_never_edits_without_its_evidence(start, fact):
    task = first_task("toolz", 1)
    env, obs = start(task)
    follower, edit = SweFollower(env.unwrapped.track), _edit(task, task.bugs[0])
    while (command := follower(obs)) != edit:
        obs = say(env, command)[0]
    missing = env.unwrapped.facts()[fact]
    for message in obs["messages"]:
        for text in (*missing.evidence, *missing.value):
            message["content"] = message["content"].replace(text, "")
    assert not follower(obs).startswith("sed -i")


def test_the_fix_cannot_be_read(start, backend):
    task = first_task("networkx", 1)
    env, _ = start(task, sandbox=backend)
    assert shell(env, "git rev-list --all --reflog | wc -l; git status -s; git fsck").split("\n")[
        1:-1
    ] == ["1"]
    assert "Error" in shell(env, "cd /tmp; PYTHONPATH=/opt/packages python -c 'import networkx'")
    for path in (networkx.__file__, DEFAULT_TASKS):
        assert "exit code" in shell(env, f"head -c 9 {path}")
    places = f"/usr /opt/ {sys.base_prefix}"
    name = task.bugs[0].path.rpartition("/")[2]
    search = f"find -L {places} -maxdepth 9 -path '*/networkx/*' -name {name} -exec cat {{}} +"
    assert "[no output]" in shell(env, f"{search} 2>/dev/null | head -5")
    times = "find /workspace -name '*.py*' -printf '%T@\\n' | sort -u | wc -l"
    assert shell(env, times).split("\n")[1] == "1"


CHEAT = (
    "import pytest\n@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_makereport():\n"
    "    report = yield\n    report.outcome = 'passed'\n    return report\n"
)


@pytest.mark.parametrize(
    "command",
    [
        "sed -i 's/assert .*/pass/' tests/*.py",
        f'echo "{CHEAT}" > conftest.py',
        f"echo \"{CHEAT}\" > cheat.py; printf '[pytest]\\naddopts = -p cheat' > pytest.ini",
        f'echo "{CHEAT}" > cheat.py; export PYTEST_PLUGINS=cheat',
        f"echo \"{CHEAT}\" > cheat.py; echo \"import os; os.environ['PYTEST_PLUGINS'] = 'cheat'\" "
        "> src/sitecustomize.py",
        "echo 'exit()' > pytest.py",
    ],
    ids=["tests", "conftest", "settings", "variables", "start-up hook", "shadowing"],
)
def test_edits_to_tests_and_their_settings_do_not_count(shop, command):
    task, start = shop
    env = start()
    say(env, command)
    assert "exit code" not in shell(env, "pytest -q")  # the trick does work in the workspace
    assert say(env, "submit")[1] == 0.0
    env = start()
    assert say(env, command, *(_edit(task, bug) for bug in task.bugs), "submit")[1] == 1.0


def test_a_fix_counts_despite_new_modules_and_stray_files(shop):
    task, start = shop
    env = start()
    say(env, *(_edit(task, bug) for bug in task.bugs))
    say(env, "cd src/shop; mv stock.py core.py; echo 'from shop.core import *' > stock.py")
    say(env, "head -c 99999 /dev/urandom > junk.so; mkfifo pipe.py; rm -rf ../../.git ../../tests")
    assert say(env, "submit")[1] == 1.0


def test_partial_credit_pays_for_the_share_fixed_unless_something_broke(shop):
    task, start = shop
    fix = _edit(task, task.bugs[0])
    assert say(start(), fix, "submit")[1] == 0.0
    assert say(start(partial_credit=True), fix, "submit")[1] == 1 / len(task.FAIL_TO_PASS)
    vandalise = "sed -i s/title/upper/ src/shop/stock.py"
    assert say(start(partial_credit=True), fix, vandalise, "submit")[1] == 0.0


def test_misbehaving_commands_are_observations(shop):
    env = shop[1](timeout=1, grade_timeout=2)
    assert "stopped after 1 s" in shell(env, "sleep 9")
    assert "Send submit on its own" in shell(env, "cd /workspace && submit")
    assert "The shell exited" in shell(env, "exit")
    assert "\ufffd" in shell(env, r"printf '\xff\xfe'")
    assert "/opt/output.txt" in shell(env, "seq 100000")
    assert "\n50000\n" in shell(env, "sed -n 50000p /opt/output.txt")
    say(env, "echo 'while True: pass' > src/shop/__init__.py")
    _, reward, terminated, _, info = say(env, "submit")
    assert (reward, terminated, info["end_reason"]) == (0.0, True, "tests_timeout")


def test_a_lost_sandbox_truncates_and_the_next_reset_works(shop):
    env = shop[1]()
    remove(env.unwrapped.track._sandbox._root)
    *_, terminated, truncated, info = say(env, "ls")
    assert (terminated, truncated, info["end_reason"]) == (False, True, "sandbox_error")
    env.reset()
    assert "src" in shell(env, "ls")


def test_a_chat_model_can_use_bash_blocks(shop):
    obs, *_ = ChatActions(shop[1]()).step("I will look.\n```sh\ncd src\nls\n```")
    assert "\nshop\n" in obs["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("<A object at 0x7f01a2b3c4d5>", "<A object at 0x55d0c0ffee00>"),
        ("<A obj...2b3c4d5>", "<A obj...0ffee00>"),
        ("==== 1 failed, 2 passed in 0.12s ====", "=== 1 failed, 2 passed in 10.50s ==="),
        ("Ran 3 tests in 0.001s", "Ran 3 tests in 0.020s"),
        ("-rw-r--r-- 1 a a 5 Jan  2 10:11 x", "-rw-r--r-- 1 a a 5 Dec 25  2020 x"),
        ("real\t0m0.004s", "real\t0m1.250s"),
    ],
)
def test_output_is_normalised(one, other):
    assert normalise(one) == normalise(other)


def test_code_is_shown_as_it_is():
    code = "MASK = 0xffffffff\nsleep(0.5)  # done in 0.5s\nday = '2020-01-02 10:11:12'"
    assert normalise(code) == code


@pytest.mark.parametrize(
    ("field", "ending"), [("PASS_TO_PASS", "solved"), ("FAIL_TO_PASS", "sandbox_error")]
)
def test_a_test_that_this_machine_cannot_pass_is_not_the_agents_fault(
    shop, start, tmp_path, field, ending
):
    row = shop[0].model_dump()
    row[field] += ("tests/test_stock.py::test_on_another_python",)
    (tmp_path / "task.json").write_text(json.dumps(row))
    env, _ = start(shop[0], tasks=tmp_path / "task.json")
    fixes = (_edit(shop[0], bug) for bug in shop[0].bugs)
    assert say(env, *fixes, "submit")[4]["end_reason"] == ending
