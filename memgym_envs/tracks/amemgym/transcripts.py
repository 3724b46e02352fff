"""Another assistant's conversations, from its recordings, to be fed in off-policy."""

import functools
from pathlib import Path
from typing import NamedTuple

from memgym_envs.tracks.amemgym.users import User
from memgym_envs.utils.json_files import FormatError, StrPath, stamped
from memgym_envs.wrappers.recording.trajectory import Trajectory, read_trajectories


class ChatExchange(NamedTuple):
    """A user's message and the reply to it. Each step's `info` has the latest."""

    number: int = 0
    period: int = 0
    user: str = ""
    assistant: str = ""
    disclosed: str = ""  # the variable that the user's message gave away on being asked


def _exchanges(recording: Trajectory) -> list[ChatExchange]:
    found = (step["info"].get("exchange") for step in recording.steps)
    exchanges = {each["number"]: ChatExchange(**each) for each in found if each and each["number"]}
    return list(exchanges.values())


@functools.lru_cache(maxsize=2)
def _load(path: Path, _modified: int) -> dict[str, list[ChatExchange]]:
    recordings = read_trajectories(path)
    if len(folders := {file.parent for file in path.rglob("episode-*.jsonl")}) > 1:
        raise FormatError(
            f"{path} holds the recordings of several assistants. Name one, such as {min(folders)}."
        )
    try:
        found = {each.task_id: _exchanges(each) for each in recordings if each.end_reason == "done"}
    except (TypeError, KeyError) as error:
        raise FormatError(f"{path}: an exchange is damaged ({error}).") from None
    if not found:
        raise FormatError(f"{path} holds no finished episode of MemGym/AMemGym-v0.")
    return found


def load_transcripts(path: StrPath) -> dict[str, list[ChatExchange]]:
    """By task. Of several finished episodes on one task, the last is taken."""
    return _load(*stamped(Path(path).expanduser()))


def check_transcript(exchanges: list[ChatExchange], user: User, path: StrPath) -> None:
    said = {(exchange.period, exchange.user) for exchange in exchanges}
    openers = {
        (n, each.opener) for n, period in enumerate(user.periods) for each in period.sessions
    }
    if not openers <= said or any(each.period >= len(user.periods) for each in exchanges):
        raise FormatError(
            f"The transcript of {user.id} in {path} is not of this user's conversations. Give the "
            "tasks= or the generator's arguments that it was recorded with."
        )
