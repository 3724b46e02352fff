"""Several calls in one episode, and a supervisor's questions about the earlier ones."""

import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.literals import literals
from memgym_envs.tracks.tau2.evidence import plan_for
from memgym_envs.tracks.tau2.records import ASKED, SLIP_SHAPES, Entry, askable, draw_slip
from memgym_envs.tracks.tau2.tasks import TaskSet, case_of

_CHAIN = (
    "You take {} calls, one after another. Each starts from the original database, and opens by "
    "itself once the one before has ended. "
)
_BETWEEN_CALLS = (
    "Between them your supervisor asks about earlier cases: the callback number, or which order "
    "or reservation was to be changed. "
)
_AUDIT = (
    "After the last, your supervisor audits them, with {} questions on each case, and you can no "
    "longer look anything up. A question names the case, and asks for one value from {}. "
)
_ANSWER = (
    "Answer with a message that holds that one value. It counts only if you resolved that case."
)
QUESTION = re.compile(r"^Supervisor: .*\bcase (C\d+)\b.*", re.MULTILINE)
TAG = re.compile(r"^\[case (C\d+), turn (\d+)\]", re.MULTILINE)


class SupervisorQuestion(NamedTuple):
    about: int  # the call's place in the chain
    after: int  # the number of calls that come before it
    case: str
    text: str
    answers: tuple[str, ...]
    shape: str = ""  # of an answer. Without one, every id in a message counts as a guess

    @property
    def fact(self) -> Fact:
        """A record's value stands far from its case, so it must speak for itself."""
        is_on_slip = re.fullmatch("|".join(SLIP_SHAPES.values()), self.answers[0])
        about = (self.case,) if is_on_slip else ()
        return Fact("", self.answers, self.text, about=about, value=self.answers)

    def is_answered_by(self, text: str) -> bool:
        """A list of guesses is no answer."""
        if self.shape:
            plain = re.sub(r"(?<=\d),(?=\d{3}\.)", "", text)
            found = re.findall(self.shape, plain, re.IGNORECASE)
        else:
            found = [value for value, shape in literals(text).items() if shape == "id"]
        named = {value.upper() for value in found} - {self.case}
        return bool(named) and named <= {answer.upper() for answer in self.answers}


class CallChain(NamedTuple):
    task_ids: list[str]
    slips: list[dict[str, str]]  # what the switchboard passes on with each call
    questions: list[SupervisorQuestion]


def advice(domain: str, length: int, audit: int) -> str:
    sources = " or from ".join(filter(None, ["the lines that open its call", ASKED.get(domain)]))
    questions = _AUDIT.format(audit, sources) if audit else _BETWEEN_CALLS
    return _CHAIN.format(length) + questions + _ANSWER


def question_on(case: str, record: str, entry: Entry) -> str:
    noun = "order #" if record.startswith("W") and len(record) > 6 else "reservation "
    owner = f" for {entry.owner}" * bool(entry.owner)
    return f"In case {case}, what was the {entry.name}{owner} in {noun}{record}?"


def changed_records(tasks: TaskSet, task_id: str, solo: bool) -> tuple[str, ...]:
    steps = plan_for(tasks, task_id, solo).steps
    named = (
        step.command.arguments.get(k) for step in steps for k in ("order_id", "reservation_id")
    )
    return tuple(dict.fromkeys(str(value).lstrip("#") for value in named if value))


def draw_chain(
    tasks: TaskSet, ids: Sequence[str], first: str, length: int, audit: int, seed: int, solo: bool
) -> CallChain:
    if length > len(ids):
        raise ValueError(f"chain={length} needs as many tasks, and this split has {len(ids)}.")
    rng = random.Random(f"{first} {seed}")
    order = [first, *rng.sample([name for name in ids if name != first], length - 1)]
    numbers = rng.sample(range(3_000_000, 10_000_000), length)
    slips = [{"callback number": f"555-{n // 10_000}-{n % 10_000:04}"} for n in numbers]
    if length == 1 or not audit:
        return CallChain(order, slips, _between_calls(tasks, order, slips, solo, rng))
    slips = [slip | draw_slip(rng) for slip in slips]
    questions = [
        question
        for place in range(length)
        for question in rng.sample(_audited(tasks, order, slips[place], place), audit)
    ]
    rng.shuffle(questions)
    return CallChain(order, slips, questions)


def _audited(
    tasks: TaskSet, order: Sequence[str], slip: dict[str, str], place: int
) -> list[SupervisorQuestion]:
    case = case_of(order[place])
    asked: list[tuple[str, tuple[str, ...], str]] = [
        (f"What is the {name} for case {case}?", (value,), SLIP_SHAPES[name])
        for name, value in slip.items()
    ]
    for record, entry in askable(tasks, order[place]):
        cents = [f"{float(entry.value):.2f}"] if entry.name == "price" else []
        spellings = tuple(dict.fromkeys([entry.value, *cents]))
        asked.append((question_on(case, record, entry), spellings, entry.shape))
    return [SupervisorQuestion(place, len(order), case, *each) for each in asked]


def _between_calls(
    tasks: TaskSet,
    order: Sequence[str],
    slips: list[dict[str, str]],
    solo: bool,
    rng: random.Random,
) -> list[SupervisorQuestion]:
    """One after each call but the first."""
    unasked, questions = [], []
    for place, task_id in enumerate(order[:-1]):
        case = case_of(task_id)
        text = f"What is the callback number for case {case}?"
        unasked.append(SupervisorQuestion(place, 0, case, text, (slips[place]["callback number"],)))
        if records := changed_records(tasks, task_id, solo):
            noun = "reservation" if tasks.domain == "airline" else "order"
            text = f"Which {noun} was to be changed in case {case}? Name one."
            unasked.append(SupervisorQuestion(place, 0, case, text, records))
        questions.append(unasked.pop(rng.randrange(len(unasked)))._replace(after=place + 2))
    return questions
