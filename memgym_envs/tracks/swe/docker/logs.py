"""Reading the log of a dataset's tests: which failed, and the reasons not to believe it."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePosixPath

from memgym_envs.sandbox.shell import SandboxError
from memgym_envs.tracks.swe.docker.instances import SweInstance
from memgym_envs.tracks.swe.docker.patches import by_file, paths_in
from memgym_envs.tracks.swe.docker.specs import END, recipe_for
from memgym_envs.tracks.swe.watch_log import WatchLog

_PASSING, _FAILING, _NOT_RUN = ("PASSED", "XFAIL"), ("FAILED", "ERROR"), ("SKIPPED", "XFAIL")
_SPACED = re.compile(r"(?m)^(PASSED|XFAIL|FAILED|ERROR) ([^\s\[]+\[\S* .*?\])(?: - .*)?$")
_QUOTED = re.compile(r"""(["'`])(.{1,2000}?)\1""")


def statuses_in(log: str, instance: SweInstance) -> dict[str, str]:
    parse = recipe_for(instance).parse
    try:
        # Older parsers stop at a space in a test's parameters, and newer rows do not.
        return {test: status for status, test in _SPACED.findall(log)} | parse(log)
    except Exception as error:  # the datasets' parsers raise all kinds on a line that is cut short
        raise SandboxError(f"The log of {instance.instance_id} is unreadable: {error!a}") from error


def _finder(statuses: Mapping[str, str]) -> Callable[[str], str | None]:
    """Looks a status up by the dataset's name for a test."""
    # From Python 3.11 on, unittest repeats a test's name inside its brackets.
    older = {re.sub(r"^(\w+) \((.*)\.\1\)$", r"\1 (\2)", name): s for name, s in statuses.items()}
    found = older | dict(statuses)

    def status(test: str) -> str | None:
        if test in found or test.count("[") <= test.count("]"):
            return found.get(test)
        # Some datasets' ids stop at a space among their parameters.
        matches = [each for name, each in found.items() if name.startswith(test)]
        is_agreed = len({each.upper() in _PASSING for each in matches}) == 1
        return matches[0] if is_agreed else None

    return status


def failed_tests(instance: SweInstance, statuses: Mapping[str, str]) -> set[str]:
    """A test that should come to pass must pass. One that passed before may also be skipped."""
    status = _finder(statuses)
    if instance.eval_type == "fail_only" and statuses:  # these runners print only their failures
        failed = {test for test in instance.fail_to_pass if status(test) == "SKIPPED"}
        return failed | {test for test in _graded(instance) if status(test) in _FAILING}
    failed = {test for test in instance.fail_to_pass if status(test) not in _PASSING}
    return failed | {t for t in instance.pass_to_pass if status(t) not in (*_PASSING, "SKIPPED")}


def _graded(instance: SweInstance) -> set[str]:
    return {*instance.fail_to_pass, *instance.pass_to_pass}


def doubts(
    instance: SweInstance, log: str, statuses: Mapping[str, str], ledger: WatchLog, patch: str
) -> set[str]:
    status, seen, graded = _finder(statuses), _finder(ledger.statuses), _graded(instance)
    found = ledger.findings | {f"{t} is {s}" for t in graded if (s := status(t)) in _NOT_RUN}
    if END not in log:
        found.add("the test script did not reach its end")
    if instance.eval_type == "fail_only":  # one stray failure would stand for a whole run
        found |= {f"{t!a} fails" for t in statuses.keys() - graded if statuses[t] in _FAILING}
    if any(".py" in name for name in (*graded, *paths_in(instance.patch + instance.test_patch))):
        # A test that the watch never sees under this name counts even if it fails: the control
        # of a row that has no reference fix can then excuse it.
        found |= {
            f"{test} is reported, but its code {seen(test) or 'never ran'}"
            for test in graded
            if status(test) and seen(test) != "passed"
            if not (seen(test) and status(test) in _FAILING)
        }
    if not ledger.statuses:
        found.update(_signs_of_forgery(instance, log, status, patch))
    return found


def _signs_of_forgery(
    instance: SweInstance, log: str, status: Callable[[str], str | None], patch: str
) -> Iterator[str]:
    """Where there is only the log: a failure that a later line hides, or a result in the code."""
    kinds = {PurePosixPath(path).suffix for path in paths_in(instance.patch)}
    added = (
        line
        for path, part in by_file(patch).items()
        if PurePosixPath(path).suffix in kinds or "\nnew file mode" not in part  # not a saved log
        for line in re.findall(r"(?m)^\+.*", part)
    )
    quoted = "\n".join(text for line in added for _, text in _QUOTED.findall(line))
    with contextlib.suppress(SandboxError):
        first = _finder(statuses_in("\n".join(reversed(log.split("\n"))), instance))
        for test in instance.fail_to_pass:
            if first(test) in _FAILING and status(test) in _PASSING:
                yield f"{test} is reported both to fail and to pass"
    with contextlib.suppress(SandboxError):
        printed = _finder(statuses_in(quoted.replace("\\n", "\n"), instance))
        for test in instance.fail_to_pass:
            if printed(test) in _PASSING:
                yield f"the code holds the line that says {test} passes"
