"""ATIF, the Agent Trajectory Interchange Format that Harbor writes."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memgym_envs.harness.logs.claude_code import SUMMARY_OPENING
from memgym_envs.harness.logs.fields import (
    Fields,
    Misfit,
    PlacedRecords,
    fields,
    first,
    inside,
    listed,
    reading,
    token_count,
    unknown,
    word,
)
from memgym_envs.harness.logs.history import AgentHistory, LoggedEpisode
from memgym_envs.harness.logs.message_formats import HIDDEN_SUMMARY, chat_tools, reply, said
from memgym_envs.harness.logs.parts import output_text, read_call, read_parts, tool_result
from memgym_envs.memory_spaces.messages import Message, as_text
from memgym_envs.utils.json_files import read_records

NAME = "ATIF"
_HANDOFF = "Performed context summarization"  # how Terminus marks one, in every version


def matches(records: PlacedRecords) -> bool:
    return word(inside(records[0][1], "schemaversion")).startswith("atif")


def read(records: PlacedRecords, path: Path) -> list[LoggedEpisode]:
    return [each for place, record in records for each in _episodes(fields(record), place, path)]


def _episodes(run: Fields, place: str, path: Path) -> Iterator[LoggedEpisode]:
    with reading(place):
        if not word(version := run["schemaversion"]).startswith("atifv1"):
            raise unknown("the version", version)
        task = as_text(first(run, "trajectoryid", "sessionid")) or path.stem
        tools = chat_tools(inside(run, "agent", "tooldefinitions")) or ()
        trajectory = _Steps(path)
        trajectory.take(run, place)
        others = listed(run.get("subagenttrajectories"))
    for number, history in enumerate(trajectory.threads.values()):
        yield history.episode(f"{task}/{number}" if number else task, NAME, tools)
    for number, other in enumerate(others, 1):
        inherited = {"schemaversion": version} | fields(other)
        yield from _episodes(inherited, f"{place}, subagent {number}", path)


def _messages(step: Fields) -> tuple[Message, list[Message]]:
    """What a step said, and what it observed."""
    source, text = word(step["source"]), read_parts(step.get("message")).text
    if source not in ("system", "user", "agent"):
        raise unknown("the source", step["source"])
    calls = [read_call(each) for each in listed(step.get("toolcalls"))]
    observed = []
    for result in map(
        fields, listed(step.get("observation") and fields(step["observation"])["results"])
    ):
        call_id = result.get("sourcecallid") or (calls[-1]["id"] if calls else None)
        if call_id is not None:
            observed.append(tool_result(call_id, result.get("content")))
        elif result.get("content"):
            observed.append(said("user", output_text(result["content"])))
    return reply(text, calls) if source == "agent" else said(source, text), observed


class _Steps:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.threads: dict[Any, AgentHistory] = defaultdict(AgentHistory)
        self._main = self.threads[None]
        self._awaits_summary = False

    def _sibling(self, reference: Any) -> tuple[str, Fields] | None:
        """Only a file in the same folder is followed, and only once."""
        file = self._path.with_name(Path(as_text(reference)).name or self._path.name)
        if not file.is_file() or file in (self._path, *self._main.sources):
            return None
        self._main.sources.append(file)
        return next(((place, fields(record)) for place, record in read_records(file)), None)

    def take(self, run: Fields, place: str) -> None:
        following = self._sibling(run.get("continuedtrajectoryref"))
        for number, step in enumerate(run["steps"], 1):
            with reading(f"{place}, step {number}"):
                self._step(fields(step), bool(following))
        if following:
            steps = list(map(fields, following[1]["steps"]))
            own = next((n for n, s in enumerate(steps) if not s.get("iscopiedcontext")), len(steps))
            copied = [m for said, seen in map(_messages, steps[:own]) for m in (said, *seen)]
            if copied:
                self._main.compact(copied)
            self.take(following[1] | {"steps": steps[own:]}, following[0])

    def _step(self, step: Fields, is_continued: bool) -> None:
        extra, (message, observed) = fields(step.get("extra")), _messages(step)
        history = self.threads[extra.get("agentid", True) if extra.get("issidechain") else None]
        history.measure(token_count(inside(step, "metrics", "prompttokens")))
        boundary = word(inside(extra, "contextmanagement", "boundary"))
        instructions = [each for each in history.steps[0] if each["role"] == "system"]
        if message["role"] == "system" and message["content"].startswith(_HANDOFF):
            if not is_continued:
                history.compact(history.steps[0][:1] + self._handoff(step))
                self._awaits_summary = True
        elif boundary == "replace":
            history.compact(instructions + observed)
            self._awaits_summary = not observed
        elif "contextmanagement" in extra and boundary != "append":
            raise Misfit(f"the context boundary {boundary!r} does not say which steps stayed")
        elif extra.get("pieventtype") == "compaction" or "musecompaction" in extra:
            raise Misfit("its compaction does not say which steps stayed")
        elif message["role"] == "user" and self._awaits_summary:
            history.note([message, *observed])
            self._awaits_summary = False
        elif message["role"] == "user" and message["content"].startswith(SUMMARY_OPENING):
            history.compact([*instructions, message, *observed])
        elif step.get("iscopiedcontext") and len(history.steps) == 1:
            history.give([message, *observed])
        else:
            if self._awaits_summary and message["role"] == "assistant":
                history.note_hidden_summary()
                self._awaits_summary = False
            history.add([message, *observed])

    def _handoff(self, step: Fields) -> list[Message]:
        """Terminus goes on from the subagent that read the summary and asked about it."""
        results = listed(inside(step, "observation", "results"))
        subagents = (each for r in results for each in listed(inside(r, "subagenttrajectoryref")))
        files = {as_text(inside(each, "trajectorypath")) for each in subagents}
        found = {name: self._sibling(name) for name in sorted(files)}
        asker = next((run for name, run in found.items() if run and "questions" in name), None)
        if not asker:
            return [said("user", HIDDEN_SUMMARY)]
        return [_messages(fields(each))[0] for each in asker[1]["steps"]]
