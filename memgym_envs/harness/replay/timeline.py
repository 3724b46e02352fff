"""An episode as the viewer shows it: each step's change to the prompt, and what each event lost."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from memgym_envs import rm
from memgym_envs.harness.replay.compactions import Aftermath
from memgym_envs.harness.replay.diagnosis import without_line_numbers
from memgym_envs.harness.replay.evidence import EvidenceUse, Need, holds
from memgym_envs.harness.replay.recorded_episodes import Frame, RecordedEpisode, ReplayEvent
from memgym_envs.memory_spaces.events import with_files
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.messages import Message, text_of, tokens_shown
from memgym_envs.memory_spaces.tokens import message_tokens
from memgym_envs.rm.protocol import explained
from memgym_envs.rm.rows import Pair
from memgym_envs.utils.text_diff import changed_lines
from memgym_envs.wrappers.recording.trajectory import StepState, Trajectory, text_changes

FORMAT, VERSION = "memgym-stories", 2
MOST_SCORED = 2000  # steps of one recording whose events had no P(SAFE)
_SHOWN = ("kind", "cause", "tokens_before", "tokens_after", "p_safe", "summary", "explanation")
_SUMMARISING = ("condense", "recorded")

Timeline = dict[str, Any]  # docs/formats.md lists the keys


def _units(text: str) -> int:
    """A length as JavaScript counts it."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value or value == 0}


def _rewards(record: Mapping[str, Any]) -> dict[str, Any]:
    info = record.get("info", {})
    shaping = {"shaped": info.get("memrm_reward"), "reasons": info.get("memrm_reasons")}
    return {"reward": info.get("task_reward", record.get("reward")), **shaping}


def _judged(scorer: rm.Scorer, pair: Pair, kinds: Container[Any]) -> dict[str, Any]:
    """A summary gets the scorer's reasons beside its score."""
    if why := "condense" in kinds and explained(scorer, pair):
        return {"p_safe": why.p_safe, "explanation": why.as_dict()}
    return {"p_safe": float(scorer.score([pair])[0])}


class _Builder:
    def __init__(self, recorded: RecordedEpisode, is_as_played: bool = False) -> None:
        self._recorded, self._is_as_played = recorded, is_as_played
        self._evidence = EvidenceUse(recorded)
        self._ids: dict[tuple[str, str], int] = {}
        self._prompt: list[Message] = []
        self._files: Mapping[str, str] = {}
        self._erased: list[tuple[int, str]] = []  # the lines that steps took out of files
        self.steps: list[dict[str, Any]] = []
        self.needs: list[dict[str, Any]] = []

    def _id(self, message: Message) -> int:
        return self._ids.setdefault((str(message["role"]), text_of(message)), len(self._ids))

    def pair(self, step: Sequence[Message], moment: StepState) -> Pair:
        return with_files([*self._prompt, *step], moment.messages, self._files, moment.files)

    def add(self, frame: Frame, events: Sequence[Mapping[str, Any]], **more: Any) -> None:
        old, new = self._prompt, frame.messages
        start = len(old)
        if new[:start] != old:
            start = sum(1 for _ in itertools.takewhile(bool, map(dict.__eq__, old, new)))
        entry = {"keep": start, "add": list(map(self._id, new[start:])), "tokens": frame.tokens}
        changes = text_changes(self._files, frame.files)
        for path, change in changes.items():
            was = self._files.get(path, "")
            head, middle, tail = change or (0, "", 0)
            if head + tail < len(was):
                self._erased.append((frame.step, changed_lines(was, frame.files.get(path, ""))[0]))
            ends = _units(was[:head]), middle, _units(was[len(was) - tail :])
            changes[path] = change and list(ends)
        if events:
            entry["events"] = [_given(**{k: each.get(k) for k in _SHOWN}) for each in events]
            entry["own"] = list(map(self._id, self._recorded.steps[frame.step]))
        self.steps.append(entry | {k: v for k, v in {"files": changes, **more}.items() if v})
        self._prompt, self._files = new[:], dict(frame.files)
        self.needs += map(self._described, self._evidence.see(frame))

    def _described(self, need: Need) -> dict[str, Any]:
        fate = "missed" if need.back_at is None else "back"
        if need.back_at is None and (need.is_open or (self._is_as_played and not need.is_miss)):
            fate = "open" if need.is_open else "harmless"
        entry: dict[str, Any] = {"text": need.text, "words": need.words, "fate": fate}
        entry["needed_for"] = need.needed_for
        entry |= _given(**{k: getattr(need, k) for k in ("lost_at", "back_at", "used_at")})
        if isinstance(need.wanted, Fact):
            entry["id"] = need.wanted.id
        if need.back_at is not None:
            return entry
        if self._recorded.is_off_record(need.lost_at):
            entry["by_question"] = True
        if files := [path for path, text in self._files.items() if holds(text, need.wanted)]:
            return entry | {"file": files[0]}
        later = itertools.takewhile(lambda each: each[0] > need.lost_at, reversed(self._erased))
        erased = next((step for step, text in later if holds(text, need.wanted)), None)
        return entry | _given(erased_at=erased)

    def add_aftermath(self, step: int, event: Mapping[str, Any]) -> None:
        """What the report lists for an agent's own compaction, which looks at more than values."""
        for each in event["needed"]:
            need = {"text": each["text"], "words": [each["text"]], "lost_at": step}
            need |= _given(used_at=each["used_at"], back_at=each["back_at"])
            fate = "missed" if event["p_safe"] is not None else "hidden"
            need["fate"] = "back" if "back_at" in need else fate
            key = each["text"], each["used_at"]
            fates = {n["fate"] for n in self.needs if (n["text"], n["used_at"]) == key}
            if fates.isdisjoint((need["fate"], "missed")):
                self.needs.append(need)

    def timeline(self, first: int, **about: Any) -> Timeline:
        entry = {"env": self._recorded.source, "task": self._recorded.task, "first": first, **about}
        entry |= {"has_facts": self._evidence.has_facts, "uses": self._evidence.used}
        entry["needs"] = self.needs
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


