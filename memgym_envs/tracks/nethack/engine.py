"""One running game of `nle`: seeded, driven by keys, and read through its buffers."""

import ctypes
import os
import threading
import warnings
from typing import Any

import numpy as np

from memgym_envs.tracks.nethack.actions import ENTER
from memgym_envs.utils.imports import require

_MORE = b"--More--"
_MOST_PAGES = 1000  # of messages after one key
_EPOCH = 1_700_000_000
_IMPORTING = threading.Lock()


def load(module: str) -> Any:
    """Import quietly: minihack warns of pkg_resources, and its circular imports need one thread."""
    with _IMPORTING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return require(module, "games")


def text_in(buffer: Any) -> str:
    text: str = buffer.tobytes().partition(b"\0")[0].decode("latin-1")
    return text


class NetHackGame:
    """Wraps the `nle` environment that `maker` builds. It is reused from one game to the next."""

    def __init__(self, maker: Any, **options: Any) -> None:
        self.env = env = maker(
            allow_all_modes=True,
            allow_all_yn_questions=True,
            fix_moon_phase=True,
            max_episode_steps=float("inf"),
            **options,
        )
        self.keys = frozenset(map(chr, env.actions))
        env.actions = range(256)  # so that an action is its key, and prompts can be answered
        env._quit_game = lambda *_: None  # which would wipe the last screen of a solved task
        self.buffers: dict[str, Any] = env.nethack._obs_buffers
        self._frame: Any = None
        self.messages: list[str] = []
        self.over, self.reward = False, 0.0

    def begin(self, seed: int) -> None:
        # `reset(seed=...)` never reaches the game's generators, so they are seeded by hand.
        self.env.nethack.set_initial_seeds(seed, seed, False)
        self.env.reset()
        self._set_birthday(_EPOCH + seed * 7919)
        self.messages, self.over, self.reward = [], False, 0.0
        self._read_messages()

    def _set_birthday(self, moment: int) -> None:
        """Shopkeepers' names, some prices and anthills follow from the time the game began."""
        library = ctypes.CDLL(self.env.nethack.dlpath, mode=os.RTLD_NOLOAD)
        ctypes.c_long.in_dll(library, "ubirthday").value = moment
        # With this handle left open, the next game could not load its fresh copy.
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(library._handle))

    def press(self, keys: str) -> None:
        """Press the keys, and gather every message that follows, through any --More--."""
        self.messages = []
        for number, key in enumerate(keys, 1):
            if not self.over:
                self._step(key)
                self._read_messages(echo=number < len(keys))

    def _step(self, key: str) -> None:
        _, self.reward, self.over, _, _ = self.env.step(ord(key))

    def _read_messages(self, echo: bool = False) -> None:
        for _ in range(_MOST_PAGES):
            message = text_in(self.buffers["message"]).replace("\n", " ").strip()
            if self.over or not self._waits_for_more():
                if message and not echo and (self.over or not self.prompt):
                    self.messages.append(message)
                return
            self.messages.append(message or self.window(_MORE))
            self._step(ENTER)

    def _waits_for_more(self) -> bool:
        return bool(self.buffers["internal"][3]) and self._cursor_line().endswith(_MORE)

    def _cursor_line(self) -> bytes:
        line: bytes = self.buffers["tty_chars"][self.buffers["tty_cursor"][0]].tobytes()
        return line[: self.buffers["tty_cursor"][1] + 1].rstrip()

    @property
    def prompt(self) -> str:
        """What the game waits for, if not a command: a "question", "line" or "menu"."""
        _, question, line, menu = self.buffers["internal"][:4].tolist()
        return "menu" if menu else "line" if line else "question" if question else ""

    @property
    def is_on_stairs_down(self) -> bool:
        return bool(self.buffers["internal"][4])

    def window(self, marker: bytes = b"(") -> str:
        """The menu or text over the map. It starts in the column of its last line's marker."""
        left = max(self._cursor_line().rfind(marker), 0)
        rows = self.buffers["tty_chars"][: self.buffers["tty_cursor"][0] + 1]
        start = left if left > 1 else 0
        lines = (text_in(row[start:]).strip() for row in rows)
        return "\n".join(filter(None, lines)).removesuffix(_MORE.decode()).strip()

    @property
    def ending(self) -> str:
        """How the game itself ended, such as "starving", or "" if only its task did."""
        ended = self.over and self.env.nethack._pynethack.done()
        return str(self.env.nethack.how_done().name.lower()) if ended else ""

    def picture(self) -> Any:
        if self._frame is None:
            self.env.nethack.setup_tiles()
            self._frame = np.zeros(load("nle.nethack").TILE_RENDER_SHAPE, np.uint8)
        self.env.nethack.draw_frame(self._frame)  # redraws only the tiles that changed
        return self._frame.copy()

    def close(self) -> None:
        self.env.close()
