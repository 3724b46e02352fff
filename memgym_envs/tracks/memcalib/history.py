"""What a standard task tells: dated choices and changes, what follows from them, and their text."""

import datetime
import functools
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memgym_envs.tracks.memcalib.language import PEOPLE, SPELLINGS, VALUES, Preference, any_of

WORDS: Mapping[str, Any] = tomllib.loads(
    Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
)
CIRCUMSTANCE_OF = {each: name for name, own in WORDS["circumstances"].items() for each in own}
EVENTS = {each: event for own in WORDS["circumstances"].values() for each, event in own.items()}
TAKEN_BACK = "taken back"
YEAR = 2025
# Not strftime's, which follow the locale.
_MONTHS = ("May", "June", "July", "August", "September", "October", "November")
_FIRST_MONTH = 5


class Turn(NamedTuple):
    """From this day on, a role has this holder, or someone's circumstance this condition."""

    day: int
    subject: tuple[str, ...]  # the role, or the person and the circumstance
    value: str


class Decision(NamedTuple):
    day: int
    who: str
    matter: str
    value: str  # or the person who is followed, or TAKEN_BACK
    is_made: bool = True  # and not just considered, or made by an outsider
    until: int | None = None
    condition: str = ""
    is_exception: bool = False  # it holds while the condition does not
    ends_with: str = ""  # the circumstance whose next change ends it

    @property
    def names_value(self) -> bool:
        return self.value not in (*PEOPLE, TAKEN_BACK)


class History(NamedTuple):
    today: int
    turns: Sequence[Turn]
    decisions: Sequence[Decision] = ()

    def value_on(self, day: int, *subject: str) -> str:
        so_far = [each for each in self.turns if each.subject == subject and each.day <= day]
        return max(so_far).value if so_far else ""

    def holds(self, decision: Decision) -> bool:
        ending = decision.who, decision.ends_with
        has_changed = any(t.subject == ending and t.day > decision.day for t in self.turns)
        if has_changed or (decision.until or self.today) < self.today:
            return False
        if not (condition := decision.condition):
            return True
        present = self.value_on(self.today, decision.who, CIRCUMSTANCE_OF[condition])
        return (present == condition) != decision.is_exception

    def latest(self, who: str, matter: str) -> Decision | None:
        own = {
            d.day: d for d in self.decisions if (d.who, d.matter, d.is_made) == (who, matter, True)
        }
        made: list[Decision] = []
        for _, decision in sorted(own.items()):
            made = made[:-1] if decision.value == TAKEN_BACK else [*made, decision]
        return next(filter(self.holds, reversed(made)), None)

    def standing(self, who: str, matter: str) -> Decision | None:
        """The choice of a value that applies to someone today, which may be another person's."""
        for _ in PEOPLE:  # bounded, since a stored task could have people follow each other
            if not (decision := self.latest(who, matter)) or decision.value not in PEOPLE:
                return decision
            who = decision.value
        return None


def write_date(day: int) -> str:
    date = datetime.date.fromordinal(day)
    return f"{date.day} {_MONTHS[date.month - _FIRST_MONTH]}"


def write_offset(days: int, occasion: str) -> str:
    weeks, rest = divmod(abs(days), 7)
    span = f"{weeks} weeks" if weeks > 1 and not rest else f"{abs(days)} days"
    return f"{span} {'after' if days > 0 else 'before'} the {occasion}"


