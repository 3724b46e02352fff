"""One score for an episode: when the agent asked about something, could it see what it had read?

A mean of P(SAFE) over events favours a memory that loses everything in small pieces, and cannot
see that a retriever brings things back. So this looks at the prompts themselves.
"""

import heapq
import itertools
import math
import re
from collections import defaultdict
from typing import NamedTuple

from memgym_envs.memory_spaces.messages import text_of, used_in_calls
from memgym_envs.rm.passages import passage
from memgym_envs.rm.rows import MessageList
from memgym_envs.rm.statements import NOTE_MARKS, Statement, statements_of

MOMENTS = 16  # that are scored
_RELATED = 6  # earlier statements for each
_MOST_HOLDERS = 200  # a key in more statements than this points to none of them
_LONGEST_CUE = 400  # in characters. Of a longer observation, only the questions count
_COUNTER = re.compile(r"\[[^\]]*\]")
_RECENT = 4  # messages, which hold the newest step


class _Moment(NamedTuple):
    relevance: float
    number: int
    related: list[tuple[float, str]]
    prompt: MessageList


class InView:
    """`see` each prompt of an episode in turn, with any memory files as messages, then `score`."""

    def __init__(self) -> None:
        self._seen, self._statements = set[int](), set[str]()
        self._holders = defaultdict[str, list[str]](list)
        self._moments: list[_Moment] = []
        self._number = 0

    def _related(self, cue: str) -> list[tuple[float, str]]:
        """Earlier statements, each with the share of the cue's keys that it has, by rarity."""
        shares, whole = defaultdict[str, float](float), 0.0
        for key in sorted(passage(cue).keys):
            holders = self._holders.get(key, [])
            whole += (rarity := math.log(1 + len(self._statements) / (len(holders) + 1)))
            for statement in holders if len(holders) <= _MOST_HOLDERS else ():
                shares[statement] += rarity
        # A cue of a few common words, such as "open", asks for nothing.
        whole += math.log(2 + len(self._statements))
        return heapq.nlargest(_RELATED, ((share / whole, each) for each, share in shares.items()))

    def see(self, prompt: MessageList) -> None:
        cues, said = list[str](), list[Statement]()
        steps = (each for each in reversed(prompt) if not text_of(each).startswith(NOTE_MARKS))
        for message in reversed([*itertools.islice(steps, _RECENT if self._number else None)]):
            if hash(text := text_of(message)) in self._seen or message.get("role") == "system":
                continue
            self._seen.add(hash(text))
            if message.get("role") == "assistant":
                cues.append(used_in_calls(message)[:_LONGEST_CUE])
                continue
            own = [each for each in statements_of(text) if not _COUNTER.fullmatch(each.text)]
            asking = (
                own if len(text) <= _LONGEST_CUE else [each for each in own if "?" in each.text]
            )
            cues.append(" ".join(each.text for each in asking)[:_LONGEST_CUE])
            said += (each for each in own if not each.text.endswith("?"))
        self._number += 1
        if related := max(map(self._related, cues), default=[]):
            moment = _Moment(related[0][0], self._number, related, prompt)
            self._moments = heapq.nlargest(MOMENTS, [*self._moments, moment])
        for each in (each.text for each in said if each.text not in self._statements):
            self._statements.add(each)
            for key in passage(each).keys:
                self._holders[key].append(each)

    def score(self) -> float | None:
        """The share of what was said on the matters in hand that the prompts held, by relevance.
        None if no step bore on an earlier one."""
        held = whole = 0.0
        for _, _, related, prompt in self._moments:
            lines = [passage(e.text).keys for m in prompt for e in statements_of(text_of(m))]
            for relevance, statement in related:
                keys = passage(statement).keys
                best = max((len(keys & each) for each in lines), default=0) / len(keys)
                # A line that has only some of the words is seldom the same fact.
                held, whole = held + relevance**2 * best**4, whole + relevance**2
        return held / whole if whole else None
