"""How the follower mends a fault: it knows the fix, but acts only on evidence in sight."""

import difflib
import functools
import re
import shlex
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.tracks.swe.docker.instances import SweInstance
from memgym_envs.tracks.swe.docker.patches import FOLDER, by_file
from memgym_envs.tracks.swe.docker.track import DockerSweTrack
from memgym_envs.tracks.swe.evidence import evidence_for
from memgym_envs.tracks.swe.output import normalise
from memgym_envs.tracks.swe.sources import pristine_files
from memgym_envs.tracks.swe.tasks import Bug, SweTask, file_of, function_of
from memgym_envs.tracks.swe.workspace import fixed_files, given_files

PAGE_LINES = 40
_HUNK = re.compile(r"(?ms)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@[^\n]*\n(.*?)(?=^@@ |\Z)")
_LOOKUP_TOKENS = 400  # about what running a test and reading it add


def next_command(track: Any, task_id: str, work: Sequence[Message], budget: Sequence[int]) -> str:
    """Given the messages in sight since the task began, from which its progress is read too."""
    if isinstance(track, DockerSweTrack):
        return _next_of_patch(track.tasks[task_id], work)
    task, visible = track.task(task_id), "\n".join(map(text_of, work))
    actions = [text_of(message) for message in work if message["role"] == "assistant"]
    check = f"pytest -q --tb=line {shlex.join(task.test_files)}"
    if check in visible:
        return "submit"
    if task.fix:
        return _next_passage(task, visible, bool(actions)) or check
    if (bug := _current_bug(task, visible)) is None:
        return check
    used, limit = budget
    crowded = used + _LOOKUP_TOKENS > limit - limit // 16
    return _next_step(task, bug, visible, actions[-1] if actions else "", crowded)


def progress_notes(track: Any, task_id: str, visible: str) -> list[str]:
    """The evidence in sight for the bug in hand, and what shows that earlier ones are mended."""
    if isinstance(track, DockerSweTrack) or not (task := track.task(task_id)).bugs:
        return []
    bug = _current_bug(task, visible)
    done = task.bugs[: task.bugs.index(bug)] if bug else task.bugs
    found = (fact.wording_in(visible) for fact in (evidence_for(task, bug) if bug else ()))
    return [*(f"PASSED {each.witness}" for each in done[-1:]), *filter(None, found)]


def _current_bug(task: SweTask, visible: str) -> Bug | None:
    """Bugs are fixed in order, so work on one shows that those before it are done."""
    current = 0
    for number, bug in enumerate(task.bugs):
        if _edit(task, bug) in visible or f"PASSED {bug.witness}" in visible:
            current = number + 1
        elif _pages(bug, visible) or any(
            command in visible for command in (_read_test(bug), _run_test(bug, ""))
        ):
            current = number
    return task.bugs[current] if current < len(task.bugs) else None


def _next_step(task: SweTask, bug: Bug, visible: str, last_action: str, crowded: bool) -> str:
    """Run the failing test, read it, find the function, read that, edit.

    An edit needs the failure, the test, the path and the faulty line in sight together. Whatever
    is missing costs steps to find again, by the shortest way that the rest allows.
    """
    evidence = evidence_for(task, bug)
    has_failure, has_test = evidence.failure.visible_in(visible), evidence.test.visible_in(visible)
    has_line = evidence.line.visible_in(visible) and evidence.path.visible_in(visible)
    if has_line and has_failure and has_test:
        return _edit(task, bug)
    # A search is seen through first, since its leads are the dearest thing to find again.
    searching = _pages(bug, visible) or re.search(r"(?m)^(ls|grep -rnE) ", last_action)
    if not has_line and (searching or (has_failure and has_test)):
        return _find_line(bug, visible, last_action)
    if has_line and crowded and (bug.line, bug.line) not in _pages(bug, visible):
        return f"{_reader(bug)}{bug.line},{bug.line}p"  # before the next lookup pushes it out
    if not has_failure:
        return _run_test(bug, "no" if has_line else "short")
    return _read_test(bug)


def _run_test(bug: Bug, traceback: str) -> str:
    return f"pytest -qq -rfp {shlex.quote(bug.witness)} --tb={traceback}"


def _read_test(bug: Bug) -> str:
    pattern = shlex.quote(f"def {function_of(bug.witness)}(")
    return f"grep -n -m1 -A15 {pattern} {shlex.quote(file_of(bug.witness))}"


def _edit(task: SweTask, bug: Bug) -> str:
    fixed = bug.original_line(pristine_files(task.source)[bug.path]).decode()
    script = f"{bug.line}s/.*/" + re.sub(r"([\\/&])", r"\\\1", fixed).replace("\n", "\\n") + "/"
    return f"sed -i {shlex.quote(script)} {shlex.quote(bug.path)}"


def _reader(bug: Bug) -> str:
    return f"grep -n ^ {shlex.quote(bug.path)} | sed -n "


def _pages(bug: Bug, visible: str) -> list[tuple[int, int]]:
    """The ranges of lines that commands in sight have shown."""
    found = re.findall(re.escape(_reader(bug)) + r"(\d{1,9}),(\d{1,9})p", visible)
    return [(int(first), int(last)) for first, last in found]


