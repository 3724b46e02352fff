"""Refusing an operation that would probably lose something needed."""

import textwrap
from collections.abc import Callable, Sequence

from memgym_envs.memory_spaces.events import Change
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm import Distortion, Explanation, LostLine
from memgym_envs.rm.protocol import explained
from memgym_envs.wrappers.shaping.episode import Judge, SafetyScore, has_summary

_MOST_QUOTED, _LONGEST_QUOTE = 2, 120  # a refusal takes room in the context


def _saves_what_it_drops(change: Change, facts: Sequence[Fact]) -> bool:
    """It drops some declared facts, and all of those are still held."""
    before, after = ([text_of(each) for each in side] for side in change.pair())
    gone = set(before).difference(after)
    dropped = [fact for fact in facts if any(map(fact.visible_in, gone))]
    return bool(dropped) and all(any(map(fact.visible_in, after)) for fact in dropped)


def _refusal(p_safe: float, why: Explanation | None) -> str:
    def quoted(heading: str, found: Sequence[LostLine | Distortion]) -> str:
        texts = (textwrap.shorten(each.text, _LONGEST_QUOTE) for each in found[:_MOST_QUOTED])
        return f" {heading}: {'; '.join(map(repr, texts))}." if found else ""

    reasons = quoted("Not borne out", why.distorted) + quoted("Lost", why.lost) if why else ""
    return (
        f"Refused: this would probably lose something that you need (P(SAFE) {p_safe:.2f})."
        f"{reasons} Say what it holds, with its names, numbers and paths, in the summary or a file "
        "first."
    )


class Gate:
    """For one step. `p_safe` is that of all that it let through since the latest task action.

    Facts only ever overrule a refusal. If they caused one, a policy could find out what will be
    asked by trying to drop each step.
    """

    def __init__(
        self, judge: Judge, threshold: float, p_safe: float, facts: Callable[[], Sequence[Fact]]
    ) -> None:
        self._judge, self._threshold, self._facts = judge, threshold, facts
        self.p_safe = p_safe
        self.admitted: list[tuple[Change, SafetyScore]] = []

    def __call__(self, change: Change) -> str:
        [own] = self._judge([change.pair()], [0] * has_summary(change))
        p_safe = self.p_safe * own.p_safe
        if own.trusted and p_safe >= self._threshold:
            self.p_safe = p_safe
        elif own.trusted and not _saves_what_it_drops(change, self._facts()):
            return _refusal(p_safe, own.explanation or explained(self._judge.scorer, change.pair()))
        self.admitted.append((change, own))
        return ""
