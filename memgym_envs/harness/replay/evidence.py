"""What each action needed, when that left the prompt, and whether it was back in time.

A replay's `lost` and the marks of every report come from here.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from memgym_envs.harness.metrics.demands import Demand, Demands
from memgym_envs.harness.replay.compactions import line_around
from memgym_envs.harness.replay.diagnosis import commands_in, values_in
from memgym_envs.harness.replay.recorded_episodes import Frame, RecordedEpisode, hides_summary
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.wrappers.recording.trajectory import Trajectory

_NEVER = 1 << 62
_LONGEST_COINCIDENCE = 4  # a number this short turns up again without having come back

Wanted = Fact | str  # a declared fact, or a value that an action used


def holds(text: str, wanted: Wanted) -> bool:
    if isinstance(wanted, Fact):
        return wanted.visible_in(text)
    return wanted in text and wanted in values_in(text)


class Need(NamedTuple):
    """Something that left the prompt before an action needed it."""

    wanted: Wanted
    seen_at: int
    lost_at: int
    back_at: int | None  # if it was in sight again by then
    used_at: int | None  # None if the recording stops first
    words: list[str]  # in which messages held it
    needed_for: str
    is_miss: bool  # the action failed when it was recorded
    is_open: bool  # the episode was cut short, so no action came to use it

    @property
    def text(self) -> str:
        wanted = self.wanted
        return wanted if isinstance(wanted, str) else (wanted.evidence or wanted.value)[0]


class _Use(NamedTuple):
    wanted: Wanted
    seen_at: int
    is_miss: bool = True
    is_open: bool = False


@dataclass
class _Stay:
    message: Message  # which keeps its id taken
    text: str
    entered: int
    left: int = _NEVER


class _Stays:
    """When each message was in the prompt."""

    def __init__(self, indexes_values: bool) -> None:
        self._prompt: list[Message] = []
        self._present: dict[int, _Stay] = {}
        self._all: list[_Stay] = []
        self._indexes_values = indexes_values
        self._holders = defaultdict[Wanted, list[_Stay]](list)
        self._searched: dict[Fact, int] = {}

    def see(self, frame: Frame) -> None:
        added, size = frame.added, len(self._prompt)
        if added is None and frame.messages[:size] == self._prompt:
            added = frame.messages[size:]
        if added is None:
            for gone in self._present.keys() - map(id, frame.messages):
                self._present.pop(gone).left = frame.step
            added, self._prompt = frame.messages, []
        self._prompt += added
        for message in (each for each in added if id(each) not in self._present):
            stay = self._present[id(message)] = _Stay(message, text_of(message), frame.step)
            self._all.append(stay)
            for value in values_in(stay.text) if self._indexes_values else ():
                self._holders[value].append(stay)

    def of(self, wanted: Wanted, since: int) -> list[_Stay]:
        """A value is seen anew at each use, so its earlier stays are of no more interest."""
        if isinstance(wanted, str):
            self._holders[wanted] = [each for each in self._holders[wanted] if each.left > since]
            return self._holders[wanted]
        fresh = self._all[self._searched.get(wanted, 0) :]
        self._holders[wanted] += (each for each in fresh if holds(each.text, wanted))
        self._searched[wanted] = len(self._all)
        return self._holders[wanted]


def _spans(stays: Sequence[_Stay]) -> list[tuple[int, int]]:
    """Each unbroken time in sight: its first step, and the first step after it."""
    spans: list[tuple[int, int]] = []
    for stay in stays:
        if spans and stay.entered <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], stay.left)
        else:
            spans.append((stay.entered, stay.left))
    return spans


class EvidenceUse:
    """What each action used from before it, and whether that was in sight.

    That is the facts that the track declared, or else the identifiers, dates and amounts in the
    action's commands. A value that a hidden summary may have held is not counted.
    """

    def __init__(self, recorded: RecordedEpisode) -> None:
        self._episode = recorded
        self._declared = _facts_used(recorded)
        self._stays = _Stays(indexes_values=self._declared is None)
        self._last_held: dict[str, int] = {}
        self._last_used: dict[Wanted, int] = {}
        self._changed = Frame(-1, [], 0, [])  # the latest at which the prompt did not just grow
        self.used = 0
        self.lost: list[dict[str, Any]] = []

    @property
    def has_facts(self) -> bool:
        return self._declared is not None

    def see(self, frame: Frame) -> list[Need]:
        """Returns what the next action needs, of all that has been out of sight."""
        self._changed = frame if frame.added is None else self._changed
        if not self._episode.is_off_record(frame.step):  # what a question pushes out comes back
            self._stays.see(frame)
        needs = []
        for use, is_shown in self._uses(frame):
            if frame.step < self._episode.copied.steps:
                continue
            self.used += not use.is_open
            if need := self._traced(use, is_shown, frame.step):
                needs.append(need)
                if not (is_shown or use.is_open):
                    steps = {k: getattr(need, k) for k in ("seen_at", "lost_at", "used_at")}
                    self.lost.append({"text": need.text, **steps})
        return needs

    def _uses(self, frame: Frame) -> Iterator[tuple[_Use, bool]]:
        if self._declared is not None:
            uses = self._declared.get(frame.step, ())
            prompt = "\n".join(map(text_of, frame.messages)) if uses else ""
            yield from ((use, holds(prompt, use.wanted)) for use in uses)
            return
        for message in self._episode.steps[frame.step]:
            self._last_held |= dict.fromkeys(values_in(text_of(message)), frame.step)
        for value in filter(self._last_held.__contains__, values_in(self._commands(frame.step))):
            texts = map(text_of, reversed(self._changed.messages))
            is_shown = self._last_held[value] > self._changed.step or any(
                holds(text, value) for text in texts
            )
            if is_shown or not hides_summary(self._changed.messages):
                yield _Use(value, self._last_held[value]), is_shown

    def _commands(self, step: int) -> str:
        """Of the next action. To write a value into memory is not to use it."""
        if self._episode.recording:
            return "\n".join(self._episode.task_commands(step + 1))
        return commands_in(action) if (action := self._episode.action_after(step)) else ""

    def _traced(self, use: _Use, is_shown: bool, step: int) -> Need | None:
        key = use.wanted if isinstance(use.wanted, str) else use.wanted.timeless
        since, self._last_used[key] = self._last_used.get(key, -1), step
        stays = self._stays.of(key, since)
        spans, back_at = _spans(stays), None
        left = next((end for start, end in spans if start <= use.seen_at < end), use.seen_at)
        lost_at = min(left, step)
        if is_shown:
            back_at = spans[-1][0] if spans and spans[-1][1] == _NEVER else step
            ends = [end for _, end in spans if end < back_at] or [lost_at]
            lost_at = next((end for end in ends if end > since), ends[-1])
            is_short = isinstance(key, str) and key.isdigit() and len(key) <= _LONGEST_COINCIDENCE
            if not max(lost_at, since) < back_at or is_short or use.is_open:
                return None
        if isinstance(wanted := use.wanted, str):
            words, purpose = [wanted], line_around(wanted, self._commands(step), "…")
        else:
            words, purpose = self._wordings(wanted, stays, use.seen_at), wanted.needed_for
        used_at = step + 1 if step + 1 < len(self._episode.steps) else None
        return Need(wanted, use.seen_at, lost_at, back_at, used_at, words, purpose, *use[2:])

    def _wordings(self, fact: Fact, stays: Sequence[_Stay], seen_at: int) -> list[str]:
        texts = [*map(text_of, self._episode.steps[seen_at]), *(each.text for each in stays)]
        return list(dict.fromkeys(filter(None, map(fact.wording_in, texts))))


def _demands(
    recorded: RecordedEpisode, recording: Trajectory
) -> Iterator[tuple[int, Demand, bool]]:
    """By the step before the action. Also whether the episode stopped short of using them."""
    declared = [moment.facts for moment in recording.shared_moments()]
    if recording.header["step"]:  # a snapshot does not say how many actions came before it
        declared = [[fact._replace(needed_at=None) for fact in facts] for facts in declared]
    demands, last = Demands(declared[0]), len(recording.steps) - 1
    for step, record in enumerate(recording.steps):
        reward = record["info"].get("task_reward", record["reward"])
        failed = recorded.is_off_record(step) and not reward
        demand = demands.step(recorded.actions_run(step + 1), declared[step + 1], failed)
        if step == last and recording.end_reason:
            has_settled = bool(reward) or any("off_record" in each for each in recording.steps)
            if ending := demands.ending(recording.task_reward, has_settled):
                unused = [fact for fact in ending.facts if fact not in demand.facts]
                yield step, Demand(unused, ending.is_miss), not record.get("terminated")
                demand = demand._replace(is_miss=ending.is_miss)
        yield step, demand, False
    if not recording.end_reason:
        yield last + 1, Demand(demands.waiting, False), True


def _facts_used(recorded: RecordedEpisode) -> dict[int, list[_Use]] | None:
    """By step: the facts that the next action needed, of those that had been shown."""
    recording = recorded.recording
    if not recording or not any(each.get("facts") for each in (recording.header, *recording.steps)):
        return None
    texts = ["\n".join(map(text_of, step)) for step in recorded.steps]
    used = defaultdict[int, list[_Use]](list)
    for step, (facts, is_miss), is_open in _demands(recorded, recording):
        for fact in facts:
            seen = (n for n in range(step, -1, -1) if fact.visible_in(texts[n]))
            if (seen_at := next(seen, None)) is not None:
                used[step].append(_Use(fact, seen_at, is_miss, is_open))
    return used
