"""From the turns that a file marks to the sentences that an answer rests on, as facts."""

import re
from collections.abc import Mapping, Sequence

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.strategies.extraction import statements
from memgym_envs.tracks.longchat.conversations import ChatQuestion, TurnPart
from memgym_envs.tracks.longchat.dates import only_a_date
from memgym_envs.tracks.longchat.terms import terms

MOST_FOR_A_SUMMARY = 4  # sentences. A marked span can run to hundreds of turns
_LONGEST_VALUE = 40  # characters
_ROLES = ("User", "Assistant")  # whom notes seldom name

CitedSentence = tuple[TurnPart, str]  # a sentence, and where it stands


def sources_of(
    question: ChatQuestion, turns: Mapping[int, Sequence[TurnPart]]
) -> list[CitedSentence]:
    """Of each marked turn the sentence nearest to the answer, and of a span the nearest few."""
    if question.form == "absent":  # what is marked there is a lure
        return []
    marked = [
        [(part, each.strip()) for part in turns.get(turn, ()) for each in statements(part.text)]
        for turn in question.evidence
    ]
    asked = terms(question.text)
    wanted = terms(question.reference) - asked

    def nearness(source: CitedSentence) -> tuple[int, int]:
        own = terms(source[1])
        return 2 * len(own & wanted) + len(own & asked), len(own)

    if question.form != "summary":
        return [max(each, key=nearness) for each in marked if each]
    candidates, chosen = [source for each in marked for source in each], list[CitedSentence]()
    while candidates and len(chosen) < MOST_FOR_A_SUMMARY:
        best = max(candidates, key=lambda source: len(terms(source[1]) & wanted))
        if len(terms(best[1]) & wanted) <= bool(chosen):
            break
        chosen.append(best)
        wanted -= terms(best[1])
    return chosen


def _value_in(sentence: str, question: ChatQuestion) -> str:
    """The answer, or an item of it, as the sentence spells it."""
    for value in (each.strip(" .\"'") for each in question.reference.split(", ")):
        is_new = len(value) <= _LONGEST_VALUE and terms(value) - terms(question.text)
        if is_new and (found := re.search(rf"(?i)(?<!\w){re.escape(value)}(?!\w)", sentence)):
            return found[0]
    return ""


def _with_speaker(source: CitedSentence, dated: bool) -> tuple[str, ...]:
    """As a note would quote it, and as its page does. Alone it could be anyone's, of any day."""
    part, sentence = source
    first_line = part.line.partition("\n")[0]
    head = f"{part.speaker}: "
    start, end = first_line.index(head), first_line.rfind(sentence)
    if part.speaker in _ROLES or end < start:
        return (sentence,)
    date = first_line[:start] if dated else ""
    shown = first_line[start : end + len(sentence)]
    return tuple(dict.fromkeys([date + head + sentence, date + shown]))


def fact_of(name: str, source: CitedSentence, question: ChatQuestion, due: int) -> Fact:
    """Where the sentence spells the answer out, a note in other words can hold it too."""
    part, sentence = source
    quoted = Fact(name, (sentence,), question.text, due)
    if only_a_date(question.reference):
        return quoted._replace(evidence=_with_speaker(source, dated=True))
    if question.form != "short" or not (value := _value_in(sentence, question)):
        return quoted
    about = () if part.speaker in _ROLES else (part.speaker,)
    fact = Fact(name, _with_speaker(source, dated=False), question.text, due, about, (value,))
    return fact if fact.visible_in(part.line) else quoted
