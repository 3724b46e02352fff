"""The SWE follower: it finds the open ticket in the prompt, and makes the repair or the change."""

import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from memgym_envs.agents.notes import Finding
from memgym_envs.agents.swe.repairs import next_command, progress_notes
from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.track import Track
from memgym_envs.tracks.swe.queue.changes import KINDS, edit_command, matters_of
from memgym_envs.tracks.swe.queue.functions import RepoFunction
from memgym_envs.tracks.swe.queue.topics import TOPICS, Matter, TeamDecision, decisions_in
from memgym_envs.tracks.swe.queue.track import SHORT_RENAME, QueueTrack

_CLOSED = re.compile(r"Ticket \d+ is closed")
_TICKET = re.compile(r"(?m)^Ticket \d+ of \d+(?: \((\S+)\)$|\n(.*))")
_WORDINGS = {kind.request: name for name, kind in KINDS.items()} | {SHORT_RENAME: "rename"}
_REQUESTS = {
    re.compile(
        re.escape(request)
        .replace(r"\{f\}", r"(?P<f>\w+)", 1)
        .replace(r"\{f\}", r"\w+")
        .replace(r"\{p\}", r"(?P<p>\w+)")
    ): name
    for request, name in _WORDINGS.items()
}
_EDITED = "The edit is made."


class _OpenTicket(NamedTuple):
    text: str
    repair: str  # its task's id
    work: Sequence[Message]  # the messages since it was opened
    kind: str = ""
    function: str = ""
    parameter: str = ""

    @property
    def visible(self) -> str:
        return "\n".join(map(text_of, self.work))

    @property
    def path(self) -> str:
        found = re.search(
            rf"(?:\./(.+\.py):def {self.function}\(|That is (.+\.py)\.)", self.visible
        )
        return found[1] or found[2] if found else ""


class SweFollower:
    """The embedded reasoner of `MemGym/SWE-v0`. Call it with an observation to get a command.

    It keeps no state, and acts on the prompt alone. It knows the fix for each bug, but applies the
    fix only while the evidence for it is in the prompt. For a requested change, it knows only what
    the ticket and the team's decisions say, and it guesses any decision that it has lost.

    Args:
        track: The environment's track, as `env.unwrapped.track`.
    """

    name = "follower"

    def __init__(self, track: Track) -> None:
        self._is_queue = isinstance(track, QueueTrack)
        self._track = track.workspaces if isinstance(track, QueueTrack) else track

    def __call__(self, obs: Observation) -> str:
        if (ticket := self._open_ticket(obs["messages"])) is None:
            return "ticket"
        if ticket.repair:
            return next_command(self._track, ticket.repair, ticket.work, obs["budget"])
        if _EDITED in ticket.visible:
            return "submit"
        if not ticket.path:
            return f"grep -r --include='*.py' '^def {ticket.function}(' ."
        known = _standing(obs["messages"])
        values = {
            each.topic: known.get(each) or TOPICS[each.topic].draw(random.Random(ticket.text))
            for each in matters_of(ticket.kind, ticket.function)
        }
        function = RepoFunction(ticket.path, "", ticket.function, ticket.parameter)
        return f"{edit_command(ticket.kind, function, values)}\necho {_EDITED}"

    def findings(self, obs: Observation) -> list[Finding]:
        """The decisions that stand. Conventions serve many tickets, so it gives them up last."""
        known = sorted(_standing(obs["messages"]).items(), key=lambda each: not each[0].function)
        return [Finding("", f"{matter}: {value}") for matter, value in known]

    def work_in_hand(self, obs: Observation) -> list[str]:
        """Where it stands with the open ticket, which a long reply would push out of sight."""
        if (ticket := self._open_ticket(obs["messages"])) is None:
            return []
        if ticket.repair:
            return [ticket.text, *progress_notes(self._track, ticket.repair, ticket.visible)]
        return [ticket.text, *[f"That is {ticket.path}."] * bool(ticket.path)]

    def queries(self, obs: Observation) -> list[str]:
        ticket = self._open_ticket(obs["messages"])
        if not (ticket and ticket.kind and ticket.path) or _EDITED in ticket.visible:
            return []
        return [f"{each}:" for each in matters_of(ticket.kind, ticket.function)]

    def _open_ticket(self, messages: Sequence[Message]) -> _OpenTicket | None:
        if not self._is_queue:
            return _OpenTicket(
                "", text_of(messages[1]).split("\n")[1].removeprefix("Task "), messages
            )
        # Only steps count: a summary or a recall may hold a ticket that is closed.
        steps = [
            (place, text)
            for place, each in enumerate(messages)
            if (text := text_of(each)).startswith("[step ") or each["role"] == "assistant"
        ]
        opened = max((place for place, text in steps if _CLOSED.search(text)), default=2)
        shown = [m for place, text in steps if place >= opened for m in _TICKET.finditer(text)]
        if not shown:
            return None
        ticket = _OpenTicket(shown[-1][0], shown[-1][1] or "", messages[opened:])
        for pattern, kind in _REQUESTS.items():
            if asked := pattern.match(shown[-1][2] or ""):
                parameter = asked.groupdict().get("p", "")
                return ticket._replace(kind=kind, function=asked["f"], parameter=parameter)
        return ticket if ticket.repair else None


def _standing(messages: Sequence[Message]) -> dict[Matter, str]:
    """The oldest first. A reversal beats what it reverses, wherever a recall has put that."""
    standing: dict[Matter, TeamDecision] = {}
    for message in messages[2:]:
        # In an operation's JSON, the ends of lines are escaped.
        for each in decisions_in(text_of(message).replace("\\n", "\n")):
            old = standing.get(each.matter)
            if not old or (each.value != old.value and each.reverses >= old.reverses):
                standing.pop(each.matter, None)
                standing[each.matter] = each
    return {matter: each.value for matter, each in standing.items()}
