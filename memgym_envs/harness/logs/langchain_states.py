"""LangChain's messages, and LangGraph's states: one, or a thread's history of them."""

import itertools
from pathlib import Path
from typing import Any

from memgym_envs.harness.logs.fields import (
    Fields,
    PlacedRecords,
    fields,
    first,
    inside,
    reading,
    token_count,
    word,
)
from memgym_envs.harness.logs.history import AgentHistory, LoggedEpisode, episodes_of
from memgym_envs.harness.logs.message_formats import chat_form, role_of, unwrapped
from memgym_envs.memory_spaces.messages import Message, as_text

NAME = "LangChain"
_HOLDERS = ("checkpoint", "channelvalues", "values")
_REMOVE_ALL = "__remove_all__"


def _messages_in(record: Any) -> list[Any] | None:
    if isinstance(record, list):  # a list of messages, or a StateSnapshot as the tuple that it is
        return _messages_in(record[0]) if record and "messages" in fields(record[0]) else record
    for name in _HOLDERS:
        record = fields(record).get(name) or record
    held = fields(record).get("messages")
    return held if isinstance(held, list) else None


def _is_own(raw: Any) -> bool:
    item = unwrapped(raw)
    return "role" not in item and role_of(item) in ("human", "ai") and "from" not in item


def matches(records: PlacedRecords) -> bool:
    if any("response" in fields(each) for _, each in records[:1]):
        return False  # a log of requests
    return any(_is_own(m) for _, each in records[:50] for m in (_messages_in(each) or [each])[:50])


def _about(record: Any) -> Fields:
    parts = record[1:] if isinstance(record, list) else [record, *fields(record).values()]
    known: Fields = {}
    for each in map(fields, parts):
        known = each | fields(each.get("configurable")) | known
    return known


def _is_newest_first(states: list[Any]) -> bool:
    """As LangGraph lists a history. Most states are the one before them with more at the end."""
    growth = 0
    for old, new in itertools.pairwise(_messages_in(each) or [] for each in states):
        if old and new and old[: len(new)] == new[: len(old)]:
            growth += (len(new) > len(old)) - (len(new) < len(old))
    steps = [token_count(_about(each).get("step")) for each in (states[0], states[-1])]
    return growth < 0 or (not growth and steps[0] > steps[1])


def read(records: PlacedRecords, path: Path) -> list[LoggedEpisode]:
    if any(map(_is_own, (each for _, each in records[:50]))):
        records = [(str(path), [each for _, each in records])]
    states = [(place, record, _about(record)) for place, record in records]
    if _is_newest_first([record for _, record in records]):
        states.reverse()
    threads: dict[str, AgentHistory] = {}
    latest, last_ids = "", set[Any]()
    for number, (place, record, about) in enumerate(states):
        with reading(place):
            if (items := _messages_in(record)) is None and about.get("threadid"):
                continue  # a checkpoint from before the input
            raws = list(map(unwrapped, fields(record)["messages"] if items is None else items))
            ids = {each.get("id") for each in raws} - {None}
            history, name = AgentHistory(), as_text(first(about, "threadid", "taskid"))
            _apply(raws, history, place)
            goes_on = latest and (ids & last_ids or _extends(history, threads[latest]))
            name = name or (latest if goes_on else f"{path.stem}-{number}")
            if name not in threads or not (goes_on or about.get("threadid")):
                name = name if name not in threads else f"{name}/{number}"
                threads[name] = history
            elif raws:
                threads[name].show(history.context)
            latest, last_ids = name, ids
    return episodes_of(threads, NAME)


def _extends(state: AgentHistory, thread: AgentHistory) -> bool:
    """For messages without ids."""
    size = len(thread.context)
    is_longer = 0 < size < len(state.context) and state.context[:size] == thread.context
    has_calls = len(thread.steps) > 1 and "tool_calls" in thread.steps[-1][0]
    is_shorter = has_calls and state.context[:1] != thread.context[:1] and bool(state.compactions)
    return is_longer or (is_shorter and thread.is_continued_by(state.context))


def _is_removal(raw: Fields) -> bool:
    return word(raw.get("type")) in ("remove", "removemessage")


def _apply(raws: list[Fields], history: AgentHistory, place: str) -> None:
    """As LangGraph does: a RemoveMessage takes one out, or all."""
    held: dict[Any, list[Message]] = {}
    gone: set[int] = set()
    for number, raw in enumerate(raws, 1):
        name = raw.get("id")
        if _is_removal(raw):
            gone |= set(map(id, history.context if name == _REMOVE_ALL else held.get(name, ())))
            if not any(map(_is_removal, raws[number : number + 1])):
                history.compact([each for each in history.context if id(each) not in gone])
                gone = set()
            continue
        messages = chat_form(raw, f"{place}, message {number}")
        if inside(raw, "additionalkwargs", "lcsource") == "summarization":
            if not history.has_just_compacted:
                history.compact(history.context)
            history.note(messages)
        elif name in held and history.has_just_compacted:
            history.note(messages := held[name])
        else:
            history.add(messages)
        if name is not None:
            held[name] = messages
