"""Script, run inside a sandbox: `run_tests.py REQUEST REPORT` runs pytest and writes JSON.

Outcomes come from pytest's own reports, so nothing that a test prints can be mistaken for one.
"""

import importlib.util
import json
import os
import random
import sys
from collections import defaultdict
from types import FrameType
from typing import Any

import pytest

PLUGINS_OFF = {"xdist": "-n0", "pytest_cov": "--no-cov"}


class Reporter:
    def __init__(self, trace: bool) -> None:
        self.trace = trace
        self.root = os.getcwd() + "/"
        self.outcomes: dict[str, str] = {}
        self.messages: dict[str, str] = {}
        self.lines: defaultdict[str, set[int]] = defaultdict(set)

    def note_line(self, frame: FrameType, event: str, _: Any) -> Any:
        if not frame.f_code.co_filename.startswith(self.root):
            return None
        if event == "line":
            self.lines[frame.f_code.co_filename].add(frame.f_lineno)
        return self.note_line

    def pytest_runtest_logstart(self) -> None:
        random.seed(0)  # so that a grade never depends on luck
        if self.trace:
            sys.settrace(self.note_line)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if session.config.option.collectonly:
            self.outcomes = {item.nodeid: "collected" for item in session.items}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        errors = [line[1:] for line in report.longreprtext.splitlines() if line.startswith("E ")]
        if report.failed and errors:
            self.messages[report.nodeid] = errors[-1].strip().replace(self.root, "")[:500]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = report.nodeid.replace(self.root, "")  # the root differs from sandbox to sandbox
        if report.failed:
            self.outcomes[test] = "failed" if report.when == "call" else "error"
            crash = getattr(report.longrepr, "reprcrash", None)
            message = crash.message.replace(self.root, "") if crash else ""
            self.messages[test] = message.partition("\n")[0][:500]
        elif report.when == "call" or report.skipped:
            self.outcomes.setdefault(test, report.outcome)


def main(request_path: str, report_path: str) -> None:
    with open(request_path) as file:
        request = json.load(file)
    reporter = Reporter(request["trace"])
    options = ["-q", "--tb=line", "--maxfail=0", "--rootdir=.", "--continue-on-collection-errors"]
    # Workers and coverage would each take the tracing away.
    options += [flag for name, flag in PLUGINS_OFF.items() if importlib.util.find_spec(name)]
    pytest.main([*options, *request["files"]], plugins=[reporter])
    sys.settrace(None)
    lines = {path.removeprefix(reporter.root): sorted(ran) for path, ran in reporter.lines.items()}
    report = {"outcomes": reporter.outcomes, "messages": reporter.messages, "lines": lines}
    with open(report_path, "w") as file:
        json.dump(report, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
