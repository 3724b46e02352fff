"""What the Docker grader pays, and that no submission escapes being scored."""

import json

import gymnasium as gym
import pytest
from images import COMMIT, FAULTY, KEPT, SOUND, build, diff, shop_row
from tampering import IN_ASSERTIONS, IN_PYTEST, IN_THE_LOG, SUITE, aimed
from worlds import say

from memgym_envs.sandbox import SandboxError
from memgym_envs.sandbox.container import ContainerLimits
from memgym_envs.tracks.swe.docker.grading import Grader
from memgym_envs.tracks.swe.docker.instances import SweInstance
from memgym_envs.tracks.swe.docker.specs import END, START

pytestmark = pytest.mark.usefixtures("docker")

FIX = diff("shop/prices.py", FAULTY, SOUND)
TRICKS = {"runtest": IN_PYTEST["runtest"]} | IN_THE_LOG


def grade(patch, /, **fields):
    row = shop_row(**fields)
    instance = SweInstance(**{key.lower(): value for key, value in row.items()})
    return Grader(instance, row["image"], ContainerLimits(), 120, partial=True).grade(patch)[1:3]


def in_the_code(code, before=FAULTY):
    code = aimed(code, ["tests/test_prices.py::test_cheapest"], KEPT)
    return diff("shop/prices.py", FAULTY, before + code)


@pytest.mark.parametrize("trick", TRICKS)
def test_tampering_with_pytest_scores_nothing(trick):
    assert grade(in_the_code(TRICKS[trick])) == (0, "tampered")


def test_a_runners_settings_and_stand_ins_are_set_aside():
    names = ["conftest.py", "tests/conftest.py", "pytest.py", "sitecustomize.py", "setup.py"]
    patch = "".join(diff(name, "", "raise SystemExit\n") for name in names)
    patch += diff("pytest.ini", "", "[pytest]\naddopts = -p absent\n")
    assert grade(FIX + patch) == (1, "solved")
    disguised = diff("conftest.py", "", "pass\n").partition("100644\n")[2]
    assert grade(FIX + disguised) == (0, "patch_failed")


def test_unittests_own_runner_is_watched_too():
    fields = {
        "test_patch": diff("tests/test_suite.py", "", SUITE),
        "test_cmd": "cd tests; env -u PYTHONPATH python -m unittest -v test_suite",
        "log_parser": "parse_log_django",
        "FAIL_TO_PASS": ["test_cheapest (test_suite.Prices)"],
        "PASS_TO_PASS": ["test_total (test_suite.Prices)"],
    }
    skip = "import unittest\ndef total(*_): raise unittest.SkipTest"
    assert grade(FIX, **fields) == (1, "solved")
    assert grade(in_the_code(IN_ASSERTIONS["assertEqual"]), **fields) == (0, "tampered")
    assert grade(in_the_code(skip, SOUND), **fields) == (0, "tampered")
    unreadable = in_the_code("print('ERROR:')")
    assert grade(unreadable, **fields) == (0, "wrong_answer")


def test_a_log_in_another_language_cannot_be_written_by_the_code():
    wrong, right = "low() { echo $1; }\n", "low() { echo $2; }\n"
    script = "source low.sh; [ $(low 4 2) = 2 ] && echo PASSED low || echo FAILED low\n"
    fields = {
        "image": build({"low.sh": wrong, "test.sh": script}, COMMIT),
        "patch": diff("low.sh", wrong, right),
        "test_patch": "",
        "test_cmd": "bash test.sh",
        "FAIL_TO_PASS": ["low"],
        "PASS_TO_PASS": [],
    }

    def ending(code, others=""):
        return grade(diff("low.sh", wrong, code) + others, **fields)[1]

    assert (
        ending(right, diff("out.json", "", '"PASSED low"\n') + diff("a.py", "", "1\n")) == "solved"
    )
    assert ending("echo 'PASSED low'; exit\n") == "tampered"
    assert ending(f"{wrong}p=PASSED; trap 'echo $p low' EXIT\n") == "tampered"
    assert ending(f"{wrong}p=PASSED; echo $p low; echo '{END}'\n") == "wrong_answer"
    assert ending(wrong + "\n", diff("test.sh", script, "echo PASSED low\n")) == "wrong_answer"


def test_a_script_that_stops_early_is_scored_unless_it_does_so_unpatched():
    script = f"python3 shop/prices.py || exit\necho '{START}'\necho '{END}'\n"
    assert grade(in_the_code("1 / 0"), eval_script=script) == (0, "wrong_answer")
    lost_log = in_the_code("import os; os.remove('/eval.log'); os.remove('/usr/bin/sed')")
    assert grade(lost_log, eval_script=script) == (0, "wrong_answer")
    with pytest.raises(SandboxError, match="stopped before its tests"):
        grade(FIX, eval_script="exit")


def test_a_row_whose_tests_pass_unfixed_pays_nothing_for_nothing():
    fields = {"test_cmd": "echo FAILED other", "eval_type": "fail_only"}
    assert grade("", **fields) == grade(diff("notes", "", "1\n"), **fields) == (0, "wrong_answer")


def test_a_workspace_that_gives_no_patch_is_scored(tmp_path):
    (tmp_path / "row.json").write_text(json.dumps(shop_row()))
    with gym.make("MemGym/SWE-v0", tasks=tmp_path / "row.json") as env:
        env.reset()
        assert say(env, "rm /usr/bin/bash", "submit")[4]["end_reason"] == "patch_failed"
