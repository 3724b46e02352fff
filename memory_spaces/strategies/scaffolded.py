"""What a scaffold does without being asked: making, pruning and showing files."""

from collections.abc import Callable, Iterator, Mapping

from memgym_envs.memory_spaces.actions import without_cue, world_text
from memgym_envs.memory_spaces.files import split_lines
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import View
from memgym_envs.memory_spaces.scaffold import FileRule, MemoryRules
from memgym_envs.memory_spaces.strategies.base import (
    HEADING_TOKENS,
    make_room_to_recall,
    ranges,
    recall,
)

Hook = Callable[[str, Mapping[str, str]], list[Operation]]  # from an observation and the files


class ScaffoldStrategy:
    """`acted` must be set before each step: whether it holds a task action."""

    leaves_files_to_policy = True  # so the prompt states their limit

    def __init__(self, rules: MemoryRules, hook: Hook | None = None) -> None:
        self._rules, self._hook = rules, hook
        self.acted = False
        self.task_steps: list[int] = []  # the newest of them

    def reset(self) -> None:
        self.task_steps = []

    def manage(self, view: View) -> list[Operation]:
        operations: list[Operation] = []
        newest: list[Operation] = []
        for stage in (self._run_hook, self._tidy, self._forget, self._show):
            view = view.after(newest) if newest else view
            operations += (newest := list(stage(view)))
        return operations

    def _run_hook(self, view: View) -> list[Operation]:
        if not (self._hook and self.acted):
            return []
        observed = "\n".join(world_text(each["content"]) for each in view.newest.messages[1:])
        return self._hook(without_cue(observed), {path: f.text for path, f in view.files.items()})

    def _tidy(self, view: View) -> Iterator[Operation]:
        for rule in self._rules.files:
            file, initial = view.files.get(rule.path), split_lines(rule.initial)
            is_long = file and rule.keep and file.lines > len(initial) + 2 * rule.keep
            if file and not is_long and view.newest.last > 1:
                continue
            lines = split_lines(file.text) if file else []
            if is_long and rule.keep:  # the first lines may have been edited, as a checklist is
                kept = lines[: len(initial)] + lines[-rule.keep :]
            else:
                held = {line.partition(": ")[0] for line in lines}
                kept = [line for line in initial if line.partition(": ")[0] not in held] + lines
            if kept != lines or not file:
                text = "".join(f"{line}\n" for line in kept)
                yield {"op": "create", "path": rule.path, "file_text": text}
        yield from self._guard_observation(view)

    def _guard_observation(self, view: View) -> Iterator[Operation]:
        """Long reads must not push out the observation that the agent is thinking about."""
        for block in view.steps:
            if [block.first] == self.task_steps[-1:] and block.pinned == self.acted:
                yield {"op": "unpin" if self.acted else "pin", "step": block.first}
        if self.acted:
            earlier = self._rules.recent_steps or 0
            self.task_steps = [*self.task_steps, view.newest.first][-1 - earlier :]

    def _forget(self, view: View) -> list[Operation]:
        if self._rules.recent_steps is None or not self.acted:
            return []
        old = [block for block in view.steps if block.last < self.task_steps[0]]
        return ranges("condense", view, [block for block in old if not block.pinned])

    def _show(self, view: View) -> list[Operation]:
        shown = {rule.path: _newest_lines(rule, view) for rule in self._rules.files}
        text = _listed(shown, None)
        tokens = view.count(text)
        if not text:
            return recall(view, text)
        old, room = make_room_to_recall(view, tokens + HEADING_TOKENS)
        most = max(map(len, shown.values()))
        while tokens > room and most:  # the longest files lose their oldest lines
            most = min(most - 1, int(most * max(room, 0) / tokens))
            text = _listed(shown, most) if most else ""
            tokens = view.count(text)
        return ranges("condense", view, old) + recall(view, text)


def _newest_lines(rule: FileRule, view: View) -> list[str]:
    if not rule.show or rule.path not in view.files:
        return []
    lines = split_lines(view.files[rule.path].text)
    return lines if rule.show == "all" else lines[-rule.show :]


def _listed(files: dict[str, list[str]], most: int | None) -> str:
    parts = ([f"# {path}", *lines[-(most or 0) :]] for path, lines in files.items() if lines)
    return "\n".join(line for part in parts for line in part)
