"""The world of LongChat: the pages of a conversation, and then questions off the record."""

import functools
import json
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.off_record import OffRecord
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.longchat.conversations import LongConversation, TurnPart, paged
from memgym_envs.tracks.longchat.evidence import fact_of, sources_of
from memgym_envs.tracks.longchat.exports import entry_for
from memgym_envs.tracks.longchat.files import load_conversations
from memgym_envs.tracks.longchat.generate import PRESETS, generated_chat
from memgym_envs.tracks.longchat.grading import NOT_MENTIONED, MarkingContext, marked
from memgym_envs.tracks.longchat.terms import terms
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.validation import known_split, splits_in

TASKS_IN_A_SPLIT = 10_000
_COMMONEST, _OFTEN = 50, 10  # terms of a meeting that earn nothing, and their fewest turns
_MOST_EXPORTED = 20_000  # characters of a reply


class _Progress(NamedTuple):
    actions: int = 0
    replies: tuple[str, ...] = ()
    marks: tuple[float, ...] = ()


def _answerable(talk: LongConversation) -> list[int]:
    return [number for number, each in enumerate(talk.questions) if each.form != "absent"]


def _drawn(talk: LongConversation, most: int | None) -> list[int]:
    """The numbers of the questions to ask. One has an answer, or a blind abstention would pay."""
    rng, count, answerable = random.Random(talk.id), len(talk.questions), _answerable(talk)
    numbers = rng.sample(range(count), min(most or count, count))
    if answerable and set(numbers).isdisjoint(answerable):
        numbers[0] = rng.choice(answerable)
    return sorted(numbers)


class _Script:
    """All that an episode shows, asks and needs."""

    def __init__(self, talk: LongConversation, page_tokens: int, most: int | None) -> None:
        self.talk, self.numbers = talk, _drawn(talk, most)
        self.questions = [talk.questions[number] for number in self.numbers]
        pages, turns = paged(talk, page_tokens), defaultdict[int, list[TurnPart]](list)
        self._parts = [part for page in pages for part in page]
        for part in self._parts:
            turns[part.turn].append(part)
        self._speakers = terms(" ".join({part.speaker for part in self._parts}))
        self.pages = [
            "\n".join([f"[Page {number} of {len(pages)}]", *(part.line for part in page)])
            for number, page in enumerate(pages, 1)
        ]
        self.sources = [sources_of(question, turns) for question in self.questions]

    @functools.cached_property
    def _commonplace(self) -> frozenset[str]:
        counts = Counter(term for part in self._parts for term in sorted(terms(part.text)))
        return frozenset(term for term, n in counts.most_common(_COMMONEST) if n >= _OFTEN)

    def background(self, place: int) -> MarkingContext:
        support = " ".join(sentence for _, sentence in self.sources[place])
        if self.questions[place].form == "summary":
            return MarkingContext(support, self._speakers, self._commonplace)
        days = [part.day for part, _ in self.sources[place] if part.day]
        return MarkingContext(support, self._speakers, told_on=days)

    @functools.cached_property
    def facts(self) -> list[Fact]:
        return [
            fact_of(f"question {n}, evidence {m}", source, question, len(self.pages) + 1 + n)
            for n, question in enumerate(self.questions, 1)
            for m, source in enumerate(self.sources[n - 1], 1)
        ]


