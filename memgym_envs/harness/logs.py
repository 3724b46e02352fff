"""Reading other agents' logs as episodes of OpenAI chat messages."""

from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.messages import Message, as_text, calls_of
from memgym_envs.memory_spaces.records import FormatError, StrPath, read_records

LOG_SUFFIXES = (".json", ".jsonl", ".traj")
# Where each format keeps its messages.
_FORMATS = {"traj": "tau-bench", "history": "SWE-agent", "messages": "chat"}
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class LoggedEpisode(NamedTuple):
    task: str  # the same for every trial of one task
    format: str
    messages: list[Message]


def log_files(path: StrPath) -> list[Path]:
    if not Path(path).is_dir():
        return [Path(path)]
    found = (file for file in Path(path).rglob("*") if file.suffix.lower() in LOG_SUFFIXES)
    if not (files := sorted(file for file in found if not file.name.startswith("."))):
        raise FormatError(f"{path} holds no {', '.join(LOG_SUFFIXES)} file.")
    return files


def read_log(path: StrPath) -> list[LoggedEpisode]:
    """tau-bench results, a SWE-agent .traj file, objects with `messages`, or bare messages."""
    records = [(place, _lower_keys(record)) for place, record in read_records(path)]
    name = Path(path).stem
    if not records:
        raise FormatError(f"{path} is empty.")
    if "role" in _lower_keys(records[0][1], default={}):
        return [LoggedEpisode(name, "chat", [_message(raw, place) for place, raw in records])]
    episodes = []
    for number, (place, record) in enumerate(records):
        record = {"messages": record} if isinstance(record, list) else _lower_keys(record, {})
        key = next((key for key in _FORMATS if isinstance(record.get(key), list)), None)
        if key is None:
            raise FormatError(f"{place}: found no list of messages under {', '.join(_FORMATS)}.")
        messages = [
            _message(raw, f"{place}, message {index}")
            for index, raw in enumerate(record[key], 1)
            if not (isinstance(raw, dict) and raw.get("is_demo"))
        ]
        # Trials of one task may be spread over several files.
        task = record.get("task_id", record.get("instance_id", f"{name}-{number}"))
        episodes.append(LoggedEpisode(str(task).removesuffix(".0"), _FORMATS[key], messages))
    return episodes


def _lower_keys(value: Any, default: Any = None) -> Any:
    if isinstance(value, dict):
        return {key.lower(): item for key, item in value.items()}
    return value if default is None else default


def _message(raw: Any, place: str) -> Message:
    raw = _lower_keys(raw, default={})
    if (role := as_text(raw.get("role")).strip().lower()) not in _ROLES:
        raise FormatError(f"{place}: a message needs a role, one of {', '.join(_ROLES)}.")
    message: Message = {"role": role, "content": as_text(raw.get("content"))}
    try:
        if calls := calls_of(raw):
            message["tool_calls"] = [
                {"id": call.get("id"), "type": "function", "function": {"name": n, "arguments": a}}
                for call, (n, a) in zip(raw["tool_calls"], calls, strict=True)
            ]
        if role == "tool":
            message["tool_call_id"] = (
                raw.get("tool_call_id") or (raw.get("tool_call_ids") or [""])[0]
            )
    except (AttributeError, LookupError, TypeError):
        raise FormatError(f"{place}: its tool calls are not in OpenAI's format.") from None
    return message
