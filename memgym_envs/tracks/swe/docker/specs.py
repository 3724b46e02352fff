"""For each dataset: an instance's image, the script that runs its tests, and their log's parser."""

import itertools
import re
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

from memgym_envs.tracks.swe.docker.instances import SweInstance
from memgym_envs.tracks.swe.docker.patches import FOLDER, by_file, paths_in
from memgym_envs.tracks.swe.tasks import file_of
from memgym_envs.utils.imports import require
from memgym_envs.utils.json_files import FormatError

START, END = ">>>>> Start Test Output", ">>>>> End Test Output"
_ACTIVATE = "source /opt/miniconda3/bin/activate; conda activate testbed"
_NOT_TESTS = (
    ".json",
    ".png",
    "csv",
    ".txt",
    ".md",
    ".jpg",
    ".jpeg",
    ".pkl",
    ".yml",
    ".yaml",
    ".toml",
)
_TEST_PATH = re.compile(
    r"(^|/)(tests?/|__tests__/|test_[^/]*$|conftest\.py$)|[._](test|spec)\.\w+$"
)
# The swebench package does not know SWE-Gym's repositories.
GYM_COMMANDS = {
    "bokeh/bokeh": "pytest -rA -n0",
    "conan-io/conan": "PYTHONPATH=${PYTHONPATH:-}:$PWD pytest -n0 -rA",
    "dask/dask": "pytest -n0 -rA --color=no",
    "facebookresearch/hydra": "pytest -rA --tb=long",
    "getmoto/moto": "pytest -n0 -rA",
    "iterative/dvc": "pytest -rA",
    "modin-project/modin": "pytest -n0 -rA",
    "pandas-dev/pandas": "pytest -rA --tb=long",
    "project-monai/monai": "pytest -rA",
    "pydantic/pydantic": "pytest -rA --tb=short -vv -o console_output_style=classic --no-header",
    "python/mypy": "pytest -n0 -rA",
}
# Its images hold every dependency, so only compiled code needs installing again.
_GYM_BUILDS = {"pandas-dev/pandas": "python -m pip install -ve . --no-build-isolation"}

Parser = Callable[[str], dict[str, str]]


class EvalSpec(NamedTuple):
    script: str
    parse: Parser


def image_of(
    instance: SweInstance, override: str | Callable[[SweInstance], str] | None = None
) -> str:
    """`override` may hold {instance_id}, {repo}, and {image} for the usual name."""
    name = instance.instance_id.lower()
    if instance.repo.lower() in GYM_COMMANDS:
        usual = f"xingyaoww/sweb.eval.x86_64.{name.replace('__', '_s_')}:latest"
    else:
        usual = f"swebench/sweb.eval.x86_64.{name.replace('__', '_1776_')}:latest"
    usual = instance.image or usual
    if callable(override):
        return override(instance)
    try:
        return (override or "{image}").format(
            instance_id=name, repo=instance.repo.lower(), image=usual
        )
    except (LookupError, ValueError):
        raise ValueError("image may hold only {instance_id}, {repo} and {image}.") from None


def supplied_by_grading(instance: SweInstance) -> Callable[[str], bool]:
    """Whether a path is a test's, whose changes in a patch are set aside."""
    if not instance.is_smith:
        return set(paths_in(instance.test_patch)).__contains__
    named, faulty = {*itertools.chain(*smith_test_files(instance))}, paths_in(instance.patch)
    return lambda path: path in named or (path not in faulty and bool(_TEST_PATH.search(path)))


def smith_test_files(instance: SweInstance) -> list[list[str]]:
    """Those of the failing tests and of the others, where their names tell."""
    profile, tests = _smith_profile(instance), (instance.fail_to_pass, instance.pass_to_pass)
    if isinstance(profile, require("swesmith.profiles.python", "docker").PythonProfile):
        files = profile.get_test_files(_smith_row(instance))
    else:  # the other profiles would clone the repository to find out
        files = [[file_of(test) for test in each if ".py::" in test] for each in tests]
    # A doctest names the very file that needs the fix.
    faulty = paths_in(instance.patch)
    return [sorted({f for f in each if f not in faulty and ".." not in f}) for each in files]


def recipe_for(instance: SweInstance) -> EvalSpec:
    repo = instance.repo.lower()
    if instance.eval_script:
        return EvalSpec(instance.eval_script, _parser(instance))
    if instance.test_cmd:
        return EvalSpec(_script(instance, instance.test_cmd), _parser(instance))
    if instance.is_smith:
        return _smith_recipe(instance)
    if repo in GYM_COMMANDS:
        return EvalSpec(
            _script(instance, _gym_command(instance), _GYM_BUILDS.get(repo, "")), _parser(instance)
        )
    return EvalSpec(_swebench_script(instance), _parser(instance))


