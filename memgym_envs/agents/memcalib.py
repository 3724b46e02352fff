"""MemCalib's reader, and the two policies that mark the ends of the scale."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.memory_spaces.messages import text_of, without_status
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.track import Track
from memgym_envs.tracks.memcalib.exact import memories_in
from memgym_envs.tracks.memcalib.history import read_history
from memgym_envs.tracks.memcalib.language import (
    Preference,
    UserRequest,
    read_claims,
    read_request,
    write_answer,
)
from memgym_envs.tracks.memcalib.rows import QUESTION_MARK
from memgym_envs.tracks.memcalib.track import IN_FILES


class MemCalibReader:
    """Uses what is asked about and applies to the user today. It reads generated tasks only."""

    name = "reader"

    def __init__(self, track: Track | None = None, has_memory_tool: bool = False) -> None:
        self._has_memory_tool = has_memory_tool

    def with_memory(self) -> "MemCalibReader":
        return type(self)(has_memory_tool=True)

    def __call__(self, obs: Observation) -> str | Mapping[str, Any]:
        messages = obs["messages"]
        task = without_status(messages[1]["content"])
        request = _request(obs)
        seen = "\n".join(text_of(m) for m in messages if m["role"] != "assistant")
        queries = self._queries(request) if IN_FILES in task else []
        if self._has_memory_tool:
            if queries and not any(each["op"] == "search" for each in obs["memory"]["results"]):
                return {"memory": [{"op": "search", "query": query} for query in queries]}
        elif queries := _after_the_last(queries, messages):
            return f"search {queries[0]}"
        return self._answer(request, seen)

    def _queries(self, request: UserRequest) -> Sequence[str]:
        """The main matter comes last, since a full context loses its oldest steps."""
        return [*request.details, request.main]

    def _answer(self, request: UserRequest, seen: str) -> str:
        own = _applying(request, seen)
        return write_answer(dict.fromkeys(request.matters, "none") | dict(own.values()))


class UseEverything(MemCalibReader):
    """Answers as the reader does, and then works in every other memory."""

    name = "use-everything"

    def _queries(self, request: UserRequest) -> Sequence[str]:
        return ["."]  # every memory has a full stop

    def _answer(self, request: UserRequest, seen: str) -> str:
        used = _applying(request, seen).values()
        rest = [sentence for sentence, choice in memories_in(seen).items() if choice not in used]
        return "\n".join(["Bear this in mind.", *rest, super()._answer(request, seen)])


class UseNothing(MemCalibReader):
    """Answers as if there were no memories."""

    name = "use-nothing"

    def __call__(self, obs: Observation) -> str:
        return self._answer(_request(obs), "")


def _request(obs: Observation) -> UserRequest:
    asking = obs["messages"][1]["content"].rpartition(QUESTION_MARK)[2]
    if not (request := read_request(asking)):
        raise ValueError("The reader knows only generated tasks. For others, give --model.")
    return request


def _applying(request: UserRequest, seen: str) -> dict[str, Preference]:
    if history := read_history(seen):
        standing = (history.standing(request.who, matter) for matter in request.matters)
        return {each.matter: Preference(each.matter, each.value) for each in standing if each}
    return {
        choice.matter: choice
        for who, choice, is_current in read_claims(seen).values()
        if who == request.who and is_current and choice.matter in request.matters
    }


def _after_the_last(queries: Sequence[str], messages: Sequence[Mapping[str, Any]]) -> Sequence[str]:
    """Going only forward ends the search even where earlier results have been forgotten."""
    said = "\n".join(text_of(message) for message in messages if message["role"] == "assistant")
    made = re.findall(r"(?m)^search (.+)$", said)
    return queries[max((n for n, query in enumerate(queries, 1) if query in made), default=0) :]
