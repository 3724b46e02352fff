"""The part of a replay's report that lists an agent's own compactions."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from memgym_envs.harness.tables import Lead, Section, number_of, table

_Result = Mapping[str, Any]

_IN_TERMINAL, _IN_DETAIL = 5, 200  # compactions, the costliest first. The JSON has them all
_SHOWN = {"needed": 8, "read_again": 6, "distorted": 3, "lost": 3}
_COLUMNS = {
    "log": ("log", "{}"),
    "step": ("step", "{}"),
    "tokens": ("tokens", "{}"),
    "p_safe": ("P(SAFE)", "{:.2f}"),
    "needed": ("needed later", "{}"),
    "distorted": ("distorted", "{}"),
    "read_again": ("tokens read again", "{:,}"),
}
_MOST_ROWS = 40


def quoted(text: str, length: int = 80) -> str:
    return repr(text if len(text) <= length else f"{text[: length - 3]}...")


def compaction_answer(episodes: Sequence[_Result]) -> list[str]:
    """A value that the agent fetched again is in sight, so that share alone hides these costs."""
    events = [event for e in episodes if e["strategy"] == "recorded" for event in e["events"]]
    costs = [_cost(each) for each in events if "needed" in each and not each.get("is_copy")]
    if not costs:
        return []
    misquoted, again, needed, _ = map(sum, zip(*costs, strict=True))
    text = (
        f"In {number_of(len(costs), 'compaction')} of its own, the agent dropped "
        f"{number_of(needed, 'value')} that it needed later. It acted on "
        f"{number_of(misquoted, 'distorted value')}, and read {number_of(again, 'token')} again."
    )
    return [text + " A value that it fetched again in time counts as in sight." * bool(needed)]


def compaction_sections(episodes: Sequence[_Result]) -> list[Section]:
    own = [each for each in episodes if each["strategy"] == "recorded"]
    found = [(each, event) for each in own for event in each["events"] if "needed" in event]
    if not found:
        is_alone = len(own) == len(episodes) and not any(e["events"] or e["found"] for e in own)
        usual = max((each["tokens"] / (each["steps"] or 1) for each in own), default=0)
        smaller = f"--strategy summary --budget {max(round(usual / 1000), 1) * 1000}"
        hint = f"To see what a smaller context would lose, add {smaller}."
        return [Section("No compaction is in these logs", notes=[hint])] * is_alone
    copies = [(e, _in_own_steps(e, event)) for e, event in found if event.get("is_copy")]
    found = [(each, event) for each, event in found if not event.get("is_copy")]
    rows = [_row(*each) for each in found]
    notes = [f"Copies in forked or resumed sessions, not listed: {len(copies):,}."] * bool(copies)
    is_brief = len(rows) <= _MOST_ROWS
    leads = [_lead(*each) for each in found]
    sections = [table("Compactions", _COLUMNS, rows, notes)._replace(brief=is_brief, leads=leads)]
    costly = [(each, event) for each, event in copies if any(_cost(event)[:3])]
    ranked = sorted(found + costly, key=lambda each: _cost(each[1]), reverse=True)
    for rank, (episode, event) in enumerate(ranked[:_IN_DETAIL]):
        title = f"{_log(episode)}, compaction after step {event['step']}"
        story = list(_story(event))
        leads = [_lead(episode, event)] * len(story)
        sections.append(Section(title, notes=story, brief=rank < _IN_TERMINAL, leads=leads))
    if len(found) > _IN_TERMINAL:
        note = (
            "Those that cost most come first. results.md has the table of all, and more accounts."
        )
        sections.insert(1, Section(f"{len(found):,} compactions", notes=[note]))
    return sections


def _in_own_steps(episode: _Result, event: _Result) -> _Result:
    """What a compaction that two sessions share cost this one after they parted."""
    last = episode["copied"]["steps"]
    later = {
        kind: [each for each in event[kind] if each.get("used_at", each.get("step")) > last]
        for kind in ("needed", "misquoted", "read_again")
    }
    return {**event, **later, "explanation": {}}


def _lead(episode: _Result, event: _Result) -> Lead:
    return Lead(episode["number"], episode["strategy"], event["step"])


def _log(episode: _Result) -> str:
    file, task = Path(episode["file"]), episode["task_id"]
    return task if task.startswith(file.name.partition(".")[0]) else f"{file.name} ({task})"


def _reasons(event: _Result, kind: str) -> list[_Result]:
    return list(event.get("explanation", {}).get(kind, ()))


def _cost(event: _Result) -> tuple[int, int, int, float]:
    again = sum(each["tokens"] for each in event["read_again"])
    return len(event["misquoted"]), again, len(event["needed"]), -(event["p_safe"] or 0)


def _row(episode: _Result, event: _Result) -> dict[str, Any]:
    name = _log(episode)
    return {
        "log": name if len(name) <= 24 else f"{name[:10]}...{name[-11:]}",
        "step": event["step"],
        "tokens": f"{event['tokens_before']:,} to {event['tokens_after']:,}",
        "p_safe": event["p_safe"],
        "needed": len(event["needed"]),
        "distorted": None if event["p_safe"] is None else len(_distortions(event)),
        "read_again": _cost(event)[1],
    }


def _some(kind: str, lines: list[str]) -> list[str]:
    more = len(lines) - _SHOWN[kind]
    return lines[: _SHOWN[kind]] + [f"... and {more} more, in results.json"] * (more > 0)


def _needed(each: _Result) -> str:
    back = "out of sight" if each["back_at"] is None else f"seen again at step {each['back_at']}"
    source = f", from {quoted(each['line'])}" * (each["line"] != each["text"])
    return f"Needed: {quoted(each['text'])}{source}. Used at step {each['used_at']}, {back}."


def _distortions(event: _Result) -> list[str]:
    """Those that a call acted on, and then the scorer's others."""
    lines = [
        f"Distorted: {quoted(each['line'], 120)}. The log had {quoted(each['source'], 120)}. "
        f"A call used {quoted(each['text'])} at step {each['used_at']}."
        for each in event["misquoted"]
    ]
    for each in _reasons(event, "distorted"):
        if not any(other["text"] in each["text"] for other in event["misquoted"]):
            source = "".join(f" The log had {quoted(line, 120)}." for line in each["sources"][:1])
            lines.append(
                f"Distorted (risk {each['risk']:.2f}): {quoted(each['text'], 120)}.{source}"
            )
    return lines


