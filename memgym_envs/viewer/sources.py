"""What there is to show in a folder or a file."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from memgym_envs.harness.tables import Section, table
from memgym_envs.memory_spaces.strategies.parser import parse_name
from memgym_envs.memory_spaces.tokens import token_counter
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.journal import Progress
from memgym_envs.utils.json_files import FormatError, check_version, read_records

MAX_BYTES = 200 << 20  # of episodes, beyond which a browser is slow to open the page
_HEADING = ("env", "task", "strategy", "group", "score")
_EARLY_COLUMNS = {name: (name, "{}") for name in ("env", "strategy", "episodes", "score", "gain")}


class ReportData(NamedTuple):
    sections: Sequence[Section] = ()
    rows: Sequence[Mapping[str, Any]] = ()
    episodes: Sequence[tuple[Timeline, str]] = ()  # each one's heading, and all of it as JSON
    notes: Sequence[str] = ()


class _Candidate(NamedTuple):
    group: tuple[Any, ...]  # the environment and the task first. Its episodes can be compared
    score: float
    build: Callable[[], Timeline]
    about: Mapping[str, Any] = {}  # what ties it to the results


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


def _timeline(recorded: RecordedEpisode | Path, **about: Any) -> Timeline:
    recorded = read_episodes(recorded)[0] if isinstance(recorded, Path) else recorded
    return timeline.build(recorded, rm.load(), token_counter(), **about)


def _of_bench(folder: Path, results: Mapping[str, Any]) -> Iterator[_Candidate]:
    is_sweep = len(results["settings"].get("budgets", ())) > 1
    for each in results["episodes"]:
        file = folder / "episodes" / each.get("recording", "")
        if file.is_file() and not each.get("again"):
            name = each["strategy"] + f" at {each.get('budget')}" * bool(
                is_sweep and each["budget"]
            )
            group = each["env"], each["task_id"], each["seed"]
            about = (
                {"strategy": name, "budget": None}
                if parse_name(name).is_full
                else {"strategy": name}
            )
            ties = {key: each.get(key) for key in ("budget", "seed", "failures", "misses")}
            ties["name"] = each["strategy"]
            yield _Candidate(group, each["score"], partial(_timeline, file, **about), ties)


def _of_replay(file: Path) -> Iterator[_Candidate]:
    for entry in (
        _stored(file, timeline.FORMAT, timeline.VERSION)["stories"] if file.exists() else ()
    ):
        ties = {"name": entry["strategy"], "number": entry["number"]}
        yield _Candidate((entry["env"], entry["task"], entry["number"]), 0, entry.copy, ties)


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


def _chosen(candidates: Sequence[_Candidate], tasks: int) -> list[tuple[int, _Candidate]]:
    """For each environment, the tasks on which the scores differ most."""
    groups: dict[str, dict[Any, list[_Candidate]]] = defaultdict(lambda: defaultdict(list))
    for each in candidates:
        groups[each.group[0]][each.group].append(each)

    def likeness(group: list[_Candidate]) -> float:
        return min(each.score for each in group) - max(each.score for each in group)

    kept = [
        group for own in groups.values() for group in sorted(own.values(), key=likeness)[:tasks]
    ]
    return [(number, each) for number, group in enumerate(kept) for each in group]


def _sections(results: Mapping[str, Any]) -> list[Section]:
    if results["settings"].get("command") == "replay":
        return replay_report(results)
    if "suite" in results:
        return suite_report(results)
    if "comparisons" in results and all("figures" in row for row in results["rows"]):
        return report_both_ways(results)
    return [table("Results", _EARLY_COLUMNS, results["rows"])]  # as the first releases wrote them


def _gather(path: Path, notes: list[str]) -> tuple[ReportData, list[_Candidate]]:
    files = [path / "results.json", path / "ledger.json"] if path.is_dir() else [path]
    kinds = {stored_format(file): file for file in files if file.is_file()}
    if file := kinds.get("memgym-results"):
        results = _stored(file, "memgym-results")
        is_replay = results["settings"].get("command") == "replay"
        found = (
            _of_replay(file.parent / "stories.json")
            if is_replay
            else _of_bench(file.parent, results)
        )
        return ReportData(_sections(results), results["rows"]), list(found)
    if file := kinds.get(ledger.FORMAT):
        folder = file.parent / "episodes"
        found = _of_recordings(folder, notes) if folder.is_dir() else iter(())
        return ReportData(ledger.report(_stored(file, ledger.FORMAT, ledger.VERSION))), list(found)
    if not (candidates := list(_of_recordings(path, notes))):
        raise FormatError("\n".join(notes[:10]) or f"{path} holds no results, recording or log.")
    return ReportData(), candidates


def gather(path: Path, tasks: int, task: str | None, progress: Progress) -> ReportData:
    notes: list[str] = []
    try:
        shown, candidates = _gather(path, notes)
    except FormatError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise FormatError(f"{path}: its results are damaged ({error!r}).") from None
    if task and not (candidates := [each for each in candidates if each.group[1] == task]):
        raise ValueError(f"{path} has no recorded episode of the task {task!r}.")
    chosen, episodes, size = _chosen(candidates, tasks), list[tuple[Timeline, str]](), 0
    for done, (group, candidate) in enumerate(chosen):
        progress("report", done, len(chosen))
        try:
            text = as_json(entry := candidate.build() | {"group": group})
        except (FormatError, LookupError, TypeError, AttributeError) as error:
            notes.append(f"An episode of {candidate.group[1]} is damaged: {error}")
            continue
        if size + len(text) > MAX_BYTES:
            notes.append(f"Episodes past {MAX_BYTES >> 20} MB were left out.")
            break
        heading = {key: entry.get(key) for key in _HEADING} | dict(candidate.about)
        episodes.append((heading | {"id": f"{group}.{entry['strategy']}"}, text))
        size += len(text)
    if len(episodes) < len(candidates):
        notes.append(
            f"This shows {len(episodes)} of {len(candidates)} episodes. For others, give memgym "
            "view --tasks N or --task ID."
        )
    return shown._replace(episodes=episodes, notes=notes)
