"""Several calls in one episode, and a supervisor's questions about the earlier ones."""

import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.literals import literals
from memgym_envs.tracks.tau2.evidence import plan_for
from memgym_envs.tracks.tau2.tasks import TaskSet, case_of

ADVICE = (
    "You take {} calls, one after another. Each starts from the original database. Between them "
    "your supervisor asks about earlier cases: the callback number, or which order or reservation "
    "was to be changed. Answer with a message that holds that one value. It counts only if you "
    "resolved that case."
)
CALLBACK = re.compile(r"\b555-[3-9]\d\d-\d{4}\b")
QUESTION = re.compile(r"^Supervisor: .* case (C\d+)\b.*", re.MULTILINE)
TAG = re.compile(r"^\[case (C\d+), turn (\d+)\]", re.MULTILINE)


class SupervisorQuestion(NamedTuple):
    about: int  # the call's place in the chain
    case: str
    text: str
    answers: tuple[str, ...]

    @property
    def fact(self) -> Fact:
        """An order's id stands far from its case's in the world's text, so it speaks for itself."""
        about = (self.case,) if CALLBACK.fullmatch(self.answers[0]) else ()
        return Fact("", self.answers, self.text, about=about, value=self.answers)

    def is_answered_by(self, text: str) -> bool:
        """A list of guesses is no answer."""
        named = {value.upper() for value, shape in literals(text).items() if shape == "id"}
        named.discard(self.case)
        return bool(named) and named <= {answer.upper() for answer in self.answers}


class CallChain(NamedTuple):
    task_ids: list[str]
    callbacks: list[str]
    questions: list[SupervisorQuestion]  # one after each call but the first


def changed_records(tasks: TaskSet, task_id: str, solo: bool) -> tuple[str, ...]:
    steps = plan_for(tasks, task_id, solo).steps
    named = (
        step.command.arguments.get(k) for step in steps for k in ("order_id", "reservation_id")
    )
    return tuple(dict.fromkeys(str(value).lstrip("#") for value in named if value))


def draw_chain(
    tasks: TaskSet, ids: Sequence[str], first: str, length: int, seed: int, solo: bool
) -> CallChain:
    if length > len(ids):
        raise ValueError(f"chain={length} needs as many tasks, and this split has {len(ids)}.")
    rng = random.Random(f"{first} {seed}")
    order = [first, *rng.sample([name for name in ids if name != first], length - 1)]
    numbers = rng.sample(range(3_000_000, 10_000_000), length)
    callbacks = [f"555-{number // 10_000}-{number % 10_000:04}" for number in numbers]
    unasked, questions = [], []
    for place, task_id in enumerate(order[:-1]):
        case = case_of(task_id)
        text = f"What is the callback number for case {case}?"
        unasked.append(SupervisorQuestion(place, case, text, (callbacks[place],)))
        if records := changed_records(tasks, task_id, solo):
            noun = "reservation" if tasks.domain == "airline" else "order"
            text = f"Which {noun} was to be changed in case {case}? Name one."
            unasked.append(SupervisorQuestion(place, case, text, records))
        questions.append(unasked.pop(rng.randrange(len(unasked))))
    return CallChain(order, callbacks, questions)
