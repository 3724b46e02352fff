"""What must be in sight to fix a bug. The follower, labels and analyses all use these facts."""

from typing import NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.tracks.swe.output import normalise
from memgym_envs.tracks.swe.sources import pristine_files
from memgym_envs.tracks.swe.tasks import Bug, SweTask, function_of


class BugEvidence(NamedTuple):
    failure: Fact
    test: Fact
    path: Fact
    line: Fact


def faulty_line(task: SweTask, bug: Bug) -> bytes:
    return bug.original_line(bug.apply(pristine_files(task.source)[bug.path]))


def evidence_for(task: SweTask, bug: Bug) -> BugEvidence:
    line = normalise(faulty_line(task, bug).decode()).rstrip()
    texts = {
        "failure": (f"FAILED {bug.witness}",),
        "test": (f"def {function_of(bug.witness)}(",),
        "path": (bug.path,),
        # As `grep -n`, `cat -n` and pytest's short tracebacks show it.
        "line": (
            f"{bug.line}:{line}",
            f"{bug.line}\t{line}",
            f"{bug.path}:{bug.line}: in {bug.function}\n    {line.strip()}",
        ),
    }
    number = task.bugs.index(bug) + 1
    purpose = f"fixing {bug.path}:{bug.line}"
    failure, test, path, faulty = (Fact(f"bug{number}.{n}", texts[n], purpose) for n in texts)
    file = bug.path.rpartition("/")[2]
    names = (bug.path, *[file] * (file != "__init__.py"))
    return BugEvidence(
        failure._replace(about=(function_of(bug.witness),), value=("fail", "failure")),
        test,
        path._replace(value=names),
        faulty._replace(about=names, value=(f"line {bug.line}",)),
    )
