"""Lists of messages: whole episodes, or requests with their responses."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from memgym_envs.harness.logs import request_logs
from memgym_envs.harness.logs.fields import (
    Fields,
    Misfit,
    PlacedRecords,
    UnknownContent,
    fields,
    first,
    inside,
    listed,
    parsed,
    reading,
    texts_in,
)
from memgym_envs.harness.logs.history import LoggedEpisode
from memgym_envs.harness.logs.message_formats import (
    chat_form,
    chat_messages,
    chat_tools,
    joined,
    role_of,
    said,
    unwrapped,
)
from memgym_envs.harness.logs.parts import read_parts
from memgym_envs.harness.logs.request_logs import LoggedConversation, LoggedRequest
from memgym_envs.memory_spaces.messages import Message, as_text
from memgym_envs.utils.json_files import FormatError

# Where each format keeps its messages.
_FORMATS = {"traj": "tau-bench", "history": "SWE-agent", "messages": "chat", "input": "chat"}
_FORMATS |= {"contents": "chat", "conversations": "chat"}
_ENVELOPES = ("request", "body", "kwargs")
_CONVERSATION_IDS = ("conversationid", "sessionid", "threadid", "episodeid")
# Claude Code's system prompt starts with it. It differs in each request, and is not for the model.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_MOST_NAMED = 3  # of a file's broken episodes


def read(
    records: PlacedRecords, path: Path, on_problem: Callable[[str], None]
) -> list[LoggedEpisode]:
    is_nested = any(
        isinstance(each.get(key), list) for _, each in _runs(records) for key in _FORMATS
    )
    if not is_nested and any(role_of(unwrapped(each)) for _, each in records):
        messages = joined([m for place, record in records for m in chat_form(record, place)])
        return [LoggedEpisode(path.stem, "chat", messages)]
    episodes, requests, problems = [], [], []
    answered: dict[Any, list[Message]] = {}
    for number, (place, record) in enumerate(_runs(records)):
        try:
            with reading(place):
                episode = _episode(record, place, f"{path.stem}-{number}", answered)
                if episode.format == "chat":
                    requests.append(request := _request(episode, record, place))
                    episode = episode._replace(messages=request.prompt + request.response)
                    answered[inside(record, "response", "id")] = episode.messages
            episodes.append(episode)
        except UnknownContent:
            raise
        except FormatError as error:
            problems.append(str(error))
    if problems and not episodes:
        raise FormatError(problems[0])
    if len(problems) > _MOST_NAMED:
        problems = [f"{problems[0]} {len(problems) - 1} more of its episodes are broken too."]
    for problem in problems:
        on_problem(problem)
    found = request_logs.conversations(requests) if len(requests) == len(episodes) else []
    return [
        of_conversation(each, f"{path.stem}-{number}") for number, each in enumerate(found)
    ] or episodes


def of_conversation(told: LoggedConversation, name: str, format: str = "requests") -> LoggedEpisode:
    messages = [message for step in told.steps for message in step]
    task = told.first.conversation or told.first.task or name
    return LoggedEpisode(task, format, messages, told.first.tools, told)


def lone_request(records: PlacedRecords) -> LoggedRequest | None:
    """Of a file that holds just one."""
    if len(records) != 1 or not isinstance(records[0][1], dict):
        return None
    for place, record in _runs(records):
        with reading(place):
            episode = _episode(record, place, "", {})
            return _request(episode, record, place) if episode.format == "chat" else None
    return None


def as_request(body: Any, response: Any, place: str) -> LoggedRequest:
    """From what a tracer kept: the messages alone, or the whole request."""
    [(_, record)] = _runs([(place, parsed(body))])
    return _request(_episode(record, place, "", {}), record | {"response": response}, place)


def _runs(records: Sequence[tuple[str, Any]]) -> Iterator[tuple[str, Fields]]:
    for place, raw in records:
        record = {"messages": raw} if isinstance(raw, list) else fields(raw)
        for envelope in _ENVELOPES:
            record |= fields(record.get(envelope))
        if not record.keys() & {"simulations", "simulationindex"}:
            yield place, record
            continue
        policy = inside(record, "info", "environmentinfo", "policy")
        simulations = record.get("simulations")
        for number, run in enumerate(simulations if isinstance(simulations, list) else (), 1):
            run = fields(run)
            yield f"{place}, simulation {number}", run | {"policy": run.get("policy") or policy}


def _episode(
    record: Fields, place: str, name: str, answered: dict[Any, list[Message]]
) -> LoggedEpisode:
    if "model" in record and isinstance(text := first(record, "input", "contents"), str):
        record = record | {"input": [said("user", text)]}
    key = next((key for key in _FORMATS if isinstance(record.get(key), list)), None)
    if key is None or not (messages := chat_messages(record[key], place)):
        raise FormatError(
            f"{place}: found no list of messages under {', '.join(_FORMATS)}, and the file is "
            "in no other format that is known."
        )
    if earlier := record.get("previousresponseid"):  # the server holds the rest of the prompt
        if earlier not in answered:
            raise Misfit(f"it goes on from the response {earlier!r}, which is not in the file")
        messages = answered[earlier] + messages
    kind = _FORMATS[key]
    if "trajectoryformat" in record:
        kind = "mini-swe-agent"
    elif "policy" in record or "terminationreason" in record:
        kind = "tau2"
    settings = fields(record.get("config")) | record
    system = first(settings, "system", "instructions", "policy", "systeminstruction")
    if system and messages[0]["role"] != "system":
        text = read_parts(inside(system, "parts") or system).text
        messages.insert(0, said("system", _BILLING_LINE.sub("", text)))
    # Trials of one task may be spread over several files.
    task = str(record.get("taskid", record.get("instanceid", name))).removesuffix(".0")
    return LoggedEpisode(task, kind, messages, chat_tools(settings.get("tools")) or ())


def _response(raw: Any, place: str) -> list[Message]:
    raw = parsed(inside(parsed(raw), "body") or raw)
    if isinstance(raw, str):
        return [said("assistant", raw)] if raw else []
    answer = fields(raw)
    if choices := listed(first(answer, "choices", "candidates")):
        answer = fields(choices[0])
    answer = fields(answer.get("output")) or answer
    answer = next(
        (e for e in map(fields, (answer.get("message"), answer.get("content"))) if e), answer
    )
    if isinstance(items := answer.get("output", raw), list):
        return chat_messages(items, place)
    if answer.keys() & {"role", "content", "parts", "toolcalls", "text"}:
        return chat_form({"role": "assistant"} | answer, place)
    has_failed = answer.keys() & {"error", "status", "statuscode", "choices", "finishreason"}
    if not has_failed and any(
        texts_in({k: v for k, v in answer.items() if k not in ("id", "model")})
    ):
        raise Misfit("its response is in no format that is known")
    return []


def _request(episode: LoggedEpisode, record: Fields, place: str) -> LoggedRequest:
    prompt = episode.messages
    given = record.get("response", record.get("output") if "input" in record else None)
    response = _response(given, f"{place}, response")
    if len(prompt) > 1 and prompt[-1]["role"] == "assistant" and response in ([], prompt[-1:]):
        prompt, response = prompt[:-1], prompt[-1:]
    ids = fields(record.get("metadata")) | record
    named = next((ids[key] for key in _CONVERSATION_IDS if ids.get(key) is not None), None)
    labels = (None if each is None else as_text(each) for each in (named, ids.get("taskid")))
    return LoggedRequest(prompt, response, next(labels), next(labels), episode.tools)
