"""Grading a patch for a dataset's instance, in a fresh container, by the official rules."""

import contextlib
import functools
import re
import secrets
from typing import NamedTuple

from memgym_envs.sandbox.container import Container, ContainerLimits, ScriptFailed
from memgym_envs.sandbox.shell import SandboxError
from memgym_envs.track import Outcome
from memgym_envs.tracks.swe import verdicts
from memgym_envs.tracks.swe.docker import logs, patches
from memgym_envs.tracks.swe.docker.instances import SweInstance
from memgym_envs.tracks.swe.docker.protected import set_aside
from memgym_envs.tracks.swe.docker.specs import END, START, recipe_for
from memgym_envs.tracks.swe.watch_log import WatchLog

MAX_LOG_BYTES = 256 << 20
_WATCH = "/.memgym/watch"
_SET_UP = f"mkdir -p {_WATCH}; cd {_WATCH}; cat > sitecustomize.py; : > lines; chmod a+w lines"
# Tests that are written after this moment are not the dataset's. tox may drop the variable.
_START_WATCH = f"""touch {_WATCH}/sitecustomize.py
export PYTHONPATH={_WATCH}${{PYTHONPATH:+:$PYTHONPATH}}
for packages in /opt/miniconda3/envs/testbed/lib/python3*/site-packages; do
    [ ! -d $packages ] || echo 'import sys; sys.path.insert(0, "{_WATCH}")' > $packages/memgym.pth
done
"""
_RUN = f"""
cd {patches.FOLDER}; cat > /eval.sh
timeout -s KILL {{seconds}} bash /eval.sh > /eval.log 2>&1 < /dev/null || true
[ $SECONDS -lt {{seconds}} ] && echo finished || echo timeout
tail -c {MAX_LOG_BYTES} {_WATCH}/lines; echo {{mark}}
sed -n '/{START} {{mark}}/,/{END} {{mark}}/p' /eval.log | tail -c {MAX_LOG_BYTES}
"""


class Grader(NamedTuple):
    instance: SweInstance
    image: str
    limits: ContainerLimits
    timeout: float
    partial: bool

    def grade(self, patch: str) -> Outcome:
        patch = patches.without(patch, set_aside(self.instance))
        try:
            outcome, doubts, edited = self.run(patch)
        except SandboxError as error:
            if not patch:
                raise
            self.run("")  # if this fails too, the patch was not the cause
            return verdicts.broke_the_run(error)
        outcome = verdicts.unless_tampered(outcome, doubts, lambda: _usual_doubts(self))
        faulty = patches.paths_in(self.instance.patch)
        return verdicts.unless_idle(outcome, edited, faulty, lambda: self.run("")[0])

    def run(self, patch: str, reverse: bool = False) -> tuple[Outcome, set[str], set[str]]:
        """What the log says, the reasons to doubt it, and the paths that the patch changed."""
        instance, ledger = self.instance, WatchLog(self.instance.fail_to_pass)
        with contextlib.closing(Container(self.image, self.limits)) as container:
            if instance.is_smith:
                try:
                    container.execute(patches.apply_script(), instance.patch.encode())
                except ScriptFailed as error:
                    raise SandboxError(f"The bug does not apply to {self.image}: {error}") from None
            try:
                edited = patches.apply(container, patch, reverse)
                if hidden := sorted(filter(set_aside(instance), edited)):
                    raise ScriptFailed(f"It changes {hidden[0]!a} under another name.")
            except ScriptFailed as error:
                failure = Outcome(f"The patch does not apply: {error}", 0.0, "patch_failed")
                return failure, set(), set()
            container.execute(_SET_UP, ledger.start_up(patches.FOLDER, "lines", edited))
            if (log := self._test(container, ledger)) is None:
                return verdicts.timed_out(self.timeout), set(), edited
        statuses = logs.statuses_in(log, instance)
        failed = logs.failed_tests(instance, statuses)
        outcome = verdicts.verdict(
            failed, instance.fail_to_pass, instance.pass_to_pass, self.partial
        )
        return outcome, logs.doubts(instance, log, statuses, ledger, patch), edited

    def _test(self, container: Container, ledger: WatchLog) -> str | None:
        """The log, or None if time ran out. Its marks are new each time, so no patch holds them."""
        mark, seconds = secrets.token_hex(8), max(round(self.timeout), 1)
        tests = re.sub(
            f"(?m)^(?=.*{START})", lambda _: _START_WATCH, recipe_for(self.instance).script, count=1
        )
        tests = tests.replace(START, f"{START} {mark}").replace(END, f"{END} {mark}")
        # Offline, pip would go on trying for a while before each test run.
        script = "" if self.limits.network else "export PIP_RETRIES=0"
        script += _RUN.format(seconds=seconds, mark=mark)
        ending, _, output = container.execute(script, tests.encode(), seconds + 120).partition(
            b"\n"
        )
        if ending == b"timeout":
            return None
        lines, _, log = output.partition(f"{mark}\n".encode())
        if START.encode() not in log:
            name = self.instance.instance_id
            raise SandboxError(f"The test script of {name} stopped before its tests.")
        ledger.read(lines)
        return re.sub(r"\r\n?", "\n", log.decode(errors="replace").replace(f" {mark}", ""))


@functools.lru_cache(maxsize=256)
def _usual_doubts(grader: Grader) -> set[str]:
    instance = grader.instance
    fix = patches.without(instance.patch, set_aside(instance))
    outcome, doubts, _ = grader.run(fix, reverse=instance.is_smith)
    if outcome.end_reason == "tests_timeout":
        raise SandboxError(f"With the reference fix of {instance.instance_id}: {outcome.text}")
    return doubts
