"""What there is to show in a folder or a file."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs import rm
from memgym_envs.evolution import ledger
from memgym_envs.harness.bench.headline import suite_report
from memgym_envs.harness.bench.off_policy import report_both_ways
from memgym_envs.harness.logs.reader import stored_format
from memgym_envs.harness.replay import timeline
from memgym_envs.harness.replay.recorded_episodes import RecordedEpisode, read_episodes
from memgym_envs.harness.replay.report import replay_report
from memgym_envs.harness.replay.timeline import Timeline
from memgym_envs.harness.sample import explaining, group_of
from memgym_envs.harness.tables import Section, table
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.memory_spaces.strategies.parser import parse_name
from memgym_envs.memory_spaces.tokens import token_counter
from memgym_envs.rm.loading import NO_SCORER
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.journal import Progress
from memgym_envs.utils.json_files import FormatError, check_version, read_records

MAX_BYTES = 200 << 20  # of episodes, beyond which a browser is slow to open the page
_HEADING = ("env", "task", "strategy", "group", "score")
_EARLY_COLUMNS = {name: (name, "{}") for name in ("env", "strategy", "episodes", "score", "gain")}

_Episode = Mapping[str, Any]


class ReportData(NamedTuple):
    sections: Sequence[Section] = ()
    rows: Sequence[Mapping[str, Any]] = ()
    episodes: Sequence[tuple[Timeline, str]] = ()  # each one's heading, and all of it as JSON
    notes: Sequence[str] = ()
    command: str = ""  # that made the results, if there are any
    played: int = 0  # episodes, shown or not
    recorded: int = 0


class _Candidate(NamedTuple):
    group: tuple[Any, ...]  # the environment and the task first. Its episodes can be compared
    score: float
    build: Callable[[], Timeline]
    about: Mapping[str, Any] = {}  # what ties it to the results
    why: Sequence[str] = ()  # it is shown, where that has been decided


def as_json(value: Any) -> str:
    """As a browser reads it, which is without NaN."""
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    except ValueError:
        return as_json(json.loads(json.dumps(value), parse_constant=lambda _: None))


def _stored(file: Path, kind: str, newest: int = 1) -> dict[str, Any]:
    record: dict[str, Any] = next(read_records(file), ("", {}))[1]
    check_version(record, kind, newest, str(file))
    # The first release stored a URL's password with the settings.
    return record | {key: redacted(record[key]) for key in record.keys() & {"settings"}}


def _timeline(recorded: RecordedEpisode | Path, scorer: str = "auto", **about: Any) -> Timeline:
    recorded = read_episodes(recorded)[0] if isinstance(recorded, Path) else recorded
    return timeline.build(recorded, rm.load(scorer), token_counter(), **about)


def _second_runs(
    recorded: Sequence[_Episode], shown: Container[int]
) -> Iterator[tuple[_Episode, list[str]]]:
    """At each environment and budget, the one that differs most from its first run, with that."""
    firsts = {
        (*group_of(e), e.get("budget"), e["strategy"]): e for e in recorded if not e.get("again")
    }
    pairs = defaultdict(list)
    for each in (each for each in recorded if each.get("again")):
        if first := firsts.get((*group_of(each), each["budget"], each["strategy"])):
            pairs[each["env"], each["budget"]].append((first, each))
    for own in pairs.values():
        first, second = max(
            own, key=lambda p: (abs(p[0]["score"] - p[1]["score"]), id(p[0]) in shown)
        )
        yield second, ["again"]
        if id(first) not in shown:
            yield first, ["compare"]


def _of_bench(folder: Path, results: Mapping[str, Any], tasks: int) -> Iterator[_Candidate]:
    def file_of(episode: _Episode) -> Path:
        return Path(folder, "episodes", episode.get("recording", ""))

    recorded = [each for each in results["episodes"] if file_of(each).is_file()]
    places, is_sweep = set(map(id, recorded)), len(results["settings"].get("budgets", ())) > 1
    chosen = explaining(results["episodes"], tasks, lambda e: id(e) in places) if recorded else []
    chosen += _second_runs(recorded, {id(each) for each, _ in chosen}) if chosen else []
    # Any other scorer that a file of results names may be a path or a URL of someone else's.
    scorer = "lite" if results["settings"].get("scorer") in ("lite", NO_SCORER) else "auto"
    reasons = {id(each): why for each, why in chosen}
    ranks = {group: n for n, group in enumerate(dict.fromkeys(group_of(e) for e, _ in chosen))}
    for each in sorted(recorded, key=lambda each: ranks.get(group_of(each), len(ranks))):
        row = each["strategy"] + " again" * bool(each.get("again"))
        name = row + f" at {each.get('budget')}" * bool(is_sweep and each["budget"])
        about = {"strategy": name} | ({"budget": None} if parse_name(name).is_full else {})
        ties = {key: each.get(key) for key in ("budget", "seed", "failures", "misses")}
        ties |= {"name": row, "is_scored": each.get("end_reason") not in INFRASTRUCTURE_ENDINGS}
        ties["is_outside_agent"] = "requests_over_budget" in (each.get("figures") or ())
        build = partial(_timeline, file_of(each), scorer, **about)
        yield _Candidate(group_of(each), each["score"], build, ties, reasons.get(id(each), ()))


def _of_replay(file: Path) -> Iterator[_Candidate]:
    for entry in (
        _stored(file, timeline.FORMAT, timeline.VERSION)["stories"] if file.exists() else ()
    ):
        group = entry["env"], entry["task"], entry["number"]
        ties = {"name": entry["strategy"], "number": entry["number"]}
        yield _Candidate(group, 0, entry.copy, ties, entry.get("why", ()))


def _of_recordings(path: Path, problems: list[str]) -> Iterator[_Candidate]:
    for number, recorded in enumerate(read_episodes(path, problems.append)):
        recording, name = recorded.recording, "recorded"
        if recording and path.is_dir():
            name = (
                Path(recorded.file).relative_to(path).with_suffix("").as_posix().split("/", 1)[-1]
            )
        seed = (
            recording.header.get("world_seed", recording.header.get("seed"))
            if recording
            else number
        )
        score = recording.task_reward if recording else 0
        yield _Candidate(
            (recorded.source, recorded.task, seed),
            score,
            partial(_timeline, recorded, strategy=name),
        )


def _chosen(candidates: Sequence[_Candidate], tasks: int) -> list[_Candidate]:
    """Those with a reason, or else each environment's tasks on which the scores differ most."""
    if tasks and (reasoned := [each for each in candidates if each.why]):
        return reasoned
    groups: dict[str, dict[Any, list[_Candidate]]] = defaultdict(lambda: defaultdict(list))
    for each in candidates:
        groups[each.group[0]][each.group].append(each)

    def likeness(group: list[_Candidate]) -> float:
        return min(each.score for each in group) - max(each.score for each in group)

    kept = [
        group for own in groups.values() for group in sorted(own.values(), key=likeness)[:tasks]
    ]
    return [each for group in kept for each in group]


