"""Which replayed episodes are kept for the report."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from memgym_envs.harness.replay import timeline
from memgym_envs.harness.tables import Section

_Episode = dict[str, Any]
MOST_BYTES = 100 << 20  # the first listed are kept first


def _wanted(
    episodes: Sequence[_Episode], report: Sequence[Section], count: int
) -> Iterator[tuple[_Episode, str]]:
    logs, harm = defaultdict[int, list[_Episode]](list), Counter[int]()
    for episode in episodes:
        logs[episode["number"]].append(episode)
        harm[episode["number"]] += 1000 * len(episode["lost"]) + len(episode["events"])
    ranked = [number for number, _ in harm.most_common()]
    worst_of_source = {logs[number][0]["env"]: number for number in reversed(ranked)}

    def listed(sections: Sequence[Section]) -> Iterator[tuple[_Episode, str]]:
        for lead in filter(None, (lead for section in sections for lead in section.leads)):
            yield from ((e, "listed") for e in logs[lead.number] if e["strategy"] == lead.strategy)
            yield logs[lead.number][0], "compare"

    yield from listed([each for each in report if each.brief and not each.rows])
    for number in [*ranked[:count], *worst_of_source.values()]:
        yield from ((episode, "worst" if harm[number] else "sample") for episode in logs[number])
    yield from listed([each for each in report if not each.rows])
    yield from listed(report)


def stories(
    episodes: Sequence[_Episode],
    report: Sequence[Section],
    count: int,
    timeline_of: Callable[[_Episode], timeline.Timeline],
) -> str:
    """As JSON: those that the report lists, and under every strategy the `count` logs that lost
    most and the worst of each source. With a `count` of 0 there are none."""
    wanted: dict[int, tuple[_Episode, dict[str, None]]] = {}
    for episode, reason in _wanted(episodes, report, count) if count else ():
        wanted.setdefault(id(episode), (episode, {}))[1][reason] = None
    texts, size = {}, 0
    for key, (episode, reasons) in wanted.items():
        if size < MOST_BYTES:
            why = [each for each in reasons if each != "compare"] or ["compare"]
            texts[key] = json.dumps(timeline_of(episode) | {"why": why})
            size += len(texts[key])
    in_order = ", ".join(texts[id(each)] for each in episodes if id(each) in texts)
    head = json.dumps({"format": timeline.FORMAT, "version": timeline.VERSION})
    return f'{head[:-1]}, "stories": [{in_order}]}}'
