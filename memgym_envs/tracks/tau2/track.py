"""The world of MemGym/Tau2-v0: one customer, or a chain of them. See docs/environments/tau2.md."""

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.model import Model, RequestRefused
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.tau2 import domains, grading, work
from memgym_envs.tracks.tau2.call import Customer, CustomerCall, Record
from memgym_envs.tracks.tau2.chain import CallChain, advice, draw_chain
from memgym_envs.tracks.tau2.commands import DONE, OWN_TOOLS, SAY
from memgym_envs.tracks.tau2.evidence import open_facts, plan_for
from memgym_envs.tracks.tau2.records import SLIP_SHAPES
from memgym_envs.tracks.tau2.script import obstacles
from memgym_envs.tracks.tau2.scripted_user import ScriptedUser
from memgym_envs.tracks.tau2.simulated_user import SimulatedUser
from memgym_envs.tracks.tau2.tasks import TaskSet, basis_of, case_of, history_of, load_tasks
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.validation import known_split

CALLS = 8  # in an episode, unless `chain` is given or the split has fewer tasks
_WITH_USER = (
    f"You work in customer service, under the policy below. Talk to the customer with {SAY}; they "
    f"do not see your other tools. The call lasts until they hang up or you call {DONE}."
)
_ALONE = (
    "You work in customer service, under the policy below. Resolve the ticket with the tools, "
    f"which reach the customer's device too, and then call {DONE}. You cannot talk to the customer."
)
_GRADED = ("user", "agent", "transfer")  # the other endings pay nothing


@dataclass
class _Progress:
    world: str  # what a snapshot and its new home must share
    chain: CallChain
    record: Record | None = None  # of the call that is open
    grades: list[grading.Grade] = field(default_factory=list)
    answers: list[tuple[int, bool]] = field(default_factory=list)  # the action, and if it was right
    actions: int = 0


