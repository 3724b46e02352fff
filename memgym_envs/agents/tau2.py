"""The Tau2 follower. It knows the gold actions, but may act only on evidence that it can see."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from memgym_envs.agents.notes import Finding
from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.tracks.tau2.call import MORE
from memgym_envs.tracks.tau2.chain import QUESTION, TAG, changed_records, question_on
from memgym_envs.tracks.tau2.commands import DONE, NEXT_PAGE, SAY, ToolCommand
from memgym_envs.tracks.tau2.evidence import GoldPlan, GoldStep, fact_of, plan_for
from memgym_envs.tracks.tau2.records import SLIP_SHAPES, askable, entries_of, record_id, record_in
from memgym_envs.tracks.tau2.tasks import case_of
from memgym_envs.tracks.tau2.track import Tau2Track

ASK = "Who am I speaking to, with your id, email, phone or zip code, and what else should I know?"
_STEP = re.compile(r"\[step (\d{1,9})\]")
_CASE = re.compile(r"\bC\d{10}\b")
_RECORD = r"W\d{7}|[A-Z\d]{6}"
_CHANGE = re.compile(r"\b(?:cancel|modify|return|exchange|update|book)_\w+\(")
_SLIP = re.compile("|".join(SLIP_SHAPES.values()))
_NOTE = re.compile(rf"(?m)(?:^|: )({_CASE.pattern}|{_RECORD}): (\S.*)$")
_CALLER = re.compile(r"\b[a-z]+_[a-z]+_\d{4}\b")


class Tau2Follower:
    """Hears the customer out, then takes the gold actions that change something, in order.

    An action needs its ids, names and addresses in sight. A missing one is looked up by the
    shortest way that the rest allows. Where there is no way, the follower ends the call. Its
    progress is read from the prompt too, so it repeats an action that it has forgotten. Its
    findings are all that an audit may ask for, and owe nothing to the gold actions.
    """

    name = "follower"

    def __init__(self, track: Tau2Track) -> None:
        self._track = track

    @functools.cached_property
    def _task_ids(self) -> dict[str, str]:
        return {case_of(task_id): task_id for task_id in self._track.tasks.tasks}

    def __call__(self, obs: Observation) -> str:
        messages = obs["messages"][1:]
        visible = "\n".join(map(text_of, messages))
        steps = _steps(messages)
        step, newest = max(steps, key=lambda each: each[0])
        if question := _open_question(steps):
            return self._answer(question[1], question[0], visible)
        if only := _CASE.search(text_of(messages[0])):
            case, turn = only[0], step
        elif tags := [tag for _, text in steps for tag in TAG.findall(text)]:
            case, turn = tags[-1][0], int(tags[-1][1])
        else:
            return DONE
        plan = plan_for(self._track.tasks, self._task_ids[case], self._track.solo)
        actions = [text_of(each) for each in messages if each["role"] == "assistant"]
        done = _since(messages, step - turn + 1)
        if not self._track.solo and not turn:
            return ASK
        if not (left := _left(plan, done)):
            return DONE

        missing = [value for value in left[0].needs if not _holds(visible, value, plan)]
        if not missing:
            return _written(left[0].command)
        if MORE in newest:
            return NEXT_PAGE
        # What the last lookup did not show was cut, and would be again.
        lookups = [s for s in plan.lookups if not (actions and str(s.command) in actions[-1])]
        routes = [route for value in missing if (route := _route(value, lookups, visible, plan))]
        if routes:
            return str(min(routes, key=len)[0])
        return DONE if self._track.solo or _squeezed(ASK) in done else ASK

    def findings(self, obs: Observation) -> list[Finding]:
        """A line for each case's slip, one for each record that was changed, and who is calling."""
        found: dict[str, str] = {}
        caller, command = "", ""
        for message in obs["messages"][1:]:
            text = text_of(message)
            found |= dict(_NOTE.findall(text))
            if message["role"] == "assistant":
                command = text
            elif _CHANGE.search(command) and (record := record_in(text)):
                found[record_id(record)] = _terse(record)
            for line in text.splitlines():
                if line.startswith("Call ") and (case := _CASE.search(line)):
                    found[case[0]], caller = " ".join(_SLIP.findall(line)), ""
                elif user := _CALLER.search(line):
                    caller = user[0]
        if _open_question(_steps(obs["messages"][1:])):
            caller = ""
        return [*map(Finding, found, found.values()), *[Finding("caller", caller)] * bool(caller)]

    def queries(self, obs: Observation) -> list[str]:
        if not (question := _open_question(_steps(obs["messages"][1:]))):
            return []
        record = re.search(rf"(?:#|reservation )({_RECORD})\?", question[0])
        return [record[1] if record else question[1]]

    def _answer(self, case: str, question: str, visible: str) -> str:
        tasks, task_id, lines = self._track.tasks, self._task_ids[case], visible.splitlines()
        if shape := next((s for name, s in SLIP_SHAPES.items() if f"{name} for" in question), ""):
            # The value on the case's line, or else one that has lost its case.
            lines = [line for line in lines if re.search(shape, line)]
            own = [line.partition(case)[2] or line for line in lines if case in line]
            loose = [line for line in lines if not _CASE.search(line)]
            values = re.findall(shape, "\n".join(own + loose))
        elif "Which" in question:
            values = [r for r in changed_records(tasks, task_id, self._track.solo) if r in visible]
        else:
            values = [
                entry.value
                for record, entry in askable(tasks, task_id)
                if question_on(case, record, entry) in question and entry.value in visible
            ]
        return str(values[0]) if values else "I do not remember."


