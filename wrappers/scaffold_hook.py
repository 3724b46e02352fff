"""A scaffold's own code, run in the sandbox."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

from memgym_envs.memory_spaces.operations import FILE_OPERATIONS, READS, Operation, typed
from memgym_envs.sandbox import Sandbox, Wrecked

SECONDS = 10.0
MAX_OPERATIONS = 64
_WRITES = [name for name in FILE_OPERATIONS if name not in READS]
# Each call is a new process, so that a hook's state is in the memory files, which forks restore.
_COMMAND = "(cd /opt && python -S call.py)"
_CALL = b"""import json, hook
found = hook.after_step(*json.load(open("input.json")))
print("\\n" + json.dumps(found))
"""


class _Failed(Exception):
    """The hook raised, ran too long, or returned something else than writes."""


class SandboxedHook:
    """`source` defines `after_step(observation, files)`, which returns operations on files.

    After a `failure` it is not run again until that is cleared, since each try may take long.
    """

    def __init__(self, source: str) -> None:
        self._source, self.failure = source, ""
        self._sandbox: Sandbox | None = None

    def __call__(self, observation: str, files: Mapping[str, str]) -> list[Operation]:
        try:
            return [] if self.failure else self._run(observation, files)
        except (_Failed, Wrecked) as error:
            self.close()  # with whatever it left running or written
            self.failure = str(error)
            warnings.warn(f"{error}\nThe episode goes on without it.", stacklevel=1)
            return []

    def _run(self, observation: str, files: Mapping[str, str]) -> list[Operation]:
        if self._sandbox is None:
            self._sandbox = Sandbox({})
            self._sandbox.share("hook.py", self._source.encode(errors="replace"))
            self._sandbox.share("call.py", _CALL)
        self._sandbox.share("input.json", json.dumps([observation, files]).encode())
        output = self._sandbox.run(_COMMAND, SECONDS)
        if output.ending == "timeout":
            raise _Failed(f"The scaffold's hook took over {SECONDS:g} seconds.")
        if output.limit:
            raise _Failed(f"The scaffold's hook {output.limit}")
        if output.exit_code != 0:
            raise _Failed(f"The scaffold's hook failed:\n{output.text[-600:].strip()}")
        return _writes(output.text.rstrip().rpartition("\n")[2])

    def close(self) -> None:
        if self._sandbox is not None:
            self._sandbox.close()
            self._sandbox = None

    def __deepcopy__(self, memo: object) -> "SandboxedHook":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return SandboxedHook, (self._source,)


def _writes(printed: str) -> list[Operation]:
    try:
        operations = [typed(each) for each in json.loads(printed) or ()]
        if len(operations) <= MAX_OPERATIONS and all(o.get("op") in _WRITES for o in operations):
            return operations
    except (ValueError, TypeError, RecursionError):
        pass
    raise _Failed(
        f"The scaffold's hook returned {printed[:200]}. It must return a list of at most "
        f"{MAX_OPERATIONS} operations, each a dict whose op is one of {', '.join(_WRITES)}."
    )
