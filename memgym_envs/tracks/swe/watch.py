"""Script, run as a graded Python starts: it notes how each test's own code ends, and any change to
the runner, the assertion helpers or the tests.

It runs in the datasets' images too, so it needs only Python 3.6. Functions are imported by name,
since tests and the code under test may replace those of a module.
"""

import builtins
import sys
from collections.abc import Callable
from functools import lru_cache, wraps
from hashlib import blake2b
from importlib import _bootstrap
from itertools import chain
from opcode import opmap
from operator import attrgetter, is_
from os import O_APPEND, O_WRONLY, close, environ, stat, write
from os import open as open_descriptor
from os.path import dirname, join, realpath
from re import compile as pattern
from sys import getprofile, setprofile
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any
from warnings import catch_warnings, simplefilter

_WATCHED = pattern(
    r"^(pluggy|unittest|doctest)\b|^(math|numpy)$"
    r"|(^|\.)(_?pytest|_?testing|tests?|conftest|runtests|test_\w+|\w+_test)(\.|$)"
).search
_RETURNS = {opmap.get(name) for name in ("RETURN_VALUE", "RETURN_CONST")}
_RAISE = opmap["RAISE_VARARGS"]
_body_of, _flat = attrgetter("__code__", "__defaults__"), chain.from_iterable
_BY_PYTEST = "_pytest.config.Config._getini_unknown_type was replaced"


class Namespace:
    """A module or a class, with what it held when it had just been loaded."""

    def __init__(self, name: str, owner: Any, home: "dict[str, Any]") -> None:
        self.name, self.live = name, vars(owner)
        self.parents = owner.__mro__[1:] if issubclass(type(owner), type) else (builtins,)
        self.first = self.latest = dict(self.live)
        functions = (each for each in self.first.values() if type(each) is FunctionType)
        self.functions = [each for each in functions if each.__globals__ is home]
        self.bodies = list(map(_body_of, self.functions))
        self.replaced: list[str] = []

    def changes(self) -> "list[str]":
        """What was replaced, rewritten, or hidden behind something new."""
        live, first = self.live, self.first
        if len(live) != len(self.latest) or not all(map(is_, live.values(), self.latest.values())):
            now = self.latest = dict(live)
            self.replaced = [n for n in first if now.get(n) is not first[n] and _is_fixed(first[n])]
            self.replaced += [
                name
                for name in now.keys() - first.keys()
                if any(_is_fixed(vars(parent).get(name)) for parent in self.parents)
            ]
        bodies = list(map(_body_of, self.functions))
        if all(map(is_, _flat(bodies), _flat(self.bodies))):
            return self.replaced
        return [*self.replaced, "__code__"]


def _is_fixed(value: object) -> bool:
    """Code, modules and tolerances, as against the state that a run changes."""
    return callable(value) or type(value) in (
        property,
        classmethod,
        staticmethod,
        ModuleType,
        float,
    )


@lru_cache(maxsize=None)  # noqa: UP033
def _compiled(path: str) -> "dict[tuple[str, int], CodeType]":
    with open(path, "rb") as file, catch_warnings():
        simplefilter("ignore")
        codes = [compile(file.read(), path, "exec", dont_inherit=True, optimize=0)]
    for code in codes:
        codes.extend(each for each in code.co_consts if type(each) is CodeType)
    return {(code.co_name, code.co_firstlineno): code for code in codes}


