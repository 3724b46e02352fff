"""Inspect's logs and samples. The model events have each prompt, and mark each compaction."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memgym_envs.harness.logs.fields import (
    Fields,
    Misfit,
    PlacedRecords,
    fields,
    inside,
    listed,
    reading,
    token_count,
    word,
)
from memgym_envs.harness.logs.history import AgentHistory, LoggedEpisode
from memgym_envs.harness.logs.message_formats import HIDDEN_SUMMARY, chat_form, chat_tools
from memgym_envs.memory_spaces.messages import Message, as_text

NAME = "Inspect"
_ATTACHED = ("attachment://", "tc://")


def matches(records: PlacedRecords) -> bool:
    head = fields(records[0][1])
    return {"eval", "version"} <= head.keys() or {"epoch", "messages", "input"} <= head.keys()


def read(records: PlacedRecords, path: Path) -> list[LoggedEpisode]:
    episodes: list[LoggedEpisode] = []
    for place, record in records:
        log = fields(record)
        for number, sample in enumerate(listed(log.get("samples")) if "eval" in log else [log], 1):
            at = f"{place}, sample {number}" if "eval" in log else place
            with reading(at):
                episodes += _Sample(fields(sample), at).episodes()
    if not episodes:
        with reading(str(path)):
            raise Misfit(f"this log of {NAME} holds no samples")
    return episodes


class _Sample:
    def __init__(self, sample: Fields, place: str) -> None:
        self._place, self._task = place, as_text(sample.get("id"))
        old = fields(sample.get("transcript"))
        self._attachments = sample.get("attachments") or old.get("content") or {}
        self._events = list(map(fields, listed(sample.get("events") or old.get("events"))))
        self._pool = list(map(self._message, listed(inside(sample, "eventsdata", "messages"))))
        self._messages = self._all(sample["messages"])
        marked = [each for each in sample["messages"] if inside(each, "metadata", "summary")]
        self._summaries = self._all(marked)
        self._results = {m["tool_call_id"]: m for m in self._messages if m["role"] == "tool"}
        self._tools: list[dict[str, Any]] = []

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, str) and value.startswith(_ATTACHED):
            return self._attachments[value.partition("://")[2]]
        if isinstance(value, list):
            return list(map(self._resolved, value))
        if isinstance(value, dict):
            if value.get("type") == "data":  # a provider's own block
                is_summary = "compaction" in as_text(value)[:200]
                return HIDDEN_SUMMARY if is_summary else as_text(value.get("data"))
            return {name: self._resolved(each) for name, each in value.items()}
        return value

    def _message(self, raw: Any) -> list[Message]:
        return chat_form(self._resolved(raw), self._place)

    def _all(self, raws: Any) -> list[Message]:
        return [message for raw in listed(raws) for message in self._message(raw)]

    def _prompt(self, event: Fields) -> list[Message]:
        spans = (self._pool[start:end] for start, end in event.get("inputrefs") or ())
        return self._all(event.get("input")) or [m for s in spans for each in s for m in each]

    def _calls(self) -> Iterator[tuple[Fields, list[Message], Fields]]:
        """Each model event with its reply, and the compaction that came before it in its span."""
        compactions: dict[Any, Fields] = {}
        spans = {e.get("spanid") for e in self._events if word(e.get("event")) == "model"}
        for event in self._events:
            kind, span = word(event.get("event")), event.get("spanid")
            choices = listed(inside(event, "output", "choices"))
            if kind == "compaction":
                compactions[span if span in spans else None] = event
            elif kind == "model" and choices and not event.get("error"):
                compaction = compactions.pop(span, None) or compactions.pop(None, {})
                yield event, self._message(fields(choices[0])["message"]), compaction

    def episodes(self) -> list[LoggedEpisode]:
        threads: list[AgentHistory] = []
        latest: dict[Any, AgentHistory] = {}  # by span
        calls = list(self._calls())
        for (event, answer, compaction), following in zip(calls, [*calls[1:], None], strict=False):
            prompt, span = self._prompt(event), event.get("spanid")
            continued = (each for each in reversed(threads[-64:]) if each.is_continued_by(prompt))
            thread = latest.get(span, latest.get(None)) if compaction else next(continued, None)
            if following and word(following[2].get("type")) == "summary":
                text, after = answer[0]["content"].strip(), self._prompt(following[0])
                if text and any(m["role"] == "user" and text in m["content"] for m in after):
                    if thread:  # the summariser got all of it, and then its own instructions
                        thread.show(prompt[:-1])
                    continue
            if thread:
                if compaction:
                    self._answer(thread)
                trigger = as_text(compaction.get("type") or "summary") if compaction else ""
                thread.show(prompt, trigger, token_count(compaction.get("tokensbefore")))
            else:
                threads.append(thread := AgentHistory())
                thread.give(prompt)
            latest[span] = latest[None] = thread
            self._tools = self._tools or chat_tools(event.get("tools"))
            thread.add(answer)
        return self._chosen(threads)

    def _answer(self, thread: AgentHistory) -> None:
        """Adds the results that no prompt showed."""
        made = (call["id"] for call in thread.steps[-1][-1].get("tool_calls", ()))
        thread.add([self._results[each] for each in made if each in self._results])

    def _of_messages(self) -> AgentHistory:
        """Without events, only summaries show. Inspect keeps the opening before each."""
        history = AgentHistory()
        for message in self._messages:
            if message in self._summaries:
                history.compact([*history.steps[0], message], "summary")
            else:
                history.add([message])
        return history

    def _chosen(self, threads: list[AgentHistory]) -> list[LoggedEpisode]:
        """The sample's own conversation, and its subagents'. A grader's lone call is left out."""
        shared = {id(each): each.replies_in(self._messages) for each in threads}
        main = max((e for e in threads if shared[id(e)]), key=lambda e: shared[id(e)], default=None)
        others = [each for each in threads if each is not main and len(each.steps) > 2]
        if main and main.compactions:
            self._answer(main)
        else:
            main = self._of_messages()
        named = [(self._task, main), *((f"{self._task}/{n}", e) for n, e in enumerate(others, 1))]
        return [e.episode(task, NAME, self._tools or ()) for task, e in named if any(e.steps)]
