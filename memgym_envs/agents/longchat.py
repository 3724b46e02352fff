"""The reader of LongChat. It keeps no state, and knows none of the embedded chats' wordings."""

import datetime
import functools
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memgym_envs.agents.notes import Finding
from memgym_envs.memory_spaces.literals import MONTHS
from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.memory_spaces.strategies.extraction import plain, statements
from memgym_envs.tracks.longchat import dates
from memgym_envs.tracks.longchat.conversations import AT_LENGTH, QUESTION_MARK, TODAY, said_on
from memgym_envs.tracks.longchat.grading import NOT_MENTIONED, QUANTITY, options_in
from memgym_envs.tracks.longchat.terms import numbers_among, terms

NEXT = "next"
SUMMARY_WORDS = 90
_REACH = 12  # sentences on either side of a match that are taken to be on its matter
_ASKED = re.compile(
    rf"(?m)^{re.escape(QUESTION_MARK)}(.*)(?:\n{TODAY}(.*)\.)?(\n{re.escape(AT_LENGTH)})?"
)
_STEP = re.compile(r"\[(?:step |summary of steps? )(\d+)[^\]]*\] ?")
_TURN = re.compile(r"(?:\((\d\d? [A-Z][a-z]+ \d{4})\) )?([A-Z][^:\n]{0,80}): (.*)")
_LISTED = re.compile(r"(?:(?:search|read|tail): )?(?:[\w/.-]+:\d+: |\d+: |- )?")
_OURS = re.compile(rf"\[(?:Page|recalled|Question|memory file)|(?:{NEXT}|{TODAY}.*)$|\{{\"op\"")
_FIRST_PERSON = re.compile(r"(?i)\b(?:I|my|me|we|our)\b")
_PROPER = re.compile(r"(?<=[\w,] )[A-Z][a-z]+|\d")
_WHEN = re.compile(r"(?i)^when\b|\b(?:what|which) (?:date|day|month|year)\b")
_YES_OR_NO = re.compile(r"(?i)(?:did|does|do|is|are|was|were|has|have|would|will)\b")
_SEVERAL = re.compile(
    r"(?i)\b(?:what|which) (?:are|(?:\w+ ){0,3}?\w+[^s\W]s (?<!does )(?:has|have|do|does))\b"
)
_ALSO = re.compile(r"\b(?:also|as well|too,)")
_UNIT = "|".join(dates.UNIT_DAYS)
_WEEKDAYS = {name[:n].lower(): name for name in dates.WEEKDAYS for n in (3, 4, 5, 9)}
_AGO = re.compile(rf"(?i)\b({dates.COUNT}) ({_UNIT})s? ago\b")
_NEAR = re.compile(
    rf"(?i)\b(last|this past|next|on) ({'|'.join(_WEEKDAYS)}|weekend|{_UNIT})\b"
    r"|\b(yesterday|last night|tomorrow)\b"
)
_TIMED = re.compile(rf"{_NEAR.pattern}|\b(?:ago|today|this morning|tonight)\b")
_ELAPSED = re.compile(rf"(?i)\bhow many ({_UNIT})s (?:ago|ha(?:ve|d) passed|passed|before|after)")
_TWO_EVENTS = re.compile(
    r"(?i)\bbetween (.*) and (.*)|\b(?:since|before|after) (.*) (?:when|did) (.*)"
)
_AMOUNT = re.compile(
    r"(?i)\$?\b(?:\d[\d,.]*(?<![,.])|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)\b"
    r"(?:[ -]([a-z]+))?"
)
_ASKING = terms("kind type thing name call now currently recently mention remind summarize discuss")


class _Said(NamedTuple):
    """A sentence, with who said it and when, as far as the prompt shows."""

    text: str
    speaker: str
    day: datetime.date | None
    step: int
    turn: frozenset[str]  # the terms of its turn, and of the one before
    earlier: frozenset[str]


