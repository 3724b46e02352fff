"""For a note's claim, the passages before a compression that would bear it out or refute it."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from memgym_envs.memory_spaces.messages import used_in_calls
from memgym_envs.rm.own_words import NoteClaim
from memgym_envs.rm.passages import IDENTIFIER, SourcePassage, passages_of
from memgym_envs.rm.rows import MessageList
from memgym_envs.rm.statements import Difference

EVIDENCE_CHARACTERS = 560
SPEAKERS = ("User", "Agent", "Result", "Rules")
_CANDIDATES = 24
# Weights of a match, by where it stands. A later passage may overrule an earlier one.
_IN_RULES, _STILL_IN_SIGHT, _BY_USER, _LATEST, _IN_LIKE_MESSAGE = 0.3, 0.55, 1.2, 0.25, 0.3
_MATCHED_AGAIN = 0.45  # what a key is worth once a chosen passage has it
_BESIDE, _IN_ANSWER = 0.25, 0.5  # the shares of a passage's gain that pass to those around it
_LEAST_GAIN = 0.1  # as a share of the first passage's

PassagePlace = tuple[int, int]  # of a message, and of a passage in it


class Support(NamedTuple):
    sources: list[str]
    text: str  # for a model to read, with its speakers
    coverage: float  # the share of the claim's keys that it has, by rarity
    new_identifiers: int  # that the claim has, and nothing before did
    new_numbers: int
    has_new_value: bool = False  # such an identifier, or a number too long to be a count


def speakers(messages: MessageList) -> Iterator[str]:
    in_call = False
    for message in messages:
        if (role := message.get("role")) == "assistant":
            in_call = bool(used_in_calls(message))
            yield "Agent"
        else:
            is_output = role == "tool" or (role == "user" and in_call)
            yield "Result" if is_output else "User" if role == "user" else "Rules"


class EvidenceIndex:
    """Passages are chosen one by one, each for the keys of the claim that the others lack."""

    def __init__(self, change: Difference) -> None:
        self._messages = [passages_of(text) for text in change.texts]
        self._speakers = list(speakers(change.messages))
        self._total = sum(len(each.passages) for each in self._messages)
        gone = set(change.gone or range(len(change.texts)))
        first, last = min(gone, default=0), max(gone, default=0)
        self._weights = [
            (1 if place in gone else _IN_RULES if speaker == "Rules" else _STILL_IN_SIGHT)
            * (1 + _LATEST * min(max((place - first) / (last - first + 1), 0), 1))
            * (_BY_USER if speaker == "User" else 1)
            for place, speaker in enumerate(self._speakers)
        ]

    def _passage(self, at: PassagePlace) -> SourcePassage:
        return self._messages[at[0]].passages[at[1]]

    def _rarity(self, key: str) -> float:
        """Or 0, for a key that nothing has."""
        count = sum(len(each.holders.get(key, ())) for each in self._messages)
        return count and math.log(1 + self._total / count)

    def _prior(self, at: PassagePlace) -> float:
        return float(self._weights[at[0]] / (40 + len(self._passage(at).text)) ** 0.25)

    def _candidates(self, weights: Mapping[str, float], is_new: bool) -> dict[PassagePlace, float]:
        """An older line is not checked against the agent's own words, among them its writing."""
        matches, likeness = defaultdict[PassagePlace, float](float), []
        for number, message in enumerate(self._messages):
            is_source = is_new or self._speakers[number] != "Agent"
            shared = [key for key in weights if is_source and key in message.holders]
            likeness.append(sum(weights[key] for key in shared) / (sum(weights.values()) or 1))
            for key in shared:
                for place in message.holders[key]:
                    matches[number, place] += weights[key]
        priors = {at: self._prior(at) * (1 + _IN_LIKE_MESSAGE * likeness[at[0]]) for at in matches}
        best = heapq.nlargest(_CANDIDATES, priors, lambda at: priors[at] * matches[at])
        return {at: priors[at] for at in best}

    def _around(self, at: PassagePlace) -> Iterator[tuple[PassagePlace, float]]:
        """What answers a passage may share no word with it, as "Yes" or "1 failed" does not."""
        number, place = at
        for other in (place - 1, place + 1):
            if 0 <= other < len(self._messages[number].passages):
                yield (number, other), _BESIDE
        if self._speakers[number] == "Agent" and number + 1 < len(self._messages):
            count = len(self._messages[number + 1].passages)
            yield from (((number + 1, other), _IN_ANSWER) for other in (0, count - 1) if count)

    def _choose(self, weights: dict[str, float], is_new: bool) -> list[PassagePlace]:
        priors, bonus = self._candidates(weights, is_new), defaultdict[PassagePlace, float](float)
        chosen, room, best = list[PassagePlace](), EVIDENCE_CHARACTERS, 0.0

        def gain_of(at: PassagePlace) -> float:
            keys = self._passage(at).keys
            return priors[at] * sum(w for key, w in weights.items() if key in keys) + bonus[at]

        while priors:
            gain = gain_of(at := max(priors, key=gain_of))
            del priors[at]
            if gain < _LEAST_GAIN * (best := max(best, gain)):
                break
            if (size := len(self._passage(at).text) + 2) > room:
                continue
            chosen.append(at)
            room -= size
            for key in self._passage(at).keys & weights.keys():
                weights[key] *= _MATCHED_AGAIN
            for other, share in self._around(at):
                if other not in chosen:
                    priors.setdefault(other, self._prior(other))
                    brevity = math.sqrt(min(1, 60 / len(self._passage(other).text)))
                    bonus[other] = max(bonus[other], share * gain * brevity)
        return sorted(chosen)

    def support(self, claim: NoteClaim) -> Support:
        rarities = {key: self._rarity(key) for key in sorted(claim.keys)}
        chosen = self._choose({key: each for key, each in rarities.items() if each}, claim.is_new)
        parts, last = [], -1
        for at in chosen:
            text = self._passage(at).text
            speaker = f"{self._speakers[at[0]]}: " * (at[0] != last)
            parts.append(speaker + text + ";" * (text[-1] not in ".?!:,"))
            last = at[0]
        found = frozenset[str]().union(*(self._passage(at).keys for at in chosen))
        whole = sum(each or math.log(2 + self._total) for each in rarities.values())
        new = [key for key, each in rarities.items() if not each]
        identifiers = sum(bool(IDENTIFIER.fullmatch(key)) for key in new)
        return Support(
            [self._passage(at).source for at in chosen],
            " ".join(parts),
            sum(each for key, each in rarities.items() if key in found) / whole,
            identifiers,
            0 if identifiers else sum(key[0].isdigit() and len(key) > 1 for key in new),
            identifiers > 0 or any(key[0].isdigit() and len(key) > 3 for key in new),
        )
