"""The world of DR and CodeQA: pages that are shown once, and questions about them."""

import functools
import itertools
import random
import re
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.model import Model, ModelError
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.synthetic.assisted import judged_right
from memgym_envs.tracks.synthetic.files import load_tasks
from memgym_envs.tracks.synthetic.generator import Generator, generated, generated_ids
from memgym_envs.tracks.synthetic.grading import (
    MAX_ANSWER_CHARACTERS,
    find_words,
    is_clear,
    is_right,
    words_of,
)
from memgym_envs.tracks.synthetic.instances import HopQuestion, PageStep, QaTask
from memgym_envs.tracks.synthetic.language import usable
from memgym_envs.tracks.synthetic.notes import structured
from memgym_envs.tracks.synthetic.settings import DEFAULT_DIFFICULTY, choose_settings
from memgym_envs.tracks.synthetic.solving import read_sentence
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.validation import known_split, splits_in

MAX_PAUSES = 12  # commands in a row that do not move the episode on
MAX_REMINDERS = 2  # for each question, to answer with one value
RULES = (
    "A page is shown once, and pages come in order. Of the claims on one matter the one with the "
    "latest date holds, and one that its own sentence rejects counts for nothing. A correction "
    "gives its new claim. Each step ends by naming the next command. `think TEXT` takes a step and "
    "changes nothing."
)
PLAIN_RULES = (
    "Send `open` to see each page. A page is shown once. When a step ends with `Next: answer`, "
    "send `answer VALUE`."
)
_COMMAND = re.compile(r"[\W_]*([a-zA-Z]*):?(.*)", re.DOTALL)
_SYNONYMS = {"next": "open", "read": "open"}
_HINTS = {
    "open": "Send `open`: every page comes before the next search or answer.",
    "search": "Pages that you have left cannot be reopened. Send `search NAME`.",
    "answer": "Pages that you have left cannot be reopened. Send `answer VALUE`.",
}
_REMINDER = "Commit to one name, number or value: send `answer VALUE`, with no other word."


class _Progress(NamedTuple):
    done: int = 0  # of the task's steps
    actions: int = 0
    pauses: int = 0
    marks: tuple[bool, ...] = ()  # for each question so far
    reminders: int = 0