def _story(event: _Result) -> Iterator[str]:
    about = [event["trigger"]] * bool(event["trigger"])
    if event["logged_tokens"]:
        about.append(f"at {event['logged_tokens']:,} tokens by the agent's count")
    yield f"It dropped {event['messages']} messages" + f" ({', '.join(about)})" * bool(about) + "."
    if event.get("is_copy"):
        yield "Another session has it too, and it is counted there. This is what it cost this one."
    elif not event["tokens_before"]:
        yield "What came before it is not in this file."
    elif event["p_safe"] is None:
        yield "The log does not show its summary, which may have held what is listed as needed."
    # A long value is the least likely to have been thought of anew.
    needed = sorted(event["needed"], key=lambda each: -len(each["text"]))
    yield from _some("needed", list(map(_needed, needed)))
    again = sorted(event["read_again"], key=lambda each: -each["tokens"])
    lines = [f"Read again at step {e['step']}, {e['tokens']:,} tokens: {e['call']}" for e in again]
    yield from _some("read_again", lines)
    if event["messages"] and not (needed or again or event["misquoted"]):
        yield "No later call used or read again what it dropped."
    yield from _some("distorted", _distortions(event))
    lost = _reasons(event, "lost")
    yield from _some(
        "lost", [f"Lost (risk {e['risk']:.2f}): {quoted(e['text'], 120)}" for e in lost]
    )
