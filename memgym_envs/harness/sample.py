"""Which of a comparison's episodes explain its result, and keeping only their recordings."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import pvariance
from typing import Any

from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.memory_spaces.strategies.parser import parse_name

_Episode = Mapping[str, Any]
_Group = list[_Episode]  # those of one task and seed
_DIGITS = 9  # scores that differ only by rounding are a tie


def group_of(episode: _Episode) -> tuple[str, str, int]:
    return episode["env"], episode["task_id"], episode["seed"]


def _scored(group: _Group) -> _Group:
    return [each for each in group if each.get("end_reason") not in INFRASTRUCTURE_ENDINGS]


def _is_full(episode: _Episode) -> bool:
    return parse_name(episode["strategy"]).is_full


def _spread(group: _Group) -> tuple[float, ...]:
    """`full` wins nearly everywhere, so it only breaks ties."""
    scored = _scored(group)
    sides = [each for each in scored if not _is_full(each)], scored
    return tuple(round(pvariance([e["score"] for e in side] or [0]), _DIGITS) for side in sides)


def _failures(episode: _Episode, group: _Group) -> list[str]:
    """Without declared facts there are no causes, and only a lower score shows a failure."""
    if shares := episode.get("failures"):
        return [cause for cause, share in shares.items() if share]
    return ["low_score"] * any(each["score"] > episode["score"] for each in _scored(group))


def _baseline(episode: _Episode, group: _Group) -> _Episode | None:
    nones = (each for each in _scored(group) if each["strategy"] == "none")
    return next((e for e in nones if episode.get("budget") in (None, e.get("budget"))), None)


def _changes(episode: _Episode, baseline: _Episode) -> list[str]:
    change = round(episode["score"] - baseline["score"], _DIGITS)
    return ["gain" if change > 0 else "loss"] * bool(change)


def _first_shown(
    group: _Group,
    reasons: Sequence[list[str]],
    shown: set[object],
    is_recorded: Callable[[_Episode], bool],
) -> _Group:
    """Adds to `reasons` what no earlier task has `shown`. Returns the baselines that this needs."""
    baselines = []
    for episode, own in zip(group, reasons, strict=True):
        if not (_scored([episode]) and is_recorded(episode)):
            continue
        baseline = _baseline(episode, group)
        changes = _changes(episode, baseline) if baseline and is_recorded(baseline) else []
        for cause in _failures(episode, group) + changes:
            if (key := (episode["strategy"], episode.get("budget"), cause)) not in shown:
                shown.add(key)
                own.append(cause)
        if baseline and any(change in own for change in changes):
            baselines.append(baseline)
    return baselines


def explaining(
    episodes: Iterable[_Episode], tasks: int, is_recorded: Callable[[_Episode], bool]
) -> list[tuple[_Episode, list[str]]]:
    """For each environment: every strategy on the `tasks` where scores differ most, an episode for
    each way in which a strategy failed, and one in which it did better or worse than `none`. Those
    of `full` and `none` stand beside them. Each comes with its reasons.

    An episode that is left out stays out when more are added, so it can be deleted at once.
    """
    envs = defaultdict[str, dict[object, _Group]](lambda: defaultdict(list))
    for episode in (each for each in episodes if not each.get("again")):
        envs[episode["env"]][group_of(episode)].append(episode)
    found = []
    for groups in envs.values() if tasks else ():
        ranked = sorted(groups.values(), key=lambda g: (_spread(g), -g[0]["seed"]), reverse=True)
        whole, shown = 0, set[object]()
        for rank, group in enumerate(ranked):
            reasons: list[list[str]] = [[] for _ in group]
            if whole < tasks and all(map(is_recorded, _scored(group))):
                is_top = rank == whole and any(_spread(group))
                reasons, whole = [["differ" if is_top else "sample"] for _ in group], whole + 1
            baselines = _first_shown(group, reasons, shown, is_recorded)
            fulls = [each for each in group if _is_full(each)] if any(reasons) else []
            compared = set(map(id, baselines + fulls))
            found += [
                (episode, own or ["compare"])
                for episode, own in zip(group, reasons, strict=True)
                if is_recorded(episode) and (own or id(episode) in compared)
            ]
    return found


class RecordingSample:
    """Nobody knows beforehand which episodes will explain a result. So all are recorded, and once
    every strategy has played a task, those that explain no more than the others are dropped."""

    def __init__(
        self, planned: Sequence[_Episode], tasks: int, drop: Callable[[_Episode], None]
    ) -> None:
        self._tasks, self._drop = tasks, drop
        self._due = Counter(map(group_of, planned))
        self._arrived = defaultdict[object, _Group](list)
        self._whole: _Group = []
        self._lock = threading.Lock()

    def add(self, episode: _Episode) -> None:
        """`drop` must empty an episode's `recording`."""
        with self._lock:
            self._arrived[key := group_of(episode)].append(episode)
            if len(self._arrived[key]) < self._due[key]:
                return
            self._whole += self._arrived.pop(key)
            kept = [e for e, _ in explaining(self._whole, self._tasks, lambda e: e["recording"])]
            places, groups = set(map(id, kept)), set(map(group_of, kept))
            for each in self._whole:
                if each["recording"] and id(each) not in places:
                    self._drop(each)
            self._whole = [each for each in self._whole if group_of(each) in groups]
