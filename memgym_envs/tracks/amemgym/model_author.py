"""The paper's source of users: a model writes each part, and rewrites what fails a check."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from memgym_envs.memory_spaces.model import Model
from memgym_envs.tracks.amemgym.generate import LifeEvent, QuestionOutline, Schema, Shape
from memgym_envs.tracks.amemgym.questions import picked, quiz_text, recalled
from memgym_envs.tracks.amemgym.users import UserState, label_of
from memgym_envs.utils.validation import Text, complaint

REWRITES = 20
VALUES = 3
PERSONA_CHARACTERS = 6000
_KEPT = ("age", "marital_status", "education_level", "occupation", "hobbies_and_interests")

_PROFILE = (
    "Here is a record of an invented person:\n{persona}\n\nGive their name, and sum up who they "
    'are in three sentences.\nForm: {{"name": "...", "summary": "..."}}'
)
_QUESTIONS = (
    "Write {count} requests for advice that this person could put to an assistant at any time in "
    "the next years. The best answer to each must turn on {states} circumstances of theirs that "
    "can change, and that the request itself does not give away. Name each circumstance, with "
    "{values} short values that exclude one another.\n"
    'Form: {{"questions": [{{"query": "...", "variables": {{"name": ["value", ...]}}}}]}}'
)
_MERGE = (
    "These circumstances were named one request at a time:\n{drafts}\n\nMake one list of them. "
    "Join those that mean nearly the same, and keep the rest apart. Give each {values} values, "
    "and list every old name under the one entry that replaces it.\n"
    'Form: {{"variables": [{{"name": "...", "values": ["..."], "replaces": ["..."]}}]}}'
)
_FIRST_STATE = (
    "For each circumstance, choose the value that fits this person today:\n{schema}\n"
    'Form: {{"state": {{"name": "value"}}}}'
)
_EVENTS = (
    "The values that their circumstances can have:\n{schema}\nAs they stand:\n{state}\n"
    "What has happened so far:\n{history}\n\nThree months pass. Give {count} circumstances a new "
    "value, by preference among {rested}. Group the changes under the life events that cause "
    'them.\nForm: {{"events": [{{"text": "...", "changes": {{"name": "value"}}}}]}}'
)
_ANSWER = (
    "They ask: {query}\nAnswer in two or three sentences, for the case that {state}. The advice "
    "must suit that case better than any of these, without repeating its values:\n{others}\n"
    'Form: {{"text": "..."}}'
)
_CLASSIFY = (
    "Someone asked: {query}\nThe advice was: {answer}\n\nWhich case was it written for?\n{cases}\n"
    "Reply with the number alone."
)
_OPENER = (
    "{event}Write a message in which this person asks an assistant for help with something. It "
    "must let a reader work out these circumstances, by hints sooner than by naming them:\n{state}"
    "\nIt must rule out their other values:\n{schema}\nFor each, quote the words that give it "
    'away.\nForm: {{"text": "...", "quotes": {{"name": "..."}}}}'
)


class Rejected(Exception):
    """A part of a user failed its check at every try. The arguments are the part and the fault."""


class _Written(BaseModel, coerce_numbers_to_str=True):
    pass


class _Profile(_Written):
    name: Text
    summary: Text


class _Draft(_Written):
    query: Text
    variables: Schema


class _Drafts(_Written):
    questions: list[_Draft]


class _Variable(_Written):
    name: Text
    values: list[Text]
    replaces: list[str]


class _Merged(_Written):
    variables: list[_Variable]


class _FirstState(_Written):
    state: UserState


class _Event(_Written):
    text: Text
    changes: UserState = Field(min_length=1)


class _Events(_Written):
    events: list[_Event]


class _Prose(_Written):
    text: Text
    quotes: UserState = {}


_Part = TypeVar("_Part", bound=_Written)


def _case(variables: Sequence[str], values: Sequence[str]) -> str:
    return " and ".join(f"{name} is {value}" for name, value in zip(variables, values, strict=True))


def _json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False)


def _illegal(state: UserState, schema: Schema) -> str:
    wrong = (name for name, value in state.items() if value not in schema.get(name, ()))
    return next((f"{state[name]!r} is not a listed value of {name!r}" for name in wrong), "")


class ModelAuthor:
    """`rewritten` counts, by part, the drafts that were sent back."""

    def __init__(
        self, model: Model, persona: Mapping[str, Any], shape: Shape, rewrites: int = REWRITES
    ) -> None:
        self._model, self._persona, self._shape, self._rewrites = model, persona, shape, rewrites
        self._about, self._history = "", list[str]()
        self.rewritten: Counter[str] = Counter()

    def _write(
        self, part: str, kind: type[_Part], request: str, fault: Callable[[_Part], str]
    ) -> _Part:
        first = {"role": "user", "content": f"{self._about}{request}\nReply with that JSON alone."}
        messages = [first]
        for attempt in range(1, self._rewrites + 2):
            text = (draft := self._model.chat(messages, role="writer")).text
            try:
                written = kind.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
            except ValidationError as error:
                problem = complaint(error)
            else:
                if not (problem := fault(written)):
                    return written
            self.rewritten[part] += 1
            # The number keeps a cache from giving the same draft again.
            again = f"Draft {attempt} will not do: {problem}. Write it again, in the same form."
            messages = [first, draft.as_turn()]
            messages.append({"role": "user", "content": again})
        raise Rejected(part, problem)

    def _check(self, request: str) -> str:
        """The checker sees neither the person nor what was meant."""
        return self._model.chat([{"role": "user", "content": request}], role="verifier").text

    def profile(self) -> dict[str, Any]:
        request = _PROFILE.format(persona=_json(self._persona)[:PERSONA_CHARACTERS])
        written = self._write("profile", _Profile, request, lambda _: "")
        told = f"{written.name}. {written.summary}"
        self._about = f"The person: {told}\n\n"
        kept = {name: self._persona[name] for name in _KEPT if name in self._persona}
        return {"name": written.name, **kept, "formatted_str": told}

    def questions(self) -> tuple[Schema, list[QuestionOutline]]:
        count, states = self._shape.questions, self._shape.states

        def misshapen(drafts: _Drafts) -> str:
            fits = [len(each.variables) for each in drafts.questions] == [states] * count
            return "" if fits else f"there must be {count} questions, with {states} variables each"

        request = _QUESTIONS.format(count=count, states=states, values=VALUES)
        drafts = self._write("questions", _Drafts, request, misshapen).questions
        listed = "\n".join(_json(each.variables) for each in drafts)
        request = _MERGE.format(drafts=listed, values=VALUES)
        merged = self._write("schema", _Merged, request, lambda m: _merge_fault(m, drafts))
        names = {old: each.name for each in merged.variables for old in each.replaces}
        asked = [
            QuestionOutline(each.query, tuple(names[old] for old in each.variables))
            for each in drafts
        ]
        needed = {name for each in asked for name in each.variables}
        return {each.name: each.values for each in merged.variables if each.name in needed}, asked

    def first_state(self, schema: Schema) -> UserState:
        def fault(written: _FirstState) -> str:
            missing = [name for name in schema if name not in written.state]
            return f"{missing[0]!r} is missing" if missing else _illegal(written.state, schema)

        request = _FIRST_STATE.format(schema=_json(schema))
        return self._write("first_state", _FirstState, request, fault).state

    def events(
        self, schema: Schema, state: UserState, count: int, rested: list[str]
    ) -> list[LifeEvent]:
        def fault(written: _Events) -> str:
            changes = [change for each in written.events for change in each.changes.items()]
            if len(changes) != count or len(dict(changes)) != count:
                return f"exactly {count} different circumstances must change, each once"
            same = (f"{name!r} is {x!r} already" for name, x in changes if state.get(name) == x)
            return next(same, "") or _illegal(dict(changes), schema)

        request = _EVENTS.format(
            schema=_json(schema),
            state=_json(state),
            history="\n".join(self._history) or "nothing",
            count=count,
            rested=_json(rested or list(schema)),
        )
        happened = self._write("events", _Events, request, fault).events
        self._history += [each.text for each in happened]
        return [LifeEvent(each.text, each.changes) for each in happened]

    def answers(self, asked: QuestionOutline, states: Sequence[tuple[str, ...]]) -> list[str]:
        cases = [_case(asked.variables, state) for state in states]
        return [self._answer(asked.query, case, cases) for case in cases]

    def _answer(self, query: str, case: str, cases: list[str]) -> str:
        def fault(written: _Prose) -> str:
            numbered = "\n".join(f"{n}. {each}" for n, each in enumerate(cases, 1))
            reply = self._check(_CLASSIFY.format(query=query, answer=written.text, cases=numbered))
            taken = (
                cases[number - 1] if (number := picked(reply, len(cases))) else "nothing is known"
            )
            return "" if taken == case else f"a reader took it for the case that {taken}"

        others = "\n".join(each for each in cases if each != case)
        request = _ANSWER.format(query=query, state=case, others=others)
        return self._write("answer", _Prose, request, fault).text

    def opener(self, schema: Schema, event: LifeEvent) -> tuple[str, UserState]:
        allowed = {name: schema[name] for name in event.states}

        def fault(written: _Prose) -> str:
            reply = self._check(f"{written.text}\n\n{quiz_text(allowed)}")
            missed = [v for v, x in event.states.items() if not recalled(reply, v, x)]
            return f"a reader could not work out {', '.join(missed)}" if missed else ""

        happened = f"This has just happened: {event.text}\n" if event.text else ""
        request = _OPENER.format(event=happened, state=_json(event.states), schema=_json(allowed))
        written = self._write("opener", _Prose, request, fault)
        quotes = {name: written.quotes.get(name, "").strip() for name in allowed}
        return written.text, {
            v: text for v, text in quotes.items() if text and text in written.text
        }


def _merge_fault(merged: _Merged, drafts: Sequence[_Draft]) -> str:
    variables = merged.variables
    if len({label_of(each.name).lower() for each in variables}) < len(variables):
        return "two entries have one name"
    for each in variables:
        if len({value.lower() for value in each.values}) != VALUES or len(each.values) != VALUES:
            return f"{each.name!r} must have {VALUES} different values"
    for draft in drafts:
        places = [[v.name for v in variables if old in v.replaces] for old in draft.variables]
        for old, found in zip(draft.variables, places, strict=True):
            if len(found) != 1:
                return f"{old!r} must be replaced by exactly one entry"
            if places.count(found) > 1:
                return f"{found[0]!r} joins two circumstances of one request"
    return ""
