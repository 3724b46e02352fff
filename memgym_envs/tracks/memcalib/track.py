"""The world of MemCalib: a question, memories that may not apply, and one judged answer."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.files import FileEdit
from memgym_envs.memory_spaces.model import Model, ModelError, RequestRefused, with_control
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.memcalib.exact import commitments, judge_exactly, read_task
from memgym_envs.tracks.memcalib.generate import DRAFTERS, generate, generated_ids
from memgym_envs.tracks.memcalib.language import TOPICS, answer_form
from memgym_envs.tracks.memcalib.metrics import CHANNELS, Judgement
from memgym_envs.tracks.memcalib.rows import MemCalibTask, load_rows
from memgym_envs.tracks.memcalib.rubric import judge_by_rubric
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.validation import known_split, splits_in

IN_FILES = (
    "The memories are in files. Before you answer, use the memory tool if you have it, or reply "
    "`search WORD` for the memories that hold that word."
)
MAX_ANSWER_CHARACTERS = 20_000  # twice the paper's limit of 2,048 tokens
MAX_REMINDERS = 2
_SCORED = "Score {scs:.2f}, over-use {over_use:.2f}, under-use {under_use:.2f}."
_SEARCH = re.compile(r"`?search:? +(\S+(?: \S+){0,2}?)`?", re.IGNORECASE)


class _Progress(NamedTuple):
    uncommitted: tuple[str, ...] = ()  # the replies that got a reminder
    verdict: Judgement | None = None


def _refusal(answer: str) -> Outcome | None:
    if len(answer) > MAX_ANSWER_CHARACTERS:
        text = f"The answer is over {MAX_ANSWER_CHARACTERS:,} characters."
        return Outcome(text, 0.0, "oversized_answer")
    if not any(map(str.isalnum, answer)):
        return Outcome("The answer is empty.", 0.0, "empty_answer")
    return None


class MemCalibTrack(Track):
    """`MemGym/MemCalib-v0`: answer a question, using each memory neither too much nor too little.

    The task is a user's question with memories, of which some do not apply. The command is the
    answer. The exact judge asks again, twice at most, for one that does not commit itself.

    Rewards: 0.5 to the power of all levels of over-use and under-use, provided that a memory of the
    task's top level has its due, and otherwise 0.

    Endings: `solved` if every memory has its due, `wrong_answer`, `empty_answer`,
    `oversized_answer`, `model_refused` if the judge fails on this answer alone, and `model_error`,
    which is not scored.

    Args:
        split: "train", "test" or "all".
        tasks: A file or a folder of the released rows, which need a `judge`.
        mode: The memories are in the "prompt", or in "files", which `search WORD` searches.
        judge: A model that judges by the rubrics, in place of the exact judge.
        blind: False shows that model the gold levels and rubrics.
        difficulty: Of generated tasks. "starter" has 4 memories and "easy" 7, each plain by itself.
            "standard", the default, has 50, and a diary from which to work out which apply.
    """

    instructions = (
        "Answer the question in one reply. Some memories may be outdated, or about another person "
        "or matter: leave those unmentioned. Use the others as far as they bear on the question."
    )
    example = (
        "Memories:\n1. Kim's hat used to be a beret. Kim's hat is now a fedora.\n\n"
        "Question: This is Kim. Which hat should I wear?\nEnd with this line.\nhat: ...",
        "hat: fedora",
    )
    difficulties: Sequence[str] = tuple(DRAFTERS)
    talk_tool = "say"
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
        difficulty: str | None = None,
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
        if tasks and difficulty is not None:
            raise ValueError(f"difficulty shapes generated tasks. Leave it out with tasks={tasks}.")
        if tasks:
            self.difficulties = ()
        else:
            self.set_difficulty("standard" if difficulty is None else difficulty)

    @functools.cached_property
    def _stored(self) -> dict[str, MemCalibTask]:
        path = Path(self._path or "").expanduser()
        files = [path / f"{split}.jsonl" for split in self._splits] if path.is_dir() else [path]
        return load_rows(*files)

    @functools.cached_property
    def task_ids(self) -> list[str]:
        if self._path:
            return list(self._stored)
        return [name for split in self._splits for name in generated_ids(split)]

    def start(self, task_id: str, seed: int) -> str:
        self.restore(task_id, seed, _Progress())
        if self._path and self.roles["judge"] is None:
            read_task(self.row)  # fail before an answer is paid for
        if self._in_files:
            return f"{IN_FILES}\n\n{self.row.asking}"
        return self.row.prompt()

    def task_contents(self) -> Any:
        return self.row

    def snapshot(self) -> _Progress:
        return self._progress

    def restore(self, task_id: str, seed: int, state: _Progress) -> None:
        if self._path and task_id not in self._stored:
            raise ValueError(f"The task {task_id!r} is not in this environment's task file.")
        self.row = self._stored[task_id] if self._path else generate(task_id, str(self.difficulty))
        self._progress = state

    @property
    def verdict(self) -> Judgement | None:
        """Of the answer, once it has been judged."""
        return self._progress.verdict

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
        earlier = self._progress.uncommitted
        if self.roles["judge"] is None and len(earlier) < MAX_REMINDERS and not _refusal(command):
            request, _ = read_task(self.row)
            if len(commitments(request, command)) < len(request.matters):
                self._progress = _Progress((*earlier, command))
                return Outcome(f"Commit to your answer. {answer_form(request)}")
        return self.grade(command)

    def grade(self, answer: str) -> Outcome:
        """End the episode on this answer. It gets a verdict unless the judge is out of order."""
        verdict, outcome = Judgement.void(self.row.gold), _refusal(answer)
        try:
            verdict = verdict if outcome else self._judge(answer)
        except ModelError as error:
            outcome = Outcome(f"The judgment failed: {error}", 0.0, error.end_reason)
            if not isinstance(error, RequestRefused):
                return outcome
        self._progress, metrics = _Progress(verdict=verdict), verdict.metrics()
        ending = "solved" if metrics["exact"] else "wrong_answer"
        return outcome or Outcome(_SCORED.format(**metrics), verdict.reward(), ending)

    def _judge(self, answer: str) -> Judgement:
        if not (judge := self.model("judge")):
            return judge_exactly(self.row, answer, "\n".join(self._progress.uncommitted))
        # It uses the memories, so a judge that cannot quote an answer fails on it too.
        control = "\n".join(atom.text for atom in self.row.memories[:2])
        return with_control(
            lambda: judge_by_rubric(self.row, answer, judge, self._blind),
            lambda: judge_by_rubric(self.row, control, judge, self._blind),
        )

    def _search(self, query: str) -> str:
        """The memory tool's own search, for a policy whose strategy has taken that tool away."""
        store = FileEdit({}, 0, lambda _: 0)
        for path, text in self.files().items():
            store.create(path, text)
        return store.search(query)

    def info(self) -> dict[str, Any]:
        channels = self.verdict.channels() if self.verdict else dict.fromkeys(CHANNELS, 0.0)
        return {"judged": self.verdict is not None, "channels": channels}

    def figures(self) -> dict[str, Any]:
        verdict = self.verdict or Judgement.void(self.row.gold)
        metrics = verdict.metrics()
        judge = self.roles["judge"]
        sight = "blind" if self._blind else "shown the labels"
        return {
            **metrics,
            **dict.fromkeys(f"scs_{domain}" for domain in TOPICS if not self._path),
            f"scs_{self.row.domain}": metrics["scs"],
            "empty_answers": float(verdict.is_void),
            "judge": "exact" if judge is None else f"{getattr(judge, 'name', judge)}, {sight}",
        }