def _sections(results: Mapping[str, Any]) -> list[Section]:
    if results["settings"].get("command") == "replay":
        return replay_report(results)
    if "suite" in results:
        return suite_report(results)
    if "comparisons" in results and all("figures" in row for row in results["rows"]):
        return report_both_ways(results)
    return [table("Results", _EARLY_COLUMNS, results["rows"])]  # as the first releases wrote them


def _gather(path: Path, tasks: int, notes: list[str]) -> tuple[ReportData, list[_Candidate]]:
    files = [path / "results.json", path / "ledger.json"] if path.is_dir() else [path]
    kinds = {stored_format(file): file for file in files if file.is_file()}
    if file := kinds.get("memgym-results"):
        results = _stored(file, "memgym-results")
        is_replay = results["settings"].get("command") == "replay"
        found = (
            _of_replay(file.parent / "stories.json")
            if is_replay
            else _of_bench(file.parent, results, tasks)
        )
        played = len(results["episodes"])
        about: dict[str, Any] = {"command": "replay" if is_replay else "bench", "played": played}
        return ReportData(_sections(results), results["rows"], **about), list(found)
    if file := kinds.get(ledger.FORMAT):
        folder = file.parent / "episodes"
        found = _of_recordings(folder, notes) if folder.is_dir() else iter(())
        return ReportData(ledger.report(_stored(file, ledger.FORMAT, ledger.VERSION))), list(found)
    if not (candidates := list(_of_recordings(path, notes))):
        raise FormatError("\n".join(notes[:10]) or f"{path} holds no results, recording or log.")
    return ReportData(), candidates


def _landmarks(entry: Timeline) -> dict[str, Any]:
    """The steps to which the Run tab's figures lead, so that it need not read any episode."""
    first = entry["first"]
    steps = list(enumerate(entry["steps"], first))
    missed = [need for need in entry.get("needs", ()) if need["fate"] == "missed"]
    uses = [first + need["used_at"] for need in missed if "used_at" in need]
    judged = [
        {"step": number, "p_safe": event["p_safe"]}
        for number, step in steps
        for event in step.get("events", ())
        if event.get("p_safe") is not None
    ]
    rewarded = [number for number, step in steps if step.get("reward")]
    return {
        "lost": len(missed),
        "first_lack": min(uses, default=None),
        "final_step": rewarded[-1] if rewarded else steps[-1][0],
        "least_safe": min(judged, key=lambda each: each["p_safe"], default=None),
    }


def gather(path: Path, tasks: int, task: str | None, progress: Progress) -> ReportData:
    notes: list[str] = []
    try:
        shown, candidates = _gather(path, tasks, notes)
    except FormatError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise FormatError(f"{path}: its results are damaged ({error!r}).") from None
    shown = shown._replace(played=shown.played or len(candidates), recorded=len(candidates))
    if task and not (candidates := [each for each in candidates if each.group[1] == task]):
        raise ValueError(f"{path} has no recorded episode of the task {task!r}.")
    chosen = candidates if task else _chosen(candidates, tasks)
    episodes, size, groups, ids = list[tuple[Timeline, str]](), 0, dict[Any, int](), Counter[str]()
    for done, candidate in enumerate(chosen):
        group = groups.setdefault(candidate.group, len(groups))
        progress("report", done, len(chosen))
        try:
            entry: Timeline = candidate.build() | {"group": group}
            text, landmarks = as_json(entry), _landmarks(entry)
        except (FormatError, LookupError, TypeError, AttributeError) as error:
            notes.append(f"An episode of {candidate.group[1]} is damaged: {error}")
            continue
        if size + len(text) > MAX_BYTES:
            notes.append(f"Episodes past {MAX_BYTES >> 20} MB were left out.")
            break
        heading = {key: entry.get(key) for key in _HEADING} | dict(candidate.about)
        # It names the episode in an address, so it does not depend on what else is shown.
        ids[name := ".".join(map(str, (*candidate.group[1:], entry["strategy"])))] += 1
        heading |= {"id": name + f".{ids[name]}" * (ids[name] > 1), "why": candidate.why}
        episodes.append((heading | landmarks, text))
        size += len(text)
    return shown._replace(episodes=episodes, notes=notes)
