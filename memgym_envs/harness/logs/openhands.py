"""OpenHands' events: actions and observations, and the `kind`s of its SDK."""

from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

from memgym_envs.harness.logs.fields import (
    Fields,
    Misfit,
    PlacedRecords,
    fields,
    first,
    inside,
    listed,
    reading,
    texts_in,
    token_count,
    unknown,
    word,
)
from memgym_envs.harness.logs.history import AgentHistory, LoggedEpisode
from memgym_envs.harness.logs.message_formats import chat_form, chat_tools, reply, said
from memgym_envs.harness.logs.parts import output_text, read_call, tool_call, tool_result
from memgym_envs.memory_spaces.messages import Message, as_text

NAME = "OpenHands"
_HOLDERS = ("history", "events", "trajectory", "items")
# What reaches no prompt.
_ACTIONS = {"null", "start", "pause", "resume", "stop", "changeagentstate", "recall", "initialize"}
_ACTIONS |= {"condensationrequest", "looprecovery"}
_OBSERVATIONS = {"null", "agentstatechanged", "loopdetection"}
_KINDS = {"conversationstateupdateevent", "conversationerrorevent", "condensationrequest"}
_KINDS |= {"pauseevent", "interruptevent", "tokenevent", "streamingdeltaevent", "servererrorevent"}
_KINDS |= {"hookexecutionevent", "llmcompletionlogevent"}


def is_event(record: Any) -> bool:
    event = fields(record)
    is_typed = any(isinstance(event.get(name), str) for name in ("action", "observation", "kind"))
    return is_typed and bool(event.keys() & {"source", "args", "extras"})


def _events_in(record: Any) -> list[Any]:
    held = listed(first(fields(record), *_HOLDERS))
    return [each for pair in held for each in listed(pair)]  # early results have pairs


def matches(records: PlacedRecords) -> bool:
    return is_event(records[0][1]) or any(
        is_event(event) for _, each in records for event in _events_in(each)[:1]
    )


def read(records: PlacedRecords, path: Path) -> list[LoggedEpisode]:
    return [episode for episode in _episodes(records, path) if episode.messages]


def _episodes(records: PlacedRecords, path: Path) -> Iterator[LoggedEpisode]:
    if is_event(records[0][1]):
        yield _Stream(records).episode(path.parent.name if path.name == "events" else path.stem)
        return
    for number, (place, record) in enumerate(records):
        events = [(f"{place}, event {n}", each) for n, each in enumerate(_events_in(record), 1)]
        task = first(fields(record), "instanceid", "taskid") or f"{path.stem}-{number}"
        yield _Stream(events).episode(as_text(task))


