"""A track's hold on the browser: one server and one tab at a time, driven from any thread."""

import contextlib
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from memgym_envs.tracks.web.browser import Browser, BrowserError
from memgym_envs.tracks.web.commands import BrowserCommand
from memgym_envs.tracks.web.server import AppServer
from memgym_envs.tracks.web.tab import PageState, Tab
from memgym_envs.utils.imports import require


class BrowserSession:
    """Opens an app in a new context. It holds the browser until `close`."""

    def __init__(
        self, files: Mapping[str, bytes], seed: int, seconds: float, broken: Browser | None = None
    ) -> None:
        self._tab, self._seconds = Tab(), seconds
        self.browser = Browser.acquire(broken)
        self.server = AppServer(files)
        self._seed = seed

    def open(self) -> PageState:
        opening = self._tab.open(self.browser.chromium, self.server.url, self._seed)
        return self.browser.run(opening, self._seconds)

    def perform(self, command: BrowserCommand) -> PageState:
        return self.browser.run(self._tab.perform(command), self._seconds)

    def picture(self) -> Any:
        png = self.browser.run(self._tab.screenshot(), self._seconds)
        return np.array(require("PIL.Image", "web").open(io.BytesIO(png)).convert("RGB"))

    def close(self) -> None:
        if self.browser.is_inherited:  # the threads, and the tab, are the parent process's
            return
        with contextlib.suppress(BrowserError):
            self.browser.run(self._tab.close(), self._seconds)
        self.server.close()
        self.browser.release()