class SyntheticTrack(Track):
    """What `DrTrack` and `CodeQaTrack` share, which is all but their generator and words."""

    generator_class: ClassVar[type[Generator]]
    plain_instructions: ClassVar[str]
    example = (
        "The colour of the kite is green.\nQuestion:\nGive the colour of the kite.\n[Next: answer]",
        "answer green",
    )
    tools = (
        function_tool("action", "Send one command.", {"command": {"type": "string"}}, ["command"]),
    )

    def __init__(
        self,
        split: str,
        tasks: StrPath | None = None,
        task_count: int = 10_000,
        judge: Model | str | None = None,
        difficulty: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(known_split(split))
        if type(task_count) is not int or not 1 <= task_count <= 10_000_000:
            raise ValueError(f"task_count must be from 1 to 10,000,000, not {task_count!r}.")
        self.difficulties, self._overrides = tuple(self.generator_class.presets), settings
        self.set_difficulty(difficulty or DEFAULT_DIFFICULTY)
        shaping = settings | {"difficulty": difficulty}
        if tasks and (given := [name for name, value in shaping.items() if value is not None]):
            raise ValueError(f"{given[0]} shapes generated tasks. Leave it out with tasks={tasks}.")
        self._file, self._task_count, self.roles = tasks, task_count, {"judge": judge}
        if tasks:
            self.difficulties, self.difficulty = (), None

    def set_difficulty(self, name: str) -> None:
        maker = self.generator_class
        # First, so that a preset which the arguments do not suit leaves everything as it was.
        if self.difficulties and (preset := maker.presets.get(str(name).lower())):
            self.generator = maker(choose_settings(preset, self._overrides))
        super().set_difficulty(name)

    @functools.cached_property
    def _stored(self) -> dict[str, QaTask]:
        return load_tasks(self._file, self.generator.name) if self._file else {}

    @functools.cached_property
    def task_ids(self) -> list[str]:
        splits = splits_in(self.split)
        if not self._file:
            return list(generated_ids(self.generator, tuple(splits), self._task_count))
        ids = [name for name, task in self._stored.items() if task.split in (*splits, "all")]
        if not ids:
            raise ValueError(f"No task in {self._file} has split={self.split!r}. Use split=all.")
        return ids

    def start(self, task_id: str, seed: int) -> str:
        self.restore(task_id, seed, _Progress())
        return self.instance.statement

    def task_contents(self) -> Any:
        return self._steps

    def snapshot(self) -> _Progress:
        return self._progress

    def restore(self, task_id: str, seed: int, state: _Progress) -> None:
        if self._file and task_id not in self._stored:
            raise ValueError(f"The task {task_id!r} is not in this environment's task file.")
        self.instance = self._stored[task_id] if self._file else generated(self.generator, task_id)
        self._steps, self._progress = self.instance.steps(), state
        is_plain = self.instance.plain
        self.instructions = self.plain_instructions if is_plain else type(self).instructions

    def act(self, command: str) -> Outcome:
        self._progress = self._progress._replace(actions=self._progress.actions + 1)
        step = self._steps[self._progress.done]
        word, argument = _COMMAND.findall(command)[0]
        verb = _SYNONYMS.get(word.lower(), word.lower())
        if verb == "think":
            return self._pause("")
        is_no_answer = step.question and verb in ("open", "search", "repeat")
        if self.instance.plain and verb != step.command and not is_no_answer:
            # Whatever was sent stands for the command that is due.
            verb, argument = step.command, command
        if verb != step.command or (verb != "open" and not argument.strip()):
            return self._pause(_HINTS[step.command])
        if step.question:
            return self._answer(argument.strip(), step.question, step)
        if step.query:
            return self._search(argument, step)
        number = not self.instance.plain and re.search(r"\d+", argument)
        if number and step.page and not step.prompt.startswith(f"[Page {number[0]} of"):
            return self._pause("Pages come in order and cannot be reopened. Send `open` alone.")
        return self._advance(step.text)

    def _advance(self, text: str, reward: float = 0.0, end_reason: str | None = None) -> Outcome:
        self._progress = self._progress._replace(
            done=self._progress.done + 1, pauses=0, reminders=0
        )
        return Outcome(text, reward, end_reason)

    @property
    def _prompt(self) -> str:
        done = self._progress.done
        return self._steps[done - 1].prompt if done else self.instance.statement.split("\n")[-1]

    def _pause(self, reason: str) -> Outcome:
        pauses = self._progress.pauses + 1
        if pauses > MAX_PAUSES:
            return Outcome(f"{pauses} commands in a row made no progress.", 0.0, "stalled")
        self._progress = self._progress._replace(pauses=pauses)
        # A thought gets no echo of the prompt, which would crowd a retriever's query.
        reply = f"{reason}\n{self._prompt}\n" if reason else ""
        return Outcome(f"{reply}[Pause {pauses} of {MAX_PAUSES}]")

    def _search(self, query: str, step: PageStep) -> Outcome:
        """No reply tells a right name from a wrong one, short of taking it."""
        earlier = self._steps[: self._progress.done]
        given = "\n".join([self.instance.statement, *(each.query for each in earlier)])
        seen = "\n".join(each.page for each in earlier)
        said = words_of(query[:MAX_ANSWER_CHARACTERS])
        pairs = dict.fromkeys(" ".join(pair).title() for pair in itertools.pairwise(said))
        named = [
            name
            for name in pairs
            if name != step.query and name not in given and name in seen
            if self.generator.language.names.fullmatch(name)
            if re.search(rf"\b{name}\b(?! [A-Z])", seen)
        ]
        named += [step.query] * (find_words(words_of(step.query), said) >= 0)
        if len(named) != 1:
            return self._pause("Search for one name that is new: the next in the question's order.")
        if named[0] != step.query:
            return Outcome(f"{named[0]} is a dead end: the trail is lost.", 0.0, "wrong_answer")
        return self._advance(step.text)

    def _answer(self, reply: str, question: HopQuestion, step: PageStep) -> Outcome:
        reminders, has_judge = self._progress.reminders, self.roles["judge"] is not None
        if not has_judge and reminders < MAX_REMINDERS and not is_clear(reply, question):
            self._progress = self._progress._replace(reminders=reminders + 1)
            return Outcome(f"{_REMINDER}\n{self._prompt}")
        right = is_right(reply, question)
        if not right and (judge := self.model("judge")):
            try:
                right = judged_right(judge, reply, question)
            except ModelError as error:
                return Outcome(f"The judge failed: {error}", 0.0, "model_error")
        marks, count = (*self._progress.marks, right), len(self.instance.questions)
        self._progress = self._progress._replace(marks=marks)
        reward = sum(marks) / count - sum(marks[:-1]) / count  # so that they add up to exactly 1
        if len(marks) < count:
            return self._advance(step.text, reward)
        ending = "solved" if all(marks) else "wrong_answer"
        return self._advance(f"{sum(marks)} of {count} right.", reward, ending)

    def paraphrase(self, text: str, rng: random.Random) -> str:
        """The same claim in another of the track's own phrasings."""
        language = self.generator.language
        for relation in language.relations.values():
            claim = read_sentence(language, relation, text) if relation.phrases else None
            if claim and claim.date:
                phrase = rng.choice(usable(relation.phrases, self.split))
                genre = rng.choice(language.genres)
                frames = genre.denies if claim.denied else genre.states
                frame = rng.choice(usable(frames, self.split))
                clause = phrase.format(s=claim.subject, v=claim.value)
                return frame.format(claim=clause, date=language.date.format(claim.date))
        return text

    @property
    def declares_facts(self) -> bool:
        return any(question.facts for question in self.instance.questions)

    def facts(self) -> Sequence[Fact]:
        """Those of a missed question stay to the end: they are what the episode lacked."""
        (done, actions, _, marks, _), language = self._progress, self.generator.language
        return [
            structured(language, question.text, fact.text, fact.evidence)._replace(
                id=fact.id, needed_at=fact.needed_at + actions - done
            )
            for number, question in enumerate(self.instance.questions)
            for fact in question.facts
            if fact.delivered_at <= done < fact.needed_at
            or (number < len(marks) and not marks[number] and done < len(self._steps))
        ]