def _find_line(bug: Bug, visible: str, last_action: str) -> str:
    pages = _pages(bug, visible)
    if holding := [page for page in pages if page[0] <= bug.line <= page[1]]:
        first, last = min(holding, key=lambda page: page[1] - page[0])
        if (first, last) in _pages(bug, last_action):  # just read, so it must have been cut
            middle = (first + last) // 2
            first, last = (first, middle) if bug.line <= middle else (middle + 1, last)
        return f"{_reader(bug)}{first},{last}p"

    # Where reading stopped, or a line of the function that a search or a traceback has named.
    named = map(int, re.findall(re.escape(bug.path) + r":(\d{1,9}):", visible))
    starts = [last + 1 for _, last in pages] + [line for line in named if line >= bug.function_line]
    if known := [start for start in starts if start <= bug.line]:
        return f"{_reader(bug)}{max(known)},{max(known) + PAGE_LINES - 1}p"
    return _find_function(bug, visible, last_action)


def _find_function(bug: Bug, visible: str, last_action: str) -> str:
    *folders, name = bug.path.split("/")
    knows_file = name.removesuffix(".py") in visible
    knows_function = bug.function in visible
    pattern = shlex.quote(f"def {bug.function}\\b" if knows_function else "^\\s*(async )?def ")
    files = shlex.quote(name if knows_file else "*.py")
    search = f"grep -rnE --include={files} {pattern} . | sort"
    if (knows_file or knows_function) and search not in last_action:
        return search
    if bug.path in visible:  # the list was too long to show whole
        return f"{_reader(bug)}1,{PAGE_LINES}p"
    seen = next((depth for depth, part in enumerate(folders) if part not in visible), len(folders))
    return f"ls {shlex.quote('/'.join(folders[:seen]) or '.')}"


class _Passage(NamedTuple):
    """Changes that lie close together. A new file has nothing to `read`."""

    edit: str
    read: str = ""
    first_line: str = ""  # as `read` shows it


def _next_passage(task: SweTask, visible: str, has_acted: bool) -> str | None:
    """A real commit's fix is made a passage at a time, each once its old lines are in sight."""
    passages = _passages(task)
    edited = map(int, re.findall(r"Made edit (\d{1,9})\.", visible))
    reached = (n for n, passage in enumerate(passages) if passage.read and passage.read in visible)
    done = max((*edited, *reached), default=0)
    if done >= len(passages):
        return None
    if not (done or has_acted):
        test_file = shlex.quote(file_of(task.FAIL_TO_PASS[0]))
        return f"pytest -qq -x --tb=short {test_file}"
    edit, read, first_line = passages[done]
    if read not in visible or first_line not in visible:
        return read
    return f"{{ {edit}\n}} && echo Made edit {done + 1}."


@functools.lru_cache(maxsize=64)
def _passages(task: SweTask) -> list[_Passage]:
    given, fixed = given_files(task), fixed_files(task)
    passages = []
    for path in sorted(task.faulty_paths):
        if path not in fixed:
            passages.append(_Passage(f"rm -f {shlex.quote(path)}"))
        elif not given.get(path):
            folder = f"Path({path!a}).parent.mkdir(parents=True, exist_ok=True)"
            write = f"Path({path!a}).write_bytes({fixed[path]!r})"
            passages.append(_Passage(_python(folder, write)))
        else:
            passages += _passages_of(path, given[path], fixed[path])
    return passages


def _passages_of(path: str, given: bytes, fixed: bytes) -> Iterator[_Passage]:
    """From the end, so that line numbers hold. An edit that is made twice changes nothing more."""
    lines, wanted = given.split(b"\n"), fixed.split(b"\n")
    groups = list(difflib.SequenceMatcher(None, lines, wanted).get_grouped_opcodes(PAGE_LINES // 4))
    for group in reversed(groups):
        first, last = group[0][1] + 1, group[-1][2]
        read = f"grep -an ^ {shlex.quote(path)} | sed -n {first},{last}p"
        start = re.split(rb"[^\t -~]", lines[first - 1][:40])[0].decode()
        checksum, splices = zlib.crc32(b"\n".join(lines)), []
        for kind, low, high, new_low, new_high in reversed(group):
            if kind != "equal":
                lines[low:high] = wanted[new_low:new_high]
                splices.append(f"lines[{low}:{high}] = {wanted[new_low:new_high]!r}")
        edit = _python(
            f"import zlib; old = (file := Path({path!a})).read_bytes(); lines = old.split(b'\\n')",
            *splices,
            f"if zlib.crc32(old) == {checksum}: file.write_bytes(b'\\n'.join(lines))",
        )
        yield _Passage(edit, read, f"{first}:{normalise(start).rstrip()}")


def _python(*lines: str) -> str:
    return "\n".join(("python - <<'END'", "from pathlib import Path", *lines, "END"))


def _next_of_patch(instance: SweInstance, work: Sequence[Message]) -> str:
    """A dataset's instance: it edits a file once all that the patch changes there is in sight."""
    steps = (text_of(each) for each in work if each["role"] not in ("assistant", "system"))
    seen = "\n".join(text for text in steps if not text.startswith("[step 0]"))
    files = list(by_file(instance.patch).items())
    done = max(
        (n for n, (path, _) in enumerate(files, 1) if f"\nEdited {path}." in seen), default=0
    )
    if done == len(files):
        return "submit"
    path, patch = files[done]
    reverse = instance.is_smith
    for hunk in _HUNK.finditer(patch):
        first, length = hunk.group(3, 4) if reverse else hunk.group(1, 2)
        old = (line[1:] for line in hunk[5].split("\n") if line[:1] in (" ", "-+"[reverse]))
        if normalise(max(old, key=len, default="")).strip() not in seen:
            last = int(first) + int(length or 1) - 1
            return f"sed -n {first},{last}p {shlex.quote(f'{FOLDER}/{path}')}"
    edit = f"git -C {FOLDER} apply{' -R' * reverse} 2>/dev/null"
    return f"printf %s {shlex.quote(patch)} | {edit}; echo {shlex.quote(f'Edited {path}.')}"
