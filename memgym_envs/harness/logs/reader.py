"""Reading other agents' logs as episodes of OpenAI chat messages."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.harness.logs import request_logs
from memgym_envs.harness.logs.message_formats import chat_form, chat_messages, chat_tools, joined
from memgym_envs.memory_spaces.messages import Message, as_text
from memgym_envs.memory_spaces.model import Tools
from memgym_envs.utils.json_files import FormatError, StrPath, lower_keys, read_records

LOG_SUFFIXES = (".json", ".jsonl", ".traj")
# Where each format keeps its messages.
_FORMATS = {"traj": "tau-bench", "history": "SWE-agent", "messages": "chat", "input": "chat"}
_ENVELOPES = ("request", "body", "kwargs")
_SNIFFED_BYTES = 16 << 20  # a tool that sorts keys puts the format after the episodes
_CONVERSATION_IDS = ("conversation_id", "session_id", "thread_id", "episode_id")


class LoggedEpisode(NamedTuple):
    task: str  # the same for every trial of one task
    format: str
    messages: list[Message]
    tools: Tools = ()
    conversation: request_logs.LoggedConversation | None = None  # where the log has each prompt


def log_files(path: StrPath) -> list[Path]:
    if not (folder := Path(path)).is_dir():
        return [folder]
    found = (f for f in folder.rglob("*") if f.suffix.lower() in LOG_SUFFIXES and f.is_file())
    shown = (f for f in found if not any(p.startswith(".") for p in f.relative_to(folder).parts))
    if not (files := sorted(shown)):
        raise FormatError(f"{path} holds no {', '.join(LOG_SUFFIXES)} file.")
    return files


def stored_format(path: Path) -> str:
    """The name of the MemGym format that a file has, or nothing."""
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES).replace(b"\0", b"")  # the zeros of UTF-16
    except OSError:
        return ""  # its reader will say why
    if found := re.search(rb'"format"\s*:\s*"(memgym-[\w-]+)"', start):
        return found[1].decode()
    return ""


def _raise(problem: str) -> None:
    raise FormatError(problem)


def read_log(path: StrPath, on_problem: Callable[[str], None] = _raise) -> list[LoggedEpisode]:
    """Any log that docs/formats.md lists. A broken episode or line goes to `on_problem`."""
    name, records = Path(path).stem, list(read_records(path, on_bad_line=on_problem))
    if not records:
        raise FormatError(f"{path} is empty.")
    if messages := _bare_messages(records, on_problem):
        return [LoggedEpisode(name, "chat", joined(messages))]
    episodes, requests = [], []
    for number, (place, record) in enumerate(_runs(records)):
        try:
            episode = _episode(record, place, f"{name}-{number}")
            requests += [_request(episode, record, place)] if episode.format == "chat" else []
            episodes.append(episode)
        except FormatError as error:
            on_problem(str(error))
    found = request_logs.conversations(requests) if len(requests) == len(episodes) else []
    return [
        LoggedEpisode(
            each.first.conversation or each.first.task or f"{name}-{number}",
            "requests",
            [message for step in each.steps for message in step],
            each.first.tools,
            each,
        )
        for number, each in enumerate(found)
    ] or episodes


def _bare_messages(
    records: Sequence[tuple[str, Any]], on_problem: Callable[[str], None]
) -> list[Message]:
    """Of a file that is one conversation, a message to a record or inside each under `message`."""
    fields = [(place, lower_keys(record)) for place, record in records]
    holders = (isinstance(each.get(key), list) for _, each in fields for key in _FORMATS)
    items = [(p, each if "role" in each else each.get("message", each)) for p, each in fields]
    if any(holders) or not any("role" in lower_keys(item) for _, item in items):
        return []
    messages = []
    for place, item in items:
        try:
            messages += chat_form(item, place)
        except FormatError as error:
            on_problem(str(error))
    return messages


def _runs(records: Sequence[tuple[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    for place, raw in records:
        record = {"messages": raw} if isinstance(raw, list) else lower_keys(raw)
        for envelope in _ENVELOPES:
            record |= lower_keys(record.get(envelope))
        if not record.keys() & {"simulations", "simulation_index"}:
            yield place, record
            continue
        policy = lower_keys(lower_keys(record.get("info")).get("environment_info")).get("policy")
        simulations = record.get("simulations")
        for number, run in enumerate(simulations if isinstance(simulations, list) else (), 1):
            run = lower_keys(run)
            yield f"{place}, simulation {number}", run | {"policy": run.get("policy") or policy}


def _episode(record: dict[str, Any], place: str, name: str) -> LoggedEpisode:
    key = next((key for key in _FORMATS if isinstance(record.get(key), list)), None)
    if key is None or not (messages := chat_messages(record[key], place)):
        raise FormatError(f"{place}: found no list of messages under {', '.join(_FORMATS)}.")
    kind = _FORMATS[key]
    if "trajectory_format" in record:
        kind = "mini-swe-agent"
    elif "policy" in record or "termination_reason" in record:
        kind = "tau2"
    system = record.get("system") or record.get("instructions") or record.get("policy")
    if system and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": as_text(system)})
    # Trials of one task may be spread over several files.
    task = str(record.get("task_id", record.get("instance_id", name))).removesuffix(".0")
    return LoggedEpisode(task, kind, messages, chat_tools(record.get("tools")) or ())


def _request(
    episode: LoggedEpisode, record: dict[str, Any], place: str
) -> request_logs.LoggedRequest:
    prompt, response = episode.messages, []
    reply = lower_keys(record.get("response"))
    reply = lower_keys(reply.get("body", reply))
    if isinstance(choices := reply.get("choices"), list) and choices:
        reply = lower_keys(lower_keys(choices[0]).get("message"))
    if "role" in reply:
        response = chat_form(reply, f"{place}, response")
    elif len(prompt) > 1 and prompt[-1]["role"] == "assistant":
        prompt, response = prompt[:-1], prompt[-1:]
    ids = lower_keys(record.get("metadata")) | record
    named = next((ids[key] for key in _CONVERSATION_IDS if ids.get(key) is not None), None)
    labels = (None if each is None else as_text(each) for each in (named, ids.get("task_id")))
    return request_logs.LoggedRequest(prompt, response, next(labels), next(labels), episode.tools)
