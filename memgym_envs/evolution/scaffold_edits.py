"""Changes that make sense for any scaffold on any track, and the symptoms that each may cure."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.operations import FILE_OPERATIONS
from memgym_envs.memory_spaces.scaffold import FileRule, MemoryRules

_ONCE = " Write no line that the file holds already."
_KEEP = 40


class ScaffoldEdit(NamedTuple):
    change: str
    cures: Sequence[str]
    fields: dict[str, Any]
    path: str = ""  # the file whose fields these are

    def applied(self, rules: MemoryRules) -> MemoryRules:
        if not self.path:
            return rules.model_copy(update=self.fields)
        files = tuple(
            file.model_copy(update=self.fields) if file.path == self.path else file
            for file in rules.files
        )
        needed = (*rules.operations, *(file.write for file in files if file.topics))
        return rules.model_copy(update={"files": files, "operations": tuple(dict.fromkeys(needed))})


def _of_a_file(file: FileRule) -> Iterator[tuple[str, Sequence[str], dict[str, Any]]]:
    yield "Show all of {}.", ["unseen"], {"show": "all"}
    yield "Show the newest 10 lines of {}.", ["unseen"] * (not file.show), {"show": 10}
    yield "Show nothing of {}.", [], {"show": 0}
    yield "Give {} one line for each key.", ["superseded", "refused_writes"], {"write": "upsert"}
    yield "Only append to {}.", [], {"write": "append"}
    keep = max(file.keep // 2, 1) if file.keep else _KEEP
    yield f"Prune {{}} to {keep} lines.", ["refused_writes"], {"keep": keep}
    yield "Stop pruning {}.", ["pruned"], {"keep": None}
    if file.keep:
        yield f"Prune {{}} to {4 * file.keep} lines.", ["pruned"], {"keep": 4 * file.keep}


def edits_of(rules: MemoryRules) -> list[ScaffoldEdit]:
    """Those that would change something. Some only undo others."""
    found = [
        ScaffoldEdit(change.format(file.path), cures, fields, file.path)
        for file in rules.files
        for change, cures, fields in _of_a_file(file)
    ]
    log = rules.log.removesuffix(_ONCE)
    found += [
        ScaffoldEdit(
            "Write only what is new.",
            ["redundant_writes"],
            {"skip_known": True, "log": log + _ONCE},
        ),
        ScaffoldEdit("Write everything.", [], {"skip_known": False, "log": log}),
        ScaffoldEdit(
            "Allow every operation.", ["forbidden"], {"operations": tuple(FILE_OPERATIONS)}
        ),
    ]
    for steps in (0, 1, 4, None):
        is_more = rules.recent_steps is not None and (steps is None or steps > rules.recent_steps)
        count = (
            "as many steps as fit" if steps is None else f"{steps} earlier step{'s' * (steps != 1)}"
        )
        cures = ["unproductive", "amnesia"] * is_more
        found.append(ScaffoldEdit(f"Keep {count} in the context.", cures, {"recent_steps": steps}))
    if not rules.file_for("*"):
        rest = FileRule(path="other.txt", holds="All other notes.", topics=("*",), show="all")
        operations = tuple(dict.fromkeys([*rules.operations, "append"]))
        fields = {"files": (*rules.files, rest), "operations": operations}
        found.append(
            ScaffoldEdit("Add a file for all other notes.", ["silent", "unproductive"], fields)
        )
    return [each for each in found if each.applied(rules) != rules]
