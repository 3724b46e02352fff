"""The web world: an app in a browser, and a verifier that reads the app's state."""

import contextlib
import functools
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.web.browser import Browser, BrowserError
from memgym_envs.tracks.web.checkout import Checkout
from memgym_envs.tracks.web.commands import USAGE, BrowserCommand, InvalidCommand, parse, tidied
from memgym_envs.tracks.web.embedded import PRESETS, EmbeddedApps, records_in
from memgym_envs.tracks.web.screen import LINE_CHARACTERS, Viewport
from memgym_envs.tracks.web.server import ORIGIN, AppServer
from memgym_envs.tracks.web.session import BrowserSession
from memgym_envs.tracks.web.tab import PageState
from memgym_envs.tracks.web.tasks import VerifierResult
from memgym_envs.utils.json_files import StrPath

OPENING_CHARACTERS = 1200  # the first screen is part of the task, which is never forgotten


class WebTrack(Track):
    """`MemGym/WebArena-v0`: carry out a request in a web app, in a real browser.

    Each answer shows a screen of the page's accessibility tree, in which [ref=e5] names an element.
    The commands are `click REF`, `type REF TEXT`, `select REF OPTION`, `press KEY`, `scroll`,
    `goto PATH`, `back`, and `done`, which has a verifier read the app's state.

    Rewards: 1 at `done` if the verifier passes, and otherwise 0.

    Endings: `solved`, `wrong_answer`, `already_solved` if the untouched app passes too,
    `verifier_error`, `page_crashed`, and `browser_error`, which is not scored.

    Args:
        split: "train", "test" or "all".
        root: A WebArena-Infinity checkout or one app's folder, in place of the two built-in apps.
        apps: Only those of these names.
        screen_characters: How much of a page is shown at once.
        timeout: Seconds for the browser's answer, and for a verifier.
        upstream: List and pay a checkout's tasks that pass with no action.
        difficulty: Of the built-in apps. In "standard", the default, about a hundred values are
            shown once, before the app says which few to enter. "starter" shows two. "classic" has
            a few keys that the task names, and an inbox that can be read again.
    """

    instructions = (
        "You are using a web app in a browser. Each answer shows the page's accessibility tree, in "
        f"which [ref=e5] names an element. Send one command at a time: {USAGE}. Take references "
        "from the newest page. type replaces a field's text. done has your work checked."
    )
    example = ('Page: /#/help\nheading "Help" [ref=e70]\nlink "Contact us" [ref=e71]', "click e71")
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
        upstream: bool = False,
        difficulty: str | None = None,
    ) -> None:
        super().__init__(split)
        if not isinstance(screen_characters, int) or screen_characters < LINE_CHARACTERS:
            raise ValueError(f"screen_characters must be an integer of {LINE_CHARACTERS} or more.")
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise ValueError("timeout must be a number of seconds above 0.")
        if upstream not in (True, False):
            raise ValueError(f"upstream must be True or False, not {upstream!r}.")
        apps = apps.replace(",", " ").split() if isinstance(apps, str) else apps
        self.source = (
            EmbeddedApps(apps) if root is None else Checkout(root, apps, timeout, upstream)
        )
        self._characters, self._timeout, self._upstream = screen_characters, timeout, upstream
        self._screen = Viewport(screen_characters)
        self._session: BrowserSession | None = None
        if root is None:
            self.difficulties, self.difficulty = tuple(PRESETS), "standard"
        if difficulty is not None:
            self.set_difficulty(difficulty)

    def set_difficulty(self, name: str) -> None:
        super().set_difficulty(name)
        if isinstance(self.source, EmbeddedApps):
            self.source.difficulty = name.lower()

    @functools.cached_property
    def task_ids(self) -> list[str]:
        return self.source.ids(self.split.lower())

    def start(self, task_id: str, seed: int) -> str:
        self._task, self._app = self.source.task(task_id), task_id.partition("/")[0]
        self._seed, self._performed = seed, list[BrowserCommand]()
        sight = self._open()
        self._first_state = self._state = self._running().server.state
        self._screen = Viewport(self._characters)
        page = self._screen.show(sight, min(self._characters, OPENING_CHARACTERS))
        return f"Task {task_id}\n{self._task.instruction}\n\n{page}"

    def task_contents(self) -> Any:
        return sorted(self._task.files.items()), self._task.solution, self._characters

    def _open(self) -> PageState:
        """The app as the task starts, in another browser if this one is broken."""
        try:
            return self._open_session(None)
        except BrowserError:
            if self._session is None:
                raise
            return self._open_session(self._session.browser)

    def _open_session(self, broken: Browser | None) -> PageState:
        """The new session comes first, so that the browser is never without a user."""
        earlier, self._session = self._session, None
        try:
            self._session = BrowserSession(self._task.files, self._seed, self._timeout, broken)
        finally:
            if earlier:
                earlier.close()
        return self._session.open()

    def _running(self) -> BrowserSession:
        if self._session is None:
            raise BrowserError("No task is open. Call reset() first.")
        return self._session

    def act(self, command: str) -> Outcome:
        try:
            parsed = self._parsed(command)
        except InvalidCommand as refusal:
            return Outcome(str(refusal))
        if parsed.verb == "scroll":
            parsed = parsed._replace(ref=self._screen.scroll(parsed.text.lower()))
        try:
            sight = self._perform(parsed)  # for `done` too, so that a late save arrives
        except BrowserError as error:
            return self._crashed(error)
        self._performed.append(parsed)
        self._state = self._running().server.state
        if parsed.verb != "done":
            return Outcome(self._screen.show(sight))
        try:
            ending, message = self._verdict()
        except (subprocess.TimeoutExpired, OSError) as error:
            return Outcome(f"The verifier fails on the untouched app: {error}", 0, "browser_error")
        return Outcome(message, float(ending == "solved"), ending)

    def _parsed(self, command: str) -> BrowserCommand:
        is_forgiving = self.difficulty == "starter"
        parsed = parse(tidied(command, self._screen.page) if is_forgiving else command)
        address, known = parsed.text.removeprefix(ORIGIN).removeprefix("/"), self._task.addresses
        # A made-up address would stay in the history, where `back` could read it as a note.
        if parsed.verb == "goto" and known and address not in ("", *known):
            raise InvalidCommand(f"There is no such page. Give a link's, such as {known[0]}.")
        return parsed

    def _perform(self, command: BrowserCommand) -> PageState:
        """A browser is shared, and can be killed. So after a fault the episode is played again."""
        with contextlib.suppress(BrowserError):
            return self._running().perform(command)
        self._open()
        for earlier in self._performed:
            self._running().perform(earlier)
        return self._running().perform(command)

    def _crashed(self, error: BrowserError) -> Outcome:
        """It is the agent's doing if the app still opens without its commands."""
        try:
            self._open()
        except BrowserError as fault:
            return Outcome(f"The browser broke: {fault}", 0.0, "browser_error")
        return Outcome(f"The page crashed or hung: {error}", 0.0, "page_crashed")

    def _verdict(self) -> VerifierResult:
        """The state in which the app opened is the control, for a failure and for a pass."""
        try:
            verdict = self._verified(self._state)
        except (subprocess.TimeoutExpired, OSError):
            self._verified(self._first_state)
            return VerifierResult(
                "verifier_error", "The verifier could not finish on what you left."
            )
        if verdict.end_reason == "solved" and not self._upstream:
            with contextlib.suppress(subprocess.TimeoutExpired):
                if self._verified(self._first_state).end_reason == "solved":
                    return VerifierResult(
                        "already_solved", "This task passes with no work, and pays 0."
                    )
        return verdict

    def _verified(self, state: bytes) -> VerifierResult:
        with contextlib.closing(AppServer({})) as server:
            server.state = state
            return self._task.verify(server.url)

    @property
    def declares_facts(self) -> bool:
        return bool(self._task.solution)

    def facts(self) -> Sequence[Fact]:
        if not self._task.solution:
            return ()
        records = records_in(self._state)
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
