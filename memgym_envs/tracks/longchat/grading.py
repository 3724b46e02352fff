"""Marking a reply from 0 to 1: by its words, or by a judge where words fall short.

The benchmarks' own measures pay for guesses. A list of them has a good token F1, and any reply with
the year in it earns part of a date. These rules pay for neither.
"""

import datetime
import itertools
import re
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from memgym_envs.memory_spaces.claims import sentences
from memgym_envs.memory_spaces.model import Model
from memgym_envs.tracks.longchat.conversations import ChatQuestion
from memgym_envs.tracks.longchat.dates import DaySpan, dates_in, only_a_date
from memgym_envs.tracks.longchat.terms import numbers_among, terms, terms_in_order
from memgym_envs.tracks.synthetic.assisted import judged_right
from memgym_envs.tracks.synthetic.grading import MAX_ANSWER_CHARACTERS
from memgym_envs.tracks.synthetic.instances import HopQuestion

NOT_MENTIONED = "Not mentioned"
QUANTITY = re.compile(r"(?i)\bhow (?:many|much|long|old|often|far)\b")
_LEAST_SHORT, _LEAST_LONG = 0.25, 0.1  # a mark must be above these, which chance reaches
_A_CLAUSE = 6  # words beside the answer that are free, where a second guess would be noticed

_TOLD = (
    r"(?:mention|sa(?:y|id)|stat(?:e|ed)\b|t(?:ell|old)|specif|discuss|provide|given|know|indicat)"
)
_ABSTAINS = re.compile(
    rf"(?i)(?:\bnot|n['’]t|\bnever|\bno one|\bnobody) (?:\w+ )?{_TOLD}|\bunknown\W*$"
    r"|\bno (?:such )?(?:information|mention|record of|idea)|\bunanswerable"
    r"|(?:\bnot|n['’]t) (?:have )?(?:enough|any|that|this) information"
    r"|\binformation .{0,20}not enough"
    r"|\bcan(?:not|['’]t) (?:be )?(?:determine|answer|recall|remember|find any)"
    r"|(?:\bnot|n['’]t) (?:recall|remember|possible to (?:determine|answer))\b"
    r"|\b(?:no|nothing)\b[^,;.]{0,50}\b(?:mentioned|stated|specified)\b|\bnothing (?:is|was) said"
    r"|\b(?:conversation|chat) (?:(?:does|did)(?: not|n['’]t) \w|(?:has|says|contains) no)"
    r"|(?:\bnot|n['’]t) (?:see|find) any"
)
_NO_EXACT_DATE = re.compile(r"(?i)\b(?:exact|specific|precise) (?:date|day)\b")
_SET_ASIDE = re.compile(
    r"(?i)\b(?:not|never|instead of|rather than|previously|formerly|no longer)\b"
    r"(?:(?! but | and now )[^,;.)])*"
)
_CLAUSE_END = re.compile(r"[,;.(\n]| but | while ")
_HAS_BECOME = re.compile(
    r"(?i)\b(?:now|currently|these days|then|later|replaced by"
    r"|(?:chang|switch|mov|renam|swapp)\w+ (?:\w+ ){0,3}?to(?! replace))\b"
)
_OR = re.compile(r"(?i)\bor\b")
_YES_OR_NO = re.compile(r"(?i)\W*(?:(?:most )?likely,? |probably,? )?(yes|no(?=t?(?! \w)\b))\b")
_BOTH = re.compile(r"(?i)\W*(?:yes|no)\W+(?:(?:or|and) )?(?:yes|no)\W*$")
_ORDER = re.compile(r"(?i)\b(?:the order (?:of|in|from)|in (?:what|which) order|first, second)\b")
_RUNNER_UP = re.compile(r"(?is)\b(?:before|than|followed by|and then)\b.*")
_UNITS = terms("second minute hour day week month year")
_FRAMING = terms(
    "say tell mention think believe according conversation chat earlier recall remember call name "
    "currently now total approximately around time ago based information provided given therefore "
    "thus conclude conclusion appear seem clear likely indeed question session history previous "
    "user extract step above reasoning final state indicate specifically actually sure"
)
# Every summary of a meeting has these, and every rubric.
_REPORTING = _FRAMING | terms(
    "team group meeting member discuss discussion talk suggest suggestion propose agree decide "
    "decision point explain add ask want need use make like good new first next last finally "
    "however prefer response recommend recommendation especially specific"
)


