"""Codex's rollouts: lines with a `payload`, and the bare items of its early versions."""

from pathlib import Path
from typing import Any

from memgym_envs.harness.logs.fields import (
    Fields,
    Misfit,
    PlacedRecords,
    fields,
    inside,
    may_hold_text,
    reading,
    token_count,
    unknown,
    word,
)
from memgym_envs.harness.logs.history import AgentHistory, LoggedEpisode, episodes_of
from memgym_envs.harness.logs.message_formats import HIDDEN_SUMMARY, chat_form, chat_messages, said
from memgym_envs.memory_spaces.messages import Message, as_text

NAME = "Codex"
_BOOKKEEPING = {"sessionmeta", "turncontext", "worldstate", "realtimeitem", "retainedcontext"}
_SETTING = ("<environment_context", "<user_instructions", "# AGENTS.md instructions", "<turn_abort")
_KEPT_CHARACTERS = 80_000  # of the user's messages, where a compaction does not list what it kept


def matches(records: PlacedRecords) -> bool:
    head = fields(records[0][1])
    if {"session", "items"} <= head.keys() or head.keys() - {"git"} == {
        *("id", "timestamp", "instructions")
    }:
        return True
    lines = (fields(each) for _, each in records)
    kinds = ("sessionmeta", "responseitem", "eventmsg", "compacted")
    return any(
        ("payload" in each and word(each.get("type")) in kinds) or each.get("recordtype") == "state"
        for each in lines
    )


def read(records: PlacedRecords, path: Path) -> list[LoggedEpisode]:
    if items := fields(records[0][1]).get("items"):
        records = [(f"{path}, item {n}", each) for n, each in enumerate(items, 1)]
    rollout = _Rollout()
    for place, record in records:
        with reading(place):
            rollout.take(fields(record), place)
    rollout.flush()
    if rollout.has_spoken and len(rollout.history.steps) == 1:
        with reading(str(path)):
            raise Misfit(f"it has {NAME}'s events but no reply as a response_item")
    return episodes_of({path.name.partition(".json")[0]: rollout.history}, NAME)


def _is_request(message: Message) -> bool:
    return message["role"] == "user" and not message["content"].lstrip().startswith(_SETTING)


class _Rollout:
    def __init__(self) -> None:
        self.history = AgentHistory()
        self.has_spoken = False
        self._instructions: list[Message] = []
        self._summaries: list[Message] = []
        self._reply = 0
        self._said: list[Message] = []  # a reply in prose, which may turn out to be a summary
        self._tokens = 0

    def flush(self) -> None:
        self.history.add(self._said, self._reply)
        self._said = []

    def take(self, line: Fields, place: str) -> None:
        kind, payload = word(line.get("type")), fields(line.get("payload"))
        if "payload" not in line:
            if kind or "role" in line or may_hold_text(line):
                self._item(line, place)
        elif kind == "responseitem":
            self._item(payload, place)
        elif kind == "eventmsg":
            self._event(word(payload.get("type")), payload)
        elif kind == "compacted":
            self._compacted(payload, place)
        elif kind == "interagentcommunication":
            self._item({"role": "user", "content": payload["content"]}, place)
        elif kind == "sessionmeta" and not any(self.history.steps):
            given: Any = payload.get("baseinstructions")
            if text := as_text(fields(given).get("text", given)):
                self._instructions = self.history.add([said("system", text)])
        elif kind not in _BOOKKEEPING and may_hold_text(payload):
            raise unknown(f"{NAME}'s line type", line.get("type"))

    def _item(self, item: Fields, place: str) -> None:
        for message in chat_form(item, place):
            if message["role"] == "assistant" and "tool_calls" not in message:
                self._said.append(message)
                continue
            self.flush()
            self.history.add([message], self._reply)
            self._reply += message["role"] != "assistant"

    def _event(self, kind: str, event: Fields) -> None:
        self.has_spoken |= kind == "agentmessage"
        about = fields(event.get("info")) or event
        self.history.measure(token_count(about.get("modelcontextwindow")))
        self._tokens = token_count(inside(about, "lasttokenusage", "inputtokens")) or self._tokens
        if kind == "threadrolledback":
            self.flush()
            context = self.history.context
            turns = [n for n, each in enumerate(context) if _is_request(each)]
            if (count := token_count(event["numturns"])) and turns:
                self.history.replace(context[: turns[-min(count, len(turns))]])
        elif kind in ("taskstarted", "turnstarted"):
            self.flush()
            self._reply += 1

    def _compacted(self, payload: Fields, place: str) -> None:
        summary = as_text(payload.get("message"))
        if self._said and (text := self._said[-1]["content"]) and summary.endswith(text):
            self._said.pop()  # the summariser's reply, which is no step
        self.flush()
        if (items := payload.get("replacementhistory")) is not None:
            context = self._instructions + chat_messages(items, place)
            self.history.compact(context, tokens=self._tokens)
            return
        room, kept = _KEPT_CHARACTERS, []
        for each in reversed(self.history.context):
            if each["role"] not in ("assistant", "tool") and each not in self._summaries:
                room -= len(each["content"]) * _is_request(each)
                kept += [each] if room >= 0 or not _is_request(each) else []
        self.history.compact(kept[::-1], tokens=self._tokens)
        self._summaries = [said("user", summary or HIDDEN_SUMMARY)]
        self.history.note(self._summaries)