def _event(scorer: rm.Scorer, loss: ReplayEvent, verdict: Mapping[str, Any]) -> dict[str, Any]:
    event = {**verdict, "kind": loss.kind, "cause": loss.cause}
    if loss.kind in _SUMMARISING:
        old = set(map(text_of, loss.before))
        event["summary"] = "\n\n".join(text for text in map(text_of, loss.after) if text not in old)
    if not verdict or (event.get("summary") and "explanation" not in verdict):
        event |= judged(scorer, loss, loss.kind in _SUMMARISING)
    return event


def from_frames(
    recorded: RecordedEpisode,
    frames: Iterable[Frame],
    scorer: rm.Scorer,
    verdicts: Iterable[Mapping[str, Any]] = (),
    aftermath: Aftermath | None = None,
    **about: Any,
) -> Timeline:
    """`verdicts` are the events as they were already judged, in order."""
    builder, known, compactions = _Builder(recorded), iter(verdicts), []
    for frame in frames:
        events = [_event(scorer, loss, next(known, {})) for loss in frame.losses]
        builder.add(frame, events)
        if aftermath:
            aftermath.see(frame, events)
            compactions += [(frame.step, place, event) for place, event in enumerate(events)]
    for step, place, event in compactions:
        builder.add_aftermath(step, event)
        builder.steps[step]["events"][place] |= _given(misquoted=event["misquoted"])
    return builder.timeline(0, **about)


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
        frames, aftermath = recorded.as_recorded(count), Aftermath(recorded, count)
        return from_frames(recorded, frames, scorer, verdicts, aftermath, **about)
    builder, events = _Builder(recorded, is_as_played=True), _events_by_step(recording)
    unscored = [step for step, own in events.items() if "p_safe" not in own[0]]
    to_score = set(unscored[:: len(unscored) // MOST_SCORED + 1])
    records = (recording.header, *recording.steps)
    for place, (moment, record) in enumerate(zip(recording.shared_moments(), records, strict=True)):
        here = events.get(moment.step, [])
        if moment.step in to_score:
            pair = builder.pair(recorded.steps[place], moment)
            judged = _judged(scorer, pair, [each.get("kind") for each in here])
            summary = next((each for each in here if each.get("summary")), None)
            here = [e | (judged if e is summary else {"p_safe": judged["p_safe"]}) for e in here]
        sizes = (message_tokens(each, count) for each in moment.messages)
        tokens = tokens_shown(moment.messages) or sum(sizes)  # an outside agent shows no counter
        frame = Frame(place, moment.messages, tokens, [], (), moment.files)
        did = "\n".join(recorded.task_commands(place))
        builder.add(frame, here, picture=record.get("picture"), did=did, **_rewards(record))
    ended = {"budget": recorded.settings.get("budget"), "end_reason": recording.end_reason}
    scorers = (step["info"].get("memrm_scorer") for step in recording.steps)
    ended |= {"score": recording.task_reward, "shaped_by": next(filter(None, scorers), None)}
    return builder.timeline(recording.header["step"], **ended | about)
