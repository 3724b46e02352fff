"""A recorded episode from any source as steps, and its prompts under any strategy."""

import functools
import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from memgym_envs.env import default_reserve
from memgym_envs.episode import ONE_AT_A_TIME
from memgym_envs.harness.logs.history import (
    AgentHistory,
    CopiedStart,
    LoggedCompaction,
    LoggedEpisode,
)
from memgym_envs.harness.logs.message_formats import HIDDEN_SUMMARY, chat_messages, said
from memgym_envs.harness.logs.reader import log_files, raise_problem, read_logs, stored_format
from memgym_envs.memory_spaces.actions import calls_in, step_messages, text_tool
from memgym_envs.memory_spaces.events import file_message
from memgym_envs.memory_spaces.memory import NEWEST_STEP_TOKENS
from memgym_envs.memory_spaces.message_memory import split_steps
from memgym_envs.memory_spaces.messages import Message, step_mark, text_of, without_status
from memgym_envs.memory_spaces.model import Tools
from memgym_envs.memory_spaces.off_record import OffRecordMemory
from memgym_envs.memory_spaces.operations import Result
from memgym_envs.memory_spaces.protocols import SUMMARY_FIELDS, Strategy
from memgym_envs.memory_spaces.tokens import Count, message_tokens
from memgym_envs.registry import ENTRIES
from memgym_envs.utils.imports import resolve
from memgym_envs.utils.json_files import FormatError, StrPath
from memgym_envs.wrappers.recording.trajectory import FORMAT, Trajectory, read_trajectories

DEFAULT_BUDGET = 4000
_MEMORY_BUDGET = 2000
_CLOCK = re.compile(r"\b\d\d?:\d\d(:\d\d(\.\d+)?)?")


class ReplayEvent(NamedTuple):
    """An event, as replay knows it."""

    kind: str
    cause: str
    before: list[Message]  # memory files included
    after: list[Message]
    lost: list[Message]
    trigger: str = ""  # as a log names it
    logged_tokens: int = 0  # before it, by the agent's own count

    @property
    def can_be_judged(self) -> bool:
        """Not where a log lacks the summary, or what came before it."""
        return bool(self.before) and not hides_summary(self.after)


class Frame(NamedTuple):
    """The prompt after a step. Step 0 has the first one."""

    step: int
    messages: list[Message]
    tokens: int
    losses: list[ReplayEvent]
    results: Sequence[Result] = ()  # of the strategy's operations
    files: Mapping[str, str] = {}  # left empty by `as_recorded`
    added: Sequence[Message] | None = None  # where it is known that the prompt only grew by these


def hides_summary(prompt: Sequence[Message]) -> bool:
    return any(HIDDEN_SUMMARY in each["content"] for each in prompt)


