"""An episode as the viewer shows it: each step's change to the prompt, and what each event lost."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from memgym_envs import rm
from memgym_envs.harness.replay.diagnosis import commands_in, values_in, without_line_numbers
from memgym_envs.harness.replay.recorded_episodes import Frame, RecordedEpisode, ReplayEvent
from memgym_envs.memory_spaces.events import with_files
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.messages import Message, text_of, tokens_shown
from memgym_envs.memory_spaces.tokens import message_tokens
from memgym_envs.rm.protocol import explained
from memgym_envs.rm.rows import Pair
from memgym_envs.wrappers.recording.trajectory import StepState, Trajectory, text_changes

FORMAT, VERSION = "memgym-stories", 1
MOST_SCORED = 2000  # steps of one recording whose events had no P(SAFE)
_SHOWN = ("kind", "cause", "tokens_before", "tokens_after", "p_safe")

Timeline = dict[str, Any]  # docs/formats.md lists the keys


class _Needs:
    """The texts that are wanted later: the track's facts, or else the values that actions use."""

    def __init__(self, recorded: RecordedEpisode) -> None:
        self._facts: dict[Fact, int] = {}
        for moment in recorded.recording.shared_moments() if recorded.recording else ():
            self._facts |= {fact.timeless: moment.step for fact in moment.facts}
        self._values: dict[str, int] = {}
        first = recorded.recording.header["step"] if recorded.recording else 0
        for step in range(len(recorded.steps)) if not self._facts else ():
            if action := recorded.action_after(step):
                self._values |= dict.fromkeys(values_in(commands_in(action)), first + step)

    def lost(self, step: int, gone: str, shown: str) -> dict[str, Fact]:
        """Each by the words in which the step showed it."""
        facts = (each for each, until in self._facts.items() if until >= step)
        values = (v for v in values_in(gone) if self._values.get(v, -1) >= step)
        return {
            fact.wording_in(gone): fact
            for fact in facts
            if fact.visible_in(gone) and not fact.visible_in(shown)
        } | {value: Fact("", (value,), "") for value in values if value not in shown}


def _units(text: str) -> int:
    """A length as JavaScript counts it."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def _shown(event: Mapping[str, Any]) -> dict[str, Any]:
    why = {"explanation": event["explanation"]} if event.get("explanation") else {}
    return {name: event.get(name) for name in _SHOWN} | why


def _judged(scorer: rm.Scorer, pair: Pair, kinds: Container[Any]) -> dict[str, Any]:
    """A summary gets the scorer's reasons beside its score."""
    if why := "condense" in kinds and explained(scorer, pair):
        return {"p_safe": why.p_safe, "explanation": why.as_dict()}
    return {"p_safe": float(scorer.score([pair])[0])}


class _Builder:
    def __init__(self, recorded: RecordedEpisode) -> None:
        self._needs = _Needs(recorded)
        self._ids: dict[tuple[str, str], int] = {}
        self._prompt: list[Message] = []
        self._files: Mapping[str, str] = {}
        self.steps: list[dict[str, Any]] = []

    def _id(self, message: Message) -> int:
        return self._ids.setdefault((str(message["role"]), text_of(message)), len(self._ids))

    def pair(self, step: Sequence[Message], moment: StepState) -> Pair:
        return with_files([*self._prompt, *step], moment.messages, self._files, moment.files)

    def add(
        self, frame: Frame, own: Sequence[Message], events: Sequence[Mapping[str, Any]], **more: Any
    ) -> None:
        """`own` is the step's messages before any cut."""
        old, new = self._prompt, frame.messages
        start = len(old)
        if new[:start] != old:
            start = sum(1 for _ in itertools.takewhile(bool, map(dict.__eq__, old, new)))
        entry = {"keep": start, "add": list(map(self._id, new[start:])), "tokens": frame.tokens}
        changes, gone = text_changes(self._files, frame.files), list[str]()
        for path, change in changes.items():
            was = self._files.get(path, "")
            head, middle, tail = change or (0, "", 0)
            gone.append(was[head : len(was) - tail])
            ends = _units(was[:head]), middle, _units(was[len(was) - tail :])
            changes[path] = change and list(ends)
        if events:
            kept = set(map(id, new))
            gone += (text_of(each) for each in (*old[start:], *own) if id(each) not in kept)
            lost = self._needs.lost(frame.step, "\n".join(gone), "\n".join(map(text_of, new)))
            filed = [
                t for t, fact in lost.items() if any(map(fact.visible_in, frame.files.values()))
            ]
            entry |= {"events": list(map(_shown, events))}
            entry |= {"own": list(map(self._id, own)), "needed": list(lost), "filed": filed}
        self.steps.append(entry | {k: v for k, v in {"files": changes, **more}.items() if v})
        self._prompt, self._files = new[:], dict(frame.files)

    def timeline(self, recorded: RecordedEpisode, first: int, **about: Any) -> Timeline:
        entry = {"env": recorded.source, "task": recorded.task, "first": first, **about}
        return entry | {"texts": list(self._ids), "steps": self.steps}


