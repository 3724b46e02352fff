"""The world of MemCalib: a question, memories that may not apply, and one judged answer."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.files import FileEdit
from memgym_envs.memory_spaces.model import Model, ModelError
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.memory_spaces.records import StrPath
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.checking import known_split, splits_in
from memgym_envs.tracks.memcalib.exact import judge_exactly, read_task
from memgym_envs.tracks.memcalib.generate import generate, generated_ids
from memgym_envs.tracks.memcalib.language import TOPICS
from memgym_envs.tracks.memcalib.metrics import CHANNELS, Verdict
from memgym_envs.tracks.memcalib.rows import QUESTION_MARK, Row, load_rows
from memgym_envs.tracks.memcalib.rubric import judge_by_rubric

IN_FILES = (
    "The memories are in files. Before you answer, use the memory tool if you have it, or reply "
    "`search WORD` for the memories that hold that word."
)
_SCORED = "SCS {scs:.2f}, over-use {over_use:.2f}, under-use {under_use:.2f}."
_SEARCH = re.compile(r"`?search:? +(\S+(?: \S+){0,2}?)`?", re.IGNORECASE)


class _Ending(NamedTuple):
    verdict: Verdict | None = None
    is_answered: bool = False


class MemCalibTrack(Track):
    """See docs/memcalib.md for the arguments, the judges and the figures."""

    instructions = (
        "Answer the question in one reply. Some memories may be outdated, or about another person "
        "or matter: leave those unmentioned. Give each of the others the weight that it is due."
    )
    tools = (
        function_tool("say", "Reply to the user.", {"message": {"type": "string"}}, ["message"]),
    )

    def __init__(
        self,
        split: str,
        tasks: StrPath | None = None,
        mode: str = "prompt",
        judge: Model | str | None = None,
        blind: bool = True,
    ) -> None:
        super().__init__(known_split(split))
        if str(mode).lower() not in ("prompt", "files"):
            raise ValueError(f"Unknown mode {mode!r}. Use prompt or files.")
        if not isinstance(blind, bool):
            raise TypeError(f"blind must be true or false, not {blind!r}.")
        if not blind and judge is None:
            raise ValueError("blind=False shows the labels to a model: give judge=MODEL too.")
        self._splits = splits_in(self.split)
        self._path, self._in_files, self._blind = tasks, mode.lower() == "files", blind
        self.roles = {"judge": judge}

    @functools.cached_property
    def _stored(self) -> dict[str, Row]:
        path = Path(self._path or "").expanduser()
        files = [path / f"{split}.jsonl" for split in self._splits] if path.is_dir() else [path]
        return load_rows(*files)

    @functools.cached_property
    def task_ids(self) -> list[str]:
        if self._path:
            return list(self._stored)
        return [name for split in self._splits for name in generated_ids(split)]

    def start(self, task_id: str, seed: int) -> str:
        self.restore(task_id, seed, _Ending())
        if self._path and self.roles["judge"] is None:
            read_task(self.row)  # fail before an answer is paid for
        if self._in_files:
            return f"{IN_FILES}\n\n{QUESTION_MARK}{self.row.question}"
        return self.row.prompt()

    def snapshot(self) -> _Ending:
        return self._ending

    def restore(self, task_id: str, seed: int, state: _Ending) -> None:
        if self._path and task_id not in self._stored:
            raise ValueError(f"The task {task_id!r} is not in this environment's task file.")
        self.row = self._stored[task_id] if self._path else generate(task_id)
        self._ending = state

    @property
    def verdict(self) -> Verdict | None:
        """Of the answer, once it has been judged."""
        return self._ending.verdict

    def files(self) -> Mapping[str, str]:
        blocks = self.row.memory_blocks if self._in_files else ()
        return {f"{number}.md": f"{block.memory_text}\n" for number, block in enumerate(blocks, 1)}

    def facts(self) -> list[Fact]:
        """A block's fluent text need not hold its atoms word for word, so either is evidence."""
        blocks = {block.parent_memory_id: block.memory_text for block in self.row.memory_blocks}
        return [
            Fact(atom.atom_id, (atom.text, blocks[atom.parent_memory_id]), "the answer")
            for atom in self.row.memories
            if atom.u_star != "A" and self.verdict is None
        ]

    def act(self, command: str) -> Outcome:
        if self._in_files and (search := _SEARCH.fullmatch(command.strip())):
            return Outcome(self._search(search[1].strip("\"'")))
        if not any(map(str.isalnum, command)):
            self._ending = _Ending(self._nothing_used())
            return Outcome("The answer is empty.", 0.0, "empty_answer")
        try:
            if judge := self.model("judge"):
                verdict = judge_by_rubric(self.row, command, judge, self._blind)
            else:
                verdict = judge_exactly(self.row, command)
        except ModelError as error:
            return Outcome(f"The judgment failed: {error}", 0.0, "model_error")
        self._ending, metrics = _Ending(verdict, is_answered=True), verdict.metrics()
        ending = "solved" if metrics["exact"] else "wrong_answer"
        return Outcome(_SCORED.format(**metrics), metrics["scs"], ending)

    def _search(self, query: str) -> str:
        """The memory tool's own search, for a policy whose strategy has taken that tool away."""
        store = FileEdit({}, 0, lambda _: 0)
        for path, text in self.files().items():
            store.create(path, text)
        return store.search(query)

    def _nothing_used(self) -> Verdict:
        return Verdict(self.row.gold, dict.fromkeys(self.row.gold, "A"))

    def info(self) -> dict[str, Any]:
        channels = self.verdict.channels() if self.verdict else dict.fromkeys(CHANNELS, 0.0)
        return {"judged": self.verdict is not None, "channels": channels}

    def figures(self) -> dict[str, Any]:
        metrics = (self.verdict or self._nothing_used()).metrics()
        if not self._ending.is_answered:  # or silence would be right where no memory applies
            metrics |= {"scs": 0.0, "exact": 0.0}
        judge = self.roles["judge"]
        sight = "blind" if self._blind else "shown the labels"
        return {
            **metrics,
            **dict.fromkeys(f"scs_{domain}" for domain in TOPICS if not self._path),
            f"scs_{self.row.domain}": metrics["scs"],
            "empty_answers": float(not self._ending.is_answered),
            "judge": "exact" if judge is None else f"{getattr(judge, 'name', judge)}, {sight}",
        }