class LongChatReader:
    """Finds the sentence in sight that best matches the question, and answers from it.

    It works out dates such as "last Friday", and says that a thing is not mentioned when only
    somebody else said it. It cannot count, infer or sum up, so on real files it is far below a
    language model.
    """

    name = "reader"

    def __init__(self, track: object = None) -> None:
        pass

    def __call__(self, obs: Observation) -> str:
        if not (asked := _question(obs["messages"])):
            return NEXT
        question, said = asked[1], _in_sight(obs["messages"])
        if asked[3]:
            return _summary(question, said)
        today = dates.moment_in(asked[2]).date() if asked[2] else None
        return _answer(question, said, today) or NOT_MENTIONED

    def findings(self, obs: Observation) -> list[Finding]:
        return _findings(_in_sight(obs["messages"]))

    def notes(self, obs: Observation) -> list[str]:
        """What it would write down of the newest message."""
        return list(map(str, _findings(_read(text_of(obs["messages"][-1])))))

    def queries(self, obs: Observation) -> list[str]:
        if not (asked := _question(obs["messages"])):
            return []
        # A search matches letters, so each word is cut to the part that its other forms share.
        words = [each for each in re.findall(r"[^\W\d_]{3,}", asked[1]) if terms(each) - _ASKING]
        roots = [os.path.commonprefix([each.lower(), *terms(each)]) for each in words]
        topics = [root for root, word in zip(roots, words, strict=True) if word.islower()] or roots
        return sorted((each for each in topics if each[2:]), key=len, reverse=True)[:4]


def _question(messages: Sequence[Message]) -> re.Match[str] | None:
    """The one that awaits an answer. Those that have one are out of the prompt."""
    steps = (text for text in map(text_of, messages[:1:-1][:8]) if text.startswith("[step "))
    return next(filter(None, map(_ASKED.search, steps)), None)


@functools.lru_cache(maxsize=4096)
def _read(message: str) -> list[_Said]:
    said: list[_Said] = []
    step, speaker, day, earlier = 0, "", None, frozenset[str]()
    for line in message.split("\n"):
        if mark := _STEP.match(line):  # a recalled passage may begin in the middle of a turn
            step, speaker, day, earlier = int(mark[1]), "", None, frozenset()
            line = line[mark.end() :].removeprefix(f"{NEXT} ")
        line = _LISTED.sub("", line, count=1)
        if _OURS.match(line) or line == AT_LENGTH or not plain(line):
            continue
        if turn := _TURN.fullmatch(line):
            span = dates.only_a_date(turn[1] or "")
            day = datetime.date.fromordinal(span.first) if span else None
            speaker, line = turn[2], turn[3]
        sentences = [each.strip() for each in statements(line)]
        own = frozenset[str]().union(*map(terms, sentences))
        said += [_Said(each, speaker, day, step, own, earlier) for each in sentences]
        earlier = own
    return said


def _in_sight(messages: Sequence[Message]) -> list[_Said]:
    """Oldest first. A recall stands at the end, but what it holds is older."""
    said = {each[:3]: each for message in messages[2:] for each in _read(text_of(message))}
    return sorted(said.values(), key=lambda each: (each.day or datetime.date.min, each.step))


def _findings(said: Sequence[_Said]) -> list[Finding]:
    """What people say of themselves at some length, and anything with a name or a number."""

    def worth(each: _Said) -> int:
        own = bool(_FIRST_PERSON.search(each.text))
        return len(terms(each.text)) + 3 * bool(_PROPER.search(each.text)) + 2 * own

    kept = [each for each in said if each.speaker and worth(each) > 4 and each.text[-1] != "?"]
    return [Finding("", said_on(e.day, e.speaker, e.text)) for e in sorted(kept, key=worth)]


def _named(question: str, said: Sequence[_Said]) -> set[str]:
    """The speakers whom the question is about."""
    speakers, asked = {each.speaker for each in said}, terms(question)
    if {"User", "Assistant"} & speakers:
        return {"Assistant" if re.search(r"(?i)\bremind me\b|\bour previous", question) else "User"}
    words = set(re.findall(r"\w+", question.lower()))
    named = (each for each in speakers if each and terms(each) <= asked)
    return {each for each in named if set(re.findall(r"\w+", each.lower())) <= words}


