"""Dates as English gives them, from `8 May 2023` to `the Friday before 10 July`."""

import calendar
import contextlib
import datetime
import re
from typing import NamedTuple

from memgym_envs.memory_spaces.literals import MONTHS

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7}
COUNTS |= {"eight": 8, "nine": 9, "ten": 10, "a couple of": 2, "a few": 3, "few": 3}
COUNT = rf"\d{{1,3}}|{'|'.join(sorted(COUNTS, key=len, reverse=True))}"
UNIT_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}

_SHORT_MONTHS = [each[:3].lower() for each in MONTHS]
_MONTH = "|".join((*MONTHS, "Sept", *_SHORT_MONTHS))
_YEAR, _NTH = r"(?:1[6-9]|2[01])\d\d", "(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?:(?:the )?(?:(?P<count>{COUNT}) )?(?:last )?"
    rf"(?P<unit>{'|'.join(WEEKDAYS)}|weekend|week|day|night|month)s? (?P<side>before|after|of) )?"
    rf"(?<!\w)(?:(?P<iso>{_YEAR})[-/](?P<mm>\d\d?)[-/](?P<dd>\d\d?)"
    rf"|(?:(?P<day>\d\d?){_NTH} ?(?:of )?)?(?P<month>{_MONTH})(?![a-z])"
    rf"(?:\.? ?(?P<later_day>\d\d?){_NTH}\b)?(?:(?:[,.]| of)? ?(?P<year>{_YEAR}))?"
    rf"|(?P<lone_year>{_YEAR}))(?!\d)",
    re.IGNORECASE,
)
_TIME = re.compile(r"(\d\d?):(\d\d)(?::\d\d)? ?([ap]m)?", re.IGNORECASE)
_AROUND_A_DATE = re.compile(r"(?i)\W*(?:(?:in|on|around|about|since|approximately) )?(?:the )?\W*")


class DaySpan(NamedTuple):
    """From one day to another, both included, as ordinals."""

    first: int
    last: int

    def falls_in(self, other: "DaySpan") -> bool:
        """For half of its days, or more."""
        shared = min(self.last, other.last) - max(self.first, other.first) + 1
        return 2 * shared >= self.last - self.first + 1


def spelled(day: datetime.date) -> str:
    return f"{day.day} {MONTHS[day.month - 1]} {day.year}"


def count_in(word: str) -> int:
    return int(word) if word.isdecimal() else COUNTS.get(word.lower(), 1)


def _named(found: re.Match[str], usual_year: int) -> DaySpan:
    year = int(found["iso"] or found["year"] or found["lone_year"] or usual_year)
    if found["lone_year"]:
        ends = (1, 1), (12, 31)
    else:
        month = int(found["mm"] or _SHORT_MONTHS.index(found["month"][:3].lower()) + 1)
        day = found["dd"] or found["day"] or found["later_day"]
        ends = (month, int(day or 1)), (month, int(day or calendar.monthrange(year, month)[1]))
    return DaySpan(*(datetime.date(year, *end).toordinal() for end in ends))


def _span(found: re.Match[str], usual_year: int) -> DaySpan:
    first, last = _named(found, usual_year)
    if not found["unit"] or first != last:
        return DaySpan(first, last)
    unit, count, side = found["unit"].lower(), count_in(found["count"] or ""), found["side"].lower()
    if side == "of":
        reach = {"week": 6, "weekend": 2, "month": 30}.get(unit, 0)
        return DaySpan(first - reach, last + reach)
    sign = -1 if side == "before" else 1
    if unit.title() in WEEKDAYS or unit == "weekend":
        weekday = WEEKDAYS.index(unit.title()) if unit != "weekend" else 5 + (sign < 0)
        near = (sign * (weekday - (first - 1) % 7) % 7 or 7) + 7 * (count - 1)
        far = near + (unit == "weekend")
    else:  # "the week before" is any day of the calendar's week before
        days = UNIT_DAYS.get(unit, 1)
        near, far = days * (count - 1) + 1, days * (count + 1) - 1
    return DaySpan(*sorted((first + sign * near, first + sign * far)))


def dates_in(text: str, usual_year: int) -> list[DaySpan]:
    """`usual_year` is that of a date which gives none."""
    spans = []
    for found in _DATE.finditer(text):
        with contextlib.suppress(ValueError):  # no such day
            if found[0] != "may":
                spans.append(_span(found, usual_year))
    return spans


def only_a_date(text: str) -> DaySpan | None:
    """If the text is a date with its year, and nothing else."""
    found = _DATE.search(text)
    if not (found and re.search(_YEAR, found[0])):
        return None
    rest = text[: found.start()], text[found.end() :]
    spans = dates_in(found[0], 1)
    return spans[0] if spans and all(map(_AROUND_A_DATE.fullmatch, rest)) else None


def moment_in(text: str) -> datetime.datetime:
    """Reads `2023/04/10 (Mon) 17:50`, `1:56 pm on 8 May, 2023` and the like."""
    days = [each for each in dates_in(_TIME.sub(" ", text), 1) if each.first == each.last]
    if len(days) != 1 or (day := datetime.datetime.fromordinal(days[0].first)).year == 1:
        raise ValueError(f"{text[:60]!r} is not a date such as 2023/05/08 13:56 or 8 May 2023")
    if not (time := _TIME.search(text)):
        return day
    hour = int(time[1]) % 12 + 12 * (time[3].lower() == "pm") if time[3] else int(time[1])
    return day + datetime.timedelta(hours=hour, minutes=int(time[2]))
