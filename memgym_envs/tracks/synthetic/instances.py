"""The stored form of a task, and the steps that deliver it."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.utils.validation import Text, any_case

FORMAT = "memgym-qa-task"
PAGE_TOKENS = 300  # with the prompt under it


class GoldFact(BaseModel, frozen=True):
    """Steps are task actions, counted from 1 in an episode that wastes none."""

    id: Text
    text: Text
    evidence: tuple[Text, ...] = Field(min_length=1)
    delivered_at: int = Field(ge=1)
    needed_at: int = Field(ge=2)
    retention_span: int = Field(ge=1)


class HopQuestion(BaseModel, frozen=True, coerce_numbers_to_str=True):
    text: Text
    answer: Text
    aliases: tuple[Text, ...] = ()
    facts: tuple[GoldFact, ...] = ()


class PageRun(BaseModel, frozen=True):
    """A run of pages. With a `query`, only a search for that name leads to them."""

    query: str = ""
    pages: tuple[str, ...] = Field(min_length=1)


class PageStep(NamedTuple):
    """A command that moves the episode on, and what it shows."""

    command: str
    page: str
    prompt: str
    query: str = ""
    question: HopQuestion | None = None  # the one that this command answers

    @property
    def text(self) -> str:
        return f"{self.page}\n{self.prompt}" if self.page else self.prompt


class QaTask(BaseModel, frozen=True, coerce_numbers_to_str=True):
    format: Literal["memgym-qa-task"] = "memgym-qa-task"
    version: int = 1
    id: Text
    track: Annotated[Literal["dr", "codeqa"], any_case]
    split: Annotated[str, any_case, Field(pattern="^(train|test|all)$")]
    brief: str = ""
    asks_first: bool = False
    plain: bool = False  # for a small model: it gets short rules, and its commands are forgiven
    window: int = Field(default=0, ge=0)  # so many pages before each need are not enough
    turns: tuple[PageRun, ...] = Field(min_length=1)
    questions: tuple[HopQuestion, ...] = Field(min_length=1)

    @property
    def text(self) -> str:
        return "\n".join(page for turn in self.turns for page in turn.pages)

    @property
    def statement(self) -> str:
        parts = [self.brief, self._asking(0) if self.asks_first else ""]
        first = "search" if self.turns[0].query else "open"
        return "\n".join([*filter(None, parts), f"[Next: {first}]"])

    def steps(self) -> list[PageStep]:
        """The whole episode of an agent that makes no mistake."""
        moves = list(self._moves())
        following = [move.command for move in moves[1:]]
        prompted = [
            move._replace(prompt=f"{move.prompt}Next: {command}]")
            for move, command in zip(moves, following, strict=False)
        ]
        return [*prompted, moves[-1]]

    def tokens(self) -> int:
        """Of all that the steps show, by the default estimate."""
        return sum(estimate_tokens(step.text) for step in self.steps())

    def _asking(self, number: int) -> str:
        place = f" {number + 1} of {len(self.questions)}" if len(self.questions) > 1 else ""
        return f"Question{place}:\n{self.questions[number].text}"

    def _moves(self) -> Iterator[PageStep]:
        """The steps, with prompts that have yet to name the next command."""
        searches = []
        for turn in self.turns:
            count = len(turn.pages)
            if turn.query:
                searches.append(turn.query)
                yield PageStep("search", "", f"[{count} pages for {turn.query}. ", turn.query)
            for number, page in enumerate(turn.pages, 1):
                is_due = searches and number == count
                history = f"Searches: {', '.join(searches)}. " if is_due else ""
                asks_again = is_due and self.plain and turn is self.turns[-1]
                asking = f"{self._asking(0)}\n" if asks_again else ""
                yield PageStep("open", page, f"{asking}[Page {number} of {count}. {history}")
        if not self.asks_first:
            yield PageStep("open", "", f"{self._asking(0)}\n[")
        for number, question in enumerate(self.questions, 1):
            prompt = f"{self._asking(number)}\n[" if number < len(self.questions) else ""
            yield PageStep("answer", "", prompt, question=question)


class Cue(NamedTuple):
    """What the end of a step tells the agent."""

    command: str
    searches: list[str]
    question: str


_PROMPT = re.compile(
    r"(?:^Question(?: \d+ of \d+)?:\n(?P<question>(?:.*\n)+?))?"
    r"^\[[^][\n]*?(?:Searches: (?P<searches>[^.\n]*)\. )?Next: (?P<command>\w+)\]",
    re.MULTILINE,
)


def read_prompt(text: str) -> Cue | None:
    if not (found := list(_PROMPT.finditer(text))):
        return None
    last = found[-1]
    searches = last["searches"].split(", ") if last["searches"] else []
    return Cue(last["command"], searches, last["question"] or "")


def with_facts(instance: QaTask, gold: Sequence[Sequence[tuple[str, str]]]) -> QaTask:
    """Given each question's facts in order, as a text and its evidence, add when they are due.

    A fact is needed at the search for a name that it gives, or else at its question's answer.
    """
    steps = list(enumerate(instance.steps(), 1))
    answers = [number for number, step in steps if step.command == "answer"]
    searches = [(number, step.query) for number, step in steps if step.query]
    questions = []
    for order, (question, facts) in enumerate(zip(instance.questions, gold, strict=True), 1):
        timed = []
        for hop, (text, evidence) in enumerate(facts, 1):
            delivered = next(number for number, step in steps if text in step.page)
            leads = (number for number, query in searches if number > delivered and query in text)
            needed = next(leads, answers[order - 1])
            timed.append(
                GoldFact(
                    id=f"q{order}-f{hop}",
                    text=text,
                    evidence=(evidence,),
                    delivered_at=delivered,
                    needed_at=needed,
                    retention_span=needed - delivered,
                )
            )
        questions.append(question.model_copy(update={"facts": tuple(timed)}))
    return instance.model_copy(update={"questions": tuple(questions)})