def _matches(question: str, said: Sequence[_Said]) -> list[float]:
    """For each sentence, the share of the question's terms that it or its neighbours have."""
    speakers = frozenset[str]().union(*map(terms, {each.speaker for each in said}))
    asked = sorted(terms(question) - speakers - _ASKING)
    counts = Counter(term for each in said for term in terms(each.text).intersection(asked))
    # A small prompt says little of how rare a word is, and one that is nowhere tells nothing.
    weights = {term: math.log(1 + (len(said) + 50) / (counts[term] or 20)) for term in asked}
    whole, is_when = sum(weights.values()), _WHEN.search(question) or _ELAPSED.search(question)
    spans = dates.dates_in(question, said[-1].day.year if said and said[-1].day else 1)

    def match(each: _Said) -> float:
        if each.turn.isdisjoint(asked) and each.earlier.isdisjoint(asked):
            return 0.0
        own, day = terms(each.text), each.day.toordinal() if each.day else 0
        found = sum(
            weight * max(term in own, 0.5 * (term in each.earlier), 0.3 * (term in each.turn))
            for term, weight in weights.items()
        )
        if any(first <= day <= last + 7 for first, last in spans):
            found *= 2
        if is_when and _TIMED.search(each.text):
            found *= 1.4
        if each.text.endswith("?") or not own - speakers - weights.keys():
            return 0.3 * found / whole
        is_caption = each.text.startswith("[")
        return found / whole * min(0.4 + len(own) / 20, 1) * (0.6 if is_caption else 1)

    return list(map(match, said))


def _ranked(question: str, said: Sequence[_Said]) -> list[tuple[float, _Said]]:
    """The best first, of the people asked about. Nothing, if another's words fit far better."""
    named, scored = _named(question, said), list(zip(_matches(question, said), said, strict=True))
    own = [pair for pair in scored if not named or pair[1].speaker in (*named, "")]
    own = sorted(own, key=lambda pair: pair[0])[::-1]
    best = max((score for score, _ in scored), default=0)
    is_two_sided = bool(named & {"User", "Assistant"})
    is_anothers = own and own[0][0] < 0.7 * best and not is_two_sided
    if not (named or is_two_sided) and _is_about_a_stranger(question, said):
        return []
    return [] if is_anothers else [pair for pair in own if pair[0] > 0.2]


def _is_about_a_stranger(question: str, said: Sequence[_Said]) -> bool:
    names = terms(" ".join(_PROPER.findall(question)))
    is_attributed = all(each.speaker for each in said)
    return bool(names) and is_attributed and not any(names & each.turn for each in said)


def _happened(each: _Said) -> str:
    """When what the sentence tells of took place."""
    if not each.day:
        return ""
    today = dates.spelled(each.day)
    if ago := _AGO.search(each.text):
        count, unit = dates.count_in(ago[1]), ago[2].lower()
    elif not (near := _NEAR.search(each.text)):
        given = dates.dates_in(each.text, each.day.year)
        is_a_day = given and given[0].first == given[0].last
        return dates.spelled(datetime.date.fromordinal(given[0].first)) if is_a_day else today
    else:
        count = -1 if (near[1] or near[3]).lower() in ("next", "tomorrow") else 1
        unit = _WEEKDAYS.get(unit := (near[2] or "day").lower(), unit)
    if unit not in ("day", "month", "year"):
        times = f"{count} {unit}s" if count > 1 else f"The {unit}"
        return f"{times} {'before' if count > 0 else 'after'} {today}"
    if unit == "day":
        return dates.spelled(each.day - datetime.timedelta(count))
    year, month = divmod(each.day.year * 12 + each.day.month - 1 - count, 12)
    return str(each.day.year - count) if unit == "year" else f"{MONTHS[month]} {year}"


def _day_of(event: str, said: Sequence[_Said]) -> int | None:
    ranked = _ranked(event, said)
    span = dates.only_a_date(_happened(ranked[0][1])) if ranked else None
    return (span.first + span.last) // 2 if span else None


