"""The one Chromium of a process. Playwright is bound to a thread, so it has one of its own."""

import asyncio
import contextlib
import os
import shutil
import signal
import threading
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from memgym_envs.memory_spaces.protocols import InfrastructureError
from memgym_envs.utils.imports import require

SETTING = "MEMGYM_CHROMIUM"
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_LAUNCH_SECONDS = 120
_CLOSE_SECONDS = 10
# This list replaces Playwright's. The first line halves the cost of a context: each one would
# otherwise draw the pop-ups of an address bar, in a process of their own.
_UNWANTED = (
    "InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxAimPopup,WebUIOmniboxPopup,WebUIReloadButton,"
    "AimEnabled,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,LensOverlay,MediaRouter,"
    "NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch,"
    "SpareRendererForSitePerProcess,Translate"
)
_FLAGS = [
    f"--disable-features={_UNWANTED}",
    "--disable-gpu",
    "--disable-quic",
    "--disable-smooth-scrolling",
    # What could get round an episode's proxy.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
]

T = TypeVar("T")


class BrowserError(InfrastructureError):
    """The browser could not start, crashed or hung."""

    end_reason = "browser_error"
    source = "The browser"


def executable() -> str | None:
    """The setting, or else a browser on PATH. None leaves the choice to Playwright."""
    if not (given := os.environ.get(SETTING)):
        return next(filter(None, map(shutil.which, _NAMES)), None)
    if found := shutil.which(os.path.expanduser(given)):
        return found
    raise BrowserError(f"{SETTING} is {given!r}, which is not a program. Correct or unset it.")


class _Loop(asyncio.SelectorEventLoop):
    """Keeps hold of Playwright's driver process, which Playwright does not give out."""

    driver: asyncio.SubprocessTransport | None = None

    async def subprocess_exec(self, *arguments: Any, **options: Any) -> Any:
        self.driver, protocol = await super().subprocess_exec(*arguments, **options)
        return self.driver, protocol


class Browser:
    """Get it with `acquire`, and `release` it once. The last release ends its processes."""

    _lock = threading.Lock()
    _shared: "Browser | None" = None
    _inherited: list["Browser | None"] = []

    def __init__(self) -> None:
        self._api = require("playwright.async_api", "web")
        path = executable()
        self.chromium: Any = None
        self._playwright: Any = None
        self._users, self._owner, self.pid = 0, os.getpid(), 0
        self._loop = _Loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="browser", daemon=True)
        self._thread.start()
        try:
            self.run(self._launch(path), _LAUNCH_SECONDS)
        except BaseException as error:
            self._close()
            if not isinstance(error, BrowserError):
                raise
            raise BrowserError(
                f"Chromium did not start: {error} Install it (sudo apt install chromium, or "
                f"playwright install chromium), or name one in {SETTING}."
            ) from error

    @classmethod
    def acquire(cls, broken: "Browser | None" = None) -> "Browser":
        with cls._lock:
            if cls._shared is None or cls._shared is broken:
                cls._shared = cls()
            cls._shared._users += 1
            return cls._shared

    def release(self) -> None:
        if self.is_inherited:
            return
        with Browser._lock:
            self._users -= 1
            if self._users:
                return
            if Browser._shared is self:
                Browser._shared = None
        self._close()

    @classmethod
    def forget(cls) -> None:
        """A forked child starts its own. Collecting the parent's would close their shared pipes."""
        cls._inherited.append(cls._shared)
        cls._lock, cls._shared = threading.Lock(), None

    @property
    def is_inherited(self) -> bool:
        return self._owner != os.getpid()

    def run(self, work: Coroutine[Any, Any, T], seconds: float) -> T:
        """Do the work on the browser's thread, and wait for it on this one."""
        if self.is_inherited:
            work.close()
            raise BrowserError("The page belongs to the process that this one was forked from.")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result(seconds)
        except TimeoutError:
            raise BrowserError(f"No answer in {seconds:g} s.") from None
        except Exception as error:
            # When its driver dies, Playwright raises a bare Exception.
            if not isinstance(error, self._api.Error | OSError) and type(error) is not Exception:
                raise
            raise BrowserError(str(error).partition("\n")[0].rstrip(".") + ".") from error
        finally:
            future.cancel()

    async def _launch(self, path: str | None) -> None:
        self._playwright = await self._api.async_playwright().start()
        self.chromium = await self._playwright.chromium.launch(
            executable_path=path, args=_FLAGS, handle_sigint=False
        )
        session = await self.chromium.new_browser_cdp_session()
        processes = (await session.send("SystemInfo.getProcessInfo"))["processInfo"]
        self.pid = next(each["id"] for each in processes if each["type"] == "browser")

    def _close(self) -> None:
        if self.chromium and self.chromium.is_connected():  # or else its id may be another's now
            with contextlib.suppress(BrowserError):
                self.run(self.chromium.close(), _CLOSE_SECONDS)
            self._end_helpers()
        with contextlib.suppress(BrowserError):
            self.run(self._end_driver(), _CLOSE_SECONDS)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _end_helpers(self) -> None:
        """Chromium leads a process group, whose other members outlive it for a moment."""
        deadline = time.monotonic() + 3
        with contextlib.suppress(OSError):
            while self.pid and time.monotonic() < deadline:
                os.killpg(self.pid, signal.SIGKILL)
                time.sleep(0.005)

    async def _end_driver(self) -> None:
        """It would wait for the end of its input, which a forked child may be holding open."""
        stopping = self._playwright and asyncio.ensure_future(self._playwright.stop())
        await asyncio.sleep(0)
        if self._loop.driver:
            with contextlib.suppress(ProcessLookupError):
                self._loop.driver.kill()
        if stopping:
            await stopping


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Browser.forget)
