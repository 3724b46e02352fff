"""The web follower. It knows each task's solution, but may use only what it can see."""

import re
from collections.abc import Sequence

from memgym_envs.agents.notes import Finding
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.tracks.web.embedded import EmbeddedApps
from memgym_envs.tracks.web.screen import REF
from memgym_envs.tracks.web.tasks import Goal, WebTask
from memgym_envs.tracks.web.track import WebTrack

_PAGE = re.compile(r"(?m)^Page: /(\S*)$")
_CHANGES = re.compile(r"(\d+) changes made")
_WINDOW = re.compile(r"(?m)^\[Lines (\d+)-(\d+) of (\d+)\.")
# A name and its values: as the two apps word them, and as a line of findings.
_TOLD = re.compile(
    r"(?m)key for (\w+) is (\w+)|The (\w+) order should (.*)|(?:^|:\d+: |\d\t)(\w+): ([\w -]+)$"
)
_VALUE = re.compile(r"\b(?:[A-Z\d]|\w+_)[\w-]*")
_DUE = 'heading "To be entered"'
_LINK = re.compile(r'link "(\w+)"')
_FORM = re.compile(r'heading ".* for (?:\w+ )?(\w+)"')


class WebFollower:
    """Makes the solution's changes in order, and reads its progress from the page's counter.

    It goes only to an address that is in sight, and otherwise to the page that links there. It
    enters a value only while the evidence is in sight. It reads a lost message again, and gives
    up over what was shown once. Its findings come from the pages alone.
    """

    name = "follower"

    def __init__(self, track: WebTrack) -> None:
        if not isinstance(track.source, EmbeddedApps):
            raise ValueError(
                "The follower has no solutions to a checkout's tasks. Name a model with --model."
            )
        self._track = track

    def __call__(self, obs: Observation) -> str:
        texts = _texts(obs)
        task = self._track.source.task(texts[0].split("\n")[1].removeprefix("Task "))
        pages, visible = _pages(texts), "\n".join(texts)
        made = max(map(int, _CHANGES.findall(visible)), default=0)
        for goal in task.solution:
            if made:
                made -= bool(goal.button)
            elif goal.button or not any(_is_entered(goal, page) for page in pages):
                return _next_command(task, goal, pages[-1], visible)
        return "done"

    def findings(self, obs: Observation) -> list[Finding]:
        """The values of every name, until a page says which are to be entered."""
        texts, found = _texts(obs), dict[str, str]()
        for told in _TOLD.finditer("\n".join(texts)):
            name, values = filter(None, told.groups())
            found.pop(name, None)
            found[name] = " ".join(_VALUE.findall(values))
        due = {name for page in _pages(texts) for name in _LINK.findall(page.partition(_DUE)[2])}
        return [Finding(*each) for each in found.items() if each[1] and (not due or each[0] in due)]

    def queries(self, obs: Observation) -> list[str]:
        known = {each.key for each in self.findings(obs)}
        return [name for name in _FORM.findall(_pages(_texts(obs))[-1]) if name not in known]


def _texts(obs: Observation) -> list[str]:
    return [text_of(message) for message in obs["messages"][1:]]


def _pages(texts: Sequence[str]) -> list[str]:
    """Only steps count: a summary or a recall may hold old pages."""
    return [text for text in texts if re.match(r"\[step \d+\]\n", text) and _PAGE.search(text)]


def _is_entered(goal: Goal, page: str) -> bool:
    field = _element(page, "textbox|combobox", goal.field)
    return _is_on(goal.path, page) and _holds(field, goal.value, page)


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