class MarkingContext(NamedTuple):
    """What a mark takes from the conversation."""

    support: str = ""  # the sentences that gave the answer
    speakers: frozenset[str] = frozenset()  # the terms of their names
    commonplace: frozenset[str] = frozenset()  # terms that any page would show
    told_on: Sequence[datetime.date] = ()  # the days of those sentences


def abstains(reply: str) -> bool:
    """To say that no exact date is given, and then to work one out, is to answer."""
    if len(reply) > MAX_ANSWER_CHARACTERS:
        return False
    clauses = _CLAUSE_END.split(reply)
    if dates_in(reply, 1):
        clauses = [each for each in clauses if not _NO_EXACT_DATE.search(each)]
    return bool(_ABSTAINS.search(",".join(clauses)))


def options_in(question: str) -> list[str]:
    """The two sides of a question such as "Which came first, the move or the wedding?"."""
    before, has_or, after = question.rpartition(" or ")
    left = re.split(r"[,:?] ", before)
    return [left[-1] if left[1:] else " ".join(before.split()[-3:]), after] if has_or else []


def _committed(reply: str, reference: str, support: str) -> str:
    """Without what it denies or calls past, unless the answer or its source is put in that way."""
    cues = {each.split()[0] for each in _SET_ASIDE.findall(reference.lower())}
    quotable = [each.split()[:2] for each in _SET_ASIDE.findall(support.lower())]

    def kept(found: re.Match[str]) -> str:
        opening = found[0].lower().split()[:2]
        return found[0] * (opening[0] in cues or opening in quotable)

    return _SET_ASIDE.sub(kept, reply)


def _of_the_one_asked_about(reply: str, question: ChatQuestion, speakers: frozenset[str]) -> str:
    """Without the clauses that speak only of other people."""
    asked = speakers & terms(question.text)
    clauses = _CLAUSE_END.split(reply)
    return ", ".join(each for each in clauses if terms(each) & asked or not terms(each) & speakers)


def _gives_a_rival(reply: str, question: ChatQuestion) -> bool:
    """The value that the answer replaced may be named too, if the answer is the one that stands."""
    named = [each for each in question.rivals if terms(each) <= terms(reply)]
    if named != [question.replaced] or _OR.search(reply):
        return bool(named)
    turned = (_HAS_BECOME.split(each, 1) for each in _CLAUSE_END.split(reply))
    latest = [part for parts in turned if parts[1:] for part in reversed(parts)]
    right, stale = terms(question.reference), terms(question.replaced)
    said = terms_in_order(", ".join([*latest, reply]))
    return next((each for each in said if each in right | stale), "") not in right


def _date_mark(reply: str, span: DaySpan, told_on: Sequence[datetime.date]) -> float:
    """A reply may show its working, which starts from the day on which the thing was told."""
    given = dates_in(reply, datetime.date.fromordinal(span.last).year)
    wrong = {each for each in given if not each.falls_in(span)}
    working = {DaySpan(day.toordinal(), day.toordinal()) for day in told_on}
    is_excused = wrong <= working and not _OR.search(reply)
    return float(wrong != set(given) and (not wrong or is_excused))


def _is_in_order(reply: str, answer: str) -> bool:
    """Nine in ten pairs of the words that the answer has once."""
    wanted, said = terms_in_order(answer), terms_in_order(reply)
    places = [said.index(each) for each in wanted if wanted.count(each) == 1 and each in said]
    return fmean([a < b for a, b in itertools.combinations(places, 2)] or [0]) >= 0.9


def _names_both_options(said: frozenset[str], question: str, reference: frozenset[str]) -> bool:
    sides = map(terms, options_in(question))
    other = min(sides, key=lambda side: len(side & reference), default=reference) - reference
    return 2 * len(other & said) > len(other)