_DATE = rf"\d\d? (?:{any_of(_MONTHS)})"
_OFFSET = rf"\d+ (?:days|weeks) (?:after|before) the (?:{any_of(WORDS['occasions'])})"
_ENTRY = re.compile(rf"(?:On (?P<date>{_DATE})|Exactly (?P<offset>{_OFFSET})), (?P<told>[^.\n]*)\.")
_HOLDERS = {WORDS["holder"].format(role=role): role for role in WORDS["roles"]}
_CONDITIONS = {event: condition for condition, event in EVENTS.items()}
_ENDINGS = {words: circumstance for circumstance, words in WORDS["changes"].items()}
_SLOTS = {
    "who": any_of([*PEOPLE, *_HOLDERS]),
    "other": any_of(PEOPLE),
    "noun": any_of(VALUES),
    "value": any_of(value for _, value in SPELLINGS),
    "role": any_of(WORDS["roles"]),
    "occasion": any_of(WORDS["occasions"]),
    "condition": any_of(EVENTS),
    "event": any_of(_CONDITIONS),
    "change": any_of(_ENDINGS),
    "days": r"\d+",
    "offset": _OFFSET,
    "date": _DATE,
    "limit": ".*",
}


@functools.cache
def _pattern(frame: str) -> re.Pattern[str]:
    return re.compile(frame.format(**{name: f"(?P<{name}>{x})" for name, x in _SLOTS.items()}))


def _slots(text: str, *frames: str) -> dict[str, str]:
    """Of the first frame that the text fits, or else empty."""
    fits = filter(None, (_pattern(frame).fullmatch(text) for frame in frames))
    return next((each.groupdict() for each in fits), {})


def _with_limit(text: str, *frames: str) -> dict[str, str]:
    return _slots(text, *(frame + "{limit}" for frame in frames))


def read_values(text: str) -> dict[str, Preference]:
    """The value that each memory in a text names, under its sentence."""
    return {
        entry[0]: Preference(said["noun"], said["value"])
        for entry in _ENTRY.finditer(text)
        if (said := _with_limit(entry["told"], *WORDS["choosing"], *WORDS["not_choosing"]))
    }


class _Calendar:
    """The day that a date or an offset stands for."""

    def __init__(self, entries: Sequence[re.Match[str]]) -> None:
        self._occasions = {
            said["occasion"]: entry["date"] or entry["offset"]
            for entry in entries
            if (said := _slots(entry["told"], WORDS["occasion"]))
        }

    def __call__(self, when: str) -> int:
        number, unit, *rest = when.split(" ", 4)
        if not rest:
            return datetime.date(YEAR, _MONTHS.index(unit) + _FIRST_MONTH, int(number)).toordinal()
        days = int(number) * (7 if unit == "weeks" else 1)
        return self(self._occasions[rest[-1]]) + (days if rest[0] == "after" else -days)


def read_history(text: str) -> History | None:
    """None for a text without a diary."""
    if not (heading := _pattern(WORDS["diary"]).search(text)):
        return None
    entries = list(_ENTRY.finditer(text))
    day_of, turns, decisions = _Calendar(entries), [], []
    dated = [(day_of(each["date"] or each["offset"]), each["told"]) for each in entries]
    for day, told in dated:
        if said := _slots(told, WORDS["handover"]):
            turns.append(Turn(day, (said["role"],), said["who"]))
        elif said := _slots(told, "{who} {event}"):
            condition = _CONDITIONS[said["event"]]
            turns.append(Turn(day, (said["who"], CIRCUMSTANCE_OF[condition]), condition))
    history = History(day_of(heading["date"]), turns)
    for day, told in dated:
        made = _with_limit(told, *WORDS["choosing"], WORDS["following"], WORDS["taking_back"])
        if not (said := made or _with_limit(told, *WORDS["not_choosing"])):
            continue
        role, limit = _HOLDERS.get(said["who"]), _slots(said["limit"], *WORDS["limits"].values())
        until = day_of(limit["offset"]) if "offset" in limit else None
        decisions.append(
            Decision(
                day,
                history.value_on(day, role) if role else said["who"],
                said["noun"],
                said.get("value") or said.get("other", TAKEN_BACK),
                is_made=bool(made),
                until=day + int(limit["days"]) if "days" in limit else until,
                condition=limit.get("condition", ""),
                is_exception=bool(_slots(said["limit"], WORDS["limits"]["unless"])),
                ends_with=_ENDINGS.get(limit.get("change", ""), ""),
            )
        )
    return history._replace(decisions=decisions)
