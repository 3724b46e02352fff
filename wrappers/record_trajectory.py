"""Recording episodes as they happen."""

import base64
import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from io import BytesIO, FileIO
from pathlib import Path
from typing import Any

from memgym_envs.memory_spaces.context import Context
from memgym_envs.memory_spaces.events import State
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.messages import step_mark
from memgym_envs.memory_spaces.protocols import Info, Observation, Transition
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.imports import require
from memgym_envs.utils.json_files import StrPath
from memgym_envs.wrappers.base import Env, MemoryWrapper, ResetReturn, StepReturn
from memgym_envs.wrappers.recording.trajectory import FORMAT, VERSION, message_changes, text_changes


def plain_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _encoded(picture: Any) -> str:
    image, data = require("PIL.Image", "web").fromarray(picture), BytesIO()
    image.save(data, "WEBP", quality=75, method=0)
    return base64.b64encode(data.getvalue()).decode()


def _numbers_after(folder: Path) -> Iterator[int]:
    folder.mkdir(parents=True, exist_ok=True)
    return itertools.count(sum(1 for _ in folder.glob("episode-*.jsonl")))


def new_recording(folder: Path, numbers: Iterator[int] | None = None) -> tuple[Path, FileIO]:
    """A file that no other worker has."""
    numbers = numbers or _numbers_after(folder)
    while True:
        path = folder / f"episode-{next(numbers):06d}.jsonl"
        with contextlib.suppress(FileExistsError):
            return path, FileIO(path, "x")


class RecordTrajectory(MemoryWrapper):
    """Records each episode in a new file `episode-NNNNNN.jsonl`, with a line for each step.

    It stores the rewards that it sees, so put it outside any wrapper that changes them. Spaces,
    rewards and endings are unchanged.

    Args:
        env: A MemGym environment.
        folder: Where the files go. Nothing in it is overwritten, so workers and later runs can
            share it.
        pictures: Whether to keep each step's frame or screenshot, on a track that has them.

    Attributes:
        path: The current episode's file. Restoring a snapshot starts a new file.
    """

    def __init__(self, env: Env, folder: StrPath, pictures: bool = False) -> None:
        super().__init__(env, folder=str(folder), pictures=pictures)
        self._pictures = pictures and "rgb_array" in env.unwrapped.metadata["render_modes"]
        self._folder = Path(folder).absolute()
        self._numbers = _numbers_after(self._folder)
        self._file: FileIO | None = None
        self.path: Path | None = None
        self._state = State(Context(), {})
        self._facts: Sequence[Fact] = ()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetReturn:
        self._finish()
        obs, info = super().reset(seed=seed, options=options)
        self._begin(info, seed)
        return obs, info

    def save_state(self) -> None:
        return None

    def load_state(self, state: Any, obs: Observation, info: Info) -> ResetReturn:
        self._finish()
        self._begin(info, None)
        return obs, info

    def _begin(self, info: Info, seed: int | None) -> None:
        self.path, self._file = new_recording(self._folder, self._numbers)
        self._state, self._facts = State(Context(), {}), ()
        spec = self.env.unwrapped.spec
        header = {
            "format": FORMAT,
            "version": VERSION,
            "env": spec.id if spec else None,
            "task_id": info["task_id"],
            "seed": seed,
            "world_seed": self._core.world_seed,
            "difficulty": info.get("difficulty"),
            "summary_fields": self._core.memory.fields,
            "settings": self._core.settings(),
            "tools": self._core.tools,
            "step": info["step"],
        }
        if not info["step"]:
            header["contents_digest"] = data_digest(self._core.track.task_contents())
        self._write(header | self._changes(self._core.memory.state))

    def step(self, action: Any) -> StepReturn:
        lines: list[dict[str, Any]] = []

        def write_turn(turn: Transition) -> None:
            if lines:  # an earlier turn of this step: the step's own result goes on the last one
                self._write(lines.pop())
            lines.append(self._line(turn))

        try:
            step = self._watched_step(action, write_turn)
            _, reward, terminated, truncated, info = step
            lines[0] |= {
                "reward": float(reward),
                "terminated": bool(terminated),
                "truncated": bool(truncated),
                "info": info,
            }
        finally:
            if lines:
                self._write(lines[0])
        return step

    def _line(self, turn: Transition) -> dict[str, Any]:
        line = {"step": turn.step, "action": dict(turn.action), **self._changes(turn.state)}
        line |= {"reward": 0.0, "terminated": False, "truncated": False, "info": {}}
        memory = self._core.memory
        if memory.crossed:
            line["off_record"] = memory.off_record
        is_cut = any(change.event["kind"] == "cut" for change in turn.changes)
        # A reader knows a step's answers by their mark, which an outside agent may have wrapped.
        answers = (each["content"] for each in turn.whole if each["role"] != "assistant")
        is_marked = all(each.startswith(step_mark(turn.step)) for each in answers)
        if is_cut or memory.crossed or memory.off_record or not is_marked:
            line["whole"] = turn.whole
        for index, (_, message) in enumerate(line["added"]):
            if message["role"] == "assistant" and message["content"] == turn.action["reply"]:
                line["reply_at"], line["action"]["reply"] = index, ""
        return line

    def _changes(self, state: State) -> dict[str, Any]:
        changes = message_changes(self._state.context.messages, state.context.messages)
        old, new = ({p: file.text for p, file in s.files.items()} for s in (self._state, state))
        changes["files"] = text_changes(old, new)
        if self._pictures:
            changes["picture"] = _encoded(self._core.track.picture())
        if (facts := tuple(self._core.facts())) != self._facts:
            changes["facts"] = [
                {name: value for name, value in fact._asdict().items() if value not in ((), 0)}
                | {"evidence": fact.evidence}
                for fact in facts
            ]
        self._state, self._facts = state, facts
        return changes

    def _write(self, line: dict[str, Any]) -> None:
        if self._file is None:
            raise RuntimeError("Nothing is being recorded. Call reset() on the wrapper first.")
        data = json.dumps(line, separators=(",", ":"), default=plain_value).encode() + b"\n"
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError:
            self._finish()  # so that a torn line stays the last one
            raise

    def _finish(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def close(self) -> None:
        self._finish()
        self.env.close()