def _by_dates(question: str, said: Sequence[_Said], today: datetime.date | None) -> str:
    """How long ago or how far apart things were, or which came first."""
    if elapsed := _ELAPSED.search(question):
        rest = question[elapsed.start() + len("how many days") :]
        both = _TWO_EVENTS.search(rest)
        days = [_day_of(each, said) for each in (filter(None, both.groups()) if both else [rest])]
        first, last = [*days, today and today.toordinal()][:2]
        if first and last:
            unit = elapsed[1].lower()
            return f"{round(abs(last - first) / dates.UNIT_DAYS[unit])} {unit}s"
    elif re.search(r"\bfirst\b", question) and (options := options_in(question)):
        first, last = (_day_of(each, said) for each in options)
        if first and last:
            return options[first > last].rstrip("?")
    return ""


def _amount(question: str, near: Sequence[_Said]) -> str:
    """The latest of what is counted, or else the first number."""
    asked = terms(question)
    found = [
        (bool(terms(each[1] or "") & asked) or ("$" in each[0] and "much" in question), each[0])
        for sentence in near
        for each in _AMOUNT.finditer(sentence.text)
        if not numbers_among(terms(each[0])) & asked
    ]
    return next((text for fits, text in reversed(found) if fits), found[0][1] if found else "")


def _answer(question: str, said: Sequence[_Said], today: datetime.date | None) -> str:
    if worked_out := _by_dates(question, said, today):
        return worked_out
    if not (ranked := _ranked(question, said)):
        return ""
    best, sentence = ranked[0]
    if _WHEN.search(question) and sentence.day:
        return _happened(sentence)
    if _YES_OR_NO.match(question) and " or " not in question:
        return "Yes"

    def within(share: float) -> list[_Said]:
        near = {each for score, each in ranked[:6] if score >= share * best}
        return [each for each in said if each in near]

    if QUANTITY.search(question) and (amount := _amount(question, within(0.6))):
        return amount
    # A later sentence on all the same matter replaces it, or adds to it.
    matter = terms(sentence.text) & terms(question) - _ASKING
    alike = [each for each in within(0.7) if matter <= terms(each.text)]
    if _SEVERAL.search(question) or _ALSO.search(alike[-1].text):
        return " ".join(each.text for each in alike[-3:])
    return alike[-1].text


def _summary(question: str, said: Sequence[_Said]) -> str:
    """Sentences from where the matter is talked of most, for the terms that are common there."""
    if not said:
        return NOT_MENTIONED
    matches, named = np.array(_matches(question, said)), _named(question, said)
    nearness = 1 / (4 + np.abs(np.arange(-_REACH, _REACH + 1)))
    heat = np.convolve(matches**2, nearness)[_REACH:-_REACH]
    heat = heat / heat.max() if heat.any() else heat + 1
    counts, local = Counter[str](), defaultdict[str, float](float)
    for warmth, each in zip(heat.tolist(), said, strict=True):
        for term in sorted(terms(each.text)):
            counts[term] += 1
            local[term] += warmth
    worth = {t: math.sqrt(x) * math.log(1 + len(said) / counts[t]) for t, x in local.items()}
    worth |= {term: 0.0 for term, count in counts.most_common(40) if count > 9}
    chosen: list[int] = []

    def gain(n: int) -> float:
        own = sorted(terms(said[n].text))
        weight = math.pow(heat[n], 0.25) * (1.5 if said[n].speaker in named else 1)
        return weight * sum(worth[each] for each in own) / (len(own) + 6)

    candidates = sorted(range(len(said)), key=gain, reverse=True)[:60]
    while candidates and sum(len(said[n].text.split()) for n in chosen) < SUMMARY_WORDS:
        chosen.append(best := max(candidates, key=gain))
        candidates.remove(best)
        worth |= dict.fromkeys(terms(said[best].text), 0.0)
    return " ".join(said[n].text for n in sorted(chosen))