def _steps(messages: Sequence[Message]) -> list[tuple[int, str]]:
    answers = (text_of(each) for each in messages if each["role"] != "assistant")
    return [(int(mark[1]), text) for text in answers if (mark := _STEP.match(text))]


def _open_question(steps: Sequence[tuple[int, str]]) -> re.Match[str] | None:
    """A step that only searched the notes leaves it open."""
    for _, text in sorted(steps, reverse=True):
        if (question := QUESTION.search(text)) or TAG.search(text):
            return question
    return None


def _terse(record: dict[str, Any]) -> str:
    """A value's form tells what it is, so only its owner is named."""
    owners = itertools.groupby(entries_of(record), key=lambda entry: entry.owner)
    return ", ".join(" ".join([owner, *(e.value for e in own)]).strip() for owner, own in owners)


def _holds(visible: str, value: str, plan: GoldPlan) -> bool:
    return fact_of(plan, (value,)).visible_in(visible)


def _written(command: ToolCommand) -> str:
    return str(command.arguments["text"] if command.name == SAY else command)


def _squeezed(text: str) -> str:
    """A summary may break a long command over lines."""
    return "".join(text.split())


def _since(messages: Sequence[Message], first_step: int) -> str:
    """What is in sight of this call. An earlier call may have had the same actions."""
    kept, step = [], first_step
    for message in reversed(messages):  # an action's step is marked in the answer to it
        unmarked, *marked = _STEP.split(text_of(message))
        if message["role"] != "assistant":
            step = int(marked[0]) if marked and not unmarked else first_step
        parts = [(step, unmarked), *zip(map(int, marked[::2]), marked[1::2], strict=True)]
        kept.append("".join(text for number, text in parts if number >= first_step))
    return _squeezed("".join(reversed(kept)))


def _left(plan: GoldPlan, done: str) -> list[GoldStep]:
    """Actions are taken in order, so one in sight shows that those before it were taken."""
    commands = [_squeezed(_written(step.command)) for step in plan.steps]
    taken = (
        n for n, each in enumerate(commands, 1) if done.count(each) >= commands[:n].count(each)
    )
    return plan.steps[max(taken, default=0) :]


def _route(
    value: str, lookups: Sequence[GoldStep], visible: str, plan: GoldPlan
) -> list[ToolCommand]:
    """The fewest lookups that end by showing the value, or none if there is no way."""
    reached: dict[str, list[ToolCommand]] = {}  # a result, and the lookups that lead to it
    while not (found := [route for result, route in reached.items() if value in result]):
        new: dict[str, list[ToolCommand]] = {}
        for lookup in lookups:
            lacking = [need for need in lookup.needs if not _holds(visible, need, plan)]
            ways = [next((r for text, r in reached.items() if n in text), None) for n in lacking]
            if lookup.gives not in reached and all(ways):
                new.setdefault(
                    lookup.gives, [*max(filter(None, ways), key=len, default=[]), lookup.command]
                )
        if not new:
            return []
        reached |= dict(sorted(new.items(), key=lambda each: len(each[0])))  # short results first
    return found[0]