@dataclass(frozen=True)
class RecordedEpisode:
    file: str
    task: str
    source: str  # an environment's id, or a log's format
    steps: list[list[Message]]  # the opening, and then each step whole
    tools: Tools = ()
    sent: Sequence[list[Message]] = ()  # each prompt, where a log has them
    recording: Trajectory | None = None
    history: AgentHistory | None = None  # where a log has each change to the context

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.recording.header.get("settings", {}) if self.recording else {}

    @property
    def copied(self) -> CopiedStart:
        """That is played, since the rest follows from it, but no figure counts it."""
        return self.history.copied if self.history else CopiedStart()

    @property
    def memory_budget(self) -> int:
        return int(self.settings.get("memory_budget", _MEMORY_BUDGET))

    @functools.cached_property
    def talk_tool(self) -> str | None:
        """That of the track which it was played on, if that is registered."""
        track = resolve(gym.spec(self.source).kwargs["track"]) if self.source in ENTRIES else None
        return getattr(track, "talk_tool", None)

    def _tool_tokens(self, count: Count) -> int:
        are_sent = self.tools and not self.settings.get("tools_in_prompt")
        return count(json.dumps(self.tools)) if are_sent else 0

    @functools.cached_property
    def _crossings(self) -> dict[int, Any]:
        """The steps that put or answered a question off the record, and how the next is put."""
        records = enumerate(self.recording.steps if self.recording else (), 1)
        return {step: record["off_record"] for step, record in records if "off_record" in record}

    @functools.cached_property
    def _off_record(self) -> set[int]:
        spans = itertools.pairwise([*self._crossings, len(self.steps)])
        return {step for a, b in spans if self._crossings[a] for step in range(a, b)}

    def is_off_record(self, step: int) -> bool:
        return step in self._off_record

    def task_commands(self, step: int) -> list[str]:
        """What a recording's policy sent to the world at this step."""
        assert self.recording
        records = self.recording.steps[step - 1 : step] if step else []
        calls = (call for each in records for call in calls_in(each["action"]))
        return [str(call["task"]) for call in calls if "task" in call]

    def actions_run(self, step: int) -> int:
        sent = len(self.task_commands(step))
        if sent < 2 or step in self._crossings:
            return min(sent, 1)
        answers = (each["content"] for each in self.steps[step] if each["role"] != "assistant")
        return max(sent - sum(each.count(ONE_AT_A_TIME) for each in answers), 1)

    def sent_at(self, step: int) -> Message:
        """A recording's reply as the policy sent it, which the context may show otherwise."""
        assert self.recording
        action = self.recording.steps[step - 1]["action"]
        calls = calls_in(action)
        label = text_tool([each for each in self.tools if each["function"]["name"] != "memory"])[0]
        return step_messages(step, action["reply"], calls, [""] * len(calls), label)[0]

    def action_after(self, step: int) -> Message | None:
        if self.recording and step + 1 in self._crossings and self.is_off_record(step):
            return self.sent_at(step + 1)  # it left no message
        following = self.steps[step + 1] if step + 1 < len(self.steps) else []
        return following[0] if following and following[0]["role"] == "assistant" else None

    def prompts(self) -> Iterator[tuple[list[Message], list[Message]]]:
        """The context and the memory files that the agent really had after each step."""
        if self.recording:
            as_message = functools.cache(file_message)
            for moment in self.recording.shared_moments():
                yield moment.messages[:], [as_message(*file) for file in moment.files.items()]
            return
        prompt: list[Message] = []
        known = self.history.prompts if self.history else dict(enumerate(self.sent))
        for number, step in enumerate(self.steps):
            yield (prompt := known[number] if number in known else prompt + step), []

    def as_recorded(self, count: Count) -> Iterator[Frame]:
        return self._compared(count) if self.recording or self.sent else self._as_logged(count)

    def _as_logged(self, count: Count) -> Iterator[Frame]:
        history, tokens = self.history or AgentHistory(), self._tool_tokens(count)
        for number, (prompt, _) in enumerate(self.prompts()):
            added = None if number in history.prompts else self.steps[number]
            tokens = self._tool_tokens(count) if added is None else tokens
            tokens += sum(message_tokens(m, count) for m in (prompt if added is None else added))
            losses = list(map(_as_event, history.compactions.get(number, ())))
            yield Frame(number, prompt, tokens, losses, added=added)

    def _compared(self, count: Count) -> Iterator[Frame]:
        """Events are found by comparing each prompt with the one before."""
        tokens = self._tool_tokens(count)
        earlier: list[Message] = []
        files: list[Message] = []
        for number, (prompt, files_now) in enumerate(self.prompts()):
            if self.is_off_record(number):
                size = sum(message_tokens(each, count) for each in prompt)
                yield Frame(number, prompt, self._tool_tokens(count) + size, [])
                continue
            gone, new = _without(earlier, prompt), _without(prompt, earlier)
            tokens += sum(message_tokens(each, count) for each in new)
            tokens -= sum(message_tokens(each, count) for each in gone)
            # A message whose text lives on inside a new one is not lost, nor is a clock's time.
            written = _undated("\n".join(map(text_of, new + _without(files_now, files))))
            at_risk = gone + _without(self.steps[number], new) + _without(files, files_now)
            lost = [each for each in at_risk if _undated(text_of(each)) not in written]
            before, after = earlier + self.steps[number] + files, prompt + files_now
            losses = [ReplayEvent("recorded", "agent", before, after, lost)] if lost else []
            yield Frame(number, prompt, tokens, losses)
            earlier, files = prompt, files_now

    @property
    def _opening(self) -> list[Message]:
        return self.steps[0] or [said("user", "")]  # a resumed log may start with a reply

    def least_budget(self, count: Count) -> int:
        """Below this, no strategy can start."""
        opening = sum(message_tokens(each, count) for each in self._opening)
        return self._tool_tokens(count) + opening + NEWEST_STEP_TOKENS

    def under(self, strategy: Strategy, budget: int, count: Count) -> Iterator[Frame]:
        """One of our own recordings gets just the prompts that its environment would have made."""
        memory = self._memory(strategy, budget, count)
        memory.start(self._opening, self._tool_tokens(count))
        for number, step in enumerate(self.steps):
            if number:
                memory.begin_step()
            if number in self._crossings:
                memory.cross(self._crossings[number])
            if number and step:
                memory.end_step(step)
            if memory.failure:
                raise memory.failure
            losses = []
            for change in memory.changes:
                event, (before, after) = change.event, change.pair()
                lost = [before[index] for index in event["forgotten"]]
                losses.append(ReplayEvent(event["kind"], event["cause"], before, after, lost))
            files = {path: file.text for path, file in memory.files.items()}
            results = memory.strategy_results
            yield Frame(number, memory.context.messages, memory.used, losses, results, files)

    def _memory(self, strategy: Strategy, budget: int, count: Count) -> OffRecordMemory:
        if not (self.recording and (settings := self.settings)):
            return OffRecordMemory(
                budget, _MEMORY_BUDGET, 0, count, shows_status=False, strategy=strategy
            )
        was_default = settings["reserve"] == default_reserve(settings["budget"])
        reserve = default_reserve(budget) if was_default else settings["reserve"]
        fields = self.recording.header.get("summary_fields", SUMMARY_FIELDS)
        return OffRecordMemory(
            budget, settings["memory_budget"], reserve, count, strategy=strategy, fields=fields
        )