def _within(name: str, value: int, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return value


class LongChatTrack(Track):
    """`MemGym/LongChat-v0`: read a long conversation page by page, then answer questions on it.

    Any command turns the page. After the last one, a command is the answer to a question. The
    questions are off the record, so that none can help with another. `info["phase"]` says which
    is due.

    Rewards: each answer is marked from 0 to 1, and pays that much of an equal share of 1. A right
    "not mentioned" pays in proportion to the marks on the questions that have an answer.

    Endings: `done`, and `model_error` if a judge fails, which is not scored.

    Args:
        split: "train", "test" or "all".
        tasks: A file of LongMemEval, LoCoMo or QMSum, or a folder of them, in place of the
            embedded chats.
        questions: The most that a task asks. The same ones are drawn in every episode.
        page_tokens: About how long a page is.
        judge: A model that hears the answers to which their words did not give full marks.
        difficulty: "starter" or "standard", the default, for the embedded chats.
        unanswerable: Also plays the tasks in which no question has an answer, such as
            LongMemEval's 30 on abstention. One who remembers nothing gets these right.
    """

    instructions = (
        "You are shown a long conversation, one page at a time and each page once. Say `next` to "
        "go on. Then come questions on it, which may turn on anything that anyone said. Where "
        "things change, the latest word holds. Give one answer, in a few words unless asked for "
        "more, and give a date as a date. If the conversation does not tell, say "
        f"`{NOT_MENTIONED.lower()}`. After each question your memory is as it was before it."
    )
    example = ("[Page 1 of 9]\nAda: It rained all day here.\nBen: Here too.", "next")
    difficulties: Sequence[str] = tuple(PRESETS)
    quit_commands = (NOT_MENTIONED, "next", "yes")
    summary_fields = ("People", "Events and their dates", "Changes", "Decisions")
    talk_tool = "say"
    tools = (
        function_tool(
            "say", "Say `next`, or answer the question.", {"text": {"type": "string"}}, ["text"]
        ),
    )

    def __init__(
        self,
        split: str,
        tasks: StrPath | None = None,
        questions: int | None = None,
        page_tokens: int = 500,
        judge: Model | str | None = None,
        difficulty: str | None = None,
        unanswerable: bool = False,
    ) -> None:
        super().__init__(known_split(split))
        if tasks and difficulty is not None:
            raise ValueError(f"difficulty shapes generated chats. Leave it out with tasks={tasks}.")
        self._most = None if questions is None else _within("questions", questions, 1, 100_000)
        self._page_tokens = _within("page_tokens", page_tokens, 50, 1_000_000)
        self._file, self.roles = tasks, {"judge": judge}
        self._unanswerable = unanswerable
        self._prepared: tuple[str, str | None] | None = None
        if tasks:
            self.difficulties = ()
        else:
            self.set_difficulty("standard" if difficulty is None else difficulty)

    @functools.cached_property
    def _stored(self) -> dict[str, LongConversation]:
        return load_conversations(self._file) if self._file else {}

    @functools.cached_property
    def task_ids(self) -> list[str]:
        splits = splits_in(self.split)
        if not self._file:
            return [f"chat-{split}-{n}" for split in splits for n in range(TASKS_IN_A_SPLIT)]
        ids = [name for name, talk in self._stored.items() if talk.split in (*splits, "all")]
        if not ids:
            raise ValueError(f"{self._file} has no task with split={self.split}. Use split=all.")
        if not (ids := [n for n in ids if self._unanswerable or _answerable(self._stored[n])]):
            raise ValueError(
                f"No question in {self._file} has an answer. To play it, set unanswerable=true."
            )
        return ids

    def start(self, task_id: str, seed: int) -> str:
        self.restore(task_id, seed, _Progress())
        return f"{self._script.talk.opening} Say `next` to begin."

    def snapshot(self) -> _Progress:
        return self._progress

    def restore(self, task_id: str, seed: int, state: _Progress) -> None:
        if self._prepared != (task_id, self.difficulty):
            if self.difficulty:
                talk = generated_chat(task_id, PRESETS[self.difficulty])
            elif task_id in self._stored:
                talk = self._stored[task_id]
            else:
                raise ValueError(f"The task {task_id!r} is not in {self._file}.")
            self._script = _Script(talk, self._page_tokens, self._most)
            self._prepared = task_id, self.difficulty
        self._advance(state)

    def _advance(self, progress: _Progress) -> None:
        self._progress = progress
        if self._file:  # a question that was never reached counts against it
            blanks = dict.fromkeys(self._script.numbers, "")
            replies = zip(self._script.numbers, progress.replies, strict=False)
            self.submission = json.dumps(blanks | dict(replies))

    @property
    def _phase(self) -> str:
        if self._progress.actions <= len(self._script.pages):
            return "reading"
        return "question" if len(self._progress.marks) < len(self._script.questions) else "end"

    def off_record(self) -> OffRecord | None:
        return "remembering" if self._phase == "question" else None

    def act(self, command: str) -> Outcome:
        script, before = self._script, self._progress
        after = before._replace(actions=before.actions + 1)
        if self._phase == "question":
            question, known = script.questions[place := len(before.marks)], script.background(place)
            mark = marked(command, question, known, self.model("judge"))
            reply = command[:_MOST_EXPORTED]
            after = after._replace(replies=(*before.replies, reply), marks=(*before.marks, mark))
        self._advance(after)
        if self._phase == "reading":
            return Outcome(script.pages[before.actions])
        reward = self._score(after.marks) - self._score(before.marks)
        if self._phase == "question":
            return Outcome(script.questions[len(after.marks)].prompt, reward)
        return Outcome(f"That is all. Score: {self._score(after.marks):.2f}.", reward, "done")

    def _score(self, marks: Sequence[float]) -> float:
        """One who has forgotten everything finds nothing mentioned, and must not be paid for it."""
        absent = [each.form == "absent" for each in self._script.questions]
        abstained = sum(mark for mark, is_absent in zip(marks, absent, strict=False) if is_absent)
        answerable = absent.count(False)
        trust = (sum(marks) - abstained) / answerable if answerable else 1.0
        return trust * (answerable + abstained) / len(absent)

    def facts(self) -> Sequence[Fact]:
        return [
            each for each in self._script.facts if (each.needed_at or 0) > self._progress.actions
        ]

    @property
    def declares_facts(self) -> bool:
        script = self._script
        return any(script.sources) or all(each.form == "absent" for each in script.questions)

    def task_contents(self) -> Any:
        asked = [(each.prompt, each.reference, each.form) for each in self._script.questions]
        return self._script.pages, asked, self._script.facts

    def guess_score(self) -> float:
        questions = self._script.questions
        if all(each.form == "absent" for each in questions):
            return 1.0
        return self._score([1 / (len(q.rivals) + 1) if q.rivals else 0.0 for q in questions])

    def info(self) -> dict[str, Any]:
        return {"phase": self._phase}

    def figures(self) -> dict[str, Any]:
        questions, by_category = self._script.questions, defaultdict(list)
        marks = (*self._progress.marks, *[0.0] * len(questions))[: len(questions)]
        for question, mark in zip(questions, marks, strict=True):
            by_category[question.category].append(mark)
        judge = self.model("judge")
        means = {f"mark_{name}": fmean(each) for name, each in sorted(by_category.items())}
        return {"mean_mark": fmean(marks), **means, "marked_by": judge.name if judge else "words"}

    def export(self, task_id: str, submission: str, system: str) -> Any:
        replies = {int(number): reply for number, reply in json.loads(submission).items()}
        return entry_for(self._stored[task_id], replies)
