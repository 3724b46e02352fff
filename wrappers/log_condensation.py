"""A log of what was forgotten."""

import copy
import logging
from pathlib import Path
from typing import Any

from memgym_envs.memory_spaces.protocols import Info, Observation, Transition
from memgym_envs.utils.journal import append_record, holds_only
from memgym_envs.utils.json_files import StrPath
from memgym_envs.wrappers.base import Env, MemoryWrapper, ResetReturn, StepReturn

FORMAT = "memgym-condensation"
logger = logging.getLogger("memgym_envs")
_LINE = "%(task_id)s step %(step)d: %(kind)s by %(cause)s, %(tokens_before)d -> %(tokens_after)d"


class LogCondensation(MemoryWrapper):
    """Keeps a log of the episode's events, with the messages that each one removed.

    Every event also goes to the `memgym_envs` logger at level INFO. Spaces, rewards and endings are
    unchanged.

    Args:
        env: A MemGym environment.
        path: A JSON Lines file to which each event is appended.

    Attributes:
        condensations: The events of this episode. Each has the removed messages under `lost`.
    """

    def __init__(self, env: Env, path: StrPath | None = None) -> None:
        super().__init__(env, path=None if path is None else str(path))
        self.condensations: list[dict[str, Any]] = []
        self._path = None if path is None else Path(path)
        if self._path:
            if not holds_only(self._path, FORMAT):
                raise ValueError(f"{path} is no log of condensations. Choose another path.")
            self._path.parent.mkdir(parents=True, exist_ok=True)

    def reset(self, **options: Any) -> ResetReturn:
        self.condensations = []
        return super().reset(**options)

    def step(self, action: Any) -> StepReturn:
        turns: list[Transition] = []
        step = self._watched_step(action, turns.append)
        info = step[4]
        changes = (change for turn in turns for change in turn.changes)
        for change, event in zip(changes, info["condensations"], strict=True):
            before, after = change.pair()
            if event["kind"] == "file":
                lost = [message for message in before[event["offset"] :] if message not in after]
            else:
                lost = [before[index] for index in event["forgotten"]]
            self._log(copy.deepcopy({"task_id": info["task_id"], **event, "lost": lost}))
        return step

    def _log(self, entry: dict[str, Any]) -> None:
        self.condensations.append(entry)
        logger.info(_LINE, entry)
        if self._path:
            append_record(self._path, {"format": FORMAT, "version": 1, **entry})

    def save_state(self) -> Any:
        return tuple(self.condensations)

    def load_state(self, state: Any, obs: Observation, info: Info) -> ResetReturn:
        self.condensations = list(state)
        return obs, info