class Tau2Track(Track):
    """`MemGym/Tau2-v0`: serve customers under a policy, with the tools of a tau2-bench domain.

    The instructions hold the policy. A command calls one of the domain's tools, `message_user` to
    talk, or `done` to end the call, and is answered with the result or the customer's reply. An
    episode is a chain of calls, after which a supervisor asks for values that the calls showed.

    Rewards: each call that passes its grading, and each right answer about such a call, pays an
    equal share of 1.

    Endings: `solved` with the full score, and otherwise `wrong_answer`. A single call may instead
    end as `too_many_errors`, `step_limit`, `user_abort` or `model_refused`, which pay nothing.
    `model_error` is not scored.

    Args:
        split: "train", "test" or "all".
        domain: "retail" (the default), "airline", "telecom" or "mock".
        tasks: A tau2 task file, in place of the installed ones.
        chain: The number of customers in an episode: 8, or all that the split has if fewer.
        solo: On telecom and mock: a ticket, no customer, and the customer's tools too.
        user: A model to play the customer, in place of the scripted one.
        judge: A model for assertions in natural language.
        user_memory, user_budget: A strategy for the `user` model's context, and its limit.
        upstream: Use tau2's own task lists and grading, under which some tasks pay for no work,
            and some are more than the scripted customer can act.
        audit: The questions on each call of a chain, asked after the last call. With 0 there is
            instead one question after each call but the first.
    """

    summary_fields = ("Customers and cases", "Requests", "Facts", "Actions so far", "Problems")
    talk_tool = SAY
    example = ("Customer: Hello, I have a question about my account.", "Who am I speaking to?")

    def __init__(
        self,
        split: str,
        domain: str | None = None,
        tasks: StrPath | None = None,
        chain: int | None = None,
        solo: bool = False,
        user: Model | str | None = None,
        judge: Model | str | None = None,
        user_memory: Any = None,
        user_budget: int = 2000,
        upstream: bool = False,
        audit: int = 3,
    ) -> None:
        is_base = str(split).lower() == "base"  # tau2's name for all
        super().__init__("all" if is_base else known_split(split))
        self._domain = None if domain is None else str(domain).strip().lower()
        user = None if isinstance(user, str) and user.lower() == "scripted" else user
        if self._domain not in (None, *domains.DOMAINS):
            raise ValueError(f"Unknown domain {domain!r}. Use {', '.join(domains.DOMAINS)}.")
        for name, value in (("chain", 1 if chain is None else chain), ("user_budget", user_budget)):
            if type(value) is not int or value < 1:
                raise ValueError(f"{name} must be a whole number from 1 up, not {value!r}.")
        if type(audit) is not int or not 0 <= audit <= len(SLIP_SHAPES):
            limit = len(SLIP_SHAPES)
            raise ValueError(f"audit must be a whole number from 0 to {limit}, not {audit!r}.")
        for name, flag in (("solo", solo), ("upstream", upstream)):
            if flag not in (True, False):
                raise ValueError(f"{name} must be True or False, not {flag!r}.")
        if solo and user:
            raise ValueError("With solo=True there is no user. Leave out one of the two.")
        if user_memory is not None:
            if not user:
                raise ValueError("user_memory needs user=MODEL: the scripted user has no context.")
            make_strategy(user_memory)  # fail now, not in the first call
        self.roles = {"user": user, "judge": judge}
        self.solo, self._file, self._calls, self._audit = bool(solo), tasks, chain, audit
        self._user_memory, self._user_budget = user_memory, user_budget
        self._upstream = bool(upstream)

    @functools.cached_property
    def tasks(self) -> TaskSet:
        tasks = load_tasks(self._domain, self._file)
        if self.solo and tasks.domain not in domains.SOLO_DOMAINS:
            raise ValueError(f"{tasks.domain} has no solo mode. Use domain=telecom or mock.")
        return tasks

    @functools.cached_property
    def _with_work(self) -> list[str]:
        if not (ids := self.tasks.ids(self.split, self.solo)):
            fix = "Solo tasks need a ticket." if self.solo else "Use split=all."
            raise ValueError(
                f"No task in {self._file} can be played with split={self.split}. {fix}"
            )
        if self._upstream:
            return ids
        if not (ids := [name for name in ids if work.needs_work(self.tasks, name, self.solo)]):
            raise ValueError(
                f"Talk or a transfer alone would pass every task of split={self.split}, so none "
                "is left. Use upstream=True to play them all, under tau2's own grading."
            )
        return ids

    @functools.cached_property
    def unactable(self) -> list[str]:
        """The split's tasks that need a model as the customer, where none is given."""
        if self.solo or self.roles["user"]:
            return []
        return [name for name in self._with_work if any(obstacles(self.tasks, name))]

    @functools.cached_property
    def task_ids(self) -> list[str]:
        if self._upstream:
            return self._with_work
        if not (ids := [name for name in self._with_work if name not in self.unactable]):
            reason = next(obstacles(self.tasks, self.unactable[0]))
            raise ValueError(
                f"The scripted customer can act no task of split={self.split}. Task "
                f"{self.unactable[0]} has {reason}. Give user=MODEL."
            )
        return ids

    @functools.cached_property
    def _length(self) -> int:
        return self._calls or min(CALLS, len(self.task_ids))

    @functools.cached_property
    def instructions(self) -> str:  # type: ignore[override]
        domain = self.tasks.domain
        parts = [
            _ALONE if self.solo else _WITH_USER,
            "" if self.solo or self.roles["user"] else ScriptedUser(self.tasks).advice,
            advice(domain, self._length, self._audit) if self._length > 1 else "",
        ]
        policy = domains.pristine(domain, self.solo).get_policy()
        return f"{' '.join(filter(None, parts))}\n\n<policy>\n{policy.strip()}\n</policy>"

    @functools.cached_property
    def tools(self) -> list[dict[str, Any]]:  # type: ignore[override]
        sides = ("assistant", "user") if self.solo else ("assistant",)
        theirs = [tool for side in sides for tool in domains.schemas(self.tasks.domain, side)]
        speaks = not self.solo or self._length > 1
        return theirs + [tool for tool in OWN_TOOLS if speaks or tool["function"]["name"] != SAY]

    @property
    def _world(self) -> str:
        chain = f"chain={self._length}, audit={self._audit}"
        return f"{self.tasks.revision}, {chain}, solo={self.solo}, upstream={self._upstream}"

    @property
    def _chain(self) -> CallChain:
        return self._progress.chain

    def start(self, task_id: str, seed: int) -> str:
        shape = self._length, self._audit
        chain = draw_chain(self.tasks, self.task_ids, task_id, *shape, seed, self.solo)
        self._progress = _Progress(self._world, chain)
        if self._length > 1:  # the statement is pinned, so it must hold no customer's details
            return f"{self._length} calls are waiting. Call {DONE} to take the first."
        return f"Case {case_of(task_id)}.\n{self._open_call()}"

    def task_contents(self) -> Any:
        tasks = (self.tasks.tasks[name] for name in self._chain.task_ids)
        timed = {"initial_state": {"message_history"}}  # tau2 stamps messages as it loads them
        return self._chain, [(task.model_dump(exclude=timed), history_of(task)) for task in tasks]

    def snapshot(self) -> _Progress:
        return copy.deepcopy(self._progress)

    def restore(self, task_id: str, seed: int, state: _Progress) -> None:
        if state.world != self._world:
            raise ValueError(f"The snapshot has {state.world} and this environment {self._world}.")
        self._progress = copy.deepcopy(state)
        if self._progress.record:
            self._take(self._progress.record)

    def _take(self, record: Record) -> None:
        task, self._progress.record = self.tasks.tasks[record.task_id], record
        user: Customer = lambda messages: self._user(record).reply(task, messages)  # noqa: E731
        self._call = CustomerCall(self.tasks.domain, task, None if self.solo else user, record)

    def _user(self, record: Record) -> ScriptedUser | SimulatedUser:
        if (model := self.model("user")) is None:
            return ScriptedUser(self.tasks)
        memory = self._user_memory, self._user_budget, record.written
        return SimulatedUser(self.tasks.domain, model, *memory)

    def _open_call(self) -> str:
        place = len(self._progress.grades)
        self._take(record := Record(self._chain.task_ids[place]))
        if self._length == 1:
            return self._call.open()
        case, slip = case_of(record.task_id), self._chain.slips[place]
        lines = " ".join(f"The {name} for case {case} is {value}." for name, value in slip.items())
        heading = f"[case {case}, turn 0]\nCall {place + 1} of {self._length}."
        return f"{heading} {lines}\n{self._call.open()}"

    @property
    def _is_asking(self) -> bool:
        waiting = self._chain.questions[len(self._progress.answers) :]
        return bool(waiting) and waiting[0].after <= len(self._progress.grades)

    @property
    def _score(self) -> float:
        """An answer pays only with its call, or hanging up on everyone would earn half."""
        calls = [grade.reward for grade in self._progress.grades]
        answered = zip(self._chain.questions, self._progress.answers, strict=False)
        answers = [calls[question.about] for question, (_, is_right) in answered if is_right]
        return sum(calls + answers) / (self._length + len(self._chain.questions))

    def act(self, command: str) -> Outcome:
        progress, before, text = self._progress, self._score, ""
        progress.actions += 1
        if record := progress.record:
            text = self._call.act(command, self.tools)
            if self._length > 1:
                text = f"[case {case_of(record.task_id)}, turn {record.actions}]\n{text}"
            if not record.ended_by:
                return Outcome(text)
            progress.grades.append(self._grade(record))
            progress.record = None
        elif self._is_asking:
            question = self._chain.questions[len(progress.answers)]
            progress.answers.append((progress.actions, question.is_answered_by(command)))
            text = "Your answer is noted."

        ending = None
        if self._is_asking:
            text += f"\n\nSupervisor: {self._chain.questions[len(progress.answers)].text}"
        elif len(progress.grades) < self._length:
            text += f"\n\n{self._open_call()}"
        elif self._length == 1 and progress.grades[0].ended_by not in _GRADED:
            ending = progress.grades[0].ended_by
        else:
            ending = "solved" if self._score == 1 else "wrong_answer"
        return Outcome(text.lstrip(), self._score - before, ending)

    def _grade(self, record: Record) -> grading.Grade:
        task, judge = self._call.task, self.model("judge")
        has_judge, ended_by = judge is not None, record.ended_by
        passed = ended_by in _GRADED and self._passes(record)
        if passed and judge and "NL_ASSERTION" in basis_of(task):
            try:
                passed = grading.judged(judge, task, history_of(task) + record.messages)
            except RequestRefused as refusal:
                passed, ended_by = False, refusal.end_reason
        trivial = grading.is_trivial(self.tasks, task.id, self.solo, has_judge)
        return grading.Grade(float(passed), ended_by, grading.unchecked(task, has_judge), trivial)

    def _passes(self, record: Record) -> bool:
        domain, task = self.tasks.domain, self._call.task
        if not (self._upstream or work.was_done(domain, task, record.messages)):
            return False
        try:
            return grading.passes(domain, task, history_of(task) + record.messages, self.solo)
        except Exception:
            # Tools store values of any type, on which an evaluator may then fail in any way. A
            # fault of the task's own still raises, since `is_trivial` grades it with no call.
            return False

    def facts(self) -> Sequence[Fact]:
        progress, facts = self._progress, []
        if record := progress.record:
            plan = plan_for(self.tasks, record.task_id, self.solo)
            facts = open_facts(plan, case_of(record.task_id), record.messages)
        times: list[int | None] = [action for action, _ in progress.answers]
        times += [progress.actions + 1] * self._is_asking + [None] * len(self._chain.questions)
        right = {number for number, (_, is_right) in enumerate(progress.answers) if is_right}
        return facts + [
            question.fact._replace(id=f"question {number + 1}", needed_at=times[number])
            for number, question in enumerate(self._chain.questions)
            if number not in right and question.about < len(progress.grades) + bool(record)
        ]

    def info(self) -> Mapping[str, Any]:
        grades = self._progress.grades
        return {
            "task_revision": self.tasks.revision,
            "ended_by": _listed(grade.ended_by for grade in grades),
            "unchecked": _listed(part for grade in grades for part in grade.unchecked),
            "trivial": sum(grade.trivial for grade in grades),
        }

    def figures(self) -> Mapping[str, Any]:
        info, progress = self.info(), self._progress
        figures = {
            "task_revision": info["task_revision"],
            "user": "none" if self.solo else self._user(Record("")).name,
            "tasks_needing_a_model": len(self.unactable),
            "ended_by": info["ended_by"] or "step_limit",
            "unchecked": info["unchecked"] or "nothing",
            "trivial": info["trivial"] / len(progress.grades) if progress.grades else None,
        }
        if self._length > 1:
            figures["calls_solved"] = sum(g.reward for g in progress.grades) / self._length
            right = sum(is_right for _, is_right in progress.answers)
            figures["questions_right"] = right / len(self._chain.questions)
        return figures


def _listed(texts: Iterable[str]) -> str:
    return " + ".join(sorted(set(texts)))