def judged(scorer: rm.Scorer, loss: ReplayEvent, with_reasons: bool) -> dict[str, Any]:
    if not loss.can_be_judged:
        return {"p_safe": None}
    pair = loss.before, loss.after
    if loss.cause == "agent":  # a scorer would take each line's number for a lost value
        before, after = (
            [each | {"content": without_line_numbers(each["content"])} for each in side]
            for side in pair
        )
        pair = before, after
    return _judged(scorer, pair, ["condense"] * with_reasons)


def from_frames(
    recorded: RecordedEpisode,
    frames: Iterable[Frame],
    scorer: rm.Scorer,
    verdicts: Iterable[Mapping[str, Any]] = (),
    **about: Any,
) -> Timeline:
    """`verdicts` are the events as they were already judged, in order."""
    builder, known = _Builder(recorded), iter(verdicts)
    for frame, own in zip(frames, recorded.steps, strict=True):
        events = [
            {"kind": loss.kind, "cause": loss.cause}
            | dict(next(known, {}) or judged(scorer, loss, loss.kind in ("condense", "recorded")))
            for loss in frame.losses
        ]
        builder.add(frame, own, events)
    return builder.timeline(recorded, 0, **about)


def _events_by_step(recording: Trajectory) -> dict[int, list[dict[str, Any]]]:
    found = defaultdict(list)
    for record in recording.steps:
        for event in record["info"].get("condensations", ()):
            found[event["step"]].append(event)
    return found


def build(
    recorded: RecordedEpisode,
    scorer: rm.Scorer,
    count: Callable[[str], int],
    verdicts: Iterable[Mapping[str, Any]] = (),
    **about: Any,
) -> Timeline:
    """As it happened. A recording's events are its own, and a log's are judged here."""
    if not (recording := recorded.recording):
        return from_frames(recorded, recorded.as_recorded(count), scorer, verdicts, **about)
    builder, events = _Builder(recorded), _events_by_step(recording)
    unscored = [step for step, own in events.items() if "p_safe" not in own[0]]
    to_score = set(unscored[:: len(unscored) // MOST_SCORED + 1])
    records = (recording.header, *recording.steps)
    for moment, record, own in zip(
        recording.shared_moments(), records, recorded.steps, strict=True
    ):
        here = events.get(moment.step, [])
        if moment.step in to_score:
            judged = _judged(scorer, builder.pair(own, moment), [e.get("kind") for e in here])
            here = [here[0] | judged, *(e | {"p_safe": judged["p_safe"]} for e in here[1:])]
        sizes = (message_tokens(each, count) for each in moment.messages)
        tokens = tokens_shown(moment.messages) or sum(sizes)  # an outside agent shows no counter
        frame = Frame(moment.step, moment.messages, tokens, [], (), moment.files)
        builder.add(frame, own, here, picture=record.get("picture"))
    ended = {"budget": recorded.settings.get("budget"), "end_reason": recording.end_reason}
    ended["score"] = recording.task_reward
    return builder.timeline(recorded, recording.header["step"], **ended | about)
