"""Starting `watch.py` in a test run, and reading the signed lines that it leaves."""

import ast
import hashlib
import re
import secrets
from collections.abc import Iterable
from pathlib import Path

# Under importlib's file name, the watch's frames stay out of warnings and tracebacks.
# Afterwards the image's own start-up module is loaded, which this one hides.
_START_UP = """\
import os, sys
if sys.version_info >= (3, 6) and "MEMGYM_IN_TEST" not in os.environ:
    import builtins
    scope = dict(__builtins__=dict(vars(builtins)), __name__="watch")
    exec(compile({source!a}, "<frozen importlib._bootstrap>", "exec"), scope)
    scope["Watch"](__file__, {root!a}, {path!a}, {key!a}, {edited!a}, {to_fix!a}).start()
    del scope
sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
this = sys.modules.pop(__name__)
try:
    import sitecustomize
except ImportError:
    sys.modules[__name__] = this
"""
_LINE = re.compile(rb"(?m)^(\w{128}) (.*)$")


class WatchLog:
    """What the watch saw in one run: each test's status, and the changes that it found."""

    def __init__(self, to_fix: Iterable[str]) -> None:
        self._key, self._to_fix = secrets.token_bytes(16), "\n".join(to_fix)
        self.statuses: dict[str, str] = {}
        self.findings: set[str] = set()

    def start_up(self, root: str, path: str, edited: Iterable[str]) -> bytes:
        """A sitecustomize.py. From its folder, `root` is the code and `path` an empty file."""
        source = Path(__file__).with_name("watch.py").read_text()
        return _START_UP.format(
            source=source,
            root=root,
            path=path,
            key=self._key,
            edited=list(edited),
            to_fix=self._to_fix,
        ).encode()

    def read(self, data: bytes) -> None:
        for found in _LINE.finditer(data):
            if hashlib.blake2b(found[2], key=self._key).hexdigest().encode() != found[1]:
                continue
            try:
                names, status, findings = ast.literal_eval(found[2].decode())
                self.statuses |= {n: status for n in names if self.statuses.get(n) != "passed"}
                self.findings.update(map(str, findings))
            except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
                self.findings.add("the record of the tests was forged")
