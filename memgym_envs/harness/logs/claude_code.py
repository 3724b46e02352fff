"""Claude Code's transcripts, and the messages that its SDK streams."""

from pathlib import Path
from typing import Any

from memgym_envs.harness.logs.fields import (
    Fields,
    PlacedRecords,
    fields,
    first,
    inside,
    listed,
    may_hold_text,
    reading,
    texts_in,
    token_count,
    unknown,
    word,
)
from memgym_envs.harness.logs.history import AgentHistory, ContextMark, LoggedEpisode, episodes_of
from memgym_envs.harness.logs.message_formats import chat_form, said
from memgym_envs.memory_spaces.messages import Message, as_text

NAME = "Claude Code"
SUMMARY_OPENING = "This session is being continued from a previous conversation"
_CLEARED = "[cleared]"
_BOOKKEEPING = {"summary", "progress", "queueoperation", "savedhookcontext", "filehistorysnapshot"}
_BOOKKEEPING |= {"result", "streamevent", "toolusesummary", "lastprompt", "permissionmode"}
_BOOKKEEPING |= {
    "aititle",
    "customtitle",
    "agentname",
    "agentsetting",
    "mode",
    "coststate",
    "prlink",
}
_BOOKKEEPING |= {"apirequestblob"}  # a second copy of a message
_UNSENT = {"hooksuccess", "hooknonblockingerror", "hookcancelled", "hooksystemmessage"}
_UNSENT |= {"commandpermissions", "promptsnapshot"}
_PROMPT_TOKENS = ("inputtokens", "cachereadinputtokens", "cachecreationinputtokens")


def _lines(records: PlacedRecords) -> PlacedRecords:
    if len(records) == 1 and (held := first(fields(records[0][1]), "messages", "loglines")):
        return [(f"{records[0][0]}, message {n}", each) for n, each in enumerate(listed(held), 1)]
    return records


def matches(records: PlacedRecords) -> bool:
    lines = [fields(each) for _, each in _lines(records)]
    if any(
        word(e.get("type")) in ("user", "assistant") and fields(e.get("message")) for e in lines
    ):
        return True
    is_marked = any(each.keys() & {"sessionid", "leafuuid", "snapshot"} for each in lines)
    kinds = {word(each.get("type")) for each in lines}
    return is_marked and kinds <= {*_BOOKKEEPING, "system", "attachment"}


def read(records: PlacedRecords, path: Path) -> list[LoggedEpisode]:
    transcript = _Transcript(path.stem)
    for place, record in _lines(records):
        with reading(place):
            transcript.take(fields(record), place)
    return episodes_of(transcript.threads, NAME)


