"""LOG and PLAN turns as a memory specialist's examples: finding, cleaning and checking them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from memgym_envs.agents.log_plan import cue_in
from memgym_envs.memory_spaces.actions import Call, written_calls
from memgym_envs.memory_spaces.files import NO_MATCH, File, FileEdit, split_lines
from memgym_envs.memory_spaces.messages import Message, copy_messages, without_attachments
from memgym_envs.memory_spaces.model import Tools
from memgym_envs.memory_spaces.operations import READS, Refused, arguments_of, memory_tool
from memgym_envs.wrappers import Trajectory
from memgym_envs.wrappers.tool_calls import call_ends, text_calls

_DONE = re.compile(r"(?m)^[^\w\n]*DONE[^\w\n]*$")
_AROUND = re.compile(r"(?s)\A\s*(`{4,})[\w-]*\n(.*)\n\1\s*\Z")


class PhaseTurn(NamedTuple):
    phase: str
    prompt: list[Message]
    reply: str
    files: Mapping[str, str]  # before it
    tools: Tools
    score: float  # of its episode

    @property
    def calls(self) -> list[Call]:
        return text_calls(self.reply, self.tools)

    def flaws(self, allowed: Sequence[str]) -> set[str]:
        """`invalid` for anything that would not run, and what else a recipe may leave out."""
        files = {path: File(text, len(split_lines(text)), 0) for path, text in self.files.items()}
        edit, found = FileEdit(files, 0, lambda _: 0), set[str]()
        for call in self.calls:
            operation, before = call.get("memory", {}), edit.files
            name = operation.get("op", "")
            if name not in allowed or (self.phase != "LOG" and name not in READS):
                return {"invalid"}
            try:
                result = getattr(edit, name)(**arguments_of(operation))
            except Refused:
                return {"invalid"}
            held = {line for file in before.values() for line in split_lines(file.text)}
            lines = split_lines(operation.get("text", "")) if name == "append" else []
            if name not in READS and (edit.files == before or held.intersection(lines)):
                found.add("redundant")
            if result == NO_MATCH:
                found.add("empty_search")
        return found


def cleaned(reply: str, tools: Tools) -> str:
    """The reply's own characters, up to its last operation before any action, or to its DONE."""
    text = _AROUND.sub(r"\2", reply.replace("\r\n", "\n"))
    done, end = _DONE.search(text), 0
    for stop, calls in call_ends(text[: done.end()] if done else text, tools):
        if any("task" in call for call in calls):
            break
        end = stop
    else:
        end = done.end() if done else end
    return reply if (text := text[:end].strip()) == reply else cleaned(text, tools)


def turns_in(episode: Trajectory) -> Iterator[PhaseTurn]:
    """Each that has an operation or DONE, cleaned, after the exact prompt that it answered."""
    tools = [*episode.header["tools"], memory_tool()]
    for moment, step in zip(episode.shared_moments(), episode.steps, strict=False):
        phase, action = cue_in(moment.messages)[0], step["action"]
        if phase not in ("LOG", "PLAN"):
            continue
        calls = action.get("calls", [])
        # The agent leaves out a reply that tried to act, and keeps its operations.
        reply = action["reply"] or written_calls([c for c in calls if "memory" in c], "")
        if reply := cleaned(reply, tools):
            prompt = copy_messages(map(without_attachments, moment.messages))
            yield PhaseTurn(phase, prompt, reply, dict(moment.files), tools, episode.total_reward)


def check_examples(turns: Sequence[PhaseTurn]) -> None:
    """The last word before training: a specialist must never learn to act on the task."""
    if not turns:
        raise ValueError("No turn is left to train on.")
    for turn in turns:
        if any("memory" not in call for call in turn.calls):
            raise ValueError(f"An example holds an action or a broken call: {turn.reply[:200]!r}")
        if not turn.reply or cleaned(turn.reply, turn.tools) != turn.reply:
            raise ValueError(f"An example does not end with an operation: {turn.reply[:200]!r}")
