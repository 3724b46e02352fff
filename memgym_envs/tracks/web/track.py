"""The web world: an app in a browser, and a verifier that reads the app's state."""

import functools
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.memory_spaces.records import StrPath
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.web.browser import Browser, BrowserError
from memgym_envs.tracks.web.checkout import Checkout
from memgym_envs.tracks.web.commands import USAGE, Refused, parse
from memgym_envs.tracks.web.embedded import Embedded, records_in
from memgym_envs.tracks.web.screen import LINE_CHARACTERS, Screen
from memgym_envs.tracks.web.session import Session
from memgym_envs.tracks.web.tab import Sight

OPENING_CHARACTERS = 1200  # the first screen is part of the task, which is never forgotten


class WebTrack(Track):
    """See docs/web.md for the arguments, the commands and the apps."""

    instructions = (
        "You are using a web app in a browser. Each answer shows the page's accessibility tree, in "
        f"which [ref=e5] names an element. Send one command at a time: {USAGE}. Take references "
        "from the newest page. type replaces a field's text. done has your work checked."
    )
    summary_fields = ("Requests", "Facts", "Pages and forms", "Actions so far", "Problems")
    tools = (
        function_tool(
            "browser",
            "Send a command to the browser.",
            {"command": {"type": "string"}},
            ["command"],
        ),
    )

    def __init__(
        self,
        split: str,
        root: StrPath | None = None,
        apps: str | Sequence[str] = (),
        screen_characters: int = 4000,
        timeout: float = 60.0,
    ) -> None:
        super().__init__(split)
        if not isinstance(screen_characters, int) or screen_characters < LINE_CHARACTERS:
            raise ValueError(f"screen_characters must be an integer of {LINE_CHARACTERS} or more.")
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise ValueError("timeout must be a number of seconds above 0.")
        apps = apps.replace(",", " ").split() if isinstance(apps, str) else apps
        self.source = Embedded(apps) if root is None else Checkout(root, apps, timeout)
        self._characters, self._timeout = screen_characters, timeout
        self._screen = Screen(screen_characters)
        self._session: Session | None = None

    @functools.cached_property
    def task_ids(self) -> list[str]:
        return self.source.ids(self.split.lower())

    def start(self, task_id: str, seed: int) -> str:
        self._task, self._app = self.source.task(task_id), task_id.partition("/")[0]
        try:
            sight = self._open(seed, None)
        except BrowserError:
            if self._session is None:
                raise
            sight = self._open(seed, self._session.browser)
        self._screen = Screen(self._characters)
        page = self._screen.show(sight, min(self._characters, OPENING_CHARACTERS))
        return f"Task {task_id}\n{self._task.instruction}\n\n{page}"

    def _open(self, seed: int, broken: Browser | None) -> Sight:
        """The new session comes first, so that the browser is never without a user."""
        earlier, self._session = self._session, None
        try:
            self._session = Session(self._task.files, seed, self._timeout, broken)
        finally:
            if earlier:
                earlier.close()
        return self._session.open()

    def _running(self) -> Session:
        if self._session is None:
            raise BrowserError("No task is open. Call reset() first.")
        return self._session

    def act(self, command: str) -> Outcome:
        try:
            parsed = parse(command)
        except Refused as refusal:
            return Outcome(str(refusal))
        if parsed.verb == "scroll":
            parsed = parsed._replace(ref=self._screen.scroll(parsed.text.lower()))
        session = self._running()
        try:
            sight = session.perform(parsed)  # for `done` too, so that a late save arrives
            if parsed.verb != "done":
                return Outcome(self._screen.show(sight))
            ending, message = self._task.verify(session.server.url)
        except subprocess.TimeoutExpired:
            return Outcome(f"The verifier took over {self._timeout:g} s.", 0.0, "browser_error")
        except (BrowserError, OSError) as error:
            return Outcome(f"The browser broke: {error}", 0.0, "browser_error")
        return Outcome(message, float(ending == "solved"), ending)

    @property
    def declares_facts(self) -> bool:
        return bool(self._task.solution)

    def facts(self) -> Sequence[Fact]:
        if not self._task.solution:
            return ()
        records = records_in(self._running().server.state)
        return [
            goal.fact
            for goal in self._task.solution
            if goal.fact and records[goal.path][goal.field] != goal.value
        ]

    def info(self) -> Mapping[str, Any]:
        return {"page": self._screen.path}

    def figures(self) -> Mapping[str, Any]:
        return {"app": self._app}

    def picture(self) -> Any:
        return self._running().picture()

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()