class _Transcript:
    """A file may hold a conversation, its subagents' and, after `/clear`, the next."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.threads: dict[str, AgentHistory] = {}
        self._current: dict[Any, AgentHistory] = {}  # by agent
        self._marks: dict[Any, tuple[Any, AgentHistory, ContextMark]] = {}  # by line
        self._held: dict[Any, tuple[Any, list[Message]]] = {}  # by line: as logged, and as held
        self._is_chained = False  # whether lines name their parents
        self._kept: list[Message] = []  # by a compaction, to follow its summary
        self._awaiting: AgentHistory | None = None  # whose summary comes next

    def _thread(self, line: Fields) -> tuple[Any, AgentHistory]:
        agent = line.get("parenttooluseid")
        if line.get("issidechain"):
            parent = self._marks.get(line.get("parentuuid") or line.get("logicalparentuuid"))
            agent = line.get("agentid") or (parent and parent[0]) or line.get("uuid")
        thread = self._current.get(agent)
        self._is_chained |= bool(line.get("parentuuid"))
        is_user = word(line.get("type")) == "user"
        is_root = is_user and self._is_chained and line.get("parentuuid", True) is None
        is_anew = is_root and not line.get("iscompactsummary") and thread is not self._awaiting
        if not thread or (is_anew and len(thread.steps) > 1):
            name = f"{self._name}/{len(self.threads)}" if self.threads else self._name
            thread = self._current[agent] = self.threads[name] = AgentHistory()
        return agent, thread

    def take(self, line: Fields, place: str) -> None:
        kind, uuid = word(line.get("type")), line.get("uuid")
        if kind == "contentreplacement":
            edits = map(fields, line["replacements"])
            texts = {each["tooluseid"]: as_text(each["replacement"]) for each in edits}
            if thread := self._current.get(line.get("agentid")):
                thread.replace(_with_results(thread.context, texts))
            return
        if kind not in ("user", "assistant", "system", "attachment"):
            if kind not in _BOOKKEEPING and (may_hold_text(line) or "parentuuid" in line):
                raise unknown(f"{NAME}'s line type", line.get("type"))
            return
        logged = kind, first(line, "message", "attachment", "compactmetadata", "content")
        if uuid is not None and (earlier := self._held.get(uuid)) and earlier[0] == logged:
            thread = self._marks[uuid][1]
            if thread.has_just_compacted:  # it is written again because it was kept
                shown = set(map(id, thread.context))
                thread.note([each for each in earlier[1] if id(each) not in shown])
            return
        agent, thread = self._thread(line)
        if kind == "system":
            held = self._system(line, thread)
        elif kind == "attachment":
            is_sent = word(inside(line, "attachment", "type")) not in _UNSENT
            sent = line.get("rendered") or (line["attachment"] if is_sent else None)
            text = "\n".join(texts_in(sent))
            held = thread.add([said("user", text)] if text else [])
        else:
            held = self._message(line, thread, place)
        if uuid is not None:
            self._held[uuid], self._marks[uuid] = (logged, held), (agent, thread, thread.mark())

    def _message(self, line: Fields, thread: AgentHistory, place: str) -> list[Message]:
        message = {"role": line["type"]} | fields(line["message"])
        if message.get("model") == "<synthetic>" or line.get("isapierrormessage"):
            return []  # the program wrote it in the model's place
        messages, usage = chat_form(message, place), fields(message.get("usage"))
        thread.measure(sum(token_count(usage.get(name)) for name in _PROMPT_TOKENS))
        is_prompt = [each["role"] for each in messages] == ["user"]
        is_summary = is_prompt and messages[0]["content"].startswith(SUMMARY_OPENING)
        if line.get("iscompactsummary") or (is_summary and thread is self._awaiting):
            if thread is not self._awaiting:  # early versions wrote no boundary
                thread.compact([])
            thread.note(messages + self._kept)
            self._kept, self._awaiting = [], None
            return messages
        if thread is self._awaiting and word(line["type"]) == "assistant":
            thread.note_hidden_summary()
            thread.note(self._kept)
            self._kept, self._awaiting = [], None
        if is_prompt and not line.get("ismeta") and line.get("parentuuid") in self._marks:
            _, owner, mark = self._marks[line["parentuuid"]]
            if owner is thread and mark.steps < len(thread.steps):  # the user went back
                thread.replace(mark.context[: mark.length])
        return thread.add(messages, message.get("id") or line.get("requestid"))

    def _system(self, line: Fields, thread: AgentHistory) -> list[Message]:
        kind = word(line.get("subtype"))
        about = fields(first(line, "compactmetadata", "microcompactmetadata"))
        cause = as_text(about.get("trigger")), token_count(about.get("pretokens"))
        if kind == "compactboundary":
            kept, anchor = self._preserved(about, thread)
            comes_first = anchor == line.get("uuid")
            thread.compact(kept if comes_first else [], *cause)
            self._kept, self._awaiting = [] if comes_first else kept, thread
        elif kind == "microcompactboundary":
            cleared = dict.fromkeys(listed(about.get("compactedtoolids")), _CLEARED)
            thread.compact(_with_results(thread.context, cleared), *cause)
        elif kind == "localcommand":
            return thread.add([said("user", as_text(line.get("content")))])
        elif kind.endswith("boundary"):
            raise unknown(f"{NAME}'s change of context", line["subtype"])
        return []

    def _preserved(self, about: Fields, thread: AgentHistory) -> tuple[list[Message], Any]:
        """The messages that a compaction kept, and the line that they follow."""
        named = fields(first(about, "preservedmessages", "preservedsegment"))
        lines = named.get("uuids")
        if lines is None and {named.get("headuuid"), named.get("tailuuid")} <= self._held.keys():
            order = list(self._held)
            lines = order[order.index(named["headuuid"]) : order.index(named["tailuuid"]) + 1]
        kept = {id(m) for each in lines or () if each in self._held for m in self._held[each][1]}
        return [each for each in thread.context if id(each) in kept], named.get("anchoruuid")


def _with_results(context: list[Message], texts: dict[str, str]) -> list[Message]:
    return [
        each | {"content": texts[each["tool_call_id"]]}
        if each.get("tool_call_id") in texts
        else each
        for each in context
    ]
