"""The web follower. It knows each task's solution, but may use only what it can see."""

import re
from typing import Any

from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.tracks.web.embedded import EmbeddedApps
from memgym_envs.tracks.web.screen import REF
from memgym_envs.tracks.web.tasks import Goal, WebTask
from memgym_envs.tracks.web.track import WebTrack

NOTES = "notes.md"
_PAGE = re.compile(r"(?m)^Page: /(\S*)$")
_CHANGES = re.compile(r"(\d+) changes made")
_WINDOW = re.compile(r"(?m)^\[Lines (\d+)-(\d+) of (\d+)\.")


class WebFollower:
    """Makes the solution's changes in order, and reads its progress from the page's counter.

    It goes only to an address that is in sight, and otherwise to the page that links there. It
    enters a value only while the evidence is in sight. It reads a lost message again, and gives
    up over a lost key. With `notes`, it saves each value to a file and looks there first.
    """

    name = "follower"

    def __init__(self, track: WebTrack, notes: bool = False) -> None:
        if not isinstance(track.source, EmbeddedApps):
            raise ValueError(
                "The follower has no solutions to a checkout's tasks. Name a model with --model."
            )
        self._track, self._notes = track, notes

    def with_memory(self) -> "WebFollower":
        return WebFollower(self._track, notes=True)

    def __call__(self, obs: Observation) -> str | dict[str, Any]:
        texts = [text_of(message) for message in obs["messages"][1:]]
        task = self._track.source.task(texts[0].split("\n")[1].removeprefix("Task "))
        # Only steps count as pages: a summary or a recall may hold old ones.
        pages = [text for text in texts if re.match(r"\[step \d+\]\n", text) and _PAGE.search(text)]
        page, visible = pages[-1], "\n".join(texts)
        made = max(map(int, _CHANGES.findall(visible)), default=0)
        if not (left := task.solution[made:]):
            return "done"
        command = _next_command(task, left[0], page, visible)
        if not self._notes:
            return command

        facts = [goal.fact for goal in left if goal.fact]
        notes = [
            {"op": "upsert", "path": NOTES, "key": fact.id, "text": fact.evidence[0]}
            for fact in facts
            if fact.visible_in(page)
        ]
        is_lost = left[0].fact and not left[0].fact.visible_in(visible)
        has_looked = any(result["op"] == "view" for result in obs["memory"]["results"])
        if is_lost and _is_on(left[0].path, page) and obs["memory"]["files"] and not has_looked:
            return {"memory": [{"op": "view", "path": NOTES}]}
        return {"memory": notes, "task": command}


def _is_on(path: str, page: str) -> bool:
    return path in _PAGE.findall(page)[:1]


def _next_command(task: WebTask, goal: Goal, page: str, visible: str) -> str:
    knows_value = goal.fact is None or goal.fact.visible_in(visible)
    if not _is_on(goal.path, page):
        # A message says whose order to look for. A key is not missed until its form asks for it.
        target = goal.path if knows_value or not goal.source else goal.source
        return _go(task, target, page, visible)
    if goal.fact and (field := _element(page, "textbox|combobox", goal.field)):
        if not _holds(field, goal.value, page):
            if not knows_value:
                return _go(task, goal.source, page, visible) if goal.source else "done"
            verb = "type" if field.startswith("textbox") else "select"
            return f"{verb} {REF.findall(field)[0]} {goal.value}"
    elif goal.fact and f'"{goal.value}" [selected]' not in page:
        return _scroll(page)
    button = _element(page, "button", goal.button)
    return f"click {REF.findall(button)[0]}" if button else _scroll(page)


def _element(page: str, roles: str, name: str) -> str:
    found = re.search(rf'(?:{roles}) "{re.escape(name)}".*\[ref=\w+\].*', page)
    return found[0] if found else ""


def _holds(field: str, value: str, page: str) -> bool:
    return field.endswith((f": {value}", f': "{value}"')) or f'"{value}" [selected]' in page


def _go(task: WebTask, path: str, page: str, visible: str) -> str:
    while path in task.linked_from and not re.search(rf"{re.escape(path)}(?![\w/])", visible):
        path = task.linked_from[path]
    return _scroll(page) if _is_on(path, page) else f"goto {path}"


def _scroll(page: str) -> str:
    """On to the next screen, and from the last one back to the first."""
    window = _WINDOW.search(page)
    return "scroll down" if window and window[2] != window[3] else "scroll 1"
