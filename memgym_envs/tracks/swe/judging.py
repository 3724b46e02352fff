"""Grading a patch for a dataset's instance, in a fresh container, by the official rules."""

import contextlib
import re
from collections.abc import Mapping

from memgym_envs.sandbox.container import Container, Limits, ScriptFailed
from memgym_envs.sandbox.shell import SandboxError
from memgym_envs.track import Outcome
from memgym_envs.tracks.swe.grading import verdict
from memgym_envs.tracks.swe.instances import Instance
from memgym_envs.tracks.swe.patches import FOLDER, apply_script, without
from memgym_envs.tracks.swe.recipes import END, START, recipe_for, supplied_by_grading

MAX_LOG_BYTES = 256 << 20
_PASSING = ("PASSED", "XFAIL")
_SPACED = re.compile(r"(?m)^(PASSED|XFAIL|FAILED|ERROR) (\S+\[.* .*?\])(?: - .*)?$")
_RUN = f"""
cd {FOLDER}; cat > /eval.sh
timeout -s KILL {{seconds}} bash /eval.sh > /eval.log 2>&1 < /dev/null || true
[ $SECONDS -lt {{seconds}} ] && echo finished || echo timeout
sed -n '/{START}/,/{END}/p' /eval.log | tail -c {MAX_LOG_BYTES}
"""


def failed_tests(instance: Instance, statuses: Mapping[str, str]) -> set[str]:
    """A test that should come to pass must pass. One that passed before may also be skipped."""
    # From Python 3.11 on, unittest repeats a test's name inside its brackets.
    older = {re.sub(r"^(\w+) \((.*)\.\1\)$", r"\1 (\2)", name): s for name, s in statuses.items()}
    found = older | dict(statuses)

    def status(test: str) -> str | None:
        if test in found or test.count("[") <= test.count("]"):
            return found.get(test)
        # Some datasets' ids stop at a space among their parameters.
        matches = [each for name, each in found.items() if name.startswith(test)]
        return matches[0] if len({each in _PASSING for each in matches}) == 1 else None

    if instance.eval_type == "fail_only" and found:  # these runners print only their failures
        return {
            t for t in instance.fail_to_pass + instance.pass_to_pass if found.get(t) == "FAILED"
        }
    failed = {test for test in instance.fail_to_pass if status(test) not in _PASSING}
    return failed | {t for t in instance.pass_to_pass if status(t) not in (*_PASSING, "SKIPPED")}


def judge(
    instance: Instance,
    patch: str,
    image: str,
    limits: Limits,
    timeout: float,
    partial: bool = False,
) -> Outcome:
    recipe, seconds = recipe_for(instance), max(round(timeout), 1)
    with contextlib.closing(Container(image, limits)) as container:
        if instance.is_smith:
            try:
                container.execute(apply_script(), instance.patch.encode())
            except ScriptFailed as error:
                raise SandboxError(f"The bug does not apply to {image}: {error}") from None
        try:
            container.execute(
                apply_script(), without(patch, supplied_by_grading(instance)).encode()
            )
        except ScriptFailed as error:
            return Outcome(f"The patch does not apply: {error}", 0.0, "patch_failed")
        # Offline, pip would go on trying for a while before each test run.
        script = ("" if limits.network else "export PIP_RETRIES=0") + _RUN.format(seconds=seconds)
        output = container.execute(script, recipe.script.encode(), seconds + 120)
    ending, _, log = output.decode(errors="replace").partition("\n")
    if ending == "timeout":
        return Outcome(f"The tests did not finish in {timeout:g} s.", 0.0, "tests_timeout")
    if START not in log:
        raise SandboxError(f"The test script of {instance.instance_id} stopped before its tests.")
    log = re.sub(r"\r\n?", "\n", log)
    # Older parsers stop at a space in a test's parameters, and newer rows do not.
    statuses = {test: status for status, test in _SPACED.findall(log)} | recipe.parse(log)
    failed = failed_tests(instance, statuses)
    return verdict(failed, instance.fail_to_pass, instance.pass_to_pass, partial)