def _short_mark(reply: str, answer: str, question: ChatQuestion, quotable: frozenset[str]) -> float:
    if verdict := _YES_OR_NO.match(answer):
        own = _YES_OR_NO.match(reply)
        return float(bool(own and own[1].lower() == verdict[1].lower() and not _BOTH.match(reply)))
    asked, said, reference = terms(question.text), terms(reply), terms(answer)
    if not reference:  # all its words are common ones
        return float(re.findall(r"\w+", reply.lower()) == re.findall(r"\w+", answer.lower()))
    is_echo = reply.strip(" ?.").lower() == question.text.strip(" ?.").lower()
    if is_echo or (_ORDER.search(question.text) and not _is_in_order(reply, answer)):
        return 0.0
    if not (wanted := reference - asked - _FRAMING):  # so the question offers it
        wanted = reference
        if not _ORDER.search(question.text):
            said = terms(_RUNNER_UP.sub("", reply)) if options_in(question.text) else said
            if _names_both_options(said, question.text, reference):
                return 0.0
    if (numbers := numbers_among(wanted)) and QUANTITY.search(question.text):
        is_same = numbers_among(said - (asked - wanted)) == numbers
        return float(is_same and (reference & _UNITS <= said or not (said - asked) & _UNITS))
    hits, spare = len(wanted & said), len(said - wanted - asked - quotable - _FRAMING)
    spare = max(spare - _A_CLAUSE, 0) if question.rivals else spare
    mark = hits / len(wanted) * hits / (hits + spare or 1)
    return mark if mark > _LEAST_SHORT else 0.0


def _long_mark(reply: str, question: ChatQuestion, known: MarkingContext) -> float:
    unpaid = known.commonplace | known.speakers | terms(question.text) | _REPORTING
    reference = question.reference
    if question.form == "advice":  # a rubric ends with what the user would not like
        reference = re.split(r"They (?:might|may|would) not", reference)[0]
    said, wanted = terms(reply) - unpaid, terms(reference) - unpaid
    mark = 2 * len(said & wanted) / (len(said) + len(wanted) or 1)
    return mark if mark > _LEAST_LONG else 0.0


def _by_words(reply: str, question: ChatQuestion, known: MarkingContext) -> float:
    if question.form != "short":
        return _long_mark(reply, question, known)
    # The sentence that gave the answer may be quoted, and its speaker named. But where the answer
    # is a speaker or a number, another is a second guess.
    quotable, reference = terms(known.support) | known.speakers, terms(question.reference)
    if known.speakers & (reference - terms(question.text)):
        quotable -= known.speakers
    if numbers_among(reference):
        quotable -= numbers_among(quotable)
    return max(
        _date_mark(reply, span, known.told_on)
        if (span := only_a_date(answer))
        else _short_mark(reply, answer, question, quotable)
        for answer in question.answers or (question.reference,)
    )


def _by_judge(judge: Model, reply: str, question: ChatQuestion) -> float:
    references = [question.reference]
    if question.form == "advice":
        references = [f"Any response that suits this: {question.reference}"]
    elif question.form == "summary":
        points = sentences(question.reference) or references
        references = [f"Any response that says, among other things: {each}" for each in points]
    asked = (HopQuestion(text=question.text, answer=each) for each in references)
    return fmean(judged_right(judge, reply, each) for each in asked)


def marked(
    reply: str, question: ChatQuestion, known: MarkingContext, judge: Model | None = None
) -> float:
    """Raises ModelError if the judge is down."""
    if len(reply) > MAX_ANSWER_CHARACTERS or not any(map(str.isalnum, reply)):
        return 0.0
    if question.form == "absent":
        is_none = question.reference.startswith("0.") and terms(reply) == {"0"}
        return float(abstains(reply) or is_none)
    own_words, committed = f"{question.reference} {known.support}", reply
    if question.form == "short":
        # Or else "not mentioned, or Leeds" would be right either way.
        if abstains(reply) and not _ABSTAINS.search(own_words):
            return 0.0
        if not _YES_OR_NO.match(question.reference):
            committed = _committed(reply, question.reference, known.support)
        if question.rivals:
            committed = _of_the_one_asked_about(committed, question, known.speakers)
            if _gives_a_rival(committed, question):
                return 0.0
    mark = _by_words(committed, question, known)
    return mark if mark == 1 or not judge else _by_judge(judge, reply, question)