def _script(instance: SweInstance, command: str, build: str = "") -> str:
    add_tests = (
        f"printf %s {shlex.quote(instance.test_patch)} | git apply" if instance.test_patch else ""
    )
    lines = (
        _ACTIVATE,
        f"cd {FOLDER}",
        build,
        add_tests,
        f"echo '{START}'",
        command,
        f"echo '{END}'",
    )
    return "\n".join(lines) + "\n"


def _gym_command(instance: SweInstance) -> str:
    command = GYM_COMMANDS[instance.repo.lower()]
    if instance.repo.lower() != "python/mypy":
        files = (path for path in by_file(instance.test_patch) if not path.endswith(_NOT_TESTS))
        return f"{command} {shlex.join(files)}"
    # Its tests are cases in data files. From 1.7 on, they are run on all cores.
    cases = " or ".join(re.findall(r"\[case ([^\]]+)\]", instance.test_patch))
    is_recent = tuple(map(int, re.findall(r"\d+", instance.version))) >= (1, 7)
    return f"{command.replace(' -n0', '') if is_recent else command} -k {shlex.quote(cases)}"


def _swebench_script(instance: SweInstance) -> str:
    known = getattr(
        require("swebench.harness.constants", "docker"), "MAP_REPO_VERSION_TO_SPECS", {}
    )
    if not (specs := known.get(instance.repo, {}).get(instance.version)):
        raise FormatError(
            f"{instance.instance_id}: no test command is known for {instance.repo!r}, version "
            f"{instance.version!r}. Give the row a test_cmd or an eval_script, and check that "
            "swebench 4 is installed: release 5 has no commands."
        )
    scripts = require("swebench.harness.test_spec.create_scripts", "docker")
    lines = scripts.make_eval_script_list(
        instance.model_dump(), specs, "testbed", FOLDER, instance.base_commit, instance.test_patch
    )
    # Where the tests are all new files, this line would undo the image's own changes.
    lines = [line for line in lines if line.strip() != f"git checkout {instance.base_commit}"]
    return "\n".join(("set -uxo pipefail", *lines)) + "\n"


def _smith_row(instance: SweInstance) -> dict[str, Any]:
    tests = {
        "FAIL_TO_PASS": list(instance.fail_to_pass),
        "PASS_TO_PASS": list(instance.pass_to_pass),
    }
    return {"instance_id": instance.instance_id, "repo": instance.repo, **tests}


def _smith_profile(instance: SweInstance) -> Any:
    """None for a repository of one's own."""
    try:
        profile = require("swesmith.profiles", "docker").registry.get_from_inst(
            _smith_row(instance)
        )
    except KeyError:
        return None
    return profile if instance.instance_id.rpartition(".")[0] == profile.repo_name else None


def _smith_recipe(instance: SweInstance) -> EvalSpec:
    tests = (*instance.fail_to_pass, *instance.pass_to_pass)
    if (profile := _smith_profile(instance)) is None:
        files = sorted({file_of(test) for test in tests})
        return EvalSpec(_script(instance, f"pytest -rA {shlex.join(files)}"), _parser(instance))
    command = profile.get_test_cmd(_smith_row(instance))[0].rstrip()
    if command.endswith(" -k"):  # mypy's profile leaves the choice of cases open
        command += " " + shlex.quote(" or ".join(test.rpartition("::")[2] for test in tests))
    return EvalSpec(_script(instance, command), profile.log_parser)


def _parser(instance: SweInstance) -> Parser:
    parsers = require("swebench.harness.log_parsers", "docker")
    by_repo = getattr(parsers, "MAP_REPO_TO_PARSER", {})
    by_name = vars(parsers.python) | {each.__name__: each for each in by_repo.values()}
    by_name |= getattr(parsers, "PARSER_REGISTRY", {})
    if instance.log_parser and not (
        instance.log_parser.startswith("parse_log") and instance.log_parser in by_name
    ):
        raise FormatError(
            f"{instance.instance_id}: this release of swebench has no parser "
            f"{instance.log_parser!r}. For rows that bring an eval_script, swebench 5 works too."
        )
    if instance.repo.lower() == "pydantic/pydantic" and not instance.log_parser:
        timed = re.compile(r"FAILED\s*\[.*?\]")  # its reporter puts a duration before the test
        return lambda log: dict(by_name["parse_log_pytest_v2"](timed.sub("FAILED", log), None))
    parse = by_name.get(instance.log_parser) or by_repo.get(
        instance.repo, by_name["parse_log_pytest"]
    )
    return lambda log: dict(parse(log, instance))
