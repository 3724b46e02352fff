"""An episode's page, in a browser context of its own. It is used on the browser's thread only."""

import json
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

from memgym_envs.tracks.web.commands import BrowserCommand, InvalidCommand
from memgym_envs.tracks.web.server import ORIGIN
from memgym_envs.utils.imports import require

START_MS = 1_773_997_200_000  # 2026-03-20 09:00 UTC
STEP_MS = 800  # longer than debouncing, and shorter than toasts and two-key shortcuts
_SCRIPT = Path(__file__).with_name("page.js")
_MAX_REDIRECTS = 10
_MODIFIERS = ("Alt", "Control", "Meta", "Shift")


class PageState(NamedTuple):
    path: str
    tree: str
    notices: list[str]


class Tab:
    def __init__(self) -> None:
        self._error: type[Exception] = require("playwright.async_api", "web").Error
        self._context: Any = None
        self._page: Any = None
        self._pointer: list[float] = []

    async def open(self, chromium: Any, server_url: str, seed: int) -> PageState:
        self._context = await chromium.new_context(
            proxy={"server": server_url, "bypass": "<-loopback>"},  # that is, no exceptions
            viewport={"width": 1280, "height": 720},
            locale="en-US",
            timezone_id="UTC",
            reduced_motion="reduce",
            service_workers="block",
            accept_downloads=False,
        )
        self._context.set_default_timeout(0)  # the caller has the one time limit
        settings = json.dumps({"seed": seed % 2**32, "start": START_MS})
        await self._context.add_init_script(f"({_SCRIPT.read_text('utf-8')})({settings})")
        self._page = await self._context.new_page()
        self._context.on("page", lambda other: other.close())  # as Control+Enter on a link opens
        await self._page.goto(f"{ORIGIN}/")
        return await self._look()

    async def close(self) -> None:
        if self._context:
            await self._context.close()

    async def screenshot(self) -> bytes:
        return bytes(await self._page.screenshot())

    async def perform(self, command: BrowserCommand) -> PageState:
        try:
            await self._do(command)
        except InvalidCommand as refusal:
            return await self._look(str(refusal))
        return await self._look()

    async def _do(self, command: BrowserCommand) -> None:
        verb, ref, text = command
        if verb == "goto":
            await self._goto(text)
        elif verb == "back":
            if not await self._page.evaluate("navigation.canGoBack"):
                raise InvalidCommand("There is no earlier page.")
            await self._page.go_back()
        elif verb == "press":
            await self._press(text)
        elif ref and (element := await self._find(ref)):
            if verb == "scroll":
                await element.evaluate("(it) => window.memgym?.reach(it)")
            else:
                await self._use(element, command)
        elif ref and verb != "scroll":
            raise InvalidCommand(f"{ref} is not on the page now. Take a reference from below.")

    async def _find(self, ref: str) -> Any:
        try:
            return await self._page.query_selector(f"aria-ref={ref}")
        except self._error as error:
            if "Invalid frame" not in str(error):  # each load gives references a new prefix
                raise
        return None

    async def _look(self, *notices: str) -> PageState:
        first = await self._settle()
        if self._pointer:  # what it now hovers over would otherwise be worked out at any moment
            await self._page.mouse.move(*self._pointer)
        last = await self._settle()
        tree = await self._page.aria_snapshot(mode="ai")
        path = last["url"].removeprefix(ORIGIN)
        return PageState(path, tree, [*notices, *first["notices"], *last["notices"]])

    async def _settle(self, redirects: int = 0) -> Any:
        try:
            return await self._page.evaluate(f"memgym.settle({STEP_MS // 2})")
        except self._error as error:
            if "context was destroyed" not in str(error) or redirects == _MAX_REDIRECTS:
                raise
        return await self._settle(redirects + 1)

    async def _goto(self, target: str) -> None:
        try:
            url = urljoin(self._page.url, target)
        except ValueError:
            url = ""
        if not f"{url}/".startswith(f"{ORIGIN}/"):
            raise InvalidCommand("Other origins are blocked. Give a path of this app, such as /.")
        await self._page.goto(url)

    async def _press(self, keys: str) -> None:
        try:
            await self._page.keyboard.press(keys)
        except self._error as error:
            if "Unknown key" not in str(error):
                raise
            for held in keys.split("+")[:-1]:
                if held in _MODIFIERS:
                    await self._page.keyboard.up(held)
            raise InvalidCommand(
                "Unknown key. Keys are named like Enter, Tab, a or Control+a."
            ) from None

    async def _use(self, element: Any, command: BrowserCommand) -> None:
        """Playwright's own checks wait by the wall clock, so the page answers them at once."""
        verb, ref, text = command
        found = await element.evaluate("(it) => window.memgym?.inspect(it)")
        if problem := _problem(verb, found or {"problem": "is in a frame, which is out of reach"}):
            raise InvalidCommand(f"{ref} {problem}.")
        if verb == "click":
            self._pointer = found["point"]
            await self._page.mouse.click(*self._pointer, button=text.lower() or "left")
        elif verb == "select":
            await element.select_option(index=_option(found["options"], text), force=True)
        else:
            try:
                await element.fill(text, force=True)
            except self._error as error:
                if not any(why in str(error) for why in ("Malformed value", "Cannot type text")):
                    raise
                raise InvalidCommand(
                    f"{ref} takes a number, or a date such as 2026-03-20."
                ) from None


def _problem(verb: str, found: dict[str, Any]) -> str:
    is_list = found.get("options") is not None
    if "problem" in found:
        return str(found["problem"])
    if not found.get("point"):
        return "is hidden or covered. An open dialog is often at the end of the page"
    if verb == "select":
        return "" if is_list else "is not a list of options. Try click"
    if is_list:
        return "is a list of options. Use select"
    return "does not take text" if verb == "type" and not found["takesText"] else ""


def _option(options: list[dict[str, Any]], wanted: str) -> int:
    for key in ("label", "value"):
        for fold in (str, str.casefold):
            for option in options:
                if fold(option[key]) == fold(wanted):
                    return int(option["index"])
    raise InvalidCommand(
        f"No such option. There are: {', '.join(each['label'] for each in options)}"
    )