def _as_event(compaction: LoggedCompaction) -> ReplayEvent:
    before, after, trigger, tokens = compaction
    kept = set(map(text_of, after))
    lost = [each for each in before if text_of(each) not in kept]
    return ReplayEvent("recorded", "agent", before, after, lost, trigger, tokens)


def _without(messages: Sequence[Message], others: Sequence[Message]) -> list[Message]:
    """By identity, and with repeats counted."""
    if messages[: len(others)] == others or others[: len(messages)] == messages:
        return list(messages[len(others) :])
    left = Counter(map(id, others))
    rest = []
    for message in reversed(messages):
        left[id(message)] -= 1
        rest += [message] if left[id(message)] < 0 else []
    return rest[::-1]


def _undated(text: str) -> str:
    return _CLOCK.sub("", text)


def _recorded_steps(recording: Trajectory) -> list[list[Message]]:
    def bare(messages: Sequence[Message]) -> list[Message]:
        return [each | {"content": without_status(each["content"])} for each in messages]

    steps = [bare([message for _, message in recording.header["added"]])]
    for record in recording.steps:
        mark = f"{step_mark(record['step'])}\n"
        added = (message for _, message in record["added"])
        own = [m for m in added if m["role"] == "assistant" or m["content"].startswith(mark)]
        steps.append(record.get("whole") or bare(own))
    return steps


def as_recorded_episode(episode: Any, file: str = "") -> RecordedEpisode:
    """From a `Trajectory`, a list of messages, or the path of a file that holds one episode."""
    if isinstance(episode, RecordedEpisode):
        return episode
    if isinstance(episode, Trajectory):
        source, tools = episode.header.get("env") or "recording", episode.header.get("tools", ())
        return RecordedEpisode(
            file, episode.task_id, source, _recorded_steps(episode), tools, (), episode
        )
    if isinstance(episode, LoggedEpisode):
        task, source, messages, tools, told, history = episode
        if history:
            return RecordedEpisode(file, task, source, history.steps, tools, history=history)
        steps, sent = (told.steps, told.prompts) if told else (split_steps(messages), [])
        return RecordedEpisode(file, task, source, steps, tools, sent)
    if isinstance(episode, list):
        return RecordedEpisode(file, "", "chat", split_steps(chat_messages(episode, "The list")))
    if len(found := read_episodes(episode)) != 1:
        raise ValueError(f"{episode} holds {len(found)} episodes. Pass one, from read_episodes.")
    return found[0]


def _recordings_in(file: Path) -> list[RecordedEpisode]:
    recordings = read_trajectories(file)
    try:
        return [as_recorded_episode(each, str(file)) for each in recordings]
    except (LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"{file}: its messages are damaged ({error!r}).") from None


def read_episodes(
    paths: Sequence[StrPath] | StrPath,
    on_problem: Callable[[str], None] | None = None,
) -> list[RecordedEpisode]:
    """Read every episode in MemGym's recordings or in other agents' logs.

    Args:
        paths: One file or folder, or several.
        on_problem: A function that is given a message about each broken file or episode, which is
            then left out. Without one, the first problem raises a `ValueError`.

    Returns:
        The episodes, to pass to `behaviour`, `compute_auto_fork_step` or
        `ObservationReplayRunner.run`.
    """
    report = on_problem or raise_problem

    def guarded(read: Callable[[Any], list[Any]], path: StrPath) -> list[Any]:
        try:
            return read(path)
        except FormatError as error:
            report(str(error))
            return []

    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    kinds = {file: stored_format(file) for path in listed for file in guarded(log_files, path)}
    own = (e for file in kinds if kinds[file] == FORMAT for e in guarded(_recordings_in, file))
    logs = read_logs((file for file in kinds if not kinds[file]), report)
    episodes = [*own, *(as_recorded_episode(episode, str(file)) for file, episode in logs)]
    order = {str(file): number for number, file in enumerate(kinds)}
    return sorted(episodes, key=lambda each: order.get(each.file, len(order)))