class _Stream:
    def __init__(self, events: PlacedRecords) -> None:
        self._history, self._tools = AgentHistory(), list[dict[str, Any]]()
        self._view: list[tuple[Any, list[Message]]] = []  # each event's id and messages
        self._summary: Message | None = None
        self._calls: dict[Any, Any] = {}  # an action's id: its call's
        self._marks: dict[Any, tuple[list[Any], int]] = {}  # the view after each event
        for place, record in events:
            with reading(place):
                event = fields(record)
                self._go_back(event.get("parentid"))
                read = self._of_kind if "kind" in event else self._of_action
                messages, response = read(event, place)
                if messages:
                    self._view.append((event.get("id"), self._history.add(messages, response)))
                self._marks[as_text(event.get("id"))] = self._view, len(self._view)

    def _go_back(self, parent: Any) -> None:
        """An event may branch off from an earlier one."""
        view, length = self._marks.get(parent, (self._view, len(self._view)))
        if view is not self._view or length < len(view):
            self._view = view[:length]
            self._history.replace(self._shown())

    def _shown(self) -> list[Message]:
        return list({id(each): each for _, held in self._view for each in held}.values())

    def episode(self, task: str) -> LoggedEpisode:
        return self._history.episode(task, NAME, self._tools or ())

    def _of_kind(self, event: Fields, place: str) -> tuple[list[Message], Hashable]:
        kind, added = word(event["kind"]), listed(event.get("extendedcontent"))
        if kind == "systempromptevent":
            self._tools = chat_tools(event.get("tools"))
            parts = [event["systemprompt"], *listed(event.get("dynamiccontext"))]
            return [said("system", output_text(parts))], None
        if kind == "messageevent":
            role = "user" if word(event.get("source")) == "user" else "assistant"
            message = {"role": role} | fields(event["llmmessage"])
            return chat_form(message | {"content": listed(message["content"]) + added}, place), None
        if kind == "actionevent":
            named = {"id": event.get("toolcallid"), "name": event.get("toolname")}
            call = read_call(
                named | (fields(event.get("toolcall")) or {"arguments": event["action"]})
            )
            return [reply(output_text(event.get("thought")), [call])], event.get("llmresponseid")
        if kind in ("observationevent", "agenterrorevent", "userrejectobservation"):
            seen = first(event, "observation", "error", "rejectionreason")
            shown = first(fields(seen), "content", "output") or "\n".join(texts_in(seen))
            text = "\n".join(filter(None, map(output_text, (shown, added))))
            return [tool_result(event.get("toolcallid"), text)], None
        if kind == "acptoolcallevent":
            raise Misfit("another agent ran inside OpenHands, so replay that agent's own log")
        if kind == "condensation":
            self._condense(event)
        elif kind not in _KINDS:
            raise unknown(f"{NAME}' event kind", event["kind"])
        return [], None

    def _of_action(self, event: Fields, place: str) -> tuple[list[Message], Hashable]:
        about, action = fields(event.get("toolcallmetadata")), word(event.get("action"))
        if not action:
            return self._of_observation(event, about), None
        given, is_user = fields(event.get("args")), word(event.get("source")) == "user"
        usage = fields(inside(event, "llmmetrics", "accumulatedtokenusage"))
        self._history.measure(token_count(usage.get("contextwindow")))
        if action == "condensation":
            self._condense(given)
        if action == "condensation" or action in _ACTIONS:
            return [], None
        if action in ("system", "message"):
            self._tools = self._tools or chat_tools(given.get("tools"))
            role = "system" if action == "system" else "user" if is_user else "assistant"
            text = as_text(given["content"] if "content" in given else event["message"])
            return [said(role, text + "\n[image]" * len(listed(given.get("imageurls"))))], None
        if is_user or (action == "finish" and not about):
            return [said("user" if is_user else "assistant", "\n".join(texts_in(given)))], None
        response, call_id = fields(about.get("modelresponse")), about.get("toolcallid")
        made = listed(
            inside(next(iter(listed(response.get("choices"))), None), "message", "toolcalls")
        )
        own = [call for call in map(read_call, made) if call["id"] == call_id]
        arguments = {k: v for k, v in (event.get("args") or {}).items() if k != "thought"}
        name = about.get("functionname") or event["action"]
        call = own[0] if own else tool_call(call_id or as_text(event.get("id")), name, arguments)
        self._calls[event.get("id")] = call["id"]
        return [reply(as_text(given.get("thought")), [call])], response.get("id")

    def _of_observation(self, event: Fields, about: Fields) -> list[Message]:
        if not (kind := word(event.get("observation"))):
            raise Misfit(f"an event of {NAME} needs an action, an observation or a kind")
        if kind == "condense":
            raise Misfit(f"this version of {NAME} does not log what a condensation dropped")
        if kind in _OBSERVATIONS:
            return []
        text = as_text(event["content"])
        if kind in ("recall", "delegate"):
            text = "\n".join([text, *texts_in(event.get("extras"))])
        call_id = about.get("toolcallid") or self._calls.get(event.get("cause"))
        return [said("user", text) if call_id is None else tool_result(call_id, text)]

    def _condense(self, given: Fields) -> None:
        is_forgotten = _forgotten(given)
        summary, old = given.get("summary"), self._summary
        self._view = [
            (name, messages)
            for name, messages in self._view
            if not (summary is not None if messages[0] is old else is_forgotten(name))
        ]
        if summary is not None:
            self._summary = said("user", as_text(summary))
            self._view.insert(token_count(given.get("summaryoffset")), (None, [self._summary]))
        self._history.compact(self._shown())


def _forgotten(given: Fields) -> Callable[[Any], bool]:
    if given.get("forgotteneventids") is not None:
        return set(given["forgotteneventids"]).__contains__
    start, end = given["forgotteneventsstartid"], given["forgotteneventsendid"]
    return lambda name: start <= name <= end