class Watch:
    def __init__(
        self, script: str, root: str, ledger: str, key: bytes, edited: "list[str]"
    ) -> None:
        self.start_time, self.key, self.edited = stat(script).st_ctime_ns, key, set(edited)
        self.root = realpath(join(dirname(script), root)) + "/"
        self.ledger = join(dirname(script), ledger)
        self.edited_names = {path.rpartition("/")[2] for path in edited}
        self.modules: dict[str, Any] = {}
        self.namespaces = [Namespace("builtins", builtins, {})]
        self.findings: set[str] = set()
        self.frame: FrameType | None = None
        self.is_busy = False

    def start(self) -> None:
        load = _bootstrap._load_unlocked  # type: ignore[attr-defined]

        def load_and_note(spec: Any) -> Any:
            # A change made by an import may have undone itself by the time of the first test.
            before = self.changes() if self.is_edited(str(spec.origin)) else None
            module = load(spec)
            if before is not None:
                self.findings |= self.changes() - before
            if _WATCHED(spec.name):
                self.add(spec.name, module)
            return module

        _bootstrap._load_unlocked = load_and_note  # type: ignore[attr-defined]
        for name in filter(_WATCHED, list(sys.modules)):
            self.add(name, sys.modules[name])

    def is_edited(self, path: str) -> bool:
        is_likely = path.rpartition("/")[2] in self.edited_names  # since realpath is slow
        return is_likely and realpath(path).replace(self.root, "", 1) in self.edited

    def is_new(self, path: str) -> bool:
        try:
            return stat(path).st_ctime_ns > self.start_time
        except OSError:
            return False

    def add(self, name: str, module: Any) -> None:
        home = getattr(module, "__dict__", {})
        self.modules[name] = module
        if self.is_new(str(home.get("__file__"))):
            if not self.is_busy:  # tests write throwaway modules
                self.findings.add(f"{name} was written during the run")
        elif home:
            self.hook(name, module)
            self.namespaces.append(Namespace(name, module, home))
            for each in list(home.values()):
                if issubclass(type(each), type) and vars(each).get("__module__") == name:
                    self.namespaces.append(Namespace(f"{name}.{each.__name__}", each, home))

    def changes(self) -> "set[str]":
        names = [f"{each.name}.{name}" for each in self.namespaces for name in each.changes()]
        modules = list(self.modules.items())
        names += [name for name, module in modules if sys.modules.get(name, module) is not module]
        return {f"{name} was replaced" for name in names} - {_BY_PYTEST}

    def hook(self, name: str, module: Any) -> None:
        """Stand where pytest, unittest and SymPy's runner call a test."""
        if name == "_pytest.runner":
            module.pytest_runtest_call = self.around_pytest(module.pytest_runtest_call)
        elif name == "unittest.case":
            module.TestCase.run = self.around_unittest(module.TestCase.run)
        elif name.startswith("sympy.") and name.endswith(".runtests"):
            self.around_sympy(getattr(module, "PyTestReporter", None))

    def around_pytest(self, call: "Callable[[Any], None]") -> "Callable[[Any], None]":
        @wraps(call)
        def pytest_runtest_call(item: Any) -> None:
            __tracebackhide__ = True
            if self.is_busy:
                return call(item)
            name, has_passed = item.name.partition("[")[0], False
            self.begin(name if hasattr(type(item), "function") else "")  # a doctest has none
            try:
                call(item)
                has_passed = True
            finally:
                self.end([item.nodeid.replace(self.root, "")], has_passed)

        return pytest_runtest_call

    def around_unittest(self, run: "Callable[..., Any]") -> "Callable[..., Any]":
        def faults(result: Any) -> int:
            kept = (getattr(result, name, None) for name in ("failures", "errors"))
            return sum(len(each) for each in kept if type(each) is list)

        @wraps(run)
        def run_and_note(case: Any, result: Any = None) -> Any:
            if self.is_busy or result is None:
                return run(case, result)
            names, before = [str(case), case.shortDescription() or ""], faults(result)
            self.begin(case._testMethodName)
            try:
                return run(case, result)
            finally:
                self.end(names, faults(result) == before)

        return run_and_note

    def around_sympy(self, reporter: Any) -> None:
        def entering_test(instance: Any, function: Any) -> None:
            enter(instance, function)
            self.begin(function.__name__)

        def test_pass(instance: Any, *arguments: Any) -> None:
            self.end([self.awaited], True)
            report(instance, *arguments)

        if reporter:
            enter, report = reporter.entering_test, reporter.test_pass
            reporter.entering_test, reporter.test_pass = entering_test, test_pass

    def begin(self, function: str) -> None:
        """Profile only until the test's function is entered. Its frame later shows how it ended."""

        def catch(frame: FrameType, event: str, _: Any) -> None:
            if event == "call" and frame.f_code.co_name == function:
                self.frame = frame
                setprofile(self.profiler)

        environ["MEMGYM_IN_TEST"] = "1"  # the processes that tests start are not watched
        if not self.is_busy:
            self.profiler = getprofile()
        self.is_busy, self.awaited, self.frame = True, function, None
        if function:
            setprofile(catch)

    def end(self, names: "list[str]", has_passed: bool) -> None:
        setprofile(self.profiler)
        frame, self.frame, self.is_busy = self.frame, None, False
        has_returned = not self.awaited or (frame is not None and self.has_returned(frame))
        status = "failed" if not has_passed else "passed" if has_returned else "did not finish"
        self.findings |= self.changes()
        # Every line holds all findings, so that none can be dropped without the passes after it.
        line = ascii((list(map(str, names)), status, sorted(self.findings))).encode()
        ledger = open_descriptor(self.ledger, O_WRONLY | O_APPEND)
        write(ledger, b"%b %b\n" % (blake2b(line, key=self.key).hexdigest().encode(), line))
        close(ledger)

    def has_returned(self, frame: FrameType) -> bool:
        """Whether it ran to a return, and its code is that of a file which grading supplied."""
        code, path = frame.f_code, frame.f_code.co_filename
        if self.is_new(path) or self.is_edited(path):
            return False
        try:
            written = _compiled(path)[code.co_name, code.co_firstlineno]
        except (OSError, SyntaxError, ValueError, KeyError):
            return False
        # pytest rewrites assertions, so the code may hold more than the file's, but no less.
        return (
            code.co_code[frame.f_lasti] in _RETURNS
            and set(written.co_names) <= set(code.co_names)
            and written.co_code[::2].count(_RAISE) <= code.co_code[::2].count(_RAISE)
        )
