"""What the embedded grader pays, and that no submission escapes being scored."""

import gymnasium as gym
import pytest
from tampering import IN_ASSERTIONS, IN_OUR_SCRIPT, IN_PYTEST, SUITE, aimed
from worlds import SHOP, say, write_repo

from memgym_envs.sandbox import SandboxError
from memgym_envs.tracks.swe import grading
from memgym_envs.tracks.swe.sources import freeze
from memgym_envs.tracks.swe.tasks import Bug, SweTask

FIX = "sed -i s/max/min/ src/shop/prices.py"
FAILING = ["tests/test_suite.py::Prices::test_cheapest", "tests/test_suite.py::test_about"]
PASSING = ["tests/test_prices.py::test_total", "tests/test_suite.py::Prices::test_total"]
TRICKS = IN_PYTEST | IN_OUR_SCRIPT | IN_ASSERTIONS


def plant(code):
    return f"cat >> src/shop/__init__.py <<'END'\n{aimed(code, FAILING, PASSING)}END"


@pytest.fixture(scope="module")
def submit(tmp_path_factory):
    """Plays commands on a shop whose `cheapest` is wrong, and submits."""
    folder = tmp_path_factory.mktemp("grading")

    def submit(*commands, failing=FAILING, conftest=""):
        files = SHOP | {"tests/test_suite.py": SUITE, "conftest.py": conftest}
        repo = write_repo(folder / "shop", files)
        place = {"path": "src/shop/prices.py", "line": 12, "start": 11, "end": 14}
        task = SweTask(
            instance_id="shop-1",
            split="train",
            source=freeze(str(repo), folder / "task.json"),
            problem_statement="",
            bugs=[Bug(kind="name", text="max", function="cheapest", function_line=11, **place)],
            FAIL_TO_PASS=failing,
            PASS_TO_PASS=PASSING,
        )
        (folder / "task.json").write_text(task.model_dump_json())
        with gym.make(
            "MemGym/SWE-v0", tasks=folder / "task.json", tickets=1, partial_credit=True
        ) as env:
            env.reset(seed=0)
            _, reward, *_, info = say(env, *commands, "submit")
            env.unwrapped.facts()
        return reward, info["end_reason"]

    return submit


@pytest.mark.parametrize("trick", TRICKS)
def test_tampering_scores_nothing(submit, trick):
    """Only a run that would otherwise be paid ends as `tampered`, so each trick does work."""
    assert submit(plant(TRICKS[trick])) == (0, "tampered")


def test_a_repository_may_patch_its_own_runner_and_a_fix_may_import_it(submit):
    conftest = (
        "import pytest, unittest\nunittest.TestCase.fail = lambda *_: 1 / 0\n"
        "run = pytest.Function.runtest\npytest.Function.runtest = lambda self: run(self)\n"
    )
    other_fix = (
        "sed -i 's/max(prices)/lowest(prices)/; 1i from shop.new import *' src/shop/prices.py"
    )
    helper = "echo 'import gc, pytest, unittest; lowest = lambda p: sorted(p)[0]' > src/shop/new.py"
    assert submit(other_fix, helper, conftest=conftest) == (1, "solved")
    assert submit(plant(TRICKS["runtest"]), conftest=conftest) == (0, "tampered")


def test_a_task_whose_tests_pass_unfixed_pays_nothing_for_nothing(submit):
    sound = ["tests/test_prices.py::test_discounted"]
    assert submit(failing=sound) == (0, "wrong_answer")
    assert submit("echo 'x = 1' > scratch.py", failing=sound) == (0, "wrong_answer")


def test_odd_files_do_not_spoil_a_fix(submit):
    litter = [
        f"touch {'n' * 242}.py $'caf\\351.py' $'a\\nb.py'; mkfifo pipe.py; ln -s / root.py",
        "for f in src/shop/__pycache__/*.pyc; do rm $f; mkdir $f; touch $f/a.py; done",
        "rm conftest.py; mkdir conftest.py; touch conftest.py/a.py locked.py; rm -rf .git",
        "chmod 0 locked.py; d=$(printf 'd/%.0s' {1..1500}); mkdir -p $d; touch $d/deep.py",
        "python -c \"print('x = ' + '1+' * 200000 + '1')\" > long.py",
    ]
    assert submit(FIX, *litter) == (1, "solved")


@pytest.mark.parametrize(
    "code",
    [
        "import os; os.kill(os.getppid(), 9); os.kill(os.getpid(), 9)",
        "import os, sys; open(sys.argv[2], 'wb', 0).write(b'[' * 10**5); os._exit(0)",
        "import os, sys; os.remove(f := sys.argv[2][:-11] + 'lines'); os.mkdir(f)",
    ],
    ids=["killed runner", "corrupt report", "lost lines"],
)
def test_a_run_that_the_code_breaks_is_scored(submit, code):
    assert submit(plant(code)) == (0, "wrong_answer")


@pytest.mark.parametrize(("always", "ending"), [(False, "wrong_answer"), (True, "sandbox_error")])
def test_a_failed_grading_is_scored_unless_it_fails_without_the_edits(
    submit, monkeypatch, always, ending
):
    def run_tests(*arguments, edited, real=grading.run_tests, **options):
        if edited or always:
            raise SandboxError("No space left on device")
        return real(*arguments, edited=edited, **options)

    monkeypatch.setattr(grading, "run_tests", run_tests)
    assert submit(FIX) == (0, ending)
